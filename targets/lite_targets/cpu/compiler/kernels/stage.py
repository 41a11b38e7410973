"""Stages: a kernel and its epilogue, compiled to a function that computes a range of output rows.

The driver iterates over the leading axes and passes the address of one image per view, a range of
rows, and a work range, which is a pair of fixed-point fractions that the kernel applies to an axis
of its choice, usually the channels. Most kernels nest their loops as channel blocks, row tiles,
pixel tiles. `StageCall` emits the outer two, and resolves ring buffers and halos when it computes
row addresses.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lite.dtypes import INT32, Array
from lite.errors import OutOfRangeError
from lite.ir.extent import Dim, Extent, product
from lite.ir.window import Window
from lite_targets.cpu.compiler.codegen.emitter import Emitter
from lite_targets.cpu.compiler.codegen.epilogue import Epilogue
from lite_targets.cpu.compiler.codegen.lanes import ChannelBlock, Cursor, Tile
from lite_targets.cpu.compiler.codegen.loops import emit_flat_loop
from lite_targets.cpu.compiler.codegen.module_builder import ModuleBuilder
from lite_targets.cpu.compiler.codegen.values import EmitterProtocol, Index, Pointer, Reg, emit_min
from lite_targets.cpu.compiler.planning.views import View, estimate_dim
from lite_targets.cpu.runtime.frame import FRACTION_BITS, FRACTION_ONE, Slot

MIN_ROW_SPLIT_PIXELS = 128
"""From this many pixels on, threads divide the pixels of a layer even if its weights are large."""


class Stage:
    """Base class of kernels. The kernel reads `source`, if any, through `window`."""

    name: str
    tile_rows = 1
    """The number of output rows that one iteration of the row loop computes."""
    is_streamable = False
    """Whether an output row reads only the source rows in its window, which permits pipelining."""
    is_exact = True
    """False if the kernel accumulates floats, whose rounding is target-dependent in any case."""
    scratch: View | None = None
    """Per-thread scratch memory. A stage that has any is never pipelined with a consumer."""
    weight_bytes = 0
    """The size of the packed weights."""
    work_per_element = 1.0
    """The estimated number of lane operations per output element."""

    def __init__(
        self, epilogue: Epilogue, source: View | None = None, window: Window | None = None
    ) -> None:
        self.epilogue = epilogue
        self.source = source
        self.window = window or Window()
        self.nodes: list[str] = []

    @property
    def destination(self) -> View:
        return self.epilogue.destination

    @property
    def input_views(self) -> list[View]:
        return [*([self.source] if self.source else []), *self.epilogue.operands.values()]

    @property
    def views(self) -> list[View]:
        """The distinct views that the function takes as arguments, in order."""
        return list(
            dict.fromkeys([self.destination, *self.input_views, *filter(None, [self.scratch])])
        )

    @property
    def work(self) -> Dim:
        """The estimated number of lane operations of the whole stage."""
        return product(self.destination.shape) * max(round(self.work_per_element), 1)

    def emit_body(self, call: StageCall) -> None:
        """Emit the body of the stage's function, whose arguments are in `call`."""
        raise NotImplementedError

    def compile_function(self, module_builder: ModuleBuilder) -> tuple[Any, int]:
        """Add the stage's function to `module_builder`; return it and its constant pool offset.

        The function takes the frame, the constant pool, the address of each of `views`, the first
        row, the end row (exclusive), and both bounds of the work range.
        """
        emitter = Emitter(module_builder, self.name, 2 + len(self.views), 4)
        emitter.is_exact = self.is_exact
        self.emit_body(StageCall(emitter, self))
        return emitter.finish_function(), module_builder.constants.extend(emitter.constant_pool)


def emit_work_bound(emitter: Emitter, total: Index, fraction: Index) -> Reg:
    """Return `total * fraction`, rounded up. `fraction` has `FRACTION_BITS` fractional bits."""
    scaled = emitter.make_index(total).astype(np.int64) * emitter.make_index(fraction).astype(
        np.int64
    )
    return ((scaled + (FRACTION_ONE - 1)) >> FRACTION_BITS).astype(emitter.index_dtype)


