"""The rules for grid sampling and region pooling."""

from lite.ir.operator import Node
from lite.ops.sampling import GridSample, RoiAlign
from lite_targets.cpu.compiler.kernels import sampling
from lite_targets.cpu.compiler.lowering.context import Lowering
from lite_targets.cpu.compiler.lowering.rewriting import has_kernel_operands, lower_dequantized
from lite_targets.cpu.compiler.lowering.rules import register_native_rule
from lite_targets.cpu.compiler.planning.buffer_assignment import LayoutRequirement
from lite_targets.cpu.compiler.planning.views import View


def _require_real_views(lowering: Lowering, node: Node) -> list[View]:
    """Return views of the real values of the inputs of `node`, with a contiguous last axis."""
    return [lowering.require_layout(x, LayoutRequirement(x.real_dtype)) for x in node.inputs]


@register_native_rule(GridSample, unless=())
def _lower_grid_sample(lowering: Lowering, group: list[Node]) -> None:
    if not has_kernel_operands(group[0]):
        lower_dequantized(lowering, group)
        return
    image, points = _require_real_views(lowering, group[0])
    epilogue = lowering.build_kernel_epilogue(group)
    lowering.add_stage(sampling.GridSample(group[0], image, points, epilogue))


@register_native_rule(RoiAlign, unless=())
def _lower_roi_align(lowering: Lowering, group: list[Node]) -> None:
    """The regions are the batch axis of the output, so each view gets that axis first."""
    if not has_kernel_operands(group[0]):
        lower_dequantized(lowering, group)
        return
    image, regions, indices = _require_real_views(lowering, group[0])
    count = regions.shape[0]
    stage = sampling.RoiAlign(
        group[0],
        image.broadcast_to((count, *image.shape)),
        regions.replace_layout((count, 1, 1, 4), (regions.strides[0], 0, 0, regions.strides[1])),
        indices.replace_layout((count, 1, 1, 1), (*indices.strides, 0, 0, 0)),
        lowering.build_kernel_epilogue(group),
    )
    lowering.add_stage(stage)
