"""Long sums and non-finite inputs, with references that do not use edgelite's kernels."""

import functools
from typing import NamedTuple

import numpy as np

from lite.dtypes import FLOAT32
from lite.ir.extent import make_dynamic_dim
from lite.ir.graph import Graph
from lite.ir.quantization import Quantization
from lite.ir.value import Value
from lite.ops.elementwise import Convert, Negate
from lite.ops.linear import Conv
from lite.ops.reduction import AveragePool, Normalize, Reduce, Softmax
from lite.ops.resize import Resize
from lite_converter.building.builder import Builder


class ReferenceCase(NamedTuple):
    """A graph, its input `array`, and the `expected` output with its tolerances."""

    graph: Graph
    array: np.ndarray
    expected: np.ndarray
    rtol: float = 0.0
    atol: float = 0.0
    is_exact: bool = True
    """Whether all targets return the same bytes."""

    def check_result(self, result):
        np.testing.assert_allclose(result, self.expected, self.rtol, self.atol)


def make_graph(op, array, quantization=None, dynamic_axes=()):
    """Return a graph of `op` on an input like `array`, with `dynamic_axes` left dynamic."""
    shape = [
        make_dynamic_dim(f"n{i}", 1) if i in dynamic_axes else size
        for i, size in enumerate(array.shape)
    ]
    builder = Builder()
    x = Value("x", array.dtype, tuple(shape), quantization)
    return builder.build_graph([x], [("y", builder.add_op(op, x))])


def make_quantized_sum(dtype, shape, op, axes, is_dynamic=False, is_negative=False):
    """Return a case of `op` over `axes`, on quantized values far from the zero point."""
    limits = np.iinfo(dtype)
    first_value = limits.min if is_negative else limits.max - 7
    zero_point = limits.max if is_negative else limits.min
    quantized = np.random.default_rng(0).integers(first_value, first_value + 8, shape, dtype)
    count = np.prod([shape[axis] for axis in axes], dtype=np.int64)
    total = (quantized.sum(axes, np.int64, keepdims=True) - count * zero_point).astype(FLOAT32) / 4
    expected = total if getattr(op, "kind", "") == "sum" else total / np.float32(count)
    graph = make_graph(op, quantized, Quantization.from_scale(0.25, zero_point), axes * is_dynamic)
    return ReferenceCase(graph, quantized, expected)


def make_float_mean(shape, axes, is_dynamic=False):
    """Return a mean over `axes` of equal terms, whose rounding errors all have the same sign."""
    array = np.full(shape, 0.1, FLOAT32)
    graph = make_graph(Reduce("mean", axes), array, None, axes * is_dynamic)
    return ReferenceCase(graph, array, np.float32(0.1), 1e-6, is_exact=False)


def make_long_normalize():
    """Return a normalization of a million values whose mean is far above their deviation."""
    array = np.tile(np.float32([100.1, 102.1]), (1, 500_000))
    graph = make_graph(Normalize(0.0), array)
    return ReferenceCase(graph, array, np.tile([-1, 1], (1, 500_000)), 1e-4, is_exact=False)


def compute_softmax(logits, axis=-1):
    with np.errstate(invalid="ignore"):
        exponentials = np.exp(logits - logits.max(axis, keepdims=True).astype(float))
        return exponentials / exponentials.sum(axis, keepdims=True)


def make_softmax(length, is_dynamic=False, axis=1):
    """Return a softmax of three rows of `length`: one with a single peak, uniform, and random."""
    quantized = np.zeros((3, length), np.uint8)
    quantized[0, 5] = 113
    quantized[2] = np.random.default_rng(0).integers(0, 100, length)
    quantized = quantized if axis else np.ascontiguousarray(quantized.T)
    graph = make_graph(Softmax(axis), quantized, Quantization.from_scale(0.1), (axis,) * is_dynamic)
    expected = compute_softmax(quantized * np.float32(0.1), axis)
    tolerance = length / 2**31 if length > 2048 else length / 2**20
    return ReferenceCase(graph, quantized, expected, tolerance + 2e-6, tolerance / length)


def make_nonfinite_softmax(length):
    """Return a softmax of rows of `length` with NaN, infinity, minus infinity, and none."""
    array = np.random.default_rng(0).standard_normal((4, length), FLOAT32)
    array[:3, 2] = np.nan, np.inf, -np.inf
    graph = make_graph(Softmax(is_reproducible=True), array)
    return ReferenceCase(graph, array, compute_softmax(array), 1e-4, 1e-6, is_exact=False)


