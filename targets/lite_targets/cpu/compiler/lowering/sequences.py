"""Rules for recurrent cells, sequence pooling and CRF decoding."""

from collections.abc import Iterator
from contextlib import contextmanager

from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops.movement import Concat, Pad, Slice
from lite.ops.recurrent import Recurrent
from lite.ops.sequences import CrfDecode, SequencePool
from lite_targets.cpu.compiler.kernels.recurrent import (
    RecurrentCell,
    get_packed_shape,
    list_gate_products,
)
from lite_targets.cpu.compiler.kernels.sequence_pooling import SequencePooling
from lite_targets.cpu.compiler.kernels.viterbi import Viterbi
from lite_targets.cpu.compiler.lowering.context import Lowering
from lite_targets.cpu.compiler.lowering.dense import require_dense_view
from lite_targets.cpu.compiler.lowering.rewriting import (
    Rewriter,
    has_kernel_operands,
    lower_dequantized,
)
from lite_targets.cpu.compiler.lowering.rules import register_native_rule
from lite_targets.cpu.compiler.planning.buffer_assignment import LayoutRequirement
from lite_targets.cpu.compiler.planning.views import Buffer, View


def _require_unquantized(lowering: Lowering, value: Value) -> View:
    """Return a view of `value` in its real dtype, adding a dequantizing copy if necessary."""
    return lowering.require_layout(value, LayoutRequirement(value.real_dtype))


@contextmanager
def _allocate_unquantized_outputs(lowering: Lowering, node: Node) -> Iterator[list[View]]:
    """Yield dense, unquantized views for the outputs of `node`.

    On exit, each view that is a temporary buffer is copied to the output's destination view.
    """
    destinations = [lowering.buffers.get_destination_view(value) for value in node.outputs]
    views = [
        destination
        if LayoutRequirement(value.real_dtype).is_satisfied_by(destination)
        and not destination.buffer.halo
        else Buffer(value.real_dtype, value.shape).make_view()
        for value, destination in zip(node.outputs, destinations, strict=True)
    ]
    yield views
    for value, view, destination in zip(node.outputs, views, destinations, strict=True):
        if view is not destination:
            lowering.add_copy(value, view, value, destination, is_named=False)
        lowering.buffers.views[value] = destination


@register_native_rule(Recurrent, unless=(), takes_epilogue=False)
def _lower_recurrent(lowering: Lowering, group: list[Node]) -> None:
    node, op = group[0], group[0].op
    assert isinstance(op, Recurrent)
    if not has_kernel_operands(node) or node.inputs[1].quantization:
        lower_dequantized(lowering, group)
        return
    weights = {
        gates: _pack_recurrent_weights(lowering, op, node.inputs[1], gates)
        for gates in list_gate_products(op)
    }
    vectors = require_dense_view(lowering, node.inputs[2])
    x, *other_inputs = (
        _require_unquantized(lowering, value) for value in (node.inputs[0], *node.inputs[3:])
    )
    states, bounds = (
        other_inputs[: op.state_count],
        next(iter(other_inputs[op.state_count :]), None),
    )
    with _allocate_unquantized_outputs(lowering, node) as results:
        lowering.add_stage(
            RecurrentCell(lowering.isa, node, x, weights, vectors, bounds, states, results)
        )


def _pack_recurrent_weights(lowering: Lowering, op: Recurrent, weights: Value, gates: str) -> View:
    """Return the zero-padded `weights` of `gates`. Unless constant, they are packed by stages."""
    rewriter, units = Rewriter(lowering, folds_constants=True), weights.evaluate_shape({})[1]
    panel_count, depth, column_count = get_packed_shape(lowering.isa, units, len(gates))
    blocks = [
        rewriter.add_op(Slice((op.order.index(gate) * units, 0), (units, units), (1, 1)), weights)
        for gate in gates
    ]
    padding = Pad((0, 0), (panel_count * column_count - len(gates) * units, depth - units))
    matrix = rewriter.add_op(padding, rewriter.add_op(Concat(0), *blocks))
    packed = rewriter.transpose(
        rewriter.reshape(matrix, (panel_count, column_count, depth)), 0, 2, 1
    )
    rewriter.lower_nodes([packed])
    return require_dense_view(lowering, packed)


@register_native_rule(SequencePool, CrfDecode, unless=(), takes_epilogue=False)
def _lower_sequence_scan(lowering: Lowering, group: list[Node]) -> None:
    node = group[0]
    if not has_kernel_operands(node):
        lower_dequantized(lowering, group)
        return
    inputs = [_require_unquantized(lowering, value) for value in node.inputs]
    kernel = SequencePooling if isinstance(node.op, SequencePool) else Viterbi
    with _allocate_unquantized_outputs(lowering, node) as results:
        lowering.add_stage(kernel(node, *inputs, *results))
