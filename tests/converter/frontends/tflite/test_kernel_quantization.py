"""Tests of the scales, zero points and types that LiteRT's kernels ignore."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from support.cases.tflite_scales import (
    TYPES,
    build_attention_mask,
    build_unequal_scales,
)
from support.harness.litert import OPTIMIZED_KERNELS
from support.models import tflite_models as models
from support.models.onnx_models import assert_close
from support.models.tflite_builder import FLOAT, TensorType, TfliteBuilder

INT8 = TensorType(np.int8, 0.02, 3)
UINT8 = TensorType(np.uint8, 0.02, 120)
INT16 = TensorType(np.int16, 1e-4)
WEIGHT_SHAPES = {
    "CONV_2D": (4, 2, 2, 8),
    "DEPTHWISE_CONV_2D": (1, 2, 2, 8),
    "FULLY_CONNECTED": (4, 8),
    "TRANSPOSE_CONV": (4, 2, 2, 8),
}


def add_layer(builder, kind, x_type, weight_type, bias_type=FLOAT, is_per_channel=False):
    """Add a layer of `kind` with an input and output of `x_type`, and return its output."""
    shape, axis = WEIGHT_SHAPES[kind], 3 if kind == "DEPTHWISE_CONV_2D" else 0
    scale = np.linspace(0.001, 0.002, shape[axis] if is_per_channel else 1)
    weights = builder.make_random_array(*shape, dtype=weight_type.dtype)
    weights = builder.add_constant(weights, scale, weight_type.zero_point, axis)
    bias = builder.random.uniform(-1, 1, shape[axis]) * (0.1 if bias_type == FLOAT else 3000)
    bias = builder.add_constant(bias.astype(bias_type.dtype), bias_type.scale)
    x = builder.add_random_input(1, 3, 3, 8, like=x_type)
    if kind == "FULLY_CONNECTED":
        return builder.add_op(kind, x, weights, bias, out=x_type, keepNumDims=False)
    operands = ([1, 3, 3, 4], weights, x) if kind == "TRANSPOSE_CONV" else (x, weights)
    return builder.add_op(kind, *operands, bias, out=x_type, **models.UNIT_STRIDES)


@pytest.mark.parametrize("form", TYPES)
def test_unequal_scales_match_litert(form, target):
    build_unequal_scales(form).assert_matches_litert(target)


def test_plain_integer_resize_and_pool_match_litert(target):
    builder, outputs = TfliteBuilder(), []
    for like in (TensorType(np.uint8), TensorType(np.int8)):
        x = builder.add_random_input(1, 3, 4, 2, like=like)
        window = {"filterHeight": 2, "filterWidth": 3}
        outputs += [
            builder.add_op("RESIZE_BILINEAR", x, [5, 7], out=like, halfPixelCenters=False),
            builder.add_op("AVERAGE_POOL_2D", x, out=like, **window, **models.UNIT_STRIDES),
        ]
    results = builder.set_outputs(outputs).load_predictor(target).run(builder.input_arrays)
    for result, expected in zip(
        results, builder.make_reference().run(builder.input_arrays), strict=True
    ):
        assert result.dtype == expected.dtype
        np.testing.assert_allclose(result.astype(int), expected, rtol=0, atol=1)


@pytest.mark.parametrize("bias_scale", [None, 0.0, 1e-4])
def test_bias_scale_is_ignored(bias_scale, target):
    builder = TfliteBuilder()
    forms = [
        (INT8, TensorType(np.int8), TensorType(np.int32, bias_scale), True),
        (UINT8, TensorType(np.uint8, zero_point=128), TensorType(np.int32, bias_scale), False),
        (INT16, TensorType(np.int8), TensorType(np.int64, bias_scale), True),
    ]
    builder.set_outputs(
        [add_layer(builder, kind, *form) for kind in WEIGHT_SHAPES for form in forms]
    ).assert_matches_litert(target)


def test_computed_bias_is_added_to_accumulators(target):
    builder = TfliteBuilder()
    weights = builder.add_constant(builder.make_random_array(2, 8, dtype=np.int8), 0.002)
    bias = np.int32([3000, -2000])
    x = builder.add_random_input(3, 8, like=INT8)
    builder.set_outputs(
        builder.add_op(
            "FULLY_CONNECTED", x, weights, builder.add_input(bias), out=INT8, keepNumDims=False
        )
    )
    builder.assert_matches_litert(target)


def test_int8_weight_zero_point_is_ignored_except_by_per_tensor_fully_connected(target):
    builder, kinds = TfliteBuilder(), ("DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")
    types = INT8, TensorType(np.int8, zero_point=40), TensorType(np.int32)
    outputs = [add_layer(builder, kind, *types, flag) for kind in kinds for flag in (False, True)]
    builder.set_outputs(outputs).assert_matches_litert(target)


def test_hybrid_weights_are_symmetric_int8(target):
    """The tolerance allows for LiteRT's quantization of the activations."""
    builder = TfliteBuilder()
    table = builder.add_constant(builder.make_random_array(4, 8, dtype=np.uint8), 0.01)
    outputs = [
        add_layer(builder, "FULLY_CONNECTED", FLOAT, TensorType(np.uint8)),
        add_layer(builder, "CONV_2D", FLOAT, TensorType(np.uint8)),
        add_layer(builder, "CONV_2D", FLOAT, TensorType(np.uint8), FLOAT, True),
        add_layer(builder, "FULLY_CONNECTED", FLOAT, TensorType(np.uint8), FLOAT, True),
        add_layer(builder, "CONV_2D", FLOAT, TensorType(np.uint8, zero_point=128)),
        add_layer(builder, "CONV_2D", FLOAT, TensorType(np.int8, zero_point=40)),
        add_layer(
            builder, "DEPTHWISE_CONV_2D", FLOAT, TensorType(np.int8, zero_point=40), FLOAT, True
        ),
        builder.add_op("EMBEDDING_LOOKUP", builder.add_input(np.int32([3, 0])), table),
    ]
    results = builder.set_outputs(outputs).load_predictor(target).run(builder.input_arrays)
    assert_close(
        results, builder.make_reference(resolver=OPTIMIZED_KERNELS).run(builder.input_arrays), 0.02
    )


