"""Nearest-neighbor and bilinear resampling.

The loop nest is that of `pointwise`. Source coordinates are computed at run time from the
operator's rational coefficients, so image sizes may be dynamic. Each source pixel is one load of a
channel block, and the loads of a tile are concatenated into a vector. Bilinear sampling
interpolates horizontally and then vertically; a tile with a NaN is recomputed with the formula that
handles non-finite inputs.
"""

import functools
from collections.abc import Callable

import numpy as np

from lite.dtypes import FLOAT32, INT32
from lite.ir.operator import Node
from lite.ops.resize import Resize as ResizeOp
from lite_targets.cpu.compiler.codegen.epilogue import (
    Epilogue,
    RegisterValue,
    emit_dequantize,
)
from lite_targets.cpu.compiler.codegen.lanes import Cursor, Lanes, Tile
from lite_targets.cpu.compiler.codegen.values import (
    Index,
    Reg,
    concat_vectors,
    emit_min,
    make_constant_vector,
)
from lite_targets.cpu.compiler.kernels.pointwise import Pointwise, forward_stored_value
from lite_targets.cpu.compiler.kernels.stage import StageCall, load_dim_as_int32
from lite_targets.cpu.compiler.planning.views import View


class Resize(Pointwise):
    """Resampling of the rows and pixels of `source`."""

    name = "resize"
    source: View
    is_streamable = False
    max_tile_pixels = 16

    def __init__(self, node: Node, source: View, epilogue: Epilogue) -> None:
        super().__init__(epilogue, source)
        assert isinstance(node.op, ResizeOp)
        self.node, self.op = node, node.op
        self.work_per_element = 16 if self.op.is_linear else 3

    def emit_value(
        self, call: StageCall, tile: Tile, lanes: Lanes, y: Index, x: Index
    ) -> RegisterValue:
        emitter = call.emitter
        input_value = self.node.inputs[0]
        channels = tile.block.size
        pixel_count = int(lanes.pixel.max()) + 1
        first_column = emitter.make_index(x).astype(INT32)
        columns = make_constant_vector(emitter, range(pixel_count), INT32) + first_column
        *rows, row_weight = find_neighbors(
            self.op, self.source, emitter.make_index(y).astype(INT32), 0
        )
        left, right, column_weight = find_neighbors(self.op, self.source, columns, 1)
        one_pixel = Lanes.from_grid(1, 1, channels)

        def load_samples(row: Reg, column: Reg) -> Reg:
            start = call.get_row_pointer(self.source, row.astype(emitter.index_dtype))
            cursor = Cursor(self.source, [start]).advance(0, tile.block.start)
            pixels = [
                cursor.advance(column.extract_lane(i).astype(emitter.index_dtype))
                for i in range(pixel_count)
            ]
            if channels == 3 and self.source.dtype.itemsize == 1:
                return _load_byte_triples(pixels, lanes)
            samples = concat_vectors([pixel.load(one_pixel) for pixel in pixels])
            return samples.shuffle(lanes.pixel * channels + lanes.channel)

        if not self.op.is_linear:
            return forward_stored_value(self.node, tile, lanes, load_samples(rows[0], left))

        def emit_bilinear(interpolate: Callable[[Reg, Reg, Reg], Reg]) -> Reg:
            interpolated_rows = []
            for row in rows:
                left_value, right_value = (
                    emit_dequantize(tile, lanes, input_value, load_samples(row, column))
                    for column in (left, right)
                )
                interpolated_rows.append(
                    interpolate(left_value, right_value, column_weight.shuffle(lanes.pixel))
                )
            return interpolate(
                interpolated_rows[0], interpolated_rows[1], row_weight.splat(len(lanes))
            )

        result = [emit_bilinear(ResizeOp.interpolate)]
        if not input_value.quantization:
            checksum = functools.reduce(Reg.__add__, result[0].split(emitter.isa.lanes))
            with emitter.emit_if(checksum.has_nan(), result, is_rare=True):
                result[0] = emit_bilinear(
                    functools.partial(ResizeOp.interpolate_nonfinite, emitter.isa)
                )
        return result[0]


def _load_byte_triples(pixels: list[Cursor], lanes: Lanes) -> Reg:
    """Load `lanes` from three-byte `pixels`, as a vector of byte pairs and one of third bytes.

    Each load is then a single lane insertion, which a load of three bytes is not.
    """
    dtype, starts = pixels[0].view.dtype, [pixel.rows[0] for pixel in pixels]
    pairs = concat_vectors([start.load(np.uint16, 1, alignment=1) for start in starts])
    thirds = concat_vectors([(start + 2).load(dtype, 1) for start in starts])
    indices = np.where(
        lanes.channel < 2, 2 * lanes.pixel + lanes.channel, 2 * len(starts) + lanes.pixel
    )
    return concat_vectors([pairs.view(dtype), thirds]).shuffle(indices)


def find_neighbors(op: ResizeOp, source: View, index: Reg, axis: int) -> tuple[Reg, Reg, Reg]:
    """Return the two source indices around output `index`, and the weight of the second.

    The numerator of the source coordinate along `axis` is an integer that is exact in float64.
    """
    emitter = index.emit
    slope, offset, divisor, last_index = (
        load_dim_as_int32(emitter, dim)
        for dim in (
            op.slopes[axis],
            op.offsets[axis],
            op.divisors[axis],
            source.shape[axis + 1] - 1,
        )
    )
    numerator = index.astype(np.float64) * slope.astype(np.float64) + offset.astype(np.float64)
    denominator = divisor.astype(np.float64)
    numerator = emitter.isa.clamp(numerator, 0.0, last_index.astype(np.float64) * denominator)
    lower_index = (numerator / denominator).astype(INT32)
    weight = (numerator - lower_index.astype(np.float64) * denominator) / denominator
    return lower_index, emit_min(lower_index + 1, last_index), weight.astype(FLOAT32)
