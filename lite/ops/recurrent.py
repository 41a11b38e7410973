"""Unidirectional recurrent layers. The input projections are ordinary dense layers."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from lite.dtypes import FLOAT32, Array
from lite.ir.extent import Dim, product
from lite.ir.math import NUMPY_MATH, Math
from lite.ir.meta import InferMetaContext
from lite.ir.operator import Node, Operator
from lite.ir.registry import operator
from lite.ops.elementwise import Clip, Convert, Elementwise, HardSigmoid, Sigmoid, Tanh
from lite.ops.sequences import flatten_to_rows, get_sequence_spans, infer_batch_size

ACTIVATIONS: dict[str, Elementwise] = {
    "sigmoid": Sigmoid(),
    "tanh": Tanh(),
    "relu": Clip(0.0),
    "relu6": Clip(0.0, 6.0),
    "hard_sigmoid": HardSigmoid(0.2, 0.5),
    "identity": Convert(),
}

Gates = Mapping[str, Any]


class Recurrent(Operator):
    """A cell of `H` units and `G` gates, run along each sequence of a batch.

    The inputs are the projected sequences of `G * H` channels, the recurrent weights `[G * H, H]`,
    the cell's own vectors `[V, H]`, each initial state `[batch or 1, H]`, and the bounds that
    `lite.ops.sequences` describes. Padded sequences that all have every step need no bounds.

    The outputs are the first state after every step, zero in padding, and each final state.
    `order` has a letter for each gate, in the order in which the projections and weights hold them.
    """

    gate_names: ClassVar[str]
    vector_count: ClassVar[int] = 1
    state_count: ClassVar[int] = 1

    order: str
    activations: tuple[str, ...]
    reverse: bool
    clip: float
    """The bound on the magnitude of each gate's pre-activation."""

    def update_states(
        self, m: Math, x: Gates, recurrent: Gates, vectors: Sequence[Any], states: Sequence[Any]
    ) -> list[Any]:
        """Return the next `states`, from each gate's projection `x` and `recurrent` product."""
        raise NotImplementedError

    def apply_activation(self, m: Math, activation_index: int, x: Any) -> Any:
        """Clip `x`, and apply the activation with `activation_index`."""
        return ACTIVATIONS[self.activations[activation_index]].evaluate_expression(
            m, m.clip(x, -self.clip, self.clip)
        )

    def compute_recurrence(self, x: Gates, weights: Array, hidden: Array) -> Gates:
        """Return each gate's product of `hidden` and the recurrent `weights`."""
        return self.split_gates(hidden @ weights.T)

    def split_gates(self, concatenated: Array) -> dict[str, Array]:
        """Split the last axis of `concatenated` into one array per gate, by name."""
        size = concatenated.shape[-1] // len(self.order)
        return {
            gate: concatenated[..., i * size : (i + 1) * size] for i, gate in enumerate(self.order)
        }

    def infer_meta(self, ctx: InferMetaContext) -> None:
        x, weights, vectors, *states = ctx.inputs(0, 3 + self.state_count)
        batch = infer_batch_size(ctx, x, *ctx.inputs(3 + self.state_count))
        ctx.common_dtype([x, weights, vectors, *states])
        self._check_attributes(ctx)
        units = weights.shape[-1] if weights.rank == 2 else 0
        ctx.require(isinstance(units, int) and units, "the weights must be a matrix of fixed size")
        width = len(self.order) * units
        ctx.require(
            weights.shape[0] == width and vectors.shape == (self.vector_count, units),
            f"{units} units need {width} rows of weights and {self.vector_count} vectors",
        )
        ctx.require(x.shape[-1] == width, f"{units} units need projections of {width}")
        ctx.output(0).share_meta(x, (*x.shape[:-1], units))
        for index, state in enumerate(states, 1):
            ctx.require(state.shape[1:] == (units,), f"a state must be [batch, {units}]")
            if state.shape[0] != 1:
                ctx.same(batch, state.shape[0], "the numbers of sequences and of states")
            ctx.output(index).shape = (batch, units)

    def _check_attributes(self, ctx: InferMetaContext) -> None:
        ctx.require(
            sorted(self.order) == sorted(self.gate_names),
            f"order must be a permutation of {self.gate_names!r}, got {self.order!r}",
        )
        count = len(type(self).activations)
        ctx.require(
            len(self.activations) == count and set(self.activations) <= set(ACTIVATIONS),
            f"expected {count} activations from {list(ACTIVATIONS)}, got {self.activations}",
        )
        ctx.require(self.clip > 0, f"clip must be positive, got {self.clip}")

    def compute(self, x: Array, weights: Array, vectors: Array, *rest: Array) -> tuple[Array, ...]:
        starts, lengths = get_sequence_spans(x, *rest[self.state_count :])
        rows, units = flatten_to_rows(x), weights.shape[1]
        states = [np.broadcast_to(s, (len(starts), units)).copy() for s in rest[: self.state_count]]
        results = np.zeros((len(rows), units), FLOAT32)
        for step in range(lengths.max(initial=0)):
            active = np.flatnonzero(lengths > step)
            row_indices = starts[active] + (lengths[active] - 1 - step if self.reverse else step)
            gates, old_states = (
                self.split_gates(rows[row_indices]),
                [state[active] for state in states],
            )
            recurrent = self.compute_recurrence(gates, weights, old_states[0])
            new_states = self.update_states(NUMPY_MATH, gates, recurrent, list(vectors), old_states)
            results[row_indices] = new_states[0]
            for state, new in zip(states, new_states, strict=True):
                state[active] = new
        return results.reshape(*x.shape[:-1], units), *states

    def count_macs(self, node: Node) -> Dim:
        return product(node.inputs[0].shape[:-1]) * node.inputs[1].size


