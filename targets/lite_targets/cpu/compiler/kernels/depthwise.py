"""Depthwise convolution, with one channel per lane.

Source rows are interleaved in groups of `Dot.width`, so that one dot product covers several rows of
the window. Adjacent output pixels, and two output rows where strides permit, reuse the interleaved
operands. With few channels, a vector contains several pixels. The weights are packed by channel
block, row group, window column and output row. The loop nest is channel blocks, row tiles, pixel
tiles; the window is unrolled within a tile, except that a large window loops over its row groups.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from lite.system.memory import ALIGNMENT
from lite_targets.cpu.compiler.codegen.emitter import Emitter
from lite_targets.cpu.compiler.codegen.epilogue import Epilogue
from lite_targets.cpu.compiler.codegen.lanes import ChannelBlock, Cursor, Lanes, Tile
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg, concat_vectors, emit_min
from lite_targets.cpu.compiler.isa import Dot, Isa
from lite_targets.cpu.compiler.kernels.layer import Layer, load_biases
from lite_targets.cpu.compiler.kernels.stage import Stage, StageCall, add_weight_table
from lite_targets.cpu.compiler.planning.views import View, estimate_dim

_MAX_UNROLLED_TAPS = 49  # A larger window is emitted as a loop over its row groups.

_TapWeights: TypeAlias = dict[tuple[int, int, int], list[Reg] | Pointer]
"""Weight vectors or their address, keyed by (row group, window column, output row)."""


class _TilePlan(NamedTuple):
    """The register allocation of a pixel tile."""

    tile_pixels: int
    """The pixels per loop iteration, which share source operands."""
    chunk_pixels: int
    """The pixels whose accumulators are live at the same time."""
    resident_taps: int
    """The number of taps whose weights stay in registers across the loop."""
    are_rows_joint: bool
    """Whether the accumulators of all output rows of a chunk are live at the same time."""


class _TwoVectorDot(Dot):
    """Float products of a whole cache line, which a strided layer would otherwise fetch twice."""

    @property
    def interleaved_channels(self) -> int:
        return 2 * self.isa.lanes

    def interleave_rows(self, rows: Sequence[Reg]) -> list[Reg]:
        return rows[0].split(self.isa.lanes)


class Depthwise(Stage):
    """A convolution `layer` in which each output channel reads one input channel."""

    name = "depthwise"
    source: View
    is_streamable = True

    def __init__(self, isa: Isa, layer: Layer, source: View, epilogue: Epilogue) -> None:
        super().__init__(epilogue, source, layer.window)
        self.is_exact = layer.is_integer
        self.isa, self.layer, self.dot = isa, layer, layer.select_dot(isa)
        self._scaling = layer.select_scaling(isa)
        self.channels, height, self.width, _ = layer.weights.shape
        is_half_line = type(self.dot) is Dot and 8 * isa.lanes == ALIGNMENT
        if is_half_line and self.window.strides[1] > 1 and self.channels >= 2 * isa.lanes:
            self.dot = _TwoVectorDot(isa)
        self.vector_count = self.dot.interleaved_channels // isa.lanes
        stride, dilation = self.window.strides[0], self.window.dilations[0]
        is_large = height * self.width > _MAX_UNROLLED_TAPS and height > self.dot.width
        shares_rows = (
            stride == dilation == 1 < min(height, estimate_dim(self.destination.shape[-3]))
        )
        self.tile_rows = 2 if shares_rows and not is_large else 1
        taps = np.arange(self.tile_rows)[:, None] * stride + np.arange(height) * dilation
        self.source_rows = np.unique(taps).tolist()
        group_count = -(-len(self.source_rows) // self.dot.width)
        self.window_iterations, self.group_count = (
            (group_count, 1) if is_large else (1, group_count)
        )
        # Each output row's weights, indexed by source row; zero for rows outside its window.
        expanded = np.zeros(
            (self.tile_rows, group_count * self.dot.width, self.width, self.channels),
            layer.weights.dtype,
        )
        self.used_groups: set[tuple[int, int]] = set()
        for row, indices in enumerate(np.searchsorted(self.source_rows, taps)):
            expanded[row, indices] = layer.weights[..., 0].transpose(1, 2, 0)
            self.used_groups |= {
                (row, index // self.dot.width % self.group_count) for index in indices.tolist()
            }
        self.weights = expanded.reshape(
            self.tile_rows, self.window_iterations, self.group_count, self.dot.width, self.width, -1
        )
        self.weight_bytes = self.weights.size * self.dot.weight_dtype.itemsize
        self.work_per_element = (
            self.window_iterations * len(self.used_groups) * self.width / self.tile_rows + 6
        )

    def emit_body(self, call: StageCall) -> None:
        emitter = call.emitter
        dot = self.dot
        width = self.destination.shape[-2]
        for block in call.emit_channel_loop(self.channels, dot.interleaved_channels):
            channels = 1 << (block.size - 1).bit_length()
            packet = Lanes.from_grid(1, dot.interleaved_channels // channels, channels)
            plan = self._plan_tile(dot.interleaved_channels // channels)
            weights = self._pack_weights(
                emitter, block, packet[dot.get_channel_order()], plan.resident_taps
            )
            for rows in call.emit_row_loop():
                row_tile = call.make_tile(rows, block)
                make_source = self._make_source_loader(call, rows[0], block)
                for x, pixel_count in emitter.emit_tile_loop(
                    emitter.load_dim(width), plan.tile_pixels
                ):
                    self._emit_tile(
                        row_tile.advance(x),
                        functools.partial(make_source, x),
                        packet,
                        pixel_count,
                        plan,
                        weights,
                    )

    def _make_source_loader(
        self, call: StageCall, y: Index, block: ChannelBlock
    ) -> Callable[[Index, Index], Cursor]:
        """Return a function from an output column and a window iteration to the source cursor."""
        top = y * self.window.strides[0]
        _, stride = self.window.strides
        group_rows = self.dot.width
        if self.window_iterations == 1:
            rows = call.make_source_cursor([top + row for row in self.source_rows])
            rows = rows.advance(0, block.start)
            return lambda x, iteration: rows.advance(x * stride)
        dilation, last = self.window.dilations[0], self.source_rows[-1]
        return lambda x, iteration: call.make_source_cursor(
            [
                top + emit_min((iteration * group_rows + row) * dilation, last)
                for row in range(group_rows)
            ]
        ).advance(x * stride, block.start)

    def _plan_tile(self, packet_pixels: int) -> _TilePlan:
        """Choose the tile size for packets of `packet_pixels` pixels.

        If a whole window of operands fits in registers, it slides along the row, one packet at a
        time. Otherwise several packets are accumulated at once to hide instruction latency.
        """
        isa = self.isa
        vector_count = self.vector_count
        group_count = self.group_count
        available_registers = (isa.register_count - self.dot.temporary_registers) // vector_count
        packet_count = -(-estimate_dim(self.destination.shape[-2]) // packet_pixels)
        is_sliding = (
            self.window_iterations == 1 < vector_count
            and group_count * self.width + 2 <= available_registers
        )
        if is_sliding:
            max_packets = max(
                isa.max_unrolled_macs // (len(self.used_groups) * self.width * vector_count), 2
            )
            used_registers = group_count * self.width + 2
        else:
            max_packets = max(
                min(
                    (available_registers - 1) // (self.tile_rows + 1),
                    isa.min_accumulator_count * 3 // (4 if self.window_iterations == 1 else 2),
                ),
                1,
            )
            used_registers = (
                max_packets * (self.tile_rows + 1) + 1
                if self.window_iterations == 1
                else available_registers
            )
        tile_packets = -(-packet_count // -(-packet_count // max_packets))
        chunk_packets = 1 if is_sliding else tile_packets
        if is_sliding and self._can_share_weights(available_registers):
            tile_packets = min(tile_packets + tile_packets % 2, packet_count)
            return _TilePlan(tile_packets * packet_pixels, 2 * packet_pixels, 0, False)
        return _TilePlan(
            tile_packets * packet_pixels,
            chunk_packets * packet_pixels,
            max(available_registers - used_registers - (is_sliding and isa.can_pair_loads), 0),
            chunk_packets > 1,
        )

    def _can_share_weights(self, available_registers: int) -> bool:
        """Return whether two adjacent packets of a sliding window should share each weight load."""
        # Two accumulators, the operands of one more column, the weights and a temporary.
        required_registers = self.group_count * (self.width + 1) + 4
        is_out_of_order = self.isa.can_pair_loads and not self.isa.cpu.is_in_order
        return is_out_of_order and required_registers <= available_registers

    def _pack_weights(
        self, emitter: Emitter, block: ChannelBlock, lanes: Lanes, resident_taps: int
    ) -> _TapWeights:
        """Pack the weights of `block` in order of use, and preload the first `resident_taps`."""
        dot = self.dot
        keys = np.ndindex(self.group_count, self.width, self.tile_rows)
        taps = [
            (group, column, row) for group, column, row in keys if (row, group) in self.used_groups
        ]
        by_tap = np.stack([self.weights[row, :, group, :, x] for group, x, row in taps], 1)
        selected = by_tap.take(block.starts[:, None] + lanes.channel, axis=-1, mode="clip")
        shape = (
            len(block.starts),
            self.window_iterations * len(taps),
            self.vector_count,
            -1,
            dot.width,
        )
        packed = dot.pack_weights(selected.transpose(3, 0, 1, 4, 2).reshape(shape))
        start = add_weight_table(emitter, packed, block.block_index)
        addresses = [start + index * packed[0, 0].nbytes for index in range(len(taps))]
        resident_vectors = [
            dot.load_columns(address, self.vector_count) for address in addresses[:resident_taps]
        ]
        return dict(zip(taps, [*resident_vectors, *addresses[resident_taps:]], strict=True))

    def _emit_tile(
        self,
        tile: Tile,
        make_source: Callable[[Index], Cursor],
        packet: Lanes,
        pixel_count: int,
        plan: _TilePlan,
        weights: _TapWeights,
    ) -> None:
        """Emit the products and the epilogue for `pixel_count` pixels of `tile`."""
        dot = self.dot
        stride = self.window.strides[1]
        packet_pixels = int(packet.pixel[-1]) + 1
        ordered_lanes = packet[dot.get_channel_order()]
        iteration_bytes = len(weights) * self.vector_count * dot.weight_bytes
        last_column = (pixel_count - 1) * stride + (self.width - 1) * self.window.dilations[1]
        operands: dict[tuple[int, int], list[Reg]] = {}

        def load_operand(source: Cursor, group: int, first_pixel: int, column: int) -> list[Reg]:
            """Return the interleaved rows of `group` at one tap. Each position is loaded once."""
            offset = first_pixel * stride + column * self.window.dilations[1]
            if (group, offset) not in operands:
                rows = range(len(source.rows))[group * dot.width :][: dot.width]
                required = packet.mask_outside((last_column - offset) // stride + 1, len(packet))
                loaded = [
                    source.load(required.shift_positions(row, offset, stride)) for row in rows
                ]
                operands[group, offset] = dot.interleave_rows(
                    (loaded + loaded[-1:] * dot.width)[: dot.width]
                )
            return operands[group, offset]

        def add_products(
            outputs: list[tuple[int, int]], accumulators: list[Reg], iteration: Index
        ) -> None:
            """Add the products of one window iteration to the accumulators of `outputs`."""
            source = make_source(iteration)
            for (group, column, row), tap in weights.items():
                row_outputs = [
                    (i, first_pixel)
                    for i, (output_row, first_pixel) in enumerate(outputs)
                    if output_row == row
                ]
                if not row_outputs:
                    continue
                columns = (
                    tap
                    if isinstance(tap, list)
                    else dot.load_columns(
                        tap.add_offset(iteration, iteration_bytes), self.vector_count
                    )
                )
                for index, first_pixel in row_outputs:
                    output_slice = slice(index * self.vector_count, (index + 1) * self.vector_count)
                    inputs = load_operand(source, group, first_pixel, column)
                    accumulators[output_slice] = map(
                        dot.accumulate, accumulators[output_slice], inputs, columns
                    )

        # Store in reverse order, because a row past the end is clamped to the last row.
        all_rows = range(self.tile_rows)[::-1]
        for start in range(0, pixel_count, plan.chunk_pixels):
            first_pixels = range(start, min(start + plan.chunk_pixels, pixel_count), packet_pixels)
            is_joint = plan.are_rows_joint and len(first_pixels) > 1
            for rows in [all_rows] if is_joint else [[row] for row in all_rows]:
                tile = tile.defer_constant_loads()
                outputs = [*itertools.product(rows, first_pixels)]
                biases = load_biases(
                    self.isa, tile, self._scaling.bias, [ordered_lanes] * len(outputs)
                )
                accumulators = [vector for bias in biases for vector in bias]
                for iteration in tile.emit.emit_loop(0, self.window_iterations, 1, accumulators):
                    add_products(outputs, accumulators, iteration)
                for index, (row, first_pixel) in enumerate(outputs):
                    totals = concat_vectors(
                        accumulators[index * self.vector_count :][: self.vector_count]
                    )
                    lanes = ordered_lanes.shift_positions(row, first_pixel).mask_outside(
                        pixel_count, tile.block.size
                    )
                    self.epilogue.emit_vector(
                        tile, lanes, self._scaling.emit_result(tile, lanes, totals)
                    )
