"""An LSTM with a projection or layer normalization, as a loop over elementary operators."""

from collections.abc import Sequence
from typing import NamedTuple

from lite.ir.operator import Operator
from lite.ir.value import Value
from lite.ops.elementwise import Clip, Sigmoid
from lite.ops.linear import Dense
from lite.ops.movement import Gather
from lite_converter.building.builder import Builder
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.expressions import Expression, build_normalization
from lite_converter.frontends.common.loops import LoopBody, add_loop

_NORMALIZATION_EPSILON = 1e-8


class LstmCell(NamedTuple):
    """The parameters of a cell. Gates are in the order input, forget, cell, output."""

    recurrent_weights: Value
    bias: Value
    peepholes: Sequence[Value | None]
    """For each gate, the vector that multiplies the cell state."""
    gains: Sequence[Value | None]
    """For each gate, the coefficients of its layer normalization."""
    is_coupled: bool
    """Whether the input gate is 1 minus the forget gate."""
    activation: Operator
    cell_limit: float
    projection: tuple[Value, Value | None] | None
    """The weights and the bias that map the cell's output to the next hidden state."""
    projection_limit: float

    def build_step(self, b: Builder, x: Value, hidden: Value, cell: Value) -> list[Value]:
        """Return the next `hidden` and `cell` states, for the projected input `x` without bias."""
        zeros = tensor_ops.build_zero_bias(b, self.recurrent_weights)
        sums = Expression(b, b.add_op(Dense(), hidden, self.recurrent_weights, zeros)) + x
        sizes = [self.bias.shape[0] // 4] * 4
        terms = tensor_ops.build_split(b, sums.value, 1, sizes)
        biases = tensor_ops.build_split(b, self.bias, 0, sizes)

        def build_gate(index: int, state: Expression, activation: Operator) -> Expression:
            total = Expression(b, terms[index])
            if peephole := self.peepholes[index]:
                total += state * peephole
            if gain := self.gains[index]:
                normalized = build_normalization(b, total.value, [1], _NORMALIZATION_EPSILON)
                total = Expression(b, normalized) * gain
            return (total + biases[index]).apply_op(activation)

        state = Expression(b, cell)
        forget_gate = build_gate(1, state, Sigmoid())
        input_gate = 1.0 - forget_gate if self.is_coupled else build_gate(0, state, Sigmoid())
        state = state * forget_gate + input_gate * build_gate(2, state, self.activation)
        state = state.apply_op(Clip(-self.cell_limit, self.cell_limit))
        output = (build_gate(3, state, Sigmoid()) * state.apply_op(self.activation)).value
        if self.projection:
            weights, bias = self.projection
            layer = Dense(-self.projection_limit, self.projection_limit)
            output = b.add_op(
                layer, output, weights, bias or tensor_ops.build_zero_bias(b, weights)
            )
        return [output, state.value]

    def build_sequence(
        self, b: Builder, projected: Value, states: Sequence[Value], reverse: bool
    ) -> list[Value]:
        """Return the hidden state after each step of `projected`, and the final `states`."""
        steps = b.transpose(projected, (1, 0, 2))
        steps = tensor_ops.build_flip(b, steps, 0) if reverse else steps

        def lower_body(inner: Builder, iteration: Value, state: list[Value]) -> LoopBody:
            state = self.build_step(inner, inner.add_op(Gather(), steps, iteration), *state)
            return LoopBody(inner.add_constant(True), state, [inner.expand_to_rank(state[0], 3)])

        trip_count = b.reshape(b.add_dim_vector(steps.shape[:1]), ())
        states, (outputs,) = add_loop(
            b, trip_count, b.add_constant(True), states, lower_body, False
        )
        outputs = tensor_ops.build_flip(b, outputs, 0) if reverse else outputs
        return [b.transpose(outputs, (1, 0, 2)), *states]
