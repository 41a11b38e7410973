"""The numeric conversions that some CPUs lack, for which LLVM would call a library.

They implement `Reg.astype`, so this module cannot import `Reg`. Each rounds once, to nearest even.
"""

from typing import Any

import numpy as np

from lite.dtypes import FLOAT16, FLOAT32, INT32, DType
from lite_targets.cpu.compiler.codegen import ir

# The difference between the exponent biases of float32 and float16, in the exponent field.
_EXPONENT_OFFSET = (127 - 15) << 23
_DROPPED_BITS = 23 - 10
_FLOAT16_INFINITY, _FLOAT32_INFINITY = 0x7C00, 0x7F800000
_HALF_BITS = int(np.float32(0.5).view(np.int32))


def emulate_conversion(x: Any, dtype: DType) -> Any:
    """Return the register `x` as `dtype`, or None if the CPU has instructions for that."""
    if x.dtype == FLOAT16:
        return _widen_float16(x).astype(dtype)
    if dtype == FLOAT16:
        return _narrow_to_float16(_round_to_odd(x) if x.dtype == np.float64 else x.astype(FLOAT32))
    if x.emit.index_dtype.itemsize == 8 or x.is_float == (dtype.kind == "f"):
        return None
    if x.is_float:
        return _convert_float_to_int64(x).view(dtype) if dtype.itemsize == 8 else None
    return _convert_int64_to_float(x, dtype) if x.dtype.itemsize == 8 else None


def _widen_float16(x: Any) -> Any:
    if x.emit.isa.has_float16_conversion:
        half = x.emit.builder.bitcast(x.ir, ir.make_vector_type(ir.HALF, x.lanes))
        widened = x.emit.builder.fpext(half, ir.make_vector_type(ir.FLOAT, x.lanes))
        return type(x)(x.emit, widened, FLOAT32, x.lanes)
    bits = x.view(np.uint16).astype(INT32)
    magnitude = bits & 0x7FFF
    shifted = magnitude << _DROPPED_BITS
    widened = (magnitude >= _FLOAT16_INFINITY).select(
        shifted | _FLOAT32_INFINITY, shifted + _EXPONENT_OFFSET
    )
    subnormal = (magnitude.astype(FLOAT32) * 2.0**-24).view(INT32)
    return ((magnitude < 0x400).select(subnormal, widened) | (bits >> 15 << 31)).view(FLOAT32)


def _narrow_to_float16(x: Any) -> Any:
    if x.emit.isa.has_float16_conversion:
        half = x.emit.builder.fptrunc(x.ir, ir.make_vector_type(ir.HALF, x.lanes))
        bits = x.emit.builder.bitcast(half, ir.make_vector_type("i16", x.lanes))
        return type(x)(x.emit, bits, FLOAT16, x.lanes)
    magnitude = abs(x)
    bits = magnitude.view(INT32)
    rounding = ((bits >> _DROPPED_BITS) & 1) + ((1 << _DROPPED_BITS - 1) - 1 - _EXPONENT_OFFSET)
    normal = (bits + rounding) >> _DROPPED_BITS
    # The last bit of 0.5 has the weight of the smallest float16.
    subnormal = (magnitude + 0.5).view(INT32) - _HALF_BITS
    nonfinite = (bits > _FLOAT32_INFINITY).select(bits.coerce_operand(0x7E00), _FLOAT16_INFINITY)
    narrowed = (magnitude < 2.0**16).select(normal, nonfinite)
    narrowed = (magnitude < 2.0**-14).select(subnormal, narrowed)
    return (narrowed | ((x.view(INT32) >> 16) & 0x8000)).astype(np.uint16).view(FLOAT16)


def _round_to_odd(x: Any) -> Any:
    """Truncate the float64 `x` to float32, and set its last bit if that is inexact.

    Rounding the result to a narrower type is then equivalent to rounding `x`.
    """
    rounded = x.astype(FLOAT32)
    widened = rounded.astype(np.float64)
    bits = rounded.view(INT32) - (abs(widened) > abs(x)).astype(INT32)
    return (bits | widened.compare("!=", x).astype(INT32)).view(FLOAT32)


def _convert_int64_to_float(x: Any, dtype: DType) -> Any:
    """Convert the signed or unsigned 64-bit `x` from its halves."""
    if dtype == FLOAT32:  # Rounding to odd makes the float64 exact, which avoids double rounding.
        is_inexact = x >= 2**53 if x.dtype.kind == "u" else (x >= 2**53) | (x < -(2**53))
        x = is_inexact.select((x | ((x & 0x7FF) + 0x7FF)) >> 11 << 11, x)
    high, low = (x >> 32).astype(f"{x.dtype.kind}4"), x.astype(np.uint32)
    return (high.astype(np.float64) * 2.0**32 + low.astype(np.float64)).astype(dtype)


def _convert_float_to_int64(x: Any) -> Any:
    """Truncate `x` to a uint64 in two's complement, one half at a time."""
    magnitude = abs(x.astype(np.float64))
    high = (magnitude * 2.0**-32).astype(np.uint32)
    low = (magnitude - high.astype(np.float64) * 2.0**32).astype(np.uint32)
    unsigned = (high.astype(np.uint64) << 32) | low.astype(np.uint64)
    return (x < 0.0).select(-unsigned, unsigned)
