"""Direct convolution and fully connected layers. The source is read in place, without im2col.

The source is channels-last and has a halo. A window row is one contiguous segment if the layer is
ungrouped, undilated and reads dense rows; otherwise each tap is a segment. The loop nest is channel
blocks, groups, row tiles, pixel tiles, window rows, segments, and the `ReductionLoop`. A tile's
accumulators stay in registers from the bias to the epilogue.

A long single row is divided into strips, which stay cached while all channel blocks read them. If
the width is dynamic, the pixels that remain of several rows are gathered into common tiles.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lite.dtypes import INT16
from lite.ir.extent import Extent, get_bounds, product, round_up
from lite_targets.cpu.compiler.codegen.epilogue import Epilogue
from lite_targets.cpu.compiler.codegen.lanes import ChannelBlock, Cursor, Lanes, Tile
from lite_targets.cpu.compiler.codegen.loops import emit_divmod
from lite_targets.cpu.compiler.codegen.values import (
    Index,
    Pointer,
    Reg,
    emit_max,
    emit_min,
)
from lite_targets.cpu.compiler.isa import Isa
from lite_targets.cpu.compiler.isa.dot import MAX_WIDENED_WEIGHT_COUNT, is_in_int8_range
from lite_targets.cpu.compiler.kernels.contraction.chain_loop import select_chain_loop
from lite_targets.cpu.compiler.kernels.contraction.k_vectorized import (
    KVectorizedLoop,
    KVectorizedPanel,
)
from lite_targets.cpu.compiler.kernels.contraction.panel import (
    OffsetPanel,
    PackOrderPanel,
    Panel,
    PanelFactory,
    spill_packets,
    split_packets,
)
from lite_targets.cpu.compiler.kernels.contraction.reduction_loop import Prefetcher, ReductionLoop
from lite_targets.cpu.compiler.kernels.contraction.tiling import choose_tiling
from lite_targets.cpu.compiler.kernels.layer import Layer, load_biases
from lite_targets.cpu.compiler.kernels.stage import MIN_ROW_SPLIT_PIXELS, Stage, StageCall
from lite_targets.cpu.compiler.planning.views import View, estimate_dim

_WIDE_WEIGHT_PENALTY = 1.5


class _TilePosition(NamedTuple):
    """A tile of `pixel_count` pixels from column `x` in each of `rows` of the output."""

    rows: list[Index]
    x: Index
    pixel_count: int
    pass_index: Index
    """The number of earlier tiles that have read the same weights, for prefetching."""
    row_shifts: Sequence[Index] = ()
    """For a gathered tile, the column of each row relative to `x`."""

    def locate_cursor(self, cursor: Cursor, stride: int = 1) -> Cursor:
        """Move `cursor` from the start of `rows` to the tile, by `stride` pixels per column."""
        cursor = cursor.advance(self.x * stride)
        rows = [cursor.advance(x * stride).rows[i] for i, x in enumerate(self.row_shifts)]
        return Cursor(cursor.view, rows or cursor.rows)


class Contraction(Stage):
    """A convolution or fully connected `layer`, with the cheapest loop, panel layout and tile."""

    name = "contraction"
    source: View
    is_streamable = True

    def __init__(self, isa: Isa, layer: Layer, source: View, epilogue: Epilogue) -> None:
        super().__init__(epilogue, source, layer.window)
        self.is_exact = layer.is_integer
        self.isa, self.layer, self._scaling = isa, layer, layer.select_scaling(isa)
        channels, self.height, width, self.depth = layer.weights.shape
        self.channels = channels // layer.groups
        is_row_contiguous = (
            layer.groups == 1 and layer.window.dilations[1] == 1 and source.has_dense_rows
        )
        self.row_segments = 1 if is_row_contiguous else width
        image = self.destination.shape[-3:-1]
        segment_count = self.height * self.row_segments
        candidates, is_large = [], layer.weights.size > MAX_WIDENED_WEIGHT_COUNT
        for reduction, factory in self._enumerate_variants(width * self.depth // self.row_segments):
            part_count = segment_count * reduction.part_count
            tiling = choose_tiling(reduction.dot, image, self.channels, part_count, factory)
            is_wide = is_large and reduction.dot.weight_dtype == INT16
            cost = tiling.cost * (_WIDE_WEIGHT_PENALTY if is_wide else 1)
            candidates.append((cost, tiling, reduction, factory))
        _, self.tiling, self.reduction, self.panel_factory = min(
            candidates, key=lambda candidate: candidate[0]
        )
        self.dot = self.reduction.dot
        self.total_parts = segment_count * self.reduction.part_count
        self.tile_rows = self.tiling.rows
        panel_bytes = segment_count * self.reduction.count_weight_bytes(self.tiling.vectors)
        self.weight_bytes = panel_bytes * -(-channels // isa.lanes) // self.tiling.vectors
        self.work_per_element = self.total_parts * self.dot.cycles + 4

    def _enumerate_variants(self, length: int) -> Iterator[tuple[ReductionLoop, PanelFactory]]:
        """Yield each applicable loop and panel layout for segments of `length` elements."""
        isa, layer, weights = self.isa, self.layer, self.layer.weights
        pixel_count = estimate_dim(product(self.source.shape[-3:-1]))
        reduction = ReductionLoop(layer.select_dot(isa, pixel_count), length)
        if self.is_exact:
            segments = weights.reshape(len(weights), -1, length)
            cycles = reduction.part_count * reduction.dot.estimate_part_cycles()
            reduction = select_chain_loop(isa, segments, cycles) or reduction
        is_narrowed = self.destination.dtype.itemsize == 1 and not self.epilogue.operands
        is_reordered = is_narrowed and (np.diff(isa.get_unpacked_order()) < 0).any()
        yield reduction, (PackOrderPanel if is_reordered else Panel).from_shape
        if reduction.dot.pixel_multiple > 1:  # Its wider parts are wasted on a short segment.
            yield ReductionLoop(layer.select_dot(isa), length), Panel.from_shape
        if self.channels <= isa.lanes // 2 and layer.select_dot(isa).is_plain:
            yield (
                KVectorizedLoop(layer.select_dot(isa), length),
                lambda dot, size, _: KVectorizedPanel(dot, size),
            )
        if self.is_exact and not is_in_int8_range(weights):
            offset = 127 - int(weights.max()) if weights.max() > 127 else -128 - int(weights.min())
            if is_in_int8_range(weights + offset):
                reduction = ReductionLoop(layer.select_dot(isa, pixel_count, offset), length)
                yield reduction, lambda dot, size, _: OffsetPanel(dot, size, offset)

    def emit_body(self, call: StageCall) -> None:
        emitter, (height, width) = call.emitter, self.destination.shape[-3:-1]
        tile_pixels = self.tiling.pixels
        pixel_bytes = estimate_dim(self.source.shape[-1]) * self.source.dtype.itemsize
        strip_bytes = max(self.isa.cpu.l2_bytes // 4, self.weight_bytes)
        strip_pixels = round_up(strip_bytes // pixel_bytes + 1, tile_pixels)
        if height != 1 or get_bounds(width)[1] <= min(2 * strip_pixels, MIN_ROW_SPLIT_PIXELS):
            self._emit_blocks(call, lambda: self._emit_image_tiles(call))
            return
        count = emitter.make_index(emitter.load_dim(width))
        is_split_by_pixels = count > min(strip_pixels, MIN_ROW_SPLIT_PIXELS)
        pixel_call, channel_call = call.assign_work_range(is_split_by_pixels)
        tile_range = pixel_call.emit_work_range((count + (tile_pixels - 1)) // tile_pixels)
        begin, end = (index * tile_pixels for index in tile_range)
        for first in emitter.emit_loop(begin, end, strip_pixels):
            last = emit_min(first + strip_pixels, end)
            self._emit_blocks(
                channel_call, functools.partial(self._emit_strip_tiles, call, first, last)
            )

    def _emit_strip_tiles(self, call: StageCall, begin: Reg, end: Reg) -> Iterator[_TilePosition]:
        """Loop over the tiles of the only row that start at the columns `[begin, end)`."""
        emitter, tile_pixels = call.emitter, self.tiling.pixels
        width = emitter.load_dim(self.destination.shape[-2])
        for x in emitter.emit_loop(begin, emit_min(end, width - width % tile_pixels), tile_pixels):
            yield _TilePosition([0], x, tile_pixels, (x - begin) // tile_pixels)
        with emitter.emit_if(end > width):
            for x, pixel_count in emitter.emit_remainder_tiles(width, tile_pixels):
                yield _TilePosition([0], x, pixel_count, 0)

    def _emit_image_tiles(self, call: StageCall) -> Iterator[_TilePosition]:
        """Loop over the tiles of the rows of `call`."""
        emitter, tiling, (height, width) = call.emitter, self.tiling, self.destination.shape[-3:-1]
        column_count = emitter.load_dim(width)
        is_gathering = isinstance(width, Extent) and height != 1 and tiling.pixels > 1
        full_columns = column_count - column_count % tiling.pixels
        tiles_per_row = (column_count + (0 if is_gathering else tiling.pixels - 1)) // tiling.pixels
        for rows in call.emit_row_loop():
            first_pass = (rows[0] - call.first_row) // tiling.rows * tiles_per_row
            for x in emitter.emit_loop(0, full_columns, tiling.pixels):
                yield _TilePosition(rows, x, tiling.pixels, first_pass + x // tiling.pixels)
            if not is_gathering:
                for x, count in emitter.emit_remainder_tiles(column_count, tiling.pixels):
                    yield _TilePosition(rows, x, count, first_pass + x // tiling.pixels)
        if is_gathering:
            yield from self._emit_gathered_tiles(call, column_count - full_columns, tiles_per_row)

    def _emit_gathered_tiles(
        self, call: StageCall, remainder: Reg, tiles_per_row: Reg
    ) -> Iterator[_TilePosition]:
        """Loop over tiles of the last `remainder` pixels of all rows of `call`."""
        tile_pixels, row_count = self.tiling.pixels, call.end_row - call.first_row
        for start, pixel_count in call.emitter.emit_tile_loop(row_count * remainder, tile_pixels):
            y, x = emit_divmod(start, remainder)
            rows: list[Index] = []
            shifts: list[Index] = []
            for _ in range(pixel_count):
                rows.append(call.first_row + y)
                shifts.append(x)
                has_more = x + 1 < remainder
                y, x = has_more.select(y, y + 1), has_more.select(x + 1, 0)
            pass_index = row_count * tiles_per_row + start // tile_pixels
            yield _TilePosition(rows, tiles_per_row * tile_pixels, 1, pass_index, shifts)

    def _emit_blocks(
        self, call: StageCall, emit_tile_loop: Callable[[], Iterator[_TilePosition]]
    ) -> None:
        """Emit the tiles of `emit_tile_loop` for each channel block of `call` and each group."""
        for block in call.emit_channel_loop(self.channels, self.tiling.vectors * self.isa.lanes):
            panel = self.panel_factory(
                self.dot, block.size, estimate_dim(self.destination.shape[-2])
            )
            for group_block, first_channel, weights in self._emit_group_loop(call, block, panel):
                for position in emit_tile_loop():
                    row_count, pixel_count = len(position.rows), position.pixel_count
                    row_cursors = call.make_tile(position.rows, group_block).cursors
                    cursors = {view: position.locate_cursor(x) for view, x in row_cursors.items()}
                    tile = Tile(call.emitter, cursors, group_block).defer_constant_loads()
                    source_indices = range(panel.count_sources(row_count * pixel_count))
                    bias_lanes = [*map(panel.get_bias_lanes, source_indices)]
                    accumulators = panel.initialize_accumulators(
                        load_biases(self.isa, tile, self._scaling.bias, bias_lanes)
                    )
                    self._emit_window_loop(
                        call, panel, position, first_channel, weights, accumulators
                    )
                    self._emit_epilogue(
                        tile, *panel.finalize_accumulators(accumulators, row_count, pixel_count)
                    )

    def _emit_group_loop(
        self, call: StageCall, block: ChannelBlock, panel: Panel
    ) -> Iterator[tuple[ChannelBlock, Index, Pointer]]:
        """Loop over the groups; yield each one's `block`, first input channel and weights."""
        group_count, emitter = self.layer.groups, call.emitter
        starts = (np.arange(group_count)[:, None] * self.channels + block.starts).ravel()
        for group in emitter.emit_loop(0, group_count):
            block_index = group * len(block.starts) + block.block_index
            start = group * self.channels + block.start
            weights = self.reduction.add_weights(
                emitter, self.layer.weights, starts, panel, block_index
            )
            yield ChannelBlock(block_index, start, block.size, starts), group * self.depth, weights

    def _emit_window_loop(
        self,
        call: StageCall,
        panel: Panel,
        position: _TilePosition,
        first_channel: Index,
        weights: Pointer,
        accumulators: list[Reg],
    ) -> None:
        """Add the products of the whole window of the tile at `position` to `accumulators`."""
        emitter, window = call.emitter, self.window
        is_unrolled = len(accumulators) * self.total_parts <= self.isa.max_unrolled_macs
        segment_bytes = self.reduction.count_weight_bytes(panel.vector_count)
        prefetcher = self._make_prefetcher(
            position, weights, self.height * self.row_segments * segment_bytes
        )
        top_rows = [y * window.strides[0] for y in position.rows]
        cursors: Iterable[tuple[Index, Cursor]] = (
            (row, call.make_source_cursor([top + row * window.dilations[0] for top in top_rows]))
            for row in self._emit_window_row_loop(call, top_rows, is_unrolled, accumulators)
        )
        # An address may branch, and LLVM would move products past that, away from their loads.
        for window_row, cursor in list(cursors) if is_unrolled else cursors:
            source = position.locate_cursor(cursor, window.strides[1])
            for segment in emitter.emit_counted_loop(self.row_segments, is_unrolled, accumulators):
                sources = self._get_pixel_addresses(
                    source.advance(segment * window.dilations[1], first_channel),
                    position.pixel_count,
                )
                segment_index = window_row * self.row_segments + segment
                packed = weights.add_offset(segment_index, segment_bytes)
                self.reduction.emit_loop(
                    panel,
                    sources,
                    packed,
                    accumulators,
                    is_unrolled,
                    prefetcher and prefetcher.advance_by(segment_index, segment_bytes),
                )

    def _make_prefetcher(
        self, position: _TilePosition, weights: Pointer, size: int
    ) -> Prefetcher | None:
        """Return the prefetcher for a panel of `size` bytes, over which each tile is one pass."""
        height, width = map(estimate_dim, self.destination.shape[-3:-1])
        pass_count = -(-width // self.tiling.pixels) * -(-height // self.tiling.rows)
        return Prefetcher.from_pass(weights, size, position.pass_index, pass_count)

    def _emit_window_row_loop(
        self, call: StageCall, top_rows: list[Index], is_unrolled: bool, accumulators: list[Reg]
    ) -> Iterator[Index]:
        """Loop over the window's rows. A loop that is not unrolled skips zero-filled padding."""
        emitter, (top, _, bottom, _) = call.emitter, self.window.pads
        can_skip = len(top_rows) == 1 == self.window.dilations[0] and not self.layer.fill.any()
        if is_unrolled or not can_skip or top == bottom == 0:
            return emitter.emit_counted_loop(self.height, is_unrolled, accumulators)
        first_row = emitter.load_dim(top) - top_rows[0]
        end_row = first_row + emitter.load_dim(self.source.shape[-3])
        return emitter.emit_loop(
            emit_max(first_row, 0), emit_min(end_row, self.height), 1, accumulators
        )

    def _get_pixel_addresses(self, cursor: Cursor, pixel_count: int) -> list[Pointer]:
        """Return the source address of each pixel of the tile at `cursor`, in row-major order."""
        stride = cursor.rows[0].emit.load_dim(self.source.strides[-2] * self.window.strides[1])
        return [
            row.add_offset(pixel, stride) for row in cursor.rows for pixel in range(pixel_count)
        ]

    def _emit_epilogue(self, tile: Tile, accumulators: list[Reg], lanes: Lanes) -> None:
        packets = split_packets(accumulators, lanes)
        has_few_registers = self.isa.register_count <= 16 and not self.isa.is_bare_metal
        if has_few_registers and not self.is_exact and self.epilogue.has_polynomial:
            packets = spill_packets(tile.emit, list(packets))
        for packet, totals in packets:
            self.epilogue.emit_vector(tile, packet, self._scaling.emit_result(tile, packet, totals))
