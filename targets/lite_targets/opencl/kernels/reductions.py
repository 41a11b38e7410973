"""Pooling, reductions, softmax and normalization. One work-item reduces all terms of a result."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lite.dtypes import FLOAT32, INT32
from lite.ir.operator import Node
from lite.ir.ordered_sum import LANE_COUNT
from lite.ir.wide_sum import WideSum
from lite.ops.reduction import AveragePool, MaxPool, Normalize, Reduce, Softmax, get_max_term_count
from lite_targets.opencl.accumulators import Accumulator, CompensatedAccumulator, WideAccumulator
from lite_targets.opencl.kernel import KernelBuilder, VectorCoordinate, is_quantized_tensor
from lite_targets.opencl.kernels.layer import emit_tap_position
from lite_targets.opencl.kernels.rules import RULES, check_real_output, check_variable_input
from lite_targets.opencl.source import Var
from lite_targets.opencl.tiling import select_vector_width

_IDENTITIES = {"prod": 1, "max": -math.inf, "min": math.inf}
# Sums of 16-bit quantized values stay below 2**48, so both words convert to float32 exactly.
_QUANTIZED_SUM = WideSum(24)

_CHECKS = (check_real_output, check_variable_input)


@RULES.register(MaxPool, unless=_CHECKS)
def _lower_max_pool(kernel: KernelBuilder) -> None:
    op: Any = kernel.node.op
    x, coordinate = kernel.node.inputs[0], kernel.emit_vector_grid(kernel.shape)
    lowest = np.iinfo(x.dtype).min if is_quantized_tensor(x) else -math.inf
    maximum = kernel.declare_variable(
        lowest, kernel.get_tensor(x).layout.register_dtype, coordinate.width
    )
    with kernel.emit_loop(op.kernel[0]) as row, kernel.emit_loop(op.kernel[1]) as column:
        indices, is_inside = emit_tap_position(kernel, op.window, coordinate.indices, row, column)
        with kernel.emit_if(is_inside):
            maximum.assign(
                kernel.maximum(maximum, kernel.load_stored(x, coordinate._replace(indices=indices)))
            )
    kernel.emit_epilogue(coordinate, kernel.emit_dequantize(x, maximum, coordinate))


@RULES.register(AveragePool, unless=_CHECKS)
def _lower_average_pool(kernel: KernelBuilder) -> None:
    op: Any = kernel.node.op
    x, coordinate = kernel.node.inputs[0], kernel.emit_vector_grid(kernel.shape)
    accumulator = _select_sum_accumulator(kernel, math.prod(op.kernel))
    total = accumulator.declare_total(kernel, coordinate.width)
    count = kernel.declare_variable(0, INT32, 1)
    (top, left, bottom, right), (_, height, width, _) = op.counted_pads, x.evaluate_shape({})
    with kernel.emit_loop(op.kernel[0]) as row, kernel.emit_loop(op.kernel[1]) as column:
        indices, is_inside = emit_tap_position(kernel, op.window, coordinate.indices, row, column)
        with kernel.emit_if(is_inside):
            accumulator.update_total(
                total, [_load_term(kernel, coordinate._replace(indices=indices))]
            )
        padded_row, padded_column = indices[1] + top, indices[2] + left
        with kernel.emit_if(
            kernel.emit_bounds_check(
                [(padded_row, top + height + bottom), (padded_column, left + width + right)]
            )
        ):
            count.assign(count + 1)
    real = _dequantize_sum(kernel, accumulator.convert_to_float(total), coordinate)
    kernel.emit_epilogue(coordinate, real / kernel.maximum(count, 1).astype(FLOAT32))


def _load_term(kernel: KernelBuilder, coordinate: VectorCoordinate) -> Var:
    """Load a term of a sum. Quantized terms remain integers, so the sum is order-independent."""
    x = kernel.node.inputs[0]
    stored = kernel.load_stored(x, coordinate)
    if is_quantized_tensor(x):
        return kernel.emit_subtract_zero_point(x, stored, coordinate)
    return stored


def _dequantize_sum(kernel: KernelBuilder, total: Var, coordinate: VectorCoordinate) -> Var:
    x = kernel.node.inputs[0]
    return kernel.emit_scale(x, total, coordinate) if is_quantized_tensor(x) else total


def _select_sum_accumulator(kernel: KernelBuilder, term_count: int) -> Accumulator:
    """Return an accumulator that can sum `term_count` elements of the kernel's input."""
    x = kernel.node.inputs[0]
    if not is_quantized_tensor(x):
        return _select_float_accumulator(term_count)
    is_long = term_count > get_max_term_count(x.dtype)
    return WideAccumulator(_QUANTIZED_SUM) if is_long else Accumulator(dtype=INT32)


