"""ONNX's normalization operators."""

from collections.abc import Sequence

from lite.errors import MalformedModelError
from lite.ir.value import Value
from lite.ops import elementwise as e
from lite.ops.logic import Compare, Where
from lite_converter.building.builder import Builder
from lite_converter.frontends.common import expressions, tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.onnx.context import OnnxNode, register_lowering


def _reshape_per_channel(b: Builder, values: Value, x: Value) -> Expression:
    """Return the per-channel `values` in the type of `x`, shaped to broadcast against it."""
    return Expression(b, b.reshape(b.cast(values, x.real_dtype), (-1, *[1] * (x.rank - 2))))


def _read_epsilon(node: OnnxNode) -> float:
    node.get_choice("stash_type", 1)
    return node.get_attribute("epsilon", 1e-5)


@register_lowering("BatchNormalization")
def _lower_batch_norm(b: Builder, node: OnnxNode) -> Value:
    node.get_choice("training_mode", 0)
    node.get_choice("spatial", 1)
    node.get_attribute("momentum", 0)  # Applies only to training.
    x, *statistics = node.list_inputs()
    gain, bias, mean, variance = (_reshape_per_channel(b, values, x) for values in statistics)
    scale = gain / (variance + _read_epsilon(node)).apply_op(e.Sqrt())
    offset = bias - mean * scale
    return (Expression(b, x) * scale + offset).value


@register_lowering("LayerNormalization", "RMSNormalization")
def _lower_layer_norm(b: Builder, node: OnnxNode) -> list[Value]:
    x, axes, epsilon = node[0], range(node.get_axis(-1), node[0].rank), _read_epsilon(node)
    normalized = expressions.build_normalization(
        b, x, axes, epsilon, node.op_type == "LayerNormalization"
    )
    result = Expression(b, b.cast(normalized, node[1].real_dtype)) * node[1]
    bias = node.get_optional(2)
    statistics = build_statistics(b, x, axes, epsilon) if any(node.output_mask[1:]) else []
    return [(result if bias is None else result + bias).value, *statistics]


def build_statistics(
    b: Builder, x: Value, axes: Sequence[int], epsilon: float, subtract_mean: bool = True
) -> list[Value]:
    """Return the float32 mean of `x` over `axes`, or 0, and its reciprocal standard deviation."""
    centered = Expression(b, b.cast(x, "float32"))
    mean = centered.reduce_axes("mean", axes).value
    if subtract_mean:
        centered -= mean
    else:
        mean = tensor_ops.build_expand(b, centered.make_operand(0), mean.shape)
    variance = (centered * centered).reduce_axes("mean", axes)
    return [mean, (1.0 / (variance + epsilon).apply_op(e.Sqrt())).value]


@register_lowering("InstanceNormalization", "GroupNormalization")
def _lower_group_norm(b: Builder, node: OnnxNode) -> Value:
    x, gain, bias = node.list_inputs()
    batch, channels, *spatial_shape = x.shape
    groups = node.get_attribute("num_groups") if node.op_type == "GroupNormalization" else channels
    if groups == 0 or channels != channels // groups * groups:
        raise MalformedModelError(
            f"the channel count {channels} must be a multiple of the group count {groups}"
        )
    grouped = b.reshape(x, (batch, groups, channels // groups, *spatial_shape))
    normalized = expressions.build_normalization(
        b, grouped, range(2, grouped.rank), _read_epsilon(node)
    )
    # The scale and the bias are per group in opset 18, and per channel in later opsets.
    template = grouped if gain.shape == (groups,) != (channels,) else x
    scaled = Expression(b, b.reshape(normalized, template.shape)) * _reshape_per_channel(
        b, gain, template
    )
    return b.reshape((scaled + _reshape_per_channel(b, bias, template)).value, x.shape)


@register_lowering("LpNormalization")
def _lower_lp_normalization(b: Builder, node: OnnxNode) -> Value:
    x, axes = node.get_expression(0), [node.get_axis(-1)]
    if node.get_choice("p", 2, 1) == 1:
        norm = abs(x).reduce_axes("sum", axes)
    else:
        norm = (x * x).reduce_axes("sum", axes).apply_op(e.Sqrt())
    divisor = b.add_op(
        Where(), norm.apply_op(Compare("=="), 0).value, norm.make_operand(1), norm.value
    )
    return (x / divisor).value


@register_lowering("LRN")
def _lower_local_response_norm(b: Builder, node: OnnxNode) -> Value:
    size = node.get_attribute("size")
    bias = node.get_attribute("bias", 1.0)
    beta = node.get_attribute("beta", 0.75)
    alpha = node.get_attribute("alpha", 1e-4) / max(size, 1)
    return expressions.build_local_response_norm(node.get_expression(0), 1, size, bias, alpha, beta)
