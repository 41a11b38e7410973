"""ONNX's quantization operators.

Core operators interpret a quantized input as the real values that it represents, so
`DequantizeLinear` needs no arithmetic: it only attaches quantization parameters to integers.
Run-time and blocked scales cannot be attached, and are lowered to explicit arithmetic.
"""

import dataclasses
import functools

import numpy as np

from lite.dtypes import FLOAT32, UINT8, Array, DType
from lite.errors import MalformedModelError
from lite.ir.quantization import MAX_SCALE, MIN_SCALE, Quantization
from lite.ir.value import Value
from lite.ops import elementwise as e
from lite_converter.building.builder import Builder, normalize_axis
from lite_converter.building.symbolic_shapes import is_known
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.block_weights import BlockWeights
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.onnx.context import OnnxNode, register_lowering
from lite_converter.frontends.onnx.lowerings.layers import build_conv
from lite_converter.frontends.onnx.tensors import (
    SUB_BYTE_TYPES,
    DeferredWeights,
    QuantizedTensor,
    SubByteTensor,
    Tensor,
    get_element_type,
)

_FLOAT, _HALF = 1, 10
UNIT_QUANTIZATION = Quantization.from_scale(1.0)
"""Scale 1 and zero point 0: each integer represents its own value."""


def _read_quantization(
    node: OnnxNode, scale_index: int, axis: int, x: Value
) -> Quantization | None:
    """Return the quantization of `x` from input `scale_index` and the zero point after it.

    Return None if those are not constant, are blocked, or have an unsupported type or range.
    """
    scale, zero_point = node[scale_index], node.get_optional(scale_index + 1)
    if not is_known(scale) or scale.dtype != FLOAT32 or (zero_point and not is_known(zero_point)):
        return None
    scales = scale.get_real_data()
    if (
        scales.size not in (1, *scales.shape[:1])
        or not ((scales >= 0) & (scales <= MAX_SCALE)).all()
    ):
        return None
    # Quantizers give an all-zero channel a scale of zero, or one near zero.
    zero_points = zero_point.get_real_data() if zero_point else np.array(0)
    return make_quantization(np.maximum(scales, MIN_SCALE), zero_points, x, axis)


def make_quantization(scales: Array, zero_points: Array, x: Value, axis: int) -> Quantization:
    """Return the quantization of `x`. `scales` and `zero_points` are scalar or along `axis`."""
    if zero_points.dtype.kind not in "iu":
        raise MalformedModelError(
            f"a zero point must have an integer type, got {zero_points.dtype}"
        )
    if scales.size == zero_points.size == 1:
        return Quantization.from_scale(scales, zero_points)
    axis = normalize_axis(axis, x.rank)
    size = x.shape[axis]
    # For a dynamic axis, the parameter count determines the size.
    size = size if isinstance(size, int) else max(scales.size, zero_points.size)
    for name, values in (("scales", scales), ("zero points", zero_points)):
        if not values.size or values.size not in (1, size):
            raise MalformedModelError(
                f"expected 1 or {size} {name} for axis {axis} of {x}, got {values.size}"
            )
    return Quantization.from_scale(scales, zero_points, axis)


def cast_input_to_float(b: Builder, node: OnnxNode, index: int) -> Value:
    """Return the integers of input `index` as float32 real values."""
    tensor = node.tensors[index]
    if isinstance(tensor, QuantizedTensor) and tensor.value.quantization == UNIT_QUANTIZATION:
        return tensor.value
    return b.cast(node[index], FLOAT32)


def reshape_quantization_parameter(
    b: Builder, values: Value, x: Value, axis: int, block_size: int = 0
) -> Value:
    """Return the scales or zero points in `values`, shaped to broadcast against `x`.

    They vary along `axis`, where each is repeated `block_size` times unless that is 0.
    """
    if values.size == 1:
        return b.reshape(values, ())
    axis = normalize_axis(axis, x.rank)
    if not block_size:
        return values if values.rank > 1 else b.reshape(values, (-1, *[1] * (x.rank - 1 - axis)))
    before, after = values.shape[: axis + 1], values.shape[axis + 1 :]
    copies = tensor_ops.build_expand(
        b, tensor_ops.build_unsqueeze(b, values, [axis + 1]), (*before, block_size, *after)
    )
    merged = b.reshape(copies, (*before[:-1], before[-1] * block_size, *after))
    return tensor_ops.build_strided_slice(b, merged, {axis: (0, x.shape[axis], 1)})


def attach_quantization(
    b: Builder, node: OnnxNode, index: int, quantization: Quantization
) -> Value:
    """Return the integers of input `index` as a value with `quantization`."""
    tensor = node.tensors[index]
    value = tensor.value if isinstance(tensor, QuantizedTensor) else node[index]
    if value.dtype.kind not in "iu":
        raise MalformedModelError(f"input {index} must have integer elements, got {value}")
    if value.quantization == quantization:
        return value
    quantized_value = dataclasses.replace(value, quantization=quantization)
    if is_known(value):
        return quantized_value
    return b.add_node(e.Reinterpret(FLOAT32), value, like=quantized_value).output


def dequantize_input(
    b: Builder, node: OnnxNode, index: int, axis: int = 1, block_size: int = 0
) -> Value:
    """Return input `index`, dequantized by the scale and zero point in the next two inputs."""
    integers = node[index]
    quantization = None if block_size else _read_quantization(node, index + 1, axis, integers)
    if quantization and (is_known(integers) or integers.dtype.itemsize <= 2):
        return attach_quantization(b, node, index, quantization)
    x = Expression(b, cast_input_to_float(b, node, index))
    if node.get_optional(index + 2):
        x -= reshape_quantization_parameter(
            b, cast_input_to_float(b, node, index + 2), integers, axis, block_size
        )
    return (
        x * reshape_quantization_parameter(b, node[index + 1], integers, axis, block_size)
    ).value


