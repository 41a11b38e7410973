"""The parts of an attention layer. Heads are laid out as `[batch, head, position, channel]`."""

from lite.errors import MalformedModelError
from lite.ir.value import Value
from lite.ops.linear import MatMul
from lite.ops.movement import Concat, Gather
from lite_converter.building.builder import Builder
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.expressions import Expression

SWAP_HEAD_AND_POSITION = (0, 2, 1, 3)


def split_heads(b: Builder, x: Value, head_count: int) -> Value:
    """Return `x`, of shape `[batch, position, head * channel]`, as `head_count` heads."""
    batch, length, width = x.shape
    by_head = b.reshape(x, (batch, length, head_count, width // head_count))
    return b.transpose(by_head, SWAP_HEAD_AND_POSITION)


def merge_heads(b: Builder, heads: Value) -> Value:
    """Return `heads` in the shape `[batch, position, head * channel]`."""
    batch, head_count, length, width = heads.shape
    by_position = b.transpose(heads, SWAP_HEAD_AND_POSITION)
    return b.reshape(by_position, (batch, length, head_count * width))


def multiply_heads(b: Builder, left: Value, right: Value) -> Value:
    """Return `left @ right`, where consecutive heads of `left` may share one head of `right`."""
    (batch, head_count, length, width), group_count = left.shape, right.shape[1]
    if group_count == 0:
        raise MalformedModelError(f"the keys and values must have at least one head, got {right}")
    grouped = b.reshape(left, (batch, group_count, head_count // group_count * length, width))
    product = b.add_op(MatMul(), grouped, right)
    return b.reshape(product, (batch, head_count, length, right.shape[3]))


def build_scores(b: Builder, query: Value, key: Value, scale: float) -> Expression:
    """Return the dot products of the positions of `query` and of `key`, times `scale`."""
    return Expression(b, multiply_heads(b, query, tensor_ops.transpose_matrices(b, key))) * scale


def rotate_heads(
    b: Builder, heads: Value, positions: Value, tables: tuple[Value, Value], is_interleaved: bool
) -> Value:
    """Return `heads` with a rotary embedding of `positions`, whose shape is `[batch, position]`.

    `tables` have the cosines and the sines, with a row for each position and a column for each pair
    of leading channels. A pair is adjacent if `is_interleaved`, and else in separate halves.
    """
    pair_count, leading_shape = tables[0].shape[1], heads.shape[:3]
    cosines, sines = (
        tensor_ops.build_unsqueeze(b, b.add_op(Gather(wraps=False), table, positions), [1])
        for table in tables
    )
    rotated, unchanged = tensor_ops.build_split(b, heads, 3, [2 * pair_count, -1])
    pair_axis = 4 if is_interleaved else 3
    pairs = b.reshape(
        rotated, leading_shape + ((pair_count, 2) if is_interleaved else (2, pair_count))
    )
    real, imaginary = (Expression(b, x) for x in tensor_ops.build_unstack(b, pairs, pair_axis, 2))
    parts = [(real * cosines - imaginary * sines).value, (imaginary * cosines + real * sines).value]
    if is_interleaved:
        parts = [b.reshape(tensor_ops.build_stack(b, parts, 4), rotated.shape)]
    return b.add_op(Concat(3), *parts, *([unchanged] if unchanged.shape[3] != 0 else []))