def _select_float_accumulator(term_count: int) -> Accumulator:
    return CompensatedAccumulator() if term_count > get_max_term_count(FLOAT32) else Accumulator()


def _select_accumulator(kernel: KernelBuilder, kind: str) -> Accumulator:
    combine = {"max": kernel.maximum, "min": kernel.minimum, "prod": operator.mul}[kind]
    return Accumulator(combine, _IDENTITIES[kind])


def _emit_reduction(
    kernel: KernelBuilder,
    coordinate: VectorCoordinate,
    axes: Sequence[int],
    accumulator: Accumulator,
    term: Callable[[VectorCoordinate], Var],
    is_ordered: bool = False,
) -> Var:
    """Reduce `term` along `axes` of the input, and return the result as float32.

    If `is_ordered`, the terms are combined as in `sum_in_order`.
    """
    shape = kernel.node.inputs[0].evaluate_shape({})

    def reduce_axes(coordinate: VectorCoordinate, axes: Sequence[int]) -> list[Var]:
        """Reduce recursively, with a partial total per axis to limit rounding error."""
        if not axes:
            return [term(coordinate).astype(accumulator.dtype)]
        size, is_last = shape[axes[0]], axes[0] == len(shape) - 1
        width = select_vector_width(kernel.max_width, size) if is_last else coordinate.width
        step = 1 if not is_last else LANE_COUNT if is_ordered else width
        offsets = range(0, step, width)
        totals = [accumulator.declare_total(kernel, width) for _ in offsets]
        with kernel.emit_loop(size, step) as i:
            for offset, total in zip(offsets, totals, strict=True):
                index = kernel.clamp_index(i + offset, (size - 1) & -width) if offset else i
                partial = reduce_axes(_replace_index(coordinate, axes[0], index, width), axes[1:])
                if size % step:
                    lanes = kernel.concat_vectors(
                        [kernel.make_literal(offset + lane, INT32) for lane in range(width)]
                    )
                    partial = [
                        kernel.emit_select(lanes < size - i, word, accumulator.identity)
                        for word in partial
                    ]
                accumulator.update_total(total, partial)
        while half := len(totals) // 2:
            totals = [*map(accumulator.merge_totals, totals[:half], totals[half:])]
        (total,) = totals
        while total[0].width > coordinate.width:
            half = total[0].width // 2
            lower, upper = (
                [word.extract_lanes(first, half) for word in total] for first in (0, half)
            )
            total = accumulator.merge_totals(lower, upper)
        return total

    return accumulator.convert_to_float(reduce_axes(coordinate, axes))


def _replace_index(
    coordinate: VectorCoordinate, axis: int, index: Any, width: int
) -> VectorCoordinate:
    """Return `coordinate` with `index` on `axis`, and with `width` if that is the channel axis."""
    if axis == len(coordinate.indices):
        return VectorCoordinate(coordinate.indices, index, width)
    return coordinate._replace(
        indices=[*coordinate.indices[:axis], index, *coordinate.indices[axis + 1 :]]
    )


def _check_reduction_order(node: Node) -> str | None:
    """Reject float reductions of quantized inputs, whose rounding could change an output byte."""
    assert isinstance(node.op, Reduce)
    quantization, kind = node.inputs[0].quantization, node.op.kind
    if quantization and (
        kind == "prod" or (kind in ("sum", "mean") and quantization.axis in node.op.axes)
    ):
        return f"{kind} of dequantized values depends on the reduction order"
    return None


