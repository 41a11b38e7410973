"""Draw the faces that UltraFace finds in an image.

    lite convert ultraface_rfb320.onnx -o faces.lite --pixel-input rgb --mean 0.498 --std 0.502 \\
        --quantize int8 --calibration photos/
    python detect.py faces.lite photo.jpg marked.png

`find_faces` takes camera frames too, at any size. For OpenCV, convert with `--pixel-input bgr`.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import ImageDraw

import lite
from lite.inputs.images import open_picture

MIN_SCORE, MAX_IOU = 0.7, 0.3


def compute_iou(a, b):
    """Return the intersection over union of the boxes `a` and `b`."""
    intersection = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod()
    return intersection / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - intersection)


def find_faces(predictor, frame):
    """Return the score and box of each face in `frame`, a uint8 `[height, width, 3]` array.

    A box is (left, top, right, bottom). Non-maximum suppression removes overlapping boxes.
    """
    scores, boxes = predictor.run(frame)
    scores, boxes = scores[0, :, 1], boxes[0] * np.tile(frame.shape[1::-1], 2)
    faces = []
    for index in np.argsort(-scores)[: np.count_nonzero(scores > MIN_SCORE)]:
        if all(compute_iou(boxes[index], box) < MAX_IOU for _, box in faces):
            faces.append((scores[index], boxes[index]))
    return faces


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    for name in ("model", "image", "output"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    image = open_picture(arguments.image)
    drawing = ImageDraw.Draw(image)
    for score, box in find_faces(lite.load(arguments.model), np.asarray(image)):
        print(f"face {score:.2f} at", *box.round().astype(int))
        drawing.rectangle(box.tolist(), outline="lime", width=max(image.width // 200, 1))
    image.save(arguments.output)


if __name__ == "__main__":
    main()
