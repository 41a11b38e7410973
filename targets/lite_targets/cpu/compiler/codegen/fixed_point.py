"""Requantization in 32-bit integers, with the results of the float32 definition.

The definition is `f(s) = clamp(round(fl(fl(s) * m)) + z, low, high)` for the sum `s`, the
multiplier `m > 0` and the zero point `z`, where `fl` rounds to float32.

Proof of exactness. Each step of `f` is monotonic, so the reachable sums with `low < f(s) < high`
are an interval of `count` sums from `first`. Bisection finds it by evaluating `f` itself. Lower
sums give `low` and higher ones `high`. Within it let `t = s - first`, in units of 2^-22:

1. `|s * m| < 256`, so the two float32 roundings, of at most 2^-24 relative each, move
   `X = s * m + z + 1/2` by at most 129 units to `Y = fl(fl(s) * m) + z + 1/2`.
2. `m` is `whole + fraction / 2^shift + e` units with `0 <= e < 2^-shift`, and `offset` is `X` at
   `t = 0`, rounded down in float64. So `V = t * whole + (t * fraction >> shift) + offset` is within
   `count / 2^shift + 3` units of `X`. Nothing overflows: `t * fraction < count * 2^shift <= 2^32`,
   and `|V| < 2^31`.
3. `margin` exceeds the sum of both errors, so `Y` is strictly between `V - margin` and
   `V + margin`. If the low 22 bits of `V + margin` are at least `2 * margin`, that open interval
   contains no integer. Then `Y` is no tie, and `f(s) = floor(Y) = (V + margin) >> 22`.

For the other sums, a fraction of `margin / 2^21`, the code evaluates the definition.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lite.dtypes import FLOAT32, INT32, Array
from lite.ir.math import ROUNDING_BIAS
from lite_targets.cpu.compiler.codegen.values import Reg

FRACTION_BITS = 22
_CONSTANT_ERROR = 129 + 3
_MAX_SHIFT = 16
_ROUNDING_BIAS_BITS = int(np.float32(ROUNDING_BIAS).view(np.int32))


class FixedPointForm(NamedTuple):
    """The constants of the module's proof. Each of `fields` has one int32 per channel."""

    fields: dict[str, Array]
    shift: int
    margin_bits: int

    @staticmethod
    def from_multipliers(
        multiplier: Array, zero_point: Array, limits: tuple[Array, Array], sums: tuple[Array, Array]
    ) -> "FixedPointForm | None":
        """Return the form for the sums `[sums[0], sums[1]]`, or None if it would save little.

        That range must be narrower than 2^31. `limits` are the lowest and the highest result.
        """

        def find_first_above(level: Array) -> Array:
            begin, end = sums[0].astype(np.int64), sums[1].astype(np.int64) + 1
            while (begin < end).any():
                middle = (begin + end) // 2
                with np.errstate(over="ignore"):
                    is_above = np.rint(middle.astype(FLOAT32) * multiplier) > level - zero_point
                end = np.where(is_above, middle, end)
                begin = np.where(is_above, begin, np.minimum(middle + 1, end))
            return begin

        low, high = limits
        first = find_first_above(low)
        count = np.maximum(find_first_above(high - 1) - first, 0)
        shift = min(32 - int(count.max()).bit_length(), _MAX_SHIFT)
        margin_bits = ((int(count.max()) >> shift) + 1 + _CONSTANT_ERROR).bit_length()
        if margin_bits > FRACTION_BITS - 3:
            return None
        # A multiplier above 256 leaves at most one sum in the interval, for which `t` is 0.
        slope = np.floor(
            np.ldexp(np.minimum(multiplier, 256.0, dtype=float), FRACTION_BITS + shift)
        )
        start = np.where(count > 0, first * multiplier.astype(float) + zero_point + 0.5, 0)
        fields = {
            "first": first,
            "count": count,
            "whole": slope.astype(np.int64) >> shift,
            "fraction": slope.astype(np.int64) % (1 << shift),
            "offset": np.floor(np.ldexp(start, FRACTION_BITS)) + (1 << margin_bits),
            "multiplier": multiplier.view(INT32),
            "unbias": zero_point - _ROUNDING_BIAS_BITS,
            "low": low,
            "high": high,
        }
        fields = {name: np.broadcast_to(x, first.shape).astype(INT32) for name, x in fields.items()}
        return FixedPointForm(fields, shift, margin_bits)

    def emit_result(self, t: Reg, load_field: Callable[[str], Reg]) -> Reg:
        """Return the result for the scalar `t`, which is the sum minus `first`."""
        emit, unsigned = t.emit, t.view(np.uint32)
        result = [load_field("low")]
        with emit.emit_if(t >= 0, result):
            result[0] = load_field("high")
            with emit.emit_if(t < load_field("count"), result):
                fraction = (unsigned * load_field("fraction") >> self.shift).view(INT32)
                value = t * load_field("whole") + fraction + load_field("offset")
                result[0] = value >> FRACTION_BITS
                low_bits = value.view(np.uint32) << (32 - FRACTION_BITS)
                distance = low_bits >> (32 - FRACTION_BITS + self.margin_bits + 1)
                with emit.emit_if(distance.compare("==", 0), result, is_rare=True):
                    scaled = (t + load_field("first")).astype(FLOAT32)
                    scaled *= load_field("multiplier").view(FLOAT32)
                    result[0] = (scaled + ROUNDING_BIAS).view(INT32) + load_field("unbias")
        return result[0]
