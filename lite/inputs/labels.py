"""Class names: reading them from a text file, and finding them in a model's metadata."""

import os
import re
from collections.abc import Mapping

from lite.errors import InputError
from lite.ir.graph import Graph
from lite.system.files import PathLike, open_for_read
from lite.system.placeholders import check_not_placeholder

LABELS_KEY = "labels"
CLASS_COUNT_KEY = "class_count"
"""The metadata key of a detector's number of classes, which its outputs' shapes do not show."""

_BACKGROUND_NAMES = ("background", "???", "unlabeled")
_NUMBERED_LINE = re.compile(r"([0-9]{1,6})(?:\s*[:,;]\s*|\s+)(\S.*)")


def read_labels(path: PathLike) -> list[str]:
    """Return the class names in the text file `path`, which has one per line.

    If every line starts with an integer and these increase from 0, they are the class indices.
    """
    check_not_placeholder(path)
    with open_for_read(path) as stream:
        try:
            text = stream.read().decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise InputError(f"{os.fspath(path)} is not UTF-8 text: {error}") from error
    lines = [line.strip() for line in re.split(r"\r\n?|\n", text.strip())]
    if lines == [""] or "\0" in text:
        raise InputError(f"{os.fspath(path)} contains no lines of UTF-8 text")
    pairs = [(int(match[1]), match[2]) for match in map(_NUMBERED_LINE.fullmatch, lines) if match]
    class_ids = [class_id for class_id, _ in pairs]
    if len(pairs) < len(lines) or class_ids[0] != 0 or class_ids != sorted(set(class_ids)):
        return lines
    names = dict(pairs)
    return [names.get(class_id, "") for class_id in range(class_ids[-1] + 1)]


def get_stored_labels(metadata: Mapping[str, str]) -> list[str]:
    """Return the class names in `metadata`, which may be none."""
    return metadata[LABELS_KEY].split("\n") if LABELS_KEY in metadata else []


def match_class_names(labels: list[str], class_count: int) -> list[str] | None:
    """Return one name for each of `class_count` classes, or None if `labels` do not match.

    The usual ImageNet list and SSD's label maps start with a background class that most models do
    not have.
    """
    if len(labels) == class_count + 1 and labels[0].strip("_").lower() in _BACKGROUND_NAMES:
        return labels[1:]
    return labels if len(labels) == class_count else None


def get_class_names(metadata: Mapping[str, str], class_count: int) -> dict[int, str]:
    """Return the names in `metadata` by class index, or none if they do not match `class_count`."""
    return dict(enumerate(match_class_names(get_stored_labels(metadata), class_count) or ()))


def describe_label_mismatch(labels: list[str], class_count: int) -> str:
    """Return the message for `labels` that do not match `class_count` classes."""
    return f"the model's {len(labels)} labels do not name its {class_count} classes: none is shown"


def record_class_count(graph: Graph) -> None:
    """Store in the metadata of `graph` how many classes its suppression node chooses among."""
    used_values = {*graph.outputs, *graph.find_consumers()}
    for node in graph.nodes:
        if node.op.op_name == "non_max_suppression" and node.outputs[2] in used_values:
            graph.metadata[CLASS_COUNT_KEY] = str(node.inputs[1].shape[1])


def get_class_count(metadata: Mapping[str, str]) -> int | None:
    """Return the count that `record_class_count` stored in `metadata`, or None."""
    text = metadata.get(CLASS_COUNT_KEY, "")
    return int(text) if re.fullmatch("[0-9]{1,9}", text) else None
