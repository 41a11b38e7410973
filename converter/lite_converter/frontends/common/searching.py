"""Searches whose results have a size that depends on data, for the lowerings of every frontend."""

from typing import NamedTuple

from lite.dtypes import BOOL
from lite.ir.extent import Dim, get_bounds, minimum, product
from lite.ir.value import Value
from lite.ops.indexing import CountNonZero, NonZero, TopK, Unique
from lite.ops.movement import Gather
from lite_converter.building.builder import Builder, normalize_axis
from lite_converter.frontends.common import tensor_ops


class UniqueResult(NamedTuple):
    """The distinct elements or slices of a tensor, and the int64 vectors of `numpy.unique`."""

    values: Value
    first_indices: Value
    inverse_indices: Value
    counts: Value


def _read_count(b: Builder, count: Value, description: str, limit: Dim) -> Dim:
    """Return the scalar `count`, which cannot exceed `limit`, as a dimension."""
    (dim,) = b.read_dims(count, description, high=max(get_bounds(limit)[1], 0))
    return dim


def build_nonzero(b: Builder, x: Value) -> Value:
    """Return the int64 coordinates, `[rank, count]`, of the nonzero elements of `x`.

    They are in row-major order. NaN is nonzero, and a scalar counts as a vector of one element.
    Counting first gives the result its exact size, so no padding is stored.
    """
    mask = b.expand_to_rank(b.cast(x, BOOL), 1)
    count = b.add_op(CountNonZero(), mask)
    return b.add_op(NonZero(_read_count(b, count, "the number of nonzero elements", x.size)), mask)


def build_compress(b: Builder, x: Value, condition: Value, axis: int) -> Value:
    """Return the slices of `x` along `axis` at which the vector `condition` is true.

    Slices past the end of `condition` are dropped, and entries past the end of `axis` are ignored.
    """
    axis = normalize_axis(axis, x.rank)
    condition = b.reshape(condition, (condition.size,))
    condition = tensor_ops.slice_axis(b, condition, 0, 0, minimum(condition.size, x.shape[axis]))
    indices = tensor_ops.build_squeeze(b, build_nonzero(b, condition), [0])
    return b.add_op(Gather(axis, wraps=False), x, indices)


def build_unique(b: Builder, x: Value, axis: int | None, is_sorted: bool) -> UniqueResult:
    """Return the distinct slices of `x` along `axis`, or its distinct elements if that is None.

    They are in ascending order if `is_sorted`, and else in the order of their first occurrences.
    """
    if axis is None:
        x = b.reshape(x, (x.size,))
    axis = normalize_axis(axis or 0, x.rank)
    slices = b.transpose(x, (axis, *(other for other in range(x.rank) if other != axis)))
    rows = b.reshape(slices, (x.shape[axis], product(slices.shape[1:])))
    first_indices, inverse_indices, counts, count = b.add_node(Unique(is_sorted), rows).outputs
    size = _read_count(b, count, "the number of unique elements", x.shape[axis])
    first_indices, counts = (
        tensor_ops.slice_axis(b, padded, 0, 0, size) for padded in (first_indices, counts)
    )
    values = b.add_op(Gather(axis, wraps=False), x, first_indices)
    return UniqueResult(values, first_indices, inverse_indices, counts)


def build_top_k(
    b: Builder, x: Value, count: Value, axis: int = -1, largest: bool = True
) -> list[Value]:
    """Return `count` extreme values along `axis` and their indices. `count` may depend on data."""
    axis = normalize_axis(axis, x.rank)
    return b.add_node(TopK(_read_count(b, count, "k", x.shape[axis]), axis, largest), x).outputs
