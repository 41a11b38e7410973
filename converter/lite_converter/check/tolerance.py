"""Tolerances for the difference between a layer's result and the framework's on equal inputs."""

import functools

import numpy as np

from lite.dtypes import Array
from lite.ir.value import Value

_FLOAT32_TOLERANCE, _FLOAT16_TOLERANCE = 1e-3, 1e-2
"""As fractions of the largest magnitude in an element's row, column or channel."""

_FLOOR_FRACTION = 2e-3
"""Cancellation leaves an error that depends on the tensor's magnitude, not the element's."""

MAX_ROUNDING_DISTANCE = 0.8
"""In steps. Rounding twice, as LiteRT's fixed-point multiplication does, moves by up to 0.75."""


def compute_errors(actual: Array, expected: Array) -> Array:
    """Return the absolute differences between `actual` and `expected`.

    A non-finite element has an error of 0 if both arrays have it, and an infinite error otherwise.
    """
    if actual.dtype.kind != "f":
        differences = np.abs(np.subtract(actual, expected, dtype=np.float32))
        return np.maximum(differences, actual != expected)
    errors = np.abs(np.subtract(actual, expected, dtype=np.result_type(actual, np.float32)))
    if np.isfinite(errors).all():
        return errors
    is_equal = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    return np.where(is_equal, 0, np.where(np.isnan(errors), np.inf, errors))


def compute_local_maxima(magnitudes: Array) -> Array:
    """Return, for each of `magnitudes`, the smallest maximum of the slices that contain it.

    In a tensor of boxes and scores, this keeps the boxes from setting the scores' tolerance.
    """
    axes = range(magnitudes.ndim)
    maxima = (
        magnitudes.max(tuple(other for other in axes if other != axis), keepdims=True)
        for axis in axes
    )
    return functools.reduce(np.minimum, maxima, magnitudes.max())


def get_finite_magnitudes(array: Array) -> Array:
    """Return the absolute values of `array`, with 0 for non-finite elements."""
    magnitudes = np.abs(array, dtype=np.result_type(array, np.float32))
    return np.where(np.isfinite(magnitudes), magnitudes, 0)


def compute_float_tolerance(expected: Array, has_float16: bool, input_magnitude: float) -> Array:
    """Return the absolute tolerance for each element of `expected`.

    A saturated sigmoid has an absolute error, so the minimum tolerance also grows with
    `input_magnitude`, up to a magnitude of 1.
    """
    magnitudes = get_finite_magnitudes(expected)
    floor = _FLOOR_FRACTION * max(magnitudes.max(), min(input_magnitude, 1))
    if has_float16:  # Subnormal numbers have a fixed step.
        floor = max(floor, float(np.finfo(np.float16).smallest_normal))
    relative = _FLOAT16_TOLERANCE if has_float16 else _FLOAT32_TOLERANCE
    return relative * np.maximum(compute_local_maxima(magnitudes), floor)


def get_step_tolerance(value: Value) -> int:
    """Return the tolerance for the quantized `value`, in quantization steps.

    LiteRT computes activations from lookup tables, with about 11 bits for 16-bit tensors.
    """
    return 2 if value.dtype.itemsize == 1 else 32


def compute_rounding_distances(value: Value, real: Array, expected: Array) -> Array:
    """Return the distance in steps from the quantized `expected` to the saturated `real`."""
    assert value.quantization
    quantization, limits = value.quantization, np.iinfo(value.dtype)
    scale, zero_point = (
        quantization.reshape_to_axis(x, real.ndim)
        for x in (quantization.scale, quantization.zero_point)
    )
    return np.abs(np.clip(real / scale + zero_point, limits.min, limits.max) - expected)
