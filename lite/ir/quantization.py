"""Affine quantization parameters, and the reference conversion to and from real values.

`docs/reference/arithmetic.md` specifies the arithmetic. Every target must match it bit for bit.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from lite.dtypes import FLOAT32, INT32, Array, DType
from lite.records import FrozenRecord

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

# With scales in this range, no denormal, which some CPUs flush to zero, affects a quantized value.
MIN_SCALE, MAX_SCALE = 2.0**-100, 2.0**100


class Quantization(FrozenRecord):
    """`real = (quantized - zero_point) * scale`, per tensor or for each index of `axis`."""

    scale: Array
    zero_point: Array
    axis: int | None = None

    @staticmethod
    def from_scale(
        scale: ArrayLike, zero_point: ArrayLike = 0, axis: int | None = None
    ) -> Quantization:
        """Broadcast `scale` and `zero_point` to vectors. `axis` is ignored for a single scale."""
        scales, zero_points = np.broadcast_arrays(np.ravel(scale), np.ravel(zero_point))
        return Quantization(
            scales.astype(FLOAT32), zero_points.astype(INT32), axis if scales.size > 1 else None
        )

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Quantization)
            and self.axis == other.axis
            and np.array_equal(self.scale, other.scale)
            and np.array_equal(self.zero_point, other.zero_point)
        )

    def __str__(self) -> str:
        if self.axis is None:
            return f"scale {self.scale[0]:.6g}, zero point {self.zero_point[0]}"
        return f"{self.scale.size} scales along axis {self.axis}"

    @property
    def inverse_scale(self) -> Array:
        return np.float32(1) / self.scale

    def reshape_to_axis(self, values: Array, rank: int) -> Array:
        """Reshape the per-channel `values` so that they broadcast against a tensor of `rank`."""
        return values.reshape([-1 if axis == self.axis else 1 for axis in range(rank)])

    def subtract_zero_point(self, quantized: Array, dtype: DType = FLOAT32) -> Array:
        """Return `quantized - zero_point` as `dtype`, exactly for 8- and 16-bit values."""
        zero_point = self.reshape_to_axis(self.zero_point, quantized.ndim).astype(dtype)
        return np.subtract(quantized, zero_point, dtype=dtype, casting="unsafe")

    def dequantize(self, quantized: Array) -> Array:
        """Return the float32 values of `quantized`."""
        scale = self.reshape_to_axis(self.scale, quantized.ndim)
        return self.subtract_zero_point(quantized) * scale

    def quantize(self, real: Array, dtype: DType) -> Array:
        """Return `real` as quantized values of `dtype`."""
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = real * self.reshape_to_axis(self.inverse_scale, real.ndim)
            return self.round_scaled(scaled, dtype)

    def round_scaled(self, scaled: Array, dtype: DType) -> Array:
        """Round `scaled` to even, add the zero point and saturate. NaN becomes the minimum."""
        limits = np.iinfo(dtype)
        result = np.asarray(np.rint(scaled))
        result += self.reshape_to_axis(self.zero_point, result.ndim).astype(FLOAT32)
        np.fmax(result, np.float32(limits.min), out=result)
        return np.minimum(result, np.float32(limits.max), out=result).astype(dtype)
