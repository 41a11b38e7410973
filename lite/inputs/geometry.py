"""Where an image lies in a model's input: stretched, letterboxed or center-cropped."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from lite.errors import InputError, MissingArgumentError
from lite.inputs.frames import MAX_FRAME_SIDE, check_choice
from lite.inputs.preprocessing import PIXEL_ORDER_KEY, get_image_axes
from lite.ir.extent import Dim, Shape, maximum, minimum
from lite.ir.spec import TensorSpec

if TYPE_CHECKING:
    from lite.ops.resize import Resize

RESIZE_KEY, INPUT_SIZE_KEY = "resize", "input_size"
LETTERBOX_KEY = "letterbox"
"""The metadata key of the gray level of `--letterbox`, which also rounds sides down."""
_LAYOUT_KEY = "input_layout"

RESIZE_MODES = ("stretch", "letterbox", "crop")
DEFAULT_LETTERBOX_LEVEL = 114


class Region(NamedTuple):
    """An image of `frame_size` is resized to `size`, and starts at `offset` in the model's input.

    All are heights and widths. The offset of a cropped image is negative.
    """

    frame_size: Shape
    size: Shape
    offset: Shape
    input_size: Shape

    def make_inverse_resize(
        self, map_size: Shape, start: Shape, size: Shape, is_linear: bool
    ) -> Resize:
        """Return the resampling of a map that covers the model's input, to a window of the image.

        The map has `map_size`. The window has `size` pixels from the image's pixel `start`.
        """
        from lite.ops.resize import Resize  # A compiled model starts without the operators.

        slopes, offsets, divisors = [], [], []
        for frame, resized, offset, full, extent, first in zip(*self, map_size, start, strict=True):
            slopes.append(2 * resized * extent)
            center = (resized * (2 * first + 1) + 2 * offset * frame) * extent
            offsets.append(center - frame * full if is_linear else center)
            divisors.append(2 * frame * full)
        return Resize(size, tuple(slopes), tuple(offsets), tuple(divisors), is_linear)


@dataclass(frozen=True)
class Geometry:
    """The height and width of a model's image input, and how an image is fitted to them."""

    input_size: tuple[int, ...]
    is_channels_first: bool
    mode: str = "stretch"
    letterbox_level: int | None = None
    """The gray level of `--letterbox`, or None for the default level and rounding."""

    @staticmethod
    def from_model(spec: TensorSpec, metadata: Mapping[str, str]) -> Geometry:
        """Return the geometry of a model with the image input `spec` and `metadata`."""
        size = parse_integers(metadata, INPUT_SIZE_KEY, 2, MAX_FRAME_SIDE)
        if PIXEL_ORDER_KEY in metadata:
            is_channels_first = metadata.get(_LAYOUT_KEY) == "nchw"
            if not size:
                raise InputError(
                    "the model does not record how it resizes frames: convert it again"
                )
        else:
            channel_axis, spatial_axes = get_image_axes(spec)
            is_channels_first = channel_axis < spatial_axes[0]
            dims = [spec.shape[axis] for axis in spatial_axes]
            if not size and not all(isinstance(dim, int) for dim in dims):
                raise MissingArgumentError(
                    f"the input {spec.name!r} is {spec}, which has no fixed size: give input_size, "
                    "or convert the model with --input-shape"
                )
            size = tuple(x if isinstance(x, int) else size[i] for i, x in enumerate(dims))
        mode = metadata.get(RESIZE_KEY, "stretch")
        check_choice("resize", mode, RESIZE_MODES)
        level = parse_integers(metadata, LETTERBOX_KEY, 1, 255, minimum_value=0)
        return Geometry(size, is_channels_first, mode, level[0] if level else None)

    def to_metadata(self) -> dict[str, str]:
        """Return the entries that `from_model` reads for a model that resizes frames itself."""
        return {
            RESIZE_KEY: self.mode,
            INPUT_SIZE_KEY: ",".join(map(str, self.input_size)),
            _LAYOUT_KEY: "nchw" if self.is_channels_first else "nhwc",
        } | ({} if self.letterbox_level is None else {LETTERBOX_KEY: str(self.letterbox_level)})

    def __str__(self) -> str:
        action = {
            "stretch": "stretched",
            "letterbox": f"letterboxed with level {self.border_level}",
            "crop": "center-cropped",
        }[self.mode]
        return f"{action} to {self.input_size[0]}x{self.input_size[1]}"

    @property
    def border_level(self) -> int:
        return DEFAULT_LETTERBOX_LEVEL if self.letterbox_level is None else self.letterbox_level

    def compute_region(self, frame_size: Shape) -> Region:
        """Return where an image of `frame_size`, which may be dynamic, lies in the input."""
        sizes, offsets = [], []
        for axis, side in enumerate(self.input_size):
            scaled, divisor = frame_size[axis] * self.input_size[1 - axis], frame_size[1 - axis]
            size: Dim = side
            if self.mode == "crop":
                size = maximum(scaled // divisor, side)
            elif self.mode == "letterbox":
                rounds_down = self.letterbox_level is not None
                size = scaled // divisor if rounds_down else _divide_to_nearest(scaled, divisor)
                size = maximum(minimum(size, side), 1)
            sizes.append(size)
            offsets.append(
                -_divide_to_nearest(size - side, 2) if self.mode == "crop" else (side - size) // 2
            )
        return Region(tuple(frame_size), tuple(sizes), tuple(offsets), self.input_size)


def map_to_image(
    results: dict[str, Any], region: Region, make_vector: Callable[[Sequence[Dim]], Any]
) -> dict[str, Any]:
    """Return `results` with their coordinates in the image that lies at `region`, clipped to it.

    The results are arrays or operands, and `make_vector` returns a float32 vector of that kind.
    """

    def map_points(points: Any, get_fields: Callable[[Sequence[Dim], int], Sequence[Dim]]) -> Any:
        offset = make_vector(get_fields(region.offset[::-1], 0))
        frame_size, size = (make_vector(get_fields(x[::-1], 1)) for x in region[:2])
        return ((points - offset) * frame_size / size).clip(0, frame_size)

    mapped = results | {"boxes": map_points(results["boxes"], lambda xy, _: (*xy, *xy))}
    if (keypoints := results.get("keypoints")) is not None:
        mapped["keypoints"] = map_points(
            keypoints, lambda xy, identity: (*xy, identity)[: keypoints.shape[2]]
        )
    return mapped


def _divide_to_nearest(numerator: Dim, divisor: Dim) -> Dim:
    """Return `round(numerator / divisor)` with ties to even, as Ultralytics rounds sides."""
    shifted = 2 * numerator + divisor
    return shifted // (4 * divisor) + (shifted + 2 * divisor - 1) // (4 * divisor)


def parse_integers(
    metadata: Mapping[str, str], key: str, count: int, maximum_value: int, minimum_value: int = 1
) -> tuple[int, ...]:
    """Return the `count` comma-separated integers under `key`, or none if `metadata` lacks it."""
    if (text := metadata.get(key)) is None:
        return ()
    is_valid = re.fullmatch(",".join(["[0-9]{1,9}"] * count), text)
    values = tuple(map(int, text.split(","))) if is_valid else ()
    if not values or not all(minimum_value <= x <= maximum_value for x in values):
        raise InputError(
            f"{key} must be {count} integers in [{minimum_value}, {maximum_value}], "
            f"got {text[:40]!r}"
        )
    return values
