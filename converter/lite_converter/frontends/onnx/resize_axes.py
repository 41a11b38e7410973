"""The sizes, scales and source positions of the axes of an ONNX `Resize`.

Each argument may be a constant, a function of dynamic dimensions, or data.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from lite.dtypes import FLOAT32, INT32
from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.extent import UNBOUNDED, Dim, minimum
from lite.ir.value import Value
from lite.ops.elementwise import Clip, Maximum, Minimum, Round
from lite.ops.logic import Compare, Where
from lite_converter.building.builder import Builder, check_length, normalize_axis
from lite_converter.frontends.common import tensor_ops, upsampling
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.common.nearest_resize import (
    FloatFactory,
    Floats,
    NearestAxis,
    build_float,
    find_constant_step,
)
from lite_converter.frontends.onnx.context import OnnxNode

type Scalar = float | Expression

# A scale from data is approximated by a fraction whose greater term is this.
_MAX_RATIO_TERM = 2**27


@dataclass(frozen=True)
class ResizeAxis(NearestAxis):
    """ONNX Runtime's arithmetic: it divides by `scale`, or by the float32 ratio of the sizes."""

    scale: Scalar | None = None
    crop: tuple[Scalar, Scalar] | None = None
    """The normalized positions of the first and the last output, for `align_corners`."""

    TIE_TOLERANCE = 1e-6

    @property
    def is_identity(self) -> bool:
        """Whether the axis is known to be unchanged."""
        is_unscaled = self.input_size == self.output_size and self.scale in (None, 1)
        return is_unscaled and self.crop in (None, (0, 1))

    @property
    def is_static(self) -> bool:
        return super().is_static and not self.crop

    def compute_scale(self, make_float: FloatFactory) -> Floats:
        """Return the scale in float32."""
        if isinstance(self.scale, Expression):
            return self.scale
        if self.scale:
            return make_float(1) * float(np.float32(self.scale))
        return make_float(self.output_size) / make_float(self.input_size)

    def compute_positions(self, output_indices: Floats, make_float: FloatFactory) -> Floats:
        scale, centers = self.compute_scale(make_float), output_indices + 0.5
        is_multiple = make_float(minimum(self.output_size - 1, 1))
        match self.coordinates:
            case "asymmetric":
                return output_indices / scale
            case "align_corners":
                start, end = (make_float(1) * x for x in self.crop or (0.0, 1.0))
                last_index = make_float(self.input_size - 1)
                origin = (
                    start * is_multiple + (start + end) * 0.5 * (1 - is_multiple)
                ) * last_index
                step_count = make_float(self.output_size) - is_multiple
                positions = output_indices * (end - start) * last_index / step_count
                return positions + origin if self.crop else positions
            case "tf_half_pixel_for_nn":
                return _select_if_unscaled(scale, output_indices, centers / scale)
            case "half_pixel_symmetric":
                input_size = make_float(self.input_size)
                adjustment = make_float(self.output_size) / (input_size * scale)
                terms = (centers, scale, input_size * 0.5 * (1 - adjustment))
                centers, scale, offset = (_convert_floats(x, np.float64) for x in terms)
                return _convert_floats(centers / scale + offset - 0.5, FLOAT32)
            case "pytorch_half_pixel":
                return (centers / scale - 0.5) * is_multiple
        return centers / scale - 0.5

    def is_exact_for_all_sizes(self) -> bool:
        """A quotient is exact at a tie if float32 represents the scale exactly."""
        if self.crop or isinstance(self.scale, Expression):
            return False
        if self.coordinates == "align_corners":  # The division is the last operation.
            return True
        if not (step := find_constant_step(*self.ratio)):
            return False
        if self.coordinates == "half_pixel_symmetric" and step.numerator != 1:
            return False  # The offset is rounded.
        if self.coordinates == "tf_half_pixel_for_nn" and step == 1:
            return self.sampling == "floor"
        return float(np.float32(self.scale or 1 / step)) == 1 / step


def _convert_floats(x: Floats, dtype: Any) -> Floats:
    return (
        Expression(x.b, x.b.cast(x.value, dtype)) if isinstance(x, Expression) else x.astype(dtype)
    )


def _select_if_unscaled(scale: Floats, unscaled: Floats, scaled: Floats) -> Floats:
    if isinstance(scale, Expression):
        return scale.apply_op(Compare("=="), 1).apply_op(Where(), unscaled, scaled)
    return unscaled if scale == 1 else scaled


