"""Constant weights of up to 8 bits with a scale and a zero point for each block of a row."""

import dataclasses
import functools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from lite.dtypes import FLOAT16, FLOAT32, UINT8, Array, DType
from lite.ir.value import Value
from lite.ops.block_dense import MIN_BLOCK_SIZE, BlockDense, pack_integers
from lite_converter.building.builder import Builder
from lite_converter.building.resource_budget import charge_budget
from lite_converter.building.symbolic_shapes import is_known
from lite_converter.frontends.common import tensor_ops


@dataclass(frozen=True)
class BlockWeights:
    """The operands of `BlockDense`. The rows have `depth` weights, and padding up to a block."""

    packed: Array
    scales: Array
    zero_points: Array
    bits: int
    depth: int

    @staticmethod
    def from_matmul_operand(
        integers: Value,
        scales: Value,
        zero_points: Value | None,
        axis: int,
        block_size: int,
        bits: int,
    ) -> BlockWeights | None:
        """Return the right operand of a matrix product, or None if `BlockDense` cannot read it.

        Each of `scales` and `zero_points` covers `block_size` of `integers` along `axis`.
        """
        operands = [integers, scales, zero_points or scales]
        if not all(map(is_known, operands)) or integers.rank != 2 or axis not in (0, -2):
            return None
        matrix = integers.get_real_data()
        if (
            block_size < MIN_BLOCK_SIZE
            or block_size % MIN_BLOCK_SIZE
            or block_size > 2 * len(matrix)
        ):
            return None
        shape = (math.ceil(len(matrix) / block_size), matrix.shape[1])
        is_byte_matrix = matrix.size and matrix.dtype.kind in "iu" and matrix.itemsize == 1
        if not is_byte_matrix or any(value.shape != shape for value in operands[1:]):
            return None
        offset = 2 ** (bits - 1) if matrix.dtype.kind == "i" else 0
        rows = np.pad(matrix.T.view(UINT8) + offset, [(0, 0), (0, -len(matrix) % block_size)])
        centers = zero_points.get_real_data().T if zero_points else np.zeros((1, 1))
        return BlockWeights(
            pack_integers(rows.reshape(*shape[::-1], block_size), bits),
            scales.get_real_data().T,
            centers.astype(FLOAT32) + offset,
            bits,
            len(matrix),
        )

    @staticmethod
    def from_row_ranges(parts: Sequence[BlockWeights]) -> BlockWeights:
        """Return the concatenated rows of `parts`, which must have the same format."""
        if len(parts) == 1:
            return parts[0]
        return dataclasses.replace(
            parts[0],
            packed=np.concatenate([part.packed for part in parts]),
            scales=np.concatenate([part.scales for part in parts]),
            zero_points=np.concatenate(
                [np.broadcast_to(part.zero_points, part.scales.shape) for part in parts]
            ),
        )

    def get_format(self) -> Hashable:
        """Return a key that is equal for weights whose concatenation takes no more space."""
        _, scales, zero_points = self.operands
        return (
            self.bits,
            self.packed.shape[1:],
            scales.dtype,
            zero_points.dtype,
            zero_points.size == 1,
        )

    @functools.cached_property
    def operands(self) -> tuple[Value, Value, Value]:
        """The packed weights, the scales and the zero points, as the smallest exact constants."""
        is_uniform = (self.zero_points == self.zero_points.flat[0]).all()
        zero_points = self.zero_points[:1, :1].copy() if is_uniform else self.zero_points
        return (
            Value.from_array("weights", self.packed),
            Value.from_array("scales", _narrow_losslessly(self.scales, FLOAT16)),
            Value.from_array("zero_points", _narrow_losslessly(zero_points, UINT8)),
        )

    def build_matmul(
        self, b: Builder, x: Value, bias: Value | None = None, quantizes_input: bool = False
    ) -> Value:
        """Return `x` times the transposed weights, plus `bias`."""
        charge_budget(memory=self.packed.nbytes + self.scales.nbytes)
        x = b.reshape(x, (*x.shape[:-1], self.depth))
        padding = self.packed[0].size * 8 // self.bits - self.depth
        return b.add_op(
            BlockDense(self.bits, quantizes_input),
            tensor_ops.build_pad(b, x, (0,) * x.rank, (*[0] * (x.rank - 1), padding)),
            *self.operands,
            bias or b.add_zeros(self.packed.shape[:1], FLOAT32),
        )


def _narrow_losslessly(values: Array, dtype: DType) -> Array:
    """Return `values` as `dtype` if that changes none of them, and else as float32."""
    with np.errstate(all="ignore"):
        narrowed = values.astype(dtype, copy=False)
    return narrowed if (narrowed == values).all() else values.astype(FLOAT32)
