"""Drawing boxes, masks, keypoints and class maps on an image, for `--draw`."""

import colorsys
import functools
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from lite.errors import InputError, require_extra
from lite.system.files import open_atomic_write
from lite.tasks.detection import Detections
from lite.tasks.segmentation import Segmentation
from lite_tools.terminal import escape_control_codes

with require_extra("images", "drawing on an image"):
    from PIL import Image, ImageDraw, ImageFont

_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG", ".bmp": "BMP", ".webp": "WEBP"}
_MASK_OPACITY = 112
_MIN_KEYPOINT_CONFIDENCE = 0.5
_MAX_LABEL_LENGTH = 48
_GOLDEN_RATIO = 0.618034  # Successive hues at this interval stay far apart.
_load_font = functools.cache(ImageFont.load_default)


def get_image_format(path: Path) -> str:
    """Return Pillow's name of the format that the suffix of `path` selects."""
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"--draw must end in one of {', '.join(_FORMATS)}, got {str(path)!r}")
    return _FORMATS[path.suffix.lower()]


def save_image(image: Image.Image, path: Path) -> None:
    with open_atomic_write(path) as stream:
        image.save(stream, get_image_format(path), quality=92)


def draw_detections(image: Image.Image, detections: Detections) -> None:
    """Draw `detections` on the RGB `image`, with the best ones on top."""
    colors = [_get_color(class_id) for class_id in detections.class_ids.tolist()]
    for index in reversed(range(len(detections))) if detections.has_masks else ():
        x, y, mask = detections.compute_box_mask(index)
        _tint_mask(image, mask, colors[index], (x, y))
    drawing, line_width = ImageDraw.Draw(image), max(round(sum(image.size) / 600), 1)
    corners = np.sort(np.nan_to_num(detections.boxes).reshape(-1, 2, 2), 1).reshape(-1, 4).tolist()
    for box, color in zip(corners[::-1], colors[::-1], strict=True):
        drawing.rectangle(box, outline=color, width=line_width)
    for keypoints in () if detections.keypoints is None else detections.keypoints:
        for index, (x, y, *confidence) in enumerate(np.nan_to_num(keypoints).tolist()):
            if min(confidence, default=1) >= _MIN_KEYPOINT_CONFIDENCE:
                radius = 1.5 * line_width + 1
                bounds = (x - radius, y - radius, x + radius, y + radius)
                drawing.ellipse(bounds, _get_color(index), "black")
    for index in reversed(range(len(detections))):
        text = f"{detections.labels[index][:_MAX_LABEL_LENGTH]} {detections.scores[index]:.2f}"
        x, y = corners[index][:2]
        _draw_label(image, text, x, y, colors[index])


def draw_class_map(image: Image.Image, result: Segmentation, class_ids: Iterable[int]) -> None:
    """Tint the pixels of each of `class_ids` on the RGB `image`, and label one of them."""
    anchors = []
    for class_id in class_ids:
        _tint_mask(image, mask := result.class_map == class_id, _get_color(class_id))
        row = int(mask.sum(1).argmax())
        columns = np.flatnonzero(mask[row])
        anchors.append((class_id, int(columns[len(columns) // 2]), row))
    for class_id, x, y in anchors:
        _draw_label(
            image, result.get_label(class_id)[:_MAX_LABEL_LENGTH], x, y, _get_color(class_id)
        )


def _get_color(index: int) -> tuple[int, ...]:
    hue = (0.3 + index * _GOLDEN_RATIO) % 1
    return tuple(round(255 * x) for x in colorsys.hsv_to_rgb(hue, 0.7, 1))


def _tint_mask(
    image: Image.Image, mask: np.ndarray, color: tuple[int, ...], corner: tuple[int, int] = (0, 0)
) -> None:
    if mask.size:
        image.paste(color, corner, Image.fromarray(mask * np.uint8(_MASK_OPACITY)))


def _draw_label(image: Image.Image, text: str, x: float, y: float, color: tuple[int, ...]) -> None:
    """Draw `text` above and to the right of (`x`, `y`), moved into `image` if necessary."""
    drawing, text = ImageDraw.Draw(image), escape_control_codes(text)
    size = max(round(sum(image.size) / 80), 10)
    font, margin = _load_font(size), size // 5
    width, height = drawing.textlength(text, font) + 2 * margin, size + 2 * margin
    x, y = max(min(x, image.width - width), 0), max(y - height, 0)
    drawing.rectangle((x, y, x + width, y + height), color)
    drawing.text((x + margin, y + height / 2), text, "black", font, anchor="lm")
