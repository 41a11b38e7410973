"""The quantization that LiteRT's kernels apply, where it differs from the file's parameters.

An operator for which LiteRT rejects unequal scales is in none of these tables, and its lowering
rescales.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lite.dtypes import FLOAT32, INT8, INT32, UINT8
from lite.errors import MalformedModelError
from lite.ir.quantization import MAX_SCALE, MIN_SCALE, Quantization
from lite.ir.value import Value
from lite.ops.elementwise import Multiply
from lite.ops.logic import BitCast
from lite_converter.building.builder import Builder
from lite_converter.building.symbolic_shapes import is_known
from lite_converter.frontends.tflite.context import Lowering, TfliteNode
from lite_converter.frontends.tflite.declarations import Declaration
from lite_converter.frontends.tflite.operand_quantization import check_operand_quantization
from lite_converter.frontends.tflite.reinterpretation import (
    emit_dequantize,
    emit_quantize,
    reinterpret_quantization,
)
from lite_converter.frontends.tflite.validation import check_operands

_FIRST_INPUT, _SECOND_INPUT, _ALL_INPUTS = slice(0, 1), slice(1, 2), slice(None)
# By operator, the inputs that the kernel reads with the output's scale and zero point.
_COPIED_INPUTS = {
    **dict.fromkeys(["AVERAGE_POOL_2D", "MAX_POOL_2D", "RESIZE_BILINEAR"], _FIRST_INPUT),
    **dict.fromkeys(["RESIZE_NEAREST_NEIGHBOR", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH"], _FIRST_INPUT),
    **dict.fromkeys(["RESHAPE", "SQUEEZE", "TRANSPOSE", "REVERSE_V2", "DENSIFY"], _FIRST_INPUT),
    **dict.fromkeys(["BROADCAST_TO", "TILE", "PAD", "PADV2", "TOPK_V2"], _FIRST_INPUT),
    **dict.fromkeys(["GATHER", "GATHER_ND", "SLICE", "STRIDED_SLICE", "SPLIT_V"], _FIRST_INPUT),
    **dict.fromkeys(["EMBEDDING_LOOKUP", "SCATTER_ND", "SPLIT"], _SECOND_INPUT),
    **dict.fromkeys(["MAXIMUM", "MINIMUM"], _ALL_INPUTS),
    **dict.fromkeys(["SELECT", "SELECT_V2"], slice(1, 3)),
    "DYNAMIC_UPDATE_SLICE": slice(0, 2),
    **dict.fromkeys(["ONE_HOT", "SPARSE_TO_DENSE"], slice(2, 4)),
    **dict.fromkeys(["REVERSE_SEQUENCE", "UNIQUE"], _FIRST_INPUT),
    **dict.fromkeys(["DILATE", "MATRIX_SET_DIAG", "STABLEHLO_PAD"], _ALL_INPUTS),
}
# These kernels compute on the stored integers, ignoring both scales and zero points.
_INTEGER_KINDS = {"BITWISE_XOR", "FLOOR_DIV", "FLOOR_MOD", "NEG", "RIGHT_SHIFT"}
_INTEGER_KINDS |= {"HASHTABLE_LOOKUP", "MATRIX_DIAG", "REDUCE_WINDOW", "STABLEHLO_REDUCE_WINDOW"}
# The corresponding core operators accept only float or quantized inputs.
_REAL_KINDS = {"AVERAGE_POOL_2D", "MAX_POOL_2D", "RESIZE_BILINEAR"}
# The second output of these operators is not a copy of an input.
_INDEX_OUTPUT_KINDS = {"HASHTABLE_LOOKUP", "TOPK_V2", "UNIQUE"}
# The lowerings of these operators handle the stored integers directly.
_STORED_VALUE_KINDS = {
    "BITCAST",
    "CAST",
    "IF",
    "WHILE",
    "STABLEHLO_COMPOSITE",
    "ASSIGN_VARIABLE",
    "READ_VARIABLE",
}


class _LinearOperands(NamedTuple):
    """The input indices of the operands of `x @ weights + bias`."""

    x: int
    weights: int
    bias: int


_LSTM_KINDS = ("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
_LINEAR_OPERANDS = {
    **dict.fromkeys(
        ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"], (_LinearOperands(0, 1, 2),)
    ),
    **dict.fromkeys(
        _LSTM_KINDS, tuple(_LinearOperands(0, 1 + gate, 12 + gate) for gate in range(4))
    ),
    "TRANSPOSE_CONV": (_LinearOperands(2, 1, 3),),
}
# The hybrid kernels (8-bit weights, float32 output) of these operators read uint8 as int8.
_HYBRID_KINDS = {"CONV_2D", "EMBEDDING_LOOKUP", "FULLY_CONNECTED", *_LSTM_KINDS}
_HYBRID_KINDS |= {"BIDIRECTIONAL_SEQUENCE_LSTM", "RNN", "UNIDIRECTIONAL_SEQUENCE_RNN"}
_HYBRID_KINDS |= {"BIDIRECTIONAL_SEQUENCE_RNN", "SVDF"}
# These hybrid kernels reject weights with a nonzero zero point; the others ignore it.
_ZERO_POINT_CHECKED_KINDS = {"EMBEDDING_LOOKUP", "FULLY_CONNECTED"}


def apply_lowering(builder: Builder, node: TfliteNode, lowering: Lowering) -> Sequence[Value]:
    """Return the outputs of `lowering` for `node`, with operands as LiteRT's kernel reads them."""
    check_operand_quantization(node)
    if node.kind in _STORED_VALUE_KINDS:
        return _run_lowering(builder, node, lowering)
    if (copied_inputs := _get_copied_inputs(node)) is not None:
        return _lower_without_rescaling(builder, node, lowering, copied_inputs)
    inputs = [_read_input(builder, node, index) for index in range(len(node.tensors))]
    if node.kind in _LINEAR_OPERANDS and node.results[0].dtype.kind != "f":
        for operands in _LINEAR_OPERANDS[node.kind]:
            if bias := node.get_optional(operands.bias):
                inputs[operands.bias] = _scale_bias(builder, node, operands, bias)
    outputs = _run_lowering(builder, dataclasses.replace(node, tensors=inputs), lowering)
    return [
        emit_quantize(builder, value, declared.value.dtype, quantization)
        if (quantization := _get_explicit_quantization(node, declared))
        and value.real_dtype == FLOAT32
        else value
        for value, declared in zip(outputs, node.declared_outputs, strict=True)
    ]


