"""Integer convolution and fully connected layers on microcontrollers, by partial im2col.

The loop nest is rows, pixel tiles, groups, channel blocks and the reduction. The windows of a
tile's pixels are copied to the stack once, and then serve all channel blocks. A window consists of
contiguous segments: one per row if the layer is ungrouped and undilated, and otherwise one per tap.
"""

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lite.dtypes import INT32, UINT8, Array
from lite.ir.extent import Dim, Extent, round_up
from lite_targets.cpu.compiler.codegen.epilogue import Epilogue
from lite_targets.cpu.compiler.codegen.lanes import ChannelBlock, Cursor, Lanes, Tile
from lite_targets.cpu.compiler.codegen.loops import emit_address_loop
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg, concat_vectors
from lite_targets.cpu.compiler.isa.cortex_m import Thumb1
from lite_targets.cpu.compiler.isa.patch_dot import Accumulators, HeliumDot, PatchDot
from lite_targets.cpu.compiler.kernels.layer import Layer
from lite_targets.cpu.compiler.kernels.requantizer import Requantizer
from lite_targets.cpu.compiler.kernels.stage import Stage, StageCall, add_weight_table
from lite_targets.cpu.compiler.planning.views import View, estimate_dim

_MAX_PATCH_BYTES = 4608
# Under a memory limit, the patches of a tile of several pixels take at most this fraction of it.
_MAX_PATCH_FRACTION = 1 / 16
_MAX_WINDOW_HEIGHT = 64
_TILE_OVERHEAD_INSTRUCTIONS = 12
# The instructions per output row that are worth spending to save a byte of memory.
_COST_PER_STACK_BYTE, _COST_PER_FLASH_BYTE = 3, 2
_UNROLLED_COPY_COUNT = 16


class _Plan(NamedTuple):
    """A tile of `pixels` by `channels`, and its estimated instructions per row of the output."""

    cost: float
    dot: PatchDot
    pixels: int
    channels: int


