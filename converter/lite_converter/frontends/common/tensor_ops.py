"""Tensor operations composed of core operators, for the lowerings of every frontend."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.extent import UNBOUNDED, Dim, Extent, Shape, get_bounds, maximum, minimum, product
from lite.ir.value import Value
from lite.ir.window import Window
from lite.ops.control_flow import Assume
from lite.ops.indexing import ArgExtreme, Iota
from lite.ops.linear import Dense, MatMul
from lite.ops.logic import Compare, Where
from lite.ops.movement import Broadcast, Concat, Gather, Pad, Slice
from lite.ops.reduction import CumulativeReduce, Reduce
from lite_converter.building.builder import (
    Builder,
    check_length,
    check_rank,
    normalize_axis,
    resolve_unit_dims,
)
from lite_converter.building.resource_budget import charge_budget
from lite_converter.building.symbolic_shapes import compare_dims, is_negative


def compute_same_pads(image_shape: Shape, window: Window, extra_at_end: bool = True) -> Shape:
    """Return the pads of `window` for an output size of `ceil(input size / stride)`.

    `image_shape` is NHWC. The larger half of an odd total comes last if `extra_at_end`.
    """
    totals = [
        maximum((size - 1) // stride * stride + window.get_span(axis) - size, 0)
        for axis, (size, stride) in enumerate(zip(image_shape[1:3], window.strides, strict=True))
    ]
    small, large = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (*small, *large) if extra_at_end else (*large, *small)


def pad_to_first_window(window: Window, image_shape: Shape) -> Window:
    """Return `window` with end pads for an image that is less than one stride shorter than it.

    Frameworks count a pool's windows with a division that truncates toward zero, which gives such
    an image one window. Shorter images still fail the pool's shape rule.
    """
    end_pads = []
    for axis, (size, stride) in enumerate(zip(image_shape[1:3], window.strides, strict=True)):
        span, padding = window.get_span(axis), sum(window.pads[axis::2])
        max_shortfall = get_bounds(span - padding)[1] - max(get_bounds(size)[0], 1)
        covered = padded = size + padding
        if stride > 1 and max_shortfall > 0:
            covered = maximum(padded, span)
            # Each cap doubles the size's expression. Earlier layers already reject an empty image.
            if max_shortfall >= stride or not isinstance(size, Extent) or size.symbol:
                covered = minimum(covered, padded + stride - 1)
        end_pads.append(window.pads[axis + 2] + covered - padded)
    return window._replace(pads=(*window.pads[:2], *end_pads))


def build_zero_bias(b: Builder, weights: Value) -> Value:
    """Return a zero for each output channel of `weights`."""
    if isinstance(count := product(weights.shape[:1]), Extent):
        return build_expand(b, b.add_constant(0, weights.real_dtype), (count,))
    return b.add_zeros((count,), weights.real_dtype)


def build_matmul(b: Builder, x: Value, y: Value) -> Value:
    """Return `x @ y` with NumPy's semantics, as a `Dense` node for a constant float matrix."""
    if not (x.rank and y.rank):
        raise MalformedModelError(f"cannot multiply {x} by {y}: expected ranks of at least 1")
    if y.is_constant and y.rank == 2 and y.real_dtype.kind == "f" and y.size != 0:
        weights = b.transpose(y, (1, 0))
        return b.add_op(Dense(), x, weights, build_zero_bias(b, weights))
    right = b.reshape(y, (*y.shape, 1)) if y.rank == 1 else y
    left, right = b.broadcast_operands([b.expand_to_rank(x, 2), right], core_rank=2)
    result = b.add_op(MatMul(), left, right)
    *batch_shape, rows, columns = result.shape
    return b.reshape(result, [*batch_shape, *[rows][: x.rank - 1], *[columns][: y.rank - 1]])


