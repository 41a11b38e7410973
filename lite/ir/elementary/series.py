"""Polynomials and constants, derived from power series with arithmetic that is equal everywhere."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from lite.ir.math import evaluate_polynomial

_TERM_COUNT = 40
_CONSTANT_BITS = 1400


@dataclass(frozen=True)
class Series:
    """The power series with the coefficients `get_term(n)`, for arguments in `[low, high]`."""

    get_term: Callable[[int], float]
    low: float
    high: float

    def evaluate(self, x: Any, tolerance: float = 0.0) -> Any:
        """Sum the series at `x`. The absolute `tolerance` defaults to half the type's epsilon."""
        tolerance = tolerance or float(np.finfo(x.dtype).eps) / 2
        return evaluate_polynomial(_economize(self, tolerance), x)


@functools.cache
def _economize(series: Series, tolerance: float) -> list[float]:
    """Return the coefficients of a short polynomial that is within `tolerance` of `series`.

    The highest term is removed repeatedly by subtracting a multiple of a Chebyshev polynomial,
    which has the least maximum of all polynomials with that term.
    """
    center, quarter = (series.low + series.high) / 2, (series.high - series.low) / 4
    chebyshev, maxima = [[1.0], [-center, 1.0]], [1.0, 2 * quarter]
    for degree in range(2, _TERM_COUNT):
        last, weight = chebyshev[-1], quarter * quarter * (2 if degree == 2 else 1)
        columns = zip([0.0, *last], [*last, 0.0], [*chebyshev[-2], 0.0, 0.0], strict=True)
        chebyshev.append([shifted - center * a - weight * b for shifted, a, b in columns])
        maxima.append(maxima[-1] * quarter)
    coefficients = [series.get_term(n) for n in range(_TERM_COUNT)]
    while (tolerance := tolerance - abs(coefficients[-1]) * maxima.pop()) > 0:
        pairs = zip(coefficients[:-1], chebyshev.pop(), strict=False)
        coefficients = [a - coefficients[-1] * b for a, b in pairs]
    return coefficients


def _sum_inverse_tangent(denominator: int, sign: int) -> Fraction:
    """Return `atan(1 / denominator)` if `sign` is -1, or `atanh` if it is 1."""
    power, total, odd = (1 << _CONSTANT_BITS) // denominator, 0, 1
    while power:
        total += sign ** (odd // 2) * (power // odd)
        power, odd = power // denominator**2, odd + 2
    return Fraction(total, 1 << _CONSTANT_BITS)


@functools.cache
def compute_half_pi() -> Fraction:
    """Return pi / 2 to nearly `_CONSTANT_BITS` bits, by Machin's formula."""
    return 8 * _sum_inverse_tangent(5, -1) - 2 * _sum_inverse_tangent(239, -1)


@functools.cache
def compute_ln2() -> Fraction:
    return 2 * _sum_inverse_tangent(3, 1)


@functools.cache
def split_constant(constant: Fraction, bit_count: int, part_count: int) -> tuple[float, ...]:
    """Return `part_count` floats that sum to `constant`. All but the last have `bit_count` bits."""
    if part_count == 1:
        return (float(constant),)
    mantissa, exponent = math.frexp(constant)
    part = math.ldexp(round(mantissa * 2**bit_count), exponent - bit_count)
    return (part, *split_constant(constant - Fraction(part), bit_count, part_count - 1))
