"""Interpolating channels-last images at coordinates that are computed at run time.

The methods that take `m` run on NumPy arrays and on a code generator's vectors.
"""

import functools
import itertools
import operator as python_operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lite.dtypes import FLOAT32, INT32, Array
from lite.errors import OutOfRangeError
from lite.ir.math import NUMPY_MATH, Math
from lite.ir.meta import InferMetaContext, MetaTensor
from lite.ir.operator import Node, Operator
from lite.ir.registry import operator
from lite.ops.movement import check_indices

MAX_SAMPLING_RATIO = 1024
"""A bin of a region has at most this many samples along an axis, plus the size of the image."""

# Up to this magnitude, float32 represents the centers and the edges of all pixels.
_MAX_COORDINATE = 2**22
_TAP_COUNTS = {"nearest": 1, "linear": 2, "cubic": 4}
_PADDING_MODES = ("zeros", "border", "reflect_centers", "reflect_edges")
_CUBIC_COEFFICIENT = -0.75


class Tap(NamedTuple):
    """An int32 index that lies inside an axis of the image, and its weight."""

    index: Any
    weight: Any


def _clamp(m: Math, x: Any, low: Any, high: Any) -> Any:
    """Limit `x` to `[low, high]`, and map NaN to `low`."""
    x = m.where(x > low, x, low)
    return m.where(x < high, x, high)


def _floor(m: Math, x: Any) -> Any:
    """Round down `x`, which must be within the range of int32."""
    truncated = x.astype(INT32).astype(x.dtype)
    return m.where(truncated > x, truncated - 1.0, truncated)


def _check_image(ctx: InferMetaContext, image: MetaTensor) -> None:
    for size in image.shape[1:-1]:
        ctx.at_least(size, 1, "a size of the image")
        ctx.at_most(size, _MAX_COORDINATE, "a size of the image")


def compute_cubic_weights(distance: Any, coefficient: float) -> tuple[Any, Any]:
    """Return the polynomials of Keys' kernel at `distance`: that of `[0, 1]`, and of `[1, 2]`."""
    near = (distance * (coefficient + 2) - (coefficient + 3)) * distance * distance + 1.0
    return near, (((distance - 5.0) * distance + 8.0) * distance - 4.0) * coefficient


