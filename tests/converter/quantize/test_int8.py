"""Calibrated int8 quantization, and its 16-bit fallback."""

import numpy as np
import pytest

import lite
from lite.format import parse_model, serialize_model
from lite.format.container import read_source
from lite.ir.value import Value
from lite_converter.quantize.evaluator import create_predictor
from lite_converter.quantize.int8 import plan_int8
from lite_converter.quantize.int16_split import split_activations
from lite_converter.quantize.integer_layers import _choose_weight_scales
from lite_converter.quantize.records import open_temporary_records
from lite_converter.quantize.rounding import ErrorCompensation, round_weights
from lite_converter.quantize.samples import Sample
from lite_converter.quantize.statistics import TensorStatistics
from support.cases import traps
from support.models.onnx_models import (
    assert_identical,
    convert_to_bytes,
    load_onnx,
    make_onnx_model,
    make_onnx_node,
    make_random_array,
)
from support.models.quantizer_models import (
    compute_snr,
    convert_and_load,
    convert_onnx,
    make_mlp,
    make_unbalanced_block,
)

EDGE_CASES = [case for case in traps.cases() if case.calibration is not None]


@pytest.mark.parametrize("case", EDGE_CASES, ids=lambda case: case.name)
def test_int8_edge_cases_pass_with_default_budget(case, tmp_path):
    _, path = convert_onnx(case.model, tmp_path, quantize="int8", calibration=case.calibration)
    for target in ("numpy", "cpu"):
        for actual, expected in zip(
            lite.load(path, target).run(case.inputs), case.expected, strict=True
        ):
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            assert (np.abs(actual - expected) <= case.atol).all()


def test_int8_unbalanced_channels_match_on_all_targets(tmp_path):
    model, x = make_unbalanced_block(), make_random_array((1, 3, 10, 10), 9)
    options = {"quantize": "int8", "calibration": make_random_array((64, 3, 10, 10))}
    result, path = convert_onnx(model, tmp_path, **options)
    layers = [node for node in result.graph.nodes if node.op.op_name == "conv"]
    assert all(node.op.is_integer(node) for node in layers) and any(
        node.op.on_steps for node in layers
    )
    cpu_predictor = lite.load(path, "cpu")
    assert {placement.target for placement in cpu_predictor.placement} == {"cpu"}
    assert_identical(cpu_predictor.run(x), lite.load(path, "numpy").run(x))
    assert compute_snr(cpu_predictor.run(x), load_onnx(model, "numpy").run(x)) > 28


@pytest.mark.parametrize("seed", range(6))
def test_int8_data_movement_stays_accurate_and_native(seed, tmp_path):
    generator = np.random.default_rng(seed)
    weights = {
        "w": make_random_array((4, 4, 3, 3), seed) / 6,
        "wide": make_random_array((4, 8, 1, 1), seed) / 3,
    }
    weights |= {"pads": np.array([0, 0, 1, 1] * 2), "twice": np.float32([1, 1, 2, 2])}
    node_factories = [
        lambda a, b: [make_onnx_node("Transpose", a, b, perm=[0, 1, 3, 2])],
        lambda a, b: [make_onnx_node("MaxPool", a, b, kernel_shape=[2, 2])],
        lambda a, b: [make_onnx_node("AveragePool", a, b, kernel_shape=[2, 2])],
        lambda a, b: [make_onnx_node("Pad", f"{a} pads", b, mode="constant")],
        lambda a, b: [make_onnx_node("Resize", f"{a} _ twice", b)],
        lambda a, b: [
            make_onnx_node("Conv", f"{a} w", f"{b}c", pads=[1] * 4),
            make_onnx_node("Concat", f"{a} {b}c", f"{b}j", axis=1),
            make_onnx_node("Conv", f"{b}j wide", b),
        ],
    ]
    nodes = [make_onnx_node("Conv", "x w", "t0")]
    for index, choice in enumerate(generator.integers(len(node_factories), size=4)):
        nodes += node_factories[choice](f"t{index}", f"t{index + 1}")
    model = make_onnx_model(
        [*nodes, make_onnx_node("Conv", "t4 w")], {"x": (1, 4, 10, 10)}, weights=weights
    )
    cpu_predictor = convert_and_load(
        model, tmp_path, quantize="int8", calibration=make_random_array((32, 4, 10, 10))
    )
    x = make_random_array((1, 4, 10, 10), 99)
    assert {placement.target for placement in cpu_predictor.placement} == {"cpu"}
    assert compute_snr(cpu_predictor.run(x), load_onnx(model, "numpy").run(x)) > 26


