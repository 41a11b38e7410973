"""Float contraction with weight-only quantization: weights are converted in registers.

The layout and loop nest are those of `direct`, with a `Dot` that converts each weight vector to
float32 once per tile. The per-channel scale is applied after the reduction. An int4 block is packed
as one vector of int8 block scales followed by vectors of nibble pairs, and adds two loops: over
blocks, and over the bytes of a block.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lite.dtypes import FLOAT16, FLOAT32, INT8, INT16, INT32, UINT8, Array
from lite.ir.math import Math
from lite.ir.operator import Node
from lite.ir.window import Window
from lite.ops.elementwise import ElementwiseExpression
from lite.ops.linear import Conv
from lite.ops.weight_only import (
    BLOCK_BYTES,
    BLOCK_SIZE,
    WeightOnlyLayer,
    get_dequantized_shape,
    pack_blocks,
    unpack_blocks,
)
from lite_targets.cpu.compiler.codegen.epilogue import RegisterValue
from lite_targets.cpu.compiler.codegen.lanes import Lanes, Tile
from lite_targets.cpu.compiler.codegen.values import Pointer, Reg
from lite_targets.cpu.compiler.isa import Dot, Isa
from lite_targets.cpu.compiler.kernels.layer import Layer


def convert_weights(weights: Reg) -> Reg:
    """Convert int8 or float16 `weights` to float32.

    Many CPUs have no float16 conversion, so the exponent and mantissa are shifted into position,
    and a multiplication corrects the exponent bias.
    """
    if weights.dtype == INT8:
        return weights.astype(INT32).astype(FLOAT32)
    return (weights.view(INT16).astype(INT32) << 13 & ~0x7000_0000).view(FLOAT32) * 2.0**112


def convert_nibbles(pairs: Reg, is_high: bool) -> Reg:
    """Convert the high or low nibble of `pairs`, bytes sign-extended to int32, to float32."""
    return (pairs >> 4 if is_high else pairs << 28 >> 28).astype(FLOAT32)


@dataclass(frozen=True)
class WeightDequantization(ElementwiseExpression):
    """Weights times scales. For int4 blocks: one nibble of each byte, times the block scale too."""

    takes_float16 = True
    is_high: bool = False

    def evaluate_expression(
        self, math: Math, weights: Any, scales: Any, block_scales: Any = None
    ) -> Any:
        if block_scales is None:
            return convert_weights(weights) * scales
        nibbles = convert_nibbles(weights.view(INT8).astype(INT32), self.is_high)
        return nibbles * convert_weights(block_scales.view(INT8)) * scales


class Int8WeightDot(Dot):
    """A float32 dot product with int8 weights."""

    weight_dtype = INT8
    temporary_registers = 1

    def load_weights(self, address: Pointer) -> Reg:
        return convert_weights(super().load_weights(address))


class Float16WeightDot(Dot):
    """A float32 dot product with float16 weights."""

    weight_dtype = FLOAT16
    temporary_registers = 3

    def load_weights(self, address: Pointer) -> Reg:
        return convert_weights(address.load(INT16, self.isa.lanes))


class Int4WeightDot(Dot):
    """A float32 dot product with int4 weights, whose part is a whole block.

    Before packing, a weight is an int16 with the block scale in its high byte and the int4 value in
    its low byte.
    """

    weight_dtype = INT16
    width = depth = BLOCK_SIZE
    cycles = 1.0 * BLOCK_SIZE
    column_cycles = 3.0 * BLOCK_SIZE
    column_registers = 2
    temporary_registers = 1

    @property
    def weight_bytes(self) -> int:
        return self.isa.lanes * BLOCK_BYTES

    def pack_weights(self, weights: Array) -> Array:
        return np.ascontiguousarray(
            pack_blocks(weights[..., None, :1] >> 8, weights[..., None, :]).swapaxes(-1, -2)
        )

    def multiply_tile(
        self,
        sources: Sequence[Pointer],
        weights: Pointer,
        accumulators: list[Reg],
        parts: int,
        primed: Sequence[Reg] = (),
    ) -> list[Reg]:
        vector_count = len(accumulators) // len(sources)
        lanes = self.isa.lanes

        def load_byte_vectors(address: Pointer) -> list[Reg]:
            starts = range(0, vector_count * self.weight_bytes, self.weight_bytes)
            return [(address + start).load(INT8, lanes).astype(INT32) for start in starts]

        for part in weights.emit.emit_loop(0, parts, 1, accumulators):
            block = weights.add_offset(part, vector_count * self.weight_bytes)
            block_scales = [block_scale.astype(FLOAT32) for block_scale in load_byte_vectors(block)]
            for byte in weights.emit.emit_loop(0, BLOCK_SIZE // 2, 1, accumulators):
                pairs = load_byte_vectors(block.add_offset(byte, lanes) + lanes)
                offset = (part * BLOCK_SIZE + byte * 2) * 4
                for half in (0, 1):
                    nibbles = [convert_nibbles(pair, half == 1) for pair in pairs]
                    columns = [
                        nibble * block_scale
                        for nibble, block_scale in zip(nibbles, block_scales, strict=True)
                    ]
                    for pixel, source in enumerate(sources):
                        operand = self.broadcast_source(
                            self.load_source(source + offset + 4 * half, 0), 0
                        )
                        for index, column in enumerate(columns, pixel * vector_count):
                            accumulators[index] = self.accumulate(
                                accumulators[index], operand, column
                            )
        return []


_DOT_BY_WEIGHT_DTYPE: dict[Any, type[Dot]] = {
    INT8: Int8WeightDot,
    FLOAT16: Float16WeightDot,
    INT16: Int4WeightDot,
}


@dataclass(frozen=True)
class QuantizedWeightLayer(Layer):
    """A layer with quantized weights and float inputs.

    Accumulators start at zero, since each channel's scale is applied before its bias.
    """

    @staticmethod
    def from_node(node: Node, isa: Isa) -> Layer:
        assert isinstance(node.op, WeightOnlyLayer)
        quantized = node.inputs[1].get_real_data()
        shape = get_dequantized_shape(node.inputs[1])
        op = node.op.get_float_layer(quantized.ndim)
        window, groups = (
            (op.get_window(shape), op.groups) if isinstance(op, Conv) else (Window(), 1)
        )
        if quantized.dtype == UINT8:
            block_scales, nibbles = unpack_blocks(quantized)
            quantized = block_scales.astype(INT16) << 8 | nibbles.view(UINT8)
        weights = quantized.reshape(
            len(quantized), *(quantized.shape[1:3] if len(shape) == 4 else (1, 1)), -1
        )
        zero = np.zeros(1, FLOAT32)
        return QuantizedWeightLayer(node, op, window, groups, weights, zero, zero)

    def select_dot(self, isa: Isa, pixels: int = 1, offset: int = 0) -> Dot:
        return _DOT_BY_WEIGHT_DTYPE[self.weights.dtype](isa)

    def emit_result(self, tile: Tile, lanes: Lanes, accumulators: Reg) -> RegisterValue:
        scales, bias = (
            tile.load_per_channel(value.get_real_data(), lanes) for value in self.node.inputs[2:]
        )
        return super().emit_result(tile, lanes, accumulators * scales + bias)
