"""The 8-bit operators that ONNX Runtime's quantizers and its optimizer write."""

from onnx import TensorProto

from lite.dtypes import FLOAT32
from lite.errors import MalformedModelError
from lite.ir.operator import Operator
from lite.ir.value import Value
from lite.ops import elementwise as e
from lite.ops.logic import Where
from lite.ops.movement import Concat
from lite_converter.building.builder import Builder, normalize_axis
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.onnx.context import OnnxNode
from lite_converter.frontends.onnx.contrib_signatures import get_tensors, register_contrib_lowering
from lite_converter.frontends.onnx.delegation import build_standard_op, lower_as
from lite_converter.frontends.onnx.lowerings.quantized import (
    UNIT_QUANTIZATION,
    attach_quantization,
    dequantize_bias,
    dequantize_input,
    quantize_output,
    reshape_quantization_parameter,
)
from lite_converter.frontends.onnx.tensors import QuantizedTensor, Tensor

_BINARY_OPERATORS: dict[str, Operator] = {"QLinearAdd": e.Add(), "QLinearMul": e.Multiply()}
_UNARY_OPERATORS = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
_IMAGE_RANKS = (3, 4, 5)


@register_contrib_lowering("QuantizeLinear", "DequantizeLinear", input_count=3)
def _lower_quantization(b: Builder, node: OnnxNode) -> list[Tensor]:
    return lower_as(node, node.op_type, node.tensors, opset=21)


@register_contrib_lowering(*_BINARY_OPERATORS, input_count=8)
def _lower_qlinear_binary(b: Builder, node: OnnxNode) -> Tensor:
    result = b.add_op(
        _BINARY_OPERATORS[node.op_type], dequantize_input(b, node, 0), dequantize_input(b, node, 3)
    )
    return quantize_output(b, node, result, 6, dtype=node[0].dtype)


@register_contrib_lowering("QLinearWhere", input_count=9)
def _lower_qlinear_where(b: Builder, node: OnnxNode) -> Tensor:
    result = b.add_op(Where(), node[0], dequantize_input(b, node, 1), dequantize_input(b, node, 4))
    return quantize_output(b, node, result, 7, dtype=node[1].dtype)


def _move_axis(b: Builder, x: Value, source: int, destination: int) -> Value:
    """Return `x` with the axis `source` at the index `destination`."""
    order = list(range(x.rank))
    moved_axis = order.pop(normalize_axis(source, x.rank))
    order.insert(normalize_axis(destination, x.rank), moved_axis)
    return b.transpose(x, order)


def _read_channel_axis(node: OnnxNode) -> int:
    return -1 if node.get_choice("channels_last", 0, 1) else 1


@register_contrib_lowering(*(f"QLinear{name}" for name in _UNARY_OPERATORS), input_count=5)
def _lower_qlinear_unary(b: Builder, node: OnnxNode) -> Tensor:
    """Lower the standard operator of the same name between a dequantization and a quantization."""
    x, is_channels_last = dequantize_input(b, node, 0), _read_channel_axis(node) == -1
    result = build_standard_op(
        node,
        node.op_type.removeprefix("QLinear"),
        _move_axis(b, x, -1, 1) if is_channels_last else x,
        opset=node.get_attribute("opset", 13),
    )
    result = _move_axis(b, result, 1, -1) if is_channels_last else result
    return quantize_output(b, node, result, 3, dtype=node[0].dtype)


@register_contrib_lowering("QLinearConv", input_count=9, ranks={0: _IMAGE_RANKS})
def _lower_qlinear_conv(b: Builder, node: OnnxNode) -> Tensor:
    channel_axis, x = _read_channel_axis(node), _get_quantized_value(b, node)
    channels_first = QuantizedTensor(_move_axis(b, x, channel_axis, 1))
    (result,) = lower_as(node, "QLinearConv", [channels_first, *node.tensors[1:]])
    assert isinstance(result, QuantizedTensor)
    return QuantizedTensor(_move_axis(b, result.value, 1, channel_axis))


