"""Integer depthwise convolution for a dot product of 16-bit pairs, with few registers.

The loop nest is channel blocks of two vectors, rows, and pairs of output pixels. An iteration loads
only the source columns that no earlier one has read, interleaves their elements in pairs, and adds
each pair's products to all outputs whose windows contain it. The sums of unfinished outputs are
carried to the next iteration. Before the loop, iterations with negative indices start those sums.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from lite.dtypes import INT16
from lite.ir.extent import Extent
from lite_targets.cpu.compiler.codegen.epilogue import Epilogue
from lite_targets.cpu.compiler.codegen.lanes import Cursor, Lanes, Tile
from lite_targets.cpu.compiler.codegen.values import Pointer, Reg, concat_vectors
from lite_targets.cpu.compiler.isa import Isa
from lite_targets.cpu.compiler.isa.base import zip_vectors
from lite_targets.cpu.compiler.kernels.layer import Layer
from lite_targets.cpu.compiler.kernels.stage import Stage, StageCall, add_weight_table
from lite_targets.cpu.compiler.planning.views import View

_PIXEL_COUNT = _VECTOR_COUNT = 2
_MAX_WINDOW_SIZE, _MAX_STRIDE, _MAX_REGISTER_COUNT = 7, 2, 16


class _Product(NamedTuple):
    """One multiplication of an iteration. Columns and pixels are relative to its first output."""

    positions: tuple[tuple[int, int], ...]
    """The (column, row) of both source elements."""
    pixel: int


class StreamingDepthwise(Stage):
    """The depthwise `layer`, for which `is_applicable` is true."""

    name = "streaming_depthwise"
    source: View
    is_streamable = True

    def __init__(self, isa: Isa, layer: Layer, source: View, epilogue: Epilogue) -> None:
        super().__init__(epilogue, source, layer.window)
        self.isa, self.layer, self.dot = isa, layer, layer.select_dot(isa)
        self.channels, self.height, self.width, _ = layer.weights.shape
        self.stride = stride = self.window.strides[1]
        self.carried_pixels = (self.width - 1) // stride
        columns = range(self.width - stride, self.width + stride)
        positions = [(column, row) for column in columns for row in range(self.height)]
        self.products = [
            _Product(pair, pixel)
            for pair in zip(positions[::2], positions[1::2], strict=True)
            for pixel in range(_PIXEL_COUNT + self.carried_pixels)
            if any(self._is_in_window(column, pixel) for column, _ in pair)
        ]
        self.weight_bytes = len(self.products) * self.channels * 4
        self.work_per_element = len(self.products) / _PIXEL_COUNT + 6
        blocks = np.arange(_VECTOR_COUNT * isa.lanes).reshape(-1, _VECTOR_COUNT, 4)
        self._channel_order = blocks.swapaxes(0, 1).ravel()

    @staticmethod
    def is_applicable(isa: Isa, layer: Layer) -> bool:
        channels, height, width, _ = layer.weights.shape
        return (
            layer.select_dot(isa).width == 2
            and isa.register_count <= _MAX_REGISTER_COUNT
            and channels > isa.lanes
            and layer.window.dilations[1] == 1
            and layer.window.strides[1] <= min(_MAX_STRIDE, width - 1)
            and max(height, width) <= _MAX_WINDOW_SIZE
        )

    def _is_in_window(self, column: int, pixel: int) -> bool:
        return 0 <= column - pixel * self.stride < self.width

    def emit_body(self, call: StageCall) -> None:
        emitter, window, width = call.emitter, self.window, self.destination.shape[-2]
        taps = np.zeros((len(self.products), self.channels, 2), INT16)
        for index, (positions, pixel) in enumerate(self.products):
            for half, (column, row) in enumerate(positions):
                if self._is_in_window(column, pixel):
                    tap_column = column - pixel * self.stride
                    taps[index, :, half] = self.layer.weights[:, row, tap_column, 0]
        for block in call.emit_channel_loop(self.channels, len(self._channel_order)):
            packed = taps.take(block.starts[:, None] + self._channel_order, axis=1, mode="clip")
            weights = add_weight_table(emitter, packed.swapaxes(0, 1), block.block_index)
            weights = weights.make_opaque()
            for (y,) in call.emit_row_loop():
                rows = [y * window.strides[0] + i * window.dilations[0] for i in range(self.height)]
                source = call.make_source_cursor(rows).advance(0, block.start)
                tile = call.make_tile([y], block)
                if isinstance(width, Extent):
                    with emitter.emit_if(emitter.load_dim(width) > 0):
                        self._emit_row(tile, source, weights)
                else:
                    self._emit_row(tile, source, weights)

    def _emit_row(self, row_tile: Tile, source: Cursor, weights: Pointer) -> None:
        emitter, carried = row_tile.emit, self.carried_pixels
        width = emitter.load_dim(self.destination.shape[-2])
        lanes = Lanes.from_grid(1, 1, len(self._channel_order))[self._channel_order]

        def load_bias(tile: Tile) -> list[Reg]:
            return tile.load_per_channel(self.layer.bias, lanes).split(self.isa.lanes)

        def emit_pixels(x: Reg, state: list[Reg], pixel_count: int) -> list[Reg]:
            """Store `pixel_count` outputs from `x`. If that is two, return the next `state`."""
            tile = row_tile.advance(x).defer_constant_loads()
            sums = state + load_bias(tile) * _PIXEL_COUNT
            live_count = pixel_count + (carried if pixel_count == _PIXEL_COUNT else 0)
            self._emit_products(source.advance(x * self.stride), weights, sums, 0, live_count)
            order = np.arange(pixel_count)[:, None] * len(lanes) + self._channel_order
            packet = Lanes.from_grid(1, pixel_count, len(lanes))[order.ravel()]
            packet = packet.mask_outside(pixel_count, tile.block.size)
            totals = concat_vectors(sums[: pixel_count * _VECTOR_COUNT])
            self.epilogue.emit_vector(tile, packet, self.layer.emit_result(tile, packet, totals))
            return sums[_PIXEL_COUNT * _VECTOR_COUNT :]

        state = load_bias(row_tile.defer_constant_loads()) * carried
        for first_pixel in range(-_PIXEL_COUNT, -carried - _PIXEL_COUNT, -_PIXEL_COUNT):
            self._emit_products(source, weights, state, first_pixel, carried)
        for x in emitter.emit_loop(0, width - width % _PIXEL_COUNT, _PIXEL_COUNT, state):
            state[:] = emit_pixels(x, state, _PIXEL_COUNT)
        for x, pixel_count in emitter.emit_remainder_tiles(width, _PIXEL_COUNT):
            emit_pixels(x, state, pixel_count)

    def _emit_products(
        self, source: Cursor, weights: Pointer, sums: list[Reg], first_pixel: int, pixel_count: int
    ) -> None:
        """Add the products of the iteration at `first_pixel` to `pixel_count` pixels of `sums`.

        An element that none of them needs, which may be outside the image, is not loaded.
        """
        uses = defaultdict(list)
        for index, (positions, pixel) in enumerate(self.products):
            if 0 <= first_pixel + pixel < pixel_count:
                uses[positions].append((index, pixel))
        size = self.dot.weight_bytes
        for positions, products in uses.items():
            elements = [
                source.advance(first_pixel * self.stride + column)
                .rows[row]
                .load(self.source.dtype, len(self._channel_order))
                .astype(INT16)
                for column, row in positions
                if any(self._is_in_window(column, pixel) for _, pixel in products)
            ]
            for vector, operand in enumerate(zip_vectors(elements[0], elements[-1], INT16)):
                operand = operand.make_opaque()
                for index, pixel in products:
                    address = weights + (index * _VECTOR_COUNT + vector) * size
                    slot = (first_pixel + pixel) * _VECTOR_COUNT + vector
                    tap = address.load_volatile(INT16, size // 2, alignment=16)
                    sums[slot] = self.dot.accumulate(sums[slot], operand, tap)
