"""Resizes of NHWC images, and their coordinate transformations, for every frontend."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Literal

import numpy as np

from lite.errors import MalformedModelError
from lite.ir.extent import Dim, Shape, maximum, minimum
from lite.ir.value import Value
from lite.ops.resize import Resize
from lite_converter.building.builder import Builder

type Coordinates = Literal[
    "asymmetric", "align_corners", "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
]  # fmt: skip
type Sampling = Literal["linear", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
type Ratio = tuple[Dim, Dim]
"""The numerator and the denominator of a scale."""

_MAX_DENOMINATOR = 1 << 14


def rationalize_scale(scale: float) -> Fraction:
    """Return the fraction with a small denominator that the float32 `scale` approximates."""
    if not 1 / _MAX_DENOMINATOR <= scale <= _MAX_DENOMINATOR:
        raise MalformedModelError(
            f"a scale must be in [1/{_MAX_DENOMINATOR}, {_MAX_DENOMINATOR}], got {scale}"
        )
    return Fraction(float(scale)).limit_denominator(_MAX_DENOMINATOR)


def compute_scaled_size(size: Dim, scale: float) -> Dim:
    """Return `size * scale`, rounded down. A static size is multiplied in float32."""
    if isinstance(size, int):
        return int(np.float32(size) * np.float32(scale))
    ratio = rationalize_scale(scale)
    return size * ratio.numerator // ratio.denominator


def build_resize(
    b: Builder,
    image: Value,
    sizes: Shape,
    coordinates: Coordinates,
    sampling: Sampling,
    scales: Sequence[float] | None = None,
) -> Value:
    """Return `image` resized to the height and width in `sizes`.

    `coordinates` and `sampling` are modes of ONNX's `Resize`. Source coordinates follow `scales`,
    or the ratio of the sizes if that is None.
    """
    ratios = compute_ratios(image, sizes, scales)
    return resize_by_ratios(b, image, sizes, coordinates, sampling, ratios)


def compute_ratios(
    image: Value, sizes: Shape, scales: Sequence[float] | None = None
) -> list[Ratio]:
    """Return the exact scales of the height and the width, from `scales` or else from `sizes`."""
    if scales:
        return [rationalize_scale(scale).as_integer_ratio() for scale in scales[:2]]
    return list(zip(sizes, image.shape[1:3], strict=True))


def resize_by_ratios(
    b: Builder,
    image: Value,
    sizes: Shape,
    coordinates: Coordinates,
    sampling: Sampling,
    ratios: Sequence[Ratio],
) -> Value:
    """Like `build_resize`, with the exact scales of the height and the width in `ratios`."""
    affine_maps = [
        compute_sampling_map(coordinates, sampling, input_size, size, ratio)
        for input_size, size, ratio in zip(image.shape[1:3], sizes, ratios, strict=True)
    ]
    slopes, offsets, divisors = zip(*affine_maps, strict=True)
    op = Resize(tuple(sizes), slopes, offsets, divisors, sampling == "linear")
    keeps_quantization = image.quantization and image.quantization.axis is None and not op.is_linear
    return b.add_node(op, image, like=image if keeps_quantization else None).output


def compute_sampling_map(
    coordinates: Coordinates, sampling: Sampling, input_size: Dim, output_size: Dim, ratio: Ratio
) -> Shape:
    """Like `compute_coordinate_map`, shifted so that rounding down implements `sampling`."""
    slope, offset, divisor = compute_coordinate_map(coordinates, input_size, output_size, *ratio)
    if sampling.startswith("round"):
        tie_bias = 1 if sampling == "round_prefer_floor" else 0
        return 2 * slope, 2 * offset + divisor - tie_bias, 2 * divisor
    return slope, offset + (divisor - 1 if sampling == "ceil" else 0), divisor


def compute_coordinate_map(
    coordinates: Coordinates, input_size: Dim, output_size: Dim, numerator: Dim, denominator: Dim
) -> Shape:
    """Return the slope, offset and divisor for the scale `numerator / denominator`.

    Output index `i` has the source coordinate `(i * slope + offset) / divisor`.
    """
    exceeds_one = minimum(output_size - 1, 1)
    return {
        "asymmetric": (denominator, 0, numerator),
        "align_corners": (input_size - 1, 0, maximum(output_size - 1, 1)),
        "half_pixel": (2 * denominator, denominator - numerator, 2 * numerator),
        "half_pixel_symmetric": (
            2 * denominator,
            denominator - numerator + input_size * numerator - output_size * denominator,
            2 * numerator,
        ),
        "pytorch_half_pixel": (
            2 * denominator,
            (denominator - numerator) * exceeds_one,
            2 * numerator,
        ),
        "tf_half_pixel_for_nn": (2 * denominator, denominator, 2 * numerator),
    }[coordinates]
