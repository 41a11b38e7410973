"""`FrameLayout`: the frames that a model with `--pixel-input` accepts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lite.dtypes import INT32, Array
from lite.inputs.frames import (
    COLOR_SPACES,
    MAX_FRAME_SIDE,
    PIXEL_FORMATS,
    PLANAR_FORMATS,
    RGB_FORMATS,
    Frame,
    check_choice,
)
from lite.inputs.preprocessing import (
    PIXEL_ORDER_KEY,
)
from lite.ir.extent import Dim, Shape, make_dynamic_dim

FRAME_WIDTH_INPUT = "frame_width"
SAMPLE_FRAME_SIZE = (480, 640)
"""The height and width of a random frame."""
_COLOR_SPACE_KEY, _ROW_STRIDE_KEY = "color_space", "row_stride"
MAX_ROW_STRIDE = 8 * MAX_FRAME_SIDE
_WIDTH = make_dynamic_dim("width", 1, MAX_FRAME_SIDE)


@dataclass(frozen=True)
class FrameLayout:
    """The frames that a graph accepts.

    With `has_row_stride` its inputs are `[row_count, row_stride]` bytes and the width in pixels.
    """

    pixel_format: str
    color_space: str = "bt601"
    has_row_stride: bool = False

    def __post_init__(self) -> None:
        check_choice("--pixel-input", self.pixel_format, PIXEL_FORMATS)
        check_choice("--color-space", self.color_space, COLOR_SPACES)

    @staticmethod
    def from_metadata(metadata: Mapping[str, str]) -> FrameLayout | None:
        """Return the layout of a model that was converted with `--pixel-input`, or else None."""
        if PIXEL_ORDER_KEY not in metadata:
            return None
        color_space = metadata.get(_COLOR_SPACE_KEY, "bt601")
        return FrameLayout(metadata[PIXEL_ORDER_KEY], color_space, _ROW_STRIDE_KEY in metadata)

    def to_metadata(self) -> dict[str, str]:
        return (
            {PIXEL_ORDER_KEY: self.pixel_format}
            | ({} if self.pixel_format in RGB_FORMATS else {_COLOR_SPACE_KEY: self.color_space})
            | ({_ROW_STRIDE_KEY: "1"} if self.has_row_stride else {})
        )

    @property
    def row_count(self) -> Dim:
        """The first dimension of the frame input."""
        if self.pixel_format in PLANAR_FORMATS:
            return make_dynamic_dim("row_count", 3, MAX_FRAME_SIDE * 3 // 2)
        return make_dynamic_dim("height", 1, MAX_FRAME_SIDE)

    @property
    def frame_size(self) -> Shape:
        """The height and width in pixels, in terms of the graph's symbols."""
        is_planar = self.pixel_format in PLANAR_FORMATS
        return (self.row_count // 3 * 2 if is_planar else self.row_count, _WIDTH)

    def get_input_arrays(self, frame: Frame) -> list[Array]:
        """Return the graph's inputs for `frame`, which has this pixel format."""
        if not self.has_row_stride:
            return [frame.get_pixels()]
        rows = frame.get_rows()
        if rows.shape[1] > MAX_ROW_STRIDE:  # A view of every n-th row may have such a stride.
            rows = frame.get_pixels().reshape(len(rows), -1)
        return [rows, np.array(frame.size[1], INT32)]
