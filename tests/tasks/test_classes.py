"""`ImageClassifier` and `ImageSegmenter`."""

import numpy as np
import pytest
from PIL import Image

import lite
from lite.tasks import ImageClassifier, ImageSegmenter
from lite_tools.cli import main
from support.harness.requirements import require_corpus
from support.models.color_detector import COLOR_NAMES, draw_squares, make_color_detector
from support.models.onnx_models import make_onnx_model, make_onnx_node
from support.models.quantizer_models import convert_and_load

NORMALIZATION = {"mean": 0, "std": 1}


def make_color_model(op, **attributes):
    return make_onnx_model([make_onnx_node(op, "x", **attributes)], {"x": (1, 3, 32, 32)})


@pytest.mark.parametrize(("resize", "expected"), [("stretch", "red"), ("crop", "blue")])
def test_classifier_ranks_classes_of_array_and_file(resize, expected, tmp_path):
    image = np.full((40, 120, 3), (255, 0, 0), np.uint8)
    image[:, 40:80] = (0, 0, 255)
    Image.fromarray(image).save(tmp_path / "image.png")
    predictor = convert_and_load(make_color_model("GlobalAveragePool"), tmp_path, "numpy")
    classifier = ImageClassifier(predictor, 2, labels=COLOR_NAMES, resize=resize, **NORMALIZATION)
    for source in (image, tmp_path / "image.png"):
        result = classifier.classify(source)
        assert (result.labels[0], result.class_ids[0]) == (expected, COLOR_NAMES.index(expected))
        assert len(result.scores) == 2 and result.scores[0] > 0.6 > result.scores[1]


def test_classifier_rejects_other_task_or_outputs(tmp_path):
    for model, message in (
        (make_color_detector(), "task must be"),
        (make_color_model("Relu"), "one vector"),
    ):
        with pytest.raises(lite.InputError, match=message):
            ImageClassifier(convert_and_load(model, tmp_path, "numpy"))


@pytest.mark.parametrize(
    "options", [{}, {"postprocess": True}, {"postprocess": True, "pixel_input": "bgr"}]
)
@pytest.mark.parametrize(
    "model",
    [
        make_color_model("AveragePool", kernel_shape=[2, 2], strides=[2, 2]),
        make_color_model("ArgMax", axis=1, keepdims=0),
    ],
)
def test_segmenter_returns_class_map_in_image_pixels(model, options, tmp_path):
    image = np.full((64, 128, 3), (0, 255, 0), np.uint8)
    image[16:, 48:] = (0, 0, 255)
    options = {"task": "semantic-segmentation", "resize": "letterbox", **NORMALIZATION, **options}
    result = ImageSegmenter(convert_and_load(model, tmp_path, "numpy", **options)).segment(image)
    assert result.class_map.shape == image.shape[:2] and result.class_map.dtype == np.int32
    assert (result.class_map == image.argmax(2)).mean() > 0.995


def test_run_command_prints_and_draws_class_map(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    convert_and_load(
        make_color_model("Relu"), tmp_path, "numpy", task="semantic-segmentation", mean=0
    )
    Image.fromarray(draw_squares()[0]).save("in.png")
    assert main(["run", "model.lite", "in.png", "--target=numpy", "--draw=out.png"]) == 0
    assert capsys.readouterr().out.split()[-3:-1] == ["[2]", "12.5%"]
    assert np.asarray(Image.open("out.png"))[-1, 0].any()


def test_segmenter_requires_threshold_for_single_score(converted):
    predictor = lite.load(
        converted("tflite/mp_selfie_segmentation.tflite", **NORMALIZATION), "numpy"
    )
    path = require_corpus("images/face.jpg")
    with pytest.raises(lite.MissingArgumentError, match="score_threshold"):
        ImageSegmenter(predictor).segment(path)
    class_map = ImageSegmenter(predictor, 0.5).segment(path).class_map
    assert class_map[0, 0] == 0 and 0.1 < class_map.mean() < 0.9
