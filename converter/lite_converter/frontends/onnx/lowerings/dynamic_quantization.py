"""The operators of dynamically quantized models, whose scales are computed in each run."""

import functools

import numpy as np

from lite.dtypes import INT32, INT64, UINT8
from lite.ir.value import Value
from lite.ops import elementwise as e
from lite_converter.building.builder import Builder
from lite_converter.building.symbolic_shapes import is_known
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.onnx.context import OnnxNode, register_lowering
from lite_converter.frontends.onnx.lowerings.layers import build_conv
from lite_converter.frontends.onnx.lowerings.quantized import (
    UNIT_QUANTIZATION,
    attach_quantization,
    cast_input_to_float,
    make_quantization,
    reshape_quantization_parameter,
)
from lite_converter.frontends.onnx.tensors import Accumulators, QuantizedTensor, Tensor


@register_lowering("DynamicQuantizeLinear")
def _lower_dynamic_quantize(b: Builder, node: OnnxNode) -> list[Tensor]:
    x = node.get_expression(0)
    low, high = (
        Expression(
            b, tensor_ops.build_reduce(b, kind, x.value, range(x.value.rank), keep=False)
        ).apply_op(clip)
        for kind, clip in (("min", e.Clip(high=0.0)), ("max", e.Clip(low=0.0)))
    )
    span = high - low
    # An all-zero tensor has an empty range, and gets the scale 1.
    is_all_zero = 1.0 - span.apply_op(e.Round("up")).apply_op(e.Clip(high=1.0))
    scale = span / 255.0 + is_all_zero
    zero_point = (-low / scale).apply_op(e.Clip(0.0, 255.0)).apply_op(e.Round())
    scaled = (x / scale).apply_op(e.Round()) + zero_point
    quantized_values, quantized_zero_point = (
        QuantizedTensor(b.requantize(term.value, UINT8, UNIT_QUANTIZATION))
        for term in (scaled, zero_point)
    )
    return [quantized_values, scale.value, quantized_zero_point]


def _subtract_zero_point(b: Builder, node: OnnxNode, index: int, axis: int) -> Value:
    """Return input `index` minus its zero point, which is per tensor or along `axis`.

    The result is a quantized value if the zero point is constant, and else float32.
    """
    x, zero_point = node[index], node.get_optional(index + 2)
    if zero_point is None:
        return attach_quantization(b, node, index, UNIT_QUANTIZATION)
    if is_known(zero_point) and zero_point.rank <= 1:
        quantization = make_quantization(np.array(1.0), zero_point.get_real_data(), x, axis)
        return attach_quantization(b, node, index, quantization)
    zero_points = reshape_quantization_parameter(
        b, cast_input_to_float(b, node, index + 2), x, axis
    )
    return b.add_op(e.Subtract(), cast_input_to_float(b, node, index), zero_points)


def _wrap_to_int32(b: Builder, accumulators: Value) -> Value:
    """Convert the float64 `accumulators` to int32, with wraparound on overflow."""
    return b.cast(b.cast(accumulators, INT64), INT32)


@register_lowering("MatMulInteger")
def _lower_matmul_integer(b: Builder, node: OnnxNode) -> Accumulators:
    left = _subtract_zero_point(b, node, 0, -2)
    right = _subtract_zero_point(b, node, 1, -1)
    zero_point = node.get_optional(2)
    if zero_point and not left.quantization and right.is_constant and right.rank == 2:
        # Accumulate the raw integers, then subtract the zero point times each column's sum.
        column_sums = b.add_constant(right.get_real_data().sum(0, np.float64), np.float32)
        raw = Expression(
            b, tensor_ops.build_matmul(b, attach_quantization(b, node, 0, UNIT_QUANTIZATION), right)
        )
        zero_points = Expression(
            b, reshape_quantization_parameter(b, cast_input_to_float(b, node, 2), left, -2)
        )
        real = (raw - zero_points * column_sums).value
    else:
        real = tensor_ops.build_matmul(b, left, right)

    @functools.cache
    def build_int32() -> Value:
        if right.is_constant and right.rank > 1:
            max_abs = 255 * np.abs(right.get_real_data()).sum(-2, np.float64).max(initial=0)
            if max_abs < 2**24:  # float32 represents these integers exactly.
                return b.cast(real, INT32)
        return _wrap_to_int32(
            b, tensor_ops.build_matmul(b, b.cast(left, float), b.cast(right, float))
        )

    return Accumulators(real, build_int32)


@register_lowering("ConvInteger")
def _lower_conv_integer(b: Builder, node: OnnxNode) -> Accumulators:
    x = _subtract_zero_point(b, node, 0, 1)
    weights = _subtract_zero_point(b, node, 1, 0)
    attributes = dict(node.unread_attributes)

    @functools.cache
    def build_int32() -> Value:
        node.unread_attributes = attributes
        return _wrap_to_int32(
            b, build_conv(b, node, b.cast(x, float), b.cast(weights, float), None)
        )

    return Accumulators(build_conv(b, node, x, weights, None), build_int32)