@pytest.mark.parametrize("is_bidirectional", [False, True])
def test_hybrid_recurrent_uint8_weights_are_int8(is_bidirectional, target):
    builder = (
        models.build_bidirectional_lstm(merged=True)
        if is_bidirectional
        else models.build_recurrent_cells()
    )
    for tensor in builder.graph.tensors:
        if tensor.buffer and len(tensor.shape) == 2:
            buffer = builder.model.buffers[tensor.buffer]
            weights = buffer.data.view(np.float32)
            scale = np.abs(weights).max() / 127
            buffer.data = np.rint(weights / scale).astype(np.int8).view(np.uint8)
            tensor.type = schema.TensorType.UINT8
            tensor.quantization = schema.QuantizationParametersT(scale=[scale], zeroPoint=[0])
    assert_close(
        builder.load_predictor(target).run(builder.input_arrays),
        builder.make_reference(resolver=OPTIMIZED_KERNELS).run(builder.input_arrays),
        0.02,
    )


def test_dequantized_uint8_weights_keep_their_values():
    builder = TfliteBuilder()
    weights = builder.add_op(
        "DEQUANTIZE", builder.add_constant(builder.make_random_array(4, 8, dtype=np.uint8), 0.1)
    )
    layer = builder.add_op(
        "FULLY_CONNECTED", builder.add_random_input(2, 8), weights, None, keepNumDims=False
    )
    builder.set_outputs(
        [layer, builder.add_op("CAST", weights, out=TensorType(np.int32))]
    ).assert_matches_litert("numpy")


