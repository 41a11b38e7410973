"""Detection data in COCO's format: one JSON file with the images, categories and annotations."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lite.errors import InputError, LiteError, MissingArgumentError
from lite.system.files import open_for_read
from lite_tools.evaluation.dataset import Annotation, Dataset, LabeledImage


def find_annotation_files(directory: Path) -> dict[str, Path]:
    """Return the annotation files under `directory` by split, as COCO and Roboflow name them."""
    return {
        **{_get_split_name(x): x for x in directory.glob("annotations/instances_*.json")},
        **{
            "/".join(x.relative_to(directory).parts[:-1]): x
            for x in directory.glob("**/_annotations.coco.json")
        },
    }


def read_coco_dataset(path: Path, image_directory: Path | None, split: str = "") -> Dataset:
    """Return the data set in `path`. Without `image_directory`, its images are sought near it."""
    with open_for_read(path) as stream, _translate_errors(str(path)):
        contents = json.load(stream)
        entries, annotations = [*contents["images"]], [*contents["annotations"]]
        names = {int(x["id"]): str(x["name"]) for x in contents["categories"]}
    images: dict[Any, LabeledImage] = {}
    for index, entry in enumerate(entries):
        with _translate_errors(f"{path}: images[{index}]"):
            if entry["id"] in images:
                raise ValueError(f"the id {entry['id']!r} is used twice")
            width, height = (float(entry.get(key) or 0) for key in ("width", "height"))
            size = (width, height) if 0 < width * height < math.inf else None
            images[entry["id"]] = LabeledImage(
                Path(entry["file_name"].replace("\\", "/")), [], size
            )
    dataset = Dataset(split, class_names=dict(sorted(names.items())))
    for index, entry in enumerate(annotations):
        with _translate_errors(location := f"{path}: annotations[{index}]"):
            class_id, box = int(entry["category_id"]), [*map(float, entry["bbox"])]
            if len(box) != 4 or not all(map(math.isfinite, box)) or min(box[2:]) < 0:
                raise ValueError(f"bbox must be x, y, width and height, got {box[:8]}")
            if class_id not in names or entry["image_id"] not in images:
                raise ValueError(
                    f"category_id {class_id} or image_id {entry['image_id']!r} is not defined"
                )
            annotation = Annotation(class_id, box, bool(int(entry.get("iscrowd") or 0)))
            images[entry["image_id"]].annotations.append(annotation)
            dataset.first_uses.setdefault(class_id, location)
    for image in images.values():
        image_directory = image_directory or _find_image_directory(path, image.path)
        if not (file := image_directory / image.path).is_file():
            raise InputError(f"{path} names the image {file}, which does not exist")
        dataset.images.append(image._replace(path=file))
    return dataset


def _get_split_name(path: Path) -> str:
    return path.stem.rpartition("_")[2]


def _find_image_directory(path: Path, image: Path) -> Path:
    """Return the directory near the annotation file `path` that contains `image`."""
    split = _get_split_name(path)
    for parent in (path.parent, path.absolute().parent.parent):
        for name in (split, f"images/{split}", "", "images", "data"):
            if (parent / name / image).is_file():
                return parent / name
    raise MissingArgumentError(f"the image {image} is not near {path}: give --images DIRECTORY")


@contextmanager
def _translate_errors(location: str) -> Iterator[None]:
    """Report JSON that does not have COCO's structure as an `InputError` at `location`."""
    try:
        yield
    except LiteError:
        raise
    except KeyError as error:
        raise InputError(f"{location}: the key {error} is missing") from error
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"{location}: invalid COCO data: {error}") from error
