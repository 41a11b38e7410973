"""Quantizing layers in subgraphs, after selections, and with shapes from data."""

import numpy as np
import pytest

import lite
from lite.ops.linear import Linear
from lite.ops.weight_only import WeightOnlyLayer
from lite_converter.quantize.groups import list_nested_nodes
from support.models.onnx_models import make_random_array, run_onnx_runtime
from support.models.onnx_text import parse_onnx_text
from support.models.quantizer_models import compute_snr, convert_onnx

WEIGHTS = {name: make_random_array((32, 32), seed) / 6 for seed, name in enumerate("uvw")}
WEIGHTS["wide"] = make_random_array((32, 512), 3)
SAMPLES = make_random_array((24, 20, 32), 9)

# `h` is read both by a layer and by control flow. The carried tensor grows 8-fold.
LOOP = """g (float[20,32] x) => (float[20,32] y, float[20,?] z) {
    h = MatMul(x, u)
    z = MatMul(h, wide)
    count = Constant<value = int64 {3}>()
    zero = Constant<value = float {0}>()
    peak = ReduceMax<keepdims = 0>(x)
    has_peak = Greater(peak, zero)
    y = Loop(count, has_peak, h) <body = step (int64 i, bool c, float[20,32] s) => (
        bool d, float[20,32] t
    ) {
        d = Identity(c)
        is_early = Less(i, count)
        t = If(is_early) <
            then_branch = a () => (float[20,32] p) { [taken] m = MatMul(s, w)  p = Add(m, m) },
            else_branch = b () => (float[20,32] q) { [untaken] q = MatMul(s, v) }
        >
    }>
}"""
TOP_K = """g (float[20,32] x) => (float[8,32] y) {
    h = MatMul(x, u)
    k = Constant<value_ints = [8]>()
    axes = Constant<value_ints = [1]>()
    scores = ReduceMax<keepdims = 0>(h, axes)
    top, order = TopK(scores, k)
    rows = Gather(h, order)
    y = MatMul(rows, w)
}"""
THRESHOLDS = """g (float[20,32] x) => (float[?] y) {
    h = MatMul(x, u)
    axes = Constant<value_ints = [1]>()
    limit = Constant<value = float {2.5}>()
    scores = ReduceMax<keepdims = 0>(h, axes)
    is_candidate = Greater(scores, limit)
    rows = Compress<axis = 0>(h, is_candidate)
    refined = MatMul(rows, w)
    totals = ReduceSum<keepdims = 0>(refined, axes)
    is_kept = Greater(totals, limit)
    y = Compress(totals, is_kept)
}"""


def list_float_layers(graph):
    layers = [x for x in list_nested_nodes(graph) if isinstance(x.op, Linear)]
    return [
        x.name
        for x in layers
        if not (isinstance(x.op, WeightOnlyLayer) or x.inputs[1].quantization)
    ]


@pytest.mark.parametrize("mode", ["int8", "dynamic", "weights-int8"])
def test_quantizer_rewrites_layers_in_subgraphs(mode, tmp_path):
    model = parse_onnx_text(LOOP, **WEIGHTS)
    report = tmp_path / "report.html" if mode == "int8" else None
    result, path = convert_onnx(model, tmp_path, quantize=mode, calibration=SAMPLES, report=report)
    assert list_float_layers(result.graph) == (["untaken#2"] if mode == "int8" else [])
    x = make_random_array((20, 32), 10)
    actual, expected = lite.load(path, "numpy").run(x), run_onnx_runtime(model, {"x": x})
    assert 20 < compute_snr(actual[0], expected[0]) < 60
    if mode == "int8":
        layers = {layer.name: layer for layer in result.quantization.layers}
        assert "does not run" in layers["untaken#2"].fallback_reason
        assert layers["taken#2"].input_range[1] > 12 and 20 < layers["taken#2"].snr < 60


def test_search_excludes_sensitive_layer_in_subgraph(tmp_path):
    """The features of `h` have a large common term, which the layer in the loop cancels."""
    weights = WEIGHTS | {"w": WEIGHTS["w"].copy()}
    weights["u"] = WEIGHTS["u"] + 30 * make_random_array((32, 1), 5)
    weights["w"] -= weights["w"].mean(0)
    result, _ = convert_onnx(
        parse_onnx_text(LOOP, **weights), tmp_path, quantize="int8", calibration=SAMPLES
    )
    assert result.quantization.check.meets_budget
    assert "taken#2" in [
        layer.name for layer in result.quantization.layers if layer.fallback_reason
    ]


def test_accuracy_check_pins_top_k_before_layers(tmp_path):
    model = parse_onnx_text(TOP_K, **WEIGHTS)
    result, path = convert_onnx(model, tmp_path, quantize="int8", calibration=SAMPLES)
    snr = dict(result.quantization.check.snr)
    assert not any(layer.fallback_reason for layer in result.quantization.layers)
    assert min(snr.values()) > 25 and snr["y"] < 60 and any("(from" in name for name in snr)
    assert [spec.name for spec in lite.load(path, "numpy").inputs] == ["x"]


def test_accuracy_check_handles_shapes_from_data(tmp_path):
    """The count of selected rows sizes the input of a layer, and a second count an output."""
    model = parse_onnx_text(THRESHOLDS, **WEIGHTS)
    result, path = convert_onnx(model, tmp_path, quantize="int8", calibration=SAMPLES)
    assert not list_float_layers(result.graph)
    assert 25 < min(decibels for _, decibels in result.quantization.check.snr) < 60
    assert lite.load(path, "numpy").run(np.zeros_like(SAMPLES[0]))[0].shape == (0,)
