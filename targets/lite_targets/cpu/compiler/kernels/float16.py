"""Float16 layers for the direct and depthwise kernels, and the conversion back to float32."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lite.dtypes import FLOAT16, FLOAT32
from lite.ir.operator import Node
from lite_targets.cpu.compiler.codegen import ir
from lite_targets.cpu.compiler.codegen.epilogue import Epilogue
from lite_targets.cpu.compiler.codegen.lanes import Lanes, Tile
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg
from lite_targets.cpu.compiler.isa import Dot, Isa
from lite_targets.cpu.compiler.kernels.layer import Layer
from lite_targets.cpu.compiler.kernels.pointwise import Pointwise
from lite_targets.cpu.compiler.kernels.stage import StageCall
from lite_targets.cpu.compiler.planning.views import View

_MAGNITUDE_MASK, _INFINITY_BITS = 0x7FFF, 0x7C00


class Float16Dot(Dot):
    """Float16 FMLA by element, for an `Isa.float16_isa`."""

    accumulator_dtype = weight_dtype = FLOAT16
    depth = 8
    has_resident_sources = True

    @property
    def is_plain(self) -> bool:
        return False  # Lanes along the reduction axis would need a float16 horizontal sum.

    def load_source(self, source: Pointer, part: int) -> Reg:
        return source.load(FLOAT16, self.depth)

    def broadcast_source(self, loaded: Reg, part: int) -> Reg:
        """Shuffle LLVM's `half`, since it does not fold a shuffle of integers into the FMLA."""
        builder, half_type = loaded.emit.builder, ir.make_vector_type(ir.HALF, loaded.lanes)
        broadcast = loaded.coerce_operand(builder.bitcast(loaded.ir, half_type)).shuffle(
            [part] * loaded.lanes
        )
        return loaded.coerce_operand(builder.bitcast(broadcast.ir, loaded.ir.type))


class Float16Layer(Layer):
    """A layer whose input, parameters and accumulators are float16."""

    @staticmethod
    def from_node(node: Node, isa: Isa) -> Layer:
        layer = Float16Layer.from_linear(node, isa.byte_dtype)
        weights, bias, fill = (x.astype(FLOAT16) for x in (layer.weights, layer.bias, layer.fill))
        return replace(layer, weights=weights, bias=bias, fill=fill)

    def select_dot(self, isa: Isa, pixels: int = 1, offset: int = 0) -> Dot:
        return Float16Dot(isa)


class Widening(Pointwise):
    """Converts the float16 `source` to float32, and reports an element that is not finite."""

    name = "widening"

    def __init__(self, source: View, epilogue: Epilogue, producer_name: str) -> None:
        super().__init__(epilogue, source)
        self._message = (
            f"with precision fp16, the result of node {producer_name!r} is not finite: a value up "
            "to there exceeded 65504 or was NaN. Check the input's range, or use precision fp32"
        )

    def emit_value(self, call: StageCall, tile: Tile, lanes: Lanes, y: Index, x: Index) -> Reg:
        cursor = call.make_source_cursor([y]).advance(x, tile.block.start)
        loaded = lanes.fill_dead_lanes(cursor.load(lanes))
        magnitudes = loaded.view(np.uint16) & _MAGNITUDE_MASK
        name = f"llvm.vector.reduce.umax.{magnitudes.type_suffix}"
        maximum = call.emitter.call_intrinsic(name, np.uint16, 0, magnitudes)
        call.emit_error_check(maximum >= _INFINITY_BITS, self._message)
        return loaded.astype(FLOAT32)
