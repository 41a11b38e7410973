"""Frames in the pixel formats that cameras produce, and their memory layout."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lite.dtypes import UINT8, Array
from lite.errors import InputError

MAX_FRAME_SIDE = 16_384
RGB_FORMATS = ("rgb", "bgr", "rgba", "bgra")
PLANAR_FORMATS = ("nv12", "yuv420")
"""The formats with a luma plane, followed by half as many rows of chroma."""
PIXEL_FORMATS = (*RGB_FORMATS, *PLANAR_FORMATS, "yuyv")

# The luma weights of red and of blue, and whether the samples use all of 0 to 255.
COLOR_SPACES = {
    "bt601": (0.299, 0.114, False),
    "bt709": (0.2126, 0.0722, False),
    "jpeg": (0.299, 0.114, True),
}
YUV_OFFSETS = {name: (0 if x[2] else 16, 128, 128) for name, x in COLOR_SPACES.items()}


def check_choice(name: str, value: object, choices: Any) -> None:
    """Raise `InputError` unless `value`, which is called `name`, is one of `choices`."""
    if value not in tuple(choices):
        raise InputError(f"{name} must be one of {', '.join(choices)}, got {value!r}")


def get_pixel_shape(pixel_format: str) -> tuple[int, ...]:
    """Return the axes of a frame's array that follow its rows and columns."""
    if pixel_format in PLANAR_FORMATS:
        return ()
    return (len(pixel_format) if pixel_format in RGB_FORMATS else 2,)


def compute_yuv_matrix(color_space: str) -> Array:
    """Return the matrix from RGB to YUV, to whose result `YUV_OFFSETS` are added."""
    red, blue, is_full_range = COLOR_SPACES[color_space]
    luma = np.array([red, 1 - red - blue, blue])
    matrix = [luma, ((0, 0, 1) - luma) / (2 - 2 * blue), ((1, 0, 0) - luma) / (2 - 2 * red)]
    return np.array(matrix) * (1 if is_full_range else np.array([[219], [224], [224]]) / 255)


