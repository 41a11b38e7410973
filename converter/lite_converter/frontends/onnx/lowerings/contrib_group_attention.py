"""ONNX Runtime's `GroupQueryAttention`, whose cache has a separate length for each sequence."""

from lite.dtypes import INT64
from lite.errors import MalformedModelError
from lite.ir.extent import Dim, maximum, minimum
from lite.ir.value import Value
from lite.ops import elementwise as e
from lite.ops.indexing import Scatter
from lite.ops.logic import Bitwise, Compare, Where
from lite.ops.movement import Concat
from lite.ops.reduction import Softmax
from lite_converter.building.builder import Builder
from lite_converter.frontends.common import attention, expressions, tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.onnx.context import OnnxNode
from lite_converter.frontends.onnx.contrib_signatures import (
    divide_static_dim,
    read_positive_attribute,
    register_contrib_lowering,
    reject_inputs,
)
from lite_converter.frontends.onnx.lowerings.contrib_attention import LOWEST_SCORE, read_scale

_RANKS = {
    **dict.fromkeys((0, 1, 2), (3,)),
    **dict.fromkeys((3, 4, 10), (4,)),
    **dict.fromkeys((7, 8, 9), (2,)),
    **dict.fromkeys((11, 14, 15), (1,)),
}


@register_contrib_lowering("GroupQueryAttention", input_count=16, ranks=_RANKS)
def _lower_group_query_attention(b: Builder, node: OnnxNode) -> list[Value]:
    reject_inputs(node, 12, 13)
    for name in ("kv_cache_bit_width", "qk_output", "sliding_window_cache"):
        node.get_choice(name, 0)
    for name in ("k_quant_type", "v_quant_type"):
        node.get_choice(name, "NONE")
    query, key, value = _read_heads(b, node)
    batch, _, new_count, _ = query.shape
    (total_count,) = b.read_dims(b.reshape(node[6], (1,)), "total_sequence_length")
    # `ends` and `starts` delimit the new positions of each sequence. A prompt may be padded.
    ends = Expression(b, b.reshape(b.cast(node[5], INT64), (batch, 1, 1, 1))) + 1
    has_past = b.add_dim_vector([minimum(maximum(total_count - new_count, 0), 1)])
    starts = (ends - b.add_dim_vector([new_count])) * has_past
    positions = starts + tensor_ops.build_axis_indices(b, (new_count, 1), 0)
    query, key = _embed_positions(node, query, key, positions.value, has_past)
    keys, values = (
        _build_cache(b, node.get_optional(index), new, starts, total_count)
        for index, new in ((3, key), (4, value))
    )
    scores = attention.build_scores(b, query, keys, read_scale(node, query))
    if (limit := node.get_attribute("softcap", 0.0)) > 0:
        scores = (scores / limit).apply_op(e.Tanh()) * limit
    if bias := node.get_optional(10):
        padding = (0, 0, 0, keys.shape[2] - bias.shape[3])
        scores += tensor_ops.build_pad(b, bias, (0, 0, 0, 0), padding)
    is_visible = _build_visibility(node, positions, ends, keys.shape[2])
    scores = is_visible.apply_op(Where(), scores, scores.make_operand(LOWEST_SCORE))
    weighted = attention.multiply_heads(b, _build_weights(b, node, scores.value), values)
    return [attention.merge_heads(b, weighted), keys, values]


def _read_heads(b: Builder, node: OnnxNode) -> list[Value]:
    """Return the query, key and value heads, which may be packed in input 0."""
    head_count, group_count = (
        read_positive_attribute(node, name) for name in ("num_heads", "kv_num_heads")
    )
    divide_static_dim(head_count, group_count, "num_heads")
    counts = [head_count, group_count, group_count]
    if node.get_optional(1) is None:
        return tensor_ops.build_split(b, attention.split_heads(b, node[0], sum(counts)), 1, counts)
    return [attention.split_heads(b, node[index], count) for index, count in enumerate(counts)]


