"""Lowerings of reductions and normalizations."""

from collections.abc import Sequence

from lite.dtypes import UINT8
from lite.ir.quantization import Quantization
from lite.ir.value import Value
from lite.ops import elementwise
from lite.ops.indexing import TopK
from lite.ops.reduction import Softmax
from lite_converter.building.builder import Builder
from lite_converter.frontends.common import expressions, tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.tflite.context import TfliteNode, register_lowering
from lite_converter.frontends.tflite.reinterpretation import reinterpret_quantization

_REDUCTIONS = {
    "MEAN": "mean",
    "REDUCE_ALL": "min",
    "REDUCE_ANY": "max",
    "REDUCE_MAX": "max",
    "REDUCE_MIN": "min",
    "REDUCE_PROD": "prod",
    "SUM": "sum",
}
_MIN_NORM = 1e-6


@register_lowering(*_REDUCTIONS)
def _lower_reduce(builder: Builder, node: TfliteNode) -> Value:
    kind, x, axes = _REDUCTIONS[node.kind], node[0], node.get_integers(1)
    if x.dtype.kind == "b":
        x = builder.add_op(elementwise.Cast(UINT8), x)
    result = tensor_ops.build_reduce(builder, kind, x, axes, node.get_option("KeepDims"))
    return builder.cast(result, node[0].real_dtype)


@register_lowering("ARG_MAX", "ARG_MIN")
def _lower_arg_extreme(builder: Builder, node: TfliteNode) -> Value:
    axis, is_max = node.get_axis(1, node[0].rank), node.kind == "ARG_MAX"
    return node.cast_to_output_dtype(
        builder, tensor_ops.build_arg_extreme(builder, node[0], axis, is_max, keep=False)
    )


@register_lowering("TOPK_V2")
def _lower_top_k(builder: Builder, node: TfliteNode) -> Sequence[Value]:
    (count,) = node.read_sizes(builder, 1, 1, limit=node[0].shape[-1])
    values, indices = builder.add_node(TopK(count), node[0]).outputs
    return values, node.cast_to_output_dtype(builder, indices, 1)


@register_lowering("CUMSUM")
def _lower_cumsum(builder: Builder, node: TfliteNode) -> Value:
    axis = node.get_axis(1, node[0].rank)
    return tensor_ops.build_cumulative_reduce(
        builder, "sum", node[0], axis, *map(node.get_option, ("Exclusive", "Reverse"))
    )


@register_lowering("SOFTMAX")
def _lower_softmax(builder: Builder, node: TfliteNode) -> Value:
    """Lower SOFTMAX. LiteRT's uint8 kernel does not add the zero point of the output."""
    result = (Expression(builder, node[0]) * node.get_option("Beta", 1.0)).apply_op(Softmax()).value
    declared = node.results[0]
    if declared.dtype == UINT8 and declared.quantization and declared.quantization.axis is None:
        unshifted = builder.requantize(
            result, UINT8, Quantization.from_scale(declared.quantization.scale)
        )
        return reinterpret_quantization(builder, unshifted, declared.quantization)
    return result


@register_lowering("LOG_SOFTMAX")
def _lower_log_softmax(builder: Builder, node: TfliteNode) -> Value:
    return expressions.build_log_softmax(builder, node[0], -1)


@register_lowering("L2_NORMALIZATION")
def _lower_l2_normalization(builder: Builder, node: TfliteNode) -> Value:
    x = Expression(builder, node[0])
    norm = (x * x).reduce_axes("sum", [-1]).apply_op(elementwise.Sqrt())
    return node.apply_activation(
        builder, (x / norm.apply_op(elementwise.Clip(low=_MIN_NORM))).value
    )


@register_lowering("LOCAL_RESPONSE_NORMALIZATION")
def _lower_local_response_norm(builder: Builder, node: TfliteNode) -> Value:
    x, channel_count = Expression(builder, node[0]), node[0].shape[-1]
    radius = node.get_option("Radius")
    radius = min(radius, channel_count) if isinstance(channel_count, int) else radius
    coefficients = map(node.get_option, ("Bias", "Alpha", "Beta"))
    return expressions.build_local_response_norm(x, 3, 2 * radius + 1, *coefficients)
