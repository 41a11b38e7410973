"""Lowerings of the operators that scatter values into a new tensor: segments and sparse tensors."""

import numpy as np
import tflite

from lite.dtypes import INT64
from lite.errors import MalformedModelError
from lite.ir.extent import Dim, Shape, get_bounds
from lite.ir.value import Value
from lite.ops.elementwise import Maximum, Sqrt
from lite.ops.indexing import Scatter
from lite.ops.logic import Compare, Where
from lite.ops.movement import Broadcast, Gather
from lite_converter.building.builder import Builder
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.tflite.context import TfliteNode, register_lowering

_SEGMENT_REDUCTIONS = {
    "UNSORTED_SEGMENT_MAX": "max",
    "UNSORTED_SEGMENT_MIN": "min",
    "UNSORTED_SEGMENT_PROD": "mul",
    "UNSORTED_SEGMENT_SUM": "add",
}


def _build_reduction(
    builder: Builder, reduction: str, updates: Value, indices: list[Value], leading_shape: Shape
) -> Value:
    """Return the `reduction` of the `updates` that have equal `indices` into `leading_shape`.

    An element that no index selects is the identity, which for an extremum is finite.
    """
    dtype = updates.real_dtype
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    identity = {"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[reduction]
    shape = (*leading_shape, *updates.shape[indices[0].rank :])
    initial = builder.add_op(Broadcast(shape), builder.add_constant(identity, dtype))
    return builder.add_op(Scatter(reduction), initial, updates, *indices)


def _build_segments(builder: Builder, node: TfliteNode, reduction: str, count: Dim) -> Value:
    """Return `count` segments of input 0. Rows with a negative ID go to a row that is dropped."""
    rows = (Expression(builder, builder.cast(node[1], INT64)) + 1).apply_op(Maximum(), 0)
    segments = _build_reduction(builder, reduction, node[0], [rows.value], (count + 1,))
    return tensor_ops.slice_axis(builder, segments, 0, 1, count)


@register_lowering(*_SEGMENT_REDUCTIONS)
def _lower_unsorted_segments(builder: Builder, node: TfliteNode) -> Value:
    (count,) = node.read_sizes(builder, 2, 1)
    return _build_segments(builder, node, _SEGMENT_REDUCTIONS[node.kind], count)


@register_lowering("SEGMENT_SUM")
def _lower_segment_sum(builder: Builder, node: TfliteNode) -> Value:
    """Lower SEGMENT_SUM. The IDs ascend from 0 without gaps, so the last one gives the count."""
    ids = tensor_ops.build_pad(builder, builder.cast(node[1], INT64), (1,), (0,), value=-1)
    last_id = Expression(builder, tensor_ops.slice_axis(builder, ids, 0, node[1].size, 1))
    high = get_bounds(node[1].size)[1]
    (count,) = builder.read_dims((last_id + 1).value, "the number of segments", high=high)
    return _build_segments(builder, node, "add", count)


@register_lowering("SPARSE_TO_DENSE")
def _lower_sparse_to_dense(builder: Builder, node: TfliteNode) -> Value:
    """Lower SPARSE_TO_DENSE. Like LiteRT, it does not validate the order of the indices."""
    node.get_option("ValidateIndices")
    indices = node[0] if node[0].rank == 2 else builder.reshape(node[0], (node[0].size, 1))
    coordinates = tensor_ops.split_coordinates(builder, indices)
    shape = node.read_sizes(builder, 1, len(coordinates))
    initial = builder.add_op(Broadcast(shape), builder.reshape(node[3], ()))
    updates = builder.add_op(Broadcast(indices.shape[:1]), node[2])
    return builder.add_op(Scatter(), initial, updates, *coordinates)


@register_lowering("EMBEDDING_LOOKUP_SPARSE")
def _lower_sparse_lookup(builder: Builder, node: TfliteNode) -> Value:
    """Combine the weighted rows of the table over the last axis of a sparse tensor of IDs."""
    ids, indices, _, weights, table = node.list_inputs()
    coordinates = tensor_ops.split_coordinates(builder, indices)[:-1]
    bag_shape = node.read_sizes(builder, 2, len(coordinates) + 1)[:-1]
    if not coordinates:
        coordinates = [builder.add_op(Broadcast(ids.shape), builder.add_constant(0, INT64))]

    def sum_bags(terms: Expression) -> Expression:
        sums = _build_reduction(builder, "add", terms.value, coordinates, bag_shape or (1,))
        return Expression(builder, builder.reshape(sums, (*bag_shape, *terms.value.shape[1:])))

    factors = Expression(
        builder, builder.reshape(weights, (*weights.shape, *[1] * (table.rank - 1)))
    )
    totals = sum_bags(factors * builder.add_op(Gather(0, wraps=False), table, ids))
    match combiner := node.get_option("Combiner"):
        case tflite.CombinerType.SUM:
            return totals.value
        case tflite.CombinerType.MEAN:
            divisors = sum_bags(factors)
        case tflite.CombinerType.SQRTN:
            divisors = sum_bags(factors * factors).apply_op(Sqrt())
        case _:
            raise MalformedModelError(f"the option Combiner must be in [0, 2], got {combiner}")
    is_empty = sum_bags(abs(factors)).apply_op(Compare("=="), 0)
    return builder.add_op(Where(), is_empty.value, totals.value, (totals / divisors).value)