@operator("rnn", inputs=(4, 5))
class Rnn(Recurrent):
    """An Elman cell. Its one vector is the bias."""

    gate_names = "h"

    order: str = "h"
    activations: tuple[str, ...] = ("tanh",)
    reverse: bool = False
    clip: float = math.inf

    def update_states(
        self, m: Math, x: Gates, recurrent: Gates, vectors: Sequence[Any], states: Sequence[Any]
    ) -> list[Any]:
        return [self.apply_activation(m, 0, x["h"] + recurrent["h"] + vectors[0])]


@operator("gru", inputs=(4, 5))
class Gru(Recurrent):
    """Gates `r`eset, `u`pdate and `c`andidate. Its one vector is the recurrent bias of `c`."""

    gate_names = "ruc"

    order: str = "ruc"
    activations: tuple[str, ...] = ("sigmoid", "tanh")
    reverse: bool = False
    clip: float = math.inf
    resets_first: bool = False
    """Whether `r` scales the state before the weights of `c` do, rather than after."""
    update_keeps: bool = True
    """Whether `u` weights the old state, rather than the candidate."""

    def apply_reset_gate(self, m: Math, x: Gates, recurrent: Gates, value: Any) -> Any:
        """Return `value` multiplied by the reset gate."""
        return self.apply_activation(m, 0, x["r"] + recurrent["r"]) * value

    def compute_recurrence(self, x: Gates, weights: Array, hidden: Array) -> Gates:
        if not self.resets_first:
            return super().compute_recurrence(x, weights, hidden)
        columns = self.split_gates(weights.T)
        recurrent = {gate: hidden @ columns[gate] for gate in "ru"}
        return {
            **recurrent,
            "c": self.apply_reset_gate(NUMPY_MATH, x, recurrent, hidden) @ columns["c"],
        }

    def update_states(
        self, m: Math, x: Gates, recurrent: Gates, vectors: Sequence[Any], states: Sequence[Any]
    ) -> list[Any]:
        recurrent_term = recurrent["c"] + vectors[0]
        recurrent_term = (
            recurrent_term
            if self.resets_first
            else self.apply_reset_gate(m, x, recurrent, recurrent_term)
        )
        candidate = self.apply_activation(m, 1, x["c"] + recurrent_term)
        update_gate = self.apply_activation(m, 0, x["u"] + recurrent["u"])
        gated, complement = (states[0], candidate) if self.update_keeps else (candidate, states[0])
        return [update_gate * gated + (1.0 - update_gate) * complement]


@operator("lstm", inputs=(5, 6))
class Lstm(Recurrent):
    """Gates `i`nput, `f`orget, `c`andidate and `o`utput; the states are the output and the cell.

    Its vectors are the peepholes of `i`, `f` and `o`. The activations are those of these three
    gates, of the candidate, and of the cell on its way out.
    """

    gate_names = "ifco"
    vector_count, state_count = 3, 2

    order: str = "ifco"
    activations: tuple[str, ...] = ("sigmoid", "tanh", "tanh")
    reverse: bool = False
    clip: float = math.inf
    cell_clip: float = math.inf

    def infer_meta(self, ctx: InferMetaContext) -> None:
        ctx.require(self.cell_clip > 0, f"cell_clip must be positive, got {self.cell_clip}")
        super().infer_meta(ctx)

    def update_states(
        self, m: Math, x: Gates, recurrent: Gates, vectors: Sequence[Any], states: Sequence[Any]
    ) -> list[Any]:
        def compute_gate(gate_name: str, cell: Any) -> Any:
            peephole = vectors["ifo".index(gate_name)]
            return self.apply_activation(
                m, 0, x[gate_name] + recurrent[gate_name] + peephole * cell
            )

        old_cell = states[1]
        cell = compute_gate("f", old_cell) * old_cell + compute_gate(
            "i", old_cell
        ) * self.apply_activation(m, 1, x["c"] + recurrent["c"])
        cell = m.clip(cell, -self.cell_clip, self.cell_clip)
        return [
            compute_gate("o", cell) * ACTIVATIONS[self.activations[2]].evaluate_expression(m, cell),
            cell,
        ]
