"""The selection and the accuracy of Winograd convolutions."""

import numpy as np
import pytest

from lite import Predictor
from lite.dtypes import FLOAT32, INT8, UINT8
from lite.ir.extent import make_dynamic_dim
from lite.ir.quantization import Quantization
from lite.ir.value import Value
from lite.ops.elementwise import Convert, Negate
from lite.ops.linear import Conv
from lite_converter.building.builder import Builder
from lite_targets.cpu import CpuTarget
from lite_targets.cpu.compiler.isa import select_isa
from lite_targets.cpu.compiler.kernels.contraction.winograd_weights import ComputedWeights
from lite_targets.cpu.compiler.planning.weight_budget import WeightBudget
from lite_targets.cpu.cpus import CPUS
from support.cases.kernels import Case
from support.harness.guard_pages import run_guarded
from support.harness.stages import list_stages
from support.models.onnx_models import assert_close, assert_identical


def make_conv_graph(weights, dtype=UINT8, size=24):
    """Return a padded convolution of a `size` by `size` image of `dtype` with `weights`."""
    builder, is_float = Builder(), dtype == FLOAT32
    x = Value("x", dtype, (1, size, size, weights.shape[-1]))
    x.quantization = None if is_float else Quantization.from_scale(1.0, 0)
    filters = Value.from_array("w", weights, None if is_float else Quantization.from_scale(1.0, 0))
    bias = Value.from_array("b", np.zeros(len(weights), FLOAT32))
    y = builder.add_op(Conv(pads=(1, 1, 1, 1)), x, filters, bias)
    return builder.build_graph([x], [("y", builder.add_op(Convert(), y))])


def get_winograd_tile_size(graph, cpu):
    """Return the output tile size of the Winograd stage of `graph` on `cpu`, or 0."""
    stages = list_stages(graph, select_isa(cpu))
    return max(stage.tile_rows * (stage.name == "winograd") for stage in stages)


@pytest.mark.parametrize(
    ("depth", "weight", "size"), [(64, 127, 4), (64, -128, 4), (114, 127, 4), (116, 127, 2)]
)
def test_winograd_is_exact_for_extreme_int8_sums(depth, weight, size):
    graph, target = (
        make_conv_graph(np.full((32, 3, 3, depth), weight, np.int8)),
        CpuTarget("portable"),
    )
    assert get_winograd_tile_size(graph, target.find_cpu()) == size
    x = np.full((1, 24, 24, depth), 255, UINT8)
    x[:, 12:] *= np.random.default_rng(0).integers(0, 2, (12, 24, 1), UINT8)
    assert_identical(
        Predictor(target.compile(graph)).run([x]), Case(graph, [x], True).compute_expected()
    )


