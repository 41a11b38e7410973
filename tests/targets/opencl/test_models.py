"""Whole models on OpenCL. `python -m benchmarks.opencl check` runs both complete suites."""

import numpy as np
import onnx
import pytest

import lite
from lite_converter import convert
from lite_targets.opencl import OpenClTarget
from support.cases import traps
from support.cases.samples import make_sample_input
from support.models.onnx_models import (
    assert_close,
    assert_identical,
    convert_to_bytes,
    load_onnx,
    make_onnx_model,
    make_onnx_node,
    make_random_array,
)

EDGE_CASES = traps.cases()


def check_edge_case(case, predictor):
    for result, expected in zip(predictor.run(case.inputs), case.expected, strict=True):
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
        assert (np.abs(result.astype(float) - expected) <= case.atol).all()


@pytest.mark.parametrize("case", EDGE_CASES, ids=lambda case: case.name)
def test_edge_case_matches_expected_outputs(case, tmp_path):
    if case.calibration is None:
        return check_edge_case(case, load_onnx(case.model, "opencl"))
    source, samples, model = (tmp_path / name for name in ("a.onnx", "a.npy", "a.lite"))
    onnx.save(case.model, source)
    np.save(samples, case.calibration)
    convert(source, model, quantize="int8", calibration=samples)
    return check_edge_case(case, lite.load(model, "opencl"))


@pytest.mark.parametrize("case", [case for case in EDGE_CASES if "beyond_half" in case.name])
def test_half_keeps_float32_for_out_of_range_values(case):
    check_edge_case(case, load_onnx(case.model, OpenClTarget(half=True)))


@pytest.mark.parametrize("storage", ["buffers", "images"])
@pytest.mark.parametrize(
    "name", ["tiny_kws_int8", "tiny_resnet8_int8", "tiny_resnet8_float", "tiny_ad_float"]
)
def test_corpus_model_matches_cpu(name, storage, converted):
    path = converted(f"tflite/{name}.tflite")
    predictor = lite.load(path, OpenClTarget(storage=storage))
    assert {node.target for node in predictor.placement} == {"opencl"}
    inputs = [*map(make_sample_input, predictor.inputs)]
    check = assert_identical if "int8" in name else assert_close
    check(predictor.run(inputs), lite.load(path, "cpu").run(inputs))


@pytest.mark.parametrize("op", ["Max", "Min"])
def test_min_max_match_cpu_on_zeros_infinities_and_nans(op):
    a = np.array([-np.inf, -1, -0.0, 0.0, 1, np.inf, np.nan], np.float32)
    nodes = [
        make_onnx_node(op, "a b", "extreme"),
        make_onnx_node("Relu", "b", "relu"),
        make_onnx_node("Tanh", "b", "tanh"),
    ]
    model = make_onnx_model(nodes, {"a": a[:, None], "b": a}, ["extreme", "relu", "tanh"])
    results = [load_onnx(model, target).run([a[:, None], a]) for target in ("opencl", "cpu")]
    assert_identical(*([np.nan_to_num(x, nan=7) for x in outputs] for outputs in results))


def make_scaled_model(first_gain, second_gain):
    """Return conv, ReLU6, conv, conv, with weights scaled by `first_gain` and `second_gain`."""
    weights = {name: make_random_array((8, 8, 1, 1), seed) for seed, name in enumerate("abc")}
    weights["a"] *= np.float32(first_gain)
    weights["b"] *= np.float32(second_gain)
    nodes = [
        make_onnx_node("Conv", "x a", "p"),
        make_onnx_node("Clip", "p low high", "q"),
        make_onnx_node("Conv", "q b", "r"),
        make_onnx_node("Conv", "r c"),
    ]
    limits = {"low": np.float32(0), "high": np.float32(6)}
    return convert_to_bytes(make_onnx_model(nodes, {"x": (1, 8, 5, 6)}, weights=weights | limits))


@pytest.mark.parametrize("storage", ["buffers", "images"])
def test_half_is_used_only_on_request(storage):
    model, x = make_scaled_model(1, 1), make_random_array((1, 8, 5, 6))
    expected = lite.load(model, "numpy").run(x)
    assert_close(lite.load(model, OpenClTarget(storage=storage)).run(x), expected, 1e-6)
    half_results = lite.load(model, OpenClTarget(storage=storage, half=True)).run(x)
    assert_close(half_results, expected, 2e-3)
    assert np.abs(half_results[0] - expected[0]).max() > 1e-5 * np.ptp(expected[0])


@pytest.mark.parametrize(("first_gain", "second_gain"), [(1e6, 1), (1, 1e4), (1, 1e-7)])
def test_half_skips_out_of_range_weights_and_tensors(first_gain, second_gain):
    model, x = make_scaled_model(first_gain, second_gain), make_random_array((1, 8, 5, 6))
    results = lite.load(model, OpenClTarget(half=True)).run(x)
    assert_close(results, lite.load(model, "numpy").run(x), 2e-3)
