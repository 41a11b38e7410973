"""Stages that compute an int64 vector from dimensions alone."""

from lite.dtypes import INT64
from lite.ir.extent import Extent, Shape
from lite_targets.cpu.compiler.codegen.epilogue import Epilogue
from lite_targets.cpu.compiler.codegen.lanes import Lanes, Tile
from lite_targets.cpu.compiler.codegen.values import Index, Reg, make_constant_vector
from lite_targets.cpu.compiler.kernels.pointwise import Pointwise
from lite_targets.cpu.compiler.kernels.stage import Stage, StageCall


class IotaStage(Pointwise):
    """Passes the index of each channel to the epilogue."""

    name = "iota"

    def emit_value(self, call: StageCall, tile: Tile, lanes: Lanes, y: Index, x: Index) -> Reg:
        start = call.emitter.make_index(tile.block.start).astype(INT64)
        return make_constant_vector(call.emitter, lanes.channel, INT64) + start


class DimVectorStage(Stage):
    """Stores the values of `dims`, one per channel, with an `epilogue` that has no nodes."""

    name = "dim_vector"

    def __init__(self, epilogue: Epilogue, dims: Shape) -> None:
        super().__init__(epilogue)
        self._dims = dims

    def emit_body(self, call: StageCall) -> None:
        emitter = call.emitter
        for block in call.emit_channel_loop(len(self._dims), len(self._dims)):
            cursor = call.make_tile([0], block).cursors[self.destination]
            for index, dim in enumerate(self._dims):
                is_dynamic = isinstance(dim, Extent)
                value = emitter.load_dim(dim) if is_dynamic else emitter.make_literal(dim, INT64)
                cursor.advance(0, index).rows[0].store(value.astype(INT64))