@register_contrib_lowering("NhwcMaxPool", input_count=1, ranks={0: _IMAGE_RANKS})
def _lower_nhwc_max_pool(b: Builder, node: OnnxNode) -> Tensor:
    x = _get_quantized_value(b, node)
    pooled = build_standard_op(node, "MaxPool", _move_axis(b, x, -1, 1))
    return QuantizedTensor(b.requantize(_move_axis(b, pooled, 1, -1), x.dtype, x.quantization))


def _get_quantized_value(b: Builder, node: OnnxNode) -> Value:
    """Return the integers of input 0 as a value with per-tensor quantization."""
    (tensor,) = get_tensors(node, 0)
    quantization = tensor.value.quantization if isinstance(tensor, QuantizedTensor) else None
    is_per_tensor = quantization is not None and quantization.axis is None
    if tensor is None:
        raise MalformedModelError("input 0 is missing")
    return attach_quantization(
        b, node, 0, quantization if quantization and is_per_tensor else UNIT_QUANTIZATION
    )


@register_contrib_lowering("QLinearConcat", input_count=None)
def _lower_qlinear_concat(b: Builder, node: OnnxNode) -> Tensor:
    parts = [dequantize_input(b, node, index) for index in range(2, len(node.tensors), 3)]
    concatenated = b.add_op(
        Concat(normalize_axis(node.get_attribute("axis"), node[2].rank)), *parts
    )
    return quantize_output(b, node, concatenated, 0)


@register_contrib_lowering("QGemm", input_count=9)
def _lower_qgemm(b: Builder, node: OnnxNode) -> Tensor:
    transpose_flags = [node.get_attribute(name, 0) for name in ("transA", "transB")]
    factors = (
        dequantize_input(b, node, 0),
        dequantize_input(b, node, 3, axis=int(not transpose_flags[1])),
    )
    left, right = (
        tensor_ops.transpose_matrices(b, x, is_transposed)
        for x, is_transposed in zip(factors, transpose_flags, strict=True)
    )
    result = Expression(b, tensor_ops.build_matmul(b, left, right))
    if bias := node.get_optional(6):
        result += dequantize_bias(b, bias, node[1], node[4])
    result *= node.get_attribute("alpha", 1.0)
    return quantize_output(b, node, result.value, 7) if node.get_optional(7) else result.value


def build_scaled_matmul(
    node: OnnxNode, operands: list[Tensor | None], scales: tuple[Value, Value], bias: Value | None
) -> Value:
    """Return `MatMulInteger` of `operands` as floats, times `scales`, plus `bias`."""
    b, (accumulators,) = node.scope.builder, lower_as(node, "MatMulInteger", operands)
    product = build_standard_op(node, "Cast", accumulators, to=TensorProto.FLOAT)
    input_scale, weight_scale = (
        reshape_quantization_parameter(b, b.cast(scale, FLOAT32), product, -1) for scale in scales
    )
    result = Expression(b, product) * (Expression(b, input_scale) * weight_scale)
    return (result + bias if bias else result).value


@register_contrib_lowering("MatMulIntegerToFloat", input_count=7)
def _lower_matmul_integer_to_float(b: Builder, node: OnnxNode) -> Value:
    operands = get_tensors(node, 0, 1, 4, 5)
    return build_scaled_matmul(node, operands, (node[2], node[3]), node.get_optional(6))


@register_contrib_lowering("DynamicQuantizeMatMul", input_count=5)
def _lower_dynamic_quantize_matmul(b: Builder, node: OnnxNode) -> Value:
    x, scale, zero_point = lower_as(node, "DynamicQuantizeLinear", [node[0]], output_count=3)
    assert isinstance(scale, Value)
    weights, weight_zero_point = get_tensors(node, 1, 3)
    operands = [x, weights, zero_point, weight_zero_point]
    return build_scaled_matmul(node, operands, (scale, node[2]), node.get_optional(4))
