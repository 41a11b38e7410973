"""`NonMaxSuppression`, compared with ONNX Runtime."""

import numpy as np
import pytest

from support.models.onnx_models import load_onnx
from support.models.onnx_text import assert_matches_onnx_runtime, parse_onnx_text

ARGUMENTS_FROM_DATA = """
g (float[b, n, 4] boxes, float[b, c, n] scores, int64[1] limit, float[1] iou, float threshold)
=> (int64[?, 3] corners, int64[?, 3] centers, int64[?, 3] unfiltered) {
    corners = NonMaxSuppression(boxes, scores, limit, iou, threshold)
    centers = NonMaxSuppression<center_point_box = 1>(boxes, scores, limit, iou, threshold)
    unfiltered = NonMaxSuppression(boxes, scores, limit)
}"""

UNLIMITED = """
g (float[1, n, 4] boxes, float[1, 1, n] scores) => (int64[?, 3] y)
<int64[1] limit = {9223372036854775807}, float[1] iou = {0.3}> {
    y = NonMaxSuppression(boxes, scores, limit, iou)
}"""


def make_sample(seed, shape, limit, iou, threshold):
    """Return inputs on a coarse grid, which gives tied scores, and empty and inverted boxes."""
    random, (batch_size, _, box_count) = np.random.default_rng(seed), shape
    return {
        "boxes": random.integers(-2, 12, (batch_size, box_count, 4)).astype(np.float32),
        "scores": random.integers(-8, 9, shape).astype(np.float32) / 8,
        "limit": np.int64([limit]),
        "iou": np.float32([iou]),
        "threshold": np.float32(threshold),
    }


def make_shifted_classes(box_count, class_count):
    """Return boxes with each class in its own region of the plane, as torchvision exports them."""
    random = np.random.default_rng(box_count)
    starts = random.uniform(0, 80, (box_count, 2)) + 101 * random.integers(
        0, class_count, (box_count, 1)
    )
    boxes = np.hstack([starts, starts + random.uniform(0, 20, (box_count, 2))])
    return {"boxes": np.float32([boxes]), "scores": random.random((1, 1, box_count), np.float32)}


def test_nms_matches_onnx_runtime_with_arguments_from_data(target):
    arguments = [
        ((2, 3, 50), 4, 0.5, 0.25),
        ((1, 2, 333), 2**62, 0.5, -0.5),
        ((3, 1, 17), 17, 0.0, 0.0),
        ((1, 1, 300), 290, 1.0, -2),
        ((1, 4, 1), 1, 0.25, -1),
        ((1, 2, 9), 0, 0.5, 0),
        ((1, 2, 9), -3, 0.5, 0),
        ((1, 2, 9), 5, 0.5, 1),
        ((1, 2, 0), 5, 0.5, 0),
    ]
    samples = [make_sample(seed, *values) for seed, values in enumerate(arguments)]
    model = parse_onnx_text(ARGUMENTS_FROM_DATA)
    assert_matches_onnx_runtime(model, target, *samples, range_tolerance=0)


def test_nms_matches_onnx_runtime_with_many_boxes(target):
    samples = [make_shifted_classes(1500, 1), make_shifted_classes(2000, 9)]
    model = parse_onnx_text(UNLIMITED)
    assert_matches_onnx_runtime(model, target, *samples, range_tolerance=0)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 3e38])
def test_nms_kernel_matches_numpy_with_nonfinite_inputs(value):
    sample = make_shifted_classes(400, 2)
    for array in sample.values():
        array[np.random.default_rng(0).random(array.shape) < 0.05] = value
    results = [load_onnx(parse_onnx_text(UNLIMITED), x).run(sample)[0] for x in ("cpu", "numpy")]
    assert len(results[0]) > 100
    np.testing.assert_array_equal(*results)
