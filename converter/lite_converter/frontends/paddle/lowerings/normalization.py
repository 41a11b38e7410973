"""Lowerings of normalizations and per-channel affine transforms."""

from lite.ir.extent import Shape
from lite.ir.value import Value
from lite.ops.elementwise import Sqrt
from lite_converter.building.builder import Builder, normalize_axis
from lite_converter.frontends.common import expressions
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.paddle.context import PaddleNode, register_lowering


def reshape_per_channel(builder: Builder, node: PaddleNode, vector: Value) -> Value:
    """Reshape `vector` so that it broadcasts along the channel axis of the input `X`."""
    trailing_rank = 0 if node.is_channels_last() else node["X"].rank - 2
    return builder.reshape(vector, (-1, *[1] * trailing_rank))


def _apply_scale_and_bias(builder: Builder, node: PaddleNode, x: Expression) -> Expression:
    """Apply the optional per-channel inputs `Scale` and `Bias` of `node` to `x`."""
    if scale := node.get_optional("Scale"):
        x = x * reshape_per_channel(builder, node, scale)
    bias = node.get_optional("Bias")
    return x + reshape_per_channel(builder, node, bias) if bias else x


@register_lowering("batch_norm sync_batch_norm", inputs="X Mean Variance Scale Bias", outputs="Y")
def _lower_batch_norm(builder: Builder, node: PaddleNode) -> Value:
    """Lower the inference form to `X * factor + offset`, and reject batch statistics."""
    if not node.get_bool("use_global_stats", False):
        node.get_choice("is_test", True)
        node.get_choice("trainable_statistics", False)
    node.ignore_fields("trainable_statistics MomentumTensor")
    mean, variance = (
        reshape_per_channel(builder, node, node.get_input(slot, "f"))
        for slot in ("Mean", "Variance")
    )
    factor = 1.0 / (Expression(builder, variance) + node.get_float("epsilon", 1e-5)).apply_op(
        Sqrt()
    )
    if scale := node.get_optional("Scale"):
        factor = factor * reshape_per_channel(builder, node, scale)
    bias = node.get_optional("Bias")
    offset = -factor * mean + (reshape_per_channel(builder, node, bias) if bias else 0.0)
    return (Expression(builder, node.get_input("X", "f")) * factor + offset).value


@register_lowering("affine_channel", inputs="X Scale Bias")
def _lower_affine_channel(builder: Builder, node: PaddleNode) -> Value:
    return _apply_scale_and_bias(builder, node, Expression(builder, node.get_input("X", "f"))).value


@register_lowering("instance_norm group_norm", inputs="X Scale Bias", outputs="Y")
def _lower_group_norm(builder: Builder, node: PaddleNode) -> Value:
    """Normalize each channel group of each sample. `instance_norm` has one channel per group."""
    x = node.get_input("X", "f", min_rank=2)
    axis = x.rank - 1 if node.is_channels_last() else 1
    group_shape: Shape = (x.shape[axis], 1)
    if node.kind == "group_norm":
        groups = node.get_integer("groups", minimum=1)
        group_shape = (groups, x.shape[axis] // groups)
    grouped = builder.reshape(x, (*x.shape[:axis], *group_shape, *x.shape[axis + 1 :]))
    reduced_axes = [other for other in range(1, grouped.rank) if other != axis]
    normalized = expressions.build_normalization(
        builder, grouped, reduced_axes, node.get_float("epsilon", 1e-5)
    )
    return _apply_scale_and_bias(
        builder, node, Expression(builder, builder.reshape(normalized, x.shape))
    ).value


@register_lowering("layer_norm", inputs="X Scale Bias", outputs="Y")
def _lower_layer_norm(builder: Builder, node: PaddleNode) -> Value:
    x = node["X"]
    first_axis = normalize_axis(node.get_integer("begin_norm_axis", 1), x.rank)
    epsilon = node.get_float("epsilon", 1e-5)
    normalized = expressions.build_normalization(builder, x, range(first_axis, x.rank), epsilon)
    y = Expression(builder, normalized)
    if scale := node.get_optional("Scale"):
        y = y * builder.reshape(scale, x.shape[first_axis:])
    bias = node.get_optional("Bias")
    return (y + builder.reshape(bias, x.shape[first_axis:]) if bias else y).value
