"""Winograd convolution of float layers along one row, with 40% to 63% of the multiplications.

A patch is four outputs, one dilation apart, so patch `p` starts at pixel
`p // dilation * 4 * dilation + p % dilation`. A filter of more than five taps is divided into
segments of four. Segment `s` of patch `p` reads the inputs of patch `p + s * dilation`, so each
patch is transformed once, and the products of all segments are added before the output transform.

The loop nest is rows, chunks of patches, channel blocks. A chunk's inputs are transformed first.
For each block, each position of the transformed patch is a matrix product over segments and input
channels, and the products of each patch are then transformed back and passed to the epilogue. The
scratch memory has the transformed inputs by position, patch and channel, and then the products by
patch, position and channel.
"""

from typing import Any

import numpy as np

from lite.dtypes import FLOAT32, Array
from lite.ir.extent import round_up
from lite.system.memory import ALIGNMENT
from lite_targets.cpu.compiler.codegen.epilogue import Epilogue
from lite_targets.cpu.compiler.codegen.lanes import ChannelBlock, Cursor, Lanes, Tile
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg, concat_vectors, emit_min
from lite_targets.cpu.compiler.isa import Isa
from lite_targets.cpu.compiler.kernels.contraction.direct import Contraction
from lite_targets.cpu.compiler.kernels.contraction.k_vectorized import pad_with_zeros
from lite_targets.cpu.compiler.kernels.contraction.panel import Panel
from lite_targets.cpu.compiler.kernels.contraction.reduction_loop import Prefetcher, ReductionLoop
from lite_targets.cpu.compiler.kernels.contraction.tiling import choose_tiling
from lite_targets.cpu.compiler.kernels.contraction.winograd import store_strided
from lite_targets.cpu.compiler.kernels.contraction.winograd_transforms import ROW_TRANSFORMS
from lite_targets.cpu.compiler.kernels.layer import Layer
from lite_targets.cpu.compiler.kernels.stage import Stage, StageCall, add_weight_table
from lite_targets.cpu.compiler.planning.views import View, estimate_dim

_PATCH_SIZE = 4
_MAX_WEIGHT_BYTES = 8 << 20  # The limit on the transformed weights of one layer.
_CHUNK_PATCHES = 48
# In units of `Dot.cycles`: transforming one vector at one position, and loading one uncached byte.
_INPUT_COST, _OUTPUT_COST, _FETCH_COST = 6.0, 6.0, 0.25
_MAX_COST_RATIO = 0.85  # Relative to the direct kernel; the margin covers errors of the cost model.


def is_applicable(layer: Layer) -> bool:
    """Return whether `layer` is an ungrouped float convolution along rows, with unit strides."""
    _, height, width, _ = layer.weights.shape
    is_plain = not layer.is_integer and layer.groups == 1 and layer.window.strides == (1, 1)
    return is_plain and height == 1 < width


def select_fastest_stage(direct: Contraction) -> Stage:
    """Return `direct`, or a faster Winograd stage for its layer."""
    stage = RowWinograd(direct.isa, direct.layer, direct.source, direct.epilogue)
    direct_cost = direct.tiling.cost + _FETCH_COST * direct.weight_bytes
    is_faster = stage.cost < _MAX_COST_RATIO * direct_cost
    is_in_range = np.abs(direct.layer.weights).max() < 2.0**100
    return (
        stage if is_faster and is_in_range and stage.weight_bytes <= _MAX_WEIGHT_BYTES else direct
    )


