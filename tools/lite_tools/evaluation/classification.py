"""Measuring a classifier's top-1 and top-5 accuracy."""

from collections.abc import Iterable, Mapping

import numpy as np

from lite.tasks.classification import ImageClassifier
from lite.tasks.image_input import Model
from lite_tools.evaluation.dataset import LabeledImage


def measure_top_k(
    model: Model, images: Iterable[LabeledImage], class_indices: Mapping[int, int]
) -> dict[str, float]:
    """Return the accuracy of `model`. `class_indices` maps the classes of `images` to its own."""
    classifier = ImageClassifier(model, 5)
    is_correct = np.array(
        [
            classifier.classify(image.path).class_ids
            == class_indices[image.annotations[0].class_id]
            for image in images
        ]
    )
    return {"top1": float(is_correct[:, 0].mean()), "top5": float(is_correct.any(1).mean())}