class PatchContraction(Stage):
    """The integer `layer`. It is applicable if `plan` is not None."""

    name = "patch_contraction"
    source: View
    is_streamable = True

    def __init__(self, isa: Thumb1, layer: Layer, source: View, epilogue: Epilogue) -> None:
        super().__init__(epilogue, source, layer.window)
        self.isa, self.layer = isa, layer
        channels, self.height, width, self.depth = layer.weights.shape
        self.channels = channels // layer.groups
        is_row_contiguous = (
            layer.groups == 1 and layer.window.dilations[1] == 1 and source.has_dense_rows
        )
        self.row_segments = 1 if is_row_contiguous else width
        self.segment_length = width * self.depth // self.row_segments
        self.weight_bytes, self.work_per_element = layer.weights.size, layer.weights[0].size
        plans = [
            _Plan(self._estimate_cost(dot, *tile), dot, *tile)
            for dot in isa.list_patch_dots(layer.weights)
            for tile in dot.list_tiles()
        ]
        best = min(plans, key=lambda plan: (plan.cost, plan.pixels), default=None)
        is_applicable = best and best.cost < math.inf and self.height <= _MAX_WINDOW_HEIGHT
        self.plan = best if is_applicable else None

    def _is_in_place(self, dot: PatchDot) -> bool:
        return dot.can_read_in_place and self.height * self.row_segments == 1

    def _get_patch_length(self, dot: PatchDot) -> int:
        segment_count = self.height * self.row_segments
        return round_up(segment_count * len(dot.get_element_order(self.segment_length)), dot.depth)

    def _count_patch_bytes(self, dot: PatchDot, pixels: int) -> int:
        length = self._get_patch_length(dot)
        pixel_stride, element_stride = dot.get_patch_strides(pixels, length)
        return 0 if self._is_in_place(dot) else max(pixels * pixel_stride, length * element_stride)

    def _estimate_cost(self, dot: PatchDot, pixels: int, channels: int) -> float:
        limit = self.isa.cpu.memory_limit if pixels > 1 else None
        max_bytes = min(_MAX_PATCH_BYTES, (limit or math.inf) * _MAX_PATCH_FRACTION)
        if self._count_patch_bytes(dot, pixels) > max_bytes:
            return math.inf
        step_count = self._get_patch_length(dot) // dot.depth
        tile_count, remainder = divmod(estimate_dim(self.destination.shape[-2]), pixels)
        # A copy takes about one instruction per byte of the patch.
        copy_count = tile_count + remainder / pixels
        copy_cost = self._count_patch_bytes(dot, pixels) * (copy_count + _COST_PER_STACK_BYTE)
        padding_bytes = -self.channels % channels * self._get_patch_length(dot)
        return (
            copy_cost
            + padding_bytes * _COST_PER_FLASH_BYTE
            + -(-self.channels // channels)
            * sum(
                step_count * dot.count_step_instructions(size, channels) * count
                + (size * channels * dot.reduction_overhead + _TILE_OVERHEAD_INSTRUCTIONS) * count
                for size, count in ((pixels, tile_count), (remainder, remainder > 0))
            )
        )

    def emit_body(self, call: StageCall) -> None:
        assert self.plan
        emitter, window, (_, dot, tile_pixels, block_size) = call.emitter, self.window, self.plan
        self._dot, self._block_size = self._adapt_alignment(dot), block_size
        bias = self.layer.bias - dot.source_offset * self.layer.weights.sum((1, 2, 3), np.int64)
        self._requantizer = Requantizer(self.isa, self.layer, bias.astype(INT32))
        storage = emitter.allocate_stack(self._count_patch_bytes(dot, tile_pixels))
        width = emitter.load_dim(self.destination.shape[-2])
        pixel_stride = emitter.load_dim(self.source.strides[-2] * window.strides[1])
        for (y,) in call.emit_row_loop():
            top = y * window.strides[0]
            rows = call.make_source_cursor(
                [top + i * window.dilations[0] for i in range(self.height)]
            )
            cursors = call.make_tile([y], ChannelBlock(0, 0, 0, np.zeros(1, int))).cursors
            for x, pixel_count in emitter.emit_tile_loop(width, tile_pixels):
                for group in emitter.emit_loop(0, self.layer.groups):
                    source = rows.advance(x * window.strides[1], group * self.depth)
                    if self._is_in_place(dot):
                        start = source.rows[0]
                        patches = [start.add_offset(i, pixel_stride) for i in range(pixel_count)]
                        element_stride = 1
                    else:
                        patches, element_stride = self._emit_patches(source, storage, pixel_count)
                    row_cursors = {view: cursor.advance(x) for view, cursor in cursors.items()}
                    self._emit_blocks(call, row_cursors, group, patches, element_stride)

    def _adapt_alignment(self, dot: PatchDot) -> PatchDot:
        """Return `dot` for unaligned patches if it reads them from an unaligned source."""
        byte_counts: list[Dim] = [self.source.offset, *self.source.strides[:-1], self.depth]
        is_aligned = self.source.buffer.is_in_workspace and not any(
            isinstance(x, Extent) or x % 4 for x in byte_counts
        )
        if isinstance(dot, HeliumDot) and self._is_in_place(dot) and not is_aligned:
            dot = copy.copy(dot)
            dot.patch_alignment = 1
        return dot

    def _emit_patches(
        self, source: Cursor, storage: Pointer, pixel_count: int
    ) -> tuple[list[Pointer], int]:
        """Copy `pixel_count` windows from `source`; return their patches and the element stride."""
        emit, dot, length = storage.emit, self._dot, self.segment_length
        patch_stride, stride = dot.get_patch_strides(pixel_count, self._get_patch_length(dot))
        patches = [storage + pixel * patch_stride for pixel in range(pixel_count)]
        segment_bytes = len(dot.get_element_order(length)) * stride
        pixel_stride = emit.load_dim(self.source.strides[-2])
        chunk_length = dot.copy_length * max(_UNROLLED_COPY_COUNT // pixel_count, 1)
        for row_index, row in enumerate(source.rows):
            for segment in emit.emit_loop(0, self.row_segments):
                start = row.add_offset(segment * self.window.dilations[1], pixel_stride)
                segment_start = (
                    storage + row_index * self.row_segments * segment_bytes
                ).add_offset(segment, segment_bytes)
                for first, count in emit.emit_tile_loop(length, chunk_length):
                    chunk, target = start + first, segment_start.add_offset(first, stride)
                    for pixel in range(pixel_count):
                        origin = chunk.add_offset(pixel * self.window.strides[1], pixel_stride)
                        for index in range(0, count, dot.copy_length):
                            patch = target + (pixel * patch_stride + index * stride)
                            dot.emit_copy(origin + index, patch, stride, count - index)
        return patches, stride

    def _pack_records(self, starts: Array) -> Array:
        """Return the record of the block at each channel in `starts`."""
        dot, channels = self._dot, starts[:, None] + np.arange(self._block_size)
        order = dot.get_element_order(self.segment_length)
        segments = self.layer.weights.take(channels, axis=0, mode="clip").reshape(
            *channels.shape, -1, self.segment_length
        )
        ordered = segments.take(order, axis=-1, mode="clip") * (order < self.segment_length)
        padded = np.zeros((*channels.shape, self._get_patch_length(dot)), ordered.dtype)
        padded[..., : ordered[0, 0].size] = ordered.reshape(*channels.shape, -1)
        steps = padded.reshape(*channels.shape, -1, dot.depth).swapaxes(1, 2)
        return self._requantizer.make_records(dot.pack_weights(steps), channels)

    def _emit_blocks(
        self,
        call: StageCall,
        cursors: dict[View, Cursor],
        group: Index,
        patches: list[Pointer],
        element_stride: int,
    ) -> None:
        """Compute all channels of `group` for the pixels of `patches`, which are at `cursors`."""
        emitter, size = call.emitter, self._block_size
        corrections = [self._emit_correction(patch, element_stride) for patch in patches]
        full_count, remainder = divmod(self.channels, size)
        for first, block_count, live_count in (
            (0, full_count, size),
            (full_count * size, int(remainder > 0), remainder),
        ):
            group_starts = np.arange(self.layer.groups)[:, None] * self.channels
            starts = (group_starts + first + np.arange(block_count) * size).ravel()
            for index in emitter.emit_loop(0, block_count):
                start = group * self.channels + index * size + first
                block = ChannelBlock(group * block_count + index, start, live_count, starts)
                record = add_weight_table(emitter, self._pack_records(starts), block.block_index)
                sums, constants = self._emit_reduction(patches, element_stride, record)
                for pixel, channel in sums:
                    sums[pixel, channel] -= corrections[pixel]
                block_cursors = {view: cursor.advance(0, start) for view, cursor in cursors.items()}
                tile = Tile(emitter, block_cursors, block).defer_constant_loads()
                self._emit_epilogue(tile, sums, constants, len(patches))

    def _emit_correction(self, patch: Pointer, element_stride: int) -> Index:
        """Return the products of `patch` with the offset of the stored weights."""
        emit, length = patch.emit, self._get_patch_length(self._dot)
        if not self._dot.weight_offset:
            return 0
        total = [emit.make_literal(0, INT32)]
        chunk_length = math.gcd(length, _UNROLLED_COPY_COUNT)
        for first in emit.emit_loop(0, length, chunk_length, total):
            chunk = patch.add_offset(first, element_stride).make_opaque()
            for index in range(chunk_length):
                total[0] += (chunk + index * element_stride).load(UINT8).astype(INT32)
        return total[0] * self._dot.weight_offset

    def _emit_reduction(
        self, patches: Sequence[Pointer], element_stride: int, record: Pointer
    ) -> tuple[Accumulators, Pointer]:
        """Return the sums of `patches` with the weights in `record`, and the address after those.

        The steps that do not fill an iteration come first, because they need no initial zeros.
        """
        dot, size, sums = self._dot, self._block_size, Accumulators()
        step_count, unrolled = self._get_patch_length(dot) // dot.depth, dot.max_unrolled_steps
        patch_step, weight_step = dot.depth * element_stride, dot.depth * size
        iteration_count = step_count // unrolled if step_count >= 2 * unrolled else 0
        leading_count = step_count - iteration_count * unrolled
        bases = {id(patch.base): Pointer(patch.emit, patch.base) for patch in patches}

        def emit_steps(addresses: Sequence[Pointer], count: int) -> None:
            starts = dict(zip(bases, addresses[1:], strict=True))
            for step in range(count):
                sources = [starts[id(x.base)] + (x.offset + step * patch_step) for x in patches]
                dot.emit_step(sources, addresses[0] + step * weight_step, size, sums)

        addresses = [record.make_opaque(), *(base.make_opaque() for base in bases.values())]
        strides = [weight_step, *[patch_step] * len(bases)]
        emit_steps(addresses, leading_count)
        addresses = [x + leading_count * step for x, step in zip(addresses, strides, strict=True)]
        if iteration_count:
            keys = [(pixel, channel) for pixel in range(len(patches)) for channel in range(size)]
            carry = [sums.get(key, record.emit.make_literal(0, INT32)) for key in keys]
            with emit_address_loop(
                addresses, [x * unrolled for x in strides], iteration_count, carry
            ):
                sums.update(zip(keys, carry, strict=True))
                emit_steps(addresses, unrolled)
                carry[:] = [sums[key] for key in keys]
        dot.finalize_accumulators(sums)
        return sums, addresses[0] + -(step_count * weight_step) % 4

    def _emit_epilogue(
        self, tile: Tile, sums: Accumulators, constants: Pointer, pixel_count: int
    ) -> None:
        width = self.isa.lanes

        def gather_sums(pixel: int, first: int) -> Reg:
            scalars = [sums[pixel, channel] for channel in range(first, first + width)]
            return concat_vectors([x.splat(1) for x in scalars]) if width > 1 else scalars[0]

        for first in range(0, tile.block.size, width):
            totals = [gather_sums(pixel, first) for pixel in range(pixel_count)]
            results = self._requantizer.emit_results(totals, constants, self._block_size, first)
            lanes = Lanes.from_grid(1, 1, tile.block.size)[np.arange(first, first + width)]
            for pixel, result in enumerate(results):
                self.epilogue.emit_vector(tile, lanes.shift_positions(pixel=pixel), result)
