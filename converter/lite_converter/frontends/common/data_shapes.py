"""Tensor operations whose shape arguments may come from data.

Each argument keeps its constant and symbolic elements, and only the others define symbols.
"""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from lite.dtypes import INT64
from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.extent import (
    UNBOUNDED,
    Dim,
    Extent,
    Shape,
    get_bounds,
    get_symbols,
    maximum,
    minimum,
    product,
)
from lite.ir.value import Value
from lite.ops.control_flow import Assume
from lite.ops.elementwise import Maximum, Minimum, Round
from lite.ops.indexing import Iota
from lite.ops.logic import Compare, Where
from lite.ops.movement import Concat, Gather
from lite_converter.building.builder import Builder
from lite_converter.building.symbolic_shapes import Ratio, compare_dims
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.expressions import Expression, build_floor_divide


def read_signed_dims(b: Builder, value: Value, description: str) -> Shape:
    """Return the elements of the integer tensor `value`, which may be negative, as dimensions.

    An element from data is clamped to `[-UNBOUNDED, UNBOUNDED]`, and is the difference of two
    symbols.
    """
    dims = b.trace_dims(value, description)
    if not (count := dims.count(None)):
        return _fill_unknown_dims(dims, ())
    clamped = _gather_unknown(b, value, dims).apply_op(Maximum(), -UNBOUNDED)
    signed_rows = clamped.apply_op(Minimum(), UNBOUNDED) * b.add_constant([[1], [-1]], INT64)
    parts = b.read_dims(signed_rows.apply_op(Maximum(), 0).value, description)
    b.symbols.signed_parts.update(*map(get_symbols, parts))
    pairs = zip(parts[:count], parts[count:], strict=True)
    return _fill_unknown_dims(dims, [positive - negative for positive, negative in pairs])


def _gather_unknown(b: Builder, value: Value, dims: Sequence[Dim | None]) -> Expression:
    """Return the int64 vector of those elements of `value` whose entry in `dims` is None."""
    indices = [index for index, dim in enumerate(dims) if dim is None]
    return Expression(b, b.gather_elements(value, indices))


def _fill_unknown_dims(dims: Sequence[Dim | None], replacements: Sequence[Dim]) -> Shape:
    remaining = iter(replacements)
    return tuple(next(remaining) if dim is None else dim for dim in dims)