def transpose_matrices(b: Builder, x: Value, is_enabled: object = True) -> Value:
    """Return `x` with its last two axes swapped if `is_enabled`, and else `x`."""
    order = (*range(x.rank - 2), x.rank - 1, x.rank - 2)
    return b.transpose(x, order) if is_enabled and x.rank > 1 else x


def move_axis(b: Builder, x: Value, source: int, destination: int) -> Value:
    """Return `x` with its axis `source` moved to the index `destination`."""
    order = [axis for axis in range(x.rank) if axis != source]
    order.insert(destination, source)
    return b.transpose(x, order)


def flatten_to_matrix(b: Builder, x: Value, axis: int) -> Value:
    """Return `x` as a matrix whose rows are the axes before `axis`."""
    return b.reshape(x, (product(x.shape[:axis]), product(x.shape[axis:])))


def regroup_axes(
    b: Builder, x: Value, split_shape: Shape, order: Sequence[int], output_shape: Shape
) -> Value:
    """Reshape `x` to `split_shape`, transpose it by `order`, and reshape it to `output_shape`."""
    return b.reshape(b.transpose(b.reshape(x, split_shape), order), output_shape)


def build_depth_to_space(b: Builder, x: Value, block_size: int, is_depth_last: bool) -> Value:
    """Move blocks of channels of the NCHW image `x` to its spatial axes.

    The channels are `[block_size, block_size, depth]` if `is_depth_last`, and else `[depth,
    block_size, block_size]`.
    """
    batch, channels, height, width = x.shape
    depth = channels // block_size**2
    channel_shape = (
        (block_size, block_size, depth) if is_depth_last else (depth, block_size, block_size)
    )
    order = (0, 3, 4, 1, 5, 2) if is_depth_last else (0, 1, 4, 2, 5, 3)
    output_shape = (batch, depth, height * block_size, width * block_size)
    return regroup_axes(b, x, (batch, *channel_shape, height, width), order, output_shape)


def build_cumulative_reduce(
    b: Builder, kind: str, x: Value, axis: int, is_exclusive: bool, is_reversed: bool
) -> Value:
    """Return the prefix reduction of `kind` of `x` along `axis`."""
    x = build_flip(b, x, axis) if is_reversed else x
    if is_exclusive:
        before = tuple(int(index == axis) for index in range(x.rank))
        shifted = build_pad(b, x, before, (0,) * x.rank, value=float(kind == "prod"))
        x = slice_axis(b, shifted, axis, 0, x.shape[axis])
    totals = b.add_op(CumulativeReduce(kind, axis), x)
    return build_flip(b, totals, axis) if is_reversed else totals