def _run_lowering(builder: Builder, node: TfliteNode, lowering: Lowering) -> Sequence[Value]:
    """Validate the operands of `node`, call `lowering`, and check its output count."""
    check_operands(node.kind, node.tensors)
    lowered = lowering(builder, node)
    outputs = [lowered] if isinstance(lowered, Value) else lowered
    node.check_output_count(len(outputs))
    return outputs


def _get_copied_inputs(node: TfliteNode) -> slice | None:
    """Return the inputs whose stored integers the kernel uses without rescaling, if any."""
    if not node.results or (dtype := node.results[0].dtype).kind not in "iu":
        return None
    if node.kind == "CONCATENATION":
        return _ALL_INPUTS if dtype.itemsize > 1 else None
    return _ALL_INPUTS if node.kind in _INTEGER_KINDS else _COPIED_INPUTS.get(node.kind)


def _lower_without_rescaling(
    builder: Builder, node: TfliteNode, lowering: Lowering, copied_inputs: slice
) -> Sequence[Value]:
    """Lower a kernel that copies the stored integers of `copied_inputs` to its outputs.

    The inputs are reinterpreted with one shared quantization, so that no core operator rescales.
    The outputs are then reinterpreted with their declared quantization.
    """
    dtype, shared_quantization = node.results[0].dtype, _choose_shared_quantization(node)
    inputs = list(node.tensors)
    inputs[copied_inputs] = [
        reinterpret_quantization(builder, x, shared_quantization) if x and x.dtype == dtype else x
        for x in inputs[copied_inputs]
    ]
    outputs = list(_run_lowering(builder, dataclasses.replace(node, tensors=inputs), lowering))
    data_output_count = 1 if node.kind in _INDEX_OUTPUT_KINDS else len(outputs)
    for index, declared in enumerate(node.results[:data_output_count]):
        if declared.dtype == dtype and outputs[index].real_dtype == (
            FLOAT32 if shared_quantization else dtype
        ):
            stored = builder.requantize(outputs[index], dtype, shared_quantization)
            outputs[index] = reinterpret_quantization(builder, stored, declared.quantization)
    return outputs


