"""Rules for the operators that map each row along one axis: softmax, normalization and scans."""

from collections.abc import Callable

from lite.dtypes import FLOAT32
from lite.ir.extent import Shape, product
from lite.ir.operator import Node
from lite.ops.elementwise import Divide, Exp, Subtract
from lite.ops.reduction import CumulativeReduce, Normalize, Reduce, Softmax
from lite_targets.cpu.compiler.codegen.epilogue import Epilogue
from lite_targets.cpu.compiler.kernels import softmax, statistics
from lite_targets.cpu.compiler.kernels.stage import Stage
from lite_targets.cpu.compiler.lowering.context import Lowering
from lite_targets.cpu.compiler.lowering.rewriting import (
    Rewriter,
    has_channel_scales,
    has_kernel_operands,
    lower_dequantized,
)
from lite_targets.cpu.compiler.lowering.rules import get_rule, register_native_rule
from lite_targets.cpu.compiler.planning.views import View


def add_axis_stage(
    lowering: Lowering,
    group: list[Node],
    kernel: Callable[[Node, View, Epilogue], Stage],
    first_axis: int,
    end_axis: int,
) -> None:
    """Add the row `kernel` of `group[0]`, whose rows are the axes `[first_axis, end_axis)`.

    The views are transposed so that those axes are last. The rest of `group` is a separate stage.
    """
    node, x = group[0], group[0].inputs[0]

    def merge_row_axes(shape: Shape) -> Shape:
        return (*shape[:first_axis], product(shape[first_axis:end_axis]), *shape[end_axis:])

    source = lowering.reshape_view(x, lowering.require_layout(x), merge_row_axes(x.shape))
    epilogue = lowering.build_epilogue(node.output, [])
    destination = epilogue.destination.try_reshape(merge_row_axes(node.output.shape))
    assert destination
    views = _move_axis_last([source, destination], first_axis)
    lowering.add_stage(kernel(node, views[0], epilogue.replace_views(views[1:])))
    if group[1:]:
        get_rule(group[1]).lower(lowering, group[1:])


def _move_axis_last(views: list[View], axis: int) -> list[View]:
    """Return `views` as images with `axis` last. Other axes are merged if all strides permit it."""
    merged = [
        view.try_reshape(
            (product(view.shape[:axis]), view.shape[axis], product(view.shape[axis + 1 :]))
        )
        for view in views
    ]
    if all(merged):
        views, axis = list(filter(None, merged)), 1
    shape = views[0].shape
    # Axes of size 1 come first, so that the pixel axis is one along which lanes can be filled.
    others = sorted(set(range(len(shape))) - {axis}, key=lambda index: (shape[index] != 1, index))
    return [view.transpose_axes([*others, axis]).expand_to_image() for view in views]


@register_native_rule(Normalize, unless=())
def _lower_normalize(lowering: Lowering, group: list[Node]) -> None:
    if not has_kernel_operands(group[0]):
        lower_dequantized(lowering, group)
        return
    source = lowering.require_layout(group[0].inputs[0]).expand_to_image()
    epilogue = lowering.build_kernel_epilogue(group)
    lowering.add_stage(statistics.Normalize(group[0], source, epilogue))


@register_native_rule(Softmax, unless=(), takes_epilogue=False)
def _lower_softmax(lowering: Lowering, group: list[Node]) -> None:
    node, op, x = group[0], group[0].op, group[0].inputs[0]
    assert isinstance(op, Softmax)
    axis = op.axis % x.rank
    if not has_kernel_operands(node) or has_channel_scales(x, node.output):
        lower_dequantized(lowering, group, Softmax(axis, op.has_integer_sum(node)))
    elif x.real_dtype == FLOAT32:
        add_axis_stage(lowering, group, softmax.Softmax, axis, axis + 1)
    else:
        rewriter = Rewriter(lowering)
        shifted = rewriter.add_op(Subtract(), x, rewriter.add_op(Reduce("max", (axis,)), x))
        powers = rewriter.add_op(Exp(), shifted)
        total = rewriter.add_op(Reduce("sum", (axis,)), powers)
        rewriter.replace_anchor(group, rewriter.add_op(Divide(), powers, total))


@register_native_rule(CumulativeReduce, unless=(), takes_epilogue=False)
def _lower_cumulative_reduce(lowering: Lowering, group: list[Node]) -> None:
    node, op, x = group[0], group[0].op, group[0].inputs[0]
    assert isinstance(op, CumulativeReduce)
    if not has_kernel_operands(node) or has_channel_scales(x, node.output):
        lower_dequantized(lowering, group)
        return
    axis = op.axis % x.rank
    add_axis_stage(lowering, group, statistics.CumulativeReduce, axis, axis + 1)
