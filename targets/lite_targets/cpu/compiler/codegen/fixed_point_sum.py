"""The sum of two 8-bit tensors in integers, for CPUs on which each float operation is a call."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lite.dtypes import INT32, UINT8, Array
from lite.ir.value import Value
from lite_targets.cpu.compiler.codegen.quantized_storage import get_zero_points
from lite_targets.cpu.compiler.codegen.values import Reg, emit_max, emit_min

_MAX_EXCEPTION_COUNT = 16
_MIN_SHIFT = 12


class FixedPointSum(NamedTuple):
    """`output = clamp(a * factors[0] + b * factors[1] + offset >> shift)`, with all as uint8.

    It is exact because it is compared with the definition for all 65,536 pairs when it is built.
    The few pairs that differ, which are next to a rounding tie, are `exceptions`.
    """

    sources: Sequence[Value]
    output: Value
    factors: list[int]
    offset: int
    shift: int
    limits: tuple[int, int]
    exceptions: dict[int, int]
    """The result for each `256 * a + b` for which the formula is wrong."""

    @staticmethod
    def from_table(
        sources: Sequence[Value], output: Value, pairs: Array, table: Array
    ) -> "FixedPointSum | None":
        """Return the form that maps `pairs` to `table`, or None if it has too many exceptions."""
        values = (*sources, output)
        scales = np.array([x.quantization.scale[0] for x in values if x.quantization], float)
        zero_points = np.concatenate([get_zero_points(x, UINT8) for x in values])
        ratios = scales[:2] / scales[2]
        # No intermediate result then reaches 2^31.
        shift = 31 - int(256 * (ratios.sum() + 1) + 1).bit_length()
        if shift < _MIN_SHIFT:
            return None
        factors = np.rint(np.ldexp(ratios, shift)).astype(np.int64)
        offset = int((zero_points[2] + 0.5) * 2**shift) - int(factors @ zero_points[:2])
        limits = int(table.min()), int(table.max())
        is_wrong = np.clip((factors @ pairs + offset) >> shift, *limits) != table
        if is_wrong.sum() > _MAX_EXCEPTION_COUNT:
            return None
        keys = np.array([256, 1]) @ pairs[:, is_wrong]
        exceptions = dict(zip(keys.tolist(), table[is_wrong].tolist(), strict=True))
        return FixedPointSum(sources, output, factors.tolist(), offset, shift, limits, exceptions)

    def emit_result(self, a: Reg, b: Reg) -> Reg:
        """Return the uint8 result for the uint8 `a` and `b`."""
        a, b = a.astype(INT32), b.astype(INT32)
        total = (a * self.factors[0] + b * self.factors[1] + self.offset) >> self.shift
        result, key = emit_min(emit_max(total, self.limits[0]), self.limits[1]), a << 8 | b
        for exception, correct_result in self.exceptions.items():
            result = key.compare("==", exception).select(correct_result, result)
        return result.astype(UINT8)