@dataclass(frozen=True, eq=False)
class Frame:
    """A uint8 array of pixels in `pixel_format`, whose rows may be padded.

    `data` is `[height, width, channels]`, or `[height * 3 / 2, width]` for nv12 and yuv420. With
    `width`, each row of `data` has that many pixels and then padding.
    """

    data: Array
    pixel_format: str = "rgb"
    width: int | None = None
    color_space: str = "bt601"
    """How the samples of a YUV format map to RGB."""

    def __post_init__(self) -> None:
        check_choice("pixel_format", self.pixel_format, PIXEL_FORMATS)
        check_choice("color_space", self.color_space, COLOR_SPACES)
        data, pixel_shape = self.data, get_pixel_shape(self.pixel_format)
        if not isinstance(data, np.ndarray):
            raise InputError(f"an image must be an array or a path, got {type(data).__name__}")
        has_byte_rows = self.width is not None and data.ndim == 2
        if (
            data.dtype != UINT8
            or data.ndim < 2
            or not (has_byte_rows or data.shape[2:] == pixel_shape)
        ):
            expected = (
                f"height, width, {pixel_shape[0]}" if pixel_shape else "height * 3 / 2, width"
            )
            raise InputError(
                f"a frame in {self.pixel_format} must be uint8[{expected}], "
                f"got {data.dtype}{list(data.shape)}"
            )
        height, width = self.size
        if not (0 < height <= MAX_FRAME_SIDE and 0 < width <= MAX_FRAME_SIDE):
            raise InputError(
                f"a frame's sides must be in [1, {MAX_FRAME_SIDE}], got {width}x{height}"
            )
        if self.row_bytes > data[0].size:
            raise InputError(
                f"width={width} takes {self.row_bytes} bytes, but a row has {data[0].size}"
            )
        if self.pixel_format not in RGB_FORMATS and (
            width % 2 or data[0].size % 2 or (not pixel_shape and len(data) % 3)
        ):
            raise InputError(
                f"a frame in {self.pixel_format} must have even sides where chroma is subsampled, "
                f"got width={width} and an array of shape {data.shape}"
            )

    @property
    def size(self) -> tuple[int, int]:
        """The height and the width in pixels."""
        row_count, column_count = self.data.shape[:2]
        height = row_count * 2 // 3 if self.pixel_format in PLANAR_FORMATS else row_count
        return height, column_count if self.width is None else operator.index(self.width)

    @property
    def row_bytes(self) -> int:
        """The size of a row without its padding."""
        return self.size[1] * sum(get_pixel_shape(self.pixel_format) or (1,))

    def get_rows(self) -> Array:
        """Return the bytes as a contiguous `[row_count, row_stride]` array, in place if possible.

        A view with padded rows, such as a crop, is extended over the memory between its rows.
        """
        data, owner = self.data, self.data
        base: Any = data
        while (base := getattr(base, "base", None)) is not None:
            owner = base if isinstance(base, np.ndarray) else owner
        shape, offset = (len(data), data.strides[0]), data.ctypes.data - owner.ctypes.data
        # In yuv420 the stride of the chroma rows is half of the array's own row length.
        if (
            self.pixel_format != "yuv420"
            and data[0].flags.c_contiguous
            and owner.flags.c_contiguous
            and data[0].size < shape[1] <= (owner.nbytes - offset) // shape[0]
            and (self.pixel_format in RGB_FORMATS or shape[1] % 2 == 0)
        ):
            return np.ndarray(shape, UINT8, owner, offset)
        return np.ascontiguousarray(data).reshape(len(data), -1)

    def get_pixels(self) -> Array:
        """Return the frame as an array without padding."""
        (height, width), data = self.size, self.data
        if self.width is not None and self.pixel_format == "yuv420":
            chroma = data[height:].reshape(height, -1)[:, : width // 2]
            return np.concatenate([data[:height, :width], chroma.reshape(-1, width)])
        rows = data if self.width is None else data.reshape(len(data), -1)[:, : self.row_bytes]
        return rows.reshape(len(data), width, *get_pixel_shape(self.pixel_format))

    def convert_format(self, pixel_format: str, color_space: str) -> Frame:
        """Return this frame in `pixel_format`. An odd side is extended where YUV requires it."""
        if self.pixel_format not in RGB_FORMATS:
            if (self.pixel_format, self.color_space) == (pixel_format, color_space):
                return self
            raise InputError(
                f"the model takes {pixel_format} frames (--pixel-input) in the color space "
                f"{color_space}, got {self.pixel_format} in {self.color_space}"
            )
        if self.pixel_format == pixel_format:
            return self
        order = pixel_format.replace("a", "g") if pixel_format in RGB_FORMATS else "rgb"
        pixels = self.get_pixels().take([*map(self.pixel_format.index, order)], 2)
        if pixel_format not in RGB_FORMATS:
            pixels = _encode_yuv(pixels, pixel_format, color_space)
        return Frame(pixels, pixel_format, color_space=color_space)


def _encode_yuv(rgb: Array, pixel_format: str, color_space: str) -> Array:
    """Return the array of a frame in the YUV `pixel_format` that shows the image `rgb`."""
    block_height = 2 if pixel_format in PLANAR_FORMATS else 1
    rgb = np.pad(rgb, ((0, len(rgb) % block_height), (0, rgb.shape[1] % 2), (0, 0)), "edge")
    height, width, _ = rgb.shape
    yuv = rgb @ compute_yuv_matrix(color_space).T.astype(np.float32)
    yuv += YUV_OFFSETS[color_space]
    chroma = yuv[..., 1:].reshape(-1, block_height, width // 2, 2, 2).mean((1, 3))
    if pixel_format == "yuyv":
        samples = np.stack([yuv[..., 0], chroma.reshape(height, width)], 2)
    else:
        planes = chroma if pixel_format == "nv12" else np.moveaxis(chroma, 2, 0)
        samples = np.concatenate([yuv[..., 0], planes.reshape(-1, width)])
    return np.rint(samples).clip(0, 255).astype(UINT8)
