"""Reading a detection data set of either format, and measuring a detector's mAP on it."""

import contextlib
import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lite.errors import InputError, require_extra
from lite.inputs.images import open_picture
from lite.tasks.detection import ObjectDetector
from lite.tasks.image_input import Model
from lite_tools.evaluation.coco import find_annotation_files, read_coco_dataset
from lite_tools.evaluation.dataset import Dataset, LabeledImage, select_split
from lite_tools.evaluation.yolo import YAML_SUFFIXES, read_yolo_dataset

with require_extra("eval", "evaluating a model"):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

# Average precision integrates over all thresholds, so nearly every detection is kept.
_SCORE_THRESHOLD = 0.001


def read_detection_dataset(
    path: Path, split: str | None, image_directory: Path | None, has_keypoints: bool
) -> Dataset:
    """Return `split` of the COCO or YOLO data set at `path`."""
    dataset = None
    if path.suffix.lower() == ".json" and not path.is_dir():
        dataset = read_coco_dataset(path, image_directory, select_split(path, [""], split))
    elif path.is_dir() or path.suffix.lower() in YAML_SUFFIXES:
        dataset = None if image_directory else read_yolo_dataset(path, split, has_keypoints)
        if not dataset and (files := find_annotation_files(path)):
            split = select_split(path, files, split)
            dataset = read_coco_dataset(files[split], image_directory, split)
    if not dataset:
        raise InputError(
            f"{path} has no detection labels: expected labels/NAME.txt for images/NAME.jpg, or a "
            "COCO JSON file" + (", which --images requires" if image_directory else "")
        )
    if all(x.is_crowd for image in dataset.images for x in image.annotations):
        raise InputError(f"{path} has no labeled objects, so its mAP is undefined")
    return dataset


def measure_map(
    model: Model, images: Iterable[LabeledImage], class_indices: Mapping[int, int]
) -> dict[str, float]:
    """Return COCO's box mAP of `model`. `class_indices` maps the classes of `images` to its own."""
    detector = ObjectDetector(model, _SCORE_THRESHOLD)
    used_indices, image_count = set(class_indices.values()), 0
    expected, actual = [], []
    for image in images:
        image_count += 1
        picture = open_picture(image.path)
        result = detector.detect(np.asarray(picture))
        boxes = result.boxes * np.tile(np.divide(image.size or picture.size, picture.size), 2)
        boxes[:, 2:] -= boxes[:, :2]
        rows = zip(result.class_ids.tolist(), boxes.tolist(), result.scores.tolist(), strict=True)
        actual += [
            {"image_id": image_count, "category_id": index, "bbox": box, "score": score}
            for index, box, score in rows
            if index in used_indices
        ]
        expected += [
            {"image_id": image_count, "category_id": class_indices[class_id], "bbox": [*box],
                "iscrowd": is_crowd}
            for class_id, box, is_crowd in image.annotations
        ]  # fmt: skip
    with contextlib.redirect_stdout(io.StringIO()):  # pycocotools prints its progress.
        indexes = (_index_objects(x, image_count, used_indices) for x in (expected, actual))
        evaluation = COCOeval(*indexes, "bbox")
        evaluation.params.areaRng, evaluation.params.maxDets = evaluation.params.areaRng[:1], [100]
        evaluation.evaluate()
        evaluation.accumulate()
    # The first axis is the IoU threshold, from 0.5 to 0.95. A class with only crowds has -1.
    precision = np.ma.masked_less(evaluation.eval["precision"], 0)
    return {"map50": float(precision[0].mean()), "map50_95": float(precision.mean())}


def _index_objects(objects: list[dict[str, Any]], image_count: int, classes: Iterable[int]) -> Any:
    """Return a `COCO` object for `objects`, whose image ids start at 1."""
    for index, entry in enumerate(objects, 1):
        entry.update(id=index, area=entry["bbox"][2] * entry["bbox"][3])
    coco = COCO()
    coco.dataset = {
        "images": [{"id": index + 1} for index in range(image_count)],
        "categories": [{"id": index} for index in classes],
        "annotations": objects,
    }
    coco.createIndex()
    return coco
