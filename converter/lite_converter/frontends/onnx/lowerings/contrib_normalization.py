"""The normalization and embedding layers that ONNX Runtime's transformer optimizer writes."""

from lite.dtypes import INT32
from lite.ir.value import Value
from lite.ops.logic import Compare
from lite.ops.movement import Gather
from lite_converter.building.builder import Builder
from lite_converter.frontends.common import expressions, tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.onnx.context import OnnxNode
from lite_converter.frontends.onnx.contrib_signatures import get_tensors, register_contrib_lowering
from lite_converter.frontends.onnx.delegation import build_standard_op
from lite_converter.frontends.onnx.lowerings.normalization import build_statistics

_DEFAULT_EPSILON = 1e-12
_EMBEDDING_RANKS = {**dict.fromkeys((0, 1, 2, 3, 4, 7), (2,)), 5: (1,), 6: (1,)}


def _build_layer_norm(
    x: Expression, gain: Value, shift: Value | None, epsilon: float, subtract_mean: bool = True
) -> Value:
    """Return `x` normalized along its last axis, times `gain`, plus `shift`."""
    normalized = expressions.build_normalization(x.b, x.value, [-1], epsilon, subtract_mean)
    result = Expression(x.b, normalized) * gain
    return (result + shift if shift else result).value


@register_contrib_lowering("SimplifiedLayerNormalization", input_count=2, domain_prefix="")
def _lower_rms_norm(b: Builder, node: OnnxNode) -> list[Value]:
    x, axis, epsilon = node[0], node.get_axis(-1), node.get_attribute("epsilon", 1e-5)
    result = build_standard_op(
        node, "RMSNormalization", x, node[1], opset=23, axis=axis, epsilon=epsilon
    )
    return [result, build_statistics(b, x, range(axis, x.rank), epsilon, subtract_mean=False)[1]]


@register_contrib_lowering("SkipLayerNormalization", input_count=5)
def _lower_skip_layer_norm(b: Builder, node: OnnxNode) -> list[Value]:
    return _build_skip_norm(node, node.get_optional(3), node.get_optional(4), subtract_mean=True)


@register_contrib_lowering("SkipSimplifiedLayerNormalization", input_count=4)
def _lower_skip_rms_norm(b: Builder, node: OnnxNode) -> list[Value]:
    return _build_skip_norm(node, None, node.get_optional(3), subtract_mean=False)


def _build_skip_norm(
    node: OnnxNode, shift: Value | None, bias: Value | None, subtract_mean: bool
) -> list[Value]:
    """Return the normalized sum of inputs 0 and 1 and `bias`, its statistics, and the sum."""
    total = node.get_expression(0) + node[1]
    total = total + bias if bias else total
    epsilon = node.get_attribute("epsilon", _DEFAULT_EPSILON)
    return [
        _build_layer_norm(total, node[2], shift, epsilon, subtract_mean),
        *build_statistics(total.b, total.value, [-1], epsilon, subtract_mean),
        total.value,
    ]


@register_contrib_lowering(
    "EmbedLayerNormalization", input_count=9, ranks=_EMBEDDING_RANKS | {8: (2,)}
)
def _lower_embedding(b: Builder, node: OnnxNode) -> list[Value]:
    node.get_attribute("mask_index_type", 0)  # Applies only to shape inference.
    tables = (node[2], node[3], node.get_optional(4))
    return _build_embedding(node, tables, node[5], node[6], node.get_optional(8))


@register_contrib_lowering("QEmbedLayerNormalization", input_count=18, ranks=_EMBEDDING_RANKS)
def _lower_quantized_embedding(b: Builder, node: OnnxNode) -> list[Value]:
    def dequantize_table(index: int) -> Value:
        operands = get_tensors(node, index, index + 6, index + 11)
        return build_standard_op(node, "DequantizeLinear", *operands)

    segment_table = dequantize_table(4) if node.get_optional(4) else None
    tables = (dequantize_table(2), dequantize_table(3), segment_table)
    return _build_embedding(node, tables, dequantize_table(5), dequantize_table(6), None)[:2]


def _build_embedding(
    node: OnnxNode,
    tables: tuple[Value, Value, Value | None],
    gain: Value,
    shift: Value,
    position_ids: Value | None,
) -> list[Value]:
    """Return the normalized sum of rows of `tables`, the sequence lengths, and that sum."""
    b, token_ids, (words, positions, segments) = node.scope.builder, node[0], tables
    position_ids = position_ids or tensor_ops.build_axis_indices(b, token_ids.shape, 1)
    lookup = Gather(wraps=False)
    total = Expression(b, b.add_op(lookup, words, token_ids))
    total += b.add_op(lookup, positions, position_ids)
    if segments:
        total += b.add_op(lookup, segments, node[1])
    if node.get_optional(7):
        is_token = b.cast(node.get_expression(7).apply_op(Compare("=="), 1).value, INT32)
        lengths = tensor_ops.build_reduce(b, "sum", is_token, [1], keep=False)
    else:
        lengths = tensor_ops.build_expand(b, b.add_constant(0, INT32), token_ids.shape[:1])
    epsilon = node.get_attribute("epsilon", _DEFAULT_EPSILON)
    return [_build_layer_norm(total, gain, shift, epsilon), lengths, total.value]
