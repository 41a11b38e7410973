"""The face detection example."""

import runpy
import subprocess
import sys

import numpy as np
from PIL import Image

import lite
from support.harness.requirements import require_corpus
from support.models.onnx_models import ROOT

SCRIPT = ROOT / "examples" / "detector" / "detect.py"
MODEL = "onnx/ultraface_rfb320.onnx"
PREPROCESSING = {"pixel_input": "rgb", "mean": [0.498], "std": [0.502]}


def test_detector_int8_boxes_match_float_boxes(converted, tmp_path):
    example, image_path = runpy.run_path(SCRIPT), require_corpus("images/face.jpg")
    float_predictor = lite.load(converted(MODEL, **PREPROCESSING), "numpy")
    frame = np.asarray(Image.open(image_path))
    expected_boxes = [box for _, box in example["find_faces"](float_predictor, frame)]
    model = converted(
        MODEL, quantize="int8", calibration=require_corpus("images/calibration"), **PREPROCESSING
    )
    command = [sys.executable, SCRIPT, model, image_path, tmp_path / "marked.png"]
    lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
    annotated = np.asarray(Image.open(tmp_path / "marked.png"))
    assert len(lines) == len(expected_boxes) == 4
    for line in lines:
        left, top, right, _ = actual_box = np.array(line.split()[3:], int)
        assert max(example["compute_iou"](actual_box, box) for box in expected_boxes) > 0.9
        assert (annotated[top, left:right] == (0, 255, 0)).all(1).mean() > 0.95
