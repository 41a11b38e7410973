"""Rules for weight-only quantization."""

from lite.dtypes import FLOAT32, UINT8
from lite.ir.extent import Extent, Shape, product
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops.weight_only import (
    BLOCK_BYTES,
    BLOCK_SIZE,
    DequantizeWeights,
    WeightOnlyLayer,
    get_dequantized_shape,
)
from lite_targets.cpu.compiler.codegen.epilogue import Epilogue
from lite_targets.cpu.compiler.kernels.contraction.direct import Contraction
from lite_targets.cpu.compiler.kernels.contraction.weight_only import (
    QuantizedWeightLayer,
    WeightDequantization,
)
from lite_targets.cpu.compiler.kernels.pointwise import make_elementwise_stage
from lite_targets.cpu.compiler.lowering.context import Lowering
from lite_targets.cpu.compiler.lowering.linear import lower_with_static_channels
from lite_targets.cpu.compiler.lowering.rewriting import Rewriter, is_kernel_operand
from lite_targets.cpu.compiler.lowering.rules import register_native_rule
from lite_targets.cpu.compiler.planning.buffer_assignment import LayoutRequirement, make_halo
from lite_targets.cpu.compiler.planning.views import Buffer, View


@register_native_rule(WeightOnlyLayer, unless=())
def _lower_weight_only_layer(lowering: Lowering, group: list[Node]) -> None:
    node, op, (x, weights, scales, bias) = group[0], group[0].op, group[0].inputs
    assert isinstance(op, WeightOnlyLayer)
    has_constant_parameters = all(value.is_constant for value in node.inputs[1:]) and weights.size
    if not (has_constant_parameters and is_kernel_operand(x) and is_kernel_operand(node.output)):
        rewriter = Rewriter(lowering)
        dequantized = rewriter.add_op(DequantizeWeights(), weights, scales)
        result = rewriter.add_op(op.get_float_layer(weights.rank), x, dequantized, bias)
        rewriter.replace_anchor(group, result)
    elif isinstance(x.shape[-1], Extent):
        groups = op.groups if weights.rank == 4 else 1
        lower_with_static_channels(lowering, group, get_dequantized_shape(weights)[-1] * groups)
    else:
        _add_layer_stage(lowering, group)


def _add_layer_stage(lowering: Lowering, group: list[Node]) -> None:
    node, isa = group[0], lowering.isa
    layer = QuantizedWeightLayer.from_node(node, isa)
    source = lowering.require_layout(
        node.inputs[0], LayoutRequirement(FLOAT32, make_halo(node, layer.window, FLOAT32))
    )
    lowering.add_stage(
        Contraction(isa, layer, source.expand_to_image(), lowering.build_kernel_epilogue(group))
    )


@register_native_rule(DequantizeWeights, unless=(), takes_epilogue=False)
def _lower_dequantize_weights(lowering: Lowering, group: list[Node]) -> None:
    """Dequantize the weights elementwise. Int4 blocks take one stage per nibble."""
    (weights, scales), result = group[0].inputs, group[0].output
    if scales.quantization or result.quantization:
        rewriter = Rewriter(lowering)
        real = rewriter.add_op(DequantizeWeights(), weights, rewriter.dequantize(scales))
        rewriter.replace_anchor(group, real)
        return
    row_count, length = scales.size, product(weights.shape[scales.rank :])
    stored_shape: Shape = (row_count, 1, length)
    result_shape = stored_shape
    if weights.dtype == UINT8:
        stored_shape, result_shape = (
            (row_count, length // BLOCK_BYTES, size) for size in (BLOCK_BYTES, BLOCK_SIZE)
        )
    source = lowering.reshape_view(weights, lowering.buffers.get_source_view(weights), stored_shape)
    scale_view = lowering.reshape_view(
        scales, lowering.buffers.get_source_view(scales), (row_count, 1, 1)
    )
    dequantized = Buffer(FLOAT32, result_shape).make_view()
    if weights.dtype == UINT8:
        operands = [
            source.slice_axis(2, 1, BLOCK_SIZE // 2),
            scale_view,
            source.slice_axis(2, 0, 1),
        ]
        for half in (0, 1):
            interleaved = dequantized.slice_axes((0, 0, half), operands[0].shape, (1, 1, 2))
            _add_dequantization_stage(
                lowering, WeightDequantization(half == 1), operands, interleaved
            )
    else:
        _add_dequantization_stage(
            lowering, WeightDequantization(), [source, scale_view], dequantized
        )
    lowering.bind_view(result, result, lowering.reshape_view(result, dequantized, result.shape))


def _add_dequantization_stage(
    lowering: Lowering, op: WeightDequantization, views: list[View], destination: View
) -> None:
    """Add a stage that applies `op` to `views` and stores the result in `destination`."""
    shape = destination.shape
    operands = {Value("", view.dtype, shape): view.broadcast_to(shape) for view in views}
    node = Node("", op, list(operands), [Value("", FLOAT32, shape)])
    lowering.add_stage(
        make_elementwise_stage(Epilogue(None, [node], operands, node.output, destination))
    )
