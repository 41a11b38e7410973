"""The rule for resampling."""

from lite.ir.operator import Node
from lite.ops.resize import Resize
from lite_targets.cpu.compiler.kernels import resize
from lite_targets.cpu.compiler.lowering.context import Lowering
from lite_targets.cpu.compiler.lowering.resize_search import try_lower_resize_search
from lite_targets.cpu.compiler.lowering.rewriting import has_kernel_operands, lower_dequantized
from lite_targets.cpu.compiler.lowering.rules import register_native_rule
from lite_targets.cpu.compiler.planning.buffer_assignment import LayoutRequirement


@register_native_rule(Resize, unless=())
def _lower_resize(lowering: Lowering, group: list[Node]) -> None:
    """Keep the input's stored signedness, so that a uint8 image is read without a copy."""
    if not has_kernel_operands(group[0]):
        lower_dequantized(lowering, group)
        return
    input_value = group[0].inputs[0]
    source = lowering.require_layout(
        input_value, LayoutRequirement(lowering.buffers.get_source_view(input_value).dtype)
    )
    if try_lower_resize_search(lowering, group, source):
        return
    lowering.add_stage(resize.Resize(group[0], source, lowering.build_kernel_epilogue(group)))
