"""The layouts in which detectors return their results, and how to recognize them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lite.errors import InputError, MalformedModelError, MissingArgumentError, UnsupportedError
from lite.inputs.frames import check_choice
from lite.inputs.geometry import parse_integers
from lite.inputs.labels import get_class_count, get_stored_labels
from lite.ir.extent import Shape
from lite.ir.spec import TensorSpec

HEAD_KEY, KEYPOINT_SHAPE_KEY = "head", "keypoint_shape"
NORMALIZED_BOXES_KEY = "normalized_boxes"
"""The metadata key that is present if a YOLO head's coordinates run from 0 to 1."""
POSTPROCESSED = "postprocessed"
"""The head of a model that was converted with `--postprocess`."""

# The expected outputs of each head, for error messages.
HEADS = {
    "yolo": "[1, 4 + classes, boxes]",
    "yolo-end-to-end": "[1, boxes, 6]",
    "yolo-top-k": "[1, boxes, 6], with centers and sizes",
    "yolov5": "[1, boxes, 5 + classes]",
    "rtdetr": "[1, boxes, 6]",
    "rtdetr-scores": "[1, boxes, 4 + classes]",
    "detr": "logits [1, boxes, classes + 1] and boxes [1, boxes, 4]",
    "detr-sigmoid": "logits [1, boxes, classes] and boxes [1, boxes, 4]",
    "ssd": "boxes, classes, scores and count",
    "boxes": "named boxes, labels and scores",
}
# The output indices of boxes, classes, scores and count in TensorFlow 1 and TensorFlow 2 SSDs.
_SSD_OUTPUT_ORDERS = ((0, 1, 2, 3), (1, 3, 0, 2))
_LEADING_FIELD_COUNTS = {"yolo": 4, "yolov5": 5, "rtdetr-scores": 4}
_RESULT_RANKS = {"boxes": 2, "scores": 1, "class_ids": 1, "keypoints": 3, "mask_logits": 3}
_MAX_KEYPOINT_COUNT = 4096


@dataclass(frozen=True)
class Head:
    """A detector's outputs. `output_indices` lists them in the order that `kind` reads them."""

    kind: str
    output_indices: tuple[int, ...]
    class_count: int
    """0 if it is unknown."""
    is_normalized: bool = False
    keypoint_shape: tuple[int, ...] = (0, 0)
    mask_channel_count: int = 0

    @property
    def extra_field_count(self) -> int:
        """The number of keypoint coordinates and mask coefficients at the end of each row."""
        return self.keypoint_shape[0] * self.keypoint_shape[1] + self.mask_channel_count


def find_ssd_outputs(shapes: Sequence[Shape]) -> tuple[int, ...] | None:
    """Return the indices of the boxes, classes, scores and count, if `shapes` are an SSD's."""
    for order in _SSD_OUTPUT_ORDERS if len(shapes) == 4 else ():
        boxes, classes, scores, count = (shapes[index] for index in order)
        if (
            len(scores) == 2
            and scores[0] == 1
            and (boxes, classes, count) == ((*scores, 4), scores, (1,))
        ):
            return order
    return None


def find_head(
    specs: Sequence[TensorSpec], metadata: Mapping[str, str], is_channels_first: bool = True
) -> Head | None:
    """Return the head that `metadata` names, or that the outputs `specs` can only be, or None.

    Mask prototypes have the layout of the model's input, which `is_channels_first` gives.
    """
    kind, shapes = metadata.get(HEAD_KEY), [spec.shape for spec in specs]
    names = [spec.name for spec in specs]
    class_count = get_class_count(metadata) or len(get_stored_labels(metadata))
    if kind == POSTPROCESSED:
        return Head(kind, (), class_count) if _are_detections(specs) else None
    if kind in (None, "ssd") and (order := find_ssd_outputs(shapes)):
        return Head("ssd", order[:3], class_count, is_normalized=True)
    if kind in (None, "boxes") and sorted(names) == ["boxes", "labels", "scores"]:
        order = tuple(map(names.index, ("boxes", "labels", "scores")))
        if specs[order[2]].dtype.kind == "i" and not specs[order[2]].quantization:
            # The user names the outputs, whose order differs among torchvision's detectors.
            order = (order[0], order[2], order[1])
        is_valid = shapes[order[0]][-1:] == (4,) and {len(shapes[i]) for i in order[1:]} in (
            {1},
            {2},
        )
        return Head("boxes", order, class_count) if is_valid else None
    if kind in ("detr", "detr-sigmoid"):
        return _find_detr_head(kind, specs)
    if kind in HEADS and kind not in ("ssd", "boxes"):
        return _find_table_head(kind, shapes, metadata, class_count, is_channels_first)
    return None


