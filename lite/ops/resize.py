"""Resampling an NHWC image."""

import math
from typing import Any

import numpy as np

from lite.dtypes import FLOAT32, Array
from lite.ir.extent import UNBOUNDED, Dim
from lite.ir.math import NUMPY_MATH, Math
from lite.ir.meta import InferMetaContext
from lite.ir.operator import Operator
from lite.ir.registry import operator

# Positions stay exact in float64, in which native code divides.
_MAX_POSITION = 2**52


@operator("resize")
class Resize(Operator):
    """Along height and width, output `i` samples the input at `(slope * i + offset) / divisor`.

    The position is exact, and is clamped to the image. Without `is_linear` it is rounded down.
    """

    sizes: tuple[Dim, ...]
    slopes: tuple[Dim, ...]
    offsets: tuple[Dim, ...]
    divisors: tuple[Dim, ...]
    is_linear: bool = False

    def infer_meta(self, ctx: InferMetaContext) -> None:
        x, axes = ctx.input(0), (self.sizes, self.slopes, self.offsets, self.divisors)
        ctx.require(
            x.rank == 4 and set(map(len, axes)) == {2},
            "the input must have 4 axes, and each attribute 2 values",
        )
        ctx.require(
            x.dtype == FLOAT32 or not self.is_linear,
            f"linear interpolation requires float32, got {x.dtype}",
        )
        for input_size, size, slope, offset, divisor in zip(x.shape[1:3], *axes, strict=True):
            for dim in (input_size, size, divisor):
                ctx.at_least(dim, 1, "a size or a divisor")
            ctx.at_least(slope, 0, "a slope")
            for dim in (size, slope, offset, -offset, divisor):
                ctx.at_most(dim, UNBOUNDED, "a size, slope, offset or divisor")
            ctx.at_most(slope * size, _MAX_POSITION, "a position")
        ctx.output(0).share_meta(x, (x.shape[0], *self.sizes, x.shape[3]))

    def compute_samples(self, axis: int, input_size: int) -> tuple[Array, Array]:
        """Return, for each output along `axis`, the lower input index and the next one's weight."""
        size, slope, offset, divisor = np.array(
            [self.sizes, self.slopes, self.offsets, self.divisors], np.int64
        )[:, axis - 1]
        position = (np.arange(size, dtype=np.int64) * slope + offset).clip(
            0, (input_size - 1) * divisor
        )
        return (position // divisor).astype(np.intp), (position % divisor / divisor).astype(FLOAT32)

    @staticmethod
    def interpolate(before: Any, after: Any, weight: Any) -> Any:
        return before + (after - before) * weight

    @staticmethod
    def interpolate_nonfinite(m: Math, before: Any, after: Any, weight: Any) -> Any:
        """Like `interpolate`, but an infinity stays infinite, and weight 0 ignores `after`."""
        result = Resize.interpolate(before, after, weight)
        return m.where(
            abs(result) <= math.inf, result, m.where(weight > 0.0, before + after, before)
        )

    def compute(self, x: Array) -> Array:
        for axis in (2, 1):
            index, weight = self.compute_samples(axis, x.shape[axis])
            before = x.take(index, axis)
            if self.is_linear:
                after = x.take(np.minimum(index + 1, x.shape[axis] - 1), axis)
                weight = weight.reshape(-1, *[1] * (3 - axis))
                result = self.interpolate(before, after, weight)
                if np.isnan(result.max(initial=0)):
                    result = self.interpolate_nonfinite(NUMPY_MATH, before, after, weight)
                before = result
            x = before
        return x