def read_resize_axes(
    b: Builder, node: OnnxNode, coordinates: str, sampling: upsampling.Sampling
) -> list[ResizeAxis]:
    """Return each axis of the input of `node`, whose modes are `coordinates` and `sampling`."""
    x = node[0]
    axes = [normalize_axis(axis, x.rank) for axis in node.get_attribute("axes", range(x.rank))]
    sizes, scales = _read_sizes_and_scales(b, node, axes)
    crops: dict[int, tuple[Scalar, Scalar]] = {}
    mode: Any = coordinates
    if coordinates == "tf_crop_and_resize":
        bounds, mode = _read_scalars(b, node[1], "roi", 2 * len(axes)), "align_corners"
        crops = dict(zip(axes, zip(bounds, bounds[len(axes) :], strict=False), strict=True))
    result = []
    for axis, input_size in enumerate(x.shape):
        size, scale = sizes.get(axis, input_size), scales.get(axis)
        ratio = _compute_ratio(scale) if scale else (size, input_size)
        result.append(ResizeAxis(input_size, size, ratio, mode, sampling, scale, crops.get(axis)))
    return result


def _read_scalars(b: Builder, vector: Value, name: str, length: int) -> list[Scalar]:
    """Return the `length` elements of the input `name`, as numbers where they are constant."""
    if not vector.is_static:
        raise UnsupportedError(f"{name} must have a static shape, got {vector}")
    if vector.size != length:
        raise MalformedModelError(f"{name} must have {length} values, not {vector.size}")
    elements = b.reshape(b.cast(vector, FLOAT32), (length,))
    return [
        item
        if isinstance(item, float)
        else Expression(b, tensor_ops.slice_axis(b, elements, 0, index, 1))
        for index, item in enumerate(b.tracer.trace_elements(elements))
    ]


def _read_sizes_and_scales(
    b: Builder, node: OnnxNode, axes: list[int]
) -> tuple[dict[int, Dim], dict[int, Scalar]]:
    """Return the output size of each of `axes`, and its scale if that sets the coordinates."""
    shape = node[0].shape
    policy = node.get_choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    sizes_input = node.get_optional(3)
    if sizes_input is None or sizes_input.size == 0:
        vector = node.get_optional(1 if node.opset < 11 else 2) or b.add_constant(
            node.get_attribute("scales"), FLOAT32
        )
        scales = dict(zip(axes, _read_scalars(b, vector, "scales", len(axes)), strict=True))
        return {axis: _scale_size(b, shape[axis], scale) for axis, scale in scales.items()}, scales
    check_length("sizes", requested := b.read_dims(sizes_input, "sizes", low=1), len(axes))
    sizes = dict(zip(axes, requested, strict=True))
    if policy == "stretch" or not axes:
        return sizes, {}
    if 0 in shape:
        raise MalformedModelError(f"{node[0]} is empty, so it has no aspect ratio")
    quotients = [build_float(b, sizes[axis]) / build_float(b, shape[axis]) for axis in axes]
    op = Minimum() if policy == "not_larger" else Maximum()
    scale = functools.reduce(lambda x, y: x.apply_op(op, y), quotients)
    sizes = {axis: _read_size(scale * build_float(b, shape[axis]) + 0.5) for axis in axes}
    return sizes, dict.fromkeys(axes, _read_scalars(b, scale.value, "the scale", 1)[0])


def _scale_size(b: Builder, size: Dim, scale: Scalar) -> Dim:
    """Return `size * scale` in float32, rounded down."""
    if not isinstance(scale, Expression):
        if not 0 < scale < math.inf:
            raise MalformedModelError(f"scales must be positive and finite, got {scale}")
        # If `scale` is further below its fraction, a product may fall short of an exact integer.
        if isinstance(size, int) or scale > upsampling.rationalize_scale(scale) * (1 - 2**-25):
            return upsampling.compute_scaled_size(size, scale)
    return _read_size(build_float(b, size) * scale)


def _read_size(size: Expression) -> Dim:
    """Return `size` rounded down. One that is NaN or out of range fails the range check."""
    b, is_valid = size.b, size.apply_op(Compare("<"), UNBOUNDED)
    checked = is_valid.apply_op(Where(), size.apply_op(Clip(low=0.0)), size.make_operand(0))
    return b.read_dims(b.cast(checked.value, INT32), "a size times its scale", low=1)[0]


def _compute_ratio(scale: Scalar) -> upsampling.Ratio:
    """Return `scale` as a fraction. For one from data, the greater term is a power of two."""
    if not isinstance(scale, Expression):
        return upsampling.rationalize_scale(scale).as_integer_ratio()
    b, wide_scale = scale.b, _convert_floats(scale, np.float64)
    numerator, denominator = (
        (term.apply_op(Clip(high=1.0)) * _MAX_RATIO_TERM).apply_op(Round())
        for term in (wide_scale, 1.0 / wide_scale)
    )
    up, down = (
        b.read_dims(b.cast(term.value, INT32), "a term of a scale", 1, _MAX_RATIO_TERM)[0]
        for term in (numerator, denominator)
    )
    return up, down
