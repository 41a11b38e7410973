"""`ImageClassifier`: from an image to its best classes."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lite.dtypes import FLOAT32, INT32, Array
from lite.errors import InputError
from lite.inputs.images import open_picture, resize_image
from lite.inputs.labels import get_class_names
from lite.inputs.preprocessing import PIXEL_ORDER_KEY
from lite.tasks.image_input import (
    CLASSIFICATION,
    ImageInput,
    ImageSource,
    Model,
    apply_image_options,
    check_count,
)


@dataclass(frozen=True, eq=False)
class Classification:
    """The best classes, by descending score. The scores are the model's, so they may be logits."""

    scores: Array
    class_ids: Array
    labels: list[str]
    """The name of each class, or its number if the model has no names."""


class ImageClassifier:
    """Finds the `max_class_count` best classes of an image. `image_options` override metadata."""

    def __init__(self, predictor: Model, max_class_count: int = 5, **image_options: Any) -> None:
        check_count("max_class_count", max_class_count)
        metadata = apply_image_options(predictor, CLASSIFICATION, **image_options)
        shape = predictor.outputs[0].shape if len(predictor.outputs) == 1 else ()
        dims = [dim for dim in shape[len(shape) > 1 :] if dim != 1] or [1]
        if not shape or len(dims) != 1 or not isinstance(dims[0], int):
            outputs = ", ".join(map(str, predictor.outputs[:8]))
            raise InputError(f"a classifier's output must be one vector of scores, got {outputs}")
        self._predictor, self._max_class_count = predictor, max_class_count
        self._input = ImageInput(predictor.inputs, metadata, getattr(predictor, "target", "auto"))
        self.class_count, self._class_names = dims[0], get_class_names(metadata, dims[0])

    def classify(self, image: ImageSource) -> Classification:
        """Return the classes of `image`: a uint8 RGB array of any size, a `Frame` or a path."""
        if isinstance(image, str | os.PathLike) and PIXEL_ORDER_KEY not in self._predictor.metadata:
            image = self._load_resized(Path(image))
        [stored] = self._predictor.run(self._input.load_inputs(image))
        quantization = self._predictor.outputs[0].quantization
        scores = (
            (quantization.dequantize(stored) if quantization else stored).astype(FLOAT32).ravel()
        )
        class_ids = np.argsort(-scores, kind="stable")[: self._max_class_count].astype(INT32)
        labels = [self._class_names.get(index) or str(index) for index in class_ids.tolist()]
        return Classification(scores[class_ids], class_ids, labels)

    def _load_resized(self, path: Path) -> Array:
        """Return the image at `path`, resized with antialiasing as classifiers are trained."""
        image = open_picture(path)
        region: Any = self._input.geometry.compute_region(image.size[::-1])
        if region.size[0] < image.height or region.size[1] < image.width:
            image = resize_image(image, *region.size)
        return np.asarray(image)