def compute_range_length(start: Any, limit: Any, step: Any) -> Dim:
    """Return the element count of the range from `start` to `limit` by `step`."""
    if step == 0:
        raise MalformedModelError(f"the step of the range from {start} to {limit} is 0")
    if isinstance(step, Extent):
        raise UnsupportedError(f"the step of a range must be static, got {step}")
    static_values = [x for x in (start, limit, step) if not isinstance(x, Extent)]
    if len(static_values) < 3 and not all(isinstance(x, int) for x in static_values):
        raise UnsupportedError(
            "a range with a dynamic bound must have an integer start and step, "
            f"got start {start}, limit {limit} and step {step}"
        )
    span = (limit - start) * (1 if step > 0 else -1)
    if isinstance(span, int | Extent) and isinstance(step, int):
        return maximum((span + abs(step) - 1) // abs(step), 0)
    if not math.isfinite(length := span / abs(step)):
        raise MalformedModelError(f"the range from {start} to {limit} by {step} has no length")
    return max(math.ceil(length), 0)


def build_one_hot(
    b: Builder, indices: Value, depth: Dim, axis: int, on: Value, off: Value
) -> Value:
    """Return `on` at `indices` and `off` elsewhere, along a new `axis` of size `depth`."""
    axis = normalize_axis(axis, indices.rank + 1)
    labels = b.cast(build_axis_indices(b, (depth, *indices.shape[axis:]), 0), indices.dtype)
    return b.add_op(
        Where(), b.add_op(Compare("=="), build_unsqueeze(b, indices, [axis]), labels), on, off
    )


def split_coordinates(b: Builder, indices: Value) -> list[Value]:
    """Return the slices of `indices` along its last axis, one per coordinate."""
    if not isinstance(count := indices.shape[-1], int):
        raise UnsupportedError(f"the last axis of the indices must have a static size, got {count}")
    check_rank(count)
    return [select_index(b, indices, indices.rank - 1, index) for index in range(count)]


def build_reduce(b: Builder, kind: str, x: Value, axes: Iterable[int], keep: bool) -> Value:
    """Return the reduction of `kind` of `x` over `axes`, which keep a size of 1 if `keep`."""
    reduced_axes = tuple(sorted({normalize_axis(axis, x.rank) for axis in axes}))
    result = b.add_op(Reduce(kind, reduced_axes), x)
    return result if keep else build_squeeze(b, result, reduced_axes)


def build_arg_extreme(b: Builder, x: Value, axis: int, largest: bool, keep: bool) -> Value:
    """Return the int64 index of the first maximum (if `largest`) or minimum along `axis`."""
    result = b.add_op(ArgExtreme(normalize_axis(axis, x.rank), largest), x)
    return result if keep else build_squeeze(b, result, [axis])


def build_axis_indices(b: Builder, shape: Shape, axis: int) -> Value:
    """Return the int64 indices along `axis`, shaped to broadcast against `shape`."""
    return b.reshape(b.add_op(Iota(shape[axis])), (shape[axis], *[1] * len(shape[axis:][1:])))


def build_expand(b: Builder, x: Value, shape: Sequence[Dim]) -> Value:
    """Return `x` broadcast against `shape`, whose sizes of 1 keep those of `x`."""
    x = b.expand_to_rank(x, len(shape))
    requested_shape = (1,) * (x.rank - len(shape)) + tuple(shape)
    input_shape, target_shape = resolve_unit_dims([x.shape, requested_shape])
    x = b.reshape(x, input_shape)
    repeated_shape, repeated_target = b.broadcast_shapes([input_shape, target_shape])
    for dim, size in zip(target_shape, repeated_target, strict=True):
        if dim != size:
            is_valid = maximum(compare_dims("==", dim, size), compare_dims("==", dim, 1))
            message = f"a size to expand to must be 1 or {size}, but is {dim}"
            x = b.add_op(Assume(is_valid, message), x)
    output_shape = tuple(
        input_dim if dim == 1 else dim
        for input_dim, dim in zip(repeated_shape, repeated_target, strict=True)
    )
    op = Broadcast(output_shape, repeats_dynamic_axes=repeated_shape != input_shape)
    return x if output_shape == x.shape else b.add_op(op, x)


def build_tile(b: Builder, x: Value, repeats: Sequence[Dim]) -> Value:
    """Return `x` repeated `repeats[axis]` times along each axis."""
    check_length("repeats", repeats, x.rank)
    for axis, (size, count) in enumerate(zip(x.shape, repeats, strict=True)):
        if count != 1:
            before, after = x.shape[:axis], x.shape[axis + 1 :]
            copies = build_expand(b, build_unsqueeze(b, x, [axis]), (*before, count, size, *after))
            x = b.reshape(copies, (*before, count * size, *after))
    return x


def build_squeeze(b: Builder, x: Value, axes: Iterable[int] | None) -> Value:
    """Return `x` without `axes`, or without all axes of size 1 if `axes` is None."""
    if axes is None:
        return b.reshape(x, [dim for dim in x.shape if dim != 1])
    dropped = {normalize_axis(axis, x.rank) for axis in axes}
    return b.reshape(x, [dim for axis, dim in enumerate(x.shape) if axis not in dropped])


def build_unsqueeze(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    """Return `x` with a size of 1 inserted at each of the output's `axes`."""
    shape = list(x.shape)
    for axis in sorted(normalize_axis(axis, x.rank + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return b.reshape(x, shape)


def build_strided_slice(b: Builder, x: Value, ranges: Mapping[int, tuple[Dim, Dim, int]]) -> Value:
    """Return `x` sliced like Python's `start:stop:step` along each axis in `ranges`."""
    starts: list[Dim] = [0] * x.rank
    sizes, steps = list(x.shape), [1] * x.rank
    for axis, (start, stop, step) in ranges.items():
        starts[axis], sizes[axis] = compute_slice_range(x.shape[axis], start, stop, step)
        steps[axis] = _clamp_step(step)
    if tuple(sizes) == x.shape and set(steps) <= {1}:
        return x
    return b.add_op(Slice(tuple(starts), tuple(sizes), tuple(steps)), x)


def compute_slice_range(dim: Dim, start: Dim, stop: Dim, step: int) -> tuple[Dim, Dim]:
    """Return the first index and the size of Python's `start:stop:step` on an axis of `dim`."""
    if isinstance(step, Extent):
        raise UnsupportedError(f"the step of a slice must be static, got {step}")
    if step == 0:
        raise MalformedModelError(f"the step of the slice from {start} to {stop} is 0")
    step = _clamp_step(step)
    is_unit = _get_max_slice_span(dim, start, stop, step) <= abs(step)
    start, stop = (
        dim if get_bounds(end)[0] >= UNBOUNDED else end + dim * is_negative(end)
        for end in (start, stop)
    )
    start, stop = (-1 if get_bounds(end)[1] < 0 else end for end in (start, stop))
    if step > 0:
        start, stop = (minimum(maximum(end, 0), dim) for end in (start, stop))
        length = stop - start
    else:
        start, stop = minimum(maximum(start, 0), dim - 1), minimum(maximum(stop, -1), dim - 1)
        length = start - stop
    size = maximum((length + abs(step) - 1) // abs(step), 0)
    # An upper bound of 1 lets the result broadcast.
    return start, minimum(size, 1) if is_unit else size


def _clamp_step(step: int) -> int:
    return max(-UNBOUNDED, min(step, UNBOUNDED))


def _get_max_slice_span(dim: Dim, start: Dim, stop: Dim, step: int) -> int:
    """Return an upper bound on the distance from `start` to `stop`, once wrapped and clamped."""
    if step < 0:
        are_negative = max(get_bounds(start)[1], get_bounds(stop)[1]) < 0
        return max(get_bounds(start - stop)[1], 1) if are_negative else UNBOUNDED + 1
    limits = [dim - start]
    if get_bounds(start)[1] < 0:
        limits.append(-start)
    if get_bounds(stop - start)[0] >= 0:
        limits.append(stop - start)
    return min(get_bounds(limit)[1] for limit in limits)


def build_slice(b: Builder, x: Value, starts: Sequence[Dim], sizes: Sequence[Dim]) -> Value:
    """Return the region of `x` with `sizes` at `starts`. It is not clamped: it must fit `x`."""
    is_identity = tuple(sizes) == x.shape and not any(starts)
    return x if is_identity else b.add_op(Slice(tuple(starts), tuple(sizes), (1,) * x.rank), x)


def slice_axis(b: Builder, x: Value, axis: int, start: Dim, size: Dim, step: int = 1) -> Value:
    """Return `size` elements of `x` from `start` along `axis`, `step` apart."""
    starts = tuple(start if other == axis else 0 for other in range(x.rank))
    sizes = (*x.shape[:axis], size, *x.shape[axis + 1 :])
    if step == 1:
        return build_slice(b, x, starts, sizes)
    steps = tuple(_clamp_step(step) if other == axis else 1 for other in range(x.rank))
    return b.add_op(Slice(starts, sizes, steps), x)


def build_split(b: Builder, x: Value, axis: int, sizes: Sequence[Dim]) -> list[Value]:
    """Split `x` along `axis` into parts of `sizes`. One size may be -1, for the remainder."""
    remainder = x.shape[axis] - sum(size for size in sizes if size != -1)
    sizes = [remainder if size == -1 else size for size in sizes]
    starts = list(itertools.accumulate(sizes, initial=0))
    if isinstance(starts[-1] - x.shape[axis], int) and starts[-1] != x.shape[axis]:
        raise MalformedModelError(
            f"the split sizes must add up to {x.shape[axis]}, got {starts[-1]}"
        )
    # For a dynamic axis, the reshape checks the sum at run time.
    x = b.reshape(x, (*x.shape[:axis], starts[-1], *x.shape[axis + 1 :]))
    return [slice_axis(b, x, axis, start, size) for start, size in zip(starts, sizes, strict=False)]


def build_unstack(b: Builder, x: Value, axis: int, count: int) -> list[Value]:
    """Return the `count` slices of `x` along `axis`, without that axis."""
    axis = normalize_axis(axis, x.rank)
    return [build_squeeze(b, part, [axis]) for part in build_split(b, x, axis, [1] * count)]


def build_stack(b: Builder, parts: Sequence[Value], axis: int) -> Value:
    """Return `parts` concatenated along a new `axis`."""
    axis = normalize_axis(axis, parts[0].rank + 1)
    return b.add_op(Concat(axis), *(build_unsqueeze(b, part, [axis]) for part in parts))


def select_index(b: Builder, x: Value, axis: int, index: int) -> Value:
    """Return the slice of `x` at `index` along `axis`, without that axis."""
    return build_squeeze(
        b, build_strided_slice(b, x, {axis: (index, index + 1 or UNBOUNDED, 1)}), [axis]
    )


def build_flip(b: Builder, x: Value, axis: int) -> Value:
    """Return `x` reversed along `axis`."""
    return build_strided_slice(b, x, {axis: (-1, -UNBOUNDED - 1, -1)})


def build_pad(
    b: Builder, x: Value, before: Shape, after: Shape, mode: str = "constant", value: float = 0.0
) -> Value:
    """Return `x` padded by `before` and `after` on each axis. Negative padding crops."""
    pads = []
    for axis, (dim, first, last) in enumerate(zip(x.shape, before, after, strict=True)):
        start, end_crop = maximum(-first, 0), maximum(-last, 0)
        if (start, end_crop) == (0, 0):
            pads.append((first, last))
            continue
        total, kept = dim + first + last, b.bind_signed_dim(maximum(dim - start - end_crop, 0))
        x = slice_axis(b, x, axis, start, kept)
        # A crop that is longer than the axis also removes padding from its other end.
        leading = minimum(maximum(first, 0), total) if end_crop != 0 else maximum(first, 0)
        leading = b.bind_signed_dim(leading)
        pads.append((leading, b.bind_signed_dim(total - kept - leading)))
    before, after = tuple(first for first, _ in pads), tuple(last for _, last in pads)
    if mode == "reflect":
        for axis, (dim, *ends) in enumerate(zip(x.shape, before, after, strict=True)):
            if all(isinstance(n, int) for n in (dim, *ends)) and 0 < dim <= max(ends):  # type: ignore[operator, type-var]
                x = b.add_op(Gather(axis), x, _build_reflection_indices(b, dim, *ends))
                before, after = ((*side[:axis], 0, *side[axis + 1 :]) for side in (before, after))
    return b.add_op(Pad(before, after, mode, value), x) if any(before + after) else x


def _build_reflection_indices(b: Builder, size: Any, before: Any, after: Any) -> Value:
    """Return gather indices for padding that reflects more than once, which `Pad` cannot do."""
    charge_budget(memory=8 * (before + size + after))
    return b.add_constant(np.pad(np.arange(size), (before, after), "reflect"), np.int64)
