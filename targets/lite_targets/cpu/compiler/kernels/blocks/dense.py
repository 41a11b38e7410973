"""The product of block-quantized weights and inputs that are rounded to int8.

`QuantizeBlocks` stores each block of a row as its integers, its float32 scale, and the sum of its
integers, which corrects for the weights' zero points. That is a float32, or if the zero points are
one integer, its int32 product with the weights' offset.

`BlockProduct` loops over panels. One row is multiplied directly by the packed weights, at the speed
of memory. For a tile of rows the panel is first unpacked to bytes, which all tiles then share.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from lite.dtypes import FLOAT32, INT8, INT32, UINT8, Array
from lite.ir.extent import Dim, get_bounds, product
from lite.ir.symmetric_int8 import compute_scale
from lite_targets.cpu.compiler.codegen.emitter import Emitter
from lite_targets.cpu.compiler.codegen.epilogue import Epilogue
from lite_targets.cpu.compiler.codegen.lanes import Lanes, Tile
from lite_targets.cpu.compiler.codegen.symmetric_int8 import (
    emit_integer_reduction,
    emit_integers,
    emit_magnitude,
)
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg, concat_vectors, emit_min
from lite_targets.cpu.compiler.isa.block_dot import STEP_DEPTH
from lite_targets.cpu.compiler.kernels.blocks.panels import BlockPanels
from lite_targets.cpu.compiler.kernels.stage import Stage, StageCall
from lite_targets.cpu.compiler.kernels.tensor_stage import TensorStage
from lite_targets.cpu.compiler.planning.views import Buffer, View

_TRAILER_BYTES = 8


class QuantizeBlocks(TensorStage):
    """Rounds the float32 `source`, for a product with `panels`."""

    name = "quantize_blocks"

    def __init__(self, source: View, panels: BlockPanels) -> None:
        self._panels, block_size = panels, panels.group_size
        self._block_size, self._block_count = block_size, int(source.shape[-1]) // block_size
        row_bytes = self._block_count * (block_size + _TRAILER_BYTES)
        super().__init__([source], [Buffer(UINT8, (*source.shape[:-1], row_bytes)).make_view()])
        self.parallel_work = 8 * product(source.shape)

    def emit_body(self, call: StageCall) -> None:
        source, size = self.inputs[0], self._block_size
        for indices in call.emit_work_loop(*source.shape[:-1]):
            row, result = (call.get_pointer(x, *indices) for x in (source, self.outputs[0]))
            for index in call.emitter.emit_loop(0, self._block_count):
                x = row.add_offset(index, 4 * size).load(FLOAT32, size)
                magnitude = emit_magnitude(x, bounds_pairs=self._panels.dot.bits == 8)
                integers = emit_integers(x, magnitude)
                block = result.add_offset(index, size + _TRAILER_BYTES)
                block.store(integers.astype(INT8))
                (block + size).store(compute_scale(magnitude))
                total, panels = emit_integer_reduction("add", integers), self._panels
                (block + size + 4).store(
                    total.astype(FLOAT32) if panels.has_zero_points else total * panels.offset
                )


class BlockProduct(Stage):
    """The result of `QuantizeBlocks` in `source` times the rows of `panels`, plus `bias`."""

    name = "block_product"
    is_exact = False
    source: View

    def __init__(self, source: View, panels: BlockPanels, bias: Array, epilogue: Epilogue) -> None:
        super().__init__(epilogue, source)
        self._panels, self._bias, self._tile_rows = panels, bias, panels.dot.tile_rows
        self._group_count = panels.block_count * panels.groups_per_block
        self._unpacked_group_bytes = panels.step_count * panels.step_bytes + 8 * panels.width
        self._has_tiles = get_bounds(source.shape[-2])[1] >= self._tile_rows
        # A stage with scratch memory is never divided into row blocks, which would reread weights.
        self.scratch = View.from_scratch_size(
            self._has_tiles * self._group_count * self._unpacked_group_bytes
        )
        self.weight_bytes = int(panels.view.buffer.size)
        self.work_per_element = self._group_count * panels.group_size / 2

    @property
    def views(self) -> list[View]:
        return [*super().views, self._panels.view]

    def emit_body(self, call: StageCall) -> None:
        emitter, panels = call.emitter, self._panels
        for rows in call.emit_row_loop():
            for first, end in self._emit_row_ranges(emitter, self.source.shape[-2]):
                source = call.get_row_pointer(self.source, rows[0])
                tiled_end = end - (end - first) % self._tile_rows if self._has_tiles else first
                for block in call.emit_channel_loop(panels.row_count, panels.width):
                    panel = (call.get_pointer(panels.view), block.start // panels.width)
                    tile = call.make_tile(rows, block).defer_constant_loads
                    if self._has_tiles:
                        with emitter.emit_if(emitter.make_index(tiled_end) > first):
                            unpacked = self._emit_unpack(call, panel)
                            for x in emitter.emit_loop(first, tiled_end, self._tile_rows):
                                sums = self._emit_tile(self._get_sources(source, x), unpacked)
                                self._emit_results(tile().advance(x), sums)
                    for x in emitter.emit_loop(tiled_end, end):
                        sums = self._emit_row(self._get_sources(source, x, 1), panel)
                        self._emit_results(tile().advance(x), sums)

    def _emit_row_ranges(self, emitter: Emitter, count: Dim) -> Iterator[tuple[Index, Index]]:
        """Loop over ranges of `count` rows whose inputs stay in the L2 cache for all panels."""
        fitting = emitter.isa.cpu.l2_bytes // 2 // int(self.source.shape[-1])
        size, total = max(fitting // self._tile_rows, 16) * self._tile_rows, emitter.load_dim(count)
        for first in emitter.emit_loop(0, total, size):
            yield first, emit_min(first + size, total)

    def _get_sources(self, source: Pointer, x: Index, count: int = 0) -> list[Pointer]:
        """Return the addresses of `count` rows from row `x`, by default those of a tile."""
        stride = int(self.source.strides[-2])
        first = source.add_offset(x, stride)
        return [first + index * stride for index in range(count or self._tile_rows)]

    def _load_parameters(self, block: Pointer) -> list[tuple[Reg, Reg | None]]:
        """Return the scales and the negated zero points of each vector of the packed `block`."""
        lanes = self._panels.dot.isa.lanes
        starts = range(0, self._panels.width, lanes)
        return [self._panels.load_parameters(block, start, lanes) for start in starts]

    def _emit_row(self, sources: list[Pointer], panel: tuple[Pointer, Index]) -> list[Reg]:
        """Return the sums of one row of `sources` and the packed `panel`."""
        sums = self._make_zero_sums(sources)
        for index, block, group in self._panels.emit_group_loop(*panel, sums):
            load_weights = self._panels.make_step_loader(group)
            multiply = partial(self._panels.dot.multiply_block, load_weights=load_weights)
            self._accumulate_group(
                sums, sources, index, multiply, partial(self._load_parameters, block)
            )
        return sums

    def _emit_unpack(self, call: StageCall, panel: tuple[Pointer, Index]) -> Pointer:
        """Store each group of `panel` as bytes, scales and negated zero points; return where."""
        assert self.scratch
        scratch, panels = call.get_pointer(self.scratch), self._panels
        for index, block, group in panels.emit_group_loop(*panel):
            address = scratch.add_offset(index, self._unpacked_group_bytes)
            load_weights = panels.make_step_loader(group)
            vectors = panels.dot.arrange_group([*map(load_weights, range(panels.step_count))])
            parameters = [x for pair in self._load_parameters(block) for x in pair]
            for position, vector in enumerate([*vectors, *parameters]):
                if vector is not None:
                    (address + position * STEP_DEPTH * panels.dot.isa.lanes).store(vector)
        return scratch

    def _emit_tile(self, sources: list[Pointer], unpacked: Pointer) -> list[Reg]:
        """Return the sums of `sources` and the panel that `_emit_unpack` has stored."""
        sums, panels = self._make_zero_sums(sources), self._panels
        lanes, vector_bytes = panels.dot.isa.lanes, STEP_DEPTH * panels.dot.isa.lanes
        starts = range(0, panels.step_bytes, vector_bytes)
        for index in unpacked.emit.emit_loop(0, self._group_count, 1, sums):
            group = unpacked.add_offset(index, self._unpacked_group_bytes)

            def load_parameters(group: Pointer = group) -> list[tuple[Reg, Reg | None]]:
                address = group + panels.step_count * panels.step_bytes
                pairs = [(address + 2 * x).load(FLOAT32, 2 * lanes).split(lanes) for x in starts]
                return [(a, b if panels.has_zero_points else None) for a, b in pairs]

            multiply = partial(panels.dot.multiply_group, group=group)
            self._accumulate_group(sums, sources, index, multiply, load_parameters)
        return sums

    def _make_zero_sums(self, sources: Sequence[Pointer]) -> list[Reg]:
        dot = self._panels.dot
        zero = sources[0].emit.make_literal(0, FLOAT32, dot.isa.lanes)
        return [zero] * (len(sources) * dot.vector_count)

    def _accumulate_group(
        self,
        sums: list[Reg],
        sources: Sequence[Pointer],
        index: Index,
        multiply: Callable[..., None],
        load_parameters: Callable[[], list[tuple[Reg, Reg | None]]],
    ) -> None:
        """Add the products of block `index` of `sources` and a group of weights to `sums`."""
        panels = self._panels
        blocks = [x.add_offset(index, panels.group_size + _TRAILER_BYTES) for x in sources]
        trailers, lanes = [block + panels.group_size for block in blocks], panels.dot.isa.lanes
        zero = blocks[0].emit.make_literal(0, INT32, lanes)
        corrections = [
            (x + 4).load(INT32).splat(lanes) if panels.offset else zero for x in trailers
        ]
        totals = [[correction] * panels.dot.vector_count for correction in corrections]
        multiply(totals, blocks, step_count=panels.step_count)
        parameters = load_parameters()
        for row, trailer in enumerate(trailers):
            input_scale, input_sum = trailer.load(FLOAT32), (trailer + 4).load(FLOAT32)
            for column, (scales, offsets) in enumerate(parameters):
                total = totals[row][column].astype(FLOAT32)
                if offsets is not None:
                    total = offsets.call_intrinsic("fmuladd", input_sum, total)
                position = row * len(parameters) + column
                sums[position] = total.call_intrinsic(
                    "fmuladd", scales * input_scale, sums[position]
                )

    def _emit_results(self, tile: Tile, sums: list[Reg]) -> None:
        """Add the bias to `sums`, which have a panel for each row, and emit the epilogue."""
        count = self._panels.dot.vector_count
        lanes = Lanes.from_grid(1, 1, self._panels.width).mask_outside(1, tile.block.size)
        for row in range(len(sums) // count):
            result = concat_vectors(sums[row * count : (row + 1) * count])
            if self._bias.any():
                result += tile.load_per_channel(self._bias, lanes)
            self.epilogue.emit_vector(tile, lanes.shift_positions(pixel=row), result)
