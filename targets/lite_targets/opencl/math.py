"""The primitives of elementwise expressions in OpenCL C.

OpenCL allows an error of a few ULP in division and square root. If results must be bit-identical to
the CPU's and the device lacks correct rounding, both are emulated with integer arithmetic.
"""

from typing import Any

from lite.dtypes import FLOAT32, INT32
from lite.ir.math import Math
from lite_targets.opencl.source import SourceBuilder, Var

_IMPLICIT_BIT = 1 << 23
_SIGN_BIT = -(2**31)
_EXPONENT_BIAS = 127
# The 24 mantissa bits and a round bit. Quotients and roots never tie, so no sticky bit is needed.
_RESULT_BITS = 25


class DeviceMath(SourceBuilder, Math):
    """Emits `Math` operations. With `emulates_rounding`, `/` and `sqrt` round correctly."""

    def __init__(self, emulates_rounding: bool) -> None:
        super().__init__()
        self._emulates_rounding = emulates_rounding

    def maximum(self, a: Any, b: Any) -> Var:
        return self._emit_min_max(a, ">", b)

    def minimum(self, a: Any, b: Any) -> Var:
        return self._emit_min_max(a, "<", b)

    def where(self, condition: Var, a: Any, b: Any) -> Var:
        return self.emit_select(self.emit_binary(condition, "!=", 0), a, b)

    def emit_divide(self, a: Var, b: Var) -> Var:
        """Return `a / b`. The emulation is restoring division, for normal numbers only."""
        approximate = super().emit_divide(a, b)
        if not self._emulates_rounding:
            return approximate
        (remainder, a_exponent), (divisor, b_exponent) = _unpack_float(a), _unpack_float(b)
        is_small = remainder < divisor
        exponent = (
            a_exponent - b_exponent + self.emit_select(is_small, _EXPONENT_BIAS - 1, _EXPONENT_BIAS)
        )
        remainder = self.emit_select(is_small, remainder << 1, remainder)
        digits = self.declare_variable(0, INT32, a.width)
        with self.emit_loop(_RESULT_BITS):
            is_bit_set = remainder >= divisor
            digits.assign((digits << 1) + self.emit_select(is_bit_set, 1, 0))
            remainder.assign(self.emit_select(is_bit_set, remainder - divisor, remainder) << 1)
        bits = _pack_float(digits, exponent) | ((a.view(INT32) ^ b.view(INT32)) & _SIGN_BIT)
        is_normal = _is_normal(a_exponent) & _is_normal(b_exponent) & _is_normal(exponent)
        return self.emit_select(is_normal, bits.view(FLOAT32), approximate)

    def sqrt(self, x: Var) -> Var:
        """Return the square root of `x`. The emulation computes one bit per iteration."""
        approximate = x.emit_same_type(f"sqrt({x})")
        if not self._emulates_rounding:
            return approximate
        remainder, exponent = _unpack_float(x)
        remainder = remainder << (2 - (exponent & 1))
        digits = self.declare_variable(0, INT32, x.width)
        bit = self.declare_variable(1 << (_RESULT_BITS - 1), INT32, x.width)
        with self.emit_loop(_RESULT_BITS):
            trial = (digits << 1) + bit
            is_bit_set = remainder >= trial
            digits.assign(self.emit_select(is_bit_set, digits + bit, digits))
            remainder.assign(self.emit_select(is_bit_set, remainder - trial, remainder) << 1)
            bit.assign(bit >> 1)
        root = _pack_float(digits, (exponent + _EXPONENT_BIAS) >> 1).view(FLOAT32)
        return self.emit_select(_is_normal(exponent) & (x > 0.0), root, approximate)

    def _emit_min_max(self, a: Any, relation: str, b: Any) -> Var:
        """Select by `relation` as the cpu target does: NaN propagates, and -0 < 0 for tensors."""
        result = self.emit_select(self.emit_binary(b, relation, a), b, a)
        if not isinstance(b, Var) or b.dtype != FLOAT32:
            return result
        a, b = self.coerce_operands(a, b)
        tie = self.emit_binary(a.view(INT32), "&" if relation == ">" else "|", b.view(INT32))
        result = self.emit_select(self.emit_binary(a, "==", b), tie.view(FLOAT32), result)
        return self.emit_select(self.emit_binary(b, "!=", b), b, result)


def _unpack_float(x: Var) -> tuple[Var, Var]:
    """Return the mantissa of `x` with its implicit bit, and its biased exponent."""
    bits = x.view(INT32)
    return (bits & (_IMPLICIT_BIT - 1)) | _IMPLICIT_BIT, (bits >> 23) & 0xFF


def _is_normal(exponent: Var) -> Var:
    return (exponent > 0) & (exponent < 0xFF)


def _pack_float(digits: Var, exponent: Var) -> Var:
    """Round `digits` by its lowest bit, and return the float32 bits with `exponent`."""
    return ((exponent - 1) << 23) + ((digits + 1) >> 1)