def load_dim_as_int32(emitter: EmitterProtocol, dim: Dim) -> Reg:
    """Return the value of `dim`, static or dynamic, in an int32 register."""
    return emitter.make_index(emitter.load_dim(dim)).astype(INT32)


def add_weight_table(emitter: EmitterProtocol, packed: Array, index: Index) -> Pointer:
    """Add `packed` to the constant pool and return the address of `packed[index]`.

    The address is marked variable, because LLVM would hoist constant loads out of the pixel loop
    and then spill them.
    """
    return emitter.add_constant_table(packed).add_offset(index, packed[0].nbytes).mark_variable()


class StageCall:
    """The arguments of a stage's function, and the loops and addressing that all kernels share."""

    def __init__(self, emitter: Emitter, stage: Stage) -> None:
        self.emitter, self._stage = emitter, stage
        emitter.set_context(*emitter.pointers[:2])
        self._base_pointers = {
            view: Pointer(emitter, start.base, is_constant=view.buffer.data is not None)
            for view, start in zip(stage.views, emitter.pointers[2:], strict=True)
        }
        self.first_row, self.end_row, *self._work_fractions = emitter.indices

    def emit_work_range(self, total: Index) -> tuple[Reg, Reg]:
        """Return the begin and end of this call's subrange of `range(total)`."""
        begin, end = (
            emit_work_bound(self.emitter, total, fraction) for fraction in self._work_fractions
        )
        return begin, end

    def replace_stage(self, stage: Stage) -> StageCall:
        """Return this call for the code of `stage`, an alternative that has the same views."""
        call = copy.copy(self)
        call._stage = stage
        return call

    def assign_work_range(self, condition: Reg) -> tuple[StageCall, StageCall]:
        """Return two calls, for a kernel that chooses at run time which of two axes to divide.

        The first has this work range if `condition` is true, and otherwise the second. The other
        one has the whole range.
        """
        first, second = copy.copy(self), copy.copy(self)
        bounds = list(zip(self._work_fractions, (0, FRACTION_ONE), strict=True))
        first._work_fractions = [condition.select(bound, whole) for bound, whole in bounds]
        second._work_fractions = [condition.select(whole, bound) for bound, whole in bounds]
        return first, second

    def emit_work_loop(self, *shape: Dim, carry: list[Reg] | None = None) -> Iterator[list[Index]]:
        """Loop over this call's part of the positions in `shape`; yield the index on each axis."""
        begin, end = self.emit_work_range(self.emitter.load_dim(product(shape)))
        return emit_flat_loop(self.emitter, begin, end, [*map(self.emitter.load_dim, shape)], carry)

    def get_pointer(self, view: View, *indices: Index) -> Pointer:
        """Return the address in `view` at `indices` on its leading axes, for a `TensorStage`."""
        pointer = self._base_pointers[view]
        for index, stride in zip(indices, view.strides, strict=False):
            pointer = pointer.add_offset(index, self.emitter.load_dim(stride))
        return pointer

    def emit_error_check(self, condition: Reg, message: str) -> None:
        """Record the error `message` in the frame if `condition` is true.

        Execution continues, so the kernel must keep its memory accesses within bounds.
        """
        with self.emitter.emit_if(condition):
            self.emit_error(message)

    def emit_error(self, message: str) -> None:
        """Record the error `message` in the frame, and continue."""
        emitter = self.emitter
        status = emitter.module_builder.add_error(OutOfRangeError, message)
        # The status is loaded from the constant pool so that equal kernels share one function.
        table = emitter.add_constant_table(np.array(status, emitter.index_dtype))
        emitter.get_slot_address(Slot.STATUS).store(table.load(emitter.index_dtype))

    def emit_channel_loop(self, channels: Dim, size: int) -> Iterator[ChannelBlock]:
        """Loop over this call's blocks of `size` channels, then over the remainder blocks."""
        emitter, total = self.emitter, self.emitter.load_dim(channels)
        full_block_count = total // size
        begin, end = self._emit_block_range(total, size)
        starts = np.arange(0 if isinstance(channels, Extent) else full_block_count) * size
        if isinstance(full_block_count, Reg) or full_block_count > 1:
            for block_index in emitter.emit_loop(begin, emit_min(end, full_block_count)):
                yield ChannelBlock(block_index, block_index * size, size, starts)
        elif full_block_count:
            with emitter.emit_if(begin < emit_min(end, 1)):
                yield ChannelBlock(0, 0, size, starts)
        if isinstance(channels, Extent) or channels % size:
            with emitter.emit_if((begin <= full_block_count) & (end > full_block_count)):
                for start, length in emitter.emit_remainder_tiles(total, size):
                    yield ChannelBlock(
                        0, start, length, np.array([estimate_dim(channels) // size * size])
                    )

    def _emit_block_range(self, total: Index, size: int) -> tuple[Reg, Reg]:
        """Return this call's blocks of `size` out of `total` channels.

        The last block may be small, so threads divide the channels at the nearest block boundary.
        """
        block_count = (total + (size - 1)) // size
        if not self.emitter.isa.cpu.has_threads:  # It may have no instructions for the division.
            return self.emit_work_range(block_count)
        begin, end = (
            (bound < total).select((bound + size // 2) // size, block_count)
            for bound in self.emit_work_range(total)
        )
        return begin, end

    def emit_row_loop(self) -> Iterator[list[Index]]:
        """Loop over tiles of `tile_rows` row indices, which are clamped to the last row."""
        tile_rows = self._stage.tile_rows
        if self._stage.destination.shape[-3] == tile_rows == 1:
            yield [0]
            return
        for y in self.emitter.emit_loop(self.first_row, self.end_row, tile_rows):
            yield [y, *(emit_min(y + step, self.end_row - 1) for step in range(1, tile_rows))]

    def get_row_pointer(self, view: View, y: Index) -> Pointer:
        """Return the address of row `y` of `view`, wrapping around if it is a ring buffer."""
        ring_rows = view.buffer.ring_rows
        return self._base_pointers[view].add_offset(
            y % ring_rows if ring_rows else y, self.emitter.load_dim(view.strides[-3])
        )

    def make_source_cursor(self, rows: Sequence[Index]) -> Cursor:
        """Return a cursor at the first padded column of the source's `rows`.

        `rows` are relative to the top of the padding. Rows outside the image map to a halo row, or
        to row 0 if the window has no vertical padding and they only fill up a tile.
        """
        source, emitter = self._stage.source, self.emitter
        assert source
        top, left, bottom, _ = self._stage.window.pads
        pitch = emitter.load_dim(source.strides[-3])
        ring_rows = source.buffer.ring_rows
        pointers = []
        for padded_y in rows:
            y = emitter.make_index(padded_y) - emitter.load_dim(top)
            stored_y = y % ring_rows if ring_rows else y
            if not ring_rows and (top, bottom) in ((0, 1), (1, 0), (1, 1)):
                stored_y = emit_min(y, emitter.load_dim(source.shape[-3]))
            elif top != 0 or bottom != 0 or self._stage.tile_rows > 1:
                unsigned = y.view(f"u{emitter.index_dtype.itemsize}")
                is_inside = unsigned < emitter.load_dim(source.shape[-3])
                halo_y = -1 if ring_rows else (y < 0).select(-1, emitter.load_dim(source.shape[-3]))
                stored_y = is_inside.select(stored_y, halo_y if top != 0 or bottom != 0 else 0)
            pointers.append(self._base_pointers[source].add_offset(stored_y, pitch))
        return Cursor(source, pointers).advance(emitter.load_dim(-left))

    def make_tile(self, rows: Sequence[Index], block: ChannelBlock) -> Tile:
        """Return the output tile at the first pixel of `rows` and the first channel of `block`."""
        cursors = {
            view: Cursor(view, [self.get_row_pointer(view, y) for y in rows]).advance(
                0, block.start
            )
            for view in self._stage.epilogue.views
        }
        return Tile(self.emitter, cursors, block)