def test_winograd_float_relative_error_is_below_1e_5():
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((64, 3, 3, 128), np.float32)
    graph, target = make_conv_graph(weights, FLOAT32), CpuTarget()
    assert get_winograd_tile_size(graph, target.find_cpu()) == 4
    x = np.abs(rng.standard_normal((1, 24, 24, 128), np.float32))
    padded = np.pad(x[0].astype(float), [(1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (0, 1))
    expected = np.einsum("yxcij,kijc->yxk", windows, weights, optimize=True)
    error = Predictor(target.compile(graph)).run([x])[0] - expected
    assert np.abs(error).max() < 1e-5 * np.abs(expected).max()


@pytest.mark.parametrize(("cpu", "size"), [("cortex-a53", 4), ("cortex-a72", 4), ("cortex-a76", 0)])
def test_winograd_is_selected_only_without_byte_dot_product(cpu, size):
    assert (
        get_winograd_tile_size(make_conv_graph(np.ones((64, 3, 3, 64), np.int8)), CPUS[cpu]) == size
    )


def make_parallel_layers(shape, layers):
    """Return a graph with a padded convolution of its input for each (kernel, dilation)."""
    rng, builder, x = np.random.default_rng(0), Builder(), Value("x", FLOAT32, shape)
    source, outputs = builder.add_op(Negate(), x), []
    for (height, width), dilation in layers:
        weights = builder.add_constant(rng.standard_normal((20, height, width, shape[-1]), FLOAT32))
        pads = (height // 2, width // 2 * dilation, height // 2, (width - 1) // 2 * dilation)
        bias = builder.add_constant(rng.standard_normal(20, FLOAT32))
        result = builder.add_op(Conv(dilations=(1, dilation), pads=pads), source, weights, bias)
        outputs.append((f"y{len(outputs)}", result))
    return builder.build_graph([x], outputs)


def test_row_winograd_matches_numpy_at_any_length_with_nonfinite_inputs():
    layers = [((1, 1), 1), ((1, 2), 1), ((1, 3), 12), ((1, 5), 2), ((1, 7), 3), ((1, 8), 1)]
    shape = (make_dynamic_dim("batch"), 1, make_dynamic_dim("length"), 99)
    graph, target = make_parallel_layers(shape, layers), CpuTarget()
    stages = list_stages(graph, select_isa(target.find_cpu()))
    assert sum(stage.name == "winograd_1d" for stage in stages) >= 4
    predictor = Predictor(target.compile(graph), 2)
    for batch, length in ((1, 1), (5, 14), (1, 203), (1, 3001)):
        x = np.random.default_rng(length).standard_normal((batch, 1, length, 99), FLOAT32)
        x[0, 0, 7::97, 0], x[0, 0, 9::61, 98] = np.nan, np.inf
        assert_close(run_guarded(predictor, [x]), Case(graph, [x], False).compute_expected(), 1e-5)


def test_conv_matches_numpy_for_small_dynamic_images():
    shape = (1, make_dynamic_dim("height"), make_dynamic_dim("width"), 48)
    graph = make_parallel_layers(shape, [((3, 3), 1), ((1, 1), 1), ((5, 2), 2)])
    predictor = Predictor(CpuTarget().compile(graph))
    for height, width in ((1, 1), (2, 3), (5, 5), (13, 2), (5, 7), (9, 23)):
        x = np.random.default_rng(width).standard_normal((1, height, width, 48), FLOAT32)
        assert_close(run_guarded(predictor, [x]), Case(graph, [x], False).compute_expected(), 1e-5)


@pytest.mark.parametrize("cpu", ["host", "portable"])
@pytest.mark.parametrize(("dtype", "zero_point"), [(INT8, 0), (INT8, 70), (FLOAT32, None)])
def test_winograd_matches_numpy_with_weights_transformed_at_run_time(
    cpu, dtype, zero_point, monkeypatch
):
    monkeypatch.setattr(WeightBudget, "from_graph", lambda *_: WeightBudget(0))
    rng, is_float = np.random.default_rng(0), dtype == FLOAT32
    weights = rng.choice([-128, -127, -5, 0, 90, 127], (45, 3, 3, 67)).astype(dtype)
    graph, target = make_conv_graph(weights, FLOAT32 if is_float else UINT8, 22), CpuTarget(cpu)
    x = rng.choice([0, 1, 255], (1, 22, 22, 67)).astype(graph.inputs[0].dtype)
    if is_float:
        x[0, 5, 9, 3] = np.nan
    else:
        graph.nodes[0].inputs[1].quantization = Quantization.from_scale(1.0, zero_point)
    stages = list_stages(graph, select_isa(target.find_cpu()))
    if cpu == "portable" or is_float:  # A byte dot product makes the direct kernel faster.
        assert any(isinstance(getattr(x, "weights", None), ComputedWeights) for x in stages)
    (assert_close if is_float else assert_identical)(
        run_guarded(Predictor(target.compile(graph), 2), [x]),
        Case(graph, [x], not is_float).compute_expected(),
    )


@pytest.mark.parametrize("cpu", ["x86-64-v3", "cortex-a72"])
@pytest.mark.parametrize("dtype", [INT8, FLOAT32])
def test_winograd_keeps_large_weights_at_their_size(cpu, dtype):
    weights = np.ones((1024 if dtype == INT8 else 256, 3, 3, 112), dtype)
    graph = make_conv_graph(weights, UINT8 if dtype == INT8 else FLOAT32)
    (stage,) = (x for x in list_stages(graph, select_isa(CPUS[cpu])) if x.name == "winograd")
    assert stage.weight_bytes == weights.nbytes


@pytest.mark.parametrize(
    ("image", "pads", "spare_bytes", "tile_size"),
    [
        ((39, 46), (1, 1, 1, 1), 1 << 30, 4),
        ((48, 48), (0, 0, 1, 1), 0, 4),
        ((21, 21), (0, 0, 0, 0), 1 << 30, 2),
    ],
)
def test_strided_winograd_matches_numpy_with_nonfinite_inputs(
    image, pads, spare_bytes, tile_size, monkeypatch
):
    monkeypatch.setattr(WeightBudget, "from_graph", lambda *_: WeightBudget(spare_bytes))
    rng, builder, x = np.random.default_rng(0), Builder(), Value("x", FLOAT32, (1, *image, 131))
    shapes = ((144, 3, 3, 131), (144,))
    constants = [builder.add_constant(rng.standard_normal(shape, FLOAT32)) for shape in shapes]
    y = builder.add_op(Conv(strides=(2, 2), pads=pads), builder.add_op(Negate(), x), *constants)
    graph = builder.build_graph([x], [("y", y)])
    assert get_winograd_tile_size(graph, CPUS["x86-64-v3"]) == tile_size
    data = rng.standard_normal(x.shape, FLOAT32)
    data[0, 4, 7, 0], data[0, -1, -1, 130] = np.nan, np.inf
    actual = run_guarded(Predictor(CpuTarget().compile(graph), 2), [data])
    assert_close(actual, Case(graph, [data], False).compute_expected(), 1e-5)
