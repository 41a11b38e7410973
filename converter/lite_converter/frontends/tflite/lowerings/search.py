"""Lowerings of the operators that search a tensor or a sorted table."""

from collections.abc import Sequence

import numpy as np

from lite.dtypes import FLOAT32, INT32, UINT8
from lite.errors import MalformedModelError
from lite.ir.extent import get_bounds
from lite.ir.value import Value
from lite.ops.elementwise import Maximum, Minimum
from lite.ops.logic import Compare, Where
from lite.ops.movement import Broadcast, Gather
from lite_converter.building.builder import Builder
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.common.searching import build_nonzero, build_unique
from lite_converter.frontends.tflite.context import TfliteNode, register_lowering
from lite_converter.frontends.tflite.reinterpretation import reinterpret_quantization


@register_lowering("WHERE")
def _lower_where(builder: Builder, node: TfliteNode) -> Value:
    """Return a row of coordinates for each element whose stored value is not zero."""
    coordinates = build_nonzero(builder, reinterpret_quantization(builder, node[0], None))
    return builder.transpose(coordinates, (1, 0))


@register_lowering("UNIQUE")
def _lower_unique(builder: Builder, node: TfliteNode) -> Sequence[Value]:
    result = build_unique(builder, node[0], None, is_sorted=False)
    return result.values, node.cast_to_output_dtype(builder, result.inverse_indices, 1)


def _build_upper_bound(builder: Builder, table: Value, x: Value) -> Expression:
    """Return the int32 index of the first element of the sorted vector `table` that exceeds `x`.

    It is a branch-free binary search, and returns the length of `table` for a NaN.
    """
    length = builder.cast(builder.reshape(builder.add_dim_vector(table.shape), ()), INT32)
    count = Expression(builder, builder.add_op(Broadcast(x.shape), builder.add_constant(0, INT32)))
    for bit in reversed(range(min(get_bounds(table.shape[0])[1].bit_length(), 30))):
        candidate = (count + (1 << bit)).apply_op(Minimum(), length)
        element = builder.add_op(Gather(0, wraps=False), table, (candidate - 1).value)
        is_below = Expression(builder, x).apply_op(Compare("<"), element)
        count = is_below.apply_op(Where(), count, candidate)
    return count


@register_lowering("BUCKETIZE")
def _lower_bucketize(builder: Builder, node: TfliteNode) -> Value:
    """Lower BUCKETIZE, which compares integers with its boundaries in float32."""
    boundaries = np.array(node.get_option("Boundaries", []), FLOAT32)
    if not (boundaries[:-1] <= boundaries[1:]).all():
        raise MalformedModelError("the option Boundaries must be sorted in ascending order")
    x = node[0] if node[0].real_dtype == np.float64 else builder.cast(node[0], FLOAT32)
    return _build_upper_bound(builder, builder.add_constant(boundaries, x.real_dtype), x).value


@register_lowering("HASHTABLE_LOOKUP")
def _lower_hashtable_lookup(builder: Builder, node: TfliteNode) -> Sequence[Value]:
    """Return the row of each queried key, or zeros if it is absent, and whether it is present."""
    queries, keys, table = node.list_inputs()
    table = builder.reshape(table, (*keys.shape, *table.shape[1:]))
    indices = (_build_upper_bound(builder, keys, queries) - 1).apply_op(Maximum(), 0).value
    nearest_keys, rows = (builder.add_op(Gather(0, wraps=False), x, indices) for x in (keys, table))
    is_hit = builder.add_op(Compare("=="), nearest_keys, queries)
    row_mask = builder.reshape(is_hit, (*is_hit.shape, *[1] * (table.rank - 1)))
    zero = builder.add_constant(0, rows.real_dtype)
    return builder.add_op(Where(), row_mask, rows, zero), builder.cast(is_hit, UINT8)
