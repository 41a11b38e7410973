"""The model under test: the shape classifier, converted once for each run of the suite."""

from pathlib import Path

import numpy as np
import pytest
from pictures import LABELS, draw_shape

from lite_converter import convert

SOURCE = Path(__file__).parents[1] / "shapes" / "shapes.onnx"


@pytest.fixture(scope="session")
def image_factory():
    """A function that returns a new image of the shape `label` as a model input."""
    rng = np.random.default_rng(7)
    return lambda label: (
        np.asarray(draw_shape(label, rng), np.float32).transpose(2, 0, 1)[None] / 255
    )


@pytest.fixture(scope="session")
def float_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "shapes.lite"
    convert(SOURCE, path)
    return path


@pytest.fixture(scope="session")
def int8_model(tmp_path_factory):
    """The quantized model. Its calibration is seeded, so the board can reuse its cached copy."""
    directory, rng = tmp_path_factory.mktemp("drawings"), np.random.default_rng(2)
    for index, label in enumerate(LABELS * 8):
        draw_shape(label, rng).save(directory / f"{index}.png")
    path = tmp_path_factory.mktemp("models") / "shapes_int8.lite"
    convert(SOURCE, path, quantize="int8", calibration=directory, mean=0, std=1)
    return path
