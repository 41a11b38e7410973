"""Int8 transformers: integer attention, reproducible float sums, and their fallbacks."""

import math

import numpy as np
import pytest

import lite
from lite.dtypes import FLOAT32
from lite.ir.math import NUMPY_MATH
from lite.ir.value import Value
from lite.ops.linear import MatMul
from lite_converter.building.builder import Builder
from lite_targets.cpu import CpuTarget
from lite_tools.exactness import find_inexact_values
from support.models.onnx_models import (
    assert_identical,
    load_onnx,
    make_onnx_model,
    make_onnx_node,
    make_random_array,
)
from support.models.quantizer_models import compute_snr, convert_onnx

WIDTH, LENGTH = 32, 21


def make_encoder_block(key_offset=0.0):
    """Return masked attention with a guard for NaN, then a GELU layer and a mean over tokens.

    `key_offset` is added to one channel of all keys, which does not change the softmax.
    """
    weights = {
        name: make_random_array((WIDTH, WIDTH), seed) / np.float32(WIDTH**0.5)
        for seed, name in enumerate(("wq", "wk", "wv", "wo", "up", "down"))
    }
    weights |= {
        "gain": np.ones(WIDTH, FLOAT32),
        "offset": np.eye(WIDTH, dtype=FLOAT32)[0] * key_offset,
    }
    weights |= {"zero": np.float32(0), "one": np.float32(1), "scale": np.float32(0.3)}
    lines = """
        LayerNormalization x gain n; MatMul n wq q; MatMul n wk k; MatMul n wv v; Add k offset ko;
        Transpose ko kt; MatMul q kt s; Mul s scale scaled; Log mask term;
        Add scaled term masked; Softmax masked p;
        IsNaN p nan; Where nan zero p guarded; MatMul guarded v a; MatMul a wo o; Add o x r;
        MatMul r up u; Erf u e; Add e one g; Mul g u h; MatMul h down d; Add d r t
    """
    nodes = [
        make_onnx_node(op, " ".join(inputs), output, name=output)
        for op, *inputs, output in map(str.split, lines.split(";"))
    ]
    nodes += [make_onnx_node("ReduceMean", "t", "mean"), make_onnx_node("Sub", "t mean")]
    return make_onnx_model(nodes, {"x": (LENGTH, WIDTH), "mask": (LENGTH, LENGTH)}, weights=weights)


def make_sample(seed):
    """Return tokens and a mask that hides some keys from each query, and all from the first."""
    mask = (make_random_array((LENGTH, LENGTH), seed) < 1).astype(FLOAT32)
    mask[0] = 0
    return [make_random_array((LENGTH, WIDTH), seed), mask]


@pytest.mark.parametrize(
    ("key_offset", "expected_flags"), [(0, [True, True]), (500, [False, True])]
)
def test_int8_transformer_is_exact_and_accurate(key_offset, expected_flags, tmp_path):
    model, samples = make_encoder_block(key_offset), [make_sample(seed) for seed in range(16)]
    result, path = convert_onnx(model, tmp_path, quantize="int8", calibration=samples, min_snr=25)
    ops = [node.op for node in result.graph.nodes]
    assert [op.quantizes_inputs for op in ops if isinstance(op, MatMul)] == expected_flags
    assert ("kept in float32 (1 of" in "".join(result.format_lines())) == bool(key_offset)
    assert [op.is_approximate for op in ops if op.op_name == "erf"] == [True]
    assert not find_inexact_values(result.graph)
    inputs = make_sample(99)
    actual = lite.load(path, "cpu").run(inputs)
    assert_identical(actual, lite.load(path, "numpy").run(inputs))
    assert compute_snr(actual, load_onnx(model, "numpy").run(inputs)) > 25


def test_int8_transformer_stays_exact_with_float_dense_layers(tmp_path):
    model, samples = make_encoder_block(), [make_sample(seed) for seed in range(16)]
    result, path = convert_onnx(model, tmp_path, quantize="int8", calibration=samples, min_snr=45)
    products = [node for node in result.graph.nodes if isinstance(node.op, MatMul)]
    assert any(node.inputs[1].is_constant for node in products)
    assert not find_inexact_values(result.graph)
    actual = lite.load(path, "cpu").run(samples[0])
    assert_identical(actual, lite.load(path, "numpy").run(samples[0]))
    assert compute_snr(actual, load_onnx(model, "numpy").run(samples[0])) > 43


def run_quantizing_matmul(left, right):
    """Return the product from the cpu target, after comparing it with the NumPy definition."""
    op, builder = MatMul(quantizes_inputs=True), Builder()
    inputs = [Value(name, FLOAT32, x.shape) for name, x in (("left", left), ("right", right))]
    graph = builder.build_graph(inputs, [("y", builder.add_op(op, *inputs))])
    (actual,) = lite.Predictor(CpuTarget().compile(graph)).run([left, right])
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(actual, op.compute(left, right))
    return actual


def test_quantizing_matmul_propagates_nan_by_row_and_column():
    left, right = make_random_array((5, 19)), make_random_array((19, 6), 1)
    left[1, 18], left[2, 0], right[3, 4] = np.nan, np.inf, -np.inf
    expected = np.zeros((5, 6), bool)
    expected[1:3] = expected[:, 4] = True
    np.testing.assert_array_equal(np.isnan(run_quantizing_matmul(left, right)), expected)


@pytest.mark.parametrize("depth", [0, 513, 70_000])
def test_quantizing_matmul_does_not_overflow(depth):
    actual = run_quantizing_matmul(np.ones((2, depth), FLOAT32), np.ones((depth, 3), FLOAT32))
    np.testing.assert_allclose(actual, depth, rtol=5e-3)


def test_approximate_erf_meets_error_bound_and_saturates():
    x = np.linspace(-6, 6, 4001, dtype=FLOAT32)
    actual = NUMPY_MATH.approximate_erf(x)
    np.testing.assert_allclose(actual, [*map(math.erf, x)], rtol=0, atol=3e-4)
    assert actual[[0, -1]].tolist() == [-1, 1]
