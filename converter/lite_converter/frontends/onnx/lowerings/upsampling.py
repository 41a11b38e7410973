"""ONNX's `Resize` and `Upsample`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, get_args

from lite.dtypes import FLOAT32
from lite.errors import UnsupportedError
from lite.ir.extent import product
from lite.ir.value import Value
from lite.ops.logic import Bitwise, Compare, Where
from lite_converter.building.builder import Builder
from lite_converter.frontends.common import upsampling
from lite_converter.frontends.common.nearest_resize import build_float, build_nearest_resize
from lite_converter.frontends.onnx.context import OnnxNode, register_lowering
from lite_converter.frontends.onnx.lowerings.layers import transpose_from_nhwc, transpose_to_nhwc
from lite_converter.frontends.onnx.lowerings.resampling import ResamplingFilter
from lite_converter.frontends.onnx.resize_axes import ResizeAxis, read_resize_axes


@register_lowering("Resize", "Upsample")
def _lower_resize(b: Builder, node: OnnxNode) -> Value:
    x, is_before_opset_11 = node[0], node.opset < 11
    mode = node.get_choice("mode", "nearest", "linear", "bilinear", "cubic")
    coordinates = node.get_choice(
        "coordinate_transformation_mode",
        "asymmetric" if is_before_opset_11 else "half_pixel",
        *get_args(upsampling.Coordinates.__value__),
        "tf_crop_and_resize",
    )
    rounding: Any = node.get_choice(
        "nearest_mode",
        "floor" if is_before_opset_11 else "round_prefer_floor",
        *get_args(upsampling.Sampling.__value__)[1:],
    )
    cubic_coefficient = node.get_attribute("cubic_coeff_a", -0.75)
    resampling_filter = ResamplingFilter(
        cubic_coefficient if mode == "cubic" else None,
        node.get_attribute("antialias", 0),
        node.get_attribute("exclude_outside", 0),
    )
    axes = read_resize_axes(b, node, coordinates, rounding if mode == "nearest" else "linear")
    if is_before_opset_11 and mode == "nearest" and node.op_type == "Resize":
        axes = [_round_up_if_shrinking(axis) for axis in axes]
    resized = {index: axis for index, axis in enumerate(axes) if not axis.is_identity}
    crops = {index: axis for index, axis in resized.items() if axis.crop}
    needs_filter = mode == "cubic" or resampling_filter.antialias or x.real_dtype != FLOAT32
    if mode != "nearest" and (needs_filter or crops):
        for index, axis in resized.items():
            if x.real_dtype.kind != "f" or 0 in (axis.input_size, axis.output_size):
                raise UnsupportedError(f"cannot interpolate {x} to a size of {axis.output_size}")
            x = resampling_filter.resample_axis(b, x, index, axis)
    else:
        x = _resize_axes(b, x, axes, list(resized))
    return _fill_outside(b, x, crops, node.get_attribute("extrapolation_value", 0.0))


def _round_up_if_shrinking(axis: ResizeAxis) -> ResizeAxis:
    """Return `axis` with the nearest mode of opset 10, which depends on the scale."""
    if not isinstance(axis.scale, float):
        raise UnsupportedError("in opset 10, the scales of the nearest mode must be constant")
    return dataclasses.replace(axis, sampling="ceil") if axis.scale < 1 else axis


def _resize_axes(b: Builder, x: Value, axes: Sequence[ResizeAxis], indices: list[int]) -> Value:
    """Resize `x` along the `indices` of `axes`: an image at once, and other axes one by one."""
    if x.rank == 4 and indices == [1, 2]:
        return _resize_image(b, x, axes[1:3])
    if x.rank == 4 and indices and indices[-1] >= 2:
        x = transpose_from_nhwc(b, _resize_image(b, transpose_to_nhwc(b, x), axes[2:]), 4)
        indices = [index for index in indices if index < 2]
    for index in reversed(indices):
        outer, inner, axis = x.shape[:index], x.shape[index + 1 :], axes[index]
        row = b.reshape(x, (product(outer), 1, x.shape[index], product(inner)))
        unit_axis = ResizeAxis(1, 1, (1, 1), axis.coordinates, axis.sampling)
        x = b.reshape(_resize_image(b, row, [unit_axis, axis]), (*outer, axis.output_size, *inner))
    return x


def _resize_image(b: Builder, image: Value, axes: Sequence[ResizeAxis]) -> Value:
    if axes[0].sampling != "linear":
        return build_nearest_resize(b, image, axes)
    sizes, ratios = tuple(axis.output_size for axis in axes), [axis.ratio for axis in axes]
    return upsampling.resize_by_ratios(b, image, sizes, axes[0].coordinates, "linear", ratios)


def _fill_outside(b: Builder, x: Value, crops: Mapping[int, ResizeAxis], fill: float) -> Value:
    """Return `x` with `fill` wherever the position on an axis in `crops` is outside the input."""
    for index, axis in crops.items():
        positions = axis.build_positions(b)
        is_outside = positions.apply_op(Compare("<"), 0).apply_op(
            Bitwise("or"), positions.apply_op(Compare(">"), build_float(b, axis.input_size - 1))
        )
        mask = b.reshape(is_outside.value, (axis.output_size, *[1] * (x.rank - 1 - index)))
        x = b.add_op(Where(), mask, b.cast(b.add_constant(fill, FLOAT32), x.real_dtype), x)
    return x
