"""The arg-max or arg-min over the channels of a bilinear resize, whose output is never stored.

Each thread keeps the two source rows around its current output row, interpolated horizontally. They
are stored as `[block of pixels, channel, lane]`, so that the vertical interpolation and the search
have one pixel in each lane. The arithmetic is that of the two separate operators, bit for bit.
"""

import functools
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from lite.dtypes import FLOAT32, INT32, INT64
from lite.ir.extent import product, round_up
from lite.ir.math import ROUNDING_BIAS
from lite.ir.operator import Node
from lite.ops.resize import Resize
from lite_targets.cpu.compiler.codegen.quantized_storage import get_zero_points
from lite_targets.cpu.compiler.codegen.sort_keys import SortOrder, emit_int32
from lite_targets.cpu.compiler.codegen.values import (
    Index,
    Pointer,
    Reg,
    concat_vectors,
    make_constant_vector,
)
from lite_targets.cpu.compiler.kernels.arg_extreme import update_best
from lite_targets.cpu.compiler.kernels.resize import find_neighbors
from lite_targets.cpu.compiler.kernels.stage import StageCall
from lite_targets.cpu.compiler.kernels.tensor_stage import TensorStage
from lite_targets.cpu.compiler.planning.views import View

_Interpolation: TypeAlias = Callable[[Reg, Reg, Reg], Reg]

_TILE_CHANNELS = 4
_WORK_PER_ELEMENT = 8


