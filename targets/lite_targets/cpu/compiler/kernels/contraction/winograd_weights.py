"""The weights of a Winograd convolution, transformed by the compiler or by the kernel.

Transformed weights take up to 4 times the bytes of float filters, and 8 times those of 8-bit ones.
A kernel that transforms them itself does so for each chunk of patches, one row of positions at a
time, into scratch memory that stays cached until it has been multiplied.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lite.dtypes import INT8, Array
from lite.ir.extent import round_up
from lite.system.memory import ALIGNMENT
from lite_targets.cpu.compiler.codegen.lanes import ChannelBlock
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg, emit_min
from lite_targets.cpu.compiler.kernels.contraction.panel import Panel
from lite_targets.cpu.compiler.kernels.contraction.reduction_loop import Prefetcher, ReductionLoop
from lite_targets.cpu.compiler.kernels.contraction.winograd_transforms import Transform
from lite_targets.cpu.compiler.kernels.layer import Layer
from lite_targets.cpu.compiler.kernels.stage import add_weight_table

_TAP_COUNT = 9


@dataclass(frozen=True)
class StoredWeights:
    """The filters of `layer`, stored after `transform` in the layout of `reduction`."""

    layer: Layer
    reduction: ReductionLoop
    transform: Transform
    vector_cost: ClassVar[float] = 0.0
    """The cost of producing one register of transformed weights, in units of `Dot.cycles`."""

    def count_stored_bytes(self, vector_count: int) -> int:
        """Return the size of the constants for `vector_count` vectors of output channels."""
        return self.transform.weight_span**2 * self.reduction.count_weight_bytes(vector_count)

    def count_scratch_bytes(self, vector_count: int) -> int:
        """Return the size of the scratch memory for a panel of `vector_count` vectors."""
        return 0

    def emit_position_loop(
        self, block: ChannelBlock, scratch: Pointer, pass_count: int
    ) -> Iterator[tuple[Index, Pointer, Prefetcher | None]]:
        """Loop over the positions; yield each with its weights for `block`, and a prefetcher.

        The prefetcher is that of the first of `pass_count` passes over the weights.
        """
        panel = Panel(self.reduction.dot, block.size)
        size = self.reduction.count_weight_bytes(panel.vector_count)
        weights = self.transform.transform_weights(self.layer.weights)
        weights = np.rint(weights) if self.layer.is_integer else weights
        table = self.reduction.add_weights(
            scratch.emit, weights, block.starts, panel, block.block_index
        )
        span, last = self.transform.span, self.transform.weight_span - 1
        for position in scratch.emit.emit_loop(0, span**2):
            index = position
            if last < span - 1:
                index = emit_min(index // span, last) * (last + 1) + emit_min(index % span, last)
            address = table.add_offset(index, size)
            yield position, address, Prefetcher.from_pass(address, size, 0, pass_count)


class ComputedWeights(StoredWeights):
    """Weights that are stored as filters: in bytes, if an offset brings integers into range."""

    vector_cost = 4.0

    def _find_byte_offset(self) -> int | None:
        """Return what to add to the weights, and to their zero padding, for all to fit int8."""
        if not self.layer.is_integer:
            return None
        low, high = int(self.layer.weights.min(initial=0)), int(self.layer.weights.max(initial=0))
        return max(-128 - low, min(127 - high, 0)) if high - low <= 255 else None

    def count_stored_bytes(self, vector_count: int) -> int:
        size = _TAP_COUNT * self.reduction.count_weight_bytes(vector_count)
        return size if self._find_byte_offset() is None else size // 2

    def count_scratch_bytes(self, vector_count: int) -> int:
        # The stride is an odd number of cache lines, which avoids cache set conflicts.
        size = self.reduction.count_weight_bytes(vector_count)
        return self.transform.weight_span * (round_up(size, 2 * ALIGNMENT) + ALIGNMENT)

    def emit_position_loop(
        self, block: ChannelBlock, scratch: Pointer, pass_count: int
    ) -> Iterator[tuple[Index, Pointer, Prefetcher | None]]:
        emitter, dot, span = scratch.emit, self.reduction.dot, self.transform.span
        panel, offset = Panel(dot, block.size), self._find_byte_offset()
        packed = self.reduction.pack_weights(self.layer.weights, block.starts, panel)
        packed = packed if offset is None else (packed + offset).astype(INT8)
        table = add_weight_table(emitter, packed, block.block_index)
        weight_span = self.transform.weight_span
        stride = self.count_scratch_bytes(panel.vector_count) // weight_span
        size = self.reduction.count_weight_bytes(panel.vector_count)
        # The passes over all positions together prefetch the filters of the next block.
        total_passes = pass_count * (span**2 * size // packed[0].nbytes)
        for row in emitter.emit_loop(0, span):
            with emitter.emit_if(row < weight_span):
                self._emit_row(row, table, packed, offset or 0, scratch, stride)
            for column in emitter.emit_loop(0, span):
                position, start = row * span + column, table + packed[0].nbytes
                start = start.add_offset(position, pass_count * (size // total_passes))
                prefetcher = Prefetcher(start, total_passes) if dot.isa.has_prefetch else None
                weights = scratch.add_offset(emit_min(column, weight_span - 1), stride)
                yield position, weights, prefetcher

    def _emit_row(
        self, row: Index, table: Pointer, packed: Array, offset: int, scratch: Pointer, stride: int
    ) -> None:
        """Transform a panel of `packed` at `table` to the positions of `row`, `stride` apart."""
        emitter, dtype = table.emit, self.reduction.dot.weight_dtype
        lanes, tap_size = (
            self.reduction.dot.accumulator_bytes // dtype.itemsize,
            packed[0].size // _TAP_COUNT,
        )
        matrix = self.transform.weight_matrix
        matrix = (np.rint(matrix) if self.layer.is_integer else matrix).astype(dtype)
        address = emitter.add_constant_table(matrix).add_offset(row, matrix[0].nbytes)
        factors = [(address + i * dtype.itemsize).load(dtype).splat(lanes) for i in range(3)]

        def load_tap(start: Pointer, tap: int) -> Reg:
            stored = (start + tap * tap_size * packed.itemsize).load(packed.dtype, lanes)
            return stored.astype(dtype) - offset if offset else stored.astype(dtype)

        for element in emitter.emit_loop(0, tap_size, lanes):
            start = table.add_offset(element, packed.itemsize)
            columns = [
                factors[0] * load_tap(start, x)
                + factors[1] * load_tap(start, 3 + x)
                + factors[2] * load_tap(start, 6 + x)
                for x in range(3)
            ]
            target = scratch.add_offset(element, dtype.itemsize)
            for column, weights in enumerate(self.transform.transform_taps(columns)):
                (target + column * stride).store(weights)