def quantize_output(
    b: Builder,
    node: OnnxNode,
    x: Value,
    scale_index: int,
    axis: int = 1,
    dtype: DType = UINT8,
    block_size: int = 0,
) -> Tensor:
    """Return `x` quantized by input `scale_index` and the optional zero point after it.

    The result has the type of the zero point, or `dtype` if there is none.
    """
    x, zero_point = b.cast(x, FLOAT32), node.get_optional(scale_index + 1)
    dtype = dtype if zero_point is None else zero_point.dtype
    if dtype.kind not in "iu":
        raise MalformedModelError(f"a quantized tensor must have an integer type, got {dtype}")
    if not block_size and (quantization := _read_quantization(node, scale_index, axis, x)):
        return QuantizedTensor(b.requantize(x, dtype, quantization))
    integers = _build_rounded_steps(b, node, x, scale_index, axis, block_size)
    return QuantizedTensor(b.requantize(integers, dtype, UNIT_QUANTIZATION))


def _build_rounded_steps(
    b: Builder, node: OnnxNode, x: Value, scale_index: int, axis: int, block_size: int
) -> Value:
    """Return the float32 `round(x / scale) + zero_point`, without saturation."""
    scale = b.cast(node[scale_index], FLOAT32)
    scaled = Expression(b, x) / reshape_quantization_parameter(b, scale, x, axis, block_size)
    scaled = scaled.apply_op(e.Round())
    if node.get_optional(scale_index + 1):
        zero_point = cast_input_to_float(b, node, scale_index + 1)
        scaled += reshape_quantization_parameter(b, zero_point, x, axis, block_size)
    return scaled.value


def _unwrap_sub_byte_inputs(node: OnnxNode) -> int | None:
    """Replace the 2-bit and 4-bit inputs of `node` by 8-bit ones; return their bit count."""
    bits = None
    for index, tensor in enumerate(node.tensors):
        if isinstance(tensor, SubByteTensor):
            value, bits = tensor
            node.tensors[index] = QuantizedTensor(value) if value.quantization else value
    return bits


@register_lowering("QuantizeLinear")
def _lower_quantize(b: Builder, node: OnnxNode) -> Tensor:
    node.get_choice("precision", 0, _FLOAT)
    node.get_attribute("saturate", 1)  # Applies only to 8-bit floats, which are unsupported.
    type_code = node.get_attribute("output_dtype", 0)
    axis = node.get_attribute("axis", 1)
    block_size = node.get_attribute("block_size", 0)
    x, bits = node[0], _unwrap_sub_byte_inputs(node)
    if type_code in SUB_BYTE_TYPES:
        dtype, bits = SUB_BYTE_TYPES[type_code]
    else:
        dtype = get_element_type(type_code) if type_code else UINT8
    if bits is None:
        return quantize_output(b, node, x, 1, axis, dtype, block_size)
    dtype = node[2].dtype if node.get_optional(2) else dtype
    low = -(2.0 ** (bits - 1)) if dtype.kind == "i" else 0.0
    integers = _build_rounded_steps(b, node, b.cast(x, FLOAT32), 1, axis, block_size)
    saturated = b.add_op(e.Clip(low, low + 2**bits - 1), integers)
    return SubByteTensor(b.requantize(saturated, dtype, UNIT_QUANTIZATION), bits)


@register_lowering("DequantizeLinear")
def _lower_dequantize(b: Builder, node: OnnxNode) -> Tensor:
    node.get_choice("output_dtype", 0, _FLOAT, _HALF)
    axis, block_size = node.get_attribute("axis", 1), node.get_attribute("block_size", 0)
    bits = _unwrap_sub_byte_inputs(node) or 8
    build_float = functools.cache(lambda: dequantize_input(b, node, 0, axis, block_size))
    weights = BlockWeights.from_matmul_operand(
        node[0], node[1], node.get_optional(2), axis, block_size, bits
    )
    if weights is None:
        return build_float()
    like = Value(node[0].name, FLOAT32, node[0].shape)
    return DeferredWeights(like, build_float, functools.partial(weights.build_matmul, b))


@register_lowering("QLinearConv")
def _lower_qlinear_conv(b: Builder, node: OnnxNode) -> Tensor:
    x = dequantize_input(b, node, 0)
    weights = dequantize_input(b, node, 3, axis=0)
    bias = node.get_optional(8)
    bias = bias and dequantize_bias(b, bias, node[1], node[4])
    return quantize_output(b, node, build_conv(b, node, x, weights, bias), 6)


def dequantize_bias(b: Builder, bias: Value, input_scale: Value, weight_scale: Value) -> Value:
    """Return the real value of the int32 `bias`, whose scale is `input_scale * weight_scale`."""
    scale = b.reshape(b.add_op(e.Multiply(), input_scale, weight_scale), (-1,))
    if not (is_known(scale) and is_known(bias)):
        return b.add_op(e.Multiply(), b.cast(bias, FLOAT32), scale)
    scales = np.maximum(scale.get_real_data(), MIN_SCALE)
    return dataclasses.replace(bias, quantization=make_quantization(scales, np.array(0), bias, -1))


@register_lowering("QLinearMatMul")
def _lower_qlinear_matmul(b: Builder, node: OnnxNode) -> Tensor:
    left, right = dequantize_input(b, node, 0, axis=-2), dequantize_input(b, node, 3, axis=-1)
    return quantize_output(b, node, tensor_ops.build_matmul(b, left, right), 6, axis=-2)
