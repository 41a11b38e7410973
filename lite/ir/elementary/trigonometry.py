"""The trigonometric functions and their inverses."""

import functools
import math
from typing import Any

import numpy as np

from lite.dtypes import FLOAT32, Array
from lite.ir.elementary.floats import (
    add_exactly,
    flip_sign,
    get_bits_dtype,
    get_mantissa_bits,
    get_rounding_bias,
    make_power_of_two,
    round_small,
    split_mantissa,
)
from lite.ir.elementary.series import Series, compute_half_pi, split_constant
from lite.ir.math import Math

# Each series is in the square of the angle, and omits the terms that are added separately.
_MAX_SQUARE = 0.62
_SINE_SERIES = Series(lambda n: (-1) ** (n + 1) / math.factorial(2 * n + 3), 0.0, _MAX_SQUARE)
_COSINE_SERIES = Series(lambda n: (-1) ** n / math.factorial(2 * n + 4), 0.0, _MAX_SQUARE)
_ARCSINE_SERIES = Series(
    lambda n: math.comb(2 * n + 2, n + 1) / (4 ** (n + 1) * (2 * n + 3)), 0.0, 0.25
)
_ARCTANGENT_SERIES = Series(lambda n: (-1) ** (n + 1) / (2 * n + 3), 0.0, 0.172)

# A large angle is multiplied by this many digits of 2 / pi, of this many bits each.
_DIGIT_COUNT, _DIGIT_BITS = 9, 24
_MAX_SKIPPED_DIGITS = 40


def compute_circular(m: Math, x: Any, name: str) -> Any:
    """Return the `sin`, `cos` or `tan` of `x`, as `name` selects.

    A multiple of pi / 2 is subtracted in parts whose products are exact, if it is small enough.
    """
    part_bits, magnitude = (get_mantissa_bits(x) + 1) // 2, abs(x)
    biased = magnitude * (2 / math.pi) + get_rounding_bias(x)
    multiple, angle = biased - get_rounding_bias(x), magnitude
    for part in split_constant(compute_half_pi(), part_bits, 4):
        angle = angle - multiple * part
    result = _evaluate_quadrant(m, name, x, biased.view(get_bits_dtype(x)), angle)
    compute_large = functools.partial(_compute_large_circular, name=name)
    return m.replace_rare(magnitude > 1.5 * 2**part_bits, result, f"large_{name}", compute_large, x)


def _evaluate_quadrant(m: Math, name: str, x: Any, quadrant: Any, angle: Any) -> Any:
    """Return the function `name` of `x`, whose magnitude is `quadrant * pi / 2 + angle`."""
    square, sign_shift = angle * angle, 8 * x.dtype.itemsize - 1
    sine = angle + angle * square * _SINE_SERIES.evaluate(square)
    cosine = 1.0 + square * (square * _COSINE_SERIES.evaluate(square) - 0.5)
    quadrant = quadrant + 1 if name == "cos" else quadrant
    odd_sign = quadrant << sign_shift
    result = m.where(odd_sign < 0, cosine, sine)
    if name == "tan":
        result, sign = result / m.where(odd_sign < 0, sine, cosine), odd_sign
    else:
        sign = quadrant << sign_shift - 1
    return flip_sign(result, sign if name == "cos" else sign ^ x.view(sign.dtype))


def _compute_large_circular(m: Math, x: Any, name: str) -> Any:
    """Like `compute_circular` for a large `x`, by Payne and Hanek's reduction.

    The leading digits of 2 / pi are skipped, since they contribute only whole turns. The products
    with the others are exact, and are summed modulo 4 with their rounding errors.
    """
    if x.dtype == FLOAT32:
        return compute_circular(m, x.astype(np.float64), name).astype(FLOAT32)
    exponent = (abs(x).view(np.int64) >> 52).astype(np.int32) - 1023
    skipped = m.maximum(exponent - 54, 0) // _DIGIT_BITS
    parts = split_mantissa(abs(x) * make_power_of_two(skipped.astype(x.dtype) * -_DIGIT_BITS))
    quadrant = fraction = error = parts[1] * 0.0
    for index in range(_DIGIT_COUNT):
        digit = m.take(_compute_digits(), skipped + index) * 2.0 ** (-_DIGIT_BITS * (index + 1))
        for part in parts:
            product = part * digit
            if index < 4:  # Later products are below 1.
                product = product - m.rint(product * 0.25) * 4.0
            total, rounding_error = add_exactly(fraction, product)
            whole = round_small(total)
            quadrant, fraction, error = quadrant + whole, total - whole, error + rounding_error
    biased = (quadrant + get_rounding_bias(x)).view(np.int64)
    return _evaluate_quadrant(m, name, x, biased, (fraction + error) * (math.pi / 2))


@functools.cache
def _compute_digits() -> Array:
    """Return the fractional digits of 2 / pi in base `2 ** _DIGIT_BITS`."""
    positions = range(1, _MAX_SKIPPED_DIGITS + _DIGIT_COUNT + 1)
    digits = [2 ** (_DIGIT_BITS * n) // compute_half_pi() % 2**_DIGIT_BITS for n in positions]
    return np.array(digits, np.float64)


def _subtract_from_angle(x: Any, quarter_turns: float) -> Any:
    """Return `quarter_turns * pi / 2 - x`, with a constant of twice the precision of `x`."""
    high, low = split_constant(compute_half_pi(), get_mantissa_bits(x) + 1, 2)
    return high * quarter_turns - (x - low * quarter_turns)


def _reduce_arcsine(m: Math, x: Any) -> tuple[Any, Any]:
    """Return where `abs(x)` is large, and there half its arccosine, elsewhere its arcsine."""
    magnitude = abs(x)
    is_large = magnitude > 0.5
    square = m.where(is_large, (1.0 - magnitude) * 0.5, x * x)
    sine = m.where(is_large, m.sqrt(square), magnitude)
    return is_large, sine + sine * square * _ARCSINE_SERIES.evaluate(square)


def compute_arcsin(m: Math, x: Any) -> Any:
    is_large, angle = _reduce_arcsine(m, x)
    return flip_sign(m.where(is_large, _subtract_from_angle(angle + angle, 1), angle), x)


def compute_arccos(m: Math, x: Any) -> Any:
    is_large, angle = _reduce_arcsine(m, x)
    large = m.where(x < 0.0, _subtract_from_angle(angle + angle, 2), angle + angle)
    return m.where(is_large, large, _subtract_from_angle(flip_sign(angle, x), 1))


def compute_arctan(m: Math, x: Any) -> Any:
    """Return the arctangent of `x`, from its distance to the nearest of 0, pi / 4 and pi / 2."""
    magnitude = abs(x)
    is_small, is_large = magnitude < math.sqrt(2) - 1, magnitude > math.sqrt(2) + 1
    numerator = m.where(is_large, 1.0, m.where(is_small, magnitude, 1.0 - magnitude))
    tangent = numerator / m.where(is_large, magnitude, m.where(is_small, 1.0, magnitude + 1.0))
    square = tangent * tangent
    angle = tangent + tangent * square * _ARCTANGENT_SERIES.evaluate(square)
    shifted = m.where(is_large, _subtract_from_angle(angle, 1), _subtract_from_angle(angle, 0.5))
    return flip_sign(m.where(is_small, angle, shifted), x)
