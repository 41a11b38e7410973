"""Operators that produce indices, or that gather and scatter elements by index."""

from collections.abc import Sequence

import numpy as np

from lite.dtypes import INT64, Array
from lite.ir.extent import Dim, Shape
from lite.ir.meta import InferMetaContext, MetaTensor
from lite.ir.operator import MAX_INPUT_COUNT, Operator
from lite.ir.registry import operator
from lite.ops.movement import check_indices

_REDUCTIONS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@operator("count_up", inputs=0)
class Iota(Operator):
    """The int64 vector `0, 1, ..., length - 1`."""

    length: Dim

    def infer_meta(self, ctx: InferMetaContext) -> None:
        ctx.at_least(self.length, 0, "the length")
        ctx.output(0).dtype, ctx.output(0).shape = INT64, (self.length,)

    def compute(self) -> Array:
        return np.arange(self.length, dtype=INT64)  # type: ignore[arg-type]


@operator("arg_extreme")
class ArgExtreme(Operator):
    """The int64 index of the first maximum or minimum along `axis`, which is kept with size 1."""

    axis: int
    largest: bool = True

    def infer_meta(self, ctx: InferMetaContext) -> None:
        _infer_selection(ctx, self.axis, 1)
        ctx.output(0).dtype = INT64

    def compute(self, x: Array) -> Array:
        find_index = np.argmax if self.largest else np.argmin
        return find_index(x, self.axis, keepdims=True).astype(INT64)

    def permute_axes(self, order: tuple[int, ...]) -> Operator:
        return self.replace(axis=order.index(self.axis % len(order)))


@operator("top_k")
class TopK(Operator):
    """The `count` extreme values along `axis`, sorted, and their indices. The sort is stable."""

    count: Dim
    axis: int = -1
    largest: bool = True

    def infer_meta(self, ctx: InferMetaContext) -> None:
        ctx.at_least(self.count, 0, "the count")
        _infer_selection(ctx, self.axis, self.count)
        ctx.output(1).dtype, ctx.output(1).shape = INT64, ctx.output(0).shape

    def compute(self, x: Array) -> tuple[Array, Array]:
        keys = x if not self.largest else -x if x.dtype.kind == "f" else ~x
        ranks = np.arange(self.count)  # type: ignore[arg-type]
        indices = np.argsort(keys, self.axis, kind="stable").take(ranks, self.axis)
        return np.take_along_axis(x, indices, self.axis), indices.astype(INT64)


def _infer_selection(ctx: InferMetaContext, axis: int, count: Dim) -> None:
    x = ctx.input(0)
    axis = ctx.axis(axis, x.rank)
    ctx.at_least(x.shape[axis], count, f"the size of axis {axis}")
    ctx.output(0).share_meta(x, (*x.shape[:axis], count, *x.shape[axis + 1 :]))


@operator("count_nonzero")
class CountNonZero(Operator):
    """The number of true elements of a bool tensor, as an int64 scalar."""

    def infer_meta(self, ctx: InferMetaContext) -> None:
        ctx.common_dtype(ctx.inputs(), "b")
        ctx.output(0).dtype, ctx.output(0).shape = INT64, ()

    def compute(self, mask: Array) -> Array:
        return np.array(np.count_nonzero(mask), INT64)


@operator("nonzero")
class NonZero(Operator):
    """The int64 coordinates, `[rank, count]`, of the first `count` true elements of a bool tensor.

    The order is row-major. If there are fewer, the remaining columns are 0.
    """

    count: Dim

    def infer_meta(self, ctx: InferMetaContext) -> None:
        ctx.common_dtype(ctx.inputs(), "b")
        ctx.require(ctx.input(0).rank, "the input must have at least one axis")
        ctx.at_least(self.count, 0, "the count")
        ctx.output(0).dtype, ctx.output(0).shape = INT64, (ctx.input(0).rank, self.count)

    def compute(self, mask: Array) -> Array:
        result = np.zeros((mask.ndim, self.count), INT64)  # type: ignore[type-var]
        coordinates = np.stack(np.nonzero(mask))[:, : result.shape[1]]
        result[:, : coordinates.shape[1]] = coordinates
        return result