@RULES.register(Reduce, unless=(*_CHECKS, _check_reduction_order))
def _lower_reduce(kernel: KernelBuilder) -> None:
    op, x, coordinate = kernel.node.op, kernel.node.inputs[0], kernel.emit_vector_grid(kernel.shape)
    assert isinstance(op, Reduce)
    if op.kind in ("sum", "mean"):
        count = math.prod(x.evaluate_shape({})[axis] for axis in op.axes)
        is_ordered = op.has_ordered_sum(kernel.node)
        accumulator = Accumulator() if is_ordered else _select_sum_accumulator(kernel, count)
        load_term = functools.partial(_load_term, kernel)
        total = _emit_reduction(kernel, coordinate, op.axes, accumulator, load_term, is_ordered)
        total = _dequantize_sum(kernel, total, coordinate)
        result = total / count if op.kind == "mean" else total
    else:
        accumulator = _select_accumulator(kernel, op.kind)
        load_term = functools.partial(kernel.load_real, x)
        result = _emit_reduction(kernel, coordinate, op.axes, accumulator, load_term)
    kernel.emit_epilogue(coordinate, result)


def _emit_row_grid(kernel: KernelBuilder, axis: int) -> VectorCoordinate:
    """Emit a grid with one work-item per row along `axis`, and return the row's start."""
    return kernel.emit_vector_grid(
        [1 if other == axis else size for other, size in enumerate(kernel.shape)]
    )


def _emit_row_epilogue(
    kernel: KernelBuilder,
    coordinate: VectorCoordinate,
    axis: int,
    result: Callable[[VectorCoordinate], Var],
) -> None:
    """Emit the epilogue on `result` for each element of the row along `axis`."""
    is_last = axis == len(kernel.shape) - 1
    width = select_vector_width(kernel.max_width, kernel.shape[-1])
    with kernel.emit_loop(kernel.shape[axis], width if is_last else 1) as i:
        element = _replace_index(coordinate, axis, i, width)
        kernel.emit_epilogue(element, result(element))


@RULES.register(Softmax, unless=_CHECKS)
def _lower_softmax(kernel: KernelBuilder) -> None:
    assert isinstance(kernel.node.op, Softmax)
    x, axis = kernel.node.inputs[0], kernel.node.op.axis % len(kernel.shape)
    coordinate = _emit_row_grid(kernel, axis)
    has_integer_sum = kernel.node.op.has_integer_sum(kernel.node)
    length = kernel.shape[axis]
    load_input = functools.partial(kernel.load_real, x)
    row_max = _emit_reduction(
        kernel, coordinate, [axis], _select_accumulator(kernel, "max"), load_input
    )
    shift = Softmax.get_shift(row_max)

    def emit_exponential(element: VectorCoordinate) -> Var:
        real = kernel.exp(kernel.load_real(x, element) - shift)
        return (
            kernel.round_nonnegative(real * Softmax.get_fixed_point_scale(length))
            if has_integer_sum
            else real
        )

    if not has_integer_sum:
        accumulator = _select_float_accumulator(length)
    elif length > Softmax.MAX_SHORT_LENGTH:
        accumulator = WideAccumulator(Softmax.WIDE_SUM)
    else:
        accumulator = Accumulator(dtype=INT32)
    inverse_sum = 1.0 / _emit_reduction(kernel, coordinate, [axis], accumulator, emit_exponential)
    _emit_row_epilogue(
        kernel, coordinate, axis, lambda element: emit_exponential(element) * inverse_sum
    )


@RULES.register(Normalize, unless=_CHECKS)
def _lower_normalize(kernel: KernelBuilder) -> None:
    op = kernel.node.op
    x = kernel.node.inputs[0]
    axis = len(kernel.shape) - 1
    length = kernel.shape[-1]
    assert isinstance(op, Normalize)
    coordinate = _emit_row_grid(kernel, axis)
    accumulator = Accumulator() if op.is_reproducible else _select_float_accumulator(length)
    sum_row = functools.partial(
        _emit_reduction, kernel, coordinate, [axis], accumulator, is_ordered=op.is_reproducible
    )
    mean = sum_row(lambda element: kernel.load_real(x, element)) / length if op.centred else 0.0

    def emit_squared_deviation(element: VectorCoordinate) -> Var:
        centered = kernel.load_real(x, element) - mean
        return centered * centered

    factor = 1.0 / kernel.sqrt(sum_row(emit_squared_deviation) / length + op.epsilon)
    _emit_row_epilogue(
        kernel, coordinate, axis, lambda element: (kernel.load_real(x, element) - mean) * factor
    )
