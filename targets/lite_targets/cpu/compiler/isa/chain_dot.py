"""Byte dot products that add several products in 16 bits before they widen the sum.

They are exact only for weights with which no input can overflow such a sum.
`kernels/contraction/chain_weights.py` rearranges any weights into that form.
"""

from __future__ import annotations

from typing import Self

from lite.dtypes import INT8, INT32, Array
from lite_targets.cpu.compiler.isa.dot import Dot
from lite_targets.cpu.compiler.isa.properties import IsaProperties

PERMUTATION_BYTES = 16
"""The size of the source block from which a permuting dot product selects each lane's bytes."""


class ChainDot(Dot):
    """A step is a chain of `chain_length` parts, which each lane adds in two 16-bit sums.

    `multiply_tile` multiplies exactly one chain, whose weights are ordered by vector and part. If
    `is_permuting`, the indices into the source block follow them, like one more vector.
    """

    accumulator_dtype, weight_dtype = INT32, INT8
    width = 4
    max_magnitude: int
    """The limit on each of `compute_magnitudes`, added over the weights of one 16-bit sum."""
    max_conflict_rate: float
    """Up to this fraction of unsafe sums times the vector count, permutation leaves almost none."""

    def __init__(self, isa: IsaProperties, chain_length: int, is_permuting: bool) -> None:
        super().__init__(isa)
        self.chain_length, self.is_permuting = chain_length, is_permuting
        self.depth = self.width * chain_length

    def make_unchained(self) -> Self:
        """Return this dot product for a single part that is not permuted."""
        return type(self)(self.isa, 1, is_permuting=False)

    def count_operand_registers(self, pixel_count: int) -> int:
        """Return the registers that a tile of `pixel_count` pixels needs besides accumulators."""
        raise NotImplementedError

    def get_sum_indices(self) -> Array:
        """Return the indices in a step of the products of each 16-bit sum, as `[2, depth / 2]`."""
        raise NotImplementedError

    def compute_magnitudes(self, weights: Array) -> Array:
        """Return the nonnegative terms of `weights` that bound a sum, on a new first axis."""
        raise NotImplementedError
