"""Tests of the tensor encodings: quantized, float16, bfloat16, int4 and sparse."""

import numpy as np
import pytest

from support.harness.litert import OPTIMIZED_KERNELS
from support.models import tflite_models as models
from support.models.onnx_models import assert_close, assert_identical
from support.models.tflite_builder import TensorType, TfliteBuilder


@pytest.mark.parametrize("form", models.QUANTIZATION_SCHEMES)
def test_quantized_operators_match_litert_within_one_step(form, target):
    models.build_quantized_operators(form).assert_matches_litert(target)


def test_dynamic_range_weights_match_dequantized_model(target):
    """LiteRT also quantizes the activations, so its hybrid kernel needs a larger tolerance."""

    def build_model(is_quantized):
        builder = TfliteBuilder()
        quantized_values = builder.make_random_array(6, 3, 3, 8, dtype=np.int8)
        scale = np.linspace(0.01, 0.02, 6, dtype="f")
        dequantized = quantized_values * scale[:, None, None, None]
        weights = builder.add_constant(quantized_values, scale) if is_quantized else dequantized
        return builder.set_outputs(
            builder.add_op(
                "CONV_2D",
                builder.add_random_input(1, 5, 5, 8),
                weights,
                builder.make_random_array(6),
                **models.UNIT_STRIDES,
            )
        )

    builder = build_model(True)
    results = builder.load_predictor(target).run(builder.input_arrays)
    assert_close(results, build_model(False).make_reference().run(builder.input_arrays))
    assert_close(
        results, builder.make_reference(resolver=OPTIMIZED_KERNELS).run(builder.input_arrays), 0.01
    )


def test_dequantized_weights_match_litert(target):
    builder = TfliteBuilder()
    stored = (
        builder.make_random_array(5, 8, dtype=np.float16),
        builder.add_constant(builder.make_random_array(5, 8, dtype=np.int8), 0.01),
    )
    x = builder.add_random_input(2, 8)
    weights = [builder.add_op("DEQUANTIZE", tensor) for tensor in stored]
    layers = [
        builder.add_op("FULLY_CONNECTED", x, tensor, None, keepNumDims=False) for tensor in weights
    ]
    builder.set_outputs([*layers, *weights]).assert_matches_litert(target)


def test_zero_constant_accepts_zero_scale():
    builder, like = TfliteBuilder(), TensorType(np.int16, 0.01)
    zeros = builder.add_constant(np.zeros(5, np.int16), 0.0)
    builder.set_outputs(
        builder.add_op(
            "ADD", builder.add_random_input(5, like=like), zeros, out=like, potScaleInt16=False
        )
    )
    assert_identical(builder.load_predictor().run(builder.input_arrays), builder.input_arrays)


def test_int4_weights_match_litert(target):
    models.build_int4_layer().assert_matches_litert(target)


def test_bfloat16_weights_decode_exactly():
    builder = TfliteBuilder()
    weights = builder.add_tensor(
        TensorType("bfloat16", shape=(3,)), np.uint16([0x3F80, 0xC020, 0x3E20])
    )
    (result,) = builder.set_outputs(builder.add_op("CAST", weights)).load_predictor().run([])
    assert result.tolist() == [1.0, -2.5, 0.15625]


@pytest.mark.parametrize("block", [None, (2, 3)])
def test_sparse_weights_match_litert(block):
    models.build_sparse_product(block).assert_matches_litert("numpy")