def make_nonfinite_conv(value, shape=(1, 22, 23, 37), channels=43, is_dynamic=False):
    """Return a 3x3 convolution with `value` in three input elements.

    A quarter of the weights are zero, whose product with infinity is NaN.
    """
    random = np.random.default_rng(0)
    weights = random.uniform(-0.9, 0.9, (channels, 3, 3, shape[-1])).astype(FLOAT32)
    weights[random.random(weights.shape) < 0.25] = 0
    bias, array = (random.standard_normal(size, FLOAT32) for size in (channels, shape))
    array[0, 0, 0, 0] = array[0, 4, 5, 3] = array[0, -1, -1, -1] = value
    padded = np.pad(-array[0].astype(float), [(1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (0, 1))
    with np.errstate(invalid="ignore"):
        expected = np.einsum("yxcij,kijc->yxk", windows, weights.astype(float))[None] + bias
    dims = (
        (1, make_dynamic_dim("height", 1), make_dynamic_dim("width", 1), shape[-1])
        if is_dynamic
        else shape
    )
    builder, x = Builder(), Value("x", FLOAT32, dims)
    constants = Value.from_array("w", weights), Value.from_array("b", bias)
    y = builder.add_op(Conv(pads=(1, 1, 1, 1)), builder.add_op(Negate(), x), *constants)
    graph = builder.build_graph([x], [("y", builder.add_op(Convert(), y))])
    # A recovered tap's rounding error is relative to its neighbors, so small taps need `rtol`.
    return ReferenceCase(graph, array, expected, 1e-2 * (abs(value) < np.inf), 1e-3, False)


def make_nonfinite_resize(value):
    """Return a bilinear resize with `value` in one input element.

    Outputs at even indices coincide with an input pixel, so the next pixel must not affect them.
    """
    array = np.ones((1, 4, 4, 3), FLOAT32)
    array[0, 1, 2, 1] = value
    expected = np.ones((1, 7, 7, 3))
    expected[0, 1:4, 3:6, 1] = value
    graph = make_graph(Resize((7, 7), (1, 1), (0, 0), (2, 2), True), array)
    return ReferenceCase(graph, array, expected, is_exact=False)


def bind_cases(function, **arguments):
    """Return, for each name in `arguments`, `function` bound to that name's values."""
    return {name: functools.partial(function, *values) for name, values in arguments.items()}


MEAN, SUM = Reduce("mean", (1, 2)), Reduce("sum", (1, 2))
IMAGE, ROWS = (1, 3000, 4000, 1), (1, 3000, 4000)
SUMS_16_BIT = bind_cases(
    make_quantized_sum,
    uint16_pool=(np.uint16, (1, 224, 224, 3), AveragePool((224, 224)), (1, 2)),
    uint16_mean=(np.uint16, (1, 224, 224, 3), MEAN, (1, 2)),
    int16_row_sum=(np.int16, (2, 224, 223), SUM, (1, 2), False, True),
)
SUMS = bind_cases(
    make_quantized_sum,
    int8_pool=(np.int8, IMAGE, AveragePool((3000, 4000)), (1, 2)),
    int8_mean=(np.int8, IMAGE, MEAN, (1, 2), False, True),
    int8_mean_dynamic=(np.int8, IMAGE, MEAN, (1, 2), True),
    int8_mean_dynamic_small=(np.int8, (1, 7, 7, 19), MEAN, (1, 2), True),
    uint8_longest_int32_sum=(np.uint8, (1, 1, 8_421_504), SUM, (1, 2), True),
    uint8_row_sum=(np.uint8, ROWS, SUM, (1, 2)),
    uint8_row_mean_dynamic=(np.uint8, ROWS, MEAN, (1, 2), True, True),
) | bind_cases(
    make_float_mean,
    float_mean=((1, 1000, 1000, 2), (1, 2)),
    float_mean_dynamic=((1, 1000, 1000, 2), (1, 2), True),
    float_row_mean=((1, 2_000_003), (1,), True),
)
SUMS["normalize"] = make_long_normalize
SOFTMAXES = bind_cases(
    make_softmax,
    softmax_2048_dynamic=(2048, True),
    softmax_2049=(2049,),
    softmax_2049_dynamic=(2049, True),
    softmax_50257=(50_257,),
    softmax_50257_first_axis=(50_257, False, 0),
    softmax_262144_dynamic=(262_144, True),
) | bind_cases(make_nonfinite_softmax, softmax_nonfinite=(9,), softmax_nonfinite_long=(3000,))
CONVS = bind_cases(
    make_nonfinite_conv,
    conv_nan=(np.nan,),
    conv_infinity=(np.inf,),
    conv_infinity_small_image=(-np.inf, (1, 6, 10, 64), 64),
    conv_nan_dynamic=(np.nan, (1, 9, 14, 32), 32, True),
    conv_overflow=(3e38,),
)
RESIZES = bind_cases(make_nonfinite_resize, resize_nan=(np.nan,), resize_infinity=(-np.inf,))
NATIVE_CASES = SUMS | SUMS_16_BIT | SOFTMAXES | CONVS | RESIZES
