"""The rule for the discrete Fourier transform."""

from lite.ir.extent import product
from lite.ir.operator import Node
from lite.ops.fft import Dft
from lite_targets.cpu.compiler.kernels.fourier import Fourier
from lite_targets.cpu.compiler.lowering.context import Lowering
from lite_targets.cpu.compiler.lowering.dense import add_dense_stage
from lite_targets.cpu.compiler.lowering.rewriting import has_kernel_operands, lower_dequantized
from lite_targets.cpu.compiler.lowering.rules import register_native_rule
from lite_targets.cpu.compiler.planning.views import View


@register_native_rule(Dft, unless=(), takes_epilogue=False)
def _lower_fourier(lowering: Lowering, group: list[Node]) -> None:
    node, op = group[0], group[0].op
    assert isinstance(op, Dft)
    if not has_kernel_operands(node):
        lower_dequantized(lowering, group)
        return

    def arrange_axes(view: View) -> View:
        """Return the dense `view` as `[outer, inner, n, parts]`."""
        shape, axis = view.shape, op.axis
        merged = view.try_reshape(
            (product(shape[:axis]), shape[axis], product(shape[axis + 1 : -1]), shape[-1])
        )
        assert merged
        return merged.transpose_axes((0, 2, 1, 3))

    add_dense_stage(
        lowering,
        node,
        lambda inputs, outputs: Fourier(lowering.isa, op, *map(arrange_axes, inputs + outputs)),
    )