def test_uint8_softmax_ignores_output_zero_point(target):
    builder = TfliteBuilder()
    out = TensorType(np.uint8, 1 / 256, 20)
    builder.set_outputs(
        builder.add_op("SOFTMAX", builder.add_random_input(3, 4, like=UINT8), out=out, beta=1.0)
    ).assert_matches_litert(target)


def test_int32_scale_applies_only_to_quantize(target):
    builder, int32_type = TfliteBuilder(), TensorType(np.int32, 0.001)
    x = builder.add_input(builder.random.integers(-2000, 2000, 6).astype(np.int32), 0.001)
    outputs = [
        builder.add_op("QUANTIZE", x, out=INT8),
        builder.add_op(
            "QUANTIZE",
            builder.add_random_input(6, like=INT16._replace(scale=0.004)),
            out=int32_type,
        ),
        builder.add_op(
            "RESHAPE", builder.add_random_input(6), builder.add_constant(np.int32([2, 3]), 0.5)
        ),
    ]
    builder.set_outputs(outputs).assert_matches_litert(target)


def test_attention_mask_matches_litert_above_max_scale(target):
    build_attention_mask().assert_matches_litert(target, resolver=OPTIMIZED_KERNELS)


def test_variable_is_copied_without_rescaling(target):
    builder, (written_type, _, read_type) = TfliteBuilder(), TYPES["int8"]
    handle = builder.add_op("VAR_HANDLE", out=TensorType("resource"), container="", sharedName="a")
    builder.add_op(
        "ASSIGN_VARIABLE", handle, builder.add_random_input(5, like=written_type), out=[]
    )
    builder.set_outputs(builder.add_op("READ_VARIABLE", handle, out=read_type._replace(shape=(5,))))
    builder.assert_matches_litert(target, max_quantized_error=0, resolver=OPTIMIZED_KERNELS)


@pytest.mark.parametrize("is_condition_input", [False, True])
def test_subgraph_operands_are_copied_without_rescaling(is_condition_input, target):
    builder, (outer_type, inner_type, out) = TfliteBuilder(), TYPES["int8"]
    branch = TfliteBuilder(builder)
    branch.set_outputs(
        branch.add_op("RELU", branch.add_random_input(9, like=inner_type), out=outer_type)
    )
    condition = builder.add_input(np.array([True])) if is_condition_input else [True]
    branches = dict.fromkeys(["thenSubgraphIndex", "elseSubgraphIndex"], branch.index)
    builder.set_outputs(
        builder.add_op(
            "IF", condition, builder.add_random_input(9, like=outer_type), out=out, **branches
        )
    )
    builder.assert_matches_litert(target, resolver=OPTIMIZED_KERNELS)


@pytest.mark.parametrize("is_start_input", [False, True])
def test_loop_operands_are_copied_without_rescaling(is_start_input, target):
    builder = TfliteBuilder()
    (outer_type, inner_type, out) = TYPES["int8"]
    counter_type = TensorType(np.int32)
    condition, body = TfliteBuilder(builder), TfliteBuilder(builder)
    counter = condition.add_random_input(like=counter_type)
    condition.add_random_input(9, like=inner_type)
    condition.set_outputs(condition.add_op("LESS", counter, 2, out=TensorType(bool)))
    counter, x = body.add_random_input(like=counter_type), body.add_random_input(9, like=inner_type)
    incremented = body.add_op("ADD", counter, 1, out=counter_type, fusedActivationFunction=0)
    body.set_outputs([incremented, body.add_op("LEAKY_RELU", x, out=outer_type, alpha=0.5)])
    start = builder.add_input(np.array(0, np.int32)) if is_start_input else 0
    subgraphs = {"condSubgraphIndex": condition.index, "bodySubgraphIndex": body.index}
    builder.set_outputs(
        builder.add_op(
            "WHILE",
            start,
            builder.add_random_input(9, like=outer_type),
            out=[counter_type, out],
            **subgraphs,
        )
    )
    builder.assert_matches_litert(target, max_quantized_error=2, resolver=OPTIMIZED_KERNELS)
