"""Operators that move elements without changing them."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from lite.dtypes import FLOAT32, Array
from lite.errors import OutOfRangeError
from lite.ir.extent import UNBOUNDED, Dim, Extent, maximum, minimum, product, sum_dims
from lite.ir.meta import InferMetaContext
from lite.ir.operator import MAX_INPUT_COUNT, Kernel, Node, Operator
from lite.ir.registry import operator

T = TypeVar("T")


def apply_permutation(items: Sequence[T], order: Sequence[int]) -> tuple[T, ...]:
    """Return `items` with element `i` taken from index `order[i]`."""
    return tuple(items[axis] for axis in order)


def invert_permutation(order: Sequence[int]) -> tuple[int, ...]:
    """Return the permutation that undoes `order`."""
    return tuple(order.index(axis) for axis in range(len(order)))


class DataMovement(Operator):
    """An operator that copies quantized values directly where requantizing is the identity."""

    def can_copy_quantized(self, node: Node) -> bool:
        """Return whether all inputs of `node` have the per-tensor encoding of its output."""
        output = node.output
        return (output.quantization is None or output.quantization.axis is None) and all(
            value.has_same_encoding(output) for value in node.inputs
        )

    def prepare_kernel(self, node: Node) -> Kernel:
        if self.can_copy_quantized(node):
            return lambda *stored: [self.compute(*stored)]
        return super().prepare_kernel(node)


@operator("reshape")
class Reshape(DataMovement):
    shape: tuple[Dim, ...]

    def infer_meta(self, ctx: InferMetaContext) -> None:
        for dim in self.shape:
            ctx.at_least(dim, 0, "a size")
        ctx.same(product(ctx.input(0).shape), product(self.shape), "the element counts")
        ctx.output(0).share_meta(ctx.input(0), self.shape)

    def compute(self, x: Any) -> Array:
        return x.reshape(self.shape)


@operator("transpose")
class Transpose(DataMovement):
    order: tuple[int, ...]

    def infer_meta(self, ctx: InferMetaContext) -> None:
        x = ctx.input(0)
        ctx.require(
            sorted(self.order) == list(range(x.rank)),
            f"order must be a permutation of {x.rank} axes, got {self.order}",
        )
        ctx.output(0).share_meta(x, apply_permutation(x.shape, self.order))

    def compute(self, x: Array) -> Array:
        return x.transpose(self.order)


@operator("broadcast", version=2)
class Broadcast(DataMovement):
    """Repeats the input along its axes of size 1, and along new leading ones.

    A dynamic size must equal the output's. With `repeats_dynamic_axes` it may also be 1.
    """

    shape: tuple[Dim, ...]
    repeats_dynamic_axes: bool = False
    added_attributes = ("repeats_dynamic_axes",)

    def infer_meta(self, ctx: InferMetaContext) -> None:
        x = ctx.input(0)
        ctx.require(
            x.rank <= len(self.shape),
            f"the input's {x.rank} axes exceed those of shape {self.shape}",
        )
        for dim in self.shape:
            ctx.at_least(dim, 0, "a size")
        for input_dim, dim in zip(x.shape[::-1], self.shape[::-1], strict=False):
            if self.repeats_dynamic_axes and isinstance(input_dim, Extent) and input_dim != dim:
                distances = (maximum(input_dim - size, size - input_dim) for size in (dim, 1))
                ctx.require_nonnegative(
                    -minimum(*distances),
                    f"a size that is broadcast must be 1 or {dim}, but is {input_dim}",
                )
            elif input_dim != 1:
                ctx.same(input_dim, dim, "the sizes of an axis that is not repeated")
        ctx.output(0).share_meta(x, self.shape)

    def compute(self, x: Array) -> Array:
        return np.broadcast_to(x, self.shape)

    def permute_axes(self, order: tuple[int, ...]) -> Operator:
        return self.replace(shape=apply_permutation(self.shape, order))


@operator("slice")
class Slice(DataMovement):
    """Along each axis, `sizes` elements from `starts`, `steps` apart. A step may be negative."""

    starts: tuple[Dim, ...]
    sizes: tuple[Dim, ...]
    steps: tuple[int, ...]

    def infer_meta(self, ctx: InferMetaContext) -> None:
        x = ctx.input(0)
        lengths = {len(self.starts), len(self.sizes), len(self.steps)}
        ctx.require(
            lengths == {x.rank} and all(self.steps),
            f"each of the {x.rank} axes needs a start, a size and a nonzero step",
        )
        for dim, start, size, step in zip(
            x.shape, self.starts, self.sizes, self.steps, strict=True
        ):
            ctx.at_least(size, 0, "a size")
            ctx.at_most(abs(step), UNBOUNDED, "a step")
            last = start + (size - 1) * step
            lowest, highest = (start, last) if step > 0 else (last, start)
            is_nonempty = minimum(size, 1)
            ctx.at_least(lowest * is_nonempty, 0, "an index")
            ctx.at_least(
                (dim - 1 - highest) * is_nonempty, 0, "the distance from the last index to the end"
            )
        ctx.output(0).share_meta(x, self.sizes)

    def compute(self, x: Array) -> Array:
        strided = x[tuple(map(slice, self.starts, [None] * x.ndim, self.steps))]
        return strided[tuple(map(slice, self.sizes))]

    def permute_axes(self, order: tuple[int, ...]) -> Operator:
        return Slice(*(apply_permutation(items, order) for items in self.get_attributes().values()))


@operator("concat", inputs=(1, MAX_INPUT_COUNT))
class Concat(DataMovement):
    axis: int

    def infer_meta(self, ctx: InferMetaContext) -> None:
        first, *others = ctx.inputs()
        ctx.common_dtype(ctx.inputs())
        ctx.require(0 <= self.axis < first.rank, f"axis {self.axis} does not exist")
        shape = list(first.shape)
        for other in others:
            ctx.require(
                other.rank == first.rank, f"the inputs' ranks differ: {first.rank} and {other.rank}"
            )
            for axis, dim in enumerate(other.shape):
                if axis != self.axis:
                    shape[axis] = ctx.same(shape[axis], dim, f"the sizes of axis {axis}")
        shape[self.axis] = sum_dims(x.shape[self.axis] for x in ctx.inputs())
        ctx.output(0).share_meta(first, shape)

    def compute(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, self.axis)

    def permute_axes(self, order: tuple[int, ...]) -> Operator:
        return Concat(order.index(self.axis))


@operator("pad")
class Pad(Operator):
    """Pads each axis. `mode` is `constant`, with the real `value`, `reflect`, `edge` or `wrap`."""

    before: tuple[Dim, ...]
    after: tuple[Dim, ...]
    mode: str = "constant"
    value: float = 0.0

    def infer_meta(self, ctx: InferMetaContext) -> None:
        x = ctx.input(0)
        ctx.require(
            self.mode in ("constant", "reflect", "edge", "wrap"),
            f"the padding mode {self.mode!r} is unknown",
        )
        ctx.require(
            len(self.before) == len(self.after) == x.rank > 0,
            f"before and after must each have {x.rank} values, and at least one",
        )
        shape = []
        for dim, before, after in zip(x.shape, self.before, self.after, strict=True):
            ctx.at_least(minimum(before, after), 0, "padding")
            if self.mode != "constant" and before + after != 0:
                min_size = maximum(before, after) + 1 if self.mode == "reflect" else 1
                ctx.at_least(dim, min_size, "the size of a padded axis")
            shape.append(before + dim + after)
        ctx.output(0).share_meta(x, shape)

    def compute(self, x: Array) -> Array:
        if self.mode == "wrap":  # NumPy 1.24 is wrong for padding that exceeds the size.
            for axis, size in enumerate(x.shape):
                positions = np.arange(-self.before[axis], size + self.after[axis])  # type: ignore[arg-type]
                x = x.take(positions % max(size, 1), axis)
            return x
        options: Any = {"mode": self.mode}
        if self.mode == "constant":
            options["constant_values"] = np.array(self.value).astype(x.dtype)
        return np.pad(x, np.array([self.before, self.after]).T, **options)

    def permute_axes(self, order: tuple[int, ...]) -> Operator:
        return self.replace(
            before=apply_permutation(self.before, order), after=apply_permutation(self.after, order)
        )


@operator("extents", inputs=0)
class DimVector(Operator):
    """Dynamic dimensions as an int64 vector, for graphs that compute with their shapes."""

    values: tuple[Dim, ...]

    def infer_meta(self, ctx: InferMetaContext) -> None:
        ctx.output(0).dtype, ctx.output(0).shape = np.dtype(np.int64), (len(self.values),)

    def compute(self) -> Array:
        try:
            return np.array(self.values, np.int64)
        except OverflowError:
            raise OutOfRangeError(f"a dimension in {self.values} does not fit 64 bits") from None


@operator("gather", inputs=2)
class Gather(Operator):
    """The slices along `axis` at the given indices. If `wraps`, -1 is the last."""

    axis: int = 0
    wraps: bool = True

    def infer_meta(self, ctx: InferMetaContext) -> None:
        x, indices = ctx.inputs()
        ctx.common_dtype([indices], "iu")
        axis = ctx.axis(self.axis, x.rank)
        ctx.output(0).share_meta(x, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))

    def compute(self, x: Array, indices: Array) -> Array:
        return np.take(x, check_indices(indices, x.shape[self.axis], self.wraps), self.axis)

    def prepare_kernel(self, node: Node) -> Kernel:
        """Return a kernel that dequantizes only the gathered rows of a quantized table."""
        quantization = node.inputs[0].quantization
        if quantization is None:
            return super().prepare_kernel(node)

        def gather_parameters(parameters: Array, table: Array, indices: Array) -> Array:
            reshaped = quantization.reshape_to_axis(parameters, table.ndim)
            shape = list(reshaped.shape)
            shape[self.axis] = table.shape[self.axis]
            return self.compute(np.broadcast_to(reshaped, shape), indices)

        def run_kernel(table: Array, indices: Array) -> list[Array]:
            scale, zero_point = (
                gather_parameters(x, table, indices)
                for x in (quantization.scale, quantization.zero_point)
            )
            shifted = np.subtract(self.compute(table, indices), zero_point).astype(FLOAT32)
            return [node.output.quantize(shifted * scale)]

        return run_kernel


def check_indices(indices: Array, size: int, wraps: bool = True) -> Array:
    """Return `indices` as `intp`, after checking them against an axis of `size`."""
    invalid = indices[(indices < -size * wraps) | (indices >= size)]
    if invalid.size:
        raise OutOfRangeError(f"index {invalid[0]} is outside an axis of size {size}")
    return indices.astype(np.intp, copy=False)
