"""Exponentials and logarithms, and the hyperbolic functions that are built on them."""

import math
from typing import Any

import numpy as np

from lite.ir.elementary.floats import (
    flip_sign,
    get_mantissa_bits,
    make_power_of_two,
    round_small,
    scale_by_power_of_two,
    split_exponent,
)
from lite.ir.elementary.series import Series, compute_ln2, split_constant
from lite.ir.math import Math, evaluate_polynomial

LN2 = float.fromhex("0x1.62e42fefa39efp-1")

EXP_SERIES = Series(lambda n: 1 / math.factorial(n + 2), -0.347, 0.347)
"""`(exp(x) - 1 - x) / x ** 2` for `x` within half of `ln 2`."""
ATANH_SERIES = Series(lambda n: 2 / (2 * n + 3), 0.0, 0.0295)
"""`(2 * atanh(x) - 2 * x) / x ** 3` in `x ** 2`."""
_SINH_SERIES = Series(lambda n: 1 / math.factorial(2 * n + 3), 0.0, 1.0)
_ERF_SERIES = Series(
    lambda n: 2 / math.sqrt(math.pi) * ((-1) ** n / (math.factorial(n) * (2 * n + 1))), 0.0, 1.0
)
# A least-squares fit of erfc(x) * exp(x * x) in (x - 2.5) / (x + 2.5), for x from 1 to 6.
_ERFC_COEFFICIENTS = (
    0.21080636406114348,
    -0.3717367339489713,
    0.25171319321759605,
    -0.12503305237815637,
    0.039922539056719844,
    -0.003993701336710918,
    -0.002642365744390185,
    0.0008759225826970443,
    0.00022840102855945768,
    -0.00012892945829610803,
    -3.45631071347425e-05,
    1.8056588314658174e-05,
    8.117369207518576e-06,
)


def split_ln2(x: Any) -> tuple[float, ...]:
    """Return two parts of `ln 2`. The first times an exponent of the type of `x` is exact."""
    return split_constant(compute_ln2(), get_mantissa_bits(x) - 11, 2)


def clamp_exp_argument(m: Math, x: Any) -> Any:
    """Limit `x` to a range at whose ends `exp` has underflowed or overflowed."""
    limit = (int(np.finfo(x.dtype).maxexp) + get_mantissa_bits(x) + 2) * LN2
    return m.clip(x, -limit, limit)


def _reduce_exp(x: Any) -> tuple[Any, Any]:
    """Return the integral `k` and the small `p` for which `exp(x)` is `2 ** k * (1 + p)`."""
    exponent, (high, low) = round_small(x * (1 / LN2)), split_ln2(x)
    remainder = x - exponent * high - exponent * low
    return exponent, remainder + remainder * remainder * EXP_SERIES.evaluate(remainder)


def compute_exp(m: Math, x: Any, is_halved: bool = False) -> Any:
    """Return `exp(x)`, or if `is_halved` its half, which overflows later."""
    exponent, excess = _reduce_exp(clamp_exp_argument(m, x))
    return scale_by_power_of_two(excess + 1.0, exponent - 1.0 if is_halved else exponent)


def compute_expm1(m: Math, x: Any) -> Any:
    bounded = m.clip(x, -40.0, (int(np.finfo(x.dtype).maxexp) + 0.25) * LN2)
    exponent, excess = _reduce_exp(bounded)
    half_power = make_power_of_two(exponent - 1.0)  # The whole power may overflow.
    return m.where(abs(x) < 2.0**-60, x, (half_power * excess + (half_power - 0.5)) * 2.0)


def compute_log(m: Math, x: Any, correction: Any = None) -> Any:
    """Return `log(x)`, plus a small `correction` that is added before the last roundings."""
    (exponent, mantissa), (high, low) = split_exponent(m, x), split_ln2(x)
    excess = mantissa - 1.0
    ratio = excess / (mantissa + 1.0)
    square = ratio * ratio
    # log(mantissa) is 2 * atanh(ratio), and 2 * ratio is excess - ratio * excess.
    tail = exponent * low - ratio * (excess - square * ATANH_SERIES.evaluate(square))
    result = exponent * high + (excess + (tail if correction is None else tail + correction))
    return m.where(x < 0.0, math.nan, replace_log_limits(m, x, result))


def replace_log_limits(m: Math, x: Any, logarithm: Any) -> Any:
    """Return `logarithm` with the results for an `x` that is zero, infinite or NaN."""
    return m.where(x <= 0.0, -math.inf, m.where(x < math.inf, logarithm, x))


def compute_log1p(m: Math, x: Any) -> Any:
    total = x + 1.0
    return m.where(abs(x) < 2.0**-60, x, compute_log(m, total, (x - (total - 1.0)) / total))


def compute_sinh(m: Math, x: Any) -> Any:
    magnitude, square = abs(x), x * x
    half = compute_exp(m, magnitude, is_halved=True)
    small = magnitude + magnitude * square * _SINH_SERIES.evaluate(square)
    return flip_sign(m.where(magnitude < 1.0, small, half - 0.25 / half), x)


def compute_cosh(m: Math, x: Any) -> Any:
    half = compute_exp(m, abs(x), is_halved=True)
    return half + 0.25 / half


def compute_tanh(m: Math, x: Any) -> Any:
    excess = compute_expm1(m, m.minimum(abs(x), 20.0) * 2.0)
    return flip_sign(excess / (excess + 2.0), x)


def compute_arcsinh(m: Math, x: Any) -> Any:
    magnitude, square = abs(x), x * x
    excess = magnitude + square / (m.sqrt(square + 1.0) + 1.0)
    return flip_sign(_compute_inverse_hyperbolic(m, magnitude, excess), x)


def compute_arccosh(m: Math, x: Any) -> Any:
    offset = x - 1.0
    result = _compute_inverse_hyperbolic(m, x, offset + m.sqrt(offset * (offset + 2.0)))
    return m.where(x < 1.0, math.nan, result)


def _compute_inverse_hyperbolic(m: Math, x: Any, excess: Any) -> Any:
    """Return `log1p(excess)`, or its limit `log(2 * x)` where `excess` might have overflowed."""
    is_large = x > 2.0**60
    result = compute_log1p(m, m.where(is_large, x, excess))
    return m.where(is_large, result + LN2, result)


def compute_arctanh(m: Math, x: Any) -> Any:
    magnitude = abs(x)
    return flip_sign(compute_log1p(m, (magnitude + magnitude) / (1.0 - magnitude)) * 0.5, x)


def compute_erf(m: Math, x: Any) -> Any:
    """Return the error function of the float64 `x`."""
    magnitude = m.minimum(abs(x), 6.0)
    square = magnitude * magnitude
    scaled = evaluate_polynomial(_ERFC_COEFFICIENTS, (magnitude - 2.5) / (magnitude + 2.5))
    small = magnitude * _ERF_SERIES.evaluate(square)
    return flip_sign(m.where(magnitude < 1.0, small, 1.0 - scaled * compute_exp(m, -square)), x)
