"""The rules for the operators on weights with a scale for each block."""

from lite.dtypes import FLOAT32
from lite.ir.extent import product
from lite.ir.operator import Node
from lite.ops.block_dense import BlockDense, BlockGather
from lite_targets.cpu.compiler.kernels.blocks import gather
from lite_targets.cpu.compiler.kernels.blocks.dense import BlockProduct, QuantizeBlocks
from lite_targets.cpu.compiler.kernels.blocks.panels import BlockPanels
from lite_targets.cpu.compiler.kernels.contraction.block_dense import BlockLayer
from lite_targets.cpu.compiler.kernels.contraction.direct import Contraction
from lite_targets.cpu.compiler.lowering.context import Lowering
from lite_targets.cpu.compiler.lowering.dense import add_real_stage
from lite_targets.cpu.compiler.lowering.rules import (
    check_real_values,
    check_static_channels,
    register_native_rule,
)
from lite_targets.cpu.compiler.planning.buffer_assignment import LayoutRequirement


def _check_constant_weights(node: Node) -> str | None:
    """Reject parameters that are computed at run time, since they are packed when compiled."""
    for value in node.inputs[1:]:
        if not value.is_constant:
            return f"weights must be constant, but {value.name!r} is computed at run time"
    return None


def _get_panels(lowering: Lowering, node: Node) -> BlockPanels:
    """Return the packed weights of `node`, which all nodes with the same ones share."""
    assert isinstance(node.op, BlockDense | BlockGather)
    key = (node.op.bits, *node.inputs[1:4])
    if key not in lowering.packed_weights:
        tables = (value.get_real_data() for value in node.inputs[1:4])
        lowering.packed_weights[key] = BlockPanels(lowering.isa, node.op.bits, *tables)
    return lowering.packed_weights[key]


@register_native_rule(
    BlockDense, unless=(check_real_values, _check_constant_weights, check_static_channels)
)
def _lower_block_dense(lowering: Lowering, group: list[Node]) -> None:
    node = group[0]
    assert isinstance(node.op, BlockDense)
    source = lowering.require_layout(node.inputs[0], LayoutRequirement(FLOAT32)).expand_to_image()
    epilogue = lowering.build_kernel_epilogue(group)
    if not node.op.quantizes_input:
        layer = BlockLayer.from_node(node, lowering.isa)
        lowering.add_stage(Contraction(lowering.isa, layer, source, epilogue))
        return
    panels = _get_panels(lowering, node)
    lowering.add_stage(quantize := QuantizeBlocks(source, panels), is_named=False)
    views = [quantize.outputs[0], *epilogue.views]
    # With all rows on one axis, they share each pass over the weights.
    merged = [x.try_reshape((1, product(x.shape[:-1]), x.shape[-1])) for x in views]
    views = [*filter(None, merged)] if all(merged) else views
    bias = node.inputs[4].get_real_data()
    lowering.add_stage(BlockProduct(views[0], panels, bias, epilogue.replace_views(views[1:])))


@register_native_rule(BlockGather, unless=(_check_constant_weights,), takes_epilogue=False)
def _lower_block_gather(lowering: Lowering, group: list[Node]) -> None:
    indices, panels = (
        lowering.buffers.get_source_view(group[0].inputs[0]),
        _get_panels(lowering, group[0]),
    )
    add_real_stage(
        lowering, group[0], lambda outputs: gather.BlockGather(indices, panels, outputs[0])
    )
