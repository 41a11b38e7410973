"""A labeled data set, the choice of its split, and the model's index for each of its classes."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from lite.errors import InputError, MissingArgumentError
from lite.inputs.labels import match_class_names
from lite_tools.terminal import print_note


class Annotation(NamedTuple):
    """An object, with its `box` as x, y, width and height; or the class of a whole image."""

    class_id: int
    box: Sequence[float] = ()
    is_crowd: bool = False


class LabeledImage(NamedTuple):
    """`size` is the image's width and height in the units of its boxes, if those are not pixels."""

    path: Path
    annotations: list[Annotation]
    size: tuple[float, float] | None = None


@dataclass(frozen=True)
class Dataset:
    """The `images` of one split, whose name is empty if the data set has no splits."""

    split: str
    images: list[LabeledImage] = field(default_factory=list)
    class_names: dict[int, str] = field(default_factory=dict)
    """By class id, in ascending order. It is empty if the data set does not name its classes."""
    first_uses: dict[int, str] = field(default_factory=dict)
    """For each class id that occurs, where it first does, for error messages."""


def select_split(path: Path, labeled_splits: Collection[str], requested: str | None) -> str:
    """Return `requested`, or else the only one of the `labeled_splits` of the data set `path`."""
    if requested is None and len(labeled_splits) == 1:
        return next(iter(labeled_splits))
    if requested is not None and requested in labeled_splits:
        return requested
    names = ", ".join(repr(name) for name in sorted(labeled_splits))
    if requested is None:
        raise MissingArgumentError(f"{path} has labels for {names}: choose one with --split")
    available = f"its labeled splits are {names}" if any(labeled_splits) else "it has no splits"
    raise InputError(f"--split {requested!r} has no labels in {path}: {available}")


def map_classes(dataset: Dataset, labels: list[str], class_count: int) -> dict[int, int]:
    """Return the model's index for each class id that occurs in `dataset`.

    The model has `labels`, which may be none, and `class_count` classes, or 0 if that is unknown.
    """
    labels = match_class_names(labels, class_count or len(labels)) or []
    names, used_ids = dataset.class_names, dataset.first_uses
    by_name = _match_names(names, labels)
    if names and all(class_id in by_name for class_id in used_ids):
        return {class_id: by_name[class_id] for class_id in used_ids}
    if not names:
        mapping = {class_id: class_id for class_id in used_ids}
    elif all(re.fullmatch("[0-9]{1,9}", name) for name in names.values()):
        mapping = {class_id: int(names[class_id]) for class_id in used_ids}
    else:
        has_background = class_count == len(names) + 1 and match_class_names(labels, len(names))
        first_index = 1 if has_background else 0
        mapping = {class_id: index for index, class_id in enumerate(names, first_index)}
        if len(names) + first_index != class_count or not by_name.items() <= mapping.items():
            unknown = next(names[class_id] for class_id in used_ids if class_id not in by_name)
            raise InputError(
                f"the data set's class {unknown!r} is not one of the model's {len(labels)} labels, "
                f"and its {len(names)} classes are not the model's {class_count} in order: give "
                "the model's class names with --labels"
            )
        print_note("the classes are matched in order, since the model's labels do not name them")
    for class_id, location in used_ids.items():
        if 0 < class_count <= mapping[class_id]:
            raise InputError(
                f"{location}: the class must be below the model's class count {class_count}, "
                f"got {mapping[class_id]}"
            )
    return {class_id: mapping[class_id] for class_id in used_ids}


def _match_names(names: Mapping[int, str], labels: Sequence[str]) -> dict[int, int]:
    """Return the index of the one label that equals each of `names`, or has it as a synonym."""
    exact, synonyms = defaultdict(set), defaultdict(set)
    for index, label in enumerate(labels):
        exact[_normalize_name(label)].add(index)
        # ImageNet's lists have lines such as "n01440764 tench, Tinca tinca".
        for synonym in re.split(r",|(?<=^n[0-9]{8}) ", label):
            synonyms[_normalize_name(synonym)].add(index)
    keys = {class_id: _normalize_name(name) for class_id, name in names.items()}
    matches = {class_id: exact[key] or synonyms[key] for class_id, key in keys.items()}
    return {class_id: min(indices) for class_id, indices in matches.items() if len(indices) == 1}


def _normalize_name(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())