class RowWinograd(Stage):
    """A convolution `layer` whose window is one row. `cost` is in `Tiling.cost` units."""

    name = "winograd_1d"
    is_exact = False
    source: View
    scratch: View

    def __init__(self, isa: Isa, layer: Layer, source: View, epilogue: Epilogue) -> None:
        super().__init__(epilogue, source, layer.window)
        self.isa, self.layer, self.dot = isa, layer, isa.select_float_dot()
        self.channels, _, self.tap_count, self.depth = layer.weights.shape
        self.dilation = layer.window.dilations[1]
        self.transform = ROW_TRANSFORMS.get(self.tap_count, ROW_TRANSFORMS[_PATCH_SIZE])
        self.segment_count = -(-self.tap_count // self.transform.taps)
        self.reduction = ReductionLoop(self.dot, self.depth)
        span, vector_bytes = self.transform.span, 4 * isa.lanes
        vector_count = -(-self.channels // isa.lanes)
        self.weight_bytes = (
            span * self.segment_count * self.reduction.count_weight_bytes(vector_count)
        )

        height, width = map(estimate_dim, self.destination.shape[-3:-1])
        patch_count = self._count_patches(width)
        part_count = self.segment_count * self.reduction.part_count
        self.tiling = choose_tiling(
            self.dot, (1, min(patch_count, _CHUNK_PATCHES)), self.channels, part_count
        )
        self.chunk_patches = round_up(_CHUNK_PATCHES, self.tiling.pixels)
        self.overlap_patches = (self.segment_count - 1) * self.dilation
        stored_patches = self.chunk_patches + self.overlap_patches
        self.patch_bytes = round_up(4 * self.depth, vector_bytes)
        if self.patch_bytes % (8 * ALIGNMENT) == 0:  # Such a stride causes cache set conflicts.
            self.patch_bytes += ALIGNMENT
        self.position_bytes = round_up(stored_patches * self.patch_bytes, 2 * ALIGNMENT) + ALIGNMENT
        self.panel_bytes = self.tiling.vectors * vector_bytes
        self.scratch = View.from_scratch_size(
            span * (self.position_bytes + self.chunk_patches * self.panel_bytes)
        )

        input_vectors = self.patch_bytes / vector_bytes * stored_patches / self.chunk_patches
        patch_cost = self.tiling.cost / min(patch_count, _CHUNK_PATCHES)
        patch_cost += _INPUT_COST * input_vectors + _OUTPUT_COST * vector_count
        self.cost = height * patch_count * span * patch_cost
        self.work_per_element = self.cost / (height * width * vector_count)
        is_cached = self.weight_bytes <= isa.cpu.l2_bytes / 3
        pass_count = 1 if is_cached else height * -(-patch_count // self.chunk_patches)
        self.cost += _FETCH_COST * self.weight_bytes * pass_count**0.5

    def _count_patches(self, width: Index) -> Any:
        """Return the number of patches that start within `width` pixels."""
        period = _PATCH_SIZE * self.dilation
        return width // period * self.dilation + emit_min(width % period, self.dilation)

    def _get_first_pixel(self, patch: Reg) -> Reg:
        return patch + patch // self.dilation * ((_PATCH_SIZE - 1) * self.dilation)

    def _transform_weights(self) -> Array:
        """Return the transformed weights as `[out, position, segment, in]`."""
        taps = self.layer.weights[:, 0]
        padding = self.segment_count * self.transform.taps - self.tap_count
        segments = np.pad(taps, [(0, 0), (0, padding), (0, 0)]).reshape(
            self.channels, self.segment_count, -1, self.depth
        )
        return (self.transform.weight_matrix @ segments).astype(FLOAT32).swapaxes(1, 2)

    def emit_body(self, call: StageCall) -> None:
        emitter, span = call.emitter, self.transform.span
        weights = self._transform_weights()
        inputs = call.get_row_pointer(self.scratch, 0)
        products = inputs + span * self.position_bytes
        total = emitter.make_index(
            self._count_patches(emitter.load_dim(self.destination.shape[-2]))
        )
        # With few patches, dividing the channels avoids that each thread reads all weights.
        patch_call, channel_call = call.assign_work_range(
            total > (self.chunk_patches if self.channels > 64 else 0)
        )
        begin, end = patch_call.emit_work_range(total)
        for rows in call.emit_row_loop():
            source = call.make_source_cursor(rows)
            for first in emitter.emit_loop(begin, end, self.chunk_patches):
                count = emit_min(end - first, self.chunk_patches)
                for patch in emitter.emit_loop(0, count + self.overlap_patches):
                    self._transform_inputs(
                        self._get_pixel_addresses(
                            source, self._get_first_pixel(first + patch), span
                        ),
                        inputs.add_offset(patch, self.patch_bytes),
                    )
                block_size = self.tiling.vectors * self.isa.lanes
                for block in channel_call.emit_channel_loop(self.channels, block_size):
                    self._multiply_positions(block, weights, count, inputs, products)
                    row_tile = call.make_tile(rows, block)
                    for patch in emitter.emit_loop(0, count):
                        self._transform_products(
                            row_tile,
                            source,
                            self._get_first_pixel(first + patch),
                            products.add_offset(patch, span * self.panel_bytes),
                        )

    def _get_pixel_addresses(self, source: Cursor, x: Index, count: int) -> list[Pointer]:
        """Return the addresses of `count` padded pixels from `x`, one dilation apart.

        Those past the end are clamped. They affect only outputs that are past the end too.
        """
        _, left, _, right = self.window.pads
        last = source.rows[0].emit.load_dim(left + self.source.shape[-2] + right - 1)
        columns = (emit_min(x + index * self.dilation, last) for index in range(count))
        return [source.advance(column).rows[0] for column in columns]

    def _transform_inputs(self, pixels: list[Pointer], destination: Pointer) -> None:
        lanes = self.isa.lanes
        for channel, count in destination.emit.emit_tile_loop(self.depth, lanes):
            signal = [
                pad_with_zeros(pixel.add_offset(channel, 4).load(FLOAT32, count), count, lanes)
                for pixel in pixels
            ]
            transformed = self.transform.transform_inputs(signal)
            store_strided(transformed, destination.add_offset(channel, 4), self.position_bytes)

    def _multiply_positions(
        self, block: ChannelBlock, weights: Array, count: Reg, inputs: Pointer, products: Pointer
    ) -> None:
        """Multiply the transformed `inputs` of `count` patches by `weights`, by position."""
        emitter, panel, span = count.emit, Panel(self.dot, block.size), self.transform.span
        packed = self.reduction.pack_weights(weights, block.starts, panel)
        table = add_weight_table(emitter, packed, block.block_index)
        segment_bytes = self.reduction.count_weight_bytes(panel.vector_count)
        size, patch_stride = self.segment_count * segment_bytes, span * self.panel_bytes
        zero = emitter.make_literal(0, FLOAT32, self.isa.lanes)
        tile_patches = self.tiling.pixels
        for position in emitter.emit_loop(0, span):
            position_weights = table.add_offset(position, size)
            segment_count: Index = self.segment_count
            if self.tap_count % self.transform.taps:  # The last position is the last tap, here 0.
                segment_count = (position < span - 1).select(segment_count, segment_count - 1)
            for patch, patch_count in emitter.emit_tile_loop(count, tile_patches):
                accumulators = [zero] * panel.count_accumulators(patch_count)
                prefetcher = self.weight_bytes > self.isa.cpu.l2_bytes / 3 and Prefetcher.from_pass(
                    position_weights,
                    size,
                    patch // tile_patches,
                    self.chunk_patches // tile_patches,
                )
                for segment in emitter.emit_loop(0, segment_count, 1, accumulators):
                    first = inputs.add_offset(position, self.position_bytes).add_offset(
                        patch + segment * self.dilation, self.patch_bytes
                    )
                    self.reduction.emit_loop(
                        panel,
                        [first + index * self.patch_bytes for index in range(patch_count)],
                        position_weights.add_offset(segment, segment_bytes),
                        accumulators,
                        False,
                        prefetcher.advance_by(segment, segment_bytes) if prefetcher else None,
                    )
                target = products.add_offset(position, self.panel_bytes).add_offset(
                    patch, patch_stride
                )
                for vector in range(panel.vector_count):
                    column = accumulators[vector :: panel.vector_count]
                    store_strided(column, target + 4 * vector * self.isa.lanes, patch_stride)

    def _transform_products(
        self, row_tile: Tile, source: Cursor, x: Reg, products: Pointer
    ) -> None:
        """Transform the `products` of the patch at pixel `x`, and emit the epilogue.

        A pixel past the end is replaced by the first, which is stored last.
        """
        emitter, lanes, block = row_tile.emit, self.isa.lanes, row_tile.block
        width = emitter.load_dim(self.destination.shape[-2])
        columns = [x + index * self.dilation for index in range(1, _PATCH_SIZE)]
        columns = [x, *((column < width).select(column, x) for column in columns)]
        cursors = {
            view: Cursor(view, [cursor.advance(column).rows[0] for column in columns])
            for view, cursor in row_tile.cursors.items()
        }
        tile = Tile(emitter, cursors, block).defer_constant_loads()
        grid = Lanes.from_grid(_PATCH_SIZE, 1, lanes)
        for channel in range(0, block.size, lanes):
            starts = range(4 * channel, self.transform.span * self.panel_bytes, self.panel_bytes)
            outputs = self.transform.transform_outputs(
                [(products + start).load(FLOAT32, lanes) for start in starts]
            )
            checksum = (outputs[0] + outputs[1]) + (outputs[2] + outputs[3])
            with emitter.emit_if((checksum - checksum).has_nan(), outputs, is_rare=True):
                outputs[:] = self._convolve_directly(source, columns, block.start + channel)
            packet = Lanes(grid.row, grid.pixel, grid.channel + channel, grid.live)
            packet = packet.mask_outside(1, block.size)
            totals = concat_vectors(outputs) + tile.load_per_channel(self.layer.bias, packet)
            self.epilogue.emit_vector(tile, packet, self.layer.emit_result(tile, packet, totals))

    def _convolve_directly(self, source: Cursor, columns: list[Reg], channel: Index) -> list[Reg]:
        """Return a vector of sums from output `channel` for each of the pixels `columns`.

        The transforms mix the inputs of a patch, so a NaN, an infinity or an overflow would reach
        outputs whose windows do not contain it.
        """
        emitter, lanes = columns[0].emit, self.isa.lanes
        pitch = round_up(self.channels, lanes)
        filters = np.zeros((self.tap_count, self.depth, pitch), FLOAT32)
        filters[..., : self.channels] = self.layer.weights[:, 0].transpose(1, 2, 0)
        totals = [emitter.make_literal(0, FLOAT32, lanes)] * len(columns)
        for tap in emitter.emit_loop(0, self.tap_count, 1, totals):
            table = add_weight_table(emitter, filters, tap).add_offset(channel, 4)
            for index in emitter.emit_loop(0, self.depth, 1, totals):
                weights = table.add_offset(index, 4 * pitch).load(FLOAT32, lanes)
                pixels = (source.advance(x + tap * self.dilation, index) for x in columns)
                totals[:] = [
                    total + weights * pixel.rows[0].load(FLOAT32)
                    for total, pixel in zip(totals, pixels, strict=True)
                ]
        return totals
