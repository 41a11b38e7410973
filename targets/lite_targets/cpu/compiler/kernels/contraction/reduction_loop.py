"""The innermost loop of a contraction, over one contiguous segment of the source.

Weights are packed in the order of their loads: by panel, segment, part, vector and lane, with zeros
past the end of a segment. The loop body is unrolled to at least `Isa.min_loop_length` dot products,
and the remaining parts follow as straight-line code. A software-pipelined dot product carries its
preloaded operands between iterations.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lite.dtypes import Array, DType
from lite.ir.extent import round_up
from lite.system.memory import ALIGNMENT
from lite_targets.cpu.compiler.codegen.values import EmitterProtocol, Index, Pointer, Reg
from lite_targets.cpu.compiler.isa import Dot
from lite_targets.cpu.compiler.kernels.contraction.panel import Panel
from lite_targets.cpu.compiler.kernels.stage import add_weight_table

_MAX_PREFETCH_PASSES = 64  # With more passes, the cache misses of the first are negligible.


class Prefetcher(NamedTuple):
    """Prefetches the next weight panel, a fraction in each of `pass_count` passes over this one."""

    start: Pointer
    pass_count: int

    @staticmethod
    def from_pass(
        weights: Pointer, size: int, pass_index: Index, pass_count: int
    ) -> Prefetcher | None:
        """Return the prefetcher of pass `pass_index` over `size` bytes of `weights`, if useful."""
        if not weights.emit.isa.has_prefetch or not 1 < pass_count <= _MAX_PREFETCH_PASSES:
            return None
        return Prefetcher((weights + size).add_offset(pass_index, size // pass_count), pass_count)

    def advance_by(self, count: Index, size: int) -> Prefetcher:
        """Return the prefetcher for the point where the pass has read `count * size` bytes."""
        return Prefetcher(
            self.start.add_offset(count, -(-size // self.pass_count)), self.pass_count
        )

    def emit_prefetches(self, count: Index, size: int) -> None:
        """Emit the prefetches for iteration `count` of a loop that reads `size` bytes in each."""
        start = self.advance_by(count, size).start
        for offset in range(0, -(-size // self.pass_count), ALIGNMENT):
            (start + offset).prefetch()


class ReductionLoop:
    """The loop over a segment of `length` elements, with one output channel per lane."""

    def __init__(self, dot: Dot, length: int) -> None:
        self.dot, self.length = dot, length
        starts = np.arange(0, length, dot.depth)
        elements = (starts[:, None, None] + dot.get_part_indices()).reshape(-1, dot.width)
        self._part_elements = elements[elements[:, 0] < length]
        self.part_count = len(self._part_elements)

    def count_weight_bytes(self, vector_count: int) -> int:
        """Return the size of one segment's packed weights for a panel of `vector_count` vectors."""
        return self.part_count * vector_count * self.dot.weight_bytes

    def select_segments(self, weights: Array, starts: Array, panel: Panel, dtype: DType) -> Array:
        """Return `panel` of `weights` at each of `starts`: `[start, lane, segment, element]`."""
        lanes, segment_count = panel.get_weight_lanes(), weights[0].size // self.length
        length = round_up(self.length, self.dot.depth)
        selected = weights.take(starts[:, None] + lanes.channel, axis=0, mode="clip")
        selected[:, ~lanes.live] = 0
        encoded = panel.encode_weights(selected).reshape(len(starts), len(lanes), segment_count, -1)
        if length == self.length:
            return encoded.astype(dtype, copy=False)
        padded = np.zeros((len(starts), len(lanes), segment_count, length), dtype)
        padded[..., : self.length] = encoded
        return padded

    def pack_weights(self, weights: Array, starts: Array, panel: Panel) -> Array:
        """Pack `weights` for the `panel` at each channel in `starts`, as `emit_loop` reads them."""
        dot = self.dot
        padded = self.select_segments(weights, starts, panel, dot.weight_dtype)
        shape = (len(starts), -1, dot.isa.lanes, padded.shape[2] * self.part_count, dot.width)
        if not np.array_equal(self._part_elements.ravel(), np.arange(padded.shape[-1])):
            padded = padded.take(self._part_elements, axis=-1)
        return dot.pack_weights(padded.reshape(shape).transpose(0, 3, 1, 2, 4))

    def add_weights(
        self, emitter: EmitterProtocol, weights: Array, starts: Array, panel: Panel, index: Index
    ) -> Pointer:
        """Add the packed `weights` to the constant pool; return the address of panel `index`."""
        return add_weight_table(emitter, self.pack_weights(weights, starts, panel), index)

    def emit_loop(
        self,
        panel: Panel,
        sources: list[Pointer],
        weights: Pointer,
        accumulators: list[Reg],
        is_unrolled: bool,
        prefetcher: Prefetcher | None,
    ) -> None:
        """Add the products of `weights` and the segment at each of `sources` to `accumulators`."""
        emitter, dot = weights.emit, self.dot
        sources = (sources * 2)[: panel.count_sources(len(sources))]
        parts_per_step = dot.depth // dot.width
        step_count = -(-dot.isa.min_loop_length // (len(accumulators) * parts_per_step))
        iteration_parts = step_count * parts_per_step
        source_bytes = step_count * dot.step_bytes
        iteration_count = 0 if is_unrolled else self.part_count // iteration_parts
        iteration_bytes = iteration_parts * panel.vector_count * dot.weight_bytes
        state = accumulators + dot.emit_prologue(sources, weights, panel.vector_count)
        for iteration in emitter.emit_loop(0, iteration_count, 1, state):
            if prefetcher:
                prefetcher.emit_prefetches(iteration, iteration_bytes)
            advanced = advance_pointers(sources, iteration * source_bytes)
            totals = state[: len(accumulators)]
            preloaded = state[len(accumulators) :]
            preloaded = panel.multiply_tile(
                advanced,
                weights.add_offset(iteration, iteration_bytes),
                totals,
                iteration_parts,
                preloaded,
            )
            state[:] = totals + preloaded
        advanced = advance_pointers(sources, iteration_count * source_bytes)
        remaining_weights = weights + iteration_count * iteration_bytes
        accumulators[:], preloaded = state[: len(accumulators)], state[len(accumulators) :]
        panel.multiply_tile(
            advanced,
            remaining_weights,
            accumulators,
            self.part_count - iteration_count * iteration_parts,
            preloaded,
        )


def advance_pointers(pointers: list[Pointer], offset: Index) -> list[Pointer]:
    """Return `pointers` plus `offset`, preserving shared bases to save induction variables."""
    bases = {
        id(pointer.base): Pointer(pointer.emit, pointer.base, 0, pointer.is_constant)
        for pointer in pointers
    }
    advanced = {key: base + offset for key, base in bases.items()}
    return [advanced[id(pointer.base)] + pointer.offset for pointer in pointers]
