"""Integer division by run-time values, without traps and without library calls.

32-bit ARM has no 64-bit divider, and some of its cores have none at all. No vector unit has one.
Operands are scalars or vectors of one integer type. No lane may be poison.
"""

import numpy as np

from lite_targets.cpu.compiler.codegen.values import Reg


def emit_floor_divide(a: Reg, b: Reg) -> Reg:
    """Return `a // b` as Python does. It is 0 if `b` is 0, and wraps around on overflow."""
    quotient = emit_truncating_divide(a, b)
    if a.dtype.kind == "u":
        return quotient
    is_inexact = (quotient * b).compare("!=", a) & b.compare("!=", 0)
    return (is_inexact & ((a ^ b) < 0)).select(quotient - 1, quotient)


def emit_truncating_divide(a: Reg, b: Reg) -> Reg:
    """Return `a / b` rounded toward zero. It is 0 if `b` is 0, and wraps around on overflow."""
    is_zero = b.compare("==", 0)
    divisor = is_zero.select(1, b)
    if a.dtype.kind == "u":
        return is_zero.select(0, _emit_unsigned_divide(a, divisor))
    unsigned_dtype = np.dtype(f"u{a.dtype.itemsize}")
    magnitudes = [abs(x).view(unsigned_dtype) for x in (a, divisor)]
    quotient = _emit_unsigned_divide(*magnitudes).view(a.dtype)
    return is_zero.select(0, ((a ^ b) < 0).select(-quotient, quotient))


def _emit_unsigned_divide(a: Reg, b: Reg) -> Reg:
    """Return the quotient of the unsigned `a` and the nonzero `b`."""
    emit = a.emit
    if a.dtype.itemsize < 8:
        return _emit_float_divide(a, b)
    if emit.index_dtype.itemsize == 8 and not a.lanes:
        return a.coerce_operand(emit.builder.binary("udiv", a.ir, b.ir))
    # Most 64-bit values are small, so the general case is off the hot path.
    is_wide = ((a | b) >> 32).compare("!=", 0)
    narrow_divisor = is_wide.select(1, b).astype(np.uint32)
    quotient = [_emit_float_divide(a.astype(np.uint32), narrow_divisor).astype(a.dtype)]
    with emit.emit_if(is_wide.reduce_any(), quotient, is_rare=True):
        if emit.index_dtype.itemsize == 8:
            quotient[0] = a.coerce_operand(emit.builder.binary("udiv", a.ir, b.ir))
        else:
            quotient[0] = _emit_long_division(a, b)
    return quotient[0]


def _emit_float_divide(a: Reg, b: Reg) -> Reg:
    """Divide unsigned integers of up to 32 bits as floats.

    The mantissa has more bits than the operands, so rounding cannot reach the next integer.
    """
    float_dtype = np.float64 if a.dtype.itemsize == 4 else np.float32
    dividend, divisor = (x.astype(np.uint32).astype(float_dtype) for x in (a, b))
    quotient = dividend.coerce_operand(a.emit.builder.binary("fdiv", dividend.ir, divisor.ir))
    return quotient.astype(np.uint32 if a.dtype.itemsize == 4 else np.int32).astype(a.dtype)


def _emit_long_division(a: Reg, b: Reg) -> Reg:
    """Divide uint64 values one bit at a time. The quotient's bits replace the dividend's."""
    carry = [a, a.coerce_operand(0)]
    for _ in a.emit.emit_loop(0, 64, 1, carry):
        bits, remainder = carry
        remainder = (remainder << 1) | (bits >> 63)
        can_subtract = remainder >= b
        carry[:] = (
            (bits << 1) | can_subtract.astype(a.dtype),
            can_subtract.select(remainder - b, remainder),
        )
    return carry[0]