def test_int8_ranges_cover_unseen_samples(tmp_path):
    model = make_mlp(64, 128, 16)
    quantized = convert_and_load(
        model, tmp_path, "numpy", quantize="int8", calibration=make_random_array((16, 64))
    )
    reference, unseen_samples = load_onnx(model, "numpy"), make_random_array((100, 1, 64), 1)
    assert (
        compute_snr(
            [quantized.run(x) for x in unseen_samples], [reference.run(x) for x in unseen_samples]
        )
        > 24
    )


def test_round_weights_cancels_errors_on_correlated_inputs():
    x = (
        make_random_array((2000, 8)) @ make_random_array((8, 96), 1)
        + make_random_array((2000, 96), 2) / 10
    )
    stats = TensorStatistics(Value("x", x.dtype, x.shape), needs_covariance=True)
    for rows in np.split(x, 10):
        stats.observe_array(rows)
    weights = make_random_array((16, 96), 3) * 20
    quantized_weights = round_weights(
        weights, ErrorCompensation.from_statistics(stats).coefficients, 0, 127
    )
    assert np.array_equal(quantized_weights, np.rint(quantized_weights))
    compensated_snr, nearest_snr = (
        compute_snr(x @ w.T, x @ weights.T) for w in (quantized_weights, np.rint(weights))
    )
    assert compensated_snr > nearest_snr + 5


def test_int8_skips_layer_with_infinite_input(tmp_path):
    nodes = [make_onnx_node("Add", "x mask", "m"), make_onnx_node("MatMul", "m w", name="masked")]
    weights = {"mask": np.float32([0, -np.inf]), "w": np.float32([[1, 2], [1, -1]])}
    model = make_onnx_model(nodes, {"x": (1, 2)}, weights=weights)
    result, path = convert_onnx(
        model, tmp_path, quantize="int8", calibration=make_random_array((8, 2))
    )
    assert "too large" in result.quantization.layers[0].fallback_reason
    assert lite.load(path, "numpy").run(make_random_array((1, 2)))[0].tolist() == [
        [-np.inf, np.inf]
    ]


def test_convert_rejects_already_quantized_model(tmp_path):
    case = next(case for case in traps.cases() if case.name == "qdq_ten_layers")
    with pytest.raises(lite.InputError, match="already quantized"):
        convert_onnx(case.model, tmp_path, quantize="int8", calibration=case.inputs)


def test_int16_split_is_more_accurate_and_matches_on_all_targets():
    graph, x = (
        parse_model(read_source(convert_to_bytes(make_unbalanced_block()))),
        make_random_array((1, 3, 10, 10), 9),
    )
    with open_temporary_records(graph) as records:
        plan = plan_int8(
            graph, (Sample("", [x]) for x in make_random_array((32, 1, 3, 10, 10))), records
        )
    split_graph = plan.build_graph(plan.candidates, split_activations(plan.graph, plan.candidates))
    cpu_predictor, reference = (
        create_predictor(split_graph),
        load_onnx(make_unbalanced_block(), "numpy").run(x),
    )
    assert {placement.target for placement in cpu_predictor.placement} == {"cpu"}
    assert_identical(
        cpu_predictor.run(x), lite.load(bytes(serialize_model(split_graph)), "numpy").run(x)
    )
    assert (
        compute_snr(cpu_predictor.run(x), reference)
        > compute_snr(create_predictor(plan.build_graph()).run(x), reference) + 3
    )


def test_search_prefers_int16_to_float_for_outliers(tmp_path):
    nodes = [
        make_onnx_node("MatMul", "x w", "m", name="peaked"),
        make_onnx_node("Tanh", "m", "t"),
        make_onnx_node("MatMul", "t v"),
    ]
    weights = {"w": np.sign(make_random_array((4, 16))), "v": make_random_array((16, 64), 1)}
    model = make_onnx_model(nodes, {"x": (50, 4)}, weights=weights)
    samples = make_random_array((64, 50, 4)) / 4
    samples[:, 0] = 30
    result, _ = convert_onnx(model, tmp_path, quantize="int8", calibration=samples)
    assert "kept in 16 bits (1 of 2): peaked" in "\n".join(result.format_lines())
    assert all(
        node.op.is_integer(node) for node in result.graph.nodes if node.op.op_name == "dense"
    )


def test_weight_scale_is_exact_for_weights_on_grid():
    irregular = np.random.default_rng(0).normal(size=16)
    rows = np.array([0.3 * np.arange(16), irregular, np.zeros(16)], np.float32)
    expected = [0.3 / 8, np.abs(irregular).max() / 127, 0]
    np.testing.assert_allclose(_choose_weight_scales(rows), expected, rtol=1e-6)
