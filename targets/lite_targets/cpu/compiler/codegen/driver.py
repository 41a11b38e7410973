"""The drivers: the functions that call the stages of a stage group.

A driver reads the positions of its buffers and constants from an address table, so groups that
differ only in those, such as a transformer's layers, share one driver.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from lite.ir.extent import Shape, product
from lite_targets.cpu.compiler.codegen import ir
from lite_targets.cpu.compiler.codegen.addresses import BufferAddresses, load_constant_address
from lite_targets.cpu.compiler.codegen.emitter import Emitter
from lite_targets.cpu.compiler.codegen.loops import emit_while
from lite_targets.cpu.compiler.codegen.module_builder import ModuleBuilder
from lite_targets.cpu.compiler.codegen.stage_cache import StageCache
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg, emit_max, emit_min
from lite_targets.cpu.compiler.kernels.halo import compile_halo_fill
from lite_targets.cpu.compiler.kernels.stage import emit_work_bound
from lite_targets.cpu.compiler.planning.schedule import StageGroup, get_row_window, get_top_padding
from lite_targets.cpu.compiler.planning.views import Buffer, View, estimate_dim
from lite_targets.cpu.runtime.frame import FRACTION_BITS, FRACTION_ONE, Slot


class _RowSchedule(NamedTuple):
    """A stage computes the rows `[begin, end)`.

    When the group's last stage has reached row `y`, this one has reached `scale * y + lookahead`.
    """

    begin: Index
    end: Index
    scale: int = 1
    lookahead: Index = 0


class GroupCall(NamedTuple):
    """A driver, and the offset of one group's address table in the constant pool."""

    function: ir.Function
    table_offset: int

    def emit_call(
        self, emit: Emitter, work_begin: Index, work_end: Index, thread_id: Index
    ) -> None:
        emit.call_function(
            self.function, emit.frame, self.table_offset, work_begin, work_end, thread_id
        )