def _embed_positions(
    node: OnnxNode, query: Value, key: Value, positions: Value, has_past: Value
) -> list[Value]:
    """Return `query` and `key` after the optional RMS normalization and rotary embedding."""
    b, heads = node.scope.builder, [query, key]
    shared_epsilon = node.get_attribute("qk_norm_epsilon", 1e-6)
    for index, prefix in enumerate("qk"):
        epsilon = node.get_attribute(f"{prefix}_norm_epsilon", shared_epsilon)
        if gain := node.get_optional(14 + index):
            normalized = expressions.build_normalization(b, heads[index], [3], epsilon, False)
            heads[index] = b.add_op(e.Multiply(), normalized, gain)
    is_interleaved = bool(node.get_attribute("rotary_interleaved", 0))
    if not node.get_attribute("do_rotary", 0):
        return heads
    positions = tensor_ops.build_squeeze(b, positions, [1, 3])
    if ids := node.get_optional(9):  # A first prompt counts from the first of them.
        consecutive = b.add_op(e.Add(), positions, tensor_ops.build_slice(b, ids, (0, 0), (1, 1)))
        positions = b.add_op(Where(), b.cast(has_past, bool), ids, consecutive)
    tables = (node[7], node[8])
    return [attention.rotate_heads(b, x, positions, tables, is_interleaved) for x in heads]


def _build_cache(
    b: Builder, past: Value | None, new: Value, starts: Expression, total_count: Dim
) -> Value:
    """Return the positions of `past` before `starts`, followed by those of `new` and by zeros."""
    batch, head_count, new_count, width = new.shape
    zero, past_count = b.add_constant(0, new.real_dtype), past.shape[2] if past else 0
    capacity = maximum(total_count, past_count)
    if past is None or past_count == 0:
        cache = tensor_ops.build_expand(b, zero, (batch, head_count, capacity, width))
    else:
        is_kept = starts.apply_op(Compare(">"), tensor_ops.build_axis_indices(b, past.shape, 2))
        kept = b.add_op(Where(), is_kept.value, past, zero)
        cache = tensor_ops.build_pad(b, kept, (0, 0, 0, 0), (0, 0, capacity - past_count, 0))
    # A start outside `past` is replaced by an index that the scatter reports as out of range.
    is_valid = starts.apply_op(Compare(">="), 0).apply_op(
        Bitwise("and"), starts.apply_op(Compare("<="), b.add_dim_vector([past_count]))
    )
    checked_starts = is_valid.apply_op(Where(), starts, b.add_dim_vector([capacity])).value
    sequences, heads, offsets = (
        tensor_ops.build_axis_indices(b, (batch, head_count, new_count), axis) for axis in range(3)
    )
    rows = b.add_op(e.Add(), b.reshape(checked_starts, (batch, 1, 1)), offsets)
    return b.add_op(Scatter(), cache, new, sequences, heads, rows)


def _build_visibility(
    node: OnnxNode, positions: Expression, ends: Expression, key_count: Dim
) -> Expression:
    """Return whether the query at each of `positions` attends to each of `key_count` keys."""
    b = positions.b
    indices = Expression(b, tensor_ops.build_axis_indices(b, (key_count,), 0))
    is_visible, window = (
        indices.apply_op(Compare("<"), ends),
        node.get_attribute("local_window_size", -1),
    )
    if node.get_choice("causal", 1, 0):
        is_visible = is_visible.apply_op(Bitwise("and"), indices.apply_op(Compare("<="), positions))
    elif window != -1:
        raise MalformedModelError(f"local_window_size must be -1 if causal is 0, got {window}")
    if window < 0:
        return is_visible
    return is_visible.apply_op(Bitwise("and"), indices.apply_op(Compare(">"), positions - window))


def _build_weights(b: Builder, node: OnnxNode, scores: Value) -> Value:
    """Return the softmax of `scores`, in whose denominator each head may have one more term."""
    sinks = node.get_optional(11)
    if node.get_attribute("smooth_softmax", 0) != 1 and sinks is None:
        return b.add_op(Softmax(), scores)
    sinks = b.reshape(sinks or b.add_constant(0, scores.real_dtype), (-1, 1, 1))
    column = tensor_ops.build_expand(b, sinks, (*scores.shape[:3], 1))
    weights = b.add_op(Softmax(), b.add_op(Concat(3), scores, column))
    return tensor_ops.slice_axis(b, weights, 3, 0, scores.shape[3])
