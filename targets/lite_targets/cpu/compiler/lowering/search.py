"""Rules for the operators that search or sort: arg-max, top-k, unique and nonzero."""

from lite.ir.extent import product
from lite.ir.operator import Node
from lite.ops.indexing import ArgExtreme, CountNonZero, NonZero, TopK, Unique
from lite_targets.cpu.compiler.kernels import arg_extreme, nonzero, top_k, unique
from lite_targets.cpu.compiler.lowering.context import Lowering
from lite_targets.cpu.compiler.lowering.dense import add_dense_stage, assign_dense_view
from lite_targets.cpu.compiler.lowering.rules import register_native_rule
from lite_targets.cpu.compiler.lowering.selection import (
    define_result,
    get_ordered_view,
    require_contiguous,
)


@register_native_rule(ArgExtreme, unless=(), takes_epilogue=False)
def _lower_arg_extreme(lowering: Lowering, group: list[Node]) -> None:
    node = group[0]
    assert isinstance(node.op, ArgExtreme)
    views = lowering.buffers.views
    if node.output in views and node.inputs[0] not in views:  # It is fused with a resize.
        lowering.pending_node_names.remove(node.name)
        return
    x, axis = node.inputs[0], node.op.axis % node.output.rank
    outer, inner = product(x.shape[:axis]), product(x.shape[axis + 1 :])
    source = require_contiguous(lowering, *get_ordered_view(lowering, x))
    source = lowering.reshape_view(x, source, (outer, x.shape[axis], inner))
    result = assign_dense_view(lowering, node.output)
    result = lowering.reshape_view(node.output, result, (outer, 1, inner))
    lowering.add_stage(arg_extreme.ArgExtreme(source, result, node.op.largest))


@register_native_rule(TopK, unless=(), takes_epilogue=False)
def _lower_top_k(lowering: Lowering, group: list[Node]) -> None:
    """Move the searched axis to the end, which copies the input unless it is then contiguous."""
    node = group[0]
    assert isinstance(node.op, TopK)
    axis = node.op.axis % node.output.rank
    order = [*(other for other in range(node.output.rank) if other != axis), axis]
    source, encoding = get_ordered_view(lowering, node.inputs[0])
    source = source.transpose_axes(order)
    if source.strides[-1] != source.dtype.itemsize:
        source = require_contiguous(lowering, source, encoding)
    indices = assign_dense_view(lowering, node.outputs[1]).transpose_axes(order)
    with define_result(lowering, node.output, encoding) as values:
        lowering.add_stage(
            top_k.TopK(
                source, values.transpose_axes(order), indices, node.op.largest, lowering.isa.lanes
            )
        )


@register_native_rule(Unique, unless=(), takes_epilogue=False)
def _lower_unique(lowering: Lowering, group: list[Node]) -> None:
    node = group[0]
    assert isinstance(node.op, Unique)
    source, _ = get_ordered_view(lowering, node.inputs[0])
    outputs = [assign_dense_view(lowering, value) for value in node.outputs]
    lowering.add_stage(unique.Unique(source, outputs, node.op.is_sorted))


@register_native_rule(CountNonZero, NonZero, unless=(), takes_epilogue=False)
def _lower_nonzero(lowering: Lowering, group: list[Node]) -> None:
    is_count = isinstance(group[0].op, CountNonZero)
    add_dense_stage(lowering, group[0], nonzero.CountNonZero if is_count else nonzero.NonZero)
