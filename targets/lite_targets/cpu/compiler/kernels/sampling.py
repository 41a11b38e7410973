"""Grid sampling and region pooling, in the loop nest of `pointwise`.

Each tap is one load of a block of channels. Grid sampling computes the taps of a tile's points in
one vector, and region pooling loops over the samples of one bin.
"""

import functools
import itertools
import math

import numpy as np

from lite.dtypes import FLOAT32, INT32, INT64, DType
from lite.ir.extent import Dim
from lite.ir.operator import Node
from lite.ops import sampling
from lite_targets.cpu.compiler.codegen.emitter import Emitter
from lite_targets.cpu.compiler.codegen.epilogue import Epilogue
from lite_targets.cpu.compiler.codegen.lanes import Cursor, Lanes, Tile
from lite_targets.cpu.compiler.codegen.values import (
    Index,
    Pointer,
    Reg,
    concat_vectors,
    emit_max,
    emit_min,
)
from lite_targets.cpu.compiler.kernels.pointwise import Pointwise
from lite_targets.cpu.compiler.kernels.stage import StageCall, load_dim_as_int32
from lite_targets.cpu.compiler.planning.views import View

_MAX_TILE_LOADS = 64


def _load_last_index(emitter: Emitter, size: Dim, dtype: DType) -> Reg:
    return load_dim_as_int32(emitter, size - 1).astype(dtype)


