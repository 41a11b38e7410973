"""Accumulators for reductions. Embedded GPUs have no 64-bit types, so long sums use two words."""

import math
import operator
from collections.abc import Callable

from lite.dtypes import FLOAT32, INT32, DType
from lite.ir.wide_sum import WideSum
from lite_targets.opencl.source import SourceBuilder, Var


class Accumulator:
    """Reduces with `combine`. A total is a list of `word_count` vectors; a term has one."""

    word_count = 1

    def __init__(
        self,
        combine: Callable[[Var, Var], Var] = operator.add,
        identity: float = 0,
        dtype: DType = FLOAT32,
    ) -> None:
        self.combine, self.identity, self.dtype = combine, identity, dtype

    def declare_total(self, builder: SourceBuilder, width: int) -> list[Var]:
        """Declare a total of `width` lanes that is initialized to `identity`."""
        return [
            builder.declare_variable(self.identity, self.dtype, width)
            for _ in range(self.word_count)
        ]

    def update_total(self, total: list[Var], other: list[Var]) -> None:
        """Merge `other` into `total`, in place."""
        for word, value in zip(total, self.merge_totals(total, other), strict=True):
            word.assign(value)

    def merge_totals(self, total: list[Var], other: list[Var]) -> list[Var]:
        return [self.combine(total[0], other[0])]

    def convert_to_float(self, total: list[Var]) -> Var:
        return total[0].astype(FLOAT32)


class WideAccumulator(Accumulator):
    """An exact integer sum in two int32 words."""

    word_count = 2

    def __init__(self, wide_sum: WideSum) -> None:
        super().__init__(dtype=INT32)
        self.wide_sum = wide_sum

    def merge_totals(self, total: list[Var], other: list[Var]) -> list[Var]:
        return self.wide_sum.add(total, other if len(other) == 2 else [0, *other])

    def convert_to_float(self, total: list[Var]) -> Var:
        return self.wide_sum.convert_to_float(total)


class CompensatedAccumulator(Accumulator):
    """Kahan summation: the second word is the rounding error of the first."""

    word_count = 2

    def merge_totals(self, total: list[Var], other: list[Var]) -> list[Var]:
        term = sum(other, total[1])
        rounded = total[0] + term
        # The correction of an infinite sum would be NaN.
        is_finite = abs(rounded) < math.inf
        return [rounded, rounded.builder.emit_select(is_finite, term - (rounded - total[0]), 0.0)]
