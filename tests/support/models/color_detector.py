"""A tiny detector of red, green and blue squares, with the metadata of Ultralytics' exporter."""

import numpy as np
import onnx

from support.models.onnx_models import make_onnx_model, make_onnx_node

COLOR_NAMES = ("red", "green", "blue")
_SIDE, _STRIDE = 32, 8


def make_color_detector(**fields):
    """Return a raw YOLO head whose boxes are the 8x8 cells of a 32x32 input that have one color."""
    cell_count = (_SIDE // _STRIDE) ** 2
    centers = np.indices((_SIDE // _STRIDE,) * 2).reshape(2, -1)[::-1] * _STRIDE + _STRIDE / 2
    contrast = (np.eye(3) * 15 - 5)[..., None, None] * np.full((_STRIDE, _STRIDE), _STRIDE**-2)
    weights = {
        "w": np.float32(contrast),
        "b": np.float32([-7, -7.5, -8]),
        "shape": np.int64([1, 3, cell_count]),
        "cells": np.float32([[*centers, *np.full((2, cell_count), _STRIDE)]]),
    }
    nodes = [
        make_onnx_node("Conv", "images w b", "logits", strides=[_STRIDE] * 2),
        make_onnx_node("Reshape", "logits shape", "rows"),
        make_onnx_node("Sigmoid", "rows", "scores"),
        make_onnx_node("Concat", "cells scores", "output0", axis=1),
    ]
    model = make_onnx_model(nodes, {"images": (1, 3, _SIDE, _SIDE)}, ["output0"], weights)
    names = repr(dict(enumerate(COLOR_NAMES)))
    onnx.helper.set_model_props(
        model, {"author": "Ultralytics", "task": "detect", "names": names} | fields
    )
    return model


def draw_squares(column=0):
    """Return a 128x64 RGB image with a red square in `column` and a blue one, and their boxes."""
    image = np.zeros((64, 128, 3), np.uint8)
    boxes = [[32 * column, 0, 32 * column + 32, 32], [64, 32, 96, 64]]
    for (x0, y0, x1, y1), channel in zip(boxes, (0, 2), strict=True):
        image[y0:y1, x0:x1, channel] = 255
    return image, boxes
