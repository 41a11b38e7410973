"""A detector's mAP in float32 and int8: `python -m benchmarks.detection_accuracy [MODEL.onnx...]`.

The reference row shares no code with `lite eval`: it uses ONNX Runtime, OpenCV and pycocotools'
own summary. It needs a raw YOLOv8 head. With `--reference-only`, nothing is converted.
"""

import argparse
import contextlib
import io
import tempfile
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnxruntime
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from benchmarks.corpus import CORPUS_DIRECTORY
from benchmarks.detection import OpenCvPipeline
from lite_converter import convert
from lite_tools.cli import main as run_command

_DATASET = CORPUS_DIRECTORY / "coco"
_MODELS = [CORPUS_DIRECTORY / "onnx" / f"{name}.onnx" for name in ("yolov8n", "yolov8n_topk")]


def measure_reference_map(source: Path) -> tuple[float, float]:
    """Return the mAP50 and the mAP50-95 of `source` on the evaluation split."""
    session = onnxruntime.InferenceSession(source)
    [image_input] = session.get_inputs()
    paths = sorted((_DATASET / "images" / "evaluation").iterdir())
    objects: list[dict[str, Any]] = []
    detections = []
    for image_id, path in enumerate(paths):
        frame, pipeline = cv2.imread(str(path)), OpenCvPipeline(tuple(image_input.shape))
        size, (scale, offset) = np.array(frame.shape[1::-1]), pipeline.write_blob(frame)
        table = session.run(None, {image_input.name: pipeline.blob})[0][0].T
        scores, classes = table[:, 4:].max(1), table[:, 4:].argmax(1)
        boxes = np.hstack([table[:, :2] - table[:, 2:4] / 2 - offset, table[:, 2:4]]) / scale
        for row in cv2.dnn.NMSBoxesBatched(boxes, scores, classes, 0.001, 0.7)[:300]:
            start, end = (x.clip(0, size) for x in np.cumsum(boxes[row].reshape(2, 2), 0))
            detections.append([image_id, *start, *(end - start), scores[row], classes[row]])
        label_file = _DATASET / "labels" / "evaluation" / f"{path.stem}.txt"
        for class_id, *box in np.loadtxt(label_file, ndmin=2) if label_file.exists() else ():
            center, sides = np.reshape(box, (2, 2)) * size
            objects.append(
                {"id": len(objects) + 1, "image_id": image_id, "category_id": int(class_id),
                    "bbox": [*(center - sides / 2), *sides], "area": sides.prod(), "iscrowd": 0}
            )  # fmt: skip
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {
            "images": [{"id": index} for index in range(len(paths))],
            "categories": [{"id": index} for index in range(table.shape[1] - 4)],
            "annotations": objects,
        }
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(np.array(detections)), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats[1], evaluation.stats[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, default=_MODELS)
    parser.add_argument("--reference-only", action="store_true")
    arguments = parser.parse_args()
    map50, map50_95 = measure_reference_map(arguments.models[0])
    print(f"{arguments.models[0].name} in ONNX Runtime: mAP50 {map50:.2%}, mAP50-95 {map50_95:.2%}")
    for source in () if arguments.reference_only else arguments.models:
        with tempfile.TemporaryDirectory() as directory:
            paths = [f"{directory}/{source.stem}-{name}.lite" for name in ("float32", "int8")]
            convert(source, paths[0], check=False)
            calibration = _DATASET / "images" / "calibration"
            result = convert(
                source, paths[1], quantize="int8", calibration=calibration, check=False
            )
            print(*result.format_lines(), sep="\n")
            run_command(["eval", *paths, str(_DATASET), "--threads", "1"])


if __name__ == "__main__":
    main()