@operator("unique")
class Unique(Operator):
    """Groups the equal rows of a matrix. Zeros of both signs are equal, as are all NaNs.

    The int64 results are the first row of each group, the group of each row, the size of each
    group, and the number of groups. The first and third are padded with zeros to the row count.
    Groups are in lexicographic order if `is_sorted`, and else in order of their first rows.
    """

    is_sorted: bool = True

    def infer_meta(self, ctx: InferMetaContext) -> None:
        x = ctx.input(0)
        ctx.require(x.rank == 2, f"the input must have 2 axes, got {x.rank}")
        for index, output in enumerate(ctx.outputs(0, 4)):
            output.dtype, output.shape = INT64, x.shape[:1] if index < 3 else ()

    def compute(self, x: Array) -> tuple[Array, ...]:
        row_count = len(x)
        order = np.lexsort(x.T[::-1]) if x.size else np.arange(row_count)
        previous, current = x[order[:-1]], x[order[1:]]
        is_different = (previous != current) & ((previous == previous) | (current == current))
        is_first = np.concatenate([np.ones(min(row_count, 1), bool), is_different.any(axis=1)])
        first_rows, groups = order[is_first], np.empty(row_count, INT64)
        groups[order] = np.cumsum(is_first) - 1
        if not self.is_sorted:
            groups = np.argsort(np.argsort(first_rows))[groups].astype(INT64)
            first_rows = np.sort(first_rows)
        padded_rows = np.pad(first_rows.astype(INT64), (0, row_count - len(first_rows)))
        sizes = np.bincount(groups.astype(np.intp), minlength=row_count).astype(INT64)
        return padded_rows, groups, sizes, np.array(len(first_rows), INT64)


@operator("pick", inputs=(2, MAX_INPUT_COUNT))
class GatherNd(Operator):
    """NumPy's `x[i, j, ...]`, with a tensor of indices for each of the leading axes."""

    def infer_meta(self, ctx: InferMetaContext) -> None:
        ctx.output(0).share_meta(ctx.input(0), _infer_indexed_shape(ctx, ctx.inputs(1)))

    def compute(self, x: Array, *indices: Array) -> Array:
        return x[tuple(map(check_indices, indices, x.shape))]


@operator("scatter", inputs=(3, MAX_INPUT_COUNT))
class Scatter(Operator):
    """A copy of `x` with `x[i, j, ...] = updates`, or combined by `add`, `mul`, `max` or `min`."""

    reduction: str = "none"

    def infer_meta(self, ctx: InferMetaContext) -> None:
        ctx.require(
            self.reduction in ("none", *_REDUCTIONS), f"the reduction {self.reduction!r} is unknown"
        )
        ctx.common_dtype(ctx.inputs(0, 2))
        shape, updates = _infer_indexed_shape(ctx, ctx.inputs(2)), ctx.input(1)
        ctx.require(updates.rank == len(shape), f"the updates must have {len(shape)} axes")
        for update_dim, dim in zip(updates.shape, shape, strict=True):
            ctx.same(update_dim, dim, "the sizes of the updates and of the indexed region")
        ctx.output(0).share_meta(ctx.input(0))

    def compute(self, x: Array, updates: Array, *indices: Array) -> Array:
        result, positions = x.copy(), tuple(map(check_indices, indices, x.shape))
        if self.reduction == "none":
            result[positions] = updates
        else:
            _REDUCTIONS[self.reduction].at(result, positions, updates)
        return result


def _infer_indexed_shape(ctx: InferMetaContext, indices: Sequence[MetaTensor]) -> Shape:
    x = ctx.input(0)
    ctx.require(
        len(indices) <= x.rank, f"{len(indices)} index tensors exceed the input's {x.rank} axes"
    )
    for index in indices:
        ctx.common_dtype([index], "iu")
    return (*ctx.broadcast([index.shape for index in indices]), *x.shape[len(indices) :])
