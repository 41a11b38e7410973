"""Recurrent cells: RNN, GRU and LSTM.

The input projections are computed beforehand, so a time step multiplies the hidden state by the
recurrent weights and then evaluates the cell's update formula. The weights are packed in panels of
output columns. The loop nest is groups of sequences, time steps, tiles of the sequences that are
still active, panels, hidden units.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from lite.dtypes import FLOAT32, INT32
from lite.ir.extent import round_up
from lite.ir.operator import Node
from lite.ops.recurrent import Gru, Recurrent
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg, emit_max, emit_min
from lite_targets.cpu.compiler.isa import Isa
from lite_targets.cpu.compiler.kernels.sequences import (
    SequenceSpan,
    SequenceStage,
    emit_chunk_loop,
    get_matrix_row,
)
from lite_targets.cpu.compiler.kernels.stage import StageCall
from lite_targets.cpu.compiler.planning.views import Buffer, View

# Sequences are processed in groups of this size, so that their scratch memory stays in cache.
_GROUP_SEQUENCES = 16
# The product is bound by weight loads, so each load is shared by this many sequences.
_TILE_SEQUENCES = 4
# A tile with fewer accumulators processes several panels at once, to hide multiply latency.
_MIN_ACCUMULATORS = 12


def list_gate_products(op: Recurrent) -> list[str]:
    """Return the gates of each product that a time step of `op` computes, in order."""
    return ["ru", "c"] if isinstance(op, Gru) and op.resets_first else [op.gate_names]


def get_packed_shape(isa: Isa, hidden_size: int, gate_count: int) -> tuple[int, int, int]:
    """Return the panels, units and columns per panel of the packed weights of a product."""
    total_vectors = -(-gate_count * hidden_size // isa.lanes)
    panel_count = -(-total_vectors // _get_max_panel_vectors(isa))
    depth = round_up(hidden_size, isa.select_float_dot().depth)
    return panel_count, depth, -(-total_vectors // panel_count) * isa.lanes


def _get_max_panel_vectors(isa: Isa) -> int:
    source_registers = _TILE_SEQUENCES if isa.select_float_dot().has_resident_sources else 1
    return (isa.register_count - source_registers) // (_TILE_SEQUENCES + 1)


class RecurrentCell(SequenceStage):
    """A recurrence over the input projections `x`. `results` are the output and the final states.

    `weights` has a dense view of `get_packed_shape` for each of `list_gate_products`.

    Each sequence has a scratch row that contains its states, a GRU's hidden state after the reset
    gate, and the recurrent projection of each gate.
    """

    name = "recurrent"

    def __init__(
        self,
        isa: Isa,
        node: Node,
        x: View,
        weights: Mapping[str, View],
        cell_vectors: View,
        bounds: View | None,
        initial_states: Sequence[View],
        results: Sequence[View],
    ) -> None:
        assert isinstance(node.op, Recurrent)
        self.op, self.dot = node.op, isa.select_float_dot()
        self.weights, self.cell_vectors = weights, cell_vectors
        self.hidden_size = self.work_per_element = node.inputs[1].evaluate_shape({})[1]
        self.y, *self.final_states = results
        batch_size = self.final_states[0].shape[0]
        pitch = 4 * round_up(self.hidden_size, 16)
        self.initial_states = [
            view.broadcast_to((batch_size, self.hidden_size)) for view in initial_states
        ]
        *self.state_offsets, self.reset_offset, self.gates_offset = range(
            0, (len(initial_states) + 2) * pitch, pitch
        )
        panel_bytes = 4 * _get_max_panel_vectors(isa) * isa.lanes
        size = self.gates_offset + len(self.op.order) * pitch + panel_bytes
        self.scratch_rows = Buffer(FLOAT32, (batch_size, size // 4)).make_view()
        self.active_indices = Buffer(INT32, (batch_size, 1)).make_view()
        """The indices of each group's active sequences, stored from the group's first row."""
        operands = [*weights.values(), cell_vectors, *self.initial_states]
        super().__init__(
            node, x, bounds, [self.scratch_rows, self.active_indices, *operands, *results]
        )

    def emit_body(self, call: StageCall) -> None:
        emitter, (begin, end) = call.emitter, self.emit_batch_range(call)
        for group_begin in emitter.emit_loop(begin, end, _GROUP_SEQUENCES):
            group_end = emit_min(group_begin + _GROUP_SEQUENCES, end)
            max_length = [emitter.make_index(0)]
            for sequence_index in emitter.emit_loop(group_begin, group_end, 1, max_length):
                span = self.load_span(call, sequence_index)
                self._initialize_states(span)
                max_length[0] = emit_max(max_length[0], span.length)
            for iteration in emitter.emit_loop(0, max_length[0]):
                active_count = self._list_active_sequences(call, group_begin, group_end, iteration)
                self._emit_time_step(call, group_begin, active_count, iteration)
            for sequence_index in emitter.emit_loop(group_begin, group_end):
                span = self.load_span(call, sequence_index)
                states = self._get_state_pointers(span)
                self._copy_states(call, states, [*map(span.get_sequence_row, self.final_states)])
                self.clear_padding(span, self.y)

    def _get_state_pointers(self, span: SequenceSpan) -> list[Pointer]:
        return [span.get_sequence_row(self.scratch_rows) + offset for offset in self.state_offsets]

    def _initialize_states(self, span: SequenceSpan) -> None:
        """Copy the initial states of `span`, and zero the padding that the dot product reads."""
        if padding := -self.hidden_size % self.dot.depth:
            zeros = span.call.emitter.make_literal(0, FLOAT32, padding)
            for offset in (self.state_offsets[0], self.reset_offset):
                state = span.get_sequence_row(self.scratch_rows) + offset
                (state + 4 * self.hidden_size).store(zeros)
        self._copy_states(
            span.call,
            [*map(span.get_sequence_row, self.initial_states)],
            self._get_state_pointers(span),
        )

    def _copy_states(
        self, call: StageCall, sources: list[Pointer], destinations: list[Pointer]
    ) -> None:
        for offset, lane_count in emit_chunk_loop(call, self.hidden_size):
            for source, destination in zip(sources, destinations, strict=True):
                (destination + offset).store((source + offset).load(FLOAT32, lane_count))

    def _list_active_sequences(self, call: StageCall, begin: Reg, end: Reg, iteration: Reg) -> Reg:
        """List the sequences in [`begin`, `end`) active at `iteration`; return their count."""
        count = [call.emitter.make_index(0)]
        for sequence_index in call.emitter.emit_loop(begin, end, 1, count):
            entry = get_matrix_row(call, self.active_indices, begin + count[0])
            entry.store(sequence_index.astype(INT32))
            count[0] += (iteration < self.load_span(call, sequence_index).length).select(1, 0)
        return count[0]

    def _emit_time_step(
        self, call: StageCall, group_begin: Reg, active_count: Reg, iteration: Reg
    ) -> None:
        """Emit time step `iteration` for the `active_count` sequences listed from `group_begin`."""
        op, emitter = self.op, call.emitter

        def load_sequence_index(index: Index) -> Reg:
            entry = get_matrix_row(call, self.active_indices, group_begin + index)
            return entry.load(INT32).astype(emitter.index_dtype)

        def multiply_gates(gates: str, source_offset: int) -> None:
            """Multiply each scratch row's state at `source_offset` by the weights of `gates`."""
            result_offset = self.gates_offset + 4 * self.hidden_size * op.gate_names.index(gates[0])
            max_sequences = (
                min(self.batch_size, _TILE_SEQUENCES)
                if isinstance(self.batch_size, int)
                else _TILE_SEQUENCES
            )
            for start, size in emitter.emit_tile_loop(active_count, max_sequences):
                rows = [
                    get_matrix_row(call, self.scratch_rows, load_sequence_index(start + i))
                    for i in range(size)
                ]
                self._emit_product(
                    call,
                    gates,
                    [row + source_offset for row in rows],
                    [row + result_offset for row in rows],
                )

        def emit_unit_loop(emit_chunk: Callable[[SequenceSpan, Index, Index, int], None]) -> None:
            """Call `emit_chunk` for each chunk of hidden units of each active sequence."""
            for index in emitter.emit_loop(0, active_count):
                span = self.load_span(call, load_sequence_index(index))
                step = span.length - 1 - iteration if op.reverse else iteration
                for offset, lane_count in emit_chunk_loop(call, self.hidden_size):
                    emit_chunk(span, step, offset, lane_count)

        first_gates, *gates_after_reset = self.weights
        multiply_gates(first_gates, self.state_offsets[0])
        for gates in gates_after_reset:
            emit_unit_loop(self._apply_reset_gate)
            multiply_gates(gates, self.reset_offset)
        emit_unit_loop(self._update_states)

    def _load_rows(self, start: Pointer, count: int, lane_count: int) -> list[Reg]:
        """Load a chunk from each of `count` consecutive rows of `hidden_size` floats at `start`."""
        return [
            (start + 4 * self.hidden_size * row).load(FLOAT32, lane_count) for row in range(count)
        ]

    def _load_gates(
        self, span: SequenceSpan, step: Index, offset: Index, lane_count: int
    ) -> list[dict[str, Reg]]:
        """Return a chunk of the input projections and of the recurrent projections, by gate."""
        starts = (
            span.get_step_pointer(self.x, step) + offset,
            span.get_sequence_row(self.scratch_rows) + self.gates_offset + offset,
        )
        return [
            dict(zip(order, self._load_rows(start, len(order), lane_count), strict=True))
            for order, start in zip((self.op.order, self.op.gate_names), starts, strict=True)
        ]

    def _apply_reset_gate(
        self, span: SequenceSpan, step: Index, offset: Index, lane_count: int
    ) -> None:
        """Store a chunk of a GRU's hidden state multiplied by its reset gate."""
        assert isinstance(self.op, Gru)
        scratch = span.get_sequence_row(self.scratch_rows) + offset
        x, recurrent = self._load_gates(span, step, offset, lane_count)
        hidden = (scratch + self.state_offsets[0]).load(FLOAT32, lane_count)
        (scratch + self.reset_offset).store(
            self.op.apply_reset_gate(span.call.emitter.isa, x, recurrent, hidden)
        )

    def _update_states(
        self, span: SequenceSpan, step: Index, offset: Index, lane_count: int
    ) -> None:
        """Update a chunk of the states, and store the hidden state as the output of `step`."""
        emitter = span.call.emitter
        x, recurrent = self._load_gates(span, step, offset, lane_count)
        vectors = self._load_rows(
            get_matrix_row(span.call, self.cell_vectors, 0) + offset,
            self.op.vector_count,
            lane_count,
        )
        states = [state + offset for state in self._get_state_pointers(span)]
        next_states = self.op.update_states(
            emitter.isa,
            x,
            recurrent,
            vectors,
            [state.load(FLOAT32, lane_count) for state in states],
        )
        (span.get_step_pointer(self.y, step) + offset).store(next_states[0])
        for state, value in zip(states, next_states, strict=True):
            state.store(value)

    def _emit_product(
        self, call: StageCall, gates: str, sources: list[Pointer], results: list[Pointer]
    ) -> None:
        """Multiply the vectors at `sources` by the weights of `gates`; store them at `results`.

        The summation order is the same in every tile, so results do not depend on the batch.
        """
        emitter, dot, lanes = call.emitter, self.dot, self.dot.isa.lanes
        panel_count, depth, column_count = get_packed_shape(
            emitter.isa, self.hidden_size, len(gates)
        )
        vector_count, unit_bytes = column_count // lanes, 4 * column_count
        panel_size = vector_count * len(sources)
        max_panels = max(_MIN_ACCUMULATORS // panel_size, 1)
        for panel, count in emitter.emit_tile_loop(panel_count, max_panels):
            weights = call.get_row_pointer(self.weights[gates], panel)
            accumulators = [emitter.make_literal(0, FLOAT32, lanes)] * (count * panel_size)
            for unit in emitter.emit_loop(0, depth, dot.depth, accumulators):
                row = weights.add_offset(unit, unit_bytes)
                operands = [source.add_offset(unit, 4) for source in sources]
                for index in range(count):
                    panel_slice = slice(index * panel_size, (index + 1) * panel_size)
                    totals = accumulators[panel_slice]
                    dot.multiply_tile(operands, row + index * depth * unit_bytes, totals, dot.depth)
                    accumulators[panel_slice] = totals
            positions = np.ndindex(count, len(sources), vector_count)
            for (index, source, vector), accumulator in zip(positions, accumulators, strict=True):
                start = results[source].add_offset(panel + index, 4 * vector_count * lanes)
                (start + 4 * vector * lanes).store(accumulator)
