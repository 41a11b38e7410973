"""The portable elementary functions, compared with a more precise type."""

import numpy as np
import pytest

from lite.ir.elementary.powers import compute_power
from lite.ir.math import NUMPY_MATH
from lite.ops.elementwise import Cast, Exp, Sigmoid, Tanh
from lite.ops.functions import FUNCTIONS, Remainder
from lite.ops.logic import Shift
from support.cases.element_types import list_edge_values


@pytest.mark.parametrize(
    ("op", "exact", "max_abs", "error"),
    [
        (Exp(), np.exp, 86, 3e-7),
        (Sigmoid(), lambda x: 1 / (1 + np.exp(-x)), 80, 4e-7),
        (Tanh(), np.tanh, 12, 1e-6),
    ],
)
def test_elementary_function_meets_relative_error_bound(op, exact, max_abs, error):
    x = np.float32(np.r_[np.linspace(-max_abs, max_abs, 100_001), np.geomspace(1e-20, 1, 1000)])
    np.testing.assert_allclose(op.compute(x), exact(x.astype(float)), rtol=error)


def test_elementary_functions_saturate_at_extreme_inputs():
    x = np.float32([-np.inf, -200, 200, np.inf, np.nan])
    with np.errstate(all="ignore"):
        np.testing.assert_equal(Exp().compute(x), [0, 0, np.inf, np.inf, np.nan])
        np.testing.assert_equal(Sigmoid().compute(x), [0, 0, 1, 1, np.nan])
        np.testing.assert_equal(Tanh().compute(x), [-1, -1, 1, 1, np.nan])


def assert_within_ulps(actual, exact, ulp_count):
    """Assert that `actual` is `exact` where that is zero or not finite, and elsewhere near it."""
    rounded = exact.astype(actual.dtype)
    is_special = ~np.isfinite(rounded) | (exact == 0)
    np.testing.assert_array_equal(actual[is_special], rounded[is_special])
    np.testing.assert_array_equal(np.signbit(actual[exact == 0]), np.signbit(rounded[exact == 0]))
    errors = np.abs(actual - exact) / np.spacing(np.abs(rounded))
    assert errors[~is_special].max() <= ulp_count


def draw_arguments(dtype):
    """Return values of every magnitude, special values, and values near multiples of pi / 2."""
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    special = [0.0, 0.5, 1.0, 2.0, 3.0, np.inf, np.nan, limits.max, limits.smallest_subnormal]
    # The second is the float64 that is nearest to a multiple of pi / 2.
    angles = [np.arange(5000) * (np.pi / 2), [6381956970095103 * 2.0**797]]
    ordinary = [random.uniform(-limit, limit, 3000) for limit in (1, 4, 90, 750, 1e8)]
    any_bits = random.integers(0, 256, 5000 * limits.bits // 8, np.uint8).view(dtype)
    return np.concatenate(
        [special, np.negative(special), *angles, *ordinary, any_bits], dtype=dtype
    )


def widen(x):
    """Return `x` in a type that is more precise. Where none is, the library's own error counts."""
    return x.astype(np.float64 if x.dtype == np.float32 else np.longdouble)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_is_accurate_over_whole_range(name, dtype):
    with np.errstate(all="ignore"):
        x = draw_arguments(dtype)
        exact = getattr(np, name)(widen(x))
        assert_within_ulps(FUNCTIONS[name](NUMPY_MATH, x), exact, 4 if name == "tan" else 3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_power_is_accurate_over_whole_range(dtype):
    with np.errstate(all="ignore"):
        x = draw_arguments(dtype)
        # These exponents spread the results over the range of the type.
        y = (
            np.linspace(-1.1, 1.1, x.size, dtype=dtype)
            * np.log(np.finfo(dtype).max)
            / np.log(abs(x))
        )
        special_x, special_y = (grid.ravel() for grid in np.meshgrid(x[:18], x[:18]))
        x, y = np.r_[abs(x), x, special_x], np.r_[y, np.rint(y), special_y]
        assert_within_ulps(compute_power(NUMPY_MATH, x, y), np.power(widen(x), widen(y)), 1)
    bases, exponents = np.meshgrid(np.arange(-11, 12), np.arange(7))
    with np.errstate(all="ignore"):
        powers = compute_power(NUMPY_MATH, bases.astype(dtype), exponents.astype(dtype))
    np.testing.assert_array_equal(powers, bases**exponents)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "float32", "float64"])
def test_exact_operators_match_numpy_functions(dtype):
    a, b = (grid.ravel() for grid in np.meshgrid(*[list_edge_values(np.dtype(dtype))] * 2))
    pairs = [(Remainder(floored=True), np.mod), (Remainder(floored=False), np.fmod)]
    if a.dtype.kind != "f":
        pairs += [(Shift(left=True), np.left_shift), (Shift(left=False), np.right_shift)]
    with np.errstate(all="ignore"):
        for op, function in pairs:
            np.testing.assert_array_equal(op.compute(a, b), function(a, b), strict=True)


def test_cast_defines_nan_and_overflow():
    x = np.float32([-1.9, 300.7, 2.0**31, -(2.0**40), 1.5 * 2.0**63, np.nan])
    for dtype, expected in {
        np.uint8: [255, 44, 0, 0, 0, 0],
        np.int32: [-1, 300, *[-(2**31)] * 4],
        np.int64: [-1, 300, 2**31, -(2**40), -(2**63), -(2**63)],
        np.uint64: [2**64 - 1, 300, 2**31, 2**64 - 2**40, 3 * 2**62, 2**63],
    }.items():
        assert Cast(np.dtype(dtype)).compute(x).tolist() == expected
