"""ONNX Runtime's `Attention`, `QAttention`, `MultiHeadAttention` and `RotaryEmbedding`."""

import math

import numpy as np

from lite.dtypes import INT64
from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.extent import Dim
from lite.ir.value import Value
from lite.ops.logic import Bitwise, Compare, Where
from lite.ops.movement import Concat
from lite.ops.reduction import Softmax
from lite_converter.building.builder import Builder, check_length
from lite_converter.frontends.common import attention, tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.onnx.context import OnnxNode
from lite_converter.frontends.onnx.contrib_signatures import (
    divide_static_dim,
    get_tensors,
    read_positive_attribute,
    register_contrib_lowering,
)
from lite_converter.frontends.onnx.lowerings.contrib_quantized import build_scaled_matmul

LOWEST_SCORE = float(np.finfo(np.float32).min)
_MASK_RANKS = (1, 2, 3)


def read_scale(node: OnnxNode, query: Value) -> float:
    """Return the attribute `scale`, which defaults to the reciprocal root of the head size."""
    head_size = divide_static_dim(query.shape[3], 1, "the head size")
    return node.get_attribute("scale", 0.0) or 1 / math.sqrt(head_size)


def _build_visibility(b: Builder, mask: Value, batch: Dim, key_count: Dim) -> Expression:
    """Return whether each key is unmasked, in a shape that broadcasts against the scores.

    A vector `mask` has the end of each sequence, optionally followed by each start.
    """
    if mask.rank > 1:
        is_visible = Expression(b, mask).apply_op(Compare(">"), 0).value
        return Expression(b, tensor_ops.build_unsqueeze(b, is_visible, range(1, 5 - mask.rank)))
    indices = Expression(b, b.cast(tensor_ops.build_axis_indices(b, (key_count,), 0), mask.dtype))
    if mask.shape[0] == 3 * batch + 2:
        raise UnsupportedError(f"a mask with cumulative lengths is not supported, got {mask}")
    if mask.shape[0] != 2 * batch:
        return indices.apply_op(Compare("<"), b.reshape(mask, (batch, 1, 1, 1)))
    ends, starts = tensor_ops.build_unstack(b, b.reshape(mask, (2, batch, 1, 1, 1)), 0, 2)
    is_before_end = indices.apply_op(Compare("<"), ends)
    return is_before_end.apply_op(Bitwise("and"), indices.apply_op(Compare(">="), starts))


def _build_attention(
    node: OnnxNode,
    heads: list[Value],
    past: list[Value],
    mask: Value | None,
    score_bias: Value | None,
) -> list[Value]:
    """Return the output, all keys, all values and the scores, for query, key and value `heads`.

    `past` is empty, or has the keys and the values of earlier positions.
    """
    b, (query, key, value) = node.scope.builder, heads
    if past:
        key, value = b.add_op(Concat(2), past[0], key), b.add_op(Concat(2), past[1], value)
    scores = attention.build_scores(b, query, key, read_scale(node, query))
    batch, _, query_count, key_count = scores.value.shape
    masked_score = scores.make_operand(node.get_attribute("mask_filter_value", -10000.0))
    if score_bias:
        scores += score_bias
    if mask:
        is_visible = _build_visibility(b, mask, batch, key_count)
        scores += is_visible.apply_op(Where(), scores.make_operand(0), masked_score)
    if node.get_attribute("unidirectional", 0):
        rows, columns = (
            Expression(b, tensor_ops.build_axis_indices(b, (query_count, key_count), axis))
            for axis in (0, 1)
        )
        last_keys = rows + b.add_dim_vector([past[0].shape[2] if past else 0])
        # ONNX Runtime never masks the last query, even if there are more new keys than queries.
        is_last = rows.apply_op(Compare("=="), b.add_dim_vector([query_count - 1]))
        is_earlier = columns.apply_op(Compare("<="), last_keys).apply_op(Bitwise("or"), is_last)
        scores = is_earlier.apply_op(Where(), scores, scores.make_operand(LOWEST_SCORE))
    weighted = attention.multiply_heads(b, scores.apply_op(Softmax()).value, value)
    return [attention.merge_heads(b, weighted), key, value, scores.value]


