"""The primitives of elementwise expressions, and the functions that are built on them.

An expression runs unchanged on NumPy arrays and on a code generator's vectors. Each primitive is
one correctly rounded operation, so all targets agree bit for bit on float32, which a platform's
`exp` would not. Methods are named as in NumPy.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

# Adding this to a float32 below 2**22 leaves the nearest even integer in the low mantissa bits.
ROUNDING_BIAS = 1.5 * 2**23

# The high part has few enough bits that its product with any exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
_EXP_DOMAIN = (-86.5, 88.8)
_HALF_POWER_BIAS = ROUNDING_BIAS + 126  # Rounds to the exponent field of half the power of two.
_SQRT_HALF_BITS = int(np.float32(math.sqrt(0.5)).view(np.int32))

# Minimax fits: erf(x) / x in x * x up to 1, and from there (1 - erf(x)) ** (-1 / 16) in x - 1.
_ERF_SMALL_COEFFICIENTS = (
    1.1283792,
    -0.37612627,
    0.112836,
    -0.026854443,
    5.189533e-3,
    -8.020818e-4,
    7.889034e-5,
)
_ERF_LARGE_COEFFICIENTS = (
    1.1225474,
    0.18513171,
    0.07460205,
    0.012845981,
    3.175405e-3,
    -1.386196e-4,
    2.168058e-4,
)
# A minimax fit of erf(x) / x by a quotient of quadratics in x * x, which is exactly 1 at the limit.
_FAST_ERF_LIMIT = 2.6
_FAST_ERF_NUMERATOR, _FAST_ERF_DENOMINATOR = (
    (4.6857104, 2.5492361, 0.14471968),
    (4.1593082, 3.5985211),
)


class Math:
    """The primitives in NumPy. A code generator overrides those up to `replace_rare`."""

    def maximum(self, a: Any, b: Any) -> Any:
        return np.maximum(a, b)

    def minimum(self, a: Any, b: Any) -> Any:
        return np.minimum(a, b)

    def where(self, condition: Any, a: Any, b: Any) -> Any:
        return np.where(condition, a, b)

    def sqrt(self, x: Any) -> Any:
        # On 32-bit ARM, NumPy 1.24 only approximates the float32 root.
        return np.sqrt(x, dtype=np.float64).astype(x.dtype)

    def divide_integers(self, a: Any, b: Any) -> Any:
        """Return `a / b` rounded toward zero, or 0 where `b` is 0."""
        return (a - np.fmod(a, b)) // b

    def fmod(self, a: Any, b: Any) -> Any:
        """Return the exact remainder with the sign of `a`. For integers it is 0 where `b` is 0."""
        return np.fmod(a, b)

    def raise_integers(self, x: Any, exponent: Any) -> Any:
        """Return `x ** exponent`, which wraps around. `exponent` is unsigned and as wide as `x`."""
        return np.power(x.view(exponent.dtype), exponent).view(x.dtype)

    def take(self, table: Any, indices: Any) -> Any:
        """Return the entries of the constant array `table` at `indices`, which must be valid."""
        return table[indices]

    def replace_rare(
        self, condition: Any, result: Any, name: str, function: Callable[..., Any], x: Any
    ) -> Any:
        """Return `function(self, x)` where `condition` is true, and `result` elsewhere.

        The function is evaluated only if necessary. `name` identifies it, so that its code can be
        shared. It must accept any `x`, and return the same type.
        """
        if condition.any():
            result = result.copy()
            result[condition] = function(self, x[condition])
        return result

    def clip(self, x: Any, low: float, high: float) -> Any:
        x = self.maximum(x, low) if low > -math.inf else x
        return self.minimum(x, high) if high < math.inf else x

    def equal(self, a: Any, b: Any) -> Any:
        return (a <= b) & (a >= b)

    def round_small(self, x: Any) -> Any:
        """Round `x` to the nearest even integer, for magnitudes below 2**22."""
        return (x + ROUNDING_BIAS) - ROUNDING_BIAS

    def exp(self, x: Any) -> Any:
        """Return `e ** x` with a relative error below 3e-7, or zero where that is below 3e-38."""
        return self.where(x < _EXP_DOMAIN[0], 0.0, self._compute_bounded_exp(x))

    def compute_exp_plus_one(self, x: Any) -> Any:
        """Return `exp(x) + 1`, for which it does not matter whether `exp` reaches zero."""
        return (self._compute_bounded_exp(x) if x.dtype == np.float32 else self.exp(x)) + 1.0

    def _compute_bounded_exp(self, x: Any) -> Any:
        """Return `e ** x` for the float32 `x`, after limiting it to `_EXP_DOMAIN`.

        The argument is reduced to `exponent * ln 2 + remainder`, and a Taylor series of degree 6
        gives the exponential of the remainder.
        """
        bounded = self.clip(x, *_EXP_DOMAIN)
        # The series is doubled and the power halved, so that 2**128 is never needed.
        biased = bounded * math.log2(math.e) + _HALF_POWER_BIAS
        exponent, half_power = biased - _HALF_POWER_BIAS, biased.view(np.int32) << 23
        remainder = bounded - exponent * _LN2_HIGH - exponent * _LN2_LOW
        series = remainder * (2 / math.factorial(6))
        for degree in range(5, 0, -1):
            series = (series + 2 / math.factorial(degree)) * remainder
        return (series + 2.0) * half_power.view(np.float32)

    def sigmoid(self, x: Any) -> Any:
        return 1.0 / self.compute_exp_plus_one(-x)

    def tanh(self, x: Any) -> Any:
        large_result = 1.0 - 2.0 / self.compute_exp_plus_one(x + x)
        square = x * x
        small_result = x * (1.0 + square * (-1 / 3 + square * (2 / 15 - square * (17 / 315))))
        return self.where(square < 0.04, small_result, large_result)

    def log(self, x: Any) -> Any:
        """Return the natural logarithm of `x` with a relative error below 3e-7.

        The exponent is split off so that the mantissa is in `[sqrt(0.5), sqrt(2))`, whose logarithm
        is the series of `2 * atanh((mantissa - 1) / (mantissa + 1))`.
        """
        is_tiny = x < 2.0**-100
        bits = self.where(is_tiny, x * 2.0**64, x).view(np.int32)
        integer_exponent = (bits - _SQRT_HALF_BITS) >> 23
        mantissa = (bits - (integer_exponent << 23)).view(np.float32)
        exponent = integer_exponent.astype(np.float32)
        exponent = self.where(is_tiny, exponent - 64.0, exponent)
        ratio = (mantissa - 1.0) / (mantissa + 1.0)
        series = ratio * evaluate_polynomial([2 / odd for odd in range(1, 11, 2)], ratio * ratio)
        result = exponent * _LN2_LOW + series + exponent * _LN2_HIGH
        result = self.where(x < math.inf, result, x)
        return self.where(x < 0.0, math.nan, self.where(abs(x) <= 0.0, -math.inf, result))

    def erf(self, x: Any) -> Any:
        """Return the error function of `x` with an error below 1e-6, saturating at exactly 1."""
        root = evaluate_polynomial(_ERF_LARGE_COEFFICIENTS, self.minimum(abs(x), 8.0) - 1.0)
        for _ in range(4):
            root = root * root
        large_result = copy_sign(1.0 - 1.0 / root, x)
        return self.where(
            abs(x) < 1.0, x * evaluate_polynomial(_ERF_SMALL_COEFFICIENTS, x * x), large_result
        )

    def approximate_erf(self, x: Any) -> Any:
        """Return the error function of the float32 `x` with an error below 3e-4."""
        bounded = self.clip(x, -_FAST_ERF_LIMIT, _FAST_ERF_LIMIT)
        square, (constant, linear) = bounded * bounded, _FAST_ERF_DENOMINATOR
        numerator = bounded * evaluate_polynomial(_FAST_ERF_NUMERATOR, square)
        return numerator / ((square + linear) * square + constant)

    def rint(self, x: Any) -> Any:
        """Round `x` to the nearest even integer, at any magnitude."""
        return copy_sign(self.round_nonnegative(abs(x)), x)

    def round_nonnegative(self, x: Any) -> Any:
        limit = 2.0 ** int(np.finfo(x.dtype).nmant)  # Every float from here on is an integer.
        return self.where(x < limit, (x + limit) - limit, x)


def copy_sign(magnitude: Any, x: Any) -> Any:
    """Return the nonnegative float `magnitude` with the sign of `x`."""
    bits_dtype = np.dtype(f"i{x.dtype.itemsize}")
    sign_bit = x.view(bits_dtype) & int(np.iinfo(bits_dtype).min)
    return (magnitude.view(bits_dtype) | sign_bit).view(x.dtype)


def evaluate_polynomial(coefficients: Sequence[float], x: Any) -> Any:
    """Evaluate by Horner's rule. `coefficients` starts with the constant term."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = x * total + coefficient
    return total


class _Float64Math(Math):
    """The platform's functions, for float64. Generated code is only close to them."""

    def exp(self, x: Any) -> Any:
        return np.exp(x)

    def tanh(self, x: Any) -> Any:
        return np.tanh(x)

    def log(self, x: Any) -> Any:
        return np.log(x)

    def erf(self, x: Any) -> Any:
        return np.vectorize(math.erf, [np.float64])(x)


NUMPY_MATH, FLOAT64_MATH = Math(), _Float64Math()