class StageGroupCompiler:
    """Compiles the groups of a program in order."""

    def __init__(self, module_builder: ModuleBuilder, addresses: BufferAddresses) -> None:
        self._module_builder, self._addresses = module_builder, addresses
        self._stage_cache = StageCache(module_builder)
        self._buffers_with_filled_halo: set[Buffer] = set()

    def compile_group(self, group: StageGroup) -> GroupCall:
        """Return the call that computes a work range of `group`."""
        kernels = [*map(self._stage_cache.compile_stage, group.stages)]
        emit = self._emit = Emitter(self._module_builder, "stage_group", 1, 4)
        emit.set_context(emit.pointers[0])
        table_offset, work_begin, work_end, self._thread_id = emit.indices
        self._table: list[int] = []
        constants = emit.get_slot_address(Slot.CONSTANTS).load_pointer(is_constant=True)
        self._table_address = constants + table_offset
        self._emit_halo_fills(group)
        *batch_shape, height = group.stages[-1].destination.shape[:-2]
        tile_rows = group.stages[-1].tile_rows
        tiles_per_image = (height + tile_rows - 1) // tile_rows
        if emit.isa.cpu.has_threads and group.can_share_rows:
            for rows, channel_range in self._emit_shared_row_loop(group, work_begin, work_end):
                self._emit_stage_calls(group, kernels, (0,) * len(batch_shape), rows, channel_range)
            return self._finish_driver()
        if group.is_split_by_rows:
            tile_count = emit.load_dim(product(batch_shape) * tiles_per_image)
            tile_range = [emit_work_bound(emit, tile_count, x) for x in (work_begin, work_end)]
            channel_range = (0, FRACTION_ONE)
            if len(group.stages) == 1 and not isinstance(tile_count, int):
                # A dynamic batch or height is often 1, so the kernel must then divide the work.
                has_rows = tile_count > 3
                begin, end = tile_range
                tile_range = [has_rows.select(begin, 0), has_rows.select(end, tile_count)]
                channel_range = (
                    has_rows.select(0, work_begin),
                    has_rows.select(FRACTION_ONE, work_end),
                )
        for image_index, batch_indices in self._emit_batch_loops(tuple(batch_shape)):
            if group.is_split_by_rows:
                begin, end = (
                    (tile_index - image_index * emit.load_dim(tiles_per_image)) * tile_rows
                    for tile_index in tile_range
                )
                rows = _RowSchedule(emit_max(begin, 0), emit_min(end, emit.load_dim(height)))
                self._emit_stage_calls(group, kernels, batch_indices, rows, channel_range)
            else:
                rows = _RowSchedule(0, emit.load_dim(height))
                self._emit_stage_calls(group, kernels, batch_indices, rows, (work_begin, work_end))
        return self._finish_driver()

    def _finish_driver(self) -> GroupCall:
        table = np.array(self._table, self._emit.index_dtype)
        return GroupCall(self._emit.finish_function(), self._module_builder.constants.add(table))

    def _emit_shared_row_loop(
        self, group: StageGroup, work_begin: Reg, work_end: Reg
    ) -> Iterator[tuple[_RowSchedule, tuple[Index, Index]]]:
        """Loop over the pieces of a work range; yield the rows and the channel range of each.

        A piece is either whole row tiles, or some channels of a tile that threads share.
        """
        (stage,), emit = group.stages, self._emit
        height = estimate_dim(stage.destination.shape[-3])
        tile_count = -(-height // stage.tile_rows)
        state, end = [work_begin * tile_count], work_end * tile_count
        with emit_while(emit, lambda: state[0] < end, state):
            first_tile, fraction = state[0] >> FRACTION_BITS, state[0] % FRACTION_ONE
            whole_count = (fraction > 0).select(0, (end - state[0]) >> FRACTION_BITS)
            end_tile = first_tile + emit_max(whole_count, 1)
            rows = _RowSchedule(
                first_tile * stage.tile_rows, emit_min(end_tile * stage.tile_rows, height)
            )
            yield rows, (fraction, emit_min(end - first_tile * FRACTION_ONE, FRACTION_ONE))
            state[0] = end_tile * FRACTION_ONE

    def _emit_table_entry(self, offset: int) -> Reg:
        """Append `offset` to the group's address table, and load it from there."""
        entry = self._table_address + len(self._table) * self._emit.index_dtype.itemsize
        self._table.append(offset)
        return entry.load(self._emit.index_dtype)

    def _emit_batch_loops(self, shape: Shape) -> Iterator[tuple[Any, tuple[Index, ...]]]:
        """Emit a loop nest over `shape`, and yield the flat index and the index on each axis."""
        if not shape:
            yield 0, ()
            return
        size = self._emit.load_dim(shape[-1])
        for flat_index, outer_indices in self._emit_batch_loops(shape[:-1]):
            for index in self._emit.emit_loop(0, size):
                yield flat_index * size + index, (*outer_indices, index)

    def _emit_stage_calls(
        self,
        group: StageGroup,
        kernels: list[tuple[Any, int]],
        batch_indices: tuple[Index, ...],
        output_rows: _RowSchedule,
        channel_range: tuple[Index, Index],
    ) -> None:
        """Emit the calls of `kernels` that compute `output_rows` of the image at `batch_indices`.

        `channel_range` is the work range within the channels.
        """
        emit, block_size = self._emit, group.row_block_size
        schedules = self._emit_row_schedules(group, output_rows)
        with emit.emit_if(emit.make_index(output_rows.begin) < output_rows.end):
            for y in self._emit_row_block_loop(group, output_rows):
                for stage, kernel, schedule in zip(group.stages, kernels, schedules, strict=True):
                    (function, constants_offset), (begin, end, scale, lookahead) = kernel, schedule
                    if block_size:
                        begin = emit_max(y * scale + lookahead, begin)
                        end = emit_min((y + block_size) * scale + lookahead, end)
                    addresses = [self._emit_view_address(x, batch_indices) for x in stage.views]
                    with emit.emit_if(emit.make_index(begin) < end):
                        constants = load_constant_address(
                            emit, self._emit_table_entry(constants_offset)
                        )
                        emit.call_function(
                            function, emit.frame, constants, *addresses, begin, end, *channel_range
                        )

    def _emit_row_schedules(
        self, group: StageGroup, output_rows: _RowSchedule
    ) -> list[_RowSchedule]:
        """Propagate `output_rows` backward through the window of each stage of `group`."""
        emit, schedules = self._emit, [output_rows]
        if group.row_leads:
            return [
                _RowSchedule(0, emit.load_dim(stage.destination.shape[-3]), *lead)
                for stage, lead in zip(group.stages, group.row_leads, strict=True)
            ]
        for consumer, producer in pairwise(reversed(group.stages)):
            begin, end, scale, lookahead = schedules[-1]
            stride, span = get_row_window(producer, consumer)
            top_padding = emit.load_dim(get_top_padding(producer, consumer))
            extra_rows = span - stride - top_padding
            height = emit.load_dim(producer.destination.shape[-3])
            begin = emit_max(begin * stride - top_padding, 0)
            end = emit_min(end * stride + extra_rows, height)
            lookahead = lookahead * stride + extra_rows
            schedules.append(_RowSchedule(begin, end, scale * stride, lookahead))
        return schedules[::-1]

    def _emit_row_block_loop(self, group: StageGroup, output_rows: _RowSchedule) -> Iterator[Any]:
        """Emit a loop over the first row of each block of `output_rows`.

        It starts before the first row, with the iterations that fill the pipeline of `group`.
        """
        block_size = group.row_block_size
        if not block_size:
            return iter([0])
        if group.row_leads:
            first_row = min(-lookahead // scale for scale, lookahead in group.row_leads)
            return self._emit.emit_loop(first_row, output_rows.end, block_size)
        overlap_rows, scale = 0, 1
        for consumer, producer in pairwise(reversed(group.stages)):
            stride, span = get_row_window(producer, consumer)
            overlap_rows, scale = overlap_rows * stride + max(span - stride, 0), scale * stride
        prologue_rows = -(-overlap_rows // (scale * block_size)) * block_size
        return self._emit.emit_loop(output_rows.begin - prologue_rows, output_rows.end, block_size)

    def _emit_halo_fills(self, group: StageGroup) -> None:
        """Fill the halos of the buffers that `group` writes first; their memory is reused."""
        emit = self._emit
        for buffer in (stage.destination.buffer for stage in group.stages):
            if buffer.halo and buffer not in self._buffers_with_filled_halo:
                self._buffers_with_filled_halo.add(buffer)
                function, constants_offset = compile_halo_fill(self._module_builder, buffer)
                work_range = (0, FRACTION_ONE) if buffer.ring_rows else emit.indices[1:3]
                address = self._emit_view_address(buffer.make_view(), ())
                constants = load_constant_address(emit, self._emit_table_entry(constants_offset))
                emit.call_function(function, emit.frame, constants, address, *work_range)

    def _emit_view_address(self, view: View, batch_indices: tuple[Index, ...]) -> Pointer:
        """Return the address of the image at `batch_indices` in `view`, or of the thread's ring."""
        emit, buffer = self._emit, view.buffer
        locator = self._emit_table_entry(self._addresses.get_locator(buffer))
        address = self._addresses.emit_address(emit, buffer, locator)
        if buffer.ring_rows:
            address = address.add_offset(self._thread_id, emit.load_dim(buffer.size))
        else:
            for index, stride in zip(batch_indices, view.strides, strict=False):
                address = address.add_offset(index, emit.load_dim(stride))
        return address + emit.load_dim(view.offset)