class ResizeArgExtreme(TensorStage):
    """A search over the channels of the linear resize `node`, into `result`, `[N, H, W, 1]`.

    `source` has contiguous channels. Any quantization of the tensors of `node` is per tensor.
    `lanes` is the vector width of the ISA.
    """

    name = "resize_arg_extreme"
    scratch: View

    def __init__(self, node: Node, source: View, result: View, largest: bool, lanes: int) -> None:
        super().__init__([source], [result])
        assert isinstance(node.op, Resize)
        self.node, self.op, self.largest = node, node.op, largest
        self.padded_width = round_up(result.shape[2], lanes)
        self.row_bytes = self.padded_width * source.shape[3] * FLOAT32.itemsize
        self.scratch = View.from_scratch_size(2 * self.row_bytes + 12 * self.padded_width)
        """Two rows, then the pixels' left columns, right columns and weights, block by block."""
        self.parallel_work = product(node.output.shape) * _WORK_PER_ELEMENT

    def emit_body(self, call: StageCall) -> None:
        emitter = self.emitter = call.emitter
        self.call, self.lanes = call, emitter.isa.lanes
        batch_size, height, _, _ = self.outputs[0].shape
        self._fill_column_table()
        # Each of the two slots has the source rows of one parity. A tag is a row's flat index.
        cached_tags = [emitter.make_index(-1)] * 2
        for image, y in call.emit_work_loop(batch_size, height, carry=cached_tags):
            *rows, weight = find_neighbors(self.op, self.inputs[0], emit_int32(emitter, y), 0)
            upper, lower = (row.astype(emitter.index_dtype) for row in rows)
            for row in emitter.emit_loop(upper, lower + 1, 1, cached_tags):
                tag, is_odd = row + image * emitter.load_dim(self.inputs[0].shape[1]), row & 1
                is_missing = (is_odd > 0).select(cached_tags[1], cached_tags[0]).compare("!=", tag)
                with emitter.emit_if(is_missing):
                    self._interpolate_row(image, row)
                cached_tags[:] = (
                    is_odd.compare("==", slot).select(tag, cached_tags[slot]) for slot in (0, 1)
                )
            self._search_row(call.get_pointer(self.outputs[0], image, y), upper, lower, weight)

    def _get_cached_pointer(self, row: Reg, x: Index) -> Pointer:
        """Return the address of the first channel of the block at pixel `x` of the source `row`."""
        pixel_bytes = self.emitter.load_dim(self.inputs[0].shape[3] * FLOAT32.itemsize)
        start = self.call.get_pointer(self.scratch)
        return start.add_offset(row & 1, self.emitter.load_dim(self.row_bytes)).add_offset(
            x, pixel_bytes
        )

    def _emit_block_loop(self) -> Iterator[tuple[Index, list[Pointer]]]:
        """Loop over blocks of pixels; yield the first pixel, and the block's column table."""
        emitter = self.emitter
        table = self.call.get_pointer(self.scratch) + emitter.load_dim(2 * self.row_bytes)
        for x in emitter.emit_loop(0, emitter.load_dim(self.padded_width), self.lanes):
            yield x, [table.add_offset(x, 12) + 4 * self.lanes * field for field in range(3)]

    def _fill_column_table(self) -> None:
        offsets = make_constant_vector(self.emitter, range(self.lanes), INT32)
        for x, table in self._emit_block_loop():
            fields = find_neighbors(
                self.op, self.inputs[0], offsets + emit_int32(self.emitter, x), 1
            )
            for pointer, field in zip(table, fields, strict=True):
                pointer.store(field)

    def _interpolate_row(self, image: Index, row: Reg) -> None:
        """Interpolate the source `row` horizontally, into its slot."""
        emitter, source, lanes = self.emitter, self.inputs[0], self.lanes
        channel_count = emitter.load_dim(source.shape[3])
        for x, (*columns, weights) in self._emit_block_loop():
            for channel, size in emitter.emit_tile_loop(channel_count, _TILE_CHANNELS):
                left, right = (self._load_tile(image, row, c, channel, size) for c in columns)
                weight = weights.load(FLOAT32, lanes).shuffle(np.tile(np.arange(lanes), size))
                result = [Resize.interpolate(left, right, weight)]
                if source.dtype == FLOAT32:
                    checksum = functools.reduce(Reg.__add__, result[0].split(lanes))
                    with emitter.emit_if(checksum.has_nan(), result, is_rare=True):
                        result[0] = Resize.interpolate_nonfinite(emitter.isa, left, right, weight)
                self._get_cached_pointer(row, x).add_offset(channel, 4 * lanes).store(result[0])

    def _load_tile(
        self, image: Index, row: Reg, columns: Pointer, channel: Index, size: int
    ) -> Reg:
        """Load `size` real channels of the pixels listed at `columns`, as `[channel, pixel]`."""
        source, lanes, value = self.inputs[0], self.lanes, self.node.inputs[0]
        pixels = []
        for lane in range(lanes):
            column = (columns + 4 * lane).load(INT32).astype(self.emitter.index_dtype)
            pointer = self.call.get_pointer(source, image, row, column, channel)
            pixels.append(pointer.load(source.dtype, size).extract_lanes(0, _TILE_CHANNELS))
        tile = concat_vectors(pixels)
        if source.dtype != FLOAT32:
            assert value.quantization
            centered = tile.astype(INT32) - int(get_zero_points(value, source.dtype)[0])
            tile = centered.astype(FLOAT32) * float(value.quantization.scale[0])
        return tile.shuffle((np.arange(size)[:, None] + np.arange(lanes) * _TILE_CHANNELS).ravel())

    def _search_row(self, destination: Pointer, upper: Reg, lower: Reg, weight: Reg) -> None:
        """Store at `destination` the results of the row between the cached `upper` and `lower`."""
        emitter, lanes = self.emitter, self.lanes
        width, weights = emitter.load_dim(self.outputs[0].shape[2]), weight.splat(lanes)
        for x, _ in self._emit_block_loop():
            rows = [self._get_cached_pointer(row, x) for row in (upper, lower)]
            *indices, checksum = self._search_finite_block(rows, weights)
            if self.inputs[0].dtype == FLOAT32:
                with emitter.emit_if(checksum.has_nan(), indices, is_rare=True):
                    indices[0] = self._search_nonfinite_block(rows, weights)
            remaining = emitter.make_index(width - x)
            with emitter.emit_if(remaining >= lanes):
                destination.add_offset(x, INT64.itemsize).store(indices[0].astype(INT64))
            with emitter.emit_if(remaining < lanes, is_rare=True):
                for lane in emitter.emit_loop(0, remaining):
                    index = emitter.builder.extract_element(indices[0].ir, lane.ir)
                    pointer = destination.add_offset(x + lane, INT64.itemsize)
                    pointer.store(Reg(emitter, index, INT32).astype(INT64))

    def _search_finite_block(self, rows: list[Pointer], weights: Reg) -> tuple[Reg, Reg]:
        """Return a block's results, and a checksum that has a NaN if they are not valid."""
        emitter = self.emitter
        real, value = self._interpolate_channel(Resize.interpolate, rows, 0, weights)
        first_index = emitter.make_literal(0, INT32, self.lanes)
        state = [value, first_index, first_index, real]
        for channel in emitter.emit_loop(1, emitter.load_dim(self.inputs[0].shape[3]), 1, state):
            best, best_index, index, checksum = state
            real, value = self._interpolate_channel(Resize.interpolate, rows, channel, weights)
            is_better = value > best if self.largest else value < best
            index += 1
            # The opposite operand order lets LLVM select a maximum, which has a shorter latency.
            best = (best > value if self.largest else best < value).select(best, value)
            state[:] = best, is_better.select(index, best_index), index, checksum + real
        return state[1], state[3]

    def _search_nonfinite_block(self, rows: list[Pointer], weights: Reg) -> Reg:
        emitter, order = self.emitter, SortOrder(FLOAT32, self.largest, is_nan_first=True)
        interpolate = functools.partial(Resize.interpolate_nonfinite, emitter.isa)
        best = [emitter.make_literal(x, INT32, self.lanes) for x in (np.iinfo(INT32).max, 0)]
        for channel in emitter.emit_loop(0, emitter.load_dim(self.inputs[0].shape[3]), 1, best):
            _, value = self._interpolate_channel(interpolate, rows, channel, weights)
            update_best(best, order.emit_keys(value), channel)
        return best[1]

    def _interpolate_channel(
        self, interpolate: _Interpolation, rows: list[Pointer], channel: Index, weights: Reg
    ) -> tuple[Reg, Reg]:
        """Return a block's real values, and floats that have the order of the stored ones."""
        upper, lower = (
            row.add_offset(channel, 4 * self.lanes).load(FLOAT32, self.lanes) for row in rows
        )
        real, output = interpolate(upper, lower, weights), self.node.output
        if not output.quantization:
            return real, real
        limits, zero_point = np.iinfo(output.dtype), int(output.quantization.zero_point[0])
        scaled = real * float(output.quantization.inverse_scale[0])
        low, high = float(limits.min - zero_point), float(limits.max - zero_point)
        return real, self.emitter.isa.clamp(scaled, low, high) + ROUNDING_BIAS
