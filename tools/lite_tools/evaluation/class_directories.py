"""Classification data: a directory of images per class, optionally inside one per split."""

import re
from pathlib import Path

from lite.errors import InputError
from lite.inputs.images import list_images
from lite_tools.evaluation.dataset import Annotation, Dataset, LabeledImage, select_split

_SPLIT_NAME = re.compile(r"train|val|test|eval|dev|calib", re.IGNORECASE)


def read_class_directories(path: Path, split: str | None) -> Dataset:
    """Return the images of `split` under `path`. Classes are numbered in the order of names."""
    images = [image.relative_to(path) for image in list_images(path)[0]]
    splits = {x.parts[0] for x in images if len(x.parts) > 2}
    if split not in splits and not any(map(_SPLIT_NAME.match, splits)):
        splits = {""}
    split = select_split(path, splits, split)
    root, images = path / split, [x.relative_to(split) for x in images if x.is_relative_to(split)]
    if not images or min(len(image.parts) for image in images) < 2:
        unlabeled = next((str(root / x) for x in images if len(x.parts) < 2), "no images")
        raise InputError(
            f"a classifier's data set must have a directory of images per class, got {unlabeled}"
        )
    # A class with no images still has its index, as it had in training.
    names = sorted(x.name for x in root.iterdir() if x.is_dir() and not x.name.startswith("."))
    class_ids = {name: index for index, name in enumerate(names)}
    dataset = Dataset(split, class_names=dict(enumerate(names)))
    for image in images:
        class_id = class_ids[image.parts[0]]
        dataset.images.append(LabeledImage(root / image, [Annotation(class_id)]))
        dataset.first_uses.setdefault(class_id, str(root / image.parts[0]))
    return dataset