@operator("grid_sample", inputs=2)
class GridSample(Operator):
    """The image `[batch, *sizes, channels]` at the points `[batch, height, width, len(sizes)]`.

    A point has the pixel coordinates of 1 to 3 axes, the last axis first. `mode` is `nearest`
    (ties to even), `linear` or `cubic`. Outside the image, `padding` supplies `zeros`, the
    `border`, or a mirror image about the outer pixels' centers (`reflect_centers`) or edges
    (`reflect_edges`). A pixel whose weight is 0 is ignored, even if it is not finite.
    """

    mode: str = "linear"
    padding: str = "zeros"

    def infer_meta(self, ctx: InferMetaContext) -> None:
        image, points = ctx.inputs()
        ctx.common_dtype([image, points], "f")
        ctx.require(image.dtype.itemsize >= 4, f"the image must not be {image.dtype}")
        ctx.require(self.mode in _TAP_COUNTS, f"the mode {self.mode!r} is unknown")
        ctx.require(self.padding in _PADDING_MODES, f"the padding {self.padding!r} is unknown")
        ctx.require(
            3 <= image.rank <= 5 and points.rank == 4,
            f"the image must have 3 to 5 axes and the points 4, got {image.rank} and {points.rank}",
        )
        ctx.same(points.shape[3], image.rank - 2, "the numbers of coordinates and of spatial axes")
        ctx.same(points.shape[0], image.shape[0], "the batch sizes of the points and the image")
        _check_image(ctx, image)
        ctx.output(0).share_meta(image, (*points.shape[:3], image.shape[-1]))

    def has_float_sum(self, node: Node) -> bool:
        return self.mode != "nearest"

    @property
    def tap_count(self) -> int:
        """The number of pixels that a point reads along each axis."""
        return _TAP_COUNTS[self.mode]

    def compute_taps(self, m: Math, coordinate: Any, last_index: Any) -> list[Tap]:
        """Return the taps for `coordinate` on an axis that ends at the float `last_index`."""
        coordinate = _clamp(m, coordinate, -2.0 * _MAX_COORDINATE, 2.0 * _MAX_COORDINATE)
        lower = _floor(m, coordinate)
        fraction = coordinate - lower
        if self.mode == "nearest":
            even = _floor(m, (lower + 1.0) * 0.5) * 2.0
            nearest = m.where(fraction < 0.5, lower, m.where(fraction > 0.5, lower + 1.0, even))
            return [self._apply_padding(m, nearest, fraction * 0.0 + 1.0, last_index)]
        weights = [1.0 - fraction, fraction]
        if self.mode == "cubic":
            distances = (fraction + 1.0, fraction, 1.0 - fraction, 2.0 - fraction)
            weights = [
                compute_cubic_weights(distance, _CUBIC_COEFFICIENT)[is_far]
                for distance, is_far in zip(distances, (1, 0, 0, 1), strict=True)
            ]
        return [
            self._apply_padding(m, lower + offset if offset else lower, weight, last_index)
            for offset, weight in enumerate(weights, 1 - len(weights) // 2)
        ]

    def _apply_padding(self, m: Math, index: Any, weight: Any, last_index: Any) -> Tap:
        if self.padding.startswith("reflect"):
            margin = 0.5 if self.padding == "reflect_edges" else 0.0
            span = m.maximum(last_index + 2 * margin, 1.0)
            distance = abs(index + margin)
            phase = distance - _floor(m, distance / (span + span)) * (span + span)
            index = span - abs(phase - span) - margin
        clamped = _clamp(m, index, 0.0, last_index)
        if self.padding == "zeros":
            weight = m.where(m.equal(clamped, index), weight, 0.0)
        return Tap(clamped.astype(INT32), weight)

    @staticmethod
    def sum_taps(
        m: Math, taps_by_axis: Sequence[Sequence[Tap]], load_pixels: Callable[[list[Any]], Any]
    ) -> Any:
        """Return the weighted sum of `load_pixels(indices)` over all combinations of taps."""
        terms = []
        for taps in itertools.product(*taps_by_axis):
            weight = functools.reduce(python_operator.mul, (tap.weight for tap in taps))
            pixels = load_pixels([tap.index for tap in taps])
            terms.append(m.where(m.equal(weight, 0.0), 0.0, pixels) * weight)
        return functools.reduce(python_operator.add, terms)

    def compute(self, image: Array, points: Array) -> Array:
        taps_by_axis = [
            self.compute_taps(NUMPY_MATH, points[..., -axis, None], image.dtype.type(size - 1))
            for axis, size in enumerate(image.shape[1:-1], 1)
        ]
        batch = np.arange(len(image))[:, None, None]
        return self.sum_taps(
            NUMPY_MATH, taps_by_axis, lambda indices: image[batch, *(x[..., 0] for x in indices)]
        )


@operator("roi_align", inputs=3)
class RoiAlign(Operator):
    """Pools regions of an NHWC image into `sizes` bins, giving `[regions, *sizes, channels]`.

    The inputs are the image, the regions as `[regions, 4]` of left, top, width and height in pixel
    coordinates, and the batch index of each region. A bin has `sampling_ratio` bilinear samples
    along each axis, or if that is 0, its extent rounded up. A sample that is more than one pixel
    outside the image is 0. The result is the mean of the samples or, if `is_maximum`, the greatest
    weighted pixel of any sample.
    """

    sizes: tuple[int, ...]
    sampling_ratio: int = 0
    is_maximum: bool = False

    def infer_meta(self, ctx: InferMetaContext) -> None:
        image, regions, batch_indices = ctx.inputs()
        ctx.require(
            image.dtype == regions.dtype == FLOAT32,
            f"the image and the regions must be float32, got {image.dtype} and {regions.dtype}",
        )
        ctx.common_dtype([batch_indices], "i")
        ranks = (image.rank, regions.rank, batch_indices.rank)
        ctx.require(ranks == (4, 2, 1), f"the inputs must have 4, 2 and 1 axes, got {ranks}")
        ctx.require(
            len(self.sizes) == 2 and all(0 < size <= _MAX_COORDINATE for size in self.sizes),
            f"sizes must be 2 values in [1, {_MAX_COORDINATE}], got {self.sizes}",
        )
        ctx.require(
            0 <= self.sampling_ratio <= MAX_SAMPLING_RATIO,
            f"sampling_ratio must be in [0, {MAX_SAMPLING_RATIO}], got {self.sampling_ratio}",
        )
        ctx.same(regions.shape[1], 4, "the last dimension of the regions and 4")
        ctx.same(regions.shape[0], batch_indices.shape[0], "the numbers of regions and of indices")
        ctx.at_least(image.shape[0], 1, "the batch size of the image")
        _check_image(ctx, image)
        ctx.output(0).share_meta(image, (regions.shape[0], *self.sizes, image.shape[3]))

    def has_float_sum(self, node: Node) -> bool:
        return True

    @staticmethod
    def count_samples(m: Math, bin_size: Any) -> Any:
        """Return `bin_size` rounded up, as a float: the samples per bin without a fixed ratio."""
        return -_floor(m, -_clamp(m, bin_size, 0.0, 2.0 * _MAX_COORDINATE))

    @staticmethod
    def compute_taps(m: Math, coordinate: Any, last_index: Any) -> list[Tap]:
        """Return the taps for `coordinate` on an axis that ends at the float `last_index`."""
        is_inside = (coordinate >= -1.0) & (coordinate <= last_index + 1.0)
        clamped = _clamp(m, coordinate, 0.0, last_index)
        lower = clamped.astype(INT32)
        fraction = clamped - lower.astype(FLOAT32)
        upper = m.where(clamped < last_index, lower + 1, lower)
        return [
            Tap(lower, m.where(is_inside, 1.0 - fraction, 0.0)),
            Tap(upper, m.where(is_inside, fraction, 0.0)),
        ]

    def compute(self, image: Array, regions: Array, batch_indices: Array) -> Array:
        result = np.zeros((len(regions), *self.sizes, image.shape[3]), FLOAT32)
        for index, batch_index in enumerate(check_indices(batch_indices, len(image), False)):
            rows, columns = (
                self._compute_bin_taps(regions[index, 1 - axis :: 2], bin_count, size)
                for axis, (bin_count, size) in enumerate(
                    zip(self.sizes, image.shape[1:3], strict=True)
                )
            )
            if rows.index.size and columns.index.size:
                for y, (indices, weights) in enumerate(zip(*rows, strict=True)):
                    pixels = image[batch_index, indices[:, None, None], columns.index]
                    terms = pixels * (weights[:, None, None] * columns.weight)[..., None]
                    sample_count = np.float32(terms.shape[0] * terms.shape[2] // 4)
                    result[index, y] = (
                        terms.max((0, 2)) if self.is_maximum else terms.sum((0, 2)) / sample_count
                    )
        return result

    def _compute_bin_taps(self, interval: Array, bin_count: int, size: int) -> Tap:
        """Return `[bin_count, taps]` arrays for the start and the length in `interval`."""
        bin_size = interval[1:] / np.float32(bin_count)
        count = self.sampling_ratio or int(self.count_samples(NUMPY_MATH, bin_size)[0])
        if count > MAX_SAMPLING_RATIO + size:
            raise OutOfRangeError(
                f"a region of size {interval[1]} is too large for an image of {size}"
            )
        starts = interval[0] + np.arange(bin_count, dtype=FLOAT32)[:, None] * bin_size
        coordinates = starts + (np.arange(count, dtype=FLOAT32) + 0.5) * bin_size / count
        taps = self.compute_taps(NUMPY_MATH, coordinates, np.float32(size - 1))
        return Tap(*(np.hstack(field) for field in zip(*taps, strict=True)))
