"""Direct convolution of a Winograd patch whose outputs are not finite.

The transforms mix all inputs of a patch, so one NaN, infinity or overflow reaches outputs whose
windows do not contain it. The fallback recomputes the patch with one output channel per lane. Its
loop nest is rows, columns, input channels, with the nine taps unrolled.
"""

from collections.abc import Callable
from dataclasses import dataclass

from lite_targets.cpu.compiler.codegen.lanes import ChannelBlock, Lanes, Tile
from lite_targets.cpu.compiler.codegen.values import Index, Reg, emit_min
from lite_targets.cpu.compiler.kernels.contraction.panel import Panel, split_packets
from lite_targets.cpu.compiler.kernels.contraction.reduction_loop import ReductionLoop
from lite_targets.cpu.compiler.kernels.layer import Layer
from lite_targets.cpu.compiler.kernels.stage import StageCall


@dataclass(frozen=True)
class DirectFallback:
    """The fallback for a float `layer` whose filters `reduction` packs."""

    layer: Layer
    reduction: ReductionLoop
    patch_size: int
    emit_epilogue: Callable[[Tile, Lanes, Reg], None]
    """Adds the bias to a packet of accumulators and stores the result."""

    def emit_patch(
        self, call: StageCall, block: ChannelBlock, y: Reg, x: Reg, width: Index
    ) -> None:
        """Overwrite `block` of the patch at (`y`, `x`) in an output of `width` pixels per row."""
        emitter, dot, size = call.emitter, self.reduction.dot, self.patch_size
        lanes, panel = dot.isa.lanes, Panel(dot, block.size)
        stride, dtype = self.layer.window.strides[0], dot.accumulator_dtype
        tap_bytes = self.reduction.count_weight_bytes(panel.vector_count)
        weights = self.reduction.add_weights(
            emitter, self.layer.weights, block.starts, panel, block.block_index
        )
        for row in emitter.emit_loop(y, emit_min(y + size, call.end_row)):
            source = call.make_source_cursor([row * stride + offset for offset in range(3)])
            for column in emitter.emit_loop(x, emit_min(x + size, width)):
                accumulators = [emitter.make_literal(0.0, dtype, lanes)] * panel.vector_count
                for channel in emitter.emit_loop(0, self.reduction.length, 1, accumulators):
                    window = [
                        source.advance(column * stride + j, channel).rows[i].load(dtype)
                        for i in range(3)
                        for j in range(3)
                    ]
                    for vector in range(panel.vector_count):
                        offset = (channel * panel.vector_count + vector) * dot.weight_bytes
                        for index, operand in enumerate(window):
                            tap = (weights + offset + index * tap_bytes).load(dtype, lanes)
                            accumulators[vector] = dot.accumulate(
                                accumulators[vector], operand.splat(lanes), tap
                            )
                tile = call.make_tile([row], block).advance(column).defer_constant_loads()
                for packet, totals in split_packets(accumulators, panel.get_weight_lanes()):
                    self.emit_epilogue(tile, packet, totals)
