"""Image files as model inputs, for calibration and for `lite run`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lite.dtypes import UINT8, Array
from lite.errors import FileError, require_extra
from lite.inputs.preprocessing import (
    get_channel_order,
    get_image_axes,
    get_normalization,
)
from lite.ir.extent import UNBOUNDED, get_bounds
from lite.ir.spec import TensorSpec
from lite.system.placeholders import check_not_placeholder

if TYPE_CHECKING:
    from PIL.Image import Image as PillowImage

IMAGE_SUFFIXES = frozenset(
    {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
_TIFF_BITS_PER_SAMPLE = 258


def load_image(
    path: Path, spec: TensorSpec, metadata: Mapping[str, str], max_side: int = UNBOUNDED
) -> Array:
    """Return the image at `path` as a value for the input `spec`, prepared as `metadata` says.

    The image is stretched to the input's size. Dynamic dimensions take the image's own size,
    scaled down in proportion to fit their bounds and `max_side`.
    """
    channel_axis, spatial_axes = get_image_axes(spec)
    image = open_picture(path, "L" if spec.shape[channel_axis] == 1 else "RGB")
    normalization = get_normalization(spec, metadata)
    sizes = list(
        zip(image.size, (get_bounds(spec.shape[axis]) for axis in spatial_axes[::-1]), strict=True)
    )
    scale = min([1, *(min(high, max_side) / size for size, (low, high) in sizes if low < high)])
    width, height = (min(max(round(size * scale), low, 1), high) for size, (low, high) in sizes)
    pixels = np.atleast_3d(np.asarray(resize_image(image, height, width)))
    if get_channel_order(metadata) == "bgr":
        pixels = pixels[..., ::-1]
    pixels = pixels[None] if len(spec.shape) == 4 else pixels
    real = np.moveaxis(normalization.normalize(pixels), -1, channel_axis)
    if spec.quantization:
        return spec.quantization.quantize(real, spec.dtype)
    return (real if spec.dtype.kind == "f" else np.rint(real)).astype(spec.dtype)


def open_picture(path: Path, mode: str = "RGB") -> PillowImage:
    """Return the image at `path` in Pillow's `mode`, upright and with 8 bits per channel."""
    with require_extra("images", "reading an image"):
        from PIL import Image, ImageOps, UnidentifiedImageError
    try:
        with Image.open(path) as stored:  # Given a path, Pillow imports only the plugin for it.
            bit_depth = _get_bit_depth(stored, path)
            stored.load()
            ImageOps.exif_transpose(stored, in_place=True)
        image: PillowImage = stored
        if bit_depth > 8:  # Pillow would clip the samples instead of scaling them.
            image = Image.fromarray((np.asarray(image) >> (bit_depth - 8)).astype(UINT8))
        if image.mode == "P":  # Any other conversion warns about a palette's transparency.
            image = image.convert("RGBA")
        return image if image.mode == mode else image.convert(mode)  # `convert` always copies.
    except UnidentifiedImageError as error:
        check_not_placeholder(path)
        raise FileError(f"{path} is not an image; other data goes in a .npy file") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise FileError(f"cannot read {path} as an image: {reason}") from error


def resize_image(image: PillowImage, height: int, width: int) -> PillowImage:
    """Return `image` resized bilinearly, with antialiasing."""
    from PIL.Image import Resampling

    return image.resize((width, height), Resampling.BILINEAR)


def _get_bit_depth(image: PillowImage, path: Path) -> int:
    """Return the bits per decoded sample of `image`. Refuse samples that have no defined range."""
    if image.mode == "F" or (image.mode == "I" and image.format not in ("PNG", "PPM")):
        kind = "floating-point" if image.mode == "F" else "signed or 32-bit integer"
        raise FileError(
            f"{path} has {kind} samples, so its black and white levels are unknown: save it with "
            "8 or 16 unsigned bits, or give the model's input as a .npy file"
        )
    if not image.mode.startswith("I"):
        return 8
    return image.getexif().get(_TIFF_BITS_PER_SAMPLE, 16) if image.format == "TIFF" else 16


def list_images(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the image files under `directory`, and the other files.

    Each linked directory is visited once. Hidden files, such as `._a.jpg`, are not images.
    """

    def raise_file_error(error: OSError) -> None:
        raise FileError(f"cannot read {error.filename}: {error.strerror}")

    images: list[Path] = []
    skipped: list[Path] = []
    visited = set()
    for parent, subdirectories, files in os.walk(
        directory, onerror=raise_file_error, followlinks=True
    ):
        if (real_path := Path(parent).resolve()) in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        for path in (Path(parent, name) for name in sorted(files)):
            is_image = path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")
            (images if is_image else skipped).append(path)
    return images, skipped
