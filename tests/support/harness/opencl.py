"""The OpenCL test device, overrides that simulate other devices, and the kernel cases."""

import dataclasses
from contextlib import contextmanager

import numpy as np

from lite import Predictor, UnsupportedError
from lite.ir.value import Value
from lite.ops import elementwise as e
from lite.ops.linear import Conv
from lite.ops.movement import Broadcast, Gather, Pad
from lite.ops.reduction import Reduce, Softmax
from lite_converter.frontends.common.conv_transpose import build_conv_transpose
from lite_targets.opencl import OpenClTarget
from support.cases import kernels, reproducible
from support.cases.kernels import CHANNELS, make_case
from support.harness.requirements import require_condition
from support.models.onnx_models import assert_close, assert_identical

MALI = {
    "is_cpu": False,
    "compute_unit_count": 1,
    "vector_width": 4,
    "has_correct_rounding": False,
    "has_fma": False,
}
"""The properties of an embedded GPU that differ from those of PoCL."""

WIDE_CPU = {"is_cpu": True, "vector_width": 16}


def open_test_device():
    """Return the default OpenCL device, which the calling test requires."""
    obstacle = OpenClTarget().obstacle()
    require_condition(obstacle is None, f"OpenCL ({obstacle})")
    return OpenClTarget().open_device()


@contextmanager
def override_properties(**properties):
    """Replace `properties` of the test device for the duration of the context."""
    device = open_test_device()
    original = device.properties
    device.properties = dataclasses.replace(original, **properties)
    try:
        yield
    finally:
        device.properties = original


def add_random_input(m, rank):
    return m.add_input(
        [*(m.make_extent(1, 6) for _ in range(rank - 1)), m.draw_option(*CHANNELS[:12])]
    )


def build_grouped_conv(m):
    kernel, strides, dilations, pads, spans = m.draw_window()
    groups, depth, outputs = m.draw_option(2, 3), m.draw_option(4, 8), m.draw_option(4, 12, 16, 32)
    x = m.add_image_input(depth * groups, spans)
    op = Conv(strides, dilations, pads, groups)
    return m.add_epilogue(m.add_layer(op, x, (outputs * groups, *kernel, depth)))


def build_conv_transpose_case(m):
    m.is_quantized = False
    x, stride = m.add_image_input(m.draw_option(3, 8), most=(5, 5)), m.draw_option(2, 3)
    weights = m.make_constant((m.draw_option(1, 4, 5), 3, 4, x.shape[-1]))
    sizes = [dim * stride - 1 for dim in x.shape[1:3]]
    options = {"sizes": sizes, "crop": (1, 0), "strides": (stride, stride)}
    return m.add_epilogue(build_conv_transpose(m.builder, x, weights, None, **options))


def build_any_axis_reduction(m):
    x = add_random_input(m, m.draw_integer(1, 4))
    axes = tuple(axis for axis in range(x.rank) if m.draw_option(0, 1)) or (x.rank - 1,)
    x = m.add_operator(Softmax(m.draw_integer(0, x.rank - 1)), x)
    return m.add_epilogue(
        m.add_operator(Reduce(m.draw_option("mean", "sum", "max", "min"), axes), x)
    )


def build_lookups(m):
    x = m.add_input((m.draw_integer(1, 4), 1, m.draw_integer(2, 5), m.draw_option(*CHANNELS[:8])))
    x = m.add_operator(Broadcast((2, x.shape[0], 3, *x.shape[2:])), x)
    before, after = (tuple(m.draw_option(0, 0, 1, 5) for _ in x.shape) for _ in "ba")
    x = m.add_operator(Pad(before, after, "wrap"), x)
    axis = m.draw_integer(0, x.rank - 1)
    indices = m.random.integers(-x.shape[axis], x.shape[axis], m.draw_option((), (3,), (2, 2)))
    return m.add_epilogue(m.add_operator(Gather(axis), x, Value.from_array("i", np.array(indices))))


def build_math_functions(m):
    x = m.add_operator(e.Exp(), add_random_input(m, 2), rounded=False)
    x = m.add_operator(
        e.Divide(),
        m.add_operator(m.draw_option(e.Sqrt(), e.Log()), x),
        m.add_operator(e.Add(), x, x, rounded=False),
    )
    return m.add_epilogue(m.add_operator(m.draw_option(e.Erf(), e.Round("down"), e.Round()), x))


def build_integer_arithmetic(m):
    """Reinterpret quantized values as integers, whose arithmetic wraps around."""
    m.is_quantized, b = True, m.builder
    x = b.add_op(
        e.Reinterpret(np.dtype(m.draw_option("int8", "uint8", "int16"))), add_random_input(m, 3)
    )
    wide = b.cast(b.add_op(e.Multiply(), x, x), "int32")
    return b.cast(
        b.add_op(e.Subtract(), wide, b.cast(x, "int32")), m.draw_option("float32", "uint8")
    )


# The other shared families are for operators that this target leaves to the CPU.
_SHARED_FAMILIES = (
    *("conv", "depthwise", "dense", "pool", "reduce", "softmax", "resize", "elementwise"),
    *("movement", "blocks", "compact_layer", "layer_on_steps", "row_reduce", "any_softmax"),
    *("normalize", "matmul", "mirror", "logic", "curves"),
)
_OPENCL_FAMILIES = {
    "grouped": build_grouped_conv,
    "transposed": build_conv_transpose_case,
    "any_axes": build_any_axis_reduction,
    "lookups": build_lookups,
    "functions": build_math_functions,
    "integers": build_integer_arithmetic,
}
FAMILIES = (
    {name: kernels.FAMILIES[name] for name in _SHARED_FAMILIES}
    | reproducible.FAMILIES
    | _OPENCL_FAMILIES
)


def check_case(family, seed, storage):
    """Compare the case `seed` of `family`, compiled with `storage`, with its NumPy reference."""
    print(family, seed, storage, flush=True)
    case = make_case(family, seed, FAMILIES)
    try:
        executable = OpenClTarget(storage=storage).compile(case.graph)
    except UnsupportedError as error:
        assert family == "logic" and "do not support int64" in str(error)
        return
    reasons = {node.reason for node in executable.placement} - {""}
    assert reasons <= ({"OpenCL kernels do not support int64"} if family == "logic" else set())
    check = assert_identical if case.is_exact else assert_close
    check(Predictor(executable).run(case.inputs), case.compute_expected())
