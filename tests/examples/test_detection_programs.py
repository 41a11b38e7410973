"""The same detections from the camera loop, from an emulated Raspberry Pi 4 and from C."""

import contextlib
import runpy
import subprocess
import sys
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image

import lite
from lite.format import read_model
from lite.tasks import ObjectDetector
from lite_tools.cli import main
from support.harness.arm import require_arm_python
from support.harness.c_programs import CProject
from support.harness.requirements import require_corpus, require_long_suite
from support.models.color_detector import draw_squares, make_color_detector
from support.models.onnx_models import ROOT
from support.models.quantizer_models import convert_onnx

BOARD_SCRIPT = """
import sys, numpy, lite
from lite.tasks import ObjectDetector
result = ObjectDetector(lite.load_compiled(sys.argv[1])).detect(numpy.load(sys.argv[2]))
print([result.boxes.tolist(), result.scores.tolist(), result.labels])
"""
FRAME_COUNT = 3


def make_mock_picamera(video_path):
    """Return a module like `picamera2`, whose buffers have the video's frames in padded rows."""
    capture = cv2.VideoCapture(video_path)

    def capture_request():
        buffer = np.pad(capture.read()[1].reshape(64, -1), ((0, 0), (0, 64)))
        return contextlib.nullcontext(SimpleNamespace(array=buffer[:, :384].reshape(64, 128, 3)))

    camera = SimpleNamespace(
        create_preview_configuration=dict,
        configure=dict,
        start=dict,
        captured_request=capture_request,
    )
    return SimpleNamespace(
        Picamera2=lambda: contextlib.nullcontext(camera),
        MappedArray=lambda request, _: contextlib.nullcontext(request),
    )


@pytest.mark.parametrize("is_picamera", [False, True])
def test_camera_loop_follows_square_in_video(is_picamera, tmp_path, monkeypatch, capsys):
    video_path = str(tmp_path / "video.avi")
    writer = cv2.VideoWriter(video_path, cv2.VideoWriter.fourcc(*"MJPG"), 10, (128, 64))
    for column in range(FRAME_COUNT):
        writer.write(draw_squares(column)[0][..., ::-1])
    writer.release()
    options = {"pixel_input": "bgr", "row_stride": True, "postprocess": True}
    _, model_path = convert_onnx(make_color_detector(), tmp_path, **options)
    arguments = ["picamera", f"--frame-count={FRAME_COUNT}"] if is_picamera else [video_path]
    monkeypatch.setitem(sys.modules, "picamera2", make_mock_picamera(video_path))
    monkeypatch.setattr(sys, "argv", ["camera_loop.py", str(model_path), *arguments])
    runpy.run_path(ROOT / "examples" / "camera_loop.py", run_name="__main__")
    lines = [line.split() for line in capsys.readouterr().out.splitlines() if "red" in line]
    expected = [draw_squares(column)[1][0] for column in range(FRAME_COUNT)]
    assert [[*map(int, line[3:])] for line in lines] == expected


@pytest.fixture(scope="module", params=["colors", "yolov8n"])
def detector_case(request, converted, tmp_path_factory):
    """The path of an int8 detector, an RGB image, and its detections on this machine."""
    options = {"pixel_input": "rgb", "postprocess": True}
    if request.param == "colors":
        image, frames = draw_squares(1)[0], [draw_squares(column)[0] for column in range(4)]
        options |= {"quantize": "int8", "calibration": frames}
        _, path = convert_onnx(make_color_detector(), tmp_path_factory.mktemp("colors"), **options)
    else:
        require_long_suite()
        image = np.asarray(Image.open(require_corpus("coco/images/evaluation/000000000113.jpg")))
        path = converted("tflite/yolov8n_int8.tflite", **options)
    result = ObjectDetector(lite.load(path)).detect(image)
    assert len(result) >= 2
    return path, image, result


def test_raspberry_pi_4_returns_same_detections(detector_case, tmp_path):
    (path, image, result), compiled_path = detector_case, str(tmp_path / "model.litex")
    command, environment = require_arm_python("cortex-a72")
    assert main(["compile", str(path), "--for", "raspberry-pi-4", "-o", compiled_path]) == 0
    np.save(tmp_path / "image.npy", image)
    command = [*command, "-c", BOARD_SCRIPT, compiled_path, tmp_path / "image.npy"]
    output = subprocess.check_output(command, env=environment, text=True)
    assert output == f"{[result.boxes.tolist(), result.scores.tolist(), result.labels]}\n"


def test_c_example_prints_same_detections(detector_case, tmp_path):
    (path, image, result), project = detector_case, CProject(tmp_path)
    Image.fromarray(image).save(tmp_path / "image.ppm")
    project.add_library("model.o", read_model(path))
    program = project.build_program(ROOT / "examples" / "c" / "detect.c", "-pthread")
    rows = zip(result.class_ids, result.scores, result.boxes, result.labels, strict=True)
    assert project.run_program(program, "image.ppm").splitlines() == [
        f"[{class_id}] {score:.4f} {' '.join(f'{x:.1f}' for x in box)} {label}"
        for class_id, score, box, label in rows
    ]
