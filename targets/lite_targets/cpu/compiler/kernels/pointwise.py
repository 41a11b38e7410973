"""The loop over all output elements, which runs fused elementwise nodes and copies.

Subclasses compute a value for the epilogue at each position. Views may have any strides, and
`make_elementwise_stage` merges axes to lengthen the innermost loop. The loop nest is channel
blocks, rows, pixel tiles; with one pixel per row, the first two are interchanged. A tile has about
four vectors, and is about square if the views disagree on the contiguous axis.
"""

from collections.abc import Sequence

import numpy as np

from lite.ir.extent import product
from lite.ir.operator import Node
from lite.ops.elementwise import Divide
from lite.ops.functions import Remainder
from lite_targets.cpu.compiler.codegen.epilogue import (
    Epilogue,
    RegisterValue,
    StoredValue,
    emit_dequantize,
)
from lite_targets.cpu.compiler.codegen.fixed_point_sum import FixedPointSum
from lite_targets.cpu.compiler.codegen.lanes import Lanes, Tile
from lite_targets.cpu.compiler.codegen.lookup_tables import Lookup
from lite_targets.cpu.compiler.codegen.values import Index, Reg
from lite_targets.cpu.compiler.kernels.stage import Stage, StageCall
from lite_targets.cpu.compiler.planning.views import View, estimate_dim

_MIN_ROW_ELEMENTS = 256


class Pointwise(Stage):
    """A stage that evaluates its epilogue at every output element."""

    name = "pointwise"
    is_streamable = True
    max_tile_pixels = 64
    tile_vectors = 4
    """More than 4 requires an epilogue that does not quantize."""

    def emit_body(self, call: StageCall) -> None:
        emitter = call.emitter
        width, channels = self.destination.shape[-2:]
        is_copy = width == 1 and self.source is None and not self.epilogue.nodes
        tile_elements = (
            self.tile_vectors
            * emitter.isa.lanes
            * (4 if is_copy and self.destination.dtype.itemsize == 1 else 1)
        )
        if any(_has_wide_temporaries(node) for node in self.epilogue.nodes):
            tile_elements //= 2
        # A transposition is contiguous along pixels in one view and along channels in another, so a
        # square tile suits both.
        is_transposing = width != 1 and any(_is_planar(view) for view in self.views)
        block_size = 1 << tile_elements.bit_length() // 2 if is_transposing else tile_elements
        if width == 1:  # No pixel loop reuses a block's constants, so iterate in memory order.
            outer_loops = (
                (block, rows)
                for rows in call.emit_row_loop()
                for block in call.emit_channel_loop(channels, block_size)
            )
        else:
            outer_loops = (
                (block, rows)
                for block in call.emit_channel_loop(channels, block_size)
                for rows in call.emit_row_loop()
            )
        for block, rows in outer_loops:
            row_tile = call.make_tile(rows, block)
            max_pixels = min(tile_elements >> (block.size - 1).bit_length(), self.max_tile_pixels)
            for x, pixel_count in emitter.emit_tile_loop(emitter.load_dim(width), max_pixels):
                tile = row_tile.advance(x)
                lanes = self._make_lanes(pixel_count, block.size)
                # LLVM scalarizes a loop-carried vector whose length is not a power of two.
                lanes = lanes.pad_to_multiple(
                    max(1 << (len(lanes) - 1).bit_length(), emitter.isa.lanes)
                )
                self.epilogue.emit_vector(
                    tile, lanes, self.emit_value(call, tile, lanes, rows[0], x)
                )

    def emit_value(
        self, call: StageCall, tile: Tile, lanes: Lanes, y: Index, x: Index
    ) -> RegisterValue | None:
        """Return the epilogue's seed for `lanes` of the tile at (`y`, `x`), or None without one."""
        return None

    def _make_lanes(self, pixel_count: int, channels: int) -> Lanes:
        """Return lanes in the first input's order, so that planar data is shuffled once narrow."""
        lanes = Lanes.from_grid(1, pixel_count, channels)
        is_planar = (
            self.input_views
            and self.input_views[0].strides[-2] == self.input_views[0].dtype.itemsize
        )
        return lanes[np.argsort(lanes.channel, kind="stable")] if is_planar else lanes


def forward_stored_value(node: Node, tile: Tile, lanes: Lanes, stored: Reg) -> RegisterValue:
    """Return `stored` elements of `node`'s input, dequantized if the output's encoding differs."""
    if node.inputs[0].has_same_encoding(node.output):
        return StoredValue(stored)
    return emit_dequantize(tile, lanes, node.inputs[0], stored)


def _has_wide_temporaries(node: Node | Lookup | FixedPointSum) -> bool:
    """Return whether `node` computes with many 64-bit values, which a whole tile would spill."""
    if not isinstance(node, Node):
        return False
    dtype = node.output.real_dtype
    return dtype == np.float64 or (dtype.kind != "f" and isinstance(node.op, Divide | Remainder))


def _is_planar(view: View) -> bool:
    """Return whether `view` is contiguous along pixels rather than along channels."""
    return view.strides[-2] == view.dtype.itemsize and view.strides[-1] != 0


def make_elementwise_stage(epilogue: Epilogue) -> Pointwise:
    """Return a stage that runs `epilogue` alone, with adjacent axes merged where possible."""
    values = [epilogue.result, *epilogue.operands, *(node.output for node in epilogue.nodes)]
    is_per_channel = any(v.quantization and v.quantization.axis is not None for v in values)
    views = epilogue.views if is_per_channel else _move_contiguous_axis(epilogue.views)
    shape = views[0].shape
    # An image keeps its row axis, so that the stage can be pipelined row by row.
    has_rows = len(shape) == 4 and (
        views[0].buffer.halo or estimate_dim(product(shape[2:])) >= _MIN_ROW_ELEMENTS
    )
    for axis in reversed(range(2 if has_rows else 0, len(shape) - 1 - is_per_channel)):
        views = try_merge_axes(views, axis) or views
    if has_rows and len(views[0].shape) == 3:
        views = [
            v.replace_layout((*v.shape[:2], 1, v.shape[2]), (*v.strides[:2], 0, v.strides[2]))
            for v in views
        ]
    return Pointwise(epilogue.replace_views([view.expand_to_image() for view in views]))


def _move_contiguous_axis(views: list[View]) -> list[View]:
    """Move the first operand's contiguous axis to the end, unless it is among the last two."""
    operand = views[:2][-1]
    axes = range(len(operand.shape))
    contiguous_axes = [
        axis
        for axis in axes
        if operand.strides[axis] == operand.dtype.itemsize and operand.shape[axis] != 1
    ]
    if not contiguous_axes or contiguous_axes[-1] >= len(axes) - 2 or operand.strides[-1] == 0:
        return views
    order = [*(axis for axis in axes if axis != contiguous_axes[-1]), contiguous_axes[-1]]
    return [view.transpose_axes(order) for view in views]


def try_merge_axes(views: Sequence[View], axis: int) -> list[View] | None:
    """Merge `axis` with the next axis in all `views`; return None if the strides prevent it."""
    merged = []
    for view in views:
        outer, inner = view.shape[axis : axis + 2]
        outer_stride, inner_stride = view.strides[axis : axis + 2]
        if 1 not in (outer, inner) and outer_stride != inner_stride * inner:
            return None
        shape = (*view.shape[:axis], outer * inner, *view.shape[axis + 2 :])
        stride = outer_stride if inner == 1 else inner_stride
        merged.append(
            view.replace_layout(shape, (*view.strides[:axis], stride, *view.strides[axis + 2 :]))
        )
    return merged
