"""Float contraction with a scale and a zero point for each block of weights.

The layout and loop nest are those of `direct`. For each vector of output channels, a packed block
has a vector of scales, a vector of offsets unless all blocks have the same zero point, and a vector
for each byte of integers. A weight is `integer * scale + offset`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lite.dtypes import FLOAT32, INT32, UINT8, Array
from lite.ir.operator import Node
from lite.ops.block_dense import BlockDense, pack_integers, unpack_integers
from lite.ops.linear import Dense
from lite_targets.cpu.compiler.codegen.values import Pointer, Reg
from lite_targets.cpu.compiler.isa import Dot, Isa
from lite_targets.cpu.compiler.kernels.layer import Layer

_UINT16 = np.dtype(np.uint16)


class BlockDot(Dot):
    """A float32 dot product whose part is a block of `block_size` weights of `bits`.

    Before packing, a weight is a uint16 with the integer in its low byte. The high bytes at the
    start of a block are those of its float32 scale and offset. If `zero_point` is not None, it
    applies to every block, and the offsets are not packed.
    """

    weight_dtype = _UINT16
    # Some scales and offsets are spilled: reloading them costs less than a narrower tile.
    column_registers = 1

    def __init__(self, isa: Isa, bits: int, block_size: int, zero_point: float | None) -> None:
        super().__init__(isa)
        self.bits, self.zero_point = bits, zero_point
        self.width = self.depth = block_size
        self.cycles = self.operand_cycles = 1.0 * block_size
        self.column_cycles = 3.0 * block_size
        self._parameter_bytes = 8 if zero_point is None else 4

    @property
    def weight_bytes(self) -> int:
        return self.isa.lanes * (self._parameter_bytes + self.depth * self.bits // 8)

    def pack_weights(self, weights: Array) -> Array:
        parameters = (weights[..., : self._parameter_bytes] >> 8).astype(UINT8, order="C")
        sections = (parameters.view(FLOAT32), pack_integers(weights, self.bits))
        by_lane = (np.ascontiguousarray(x.swapaxes(-1, -2)).view(UINT8) for x in sections)
        return np.concatenate([x.reshape(*weights.shape[:-2], -1) for x in by_lane], -1)

    def multiply_tile(
        self,
        sources: Sequence[Pointer],
        weights: Pointer,
        accumulators: list[Reg],
        parts: int,
        primed: Sequence[Reg] = (),
    ) -> list[Reg]:
        emitter, lanes, field_count = weights.emit, self.isa.lanes, 8 // self.bits
        vector_count = len(accumulators) // len(sources)
        starts = range(0, vector_count * self.weight_bytes, self.weight_bytes)
        for part in emitter.emit_loop(0, parts, 1, accumulators):
            block = weights.add_offset(part, vector_count * self.weight_bytes)
            parameters = [self._load_parameters(block + start) for start in starts]
            for byte in emitter.emit_loop(0, self.depth // field_count, 1, accumulators):
                address = block.add_offset(byte, lanes) + self._parameter_bytes * lanes
                packed = [(address + start).load(UINT8, lanes).astype(INT32) for start in starts]
                source_offset = (part * self.depth + byte * field_count) * 4
                for field in range(field_count):
                    columns = [
                        self._extract_field(vector, field) * scales + offsets
                        for vector, (scales, offsets) in zip(packed, parameters, strict=True)
                    ]
                    addresses = [source + source_offset + 4 * field for source in sources]
                    self._accumulate_columns(addresses, columns, accumulators)
        return []

    def _load_parameters(self, block: Pointer) -> tuple[Reg, Reg]:
        """Return the scales and the offsets of the packed `block`."""
        lanes = self.isa.lanes
        scales = block.load(FLOAT32, lanes)
        if self.zero_point is None:
            return scales, (block + 4 * lanes).load(FLOAT32, lanes)
        return scales, scales * -self.zero_point

    def _extract_field(self, packed: Reg, field: int) -> Reg:
        """Return the integer with the index `field` in each byte of `packed`, as float32."""
        shifted = packed >> field * self.bits if field else packed
        is_last = (field + 1) * self.bits == 8
        return (shifted if is_last else shifted & (2**self.bits - 1)).astype(FLOAT32)

    def _accumulate_columns(
        self, sources: list[Pointer], columns: list[Reg], accumulators: list[Reg]
    ) -> None:
        for pixel, source in enumerate(sources):
            operand = self.broadcast_source(self.load_source(source, 0), 0)
            for index, column in enumerate(columns, pixel * len(columns)):
                accumulators[index] = self.accumulate(accumulators[index], operand, column)


@dataclass(frozen=True)
class BlockLayer(Layer):
    """A `BlockDense` node, with weights in the form that `BlockDot` packs."""

    @staticmethod
    def from_node(node: Node, isa: Isa) -> Layer:
        assert isinstance(node.op, BlockDense)
        packed, scales, zero_points, bias = (value.get_real_data() for value in node.inputs[1:])
        scales = scales.astype(FLOAT32)
        with np.errstate(all="ignore"):
            parameters = np.stack([scales, -scales * zero_points], -1).astype(FLOAT32, order="C")
        weights = unpack_integers(packed, node.op.bits).astype(_UINT16)
        weights[..., :8] |= parameters.view(UINT8).astype(_UINT16) << 8
        return BlockLayer.from_weights(node, Dense(), weights.reshape(len(weights), -1), bias)

    def select_dot(self, isa: Isa, pixels: int = 1, offset: int = 0) -> Dot:
        assert isinstance(self.node.op, BlockDense)
        packed, _, zero_points = (value.get_real_data() for value in self.node.inputs[1:4])
        zero_point = float(zero_points.item()) if zero_points.size == 1 else None
        bits = self.node.op.bits
        field_bits = 1 << (bits - 1).bit_length()
        return BlockDot(isa, field_bits, packed.shape[2] * 8 // bits, zero_point)