def build_reshape(b: Builder, x: Value, shape: Value, copies_zero: bool = False) -> Value:
    """Return `x` reshaped to the integer vector `shape`, in which one -1 is inferred.

    If `copies_zero`, a 0 stands for the size of the same axis of `x`.
    """
    dims = b.trace_dims(shape, "the shape")
    if copies_zero:
        if 0 in dims[x.rank :]:
            raise MalformedModelError(f"the shape {dims} copies an axis that {x} lacks")
        dims = [x.shape[axis] if dim == 0 else dim for axis, dim in enumerate(dims)]
    if None not in dims:
        return b.reshape(x, _fill_unknown_dims(dims, ()))
    sizes = _gather_unknown(b, shape, dims)
    if copies_zero:
        # An axis that `x` lacks gets a size that the range check rejects.
        copied = [(*x.shape, -2)[min(axis, x.rank)] for axis, dim in enumerate(dims) if dim is None]
        sizes = sizes.apply_op(Compare("=="), 0).apply_op(Where(), b.add_dim_vector(copied), sizes)
    min_count, max_count = get_bounds(x.size)
    high = max_count if min_count > 0 else UNBOUNDED
    if -1 in dims:
        explicit_dims = b.read_dims(sizes.value, "a size in the shape", high=high)
        return b.reshape(x, _fill_unknown_dims(dims, explicit_dims))
    known_count = product(dim for dim in dims if dim is not None)
    if dims.count(None) == 1 and get_bounds(known_count)[0] > 0:
        return _reshape_to_implied_size(b, x, dims, sizes)
    is_inferred = sizes.apply_op(Compare("=="), -1)
    factors = b.read_dims(
        is_inferred.apply_op(Where(), sizes.make_operand(1), sizes).value, "a size in the shape"
    )
    inferred = b.add_dim_vector([x.size // (known_count * product(factors))])
    resolved = is_inferred.apply_op(Where(), inferred, sizes).value
    resolved_dims = b.read_dims(resolved, "a size in the shape", high=high)
    return b.reshape(x, _fill_unknown_dims(dims, resolved_dims))


def _reshape_to_implied_size(
    b: Builder, x: Value, dims: Sequence[Dim | None], size: Expression
) -> Value:
    """Reshape `x` to `dims`, whose only unknown entry `size` follows from the element count."""
    result = b.reshape(x, _fill_unknown_dims(dims, [-1]))
    implied = b.add_dim_vector([result.shape[dims.index(None)]])
    resolved = size.apply_op(Compare("=="), -1).apply_op(Where(), implied, size)
    (requested,) = b.read_dims(resolved.value, "a size in the shape")
    is_valid = compare_dims("==", requested, result.shape[dims.index(None)])
    return b.add_op(Assume(is_valid, "the shape must have the element count of the input"), result)


def build_range(b: Builder, start: Value, limit: Value, step: Value) -> Value:
    """Return the vector from the scalar `start` up to, but excluding, `limit` by `step`."""
    start, limit, step = (b.reshape(value, ()) for value in (start, limit, step))
    first, last, increment = scalars = [_trace_scalar(b, x) for x in (start, limit, step)]
    is_symbolic_float = {float, Extent} <= set(map(type, scalars))
    if None in scalars or isinstance(increment, Extent) or is_symbolic_float:
        span = Expression(b, limit) if first == 0 else Expression(b, limit) - start
        length = _read_range_length(span, None if increment == 1 else step)
    else:
        length = tensor_ops.compute_range_length(first, last, increment)
    indices = Expression(b, b.cast(b.add_op(Iota(length)), start.real_dtype))
    scaled = indices if increment == 1 else indices * step
    return (scaled if first == 0 else scaled + start).value


def _trace_scalar(b: Builder, value: Value) -> Dim | float | None:
    """Return the scalar `value` as a `Dim` if it is integral, or None if only a run knows it."""
    match item := b.tracer.trace_elements(value).item():
        case Ratio(numerator, 1):
            return numerator
        case float():
            return int(item) if item.is_integer() else item
    return item if isinstance(item, int | Extent) else None


def _read_range_length(span: Expression, step: Value | None) -> Dim:
    """Return `max(ceil(span / step), 0)`. A `step` of None is 1, and one of 0 is an error."""
    b, length = span.b, span
    if span.value.real_dtype.kind == "f":
        if step is not None:  # The frameworks divide in double precision.
            length = Expression(b, b.cast(span.value, np.float64)) / b.cast(step, np.float64)
        length = length.apply_op(Round("up")).apply_op(Minimum(), 2.0 * UNBOUNDED)
    elif step is not None:
        length = -build_floor_divide(-span, step)
    length = Expression(b, b.cast(length.apply_op(Maximum(), 0).value, INT64))
    if step is not None:
        is_zero = Expression(b, step).apply_op(Compare("=="), 0)
        length = is_zero.apply_op(Where(), length.make_operand(-1), length)
    return b.read_dims(length.value, "the length of a range, whose step must not be 0,")[0]


def build_slice(b: Builder, x: Value, ranges: Mapping[int, tuple[Dim, Dim, Dim]]) -> Value:
    """Return `x` sliced like Python's `start:stop:step` along each axis in `ranges`.

    The bounds and steps may be those of `read_signed_dims`. A size that depends on one from data
    becomes a symbol.
    """
    static_ranges = {}
    for axis, (start, stop, step) in ranges.items():
        if isinstance(step, Extent):
            x = _gather_slice(b, x, axis, start, stop, step)
        elif b.symbols.has_signed_part(start) or b.symbols.has_signed_part(stop):
            first, size = tensor_ops.compute_slice_range(x.shape[axis], start, stop, step)
            x = tensor_ops.slice_axis(b, x, axis, first, b.bind_signed_dim(size), step)
        else:
            static_ranges[axis] = (start, stop, step)
    return tensor_ops.build_strided_slice(b, x, static_ranges)


def _gather_slice(b: Builder, x: Value, axis: int, start: Dim, stop: Dim, step: Extent) -> Value:
    """Return the slice of `x` along `axis` for a `step` whose size and sign vary between runs."""
    (forward_start, forward_span), (backward_start, backward_span) = (
        tensor_ops.compute_slice_range(x.shape[axis], start, stop, direction)
        for direction in (1, -1)
    )
    is_backward, stride = compare_dims("<", step, 0), maximum(step, -step)
    first = forward_start + is_backward * (backward_start - forward_start)
    span = b.bind_dim(maximum(forward_span + is_backward * (backward_span - forward_span), 0))
    size = b.bind_dim(minimum((span + stride - 1) // stride, get_bounds(x.shape[axis])[1]))
    offsets = b.add_op(Assume(minimum(stride, 1), "the step must not be 0"), b.add_op(Iota(size)))
    indices = Expression(b, offsets) * b.add_dim_vector([step]) + b.add_dim_vector([first])
    return b.add_op(Gather(axis), x, indices.value)


def select_shape(b: Builder, shapes: Sequence[Shape], index: Value) -> Shape:
    """Return the one of `shapes`, which have one rank, at the scalar `index`."""
    if len(ranks := set(map(len, shapes))) != 1:
        raise UnsupportedError(
            f"a tensor that data selects must have one rank, got the ranks {sorted(ranks)}"
        )
    dims = []
    for sizes in zip(*shapes, strict=True):
        if len(set(sizes)) == 1:
            dims.append(sizes[0])
        else:
            high = max(get_bounds(size)[1] for size in sizes)
            selected = b.add_op(Gather(), b.add_dim_vector(sizes), index)
            dims += b.read_dims(selected, "a selected size", high=high)
    return tuple(dims)


def select_tensor(b: Builder, values: Sequence[Value], index: Value) -> Value:
    """Return the one of `values` at the scalar `index`. Their sizes may differ, but not ranks."""
    if len({value.shape for value in values}) == 1:
        return b.add_op(Gather(), tensor_ops.build_stack(b, values, 0), index)
    shape = select_shape(b, [value.shape for value in values], index)
    offsets = list(itertools.accumulate((value.size for value in values[:-1]), initial=0))
    (offset,) = b.read_dims(b.add_op(Gather(), b.add_dim_vector(offsets), index), "an offset")
    elements = b.add_op(Concat(0), *(b.reshape(value, (value.size,)) for value in values))
    return b.reshape(tensor_ops.slice_axis(b, elements, 0, offset, product(shape)), shape)