class GridSample(Pointwise):
    """Interpolation of `source` at `points`."""

    name = "grid_sample"
    source: View
    is_streamable = False

    def __init__(self, node: Node, source: View, points: View, epilogue: Epilogue) -> None:
        super().__init__(epilogue, source)
        assert isinstance(node.op, sampling.GridSample)
        self.op, self.points = node.op, points
        self.is_exact = not node.op.has_float_sum(node)
        tap_count = node.op.tap_count ** (len(source.shape) - 2)
        self.work_per_element = 4 * tap_count
        self.max_tile_pixels = min(_MAX_TILE_LOADS // tap_count, 16)

    @property
    def input_views(self) -> list[View]:
        return [*super().input_views, self.points]

    def emit_value(self, call: StageCall, tile: Tile, lanes: Lanes, y: Index, x: Index) -> Reg:
        emitter, dtype, channels = call.emitter, self.source.dtype, tile.block.size
        sizes, pixel_count = self.source.shape[1:-1], int(lanes.pixel.max()) + 1
        cursor = Cursor(self.points, [call.get_row_pointer(self.points, y)]).advance(x)
        # The lanes past `pixel_count` repeat the last point.
        width = max(1 << (pixel_count - 1).bit_length(), 4)
        pixel_lanes = Lanes.from_grid(1, pixel_count, 1)[np.arange(width).clip(0, pixel_count - 1)]
        taps_by_axis = []
        for axis, size in enumerate(sizes):
            coordinates = cursor.advance(0, len(sizes) - 1 - axis).load(pixel_lanes)
            last_index = _load_last_index(emitter, size, dtype).splat(width)
            taps = self.op.compute_taps(emitter.isa, coordinates, last_index)
            stride = emitter.load_dim(self.source.strides[axis + 1])
            taps_by_axis.append(
                [
                    sampling.Tap(
                        [
                            tap.index.extract_lane(pixel).astype(emitter.index_dtype) * stride
                            for pixel in range(pixel_count)
                        ],
                        tap.weight.shuffle(lanes.pixel),
                    )
                    for tap in taps
                ]
            )
        start = call.get_pointer(self.source).add_offset(tile.block.start, dtype.itemsize)

        def load_pixels(offsets_by_axis: list[list[Reg]]) -> Reg:
            pixels = [
                functools.reduce(Pointer.__add__, offsets, start).load(dtype, channels)
                for offsets in zip(*offsets_by_axis, strict=True)
            ]
            return concat_vectors(pixels).shuffle(lanes.pixel * channels + lanes.channel)

        return self.op.sum_taps(emitter.isa, taps_by_axis, load_pixels)


class RoiAlign(Pointwise):
    """Pooling of one region per batch index of the output.

    `source` is `[regions, batch, height, width, channels]` with a stride of 0 on the first axis.
    `regions` and `batch_indices` have one pixel per region.
    """

    name = "roi_align"
    source: View
    is_streamable = False
    max_tile_pixels = 1

    def __init__(
        self, node: Node, source: View, regions: View, batch_indices: View, epilogue: Epilogue
    ) -> None:
        super().__init__(epilogue, source)
        assert isinstance(node.op, sampling.RoiAlign)
        self.node, self.op = node, node.op
        self.regions, self.batch_indices = regions, batch_indices
        if not (epilogue.nodes or epilogue.result.quantization):
            self.tile_vectors = 8  # The taps are recomputed for each block of channels.
        self.work_per_element = 8 * (node.op.sampling_ratio or 2) ** 2

    @property
    def input_views(self) -> list[View]:
        return [*super().input_views, self.regions, self.batch_indices]

    def emit_value(self, call: StageCall, tile: Tile, lanes: Lanes, y: Index, x: Index) -> Reg:
        emitter, image = call.emitter, self._load_batch_index(call)
        rows, columns = _BinAxis(self, call, 0, y), _BinAxis(self, call, 1, x)
        result = [emitter.make_literal(-math.inf if self.op.is_maximum else 0, FLOAT32, len(lanes))]
        for row in emitter.emit_loop(0, rows.sample_count, carry=result):
            row_taps = rows.compute_taps(row)
            for column in emitter.emit_loop(0, columns.sample_count, carry=result):
                for row_tap, column_tap in itertools.product(
                    row_taps, columns.compute_taps(column)
                ):
                    position = (image, row_tap.index, column_tap.index, tile.block.start)
                    pixel = Cursor(self.source, [call.get_pointer(self.source, 0, *position)])
                    values, weight = pixel.load(lanes), row_tap.weight * column_tap.weight
                    result[0] = (
                        emitter.isa.maximum(result[0], values * weight)
                        if self.op.is_maximum
                        else values.call_intrinsic("fmuladd", weight, result[0])
                    )
        if not self.op.is_maximum:
            return result[0] * (1.0 / (rows.divisor * columns.divisor))
        has_samples = emitter.make_index(emit_min(rows.sample_count, columns.sample_count)) > 0
        return has_samples.select(result[0], 0.0)

    def _load_batch_index(self, call: StageCall) -> Reg:
        """Load the region's batch index. One that is out of range records an error and is 0."""
        emitter, batch_size = call.emitter, self.source.shape[1]
        index = call.get_pointer(self.batch_indices).load(self.batch_indices.dtype).astype(INT64)
        is_outside = (index < 0) | (index >= load_dim_as_int32(emitter, batch_size).astype(INT64))
        call.emit_error_check(is_outside, f"{self.node}: a batch index is not in [0, {batch_size})")
        return is_outside.select(0, index).astype(emitter.index_dtype)


class _BinAxis:
    """The samples of the bin `bin_index` along `axis`, which is 0 for rows and 1 for columns."""

    def __init__(self, stage: RoiAlign, call: StageCall, axis: int, bin_index: Index) -> None:
        self._emitter, self._op = emitter, op = call.emitter, stage.op
        start, length = (
            call.get_pointer(stage.regions, 0, 0, 0, column - axis).load(FLOAT32)
            for column in (1, 3)
        )
        size = stage.source.shape[axis + 2]
        self._last_index = _load_last_index(emitter, size, FLOAT32)
        self.sample_count: Index = op.sampling_ratio
        self._bin_size = length / op.sizes[axis]
        self._start = start + self._convert_to_float(bin_index) * self._bin_size
        if not op.sampling_ratio:
            count = op.count_samples(emitter.isa, self._bin_size).astype(INT32)
            is_too_large = count > load_dim_as_int32(emitter, size) + sampling.MAX_SAMPLING_RATIO
            message = f"{stage.node}: a region is too large for an image of size {size}"
            call.emit_error_check(is_too_large, message)
            self.sample_count = is_too_large.select(0, count).astype(emitter.index_dtype)
        self.divisor = self._convert_to_float(emit_max(self.sample_count, 1))

    def _convert_to_float(self, index: Index) -> Reg:
        return self._emitter.make_index(index).astype(INT32).astype(FLOAT32)

    def compute_taps(self, sample: Index) -> list[sampling.Tap]:
        """Return the taps of the sample with the index `sample`."""
        emitter = self._emitter
        offset = (self._convert_to_float(sample) + 0.5) * self._bin_size / self.divisor
        taps = self._op.compute_taps(emitter.isa, self._start + offset, self._last_index)
        return [sampling.Tap(tap.index.astype(emitter.index_dtype), tap.weight) for tap in taps]
