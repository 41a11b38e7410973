"""The task, labels and preprocessing from the metadata that Ultralytics' exporter writes.

ONNX files have it as `metadata_props`. TFLite files have it in an appended ZIP archive, as JSON
or as the `repr` of a dictionary.
"""

import ast
import contextlib
import json
import warnings
from collections.abc import Mapping

from lite.inputs.frames import MAX_FRAME_SIDE
from lite.inputs.geometry import INPUT_SIZE_KEY, RESIZE_KEY
from lite.inputs.labels import LABELS_KEY
from lite.inputs.preprocessing import Normalization
from lite.tasks.heads import HEAD_KEY, KEYPOINT_SHAPE_KEY, NORMALIZED_BOXES_KEY
from lite.tasks.image_input import CLASSIFICATION, DETECTION, SEGMENTATION, TASK_KEY

# Parsing a Python literal takes several hundred times its size in memory.
_MAX_LITERAL_LENGTH = 1 << 19
_TASKS = {"classify": CLASSIFICATION, "semantic": SEGMENTATION} | dict.fromkeys(
    ("detect", "segment", "pose", "obb"), DETECTION
)


def parse_literal(text: str) -> object:
    """Return the value of `text` as JSON or as a Python literal, or None if it is neither."""
    if len(text) > _MAX_LITERAL_LENGTH:
        return None
    for parse in (json.loads, ast.literal_eval):
        with (
            contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError),
            warnings.catch_warnings(action="ignore"),
        ):
            return parse(text)
    return None


def read_ultralytics_metadata(
    fields: Mapping[str, object],
    has_input: bool,
    has_outputs: bool,
    tflite_layout: str | None = None,
) -> dict[str, str]:
    """Return the graph metadata that the exporter's `fields` imply, if they are Ultralytics'.

    `has_input` says whether the converted graph starts at the model's own image input, and
    `has_outputs` whether it ends at its outputs. `tflite_layout` is `nhwc` or `nchw` for a TFLite
    file. YOLOv5 writes no `author`, and its classifiers use another normalization, so it gives no
    task or preprocessing.
    """
    is_ultralytics = fields.get("author") == "Ultralytics"
    if not (is_ultralytics or "stride" in fields):
        return {}
    metadata = Normalization().to_metadata() if is_ultralytics and has_input else {}
    names = _parse_field(fields, "names")
    if isinstance(names, dict):
        by_index = {str(index): name for index, name in names.items()}
        names = [by_index.get(str(index)) for index in range(len(names))]
    if isinstance(names, list) and names and all(isinstance(name, str | int) for name in names):
        labels = "\n".join(" ".join(str(name).split()) for name in names)
        metadata[LABELS_KEY] = labels.encode(errors="replace").decode()
    if tflite_layout and not is_ultralytics:
        metadata[NORMALIZED_BOXES_KEY] = "1"
    task = _TASKS.get(str(fields.get("task")))
    if not (is_ultralytics and has_input and has_outputs and task):
        return metadata
    metadata |= {TASK_KEY: task, RESIZE_KEY: "crop" if task == CLASSIFICATION else "letterbox"}
    for key, name in ((INPUT_SIZE_KEY, "imgsz"), (KEYPOINT_SHAPE_KEY, "kpt_shape")):
        match _parse_field(fields, name):
            case [int(first), int(second)] if 0 < first <= MAX_FRAME_SIDE >= second > 0:
                metadata[key] = f"{first},{second}"
    if task == DETECTION:
        head = metadata[HEAD_KEY] = _select_head(
            fields, metadata.get(LABELS_KEY, "").count("\n") + 1
        )
        if head.startswith("rtdetr"):
            metadata[RESIZE_KEY] = "stretch"
        elif tflite_layout == "nhwc" or (tflite_layout and head == "yolo"):
            metadata[NORMALIZED_BOXES_KEY] = "1"
    return metadata


def _parse_field(fields: Mapping[str, object], name: str) -> object:
    value = fields.get(name)
    return parse_literal(value) if isinstance(value, str) else value


def _select_head(fields: Mapping[str, object], class_count: int) -> str:
    """Return the head of a detector with `class_count` classes that `fields` describe."""
    if fields["task"] == "obb":
        return "obb"
    if "rtdetr" in str(fields.get("head", fields.get("description"))).lower().replace("-", ""):
        # Exports without `head` have a score per class, which for two classes is 6 columns too.
        return "rtdetr-scores" if class_count == 2 and "head" not in fields else "rtdetr"
    arguments = _parse_field(fields, "args")
    is_suppressed = isinstance(arguments, dict) and arguments.get("nms") is True
    return "yolo-end-to-end" if is_suppressed or _parse_field(fields, "end2end") is True else "yolo"