def _choose_shared_quantization(node: TfliteNode) -> Quantization | None:
    """Return the quantization for the copied operands of `node`, or None for plain integers.

    It is the output's where possible, because that determines the fill value of a pad and the range
    of a fused activation.
    """
    value, quantization = node.declared_outputs[0]
    if node.kind in _INTEGER_KINDS or value.dtype.itemsize > 2:
        return None
    if quantization and quantization.axis is None:
        return Quantization.from_scale(
            np.minimum(quantization.scale, MAX_SCALE), quantization.zero_point
        )
    return Quantization.from_scale(1.0) if node.kind in _REAL_KINDS else None


def _get_explicit_quantization(node: TfliteNode, tensor: Declaration) -> Quantization | None:
    """Return the quantization that the kernel applies to `tensor`, if the graph omits it."""
    is_applied = tensor.value.dtype.itemsize <= 2 or node.kind in ("QUANTIZE", "DEQUANTIZE")
    return tensor.quantization if is_applied and not tensor.value.quantization else None


def _read_input(builder: Builder, node: TfliteNode, index: int) -> Value | None:
    """Return input `index` with the scale and zero point that LiteRT's kernel applies."""
    value, declared = node.tensors[index], node.declared_inputs[index]
    if value is None or declared is None or declared.quantization is None:
        return value
    if quantization := _get_explicit_quantization(node, declared):
        return emit_dequantize(builder, value, quantization)
    if not _is_symmetric_int8(node, index, declared):
        return value
    scale, axis = declared.quantization.scale, declared.quantization.axis
    if value.dtype == UINT8:
        if node.kind == "CONV_2D":  # The per-channel hybrid kernel is selected only for int8.
            scale, axis = scale[:1], None
        value = builder.add_op(BitCast(INT8), reinterpret_quantization(builder, value, None))
    return reinterpret_quantization(builder, value, Quantization.from_scale(scale, 0, axis))


def _is_symmetric_int8(node: TfliteNode, index: int, tensor: Declaration) -> bool:
    """Return whether the kernel reads input `index` as int8 weights with a zero point of 0."""
    dtype, quantization = tensor.value.dtype, tensor.quantization
    if dtype.itemsize != 1 or quantization is None or not node.results:
        return False
    is_hybrid = node.results[0].dtype.kind == "f"
    if is_hybrid and node.kind in _HYBRID_KINDS:
        is_rejected = node.kind in _ZERO_POINT_CHECKED_KINDS and quantization.zero_point.any()
        return index > 0 and not is_rejected
    if node.kind == "FULLY_CONNECTED" and quantization.axis is None:
        return False
    return dtype == INT8 and any(
        index == operands.weights for operands in _LINEAR_OPERANDS.get(node.kind, ())
    )


def _scale_bias(
    builder: Builder, node: TfliteNode, operands: _LinearOperands, bias: Value
) -> Value:
    """Return the integer `bias` with the accumulator scale, as LiteRT ignores its declared one."""
    x, weights = (
        declared.quantization if (declared := node.declared_inputs[index]) else None
        for index in (operands.x, operands.weights)
    )
    if x is None or weights is None or x.axis is not None or bias.real_dtype.kind != "i":
        return bias
    scale = x.scale.astype(np.float64) * weights.scale
    if bias.rank != 1 or scale.size not in (1, bias.size):
        raise MalformedModelError(
            f"the bias must be a vector that matches {scale.size} weight scales, got {bias}"
        )
    is_representable = scale.min() >= MIN_SCALE and scale.max() <= MAX_SCALE
    if bias.dtype == INT32 and is_known(bias) and is_representable:
        return reinterpret_quantization(builder, bias, Quantization.from_scale(scale, 0, 0))
    return builder.add_op(
        Multiply(), builder.cast(bias, FLOAT32), builder.add_constant(scale, FLOAT32)
    )
