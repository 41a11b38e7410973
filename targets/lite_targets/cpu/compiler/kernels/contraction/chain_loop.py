"""The innermost loop of a contraction with a `ChainDot`.

The packed weights of a segment start with one vector that contains the byte range of its residual
parts, relative to itself. Those follow all panels. Each has its weight vectors, and then a vector
that contains the offset of its source elements.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from lite.dtypes import INT8, INT16, INT32, Array
from lite.ir.extent import round_up
from lite_targets.cpu.compiler.codegen.values import EmitterProtocol, Index, Pointer, Reg
from lite_targets.cpu.compiler.isa import Isa
from lite_targets.cpu.compiler.isa.chain_dot import PERMUTATION_BYTES, ChainDot
from lite_targets.cpu.compiler.isa.dot import is_in_int8_range
from lite_targets.cpu.compiler.kernels.contraction.chain_weights import (
    clip_to_safe,
    find_permutations,
    find_unsafe_sums,
)
from lite_targets.cpu.compiler.kernels.contraction.panel import Panel
from lite_targets.cpu.compiler.kernels.contraction.reduction_loop import (
    Prefetcher,
    ReductionLoop,
    advance_pointers,
)

_RESIDUAL_COST_FACTOR = 1.25  # A residual part also loads its offset, in a loop of varying length.
_MAX_UNROLLED_PRODUCTS = 48
_SAMPLE_ROWS, _SAMPLE_SEGMENTS, _SAMPLE_ELEMENTS = 128, 3, 128
_MIN_PERMUTED_VECTORS = 3  # A narrower panel would spend the gain on permuting its sources.


def select_chain_loop(isa: Isa, segments: Array, max_cycles: float) -> ChainLoop | None:
    """Return the fastest loop, if it takes less than `max_cycles` per segment and accumulator.

    `segments` are the weights as `[out, segment, element]`.
    """
    best = None
    for dot in isa.list_chain_dots():
        loop = ChainLoop(dot, segments.shape[-1])
        cycles = loop.part_count * dot.estimate_part_cycles()
        if cycles < max_cycles:
            residual_cycles = _RESIDUAL_COST_FACTOR * dot.make_unchained().cycles
            cycles += loop.part_count * loop.fit_panel(segments) * residual_cycles
        if cycles < max_cycles:
            best, max_cycles = loop, cycles
    return best


class ChainLoop(ReductionLoop):
    """The loop over a segment of `length` elements, with one chain per iteration."""

    dot: ChainDot

    def __init__(self, dot: ChainDot, length: int) -> None:
        super().__init__(dot, length)
        self.part_count = round_up(length, dot.depth) // dot.width
        self._panels_with_residuals: set[Panel] = set()

    def fit_panel(self, segments: Array) -> float:
        """Limit the dot product's panel for `segments`; return its residual parts per regular part.

        Both come from a sample of the weights. The result is infinite if there would be many.
        """
        dot, lanes = self.dot, self.dot.isa.lanes
        row_count = min(len(segments), _SAMPLE_ROWS)
        rows = np.arange(row_count) * len(segments) // row_count
        sample = segments[rows, :_SAMPLE_SEGMENTS, :_SAMPLE_ELEMENTS]
        _, segment_count, length = sample.shape
        padded = np.zeros((row_count, segment_count, round_up(length, dot.depth)), INT16)
        padded[..., :length] = sample
        unsafe_fraction = find_unsafe_sums(dot, padded.reshape(-1, dot.depth)).mean()
        vector_count = min(dot.max_vector_count, -(-row_count // lanes))
        if dot.is_permuting:
            limit = int(dot.max_conflict_rate / max(unsafe_fraction, 1e-3))
            if limit < _MIN_PERMUTED_VECTORS:
                return math.inf
            if limit >= 2 * dot.max_vector_count and is_in_int8_range(sample):
                return 0.0
            dot.max_vector_count = min(dot.max_vector_count, limit)
            vector_count = min(vector_count, limit)
        elif unsafe_fraction * vector_count * lanes > 1:
            return math.inf
        rows = np.arange(max(row_count // (vector_count * lanes), 1) * vector_count * lanes)
        panels = padded[rows % row_count].reshape(-1, vector_count, lanes, *padded.shape[1:])
        owners, _ = self._pack_residuals(self._split_weights(_group_by_segment(panels))[1])
        return len(owners) * dot.width / panels[:, 0, 0].size

    def count_weight_bytes(self, vector_count: int) -> int:
        part_vectors = vector_count + self.dot.is_permuting
        return (1 + self.part_count * part_vectors) * self.dot.weight_bytes

    def add_weights(
        self, emitter: EmitterProtocol, weights: Array, starts: Array, panel: Panel, index: Index
    ) -> Pointer:
        dot, vector_bytes = self.dot, self.dot.weight_bytes
        selected = self.select_segments(weights, starts, panel, INT16)
        block_count, _, segment_count, length = selected.shape
        shape = (block_count, panel.vector_count, dot.isa.lanes, segment_count, length)
        segments = _group_by_segment(selected.reshape(shape))
        regular, residuals = self._split_weights(segments)
        owners, records = self._pack_residuals(residuals)
        segment_bytes = self.count_weight_bytes(panel.vector_count)
        bounds = np.searchsorted(owners, np.arange(len(segments))[:, None] + [0, 1])
        headers = np.zeros((len(segments), vector_bytes // 4), INT32)
        distances = np.arange(len(segments), 0, -1)[:, None] * segment_bytes
        headers[:, :2] = distances + bounds * records.shape[1]
        table = np.hstack([headers.view(INT8), _pack_parts(dot, regular)]).ravel()
        if len(records):
            self._panels_with_residuals.add(panel)
            # Layers of one shape share their code only if their tables have the same size.
            padding = -records.size % round_up(table.size // 16, vector_bytes)
            table = np.concatenate([table, records.ravel(), np.zeros(padding, INT8)])
        start = emitter.add_constant_table(table).mark_variable()
        return start.add_offset(index, segment_count * segment_bytes)

    def _split_weights(self, segments: Array) -> tuple[Array, Array]:
        """Return the safe weights of `segments`, `[segment, lane, vector, element]`, and the rest.

        Any source indices are an additional vector of the first. The second is never permuted.
        """
        dot = self.dot
        if not dot.is_permuting:
            safe = clip_to_safe(dot, segments)
            return safe, segments - safe
        orders = np.concatenate([*self._find_orders(segments)], -1)[:, :, None]
        permuted = np.take_along_axis(segments, orders, -1)
        safe, residuals = clip_to_safe(dot, permuted), np.zeros_like(segments)
        segment, lane, vector, slot = indices = np.nonzero(safe != permuted)
        element = orders[segment, lane, 0, slot]
        residuals[segment, lane, vector, element] = permuted[indices] - safe[indices]
        return np.concatenate([safe, orders % PERMUTATION_BYTES], 2, dtype=INT8), residuals

    def _find_orders(self, segments: Array) -> Iterator[Array]:
        """Yield each lane's element order for the full source blocks, and then for the last."""
        *leading, vector_count, length = segments.shape
        full_length = length - length % PERMUTATION_BYTES
        for start, end in ((0, full_length), (full_length, length)):
            if size := min(end - start, PERMUTATION_BYTES):
                blocks = segments[..., start:end].reshape(*leading, vector_count, -1, size)
                blocks = blocks.swapaxes(2, 3).reshape(-1, vector_count, size)
                orders = find_permutations(self.dot, blocks).reshape(*leading, -1, size)
                yield (orders + np.arange(start, end, size)[:, None]).reshape(*leading, -1)

    def _pack_residuals(self, residuals: Array) -> tuple[Array, Array]:
        """Return the sorted segment index and the record of each part that `residuals` need."""
        dot, (segment_count, lanes, vector_count, _) = self.dot.make_unchained(), residuals.shape
        is_nonzero = residuals.any((1, 2)).reshape(segment_count, -1, dot.width).any(-1)
        owners, parts = np.nonzero(is_nonzero)
        by_part = residuals.reshape(segment_count, lanes, vector_count, -1, dot.width)
        remaining = by_part[owners, :, :, parts]
        all_owners, records = [owners[:0]], [np.zeros((0, (vector_count + 1) * lanes * 4), INT8)]
        while len(remaining):
            safe = clip_to_safe(dot, remaining)
            offsets = (parts[:, None] * dot.width).repeat(lanes, 1).astype(INT32)
            records.append(np.hstack([_pack_parts(dot, safe), offsets.view(INT8)]))
            all_owners.append(owners)
            is_left = (remaining != safe).any((1, 2, 3))
            owners, parts, remaining = owners[is_left], parts[is_left], (remaining - safe)[is_left]
        order = np.argsort(owners := np.concatenate(all_owners), kind="stable")
        return owners[order], np.concatenate(records)[order]

    def emit_loop(
        self,
        panel: Panel,
        sources: list[Pointer],
        weights: Pointer,
        accumulators: list[Reg],
        is_unrolled: bool,
        prefetcher: Prefetcher | None,
    ) -> None:
        emitter, dot, vector_bytes = weights.emit, self.dot, self.dot.weight_bytes
        chain_bytes = dot.chain_length * (panel.vector_count + dot.is_permuting) * vector_bytes
        length, element_bytes = self.part_count * dot.width, chain_bytes // dot.depth
        is_short = self.part_count * len(accumulators) <= _MAX_UNROLLED_PRODUCTS
        offsets = (
            range(0, length, dot.depth)
            if is_unrolled and is_short
            else emitter.emit_loop(0, length, dot.depth, accumulators)
        )
        for offset in offsets:
            if prefetcher and not is_unrolled:
                prefetcher.emit_prefetches(offset // dot.depth, chain_bytes)
            starts = advance_pointers(
                sources, offset & -PERMUTATION_BYTES if dot.is_permuting else offset
            )
            address = weights.add_offset(offset, element_bytes) + vector_bytes
            if dot.has_memory_operands:  # Intel CPUs split one that has an index register.
                address = address.make_opaque()
            dot.multiply_tile(starts, address, accumulators, dot.chain_length)
        if panel not in self._panels_with_residuals:
            return

        def load_offset(address: Pointer) -> Reg:
            return address.load(INT32).astype(emitter.index_dtype)

        begin, end = load_offset(weights), load_offset(weights + 4)
        part_bytes = panel.vector_count * vector_bytes
        for offset in emitter.emit_loop(begin, end, part_bytes + vector_bytes, accumulators):
            record = weights + offset
            starts = advance_pointers(sources, load_offset(record + part_bytes))
            dot.make_unchained().multiply_tile(starts, record, accumulators, 1)


def _group_by_segment(panels: Array) -> Array:
    """Convert `[panel, vector, lane, segment, element]` to `[segment, lane, vector, element]`."""
    transposed = panels.transpose(0, 3, 2, 1, 4)
    return transposed.reshape(-1, *transposed.shape[2:])


def _pack_parts(dot: ChainDot, segments: Array) -> Array:
    """Pack each of `segments`, `[lane, vector, element]`, by chain, vector, part and lane."""
    parts = segments.astype(INT8, order="C").view(INT32)
    by_part = parts.reshape(*parts.shape[:3], -1, dot.chain_length).transpose(0, 3, 2, 4, 1)
    vectors = np.ascontiguousarray(by_part)[..., None].view(INT8)
    return dot.pack_weights(vectors).reshape(len(segments), -1)
