"""The product of two non-constant matrices, as in attention.

An image row of the output is one matrix of the batch, a pixel is a matrix row, and a channel is a
matrix column. The loop nest is matrices, column blocks, row tiles, the reduction axis. Each
iteration of the last accumulates the outer product of broadcast elements of the left operand and
vectors of the right operand. If many row tiles read a block of a wide right operand, it is first
packed into scratch memory: its rows would otherwise compete for a few cache sets.
"""

from lite.ir.extent import round_up
from lite_targets.cpu.compiler.codegen.epilogue import Epilogue
from lite_targets.cpu.compiler.codegen.lanes import Cursor, Lanes
from lite_targets.cpu.compiler.codegen.values import Reg
from lite_targets.cpu.compiler.isa import Dot, Isa
from lite_targets.cpu.compiler.kernels.contraction.panel import split_packets
from lite_targets.cpu.compiler.kernels.contraction.tiling import choose_tiling
from lite_targets.cpu.compiler.kernels.stage import Stage, StageCall
from lite_targets.cpu.compiler.planning.views import View, estimate_dim

_MIN_PACKED_ROWS = 24


class MatMul(Stage):
    """The product of `left` and `right`, in their element type. Integers wrap around."""

    name = "matmul"
    source: View

    def __init__(
        self, isa: Isa, left: View, right: View, epilogue: Epilogue, is_reproducible: bool
    ) -> None:
        super().__init__(epilogue, left)
        self.right, self.is_exact = right, is_reproducible or left.dtype.kind != "f"
        height, width = map(estimate_dim, self.destination.shape[-2:])
        self.work_per_element = depth = estimate_dim(left.shape[-1])
        words = max(left.dtype.itemsize // 4, 1)
        self.lanes = max(isa.lanes // words, 1)
        image = (1, self.destination.shape[-2])
        self.tiling = choose_tiling(Dot(isa), image, max(width * words, 1), depth)
        self.panel_bytes = self.tiling.vectors * self.lanes * left.dtype.itemsize
        right_bytes = depth * estimate_dim(right.strides[-2])
        if height >= _MIN_PACKED_ROWS and right_bytes > isa.cpu.l1_bytes:
            self.scratch = View.from_scratch_size(left.shape[-1] * self.panel_bytes)

    @property
    def input_views(self) -> list[View]:
        return [*super().input_views, self.right]

    def emit_body(self, call: StageCall) -> None:
        emitter = call.emitter
        *_, height, width = self.destination.shape
        for rows in call.emit_row_loop():
            left, right = (
                Cursor(view, [call.get_row_pointer(view, rows[0])])
                for view in (self.source, self.right)
            )
            for block in call.emit_channel_loop(width, self.tiling.vectors * self.lanes):
                panel = self._pack_panel(call, right.advance(0, block.start), block.size)
                for x, row_count in emitter.emit_tile_loop(
                    emitter.load_dim(height), self.tiling.pixels
                ):
                    accumulators = self._multiply_tile(
                        left.advance(x), panel, row_count, block.size
                    )
                    tile = call.make_tile(rows, block).advance(x)
                    grid = Lanes.from_grid(1, row_count, round_up(block.size, self.lanes))
                    for packet, totals in split_packets(
                        accumulators, grid.mask_outside(row_count, block.size)
                    ):
                        padded = packet.pad_to_multiple(emitter.isa.lanes)
                        self.epilogue.emit_vector(
                            tile, padded, totals.extract_lanes(0, len(padded))
                        )

    def _pack_panel(self, call: StageCall, right: Cursor, column_count: int) -> Cursor:
        """Return a cursor for `column_count` columns from `right`, in scratch memory if any."""
        if not self.scratch:
            return right
        depth, dtype = self.source.shape[-1], self.source.dtype
        layout = self.right.replace_layout(
            (depth, column_count), (self.panel_bytes, dtype.itemsize)
        )
        panel = Cursor(layout, [call.get_row_pointer(self.scratch, 0)])
        columns = Lanes.from_grid(1, 1, column_count)
        for k in call.emitter.emit_loop(0, call.emitter.load_dim(depth)):
            panel.advance(k).store(columns, right.advance(k).load(columns))
        return panel

    def _multiply_tile(
        self, left: Cursor, right: Cursor, row_count: int, column_count: int
    ) -> list[Reg]:
        """Return the accumulators of a tile of `row_count` by `column_count` outputs."""
        emitter, dtype, lanes = left.rows[0].emit, self.source.dtype, self.lanes
        panel = Lanes.from_grid(1, 1, column_count)
        vectors = [
            panel[start : start + lanes].pad_to_multiple(lanes)
            for start in range(0, column_count, lanes)
        ]
        accumulators = [emitter.make_literal(0, dtype, lanes)] * (row_count * len(vectors))
        left_rows = [left.advance(row) for row in range(row_count)]
        for k in emitter.emit_loop(0, emitter.load_dim(self.source.shape[-1]), 1, accumulators):
            factors = [right.advance(k).load(vector) for vector in vectors]
            for row, cursor in enumerate(left_rows):
                operand = cursor.advance(0, k).rows[0].load(dtype).splat(lanes)
                for index, factor in enumerate(factors, row * len(factors)):
                    accumulators[index] += operand * factor
        return accumulators
