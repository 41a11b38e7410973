"""The mean of a whole 8-bit image in two stages, so that only one of its rows need be in memory."""

from lite.dtypes import FLOAT32, INT32
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ir.window import Window
from lite_targets.cpu.compiler.codegen.epilogue import Epilogue, RegisterValue, load_scale
from lite_targets.cpu.compiler.codegen.lanes import Lanes, Tile
from lite_targets.cpu.compiler.codegen.quantized_storage import get_zero_points
from lite_targets.cpu.compiler.codegen.values import Index
from lite_targets.cpu.compiler.kernels.pointwise import Pointwise
from lite_targets.cpu.compiler.kernels.pooling import Pooling
from lite_targets.cpu.compiler.kernels.stage import StageCall, load_dim_as_int32
from lite_targets.cpu.compiler.planning.views import View


class RowAccumulation(Pooling):
    """Adds each row of `source`, minus its zero point, to `sums`. Rows must run in order."""

    def __init__(self, node: Node, source: View, sums: View) -> None:
        batch, height, width, channels = source.shape
        total = Value("", INT32, (batch, height, 1, channels))
        epilogue = Epilogue(total, [], {}, total, sums.broadcast_to(total.shape))
        super().__init__(node, source, Window((1, width)), epilogue)

    def emit_value(
        self, call: StageCall, tile: Tile, lanes: Lanes, y: Index, x: Index
    ) -> RegisterValue:
        zero_points = get_zero_points(self.node.inputs[0], self.source.dtype)
        offset = tile.load_per_channel(zero_points, lanes)
        offset *= load_dim_as_int32(call.emitter, self.window.kernel[1])
        previous = tile.cursors[self.destination].load(lanes)
        total = [(call.emitter.make_index(y) > 0).select(previous, 0) - offset]
        for tap in self.emit_tap_loop(call, tile, lanes, y, x, total):
            total[0] += tap.astype(INT32)
        return total[0]


class MeanOfSums(Pointwise):
    """Scales the `sums` of a `RowAccumulation` to the mean of the input of `node`."""

    name = "mean_of_sums"
    is_streamable = False

    def __init__(self, node: Node, sums: View, epilogue: Epilogue) -> None:
        super().__init__(epilogue, sums)
        self._image = node.inputs[0]

    def emit_value(
        self, call: StageCall, tile: Tile, lanes: Lanes, y: Index, x: Index
    ) -> RegisterValue:
        sums = call.make_source_cursor([0]).advance(0, tile.block.start).load(lanes)
        count = load_dim_as_int32(call.emitter, self._image.shape[1] * self._image.shape[2])
        return sums.astype(FLOAT32) * load_scale(tile, lanes, self._image) / count.astype(FLOAT32)
