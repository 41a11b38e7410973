"""The graph from a camera frame to a model's input: resizing, color conversion, normalization.

Each plane is resized before its colors are converted, so the cost depends on the model's input size
and not on the frame's.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from lite.composition import Composer, Operand
from lite.dtypes import INT32, INT64, UINT8, Array
from lite.errors import InputError
from lite.inputs.frame_layout import FRAME_WIDTH_INPUT, MAX_ROW_STRIDE, FrameLayout
from lite.inputs.frames import (
    MAX_FRAME_SIDE,
    RGB_FORMATS,
    YUV_OFFSETS,
    compute_yuv_matrix,
    get_pixel_shape,
)
from lite.inputs.geometry import Geometry, Region
from lite.inputs.preprocessing import (
    get_channel_order,
    get_image_axes,
    get_normalization,
)
from lite.ir.extent import Dim, make_dynamic_dim
from lite.ir.graph import Graph
from lite.ir.quantization import Quantization
from lite.ir.spec import TensorSpec
from lite.ir.value import Value
from lite.ops.elementwise import Clip, Convert, Round
from lite.ops.movement import Pad
from lite.ops.resize import Resize


def build_frame_graph(spec: TensorSpec, metadata: Mapping[str, str], layout: FrameLayout) -> Graph:
    """Return the graph from a frame in `layout` to the input `spec` of a model with `metadata`."""
    geometry, normalization = Geometry.from_model(spec, metadata), get_normalization(spec, metadata)
    if len(spec.shape) == 4 and isinstance(spec.shape[0], int) and spec.shape[0] != 1:
        raise InputError(f"the batch size of the input {spec.name!r} must be 1, got {spec}")
    composer = Composer(f"{spec.name}:frame")
    inputs, planes = _build_planes(composer, spec.name, layout)
    region = geometry.compute_region(layout.frame_size)
    planes = [_resize_plane(plane, region, geometry.mode == "crop") for plane in planes]
    order = "gray" if spec.shape[get_image_axes(spec)[0]] == 1 else get_channel_order(metadata)
    image = _convert_colors(planes, layout, order)
    # Reversing the channels and padding come last where they can, so that the arithmetic fuses with
    # the resize and they move the final type.
    step = -1 if layout.pixel_format.startswith(order[::-1]) else 1
    mean, std = (np.array(x[::step]) for x in (normalization.mean, normalization.std))
    scale, shift = np.float32(1 / 255 / std), np.float32(-mean / std)
    borders = np.unique(np.float32(geometry.border_level) * scale + shift)
    if geometry.mode != "letterbox":
        image = image * scale + shift
    elif len(borders) == 1:
        image = _add_borders(image * scale + shift, region, borders[0])
    else:
        image = _add_borders(image, region, geometry.border_level) * scale + shift
    if step < 0:
        image = image.slice_axis(3, 2, 3, step)
    if not spec.quantization:
        image = (image if spec.dtype.kind == "f" else image.apply_op(Round())).cast(spec.dtype)
    if geometry.is_channels_first:
        image = image.transpose(0, 3, 1, 2)
    result = image.reshape(*image.shape[-len(spec.shape) :]).apply_op(Convert()).value
    result.dtype, result.quantization = spec.dtype, spec.quantization
    return Graph(inputs, [result], composer.nodes)


def _build_planes(
    composer: Composer, name: str, layout: FrameLayout
) -> tuple[list[Value], list[Operand]]:
    """Return the graph's inputs, and NHWC views of the frame: its colors, or its Y, U and V."""
    pixel_format, (height, width) = layout.pixel_format, layout.frame_size
    pixel_shape = get_pixel_shape(pixel_format)
    channel_count = sum(pixel_shape) or 1
    stride: Dim = make_dynamic_dim("row_stride", 1, MAX_ROW_STRIDE)
    shape = (layout.row_count, *((stride,) if layout.has_row_stride else (width, *pixel_shape)))
    inputs = [Value(name, UINT8, shape, Quantization.from_scale(1))]
    frame = Operand(composer, inputs[0])
    if layout.has_row_stride:
        inputs.append(Value(FRAME_WIDTH_INPUT, INT32, ()))
        Operand(composer, inputs[1]).cast(INT64).define_dim("width", 1, MAX_FRAME_SIDE)
    else:
        stride = width * channel_count

    def view_pixels(rows: Operand, pixel_count: Dim, pixel_bytes: int) -> Operand:
        used = rows.slice_axis(1, 0, pixel_count * pixel_bytes)
        return used.reshape(1, rows.shape[0], pixel_count, pixel_bytes)

    if pixel_format in RGB_FORMATS:
        if layout.has_row_stride:
            return inputs, [view_pixels(frame, width, channel_count).slice_axis(3, 0, 3)]
        return inputs, [frame.reshape(1, *shape).slice_axis(3, 0, 3)]
    rows = frame.reshape(height if pixel_shape else height // 2 * 3, stride)
    luma = view_pixels(rows.slice_axis(0, 0, height), width, channel_count).slice_axis(3, 0, 1)
    if pixel_format == "yuv420":
        half_rows = rows.reshape(3 * height, stride // 2)
        starts = (2 * height, 2 * height + height // 2)
        chroma = [
            view_pixels(half_rows.slice_axis(0, x, height // 2), width // 2, 1) for x in starts
        ]
    elif pixel_format == "nv12":
        pairs = view_pixels(rows.slice_axis(0, height, height // 2), width // 2, 2)
        chroma = [pairs.slice_axis(3, index, 1) for index in (0, 1)]
    else:
        macropixels = view_pixels(rows, width // 2, 4)
        chroma = [macropixels.slice_axis(3, index, 1) for index in (1, 3)]
    return inputs, [luma, *chroma]


def _resize_plane(plane: Operand, region: Region, is_cropped: bool) -> Operand:
    """Resample `plane` bilinearly to the part of `region` that is inside the model's input."""
    starts: Sequence[Dim] = [-offset for offset in region.offset] if is_cropped else (0, 0)
    axes = list(zip(plane.shape[1:3], region.size, starts, strict=True))
    resize = Resize(
        region.input_size if is_cropped else region.size,
        slopes=tuple(2 * source for source, _, _ in axes),
        offsets=tuple(source * (2 * start + 1) - size for source, size, start in axes),
        divisors=tuple(2 * size for _, size, _ in axes),
        is_linear=True,
    )
    return plane.apply_op(resize)


def _convert_colors(planes: list[Operand], layout: FrameLayout, order: str) -> Operand:
    """Return the image that `planes` show, in `order`: rgb, bgr or gray.

    An RGB or BGR frame keeps its own order.
    """
    luma_weights = compute_yuv_matrix("jpeg")[:1]
    from_rgb = {"gray": luma_weights, "bgr": np.eye(3)[::-1]}.get(order, np.eye(3))
    if layout.pixel_format not in RGB_FORMATS:
        matrix = from_rgb @ np.linalg.inv(compute_yuv_matrix(layout.color_space))
        image = _mix_planes(planes, matrix) - matrix @ YUV_OFFSETS[layout.color_space]
        return image.apply_op(Clip(0.0, 255.0))
    [image], frame_order = planes, layout.pixel_format[:3]
    if order == "gray":
        return _mix_planes([image.slice_axis(3, frame_order.index(x), 1) for x in "rgb"], from_rgb)
    return image


def _add_borders(image: Operand, region: Region, value: float) -> Operand:
    sides = zip(region.input_size, region.size, region.offset, strict=True)
    after = (full - size - before for full, size, before in sides)
    return image.apply_op(Pad((0, *region.offset, 0), (0, *after, 0), value=float(value)))


def _mix_planes(planes: list[Operand], matrix: Array) -> Operand:
    """Return the product of `matrix` with three one-channel planes, the same on every target."""
    return planes[0] * matrix[:, 0] + planes[1] * matrix[:, 1] + planes[2] * matrix[:, 2]
