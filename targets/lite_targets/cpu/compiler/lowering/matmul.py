"""The rule for the matrix product of two non-constant tensors."""

from lite.ir.operator import Node
from lite.ops.linear import MatMul
from lite_targets.cpu.compiler.kernels import statistics
from lite_targets.cpu.compiler.kernels.contraction import matmul
from lite_targets.cpu.compiler.kernels.contraction.integer_matmul import IntegerMatMul
from lite_targets.cpu.compiler.lowering.context import Lowering
from lite_targets.cpu.compiler.lowering.rewriting import (
    Rewriter,
    has_kernel_operands,
    lower_dequantized,
)
from lite_targets.cpu.compiler.lowering.rules import register_native_rule
from lite_targets.cpu.compiler.planning.buffer_assignment import LayoutRequirement


@register_native_rule(MatMul, unless=())
def _lower_matmul(lowering: Lowering, group: list[Node]) -> None:
    node, op = group[0], group[0].op
    assert isinstance(op, MatMul)
    if not has_kernel_operands(node):
        if op.get_static_quantizations(node):
            rewriter = Rewriter(lowering)
            rewriter.replace_anchor(group, rewriter.add_op(op, *node.inputs))
        else:
            lower_dequantized(lowering, group)
        return
    batch_shape = node.output.shape[:-2]
    left, right = (
        lowering.require_layout(value, LayoutRequirement(value.real_dtype))
        .broadcast_to((*batch_shape, *value.shape[-2:]))
        .expand_to_image()
        for value in node.inputs
    )
    epilogue = lowering.build_kernel_epilogue(group)
    if op.is_integer(node):
        lowering.add_stage(IntegerMatMul(lowering.isa, node, left, right, epilogue))
    elif right.shape[-1] == 1 and not op.is_reproducible:
        vector = right.replace_layout(left.shape, (*right.strides[:-2], 0, right.strides[-2]))
        lowering.add_stage(statistics.MatrixVectorProduct(node, left, vector, epilogue))
    else:
        lowering.add_stage(matmul.MatMul(lowering.isa, left, right, epilogue, op.is_reproducible))
