"""Detection data in YOLO's layout: a text file per image, with a line per object."""

import math
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

from lite.errors import InputError, require_extra
from lite.inputs.images import list_images
from lite.inputs.labels import read_labels
from lite.system.files import open_for_read
from lite_tools.evaluation.dataset import Annotation, Dataset, LabeledImage, select_split

with require_extra("eval", "evaluating a model"):
    import yaml

YAML_SUFFIXES = (".yaml", ".yml")
_NAME_FILES = ("data.yaml", "dataset.yaml", "names.txt", "classes.txt", "labels/classes.txt")
# Annotation tools round the coordinates, and let a box extend slightly beyond the image.
_COORDINATE_TOLERANCE = 0.05


def read_yolo_dataset(path: Path, split: str | None, has_keypoints: bool) -> Dataset | None:
    """Return `split` of the directory or YAML file `path`, or None if no image has a label file.

    A line has a class and a box or a polygon. If `has_keypoints`, the box is followed by those.
    """
    if path.suffix.lower() in YAML_SUFFIXES and not path.is_dir():
        declared_root = path.parent / str(_read_yaml(path).get("path") or "")
        root, name_files = declared_root if declared_root.is_dir() else path.parent, [path]
    else:
        root, name_files = path, [path / name for name in _NAME_FILES]
    splits = defaultdict(list)
    for image in list_images(root)[0]:
        directories = [name for name in image.relative_to(root).parts[:-1] if name != "images"]
        splits[directories[0] if directories else ""].append((image, _find_label_file(image)))
    labeled = [name for name, pairs in splits.items() if any(label for _, label in pairs)]
    if not labeled:
        return None
    split = select_split(path, labeled, split)
    names = next((_read_names(file) for file in name_files if file.is_file()), {})
    dataset = Dataset(split, class_names=names)
    for image, label_file in splits[split]:
        annotations = []
        for number, line in enumerate(_read_text(label_file).splitlines() if label_file else (), 1):
            if line.strip():
                location = f"{label_file}:{number}"
                annotations.append(annotation := _parse_line(line, location, has_keypoints))
                if names and annotation.class_id not in names:
                    raise InputError(
                        f"{location}: the class must be one of the data set's {len(names)}, "
                        f"got {annotation.class_id}"
                    )
                dataset.first_uses.setdefault(annotation.class_id, location)
        dataset.images.append(LabeledImage(image, annotations, (1, 1)))
    return dataset


def _find_label_file(image: Path) -> Path | None:
    """Return the label file of `image`: under `labels` in place of `images`, or beside it."""
    parts, candidates = Path(os.path.abspath(image)).parts, [image]  # noqa: PTH100
    if indices := [index for index, name in enumerate(parts[:-1]) if name == "images"]:
        candidates.insert(0, Path(*parts[: indices[-1]], "labels", *parts[indices[-1] + 1 :]))
    files = (x.with_suffix(suffix) for x in candidates for suffix in (".txt", ".TXT"))
    return next(filter(Path.is_file, files), None)


def _parse_line(line: str, location: str, has_keypoints: bool) -> Annotation:
    try:
        class_id, *numbers = map(float, line.split())
    except ValueError:
        class_id, numbers = math.nan, []
    numbers = numbers[:4] if has_keypoints else numbers
    if not (class_id.is_integer() and class_id >= 0 and len(numbers) >= 4 and not len(numbers) % 2):
        raise InputError(
            f"{location}: a line must be `class x y width height` or a class and a polygon, "
            f"got {line[:80]!r}"
        )
    if not all(-_COORDINATE_TOLERANCE <= x <= 1 + _COORDINATE_TOLERANCE for x in numbers) or (
        len(numbers) == 4 and min(numbers[2:]) < 0
    ):
        raise InputError(
            f"{location}: coordinates must be fractions of the image, in [0, 1], got {line[:80]!r}"
        )
    if len(numbers) == 4:
        x, y, width, height = numbers
        return Annotation(int(class_id), (x - width / 2, y - height / 2, width, height))
    xs, ys = numbers[::2], numbers[1::2]
    return Annotation(int(class_id), (min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)))


def _read_text(path: Path) -> str:
    with open_for_read(path) as stream:
        return stream.read().decode("utf-8-sig", "replace")


def _read_yaml(path: Path) -> dict[str, Any]:
    """Return the mapping in `path`. Its scalars stay strings, so that a class may be named `no`."""
    try:
        contents = yaml.load(_read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(contents, dict):
        raise InputError(f"{path} must be a YAML mapping, got {type(contents).__name__}")
    return contents


def _read_names(path: Path) -> dict[int, str]:
    """Return the class names in the text or YAML file `path`, by class id."""
    is_yaml = path.suffix.lower() in YAML_SUFFIXES
    names = _read_yaml(path).get("names", []) if is_yaml else read_labels(path)
    if isinstance(names, dict) and all(key.isdecimal() for key in names):
        names = {int(key): names[key] for key in sorted(names, key=int)}
    elif isinstance(names, list):
        names = dict(enumerate(names))
    if not (isinstance(names, dict) and all(map(_is_class_name, names, names.values()))):
        raise InputError(f"{path}: `names` must be a list of names, or map class ids to names")
    return names


def _is_class_name(class_id: object, name: object) -> bool:
    return isinstance(class_id, int) and isinstance(name, str)