def _build_packed_attention(
    node: OnnxNode, projected: Value, mask: Value | None, past: Value | None, bias: Value | None
) -> list[Value]:
    """Return the output and the cache for `projected`, the concatenated query, key and value."""
    b, head_count = node.scope.builder, read_positive_attribute(node, "num_heads")
    for name in ("do_rotary", "past_present_share_buffer", "rotary_embedding_dim"):
        node.get_choice(name, 0)
    sizes = node.get_attribute("qkv_hidden_sizes", ())
    sizes = sizes or [divide_static_dim(projected.shape[2], 3, "the weights' column count")] * 3
    check_length("qkv_hidden_sizes", sizes, 3)
    parts = tensor_ops.build_split(b, projected, 2, sizes)
    heads = [attention.split_heads(b, part, head_count) for part in parts]
    past_parts = tensor_ops.build_unstack(b, past, 0, 2) if past else []
    output, key, value, _ = _build_attention(node, heads, past_parts, mask, bias)
    cache = [tensor_ops.build_stack(b, [key, value], 0)] if any(node.output_mask[1:]) else []
    return [output, *cache]


@register_contrib_lowering(
    "Attention", input_count=6, ranks={0: (3,), 1: (2,), 2: (1,), 3: _MASK_RANKS, 4: (5,), 5: (4,)}
)
def _lower_attention(b: Builder, node: OnnxNode) -> list[Value]:
    projected = Expression(b, tensor_ops.build_matmul(b, node[0], node[1]))
    projected = projected + node[2] if node.get_optional(2) else projected
    mask, past, score_bias = map(node.get_optional, (3, 4, 5))
    return _build_packed_attention(node, projected.value, mask, past, score_bias)


@register_contrib_lowering(
    "QAttention",
    input_count=9,
    ranks={0: (3,), 1: (2,), 2: (1,), 5: _MASK_RANKS, 8: (5,)}
    | dict.fromkeys((3, 4, 6, 7), (0, 1)),
)
def _lower_quantized_attention(b: Builder, node: OnnxNode) -> list[Value]:
    operands = get_tensors(node, 0, 1, 6, 7)
    projected = build_scaled_matmul(node, operands, (node[3], node[4]), node[2])
    return _build_packed_attention(
        node, projected, node.get_optional(5), node.get_optional(8), None
    )


@register_contrib_lowering(
    "MultiHeadAttention",
    input_count=8,
    ranks={0: (3,), 1: (3, 4), 2: (3, 4), 3: (1,), 4: _MASK_RANKS, 5: (4,), 6: (4,), 7: (4,)},
)
def _lower_multi_head_attention(b: Builder, node: OnnxNode) -> list[Value]:
    head_count, operands = read_positive_attribute(node, "num_heads"), [node[i] for i in range(3)]
    if bias := node.get_optional(3):
        width = operands[0].shape[2]
        biases = tensor_ops.build_split(b, bias, 0, [width, width, -1])
        # Keys and values that are already split into heads come from a cache, and have their bias.
        operands = [
            (Expression(b, x) + part).value if x.rank == 3 else x
            for x, part in zip(operands, biases, strict=True)
        ]
    heads = [attention.split_heads(b, x, head_count) if x.rank == 3 else x for x in operands]
    past = [node[6], node[7]] if node.get_optional(6) or node.get_optional(7) else []
    return _build_attention(node, heads, past, node.get_optional(4), node.get_optional(5))


@register_contrib_lowering(
    "RotaryEmbedding", input_count=4, ranks={0: (3, 4), 1: (0, 1, 2), 2: (2,), 3: (2,)}
)
def _lower_rotary_embedding(b: Builder, node: OnnxNode) -> Value:
    x, positions, tables = node[0], b.cast(node[1], INT64), (node[2], node[3])
    node.get_choice("scale", 1.0)
    node.get_attribute("is_packed_batching", 0)  # Only permits more tokens than table rows.
    table_width = 2 * divide_static_dim(tables[0].shape[1], 1, "the width of cos_cache")
    rotated_width = node.get_attribute("rotary_embedding_dim", 0) or table_width
    if not 0 < rotated_width <= table_width or rotated_width % 2:
        raise MalformedModelError(
            f"rotary_embedding_dim must be even and in [0, {table_width}], got {rotated_width}"
        )
    cosines, sines = (tensor_ops.slice_axis(b, x, 1, 0, rotated_width // 2) for x in tables)
    heads, head_count = x, node.get_attribute("num_heads", 0)
    if x.rank == 3:
        if head_count < 1:
            head_count = divide_static_dim(x.shape[2], table_width, "the hidden size")
        heads = attention.split_heads(b, x, head_count)
    if positions.rank < 2:  # The first position, which the others follow.
        offsets = tensor_ops.build_axis_indices(b, heads.shape[2:3], 0)
        positions = (Expression(b, b.reshape(positions, (1, 1))) + offsets).value
    is_interleaved = bool(node.get_attribute("interleaved", 0))
    rotated = attention.rotate_heads(b, heads, positions, (cosines, sines), is_interleaved)
    return attention.merge_heads(b, rotated) if x.rank == 3 else rotated
