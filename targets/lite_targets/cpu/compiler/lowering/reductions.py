"""Rules for pooling and reductions."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from lite.dtypes import FLOAT16, FLOAT32, INT32
from lite.ir.extent import Dim, get_bounds, product
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ir.window import Window
from lite.ops.elementwise import Divide, Maximum, Multiply, Subtract
from lite.ops.movement import Broadcast
from lite.ops.reduction import AveragePool, MaxPool, Reduce, get_max_term_count
from lite_targets.cpu.compiler.codegen.epilogue import Epilogue
from lite_targets.cpu.compiler.kernels import pooling, statistics
from lite_targets.cpu.compiler.kernels.streaming_mean import MeanOfSums, RowAccumulation
from lite_targets.cpu.compiler.lowering.context import Lowering
from lite_targets.cpu.compiler.lowering.patches import extract_patches
from lite_targets.cpu.compiler.lowering.rewriting import (
    Rewriter,
    has_channel_scales,
    has_kernel_operands,
    is_kernel_operand,
    lower_dequantized,
    make_constant,
)
from lite_targets.cpu.compiler.lowering.rows import add_axis_stage
from lite_targets.cpu.compiler.lowering.rules import register_native_rule
from lite_targets.cpu.compiler.planning.buffer_assignment import LayoutRequirement, make_halo
from lite_targets.cpu.compiler.planning.views import Buffer, View

_FLOAT64 = np.dtype(np.float64)
_POOLING_KERNELS = {"max": pooling.Maximum, "sum": pooling.Sum, "mean": pooling.Mean}


@register_native_rule(MaxPool, AveragePool, unless=())
def _lower_pool(lowering: Lowering, group: list[Node]) -> None:
    node, op, x = group[0], group[0].op, group[0].inputs[0]
    assert isinstance(op, MaxPool | AveragePool)
    if not _has_pooling_operands(lowering, node):
        _rewrite_pool(lowering, group)
        return
    dtype = lowering.buffers.get_storage_dtype(x)
    source = lowering.require_layout(x, LayoutRequirement(dtype, make_halo(node, op.window, dtype)))
    epilogue = lowering.build_kernel_epilogue(group)
    if isinstance(op, MaxPool):
        lowering.add_stage(pooling.Maximum(node, source, op.window, epilogue))
    elif not _try_add_streaming_mean(lowering, node, source, op.window, epilogue):
        lowering.add_stage(pooling.Mean(node, source, op.window, epilogue, op.counted_pads))


def _has_pooling_operands(lowering: Lowering, node: Node) -> bool:
    """Return whether a kernel accesses the tensors of `node`. It sums float16 only to float32."""
    if node.inputs[0].dtype == FLOAT16 and lowering.isa.has_float16_arithmetic:
        return isinstance(node.op, MaxPool) or node.output.dtype == FLOAT32
    return has_kernel_operands(node)


def _try_add_streaming_mean(
    lowering: Lowering, node: Node, source: View, window: Window, epilogue: Epilogue
) -> bool:
    """Add the stages of a global mean that can end a row pipeline, if RAM is scarce."""
    x = node.inputs[0]
    is_global = x.rank == 4 and window == Window(x.shape[1:3])._replace(strides=window.strides)
    if not (lowering.isa.is_bare_metal and is_global and x.quantization and x.is_static):
        return False
    if x.dtype.itemsize > 1 or get_bounds(product(window.kernel))[1] > get_max_term_count(x.dtype):
        return False
    if get_bounds(x.shape[1])[0] <= 1:
        return False
    sums = Buffer(INT32, (x.shape[0], 1, 1, x.shape[3])).make_view()
    lowering.add_stage(RowAccumulation(node, source, sums))
    lowering.add_stage(MeanOfSums(node, sums, epilogue))
    return True


def _rewrite_pool(lowering: Lowering, group: list[Node]) -> None:
    """Lower a pool whose kernel cannot read its input or write its output."""
    op, x, rewriter = group[0].op, group[0].inputs[0], Rewriter(lowering)
    if is_kernel_operand(x):
        rewriter.replace_anchor(group, rewriter.add_op(op, x))
        return
    if not (isinstance(op, AveragePool) and _has_integer_sums(x, (1, 2))):
        lower_dequantized(lowering, group)
        return

    def sum_windows(window: Window, image: Value) -> Value:
        return _reduce_axes(rewriter, "sum", (3, 4), extract_patches(rewriter, image, window))

    sums = _sum_quantized(
        rewriter, x, product(op.kernel), functools.partial(sum_windows, op.window), 6
    )
    top, left, bottom, right = op.counted_pads
    mask_shape = (1, top + x.shape[1] + bottom, left + x.shape[2] + right, 1)
    mask = rewriter.add_op(Broadcast(mask_shape), make_constant(1, INT32))
    pads = tuple(pad - counted for pad, counted in zip(op.pads, op.counted_pads, strict=True))
    counts = rewriter.cast(sum_windows(op.window._replace(pads=pads), mask), FLOAT32)
    divisors = rewriter.add_op(Maximum(), counts, make_constant(1, FLOAT32))
    rewriter.replace_anchor(group, rewriter.add_op(Divide(), sums, divisors))


@register_native_rule(Reduce, unless=())
def _lower_reduce(lowering: Lowering, group: list[Node]) -> None:
    """Lower a reduction over adjacent axes to a global pool or a row kernel, or else rewrite it."""
    node, op, x = group[0], group[0].op, group[0].inputs[0]
    assert isinstance(op, Reduce)
    is_adjacent = bool(op.axes) and op.axes[-1] - op.axes[0] == len(op.axes) - 1
    is_integer_mean = op.kind == "mean" and x.real_dtype.kind != "f"
    is_ordered = op.has_ordered_sum(node)
    has_kernel = len(op.axes) == 1 if is_ordered else is_adjacent and not is_integer_mean
    if not (has_kernel and _has_pooling_operands(lowering, node)):
        _rewrite_reduce(lowering, group)
        return
    first_axis, end_axis = op.axes[0], op.axes[-1] + 1
    length = product(x.shape[first_axis:end_axis])
    # The pooling kernel starts a maximum from the lowest stored value, rather than from -infinity.
    is_pool = (
        op.kind in _POOLING_KERNELS
        and not is_ordered
        and node.output.real_dtype == FLOAT32
        and (op.kind != "max" or not x.quantization or get_bounds(length)[0] > 0)
    )
    if is_pool and end_axis == x.rank - 1 and len(op.axes) <= 2:
        source = lowering.require_layout(x).expand_to_image()
        window = Window((1, *x.shape[first_axis:end_axis])[-2:])
        epilogue = lowering.build_kernel_epilogue(group)
        if op.kind != "mean" or not _try_add_streaming_mean(
            lowering, node, source, window, epilogue
        ):
            lowering.add_stage(_POOLING_KERNELS[op.kind](node, source, window, epilogue))
    elif has_channel_scales(x, node.output):
        _rewrite_reduce(lowering, group)
    elif end_axis == x.rank:
        source = lowering.require_layout(x)
        rows = lowering.reshape_view(x, source, (*node.output.shape[:-1], length))
        epilogue = lowering.build_kernel_epilogue(group)
        lowering.add_stage(statistics.Reduce(node, rows.expand_to_image(), epilogue))
    else:
        add_axis_stage(lowering, group, statistics.Reduce, first_axis, end_axis)


def _rewrite_reduce(lowering: Lowering, group: list[Node]) -> None:
    """Lower a reduction as one reduction of unquantized elements for each axis."""
    op, x, rewriter = group[0].op, group[0].inputs[0], Rewriter(lowering)
    assert isinstance(op, Reduce)
    count = product(x.shape[axis] for axis in op.axes)
    sum_axes = functools.partial(_reduce_axes, rewriter, "sum", op.axes)
    if op.has_ordered_sum(group[0]):
        result = x
        for axis in reversed(op.axes):
            result = rewriter.add_op(op.replace(kind="sum", axes=(axis,)), result)
    elif op.kind in ("sum", "mean") and _has_integer_sums(x, op.axes):
        result = _sum_quantized(rewriter, x, count, sum_axes, x.rank)
    elif op.kind == "mean":
        is_float = x.real_dtype.kind == "f"
        result = sum_axes(rewriter.dequantize(x) if is_float else rewriter.cast(x, _FLOAT64))
    else:
        result = _reduce_axes(rewriter, op.kind, op.axes, rewriter.dequantize(x))
    if op.kind == "mean" and op.axes:
        result = rewriter.add_op(Divide(), result, rewriter.add_dim_scalar(count, result.dtype))
    rewriter.replace_anchor(group, result)


def _reduce_axes(rewriter: Rewriter, kind: str, axes: Sequence[int], x: Value) -> Value:
    for axis in axes:
        x = rewriter.add_op(Reduce(kind, (axis,)), x)
    return x


def _has_integer_sums(x: Value, axes: Sequence[int]) -> bool:
    """Return whether `x` is quantized with one scale along `axes`, so that integers are summed."""
    return x.quantization is not None and x.quantization.axis not in axes


def _sum_quantized(
    rewriter: Rewriter, x: Value, term_count: Dim, sum_terms: Callable[[Value], Value], rank: int
) -> Value:
    """Return as float32 the exact sums, with `rank` axes, that `sum_terms` takes of `x`."""
    quantization = x.quantization
    assert quantization
    dtype = INT32 if get_bounds(term_count)[1] <= get_max_term_count(x.dtype) else _FLOAT64
    zero_points = quantization.reshape_to_axis(quantization.zero_point, x.rank)
    integers = rewriter.cast(rewriter.get_stored_integers(x), dtype)
    sums = sum_terms(rewriter.add_op(Subtract(), integers, make_constant(zero_points, dtype)))
    scales = make_constant(quantization.reshape_to_axis(quantization.scale, rank), FLOAT32)
    return rewriter.add_op(Multiply(), rewriter.cast(sums, FLOAT32), scales)
