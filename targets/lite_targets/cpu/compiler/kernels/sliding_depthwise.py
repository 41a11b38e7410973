"""Integer depthwise convolution on microcontrollers, from 8-bit weights in flash.

The loop nest is rows, pixel tiles and channel blocks of one register. The window is unrolled. A few
weights of one of its rows stay in registers, and each source column is loaded once for all of them.
Helium has no integer multiply-add of two vectors, so it accumulates in float32, which is exact
because the sums of such a window are below 2^24.
"""

import numpy as np

from lite.dtypes import FLOAT32, INT8, INT32
from lite.ir.extent import round_up
from lite_targets.cpu.compiler.codegen.epilogue import Epilogue
from lite_targets.cpu.compiler.codegen.lanes import ChannelBlock, Cursor, Lanes, Tile
from lite_targets.cpu.compiler.codegen.values import Pointer, Reg
from lite_targets.cpu.compiler.isa.cortex_m import Thumb1
from lite_targets.cpu.compiler.isa.dot import is_in_int8_range
from lite_targets.cpu.compiler.kernels.layer import Layer
from lite_targets.cpu.compiler.kernels.requantizer import Requantizer
from lite_targets.cpu.compiler.kernels.stage import Stage, StageCall, add_weight_table
from lite_targets.cpu.compiler.planning.views import View, estimate_dim

_MAX_TAP_COUNT = 49
_MAX_UNROLLED_MACS = 100


class SlidingDepthwise(Stage):
    """The depthwise integer `layer`, for which `is_applicable` is true."""

    name = "sliding_depthwise"
    source: View
    is_streamable = True

    def __init__(self, isa: Thumb1, layer: Layer, source: View, epilogue: Epilogue) -> None:
        super().__init__(epilogue, source, layer.window)
        self.isa, self.layer = isa, layer
        self.weight_bytes, self.work_per_element = layer.weights.size, layer.weights[0].size
        self._lanes = isa.lanes if isa.lanes > 1 else 0
        self._sum_dtype = FLOAT32 if self._lanes else INT32
        max_sum = np.abs(layer.bias / 1.0).max() + 128 * 128 * layer.weights[0].size
        self._bias_dtype = self._sum_dtype if max_sum < 2**24 else INT32
        self._requantizer = Requantizer(isa, layer, layer.bias.astype(self._bias_dtype))

    @staticmethod
    def is_applicable(layer: Layer) -> bool:
        is_small = layer.weights[0].size <= _MAX_TAP_COUNT
        return layer.is_depthwise and is_small and is_in_int8_range(layer.weights)

    def emit_body(self, call: StageCall) -> None:
        emitter, window, size = call.emitter, self.window, self.isa.lanes
        channel_count, height, *_ = self.layer.weights.shape
        width = self.destination.shape[-2]
        max_pixels = min(
            self.isa.depthwise_tile[0], _MAX_UNROLLED_MACS // self.layer.weights[0].size
        )
        tile_count = max(-(-estimate_dim(width) // max_pixels), 1)
        tile_pixels = max(-(-estimate_dim(width) // tile_count), 1)
        for (y,) in call.emit_row_loop():
            top = y * window.strides[0]
            rows = call.make_source_cursor([top + i * window.dilations[0] for i in range(height)])
            cursors = call.make_tile([y], ChannelBlock(0, 0, 0, np.zeros(1, int))).cursors
            for x, pixel_count in emitter.emit_tile_loop(emitter.load_dim(width), tile_pixels):
                source = rows.advance(x * window.strides[1])
                tile_cursors = {view: cursor.advance(x) for view, cursor in cursors.items()}
                full_count, remainder = divmod(channel_count, size)
                for first, block_count, live_count in (
                    (0, full_count, size),
                    (full_count * size, int(remainder > 0), remainder),
                ):
                    starts = first + np.arange(block_count) * size
                    for index in emitter.emit_loop(0, block_count):
                        block = ChannelBlock(index, index * size + first, live_count, starts)
                        moved = {v: x.advance(0, block.start) for v, x in tile_cursors.items()}
                        tile = Tile(emitter, moved, block).defer_constant_loads()
                        self._emit_tile(tile, source.advance(0, block.start), pixel_count)

    def _emit_tile(self, tile: Tile, source: Cursor, pixel_count: int) -> None:
        size, block = self.isa.lanes, tile.block
        channels = block.starts[:, None] + np.arange(size)
        weights = self.layer.weights.take(channels, axis=0, mode="clip").astype(INT8)
        records = self._requantizer.make_records(np.moveaxis(weights, 1, -1), channels)
        record = add_weight_table(tile.emit, records, block.block_index).make_opaque()
        sums = [x.astype(self._bias_dtype) for x in self._emit_sums(source, record, pixel_count)]
        constants = record + round_up(weights[0].size, 4)
        lanes = Lanes.from_grid(1, 1, block.size).pad_to_multiple(size)
        for pixel, result in enumerate(self._requantizer.emit_results(sums, constants, size, 0)):
            self.epilogue.emit_vector(tile, lanes.shift_positions(pixel=pixel), result)

    def _emit_sums(self, source: Cursor, weights: Pointer, pixel_count: int) -> list[Reg]:
        width, held_count = self.layer.weights.shape[2], self.isa.depthwise_tile[1]
        stride, dilation = self.window.strides[1], self.window.dilations[1]
        pixel_stride = weights.emit.load_dim(self.source.strides[-2])
        sums: dict[int, Reg] = {}
        for row_index, row in enumerate(source.rows):
            start = row.make_opaque()
            for first in range(0, width, held_count):
                uses: dict[int, list[tuple[int, Reg]]] = {}
                for tap in range(first, min(first + held_count, width)):
                    weight = self._load(weights + (row_index * width + tap) * self.isa.lanes)
                    for pixel in range(pixel_count):
                        uses.setdefault(pixel * stride + tap * dilation, []).append((pixel, weight))
                for column in sorted(uses):
                    operand = self._load(start.add_offset(column, pixel_stride))
                    for pixel, weight in uses[column]:
                        sums[pixel] = _multiply_add(operand, weight, sums.get(pixel))
        return [sums[pixel] for pixel in range(pixel_count)]

    def _load(self, address: Pointer) -> Reg:
        return address.load_volatile(INT8, self._lanes).astype(INT32).astype(self._sum_dtype)


def _multiply_add(a: Reg, b: Reg, addend: Reg | None) -> Reg:
    if not a.is_float:
        return (a * b if addend is None else a * b + addend).pin_order()
    return a * b if addend is None else a.call_intrinsic("fma", b, addend)
