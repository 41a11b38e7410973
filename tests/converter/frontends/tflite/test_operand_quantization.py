"""Tests of operands whose quantization LiteRT's kernels cannot apply, and of similar valid ones."""

import numpy as np
import pytest
from ai_edge_litert.schema_py_generated import ActivationFunctionType as Activation

from lite.errors import UnsupportedError
from support.models.onnx_models import assert_close
from support.models.tflite_builder import FLOAT, TensorType, TfliteBuilder
from support.models.tflite_models import UNIT_STRIDES

INT8, INT16 = TensorType(np.int8, 0.02, 3), TensorType(np.int16, 1e-3)


def assert_rejected(builder, message):
    with pytest.raises(UnsupportedError, match=message):
        builder.load_predictor()


def build_matmul(like, scale_axis, is_transposed):
    builder = TfliteBuilder()
    weights = builder.add_constant(
        builder.make_random_array(8, 8, dtype=np.int8), np.linspace(0.001, 0.004, 8), 0, scale_axis
    )
    x = builder.add_random_input(3, 8, like=like)
    return builder.set_outputs(
        builder.add_op("BATCH_MATMUL", x, weights, out=like, adjY=is_transposed)
    )


def build_prelu(like, slope_dtype):
    builder = TfliteBuilder()
    slope = builder.make_random_array(8, dtype=slope_dtype)
    slope = builder.add_constant(slope, 1 / np.iinfo(slope_dtype).max)
    x = builder.add_random_input(4, 8, like=like)
    return builder.set_outputs(builder.add_op("PRELU", x, slope, out=like))


@pytest.mark.parametrize("is_transposed", [False, True])
def test_hybrid_matmul_accepts_scales_only_along_columns(is_transposed):
    reduced_axis = int(is_transposed)
    assert_rejected(build_matmul(FLOAT, reduced_axis, is_transposed), "the output's columns")
    builder = build_matmul(FLOAT, 1 - reduced_axis, is_transposed)
    arrays = builder.input_arrays
    assert_close(builder.load_predictor().run(arrays), builder.make_reference().run(arrays), 0.02)


@pytest.mark.parametrize("scale_axis", [0, 1])
def test_int8_matmul_rejects_per_channel_scales(scale_axis):
    builder = build_matmul(INT8, scale_axis, False)
    assert (builder.make_reference().run(builder.input_arrays)[0] == INT8.zero_point).all()
    assert_rejected(builder, "requires one scale .* has 8 scales")


@pytest.mark.parametrize("like", [FLOAT, INT8, INT16])
def test_prelu_rejects_int16_slope(like):
    assert_rejected(build_prelu(like, np.int16), "the slope .* got int16")


def test_int16_prelu_with_int8_slope_matches_litert():
    build_prelu(INT16, np.int8).assert_matches_litert("numpy")


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(
    "kind", ["ADD", "SUB", "MUL", "DIV", "BATCH_MATMUL", "MEAN", "SUM", "RELU6", "MAX_POOL_2D"]
)
def test_arithmetic_without_scale_is_rejected(kind, dtype):
    builder, like = TfliteBuilder(), TensorType(dtype)
    x = builder.add_random_input(1, 4, 4, 4, like=like)
    operands = {"MEAN": [[1]], "SUM": [[1]], "RELU6": [], "MAX_POOL_2D": []}.get(kind, [x])
    pool = {"filterHeight": 2, "filterWidth": 2, "fusedActivationFunction": Activation.RELU6}
    options = pool | UNIT_STRIDES if kind == "MAX_POOL_2D" else {}
    builder.set_outputs(builder.add_op(kind, x, *operands, out=like, **options))
    assert_rejected(builder, "requires one scale .* has no scales")


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.int64])
def test_fused_activations_of_plain_integers_match_litert(dtype, target):
    builder, like = TfliteBuilder(), TensorType(dtype)
    x, y = (builder.add_input(builder.random.integers(-5, 6, 64).astype(dtype)) for _ in range(2))
    outputs = [
        builder.add_op(kind, x, y, out=like, fusedActivationFunction=activation)
        for kind in ("ADD", "MUL")
        for activation in (Activation.RELU, Activation.RELU6, Activation.RELU_N1_TO_1)
    ]
    builder.set_outputs(outputs).assert_matches_litert(target)