def _are_detections(specs: Sequence[TensorSpec]) -> bool:
    """Return whether `specs` are outputs as `--postprocess` makes them."""
    return (
        [spec.name for spec in specs[:3]] == [*_RESULT_RANKS][:3]
        and all(len(spec.shape) == _RESULT_RANKS.get(spec.name) for spec in specs)
        and all(spec.shape[0] == specs[0].shape[0] for spec in specs)
        and all(x.shape[2] in (2, 3) for x in specs if x.name == "keypoints")
        and specs[0].shape[1] == 4
    )


def _find_detr_head(kind: str, specs: Sequence[TensorSpec]) -> Head | None:
    """Return the head of `specs` if they start with logits and boxes, in either order."""
    if len(specs) < 2 or any(len(spec.shape) != 3 for spec in specs[:2]):
        return None
    box_indices = [index for index in (0, 1) if specs[index].shape[2] == 4]
    if len(box_indices) == 2:  # There are four logits.
        box_indices = [i for i in box_indices if "box" in specs[i].name or specs[i].name == "dets"]
    if len(box_indices) != 1 or not isinstance(count := specs[1 - box_indices[0]].shape[2], int):
        return None
    class_count = count - (kind == "detr")
    return (
        Head(kind, (box_indices[0], 1 - box_indices[0]), class_count, True)
        if class_count > 0
        else None
    )


def _find_table_head(
    kind: str,
    shapes: Sequence[Any],
    metadata: Mapping[str, str],
    class_count: int,
    is_channels_first: bool,
) -> Head | None:
    """Return the head of outputs with `shapes`: one table of boxes, and any mask prototypes."""
    indices = sorted(range(len(shapes)), key=lambda index: len(shapes[index]))
    if [len(shapes[index]) for index in indices] not in ([3], [3, 4]):
        return None
    table = shapes[indices[0]]
    mask_channel_count = shapes[indices[1]][1 if is_channels_first else 3] if indices[1:] else 0
    keypoint_shape = parse_integers(metadata, KEYPOINT_SHAPE_KEY, 2, _MAX_KEYPOINT_COUNT) or (0, 0)
    if not isinstance(mask_channel_count, int) or keypoint_shape[1] not in (0, 2, 3):
        return None
    # Earlier releases of the exporter do not say which form of these two heads they wrote.
    if kind == "yolo" and table[2] == 6:
        kind = "yolo-end-to-end"
    elif kind == "rtdetr" and isinstance(table[2], int) and table[2] != 6:
        kind = "rtdetr-scores"
    field_count = (
        table[1 if kind == "yolo" else 2]
        - mask_channel_count
        - keypoint_shape[0] * keypoint_shape[1]
    )
    if kind in _LEADING_FIELD_COUNTS:
        class_count = field_count - _LEADING_FIELD_COUNTS[kind]
        if not isinstance(class_count, int) or class_count < 1:
            return None
    elif isinstance(field_count, int) and field_count != 6:
        return None
    is_normalized = NORMALIZED_BOXES_KEY in metadata or kind.startswith("rtdetr")
    return Head(
        kind, tuple(indices), class_count, is_normalized, keypoint_shape, mask_channel_count
    )


def get_head(
    specs: Sequence[TensorSpec], metadata: Mapping[str, str], is_channels_first: bool
) -> Head:
    """Like `find_head`, but raise an error that says what is missing."""
    if head := find_head(specs, metadata, is_channels_first):
        return head
    kind, outputs = metadata.get(HEAD_KEY), ", ".join(f"{x.name} {x}" for x in specs[:8])
    if kind is None:
        choices = "".join(f"\n  {name:<17}{layout}" for name, layout in HEADS.items())
        raise MissingArgumentError(
            f"the model does not say how to decode its outputs ({outputs}). Give `lite convert` "
            f"a --head, or ObjectDetector a head:{choices}"
        )
    if kind == "obb":
        raise UnsupportedError("decoding oriented boxes is not supported: use the model's outputs")
    if kind == POSTPROCESSED:
        raise MalformedModelError(f"the outputs must be those of --postprocess, got {outputs}")
    check_choice("head", kind, HEADS)
    raise InputError(f"the outputs of a {kind} head must be {HEADS[kind]}, got {outputs}")
