"""Powers of floats. The logarithm of the base has more precision than the result."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from lite.dtypes import FLOAT32
from lite.ir.elementary.exponentials import (
    ATANH_SERIES,
    EXP_SERIES,
    LN2,
    clamp_exp_argument,
    replace_log_limits,
    split_ln2,
)
from lite.ir.elementary.floats import (
    add_exactly,
    flip_sign,
    make_power_of_two,
    multiply_exactly,
    round_small,
    scale_by_power_of_two,
    split_exponent,
    split_mantissa,
)
from lite.ir.elementary.series import Series, split_constant
from lite.ir.math import Math

_ATANH_TAIL_SERIES = Series(lambda n: ATANH_SERIES.get_term(n + 1), 0.0, ATANH_SERIES.high)
_FLOAT32_TOLERANCE = 2.0**-34


def compute_power(m: Math, x: Any, y: Any) -> Any:
    """Return `x ** y`, which is exact wherever the type can represent it."""
    magnitude = abs(x)
    result = (_raise_float32 if x.dtype == FLOAT32 else _raise_float64)(m, magnitude, y)
    is_integer, is_even = (m.equal(m.round_nonnegative(n), n) for n in (abs(y), abs(y) * 0.5))
    result = m.where(is_integer & (is_even ^ True), flip_sign(result, x), result)
    result = m.where((x < 0.0) & (x > -math.inf) & (is_integer ^ True), math.nan, result)
    is_one = m.equal(y, 0.0) | m.equal(x, 1.0) | (m.equal(x, -1.0) & (abs(y) >= math.inf))
    return m.where(is_one, 1.0, result)


def _raise_float32(m: Math, x: Any, y: Any) -> Any:
    """Return `x ** y` for a nonnegative `x`, computed in float64."""
    exponent, mantissa = split_exponent(m, x)
    exponent = replace_log_limits(m, x, exponent).astype(np.float64)
    excess = (mantissa - 1.0).astype(np.float64)
    ratio = excess / (excess + 2.0)
    square = ratio * ratio
    series = ratio * (square * ATANH_SERIES.evaluate(square, _FLOAT32_TOLERANCE) + 2.0)
    product = m.clip((series * (1 / LN2) + exponent) * y.astype(np.float64), -200.0, 200.0)
    whole = round_small(product)
    remainder = (product - whole) * LN2
    excess = remainder * (remainder * EXP_SERIES.evaluate(remainder, _FLOAT32_TOLERANCE) + 1.0)
    return ((excess + 1.0) * make_power_of_two(whole)).astype(FLOAT32)


def _raise_float64(m: Math, x: Any, y: Any) -> Any:
    """Return `x ** y` for a nonnegative `x`, computed with pairs of float64."""
    logarithm, logarithm_error = _compute_extended_log(m, x)
    product, error = multiply_exactly(replace_log_limits(m, x, logarithm), y)
    bounded = clamp_exp_argument(m, product)
    error = m.where(m.equal(bounded, product), error + logarithm_error * y, 0.0)
    exponent, (high, low) = round_small(bounded * (1 / LN2)), split_ln2(x)
    remainder, error = add_exactly(bounded - exponent * high, error - exponent * low)
    total, total_error = add_exactly(remainder, 1.0)
    tail = remainder * remainder * EXP_SERIES.evaluate(remainder) + (error * total + total_error)
    return scale_by_power_of_two(total + tail, exponent)


def _compute_extended_log(m: Math, x: Any) -> tuple[Any, Any]:
    """Return `log(x)` and its rounding error, from the series of `2 * atanh(ratio)`."""
    (exponent, mantissa), (ln2_high, ln2_low) = split_exponent(m, x), split_ln2(x)
    excess, (divisor, divisor_error) = mantissa - 1.0, add_exactly(mantissa, 1.0)
    ratio = excess / divisor
    product, product_error = multiply_exactly(ratio, divisor)
    ratio_error = (excess - product - product_error - ratio * divisor_error) / divisor
    square, square_error = multiply_exactly(ratio, ratio)
    cube, cube_error = multiply_exactly(square, ratio)
    cube_high, cube_low = split_mantissa(cube)
    factor_high, factor_low = split_constant(Fraction(2, 3), 26, 2)
    total, first_error = add_exactly(exponent * ln2_high, ratio + ratio)
    total, second_error = add_exactly(total, cube_high * factor_high)
    tail = (
        (first_error + second_error + exponent * ln2_low)
        + (cube_low + cube_error + square_error * ratio) * (2 / 3)
        + cube_high * factor_low
        + ratio_error * (2.0 + (square + square) * (square + 1.0))
        + cube * square * _ATANH_TAIL_SERIES.evaluate(square)
    )
    return add_exactly(total, tail)


def multiply_repeatedly(x: Any, count: int) -> Any:
    """Return `x ** count` for a positive constant `count`, by repeated squaring."""
    if count == 1:
        return x
    root = multiply_repeatedly(x, count // 2)
    return root * root * x if count % 2 else root * root
