"""Lowerings of nearest-neighbor and bilinear resizes."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from lite.dtypes import FLOAT32
from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.extent import Dim, Shape, maximum, minimum
from lite.ir.value import Value
from lite_converter.building.builder import Builder
from lite_converter.frontends.common import upsampling
from lite_converter.frontends.common.nearest_resize import (
    FloatFactory,
    Floats,
    SteppedAxis,
    build_nearest_resize,
)
from lite_converter.frontends.common.upsampling import Ratio
from lite_converter.frontends.paddle.context import PaddleNode, register_lowering
from lite_converter.frontends.paddle.lowerings.layers import get_nhwc_image, restore_layout


@register_lowering(
    "nearest_interp nearest_interp_v2 bilinear_interp bilinear_interp_v2",
    pir="nearest_interp bilinear_interp",
    inputs="X OutSize SizeTensor Scale",
)
def _lower_interpolate(builder: Builder, node: PaddleNode) -> Value:
    image, method = get_nhwc_image(builder, node, "X"), node.kind.partition("_")[0]
    node.get_choice("interp_method", method)
    is_asymmetric = node.get_choice("align_mode", 1, 0)
    aligns_corners = node.get_bool("align_corners", True)
    scales = _get_scales(node)
    sizes = _get_sizes(node, image, scales)
    # The scales define the positions even if OutSize is set, except in Paddle 2's v1 operators.
    if aligns_corners or not (node.kind.endswith("_v2") or node.state.paddle_major_version >= 3):
        scales = []
    if sizes == image.shape[1:3]:
        return node["X"]
    if method == "nearest":
        return restore_layout(
            builder, node, _resize_nearest(builder, image, sizes, scales, aligns_corners)
        )
    if image.real_dtype != FLOAT32:
        raise UnsupportedError(f"the input X of type {image.real_dtype} is not supported")
    coordinates: upsampling.Coordinates = "asymmetric" if is_asymmetric else "pytorch_half_pixel"
    coordinates = "align_corners" if aligns_corners else coordinates
    ratios = _get_ratios(image, sizes, scales)
    resized = upsampling.resize_by_ratios(builder, image, sizes, coordinates, "linear", ratios)
    return restore_layout(builder, node, resized)


def _get_scales(node: PaddleNode) -> list[float]:
    """Return the scales of height and width, or an empty list if they do not apply."""
    scales = list(node.get_numbers("scale"))
    if node.get_optional("Scale"):
        scales = node.get_constant("Scale").tolist()
    if node.get_optional("SizeTensor") or not scales or min(scales) <= 0:
        return []
    for scale in scales:
        upsampling.rationalize_scale(scale)  # Raises if `scale` is out of range.
    return (scales * 2)[:2]


def _get_sizes(node: PaddleNode, image: Value, scales: list[float]) -> Shape:
    """Return the output height and width from a size input, `scales`, or `out_h` and `out_w`."""
    node.ignore_fields("out_d")  # Applies only to 3-D resizes.
    declared = (node.get_integer("out_h", 0), node.get_integer("out_w", 0))
    scaled = tuple(map(upsampling.compute_scaled_size, image.shape[1:3], scales, strict=False))
    sizes = node.get_dims("SizeTensor OutSize", (), lengths=[0, 2]) or scaled or declared
    if any(isinstance(size, int) and size < 1 for size in sizes):
        raise MalformedModelError(f"the output size must be positive, got {sizes}")
    return sizes


def _compute_resize_flag(image: Value, sizes: Shape, scales: list[float]) -> Dim:
    """Return 1 if `sizes` differs from the size of `image` and 0 otherwise, possibly symbolic.

    Paddle copies an image whose height and width are unchanged, regardless of `scales`.
    """
    dims = image.shape[1:3]
    is_scaled = sizes == tuple(map(upsampling.compute_scaled_size, dims, scales, strict=False))
    if is_scaled and not all(1 <= scale < 2 for scale in scales):
        return 1
    distances = (maximum(size - dim, dim - size) for dim, size in zip(dims, sizes, strict=True))
    return minimum(sum(distances), 1)


def _get_ratios(image: Value, sizes: Shape, scales: list[float]) -> list[Ratio]:
    """Return the exact scale of each spatial axis, from `scales` or else from `sizes`."""
    ratios = upsampling.compute_ratios(image, sizes, scales)
    if not scales:
        return ratios
    resize_flag = _compute_resize_flag(image, sizes, scales)
    return [(1 + (up - 1) * resize_flag, 1 + (down - 1) * resize_flag) for up, down in ratios]


def _resize_nearest(
    builder: Builder, image: Value, sizes: Shape, scales: list[float], aligns_corners: bool
) -> Value:
    """Resize `image` to `sizes`, selecting the same pixels as Paddle."""
    modes: tuple[upsampling.Coordinates, upsampling.Sampling] = (
        ("align_corners", "round_prefer_ceil") if aligns_corners else ("asymmetric", "floor")
    )
    geometry = zip(image.shape[1:3], sizes, _get_ratios(image, sizes, scales), strict=True)
    if not scales:
        return build_nearest_resize(builder, image, [SteppedAxis(*x, *modes) for x in geometry])
    resize_flag = _compute_resize_flag(image, sizes, scales)
    axes = [
        _ScaledAxis(*x, *modes, scale, resize_flag)
        for x, scale in zip(geometry, scales, strict=True)
    ]
    return build_nearest_resize(builder, image, axes)


@dataclass(frozen=True)
class _ScaledAxis(SteppedAxis):
    """An axis whose step is the reciprocal of `scale`, or 1 if `resize_flag` is 0."""

    scale: float
    resize_flag: Dim

    def compute_step(self, make_float: FloatFactory) -> Floats:
        resize_flag = 1 if self.is_static else self.resize_flag
        return make_float(resize_flag) * (1 / self.scale) + make_float(1 - resize_flag)

    def round_constant_step(self, step: Fraction) -> float:
        return float(np.float32(1 / self.scale))
