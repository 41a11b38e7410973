"""Maximum, sum and mean pooling over a window, which may be the whole image.

The source has a halo filled with the reduction's identity, so no tap needs a bounds check. Lanes
contain channels and pixels, as in `pointwise`, whose loop nest is extended by window rows and
window columns; these are unrolled for small windows. Quantized values are summed as stored, and the
zero point is subtracted once per output.
"""

from collections.abc import Iterator

import numpy as np

from lite.dtypes import FLOAT32, INT32, DType
from lite.ir.extent import Shape, get_bounds, product
from lite.ir.operator import Node
from lite.ir.window import Window
from lite.ops.reduction import get_max_term_count, get_value_range
from lite_targets.cpu.compiler.codegen.epilogue import (
    Epilogue,
    RegisterValue,
    load_scale,
)
from lite_targets.cpu.compiler.codegen.lanes import Lanes, Tile
from lite_targets.cpu.compiler.codegen.quantized_storage import get_zero_points
from lite_targets.cpu.compiler.codegen.values import (
    Index,
    Reg,
    emit_max,
    emit_min,
    make_constant_vector,
)
from lite_targets.cpu.compiler.kernels.pointwise import Pointwise, forward_stored_value
from lite_targets.cpu.compiler.kernels.stage import StageCall, load_dim_as_int32
from lite_targets.cpu.compiler.planning.views import View, estimate_dim

_MAX_UNROLLED_TAPS = 16


class Pooling(Pointwise):
    """Base class of reductions over `window`."""

    name = "pooling"
    source: View

    def __init__(self, node: Node, source: View, window: Window, epilogue: Epilogue) -> None:
        super().__init__(epilogue, source, window)
        self.node = node
        self.work_per_element = estimate_dim(product(window.kernel))

    def emit_tap_loop(
        self, call: StageCall, tile: Tile, lanes: Lanes, y: Index, x: Index, carry: list[Reg]
    ) -> Iterator[Reg]:
        """Loop over the window at (`y`, `x`) and yield each tap. `carry` is loop-carried."""
        emitter, (kernel, strides, dilations, _) = call.emitter, self.window
        is_unrolled = estimate_dim(product(kernel)) <= _MAX_UNROLLED_TAPS
        for row in emitter.emit_counted_loop(emitter.load_dim(kernel[0]), is_unrolled, carry):
            source = call.make_source_cursor([y * strides[0] + row * dilations[0]])
            source = source.advance(x * strides[1], tile.block.start)
            for column in emitter.emit_counted_loop(
                emitter.load_dim(kernel[1]), is_unrolled, carry
            ):
                yield source.advance(column * dilations[1]).load(
                    lanes.shift_positions(stride=strides[1])
                )


def get_lowest_value(dtype: DType) -> float:
    """Return the identity of the maximum in `dtype`."""
    return get_value_range(dtype)[0]


class Maximum(Pooling):
    """The maximum of each window, computed on the stored values."""

    def emit_value(
        self, call: StageCall, tile: Tile, lanes: Lanes, y: Index, x: Index
    ) -> RegisterValue:
        dtype = self.source.dtype
        maximum = [call.emitter.make_literal(get_lowest_value(dtype), dtype, len(lanes))]
        for tap in self.emit_tap_loop(call, tile, lanes, y, x, maximum):
            maximum[0] = call.emitter.isa.maximum(maximum[0], tap)
        return forward_stored_value(self.node, tile, lanes, maximum[0])


class Sum(Pooling):
    """The sum of each window."""

    def emit_value(
        self, call: StageCall, tile: Tile, lanes: Lanes, y: Index, x: Index
    ) -> RegisterValue:
        emitter = call.emitter
        input_value = self.node.inputs[0]
        tap_count, real_dtype = product(self.window.kernel), self.node.output.real_dtype

        def emit_window_sum(is_long: bool) -> Reg:
            """Emit the sum; if `is_long`, in float64, which is exact for quantized values."""
            term_dtype = INT32 if input_value.quantization else real_dtype
            dtype = np.dtype(np.float64) if is_long else term_dtype
            if self.source.dtype.itemsize == 1 and get_bounds(tap_count)[1] <= 256:
                # The sum of up to 256 8-bit values fits in 16 bits.
                dtype = term_dtype = np.dtype(f"{self.source.dtype.kind}2")
            total = [emitter.make_literal(0, dtype, len(lanes))]
            for tap in self.emit_tap_loop(call, tile, lanes, y, x, total):
                total[0] += tap.astype(term_dtype).astype(dtype)
            if not input_value.quantization:
                return total[0].astype(real_dtype)
            dtype = dtype if is_long else INT32
            zero_points = get_zero_points(input_value, self.source.dtype)
            offset = tile.load_per_channel(zero_points, lanes).astype(dtype)
            offset *= load_dim_as_int32(emitter, tap_count).astype(dtype)
            return (total[0].astype(dtype) - offset).astype(FLOAT32)

        total = emitter.branch_on_size(
            tap_count, get_max_term_count(self.source.dtype), emit_window_sum
        )
        return total * load_scale(tile, lanes, input_value) if input_value.quantization else total


class Mean(Sum):
    """The mean of each window. The divisor includes only the padding within `counted_pads`."""

    def __init__(
        self,
        node: Node,
        source: View,
        window: Window,
        epilogue: Epilogue,
        counted_pads: Shape = (0, 0, 0, 0),
    ) -> None:
        super().__init__(node, source, window, epilogue)
        self.counted_pads = counted_pads

    def emit_value(
        self, call: StageCall, tile: Tile, lanes: Lanes, y: Index, x: Index
    ) -> RegisterValue:
        total = super().emit_value(call, tile, lanes, y, x)
        emitter = call.emitter
        assert isinstance(total, Reg)
        if self.window.pads == self.counted_pads:
            count = load_dim_as_int32(emitter, product(self.window.kernel))
            return total / count.astype(total.dtype)
        row, column = (emitter.make_index(index).astype(INT32) for index in (y, x))
        columns = make_constant_vector(emitter, lanes.pixel, INT32) + column
        count = self._count_taps(columns, 1) * self._count_taps(row, 0)
        return total / emit_max(count, 1).astype(total.dtype)

    def _count_taps(self, position: Reg, axis: int) -> Reg:
        """Return the number of taps along `axis` that count toward the divisor at `position`."""
        emitter, window = position.emit, self.window
        first = window.pads[axis] - self.counted_pads[axis]
        end = window.pads[axis] + self.source.shape[axis - 3] + self.counted_pads[axis + 2]
        low, high, size = (
            load_dim_as_int32(emitter, dim) for dim in (first, end, window.kernel[axis])
        )
        start, dilation = position * window.strides[axis], window.dilations[axis]

        def count_taps_before(limit: Reg) -> Reg:
            return emit_min((emit_max(limit - start, 0) + (dilation - 1)) // dilation, size)

        return count_taps_before(high) - count_taps_before(low)
