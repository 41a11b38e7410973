"""Whole jobs on a predictor: from images, text or audio to their results."""

import importlib
from typing import Any

# Each class is imported on first use, so that a task does not pay for the others' imports.
_MODULES = {
    "Frame": "image_input",
    "ImageClassifier": "classification",
    "ImageSegmenter": "segmentation",
    "ObjectDetector": "detection",
    "SpeechRecognizer": "speech",
    "TextGenerator": "text",
}

__all__ = [*_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
