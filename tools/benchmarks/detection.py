"""Time a detector from a camera frame to boxes: `python -m benchmarks.detection [MODEL.onnx]`.

edgelite runs `ObjectDetector` on a model with `--pixel-input` and `--postprocess`. Each baseline
has OpenCV's resize and suppression around it, and its int8 model comes from ONNX Runtime's
quantizer. `MODEL.onnx` must have a raw YOLOv8 or YOLO11 head and a fixed size. Everything runs on
one thread.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np
import onnx

import lite
from benchmarks.baselines import EDGELITE, Runner, load_baselines, time_interleaved
from benchmarks.corpus import CORPUS_DIRECTORY
from lite.dtypes import Array
from lite.inputs.frames import Frame
from lite.tasks.detection import ObjectDetector
from lite.tasks.image_input import DEFAULT_THRESHOLDS
from lite_converter import convert
from lite_tools.terminal import format_duration, print_table

_FRAME_SIZE = (1280, 720)
_CALIBRATION_DIRECTORY = CORPUS_DIRECTORY / "coco" / "images" / "calibration"
_FRAME_PATH = CORPUS_DIRECTORY / "coco" / "images" / "evaluation" / "000000000113.jpg"


class OpenCvPipeline:
    """The code that a user of another runtime writes around a model whose input has `shape`."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.blob = np.zeros(shape, np.float32)
        self._canvas = np.full((*shape[2:], 3), 114, np.uint8)

    def write_blob(self, frame: Array) -> tuple[float, Array]:
        """Letterbox the BGR `frame` into `blob`, and return its scale and its offset."""
        size, frame_size = np.array(self._canvas.shape[1::-1]), np.array(frame.shape[1::-1])
        scale = (size / frame_size).min()
        resized = np.rint(frame_size * scale).astype(int)
        (left, top), (width, height) = (offset := (size - resized) // 2), resized
        cv2.resize(frame, (width, height), self._canvas[top : top + height, left : left + width])
        for plane, channel in zip(self.blob[0], cv2.split(self._canvas)[::-1], strict=True):
            np.multiply(channel, np.float32(1 / 255), plane)
        return scale, offset

    def detect(self, runner: Runner, frame: Array) -> Array:
        """Return the boxes in `frame`. `runner` reads `blob`."""
        scale, offset = self.write_blob(frame)
        table = runner()[0][0]
        score_threshold, iou_threshold = DEFAULT_THRESHOLDS.values()
        rows = table[:, table[4:].max(0) > score_threshold].T
        boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2 - offset, rows[:, 2:4]]) / scale
        scores, class_ids = rows[:, 4:].max(1), rows[:, 4:].argmax(1)
        indices = cv2.dnn.NMSBoxesBatched(boxes, scores, class_ids, score_threshold, iou_threshold)
        return boxes[list(indices)]


def quantize_with_onnx_runtime(source: Path, output: Path, shape: tuple[int, ...]) -> None:
    """Write the QDQ form of `source`, in which only the box decoding stays in float32.

    One scale for coordinates and scores together would round every score to zero.
    """
    from onnxruntime import quantization

    graph, pipeline = onnx.load(source).graph, OpenCvPipeline(shape)
    softmax_index = max(index for index, x in enumerate(graph.node) if x.op_type == "Softmax")
    decoding_nodes = [x for x in graph.node[softmax_index:] if x.op_type != "Conv"]
    decoded = {graph.node[softmax_index].output[0], graph.output[0].name}
    for node in graph.node[softmax_index:]:
        if decoded & {*node.input}:
            decoded.update(node.output)

    def generate_samples() -> Iterator[dict[str, Array]]:
        for path in sorted(_CALIBRATION_DIRECTORY.iterdir()):
            pipeline.write_blob(cv2.imread(str(path)))
            yield {graph.input[0].name: pipeline.blob.copy()}

    quantization.quantize_static(
        source,
        output,
        SimpleNamespace(get_next=partial(next, generate_samples(), None)),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        nodes_to_exclude=[node.name for node in decoding_nodes if decoded & {*node.output}],
    )


def create_runners(source: Path, directory: Path) -> dict[str, Callable[[], Any]]:
    """Return a function from the frame to its detections for each runtime and precision."""
    frame = cv2.resize(cv2.imread(str(_FRAME_PATH)), _FRAME_SIZE)
    frames = {"bgr": frame, "yuv420": cv2.cvtColor(frame, cv2.COLOR_BGR2YUV_I420)}
    int8_options: Any = {"quantize": "int8", "calibration": _CALIBRATION_DIRECTORY}
    runners: dict[str, Callable[[], Any]] = {}
    for precision, pixel_format in (("int8", "bgr"), ("float32", "bgr"), ("float32", "yuv420")):
        if not (path := directory / f"{precision}_{pixel_format}.lite").exists():
            options = int8_options if precision == "int8" else {}
            convert(
                source, path, pixel_input=pixel_format, postprocess=True, check=False, **options
            )
        runners[f"{EDGELITE} {precision}, {pixel_format}"] = partial(
            ObjectDetector(lite.load(path)).detect, Frame(frames[pixel_format], pixel_format)
        )
    shape = tuple(x.dim_value for x in onnx.load(source).graph.input[0].type.tensor_type.shape.dim)
    if not (qdq_path := directory / "qdq.onnx").exists():
        quantize_with_onnx_runtime(source, qdq_path, shape)
    pipeline = OpenCvPipeline(shape)
    for precision, path in (("int8", qdq_path), ("float32", source)):
        for name, runner in load_baselines(path, [pipeline.blob]).items():
            runners[f"{name} {precision}"] = partial(pipeline.detect, runner, frame)
    return runners


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model", nargs="?", type=Path, default=CORPUS_DIRECTORY / "onnx/yolov8n.onnx"
    )
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--directory", type=Path, help="keep the converted models, and reuse them")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = arguments.directory or Path(temporary_directory)
        directory.mkdir(exist_ok=True)
        runners = create_runners(arguments.model, directory)
        seconds = time_interleaved(runners, arguments.rounds)
    reference = next(iter(seconds.values()))
    rows = [
        (name, format_duration(x), f"{x / reference:.2f}", len(runners[name]()))
        for name, x in seconds.items()
    ]
    print_table([("runtime", "frame to boxes", "ratio", "detections"), *rows], (1, 2, 3))


if __name__ == "__main__":
    main()
