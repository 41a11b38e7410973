"""The rules for non-maximum suppression."""

import functools

from lite.dtypes import FLOAT32
from lite.ir.operator import Node
from lite.ops.box_selection import SelectBoxes
from lite.ops.nms import NonMaxSuppression
from lite_targets.cpu.compiler.kernels.box_selection import BoxSelection
from lite_targets.cpu.compiler.kernels.nms import Suppression
from lite_targets.cpu.compiler.lowering.context import Lowering
from lite_targets.cpu.compiler.lowering.dense import add_dense_stage
from lite_targets.cpu.compiler.lowering.rewriting import (
    has_channel_scales,
    is_kernel_operand,
    lower_dequantized,
)
from lite_targets.cpu.compiler.lowering.rules import (
    register_native_rule,
)
from lite_targets.cpu.compiler.planning.buffer_assignment import LayoutRequirement
from lite_targets.cpu.compiler.planning.views import Buffer


def _needs_dequantization(node: Node) -> bool:
    """Return whether `node` has a quantized tensor other than run-time scores with one scale."""
    boxes, scores = node.inputs
    is_convertible = not (scores.is_constant or has_channel_scales(scores))
    if scores.quantization and not (is_convertible and scores.dtype.itemsize == 1):
        return True
    return any(x.quantization for x in node.outputs) or not is_kernel_operand(boxes)


@register_native_rule(NonMaxSuppression, unless=(), takes_epilogue=False)
def _lower_suppression(lowering: Lowering, group: list[Node]) -> None:
    node, buffers = group[0], lowering.buffers
    if _needs_dequantization(node):
        lower_dequantized(lowering, group)
        return
    boxes, scores = node.inputs
    inputs = [
        lowering.require_layout(boxes, LayoutRequirement(FLOAT32)),
        lowering.require_layout(scores),
    ]
    # The driver fills the halo of a stage's first output only, so no output may have one.
    destinations = [buffers.get_destination_view(value) for value in node.outputs]
    outputs = [
        Buffer(view.dtype, view.shape).make_view() if view.buffer.halo else view
        for view in destinations
    ]
    buffers.views.update(zip(node.outputs, outputs, strict=True))
    lowering.add_stage(Suppression(node, inputs, outputs, lowering.isa.lanes))


@register_native_rule(SelectBoxes, unless=(), takes_epilogue=False)
def _lower_box_selection(lowering: Lowering, group: list[Node]) -> None:
    op = group[0].op
    assert isinstance(op, SelectBoxes)
    add_dense_stage(lowering, group[0], functools.partial(BoxSelection, op))
