"""Exact integer sums beyond int32, for code generators that have only 32-bit vector arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lite.dtypes import FLOAT32


@dataclass(frozen=True)
class WideSum:
    """A sum as two int32 words `[high, low]` with the value `high * 2**low_bits + low`.

    `low` stays in `[0, 2**low_bits)`, so the words do not depend on the order of the terms. The
    methods take NumPy arrays or a generator's vectors.
    """

    low_bits: int

    def add(self, total: Sequence[Any], other: Sequence[Any]) -> list[Any]:
        """Return `total + other`. `other` is a sum, or `[0, term]` with `abs(term) <= 2**30`."""
        low = total[1] + other[1]
        return [total[0] + other[0] + (low >> self.low_bits), low & (2**self.low_bits - 1)]

    def convert_to_float(self, total: Sequence[Any]) -> Any:
        """Return `total` as float32, correctly rounded if each word has at most 24 bits."""
        high, low = (word.astype(FLOAT32) for word in total)
        return high * 2.0**self.low_bits + low
