"""Tensor loads and stores in kernels, for buffers and for images.

The last axis is the channel axis. A vector starts at a multiple of its width, and lanes past the
last channel are never stored. In registers, elements are float32 or int32.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lite.dtypes import FLOAT16, FLOAT32, INT32, DType
from lite_targets.opencl.source import Index, SourceBuilder, Var, get_c_type, get_width_suffix

TEXEL_LANES = 4
SAMPLER = (
    "const sampler_t S = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;"
)


class Layout(NamedTuple):
    """The storage format of a tensor on the device. `shape` has at least one axis."""

    shape: tuple[int, ...]
    dtype: DType
    is_image: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def columns(self) -> int:
        return math.prod(self.shape[-2:-1])

    @property
    def image_size(self) -> tuple[int, int]:
        """The image's `(width, height)`. Channel `c` of column `w` is at `x = c // 4 * W + w`."""
        return self.columns * -(-self.shape[-1] // TEXEL_LANES), math.prod(self.shape[:-2])

    @property
    def register_dtype(self) -> DType:
        return FLOAT32 if self.dtype.kind == "f" else INT32


class Position(list[Index]):
    """The indices of element `flat` of `shape`. It retains `flat` to avoid recomputing it."""

    def __init__(self, flat: Index, shape: Sequence[int]) -> None:
        self.flat, self.shape = flat, tuple(shape)
        for axis, size in enumerate(shape):
            index = 0 if size == 1 else flat // max(1, math.prod(shape[axis + 1 :]))
            self.append(index % size if size > 1 and math.prod(shape[:axis]) > 1 else index)


def ravel_index(indices: Sequence[Index], shape: Sequence[int]) -> Index:
    """Return the row-major offset of `indices` in `shape`."""
    if isinstance(indices, Position) and indices.shape == tuple(shape):
        return indices.flat
    flat = 0
    for index, size in zip(indices, shape, strict=True):
        flat = flat * size + index
    return flat


@dataclass(frozen=True)
class BufferPixel:
    """The channels at one position of a tensor in a buffer."""

    builder: SourceBuilder
    layout: Layout
    pointer: str

    def load(self, channel: Index, width: int) -> Var:
        """Load `width` channels from `channel` on. Lanes past the last channel are zero."""
        if not (tail := self.layout.shape[-1] % width):
            return self._load_lanes(channel, width, is_aligned=True)
        result = self.builder.declare_variable(0, self.layout.register_dtype, width)
        for first, count in self._split_vector(channel, width, tail):
            result.extract_lanes(first, count).assign(self._load_lanes(channel + first, count))
        return result

    def store(self, channel: Index, value: Var) -> None:
        """Store `value` from `channel` on, except for lanes past the last channel."""
        if not (tail := self.layout.shape[-1] % value.width):
            self._store_lanes(channel, value, is_aligned=True)
            return
        for first, count in self._split_vector(channel, value.width, tail):
            self._store_lanes(channel + first, value.extract_lanes(first, count))

    def select_padding(self, is_inside: Var | bool, padding: BufferPixel) -> BufferPixel:
        """Return this pixel if `is_inside`, else `padding`. Only the pointer is selected."""
        if isinstance(is_inside, bool):
            return self if is_inside else padding
        expression = f"{is_inside} ? {self.pointer} : {padding.pointer}"
        pointer = self.builder.emit_declaration(
            f"global const {get_c_type(self.layout.dtype)}*", expression
        )
        return BufferPixel(self.builder, self.layout, pointer)

    def _split_vector(self, channel: Index, width: int, tail: int) -> Iterator[tuple[int, int]]:
        """Yield `(first_lane, lane_count)` pieces, each inside the branch in which it exists."""
        full_channels = self.layout.shape[-1] - tail
        if full_channels:
            with self.builder.emit_if(channel < full_channels):
                yield 0, width
        with self.builder.emit_if(not full_channels or channel >= full_channels):
            yield from ((tail & -2 * count, count) for count in (8, 4, 2, 1) if tail & count)

    def _load_lanes(self, channel: Index, width: int, is_aligned: bool = False) -> Var:
        dtype, address = self.layout.dtype, f"{self.pointer} + {channel}"
        if dtype == FLOAT16:
            text = f"vload_half{get_width_suffix(width)}(0, {address})"
        elif is_aligned or width == 1:
            text = f"*(global const {get_c_type(dtype, width)}*)({address})"
        else:
            text = f"vload{width}(0, {address})"
        if dtype.kind != "f":
            text = f"convert_{get_c_type(INT32, width)}({text})"
        return self.builder.emit_value(text, self.layout.register_dtype, width)

    def _store_lanes(self, channel: Index, value: Var, is_aligned: bool = False) -> None:
        dtype, address, width = self.layout.dtype, f"{self.pointer} + {channel}", value.width
        if dtype == FLOAT16:
            self.builder.emit_line(f"vstore_half{get_width_suffix(width)}({value}, 0, {address});")
        elif is_aligned or width == 1:
            self.builder.emit_line(
                f"*(global {get_c_type(dtype, width)}*)({address}) = {value.astype(dtype)};"
            )
        else:
            self.builder.emit_line(f"vstore{width}({value.astype(dtype)}, 0, {address});")


@dataclass(frozen=True)
class ImagePixel:
    """The channels at one position of a tensor in an RGBA image."""

    builder: SourceBuilder
    layout: Layout
    image: str
    column: Index
    row: Index
    is_inside: Var | bool = True
    padding: BufferPixel | None = None

    def load(self, channel: Index, width: int) -> Var:
        """Load the texel that contains `channel`, or only that channel if `width` is 1."""
        call = (
            f"read_image{self._type_suffix}({self.image}, S, {self._format_coordinates(channel)})"
        )
        text = f"as_int4({call})" if self._type_suffix == "ui" else call
        value = self.builder.emit_value(text, self.layout.register_dtype, TEXEL_LANES)
        if width == 1:
            lane = channel % TEXEL_LANES
            pair = self.builder.emit_select(
                lane < 2, value.extract_lanes(0, 2), value.extract_lanes(2, 2)
            )
            value = self.builder.emit_select(
                lane & 1,
                pair.emit_same_type(pair).extract_lanes(1),
                pair.emit_same_type(pair).extract_lanes(0),
            )
        if self.padding is None:
            return value
        return self.builder.emit_select(self.is_inside, value, self.padding.load(channel, width))

    def store(self, channel: Index, value: Var) -> None:
        texel = (
            f"as_uint4({value.splat(TEXEL_LANES)})"
            if self._type_suffix == "ui"
            else value.splat(TEXEL_LANES)
        )
        location = self._format_coordinates(channel)
        self.builder.emit_line(
            f"write_image{self._type_suffix}({self.image}, {location}, {texel});"
        )

    def select_padding(self, is_inside: Var | bool, padding: BufferPixel) -> ImagePixel:
        """Return a pixel whose loads read `padding` unless `is_inside`."""
        location = (self.builder, self.layout, self.image, self.column, self.row)
        return self if is_inside is True else ImagePixel(*location, is_inside, padding)

    @property
    def _type_suffix(self) -> str:
        return {"f": "f", "i": "i", "u": "ui"}[self.layout.dtype.kind]

    def _format_coordinates(self, channel: Index) -> str:
        x = channel // TEXEL_LANES * self.layout.columns + self.column
        return f"(int2)({x}, {self.row})"


@dataclass(frozen=True)
class Tensor:
    """A kernel argument or a constant. `name` is an image or a typed pointer."""

    builder: SourceBuilder
    layout: Layout
    name: str

    def get_pixel(self, indices: Sequence[Index]) -> BufferPixel | ImagePixel:
        """Return the pixel at `indices`, which index all axes but the last."""
        if not self.layout.is_image:
            return self.get_buffer_pixel(indices)
        row = ravel_index(indices[:-1], self.layout.shape[:-2])
        return ImagePixel(self.builder, self.layout, self.name, indices[-1], row)

    def get_buffer_pixel(self, indices: Sequence[Index] = ()) -> BufferPixel:
        *outer, channels = self.layout.shape
        start = ravel_index(indices, outer) * channels
        return BufferPixel(self.builder, self.layout, f"({self.name} + {start})")

    def format_parameter(self, is_output: bool) -> str:
        """Return the tensor's declaration in the kernel's parameter list."""
        if self.layout.is_image:
            return f"{'write' if is_output else 'read'}_only image2d_t {self.name}"
        element = f"{'' if is_output else 'const '}{get_c_type(self.layout.dtype)}"
        return f"global {element}* restrict {self.name}"
