"""The remainder of a float division, without a library call."""

import math

from lite.ir.elementary.floats import flip_sign, round_small, split_mantissa
from lite_targets.cpu.compiler.codegen.loops import emit_while
from lite_targets.cpu.compiler.codegen.values import Reg

# A quotient of this many bits times half of a float64's mantissa is exact.
_QUOTIENT_BITS = 24


def emit_float_remainder(a: Reg, b: Reg) -> Reg:
    """Return C's `fmod(a, b)` for float64, which is exact. No lane may be poison.

    Each iteration subtracts an exact multiple of `b` that removes up to `_QUOTIENT_BITS` bits of
    the quotient, so one iteration usually suffices.
    """
    dividend, divisor = abs(a), abs(b)
    remainder = [((dividend < math.inf) & (divisor > 0.0)).select(dividend, math.nan)]
    with emit_while(a.emit, lambda: (remainder[0] >= divisor).reduce_any(), remainder):
        scaled = [divisor]

        def can_scale() -> Reg:
            return scaled[0] * 2.0**_QUOTIENT_BITS <= remainder[0]

        with emit_while(a.emit, lambda: can_scale().reduce_any(), scaled):
            scaled[0] = can_scale().select(scaled[0] * 2.0**_QUOTIENT_BITS, scaled[0])
        reduced = _emit_remainder_step(remainder[0], scaled[0])
        remainder[0] = (remainder[0] >= divisor).select(reduced, remainder[0])
    return flip_sign(remainder[0], a)


def _emit_remainder_step(a: Reg, b: Reg) -> Reg:
    """Return `fmod(a, b)` for positive operands whose quotient has at most `_QUOTIENT_BITS`."""
    ratio = a / b
    nearest = round_small(ratio)
    quotient = (nearest > ratio).select(nearest - 1.0, nearest)
    high, low = split_mantissa(b)
    remainder = (a - quotient * high) - quotient * low
    return (remainder < 0.0).select(remainder + b, remainder)  # `ratio` may have been rounded up.
