"""Base class of kernels that iterate over the time steps of sequences.

A batch is either padded, `[batch, steps, channels]` with an optional length per sequence, or
packed, `[rows, channels]` with `batch + 1` offsets. Threads partition the sequences. The loop nest
is sequences, time steps, chunks of channels, in an order that each kernel chooses.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from lite.dtypes import INT32
from lite.ir.extent import Dim, product
from lite.ir.operator import Node
from lite_targets.cpu.compiler.codegen.epilogue import Epilogue
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg
from lite_targets.cpu.compiler.kernels.stage import Stage, StageCall
from lite_targets.cpu.compiler.planning.views import View


@dataclass(frozen=True)
class SequenceSpan:
    """Sequence `index` of the batch, which has `length` time steps from row `start`."""

    call: StageCall
    index: Index
    start: Index
    length: Any

    def get_step_pointer(self, view: View, step: Index) -> Pointer:
        """Return the address of time `step` in `view`, which has the layout of the batch."""
        image = view.expand_to_image()
        pitch = self.call.emitter.load_dim(image.strides[-2])
        return self.call.get_row_pointer(image, self.index).add_offset(self.start + step, pitch)

    def get_sequence_row(self, view: View) -> Pointer:
        """Return the address of this sequence's row in `view`, which has one per sequence."""
        return get_matrix_row(self.call, view, self.index)


class SequenceStage(Stage):
    """A stage that reads the batch `x` and its `bounds`, and also accesses `other_views`."""

    def __init__(
        self, node: Node, x: View, bounds: View | None, other_views: Sequence[View]
    ) -> None:
        self.x, self.bounds, self.is_padded = x, bounds, len(x.shape) == 3
        self.batch_size = x.shape[0] if self.is_padded or not bounds else bounds.shape[0] - 1
        self._accessed_views = [
            view.expand_to_image() for view in (x, *filter(None, [bounds]), *other_views)
        ]
        self._error_message = (
            f"{node}: the lengths must be within 0..{x.shape[-2]}, the number of time steps"
            if self.is_padded
            else f"{node}: the offsets must rise from 0 to {x.shape[-2]}, the number of rows"
        )
        # With a one-row destination, the driver calls each thread once, with a work range.
        destination = other_views[0].replace_layout((1, 1, 1), (0, 0, 0))
        super().__init__(Epilogue(None, [], {}, node.output, destination))

    @property
    def input_views(self) -> list[View]:
        return self._accessed_views

    @property
    def work(self) -> Dim:
        """The parallelizable work, which is zero for a single sequence."""
        return 0 if self.batch_size == 1 else product(self.x.shape) * round(self.work_per_element)

    def emit_batch_range(self, call: StageCall) -> tuple[Reg, Reg]:
        """Return the begin and end of the sequence indices that `call` computes."""
        return call.emit_work_range(call.emitter.load_dim(self.batch_size))

    def emit_sequence_loop(self, call: StageCall) -> Iterator[SequenceSpan]:
        """Loop over the sequences that `call` computes."""
        return (
            self.load_span(call, index)
            for index in call.emitter.emit_loop(*self.emit_batch_range(call))
        )

    def load_span(self, call: StageCall, index: Index) -> SequenceSpan:
        """Load the bounds of sequence `index`. Invalid bounds record an error and give length 0."""
        emitter = call.emitter
        row_count = emitter.load_dim(self.x.shape[-2])
        if self.bounds is None:
            return SequenceSpan(call, index, 0, row_count)
        entry = call.get_row_pointer(self.bounds.expand_to_image(), 0).add_offset(
            index, INT32.itemsize
        )
        start = emitter.make_index(0)
        end = entry.load(INT32).astype(emitter.index_dtype)
        if not self.is_padded:
            start = end
            end = (entry + INT32.itemsize).load(INT32).astype(emitter.index_dtype)
        is_invalid = (start < 0) | (end < start) | (end > row_count)
        if not self.is_padded:
            is_first = emitter.make_index(index) < 1
            is_last = emitter.make_index(index) >= emitter.load_dim(self.batch_size - 1)
            is_invalid |= (is_first & (start > 0)) | (is_last & (end < row_count))
        call.emit_error_check(is_invalid, self._error_message)
        return SequenceSpan(
            call, index, is_invalid.select(0, start), is_invalid.select(0, end - start)
        )

    def clear_padding(self, span: SequenceSpan, view: View) -> None:
        """Zero the time steps of `view` after the end of `span`, if the batch is padded."""
        if not (self.is_padded and self.bounds):
            return
        emitter = span.call.emitter
        for step in emitter.emit_loop(span.length, emitter.load_dim(view.shape[1])):
            for offset, lane_count in emit_chunk_loop(
                span.call, view.shape[2], view.dtype.itemsize
            ):
                (span.get_step_pointer(view, step) + offset).store(
                    emitter.make_literal(0, view.dtype, lane_count)
                )


def get_matrix_row(call: StageCall, matrix: View, index: Index) -> Pointer:
    """Return the address of row `index` of `matrix`."""
    image = matrix.expand_to_image()
    return call.get_row_pointer(image, 0).add_offset(
        index, call.emitter.load_dim(image.strides[-2])
    )


def emit_chunk_loop(
    call: StageCall, channels: Dim, itemsize: int = 4
) -> Iterator[tuple[Index, int]]:
    """Loop over chunks of up to two vectors of `channels`; yield byte offset and lane count."""
    emitter = call.emitter
    for start, lane_count in emitter.emit_tile_loop(
        emitter.load_dim(channels), 2 * emitter.isa.lanes
    ):
        yield start * itemsize, lane_count
