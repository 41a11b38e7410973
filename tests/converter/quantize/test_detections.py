"""A detector's accuracy budget, which is judged on its detections."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import lite
from lite.tasks import ObjectDetector
from lite_converter import convert
from lite_converter.quantize.detections import match_detections

HEADER = '<ir_version: 10, opset_import: ["" : 18]> model (float[1,3,32,32] image) => (float[] y)'
# A box for each of 4x4 cells, from two convolutions. The rows are sorted by score.
BODY = """{
    features = Conv<strides = [8, 8]>(image, first)
    active = Relu(features)
    logits = Conv(active, second, bias)
    table_shape = Constant<value = int64[3] {1, 6, 16}>()
    columns = Reshape(logits, table_shape)
    rows = Transpose<perm = [0, 2, 1]>(columns)
    sizes = Constant<value = int64[2] {4, 2}>()
    offsets, class_logits = Split<axis = 2>(rows, sizes)
    boxes = Add(offsets, anchors)
    class_scores = Sigmoid(class_logits)
    last_axis = Constant<value = int64[1] {2}>()
    scores = ReduceMax(class_scores, last_axis)
    class_ids = ArgMax<axis = 2>(class_scores)
    classes = Cast<to = 1>(class_ids)
    table = Concat<axis = 2>(boxes, scores, classes)
    count = Constant<value = int64[1] {12}>()
    best, indices = TopK<axis = 1>(scores, count)
    result_shape = Constant<value = int64[3] {1, 12, 6}>()
    row_indices = Expand(indices, result_shape)
    y = GatherElements<axis = 1>(table, row_indices)
}"""
IMAGES = np.random.default_rng(1).random((24, 1, 3, 32, 32), np.float32)


def make_detections(*rows, keypoints=None, masks=None):
    """Return detections whose `rows` are x0, y0, x1, y1, score and class."""

    class Detections(SimpleNamespace):
        def __len__(self):
            return len(rows)

    table = np.reshape(rows, (-1, 6)).astype(np.float32)
    fields = {"boxes": table[:, :4], "scores": table[:, 4], "class_ids": table[:, 5]}
    return Detections(**fields, keypoints=keypoints, masks=masks)


@pytest.mark.parametrize(
    ("candidates", "error"),
    [
        ([(50, 50, 60, 60, 0.9, 1), (0, 0, 10, 10, 0.8, 1)], 0),
        ([(0, 0, 10, 10, 0.6, 1)], 0.25),
        ([(0, 0, 10, 9, 1.0, 1), (0, 0, 10, 10, 0.1, 1)], 1 - 0.9 * 0.8),
        ([(0, 0, 10, 10, 0.8, 2)], 1),
        ([(0, 0, 10, 4, 0.8, 1)], 1),
        ([], 1),
    ],
)
def test_match_detections_measures_score_box_and_class(candidates, error):
    matches = match_detections(
        make_detections((0, 0, 10, 10, 0.8, 1)), make_detections(*candidates)
    )
    assert matches.errors.tolist() == pytest.approx([error])


def test_match_detections_measures_masks_and_keypoints():
    row, mask, points = (0, 0, 10, 10, 0.8, 1), np.ones((1, 2, 2), bool), np.zeros((1, 2, 3))
    masked = (make_detections(row, masks=x) for x in (mask, mask & np.eye(2, dtype=bool)))
    assert match_detections(*masked).errors == pytest.approx(0.25)
    posed = (make_detections(row, keypoints=x) for x in (points, points + [[[0], [9]]]))  # noqa: RUF005
    assert match_detections(*posed).errors == pytest.approx(0.25)


def convert_detector(directory, name, score_bias=-1, **options):
    generator = np.random.default_rng(0)
    first = generator.normal(0, 0.25, (16, 3, 8, 8))
    corners = np.indices((4, 4)).reshape(2, 16).T[:, ::-1] * 8
    constants = {
        "first": first - first.mean((1, 2, 3), keepdims=True),
        "second": generator.normal(0, 0.3, (6, 16, 1, 1)),
        "bias": np.array([0, 0, 0, 0, score_bias, score_bias]),
        "anchors": np.hstack([corners, corners + 8]),
    }
    model = onnx.parser.parse_model(HEADER + BODY)
    for key, array in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype(np.float32), key))
    onnx.save(model, directory / "model.onnx")
    options |= {"head": "yolo-end-to-end", "mean": 0, "std": 1, "check": False}
    return convert(directory / "model.onnx", directory / name, **options).quantization


def test_detector_budget_ignores_order_of_rows(tmp_path):
    convert_detector(tmp_path, "float.lite")
    result = convert_detector(tmp_path, "int8.lite", quantize="int8", calibration=IMAGES)
    assert result.check.detections.fraction > 0.94
    assert not any(layer.fallback_reason for layer in result.layers)
    assert any("detections: 9" in line for line in result.format_lines())
    expected, actual = (lite.load(tmp_path / f"{x}.lite", "numpy") for x in ("float", "int8"))
    assert max(abs(expected.run(x)[0] - actual.run(x)[0]).max() for x in IMAGES) > 4
    image = np.random.default_rng(2).integers(0, 256, (32, 32, 3), np.uint8)
    scores = [ObjectDetector(x, 0).detect(image).scores for x in (expected, actual)]
    np.testing.assert_allclose(*scores, atol=0.02)


def test_detector_budget_rejects_unreachable_agreement(tmp_path):
    with pytest.raises(lite.UnsupportedError, match=r"detections: 9.*% agreement"):
        convert_detector(
            tmp_path, "m.lite", quantize="int8", calibration=IMAGES, min_agreement=0.9999
        )


@pytest.mark.parametrize("options", [{"score_bias": -9}, {"min_snr": 10}])
def test_detector_budget_uses_snr_if_requested_or_nothing_is_detected(tmp_path, options):
    result = convert_detector(tmp_path, "m.lite", quantize="fp16", calibration=IMAGES, **options)
    assert result.check.detections is None
    assert result.check.snr


def test_weight_quantization_without_calibration_compiles_nothing(tmp_path, monkeypatch):
    monkeypatch.delattr("lite_converter.quantize.driver.create_predictor")
    assert convert_detector(tmp_path, "m.lite", quantize="fp16").seconds is None
