"""Operations on the representation of floats, and sums and products without rounding errors."""

import math
from typing import Any

import numpy as np

from lite.dtypes import DType
from lite.ir.math import Math

_FLOAT64_LOW_BITS = 27


def get_mantissa_bits(x: Any) -> int:
    """Return the number of stored mantissa bits in the type of `x`: 23 or 52."""
    return int(np.finfo(x.dtype).nmant)


def get_bits_dtype(x: Any) -> DType:
    """Return the signed integer type with the width of `x`."""
    return np.dtype(f"i{x.dtype.itemsize}")


def get_rounding_bias(x: Any) -> float:
    """Return the addend that leaves the nearest integer to a small `x` in the low mantissa bits."""
    return 1.5 * 2.0 ** get_mantissa_bits(x)


def round_small(x: Any) -> Any:
    """Round `x` to the nearest even integer, if its last place is at most 1/4."""
    return (x + get_rounding_bias(x)) - get_rounding_bias(x)


def make_power_of_two(exponent: Any) -> Any:
    """Return `2 ** exponent` for an integral float `exponent` in the normal range of its type."""
    biased = exponent + (get_rounding_bias(exponent) + (int(np.finfo(exponent.dtype).maxexp) - 1))
    return (biased.view(get_bits_dtype(biased)) << get_mantissa_bits(biased)).view(biased.dtype)


def scale_by_power_of_two(x: Any, exponent: Any) -> Any:
    """Return `x * 2 ** exponent`, for an `exponent` in twice the normal range."""
    half = round_small(exponent * 0.5)
    return x * make_power_of_two(half) * make_power_of_two(exponent - half)


def split_exponent(m: Math, x: Any) -> tuple[Any, Any]:
    """Return the exponent of a positive `x` as a float, and a mantissa within `2 ** +-0.5`."""
    is_tiny, shift = x < float(np.finfo(x.dtype).tiny), get_mantissa_bits(x)
    bits = m.where(is_tiny, x * 2.0**64, x).view(get_bits_dtype(x))
    exponent = (bits - int(x.dtype.type(math.sqrt(0.5)).view(bits.dtype))) >> shift
    mantissa = (bits - (exponent << shift)).view(x.dtype)
    exponent = exponent.astype(np.int32).astype(x.dtype)
    return m.where(is_tiny, exponent - 64.0, exponent), mantissa


def flip_sign(x: Any, sign_source: Any) -> Any:
    """Negate `x` where the top bit of `sign_source`, which is equally wide, is set."""
    bits_dtype = get_bits_dtype(x)
    sign_bit = sign_source.view(bits_dtype) & int(np.iinfo(bits_dtype).min)
    return (x.view(bits_dtype) ^ sign_bit).view(x.dtype)


def split_mantissa(x: Any) -> tuple[Any, Any]:
    """Return the leading 26 bits of the float64 `x`, and the rest."""
    high = (x.view(np.int64) & -(1 << _FLOAT64_LOW_BITS)).view(np.float64)
    return high, x - high


def add_exactly(a: Any, b: Any) -> tuple[Any, Any]:
    """Return the rounded sum of `a` and `b`, and its rounding error."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def multiply_exactly(a: Any, b: Any) -> tuple[Any, Any]:
    """Return the rounded product of the float64 `a` and `b`, and its rounding error."""
    (a_high, a_low), (b_high, b_low), product = split_mantissa(a), split_mantissa(b), a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
