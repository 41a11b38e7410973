"""Rules for the operators that `planning.float16` adds."""

from lite.dtypes import FLOAT16
from lite.ir.operator import Node
from lite_targets.cpu.compiler.kernels.contraction import winograd
from lite_targets.cpu.compiler.kernels.contraction.direct import Contraction
from lite_targets.cpu.compiler.kernels.depthwise import Depthwise
from lite_targets.cpu.compiler.kernels.float16 import Float16Layer, Widening
from lite_targets.cpu.compiler.kernels.stage import Stage
from lite_targets.cpu.compiler.lowering.context import Lowering
from lite_targets.cpu.compiler.lowering.rules import register_native_rule
from lite_targets.cpu.compiler.planning.buffer_assignment import LayoutRequirement, make_halo
from lite_targets.cpu.compiler.planning.float16 import CheckedWidening, Float16Conv, Float16Dense


@register_native_rule(Float16Conv, Float16Dense, unless=())
def _lower_float16_layer(lowering: Lowering, group: list[Node]) -> None:
    node, isa = group[0], lowering.isa.float16_isa
    layer = Float16Layer.from_node(node, isa)
    requirement = LayoutRequirement(FLOAT16, make_halo(node, layer.window, FLOAT16), overreads=True)
    source = lowering.require_layout(node.inputs[0], requirement).expand_to_image()
    kernel = Depthwise if layer.is_depthwise else Contraction
    stage: Stage = kernel(isa, layer, source, lowering.build_kernel_epilogue(group))
    if isinstance(stage, Contraction) and winograd.is_applicable(layer):
        stage = winograd.select_fastest_stage(stage, lowering.weight_budget)
    lowering.add_stage(stage)


@register_native_rule(CheckedWidening, unless=())
def _lower_checked_widening(lowering: Lowering, group: list[Node]) -> None:
    op = group[0].op
    assert isinstance(op, CheckedWidening)
    source = lowering.buffers.get_source_view(group[0].inputs[0]).expand_to_image()
    lowering.add_stage(Widening(source, lowering.build_kernel_epilogue(group), op.producer_name))
