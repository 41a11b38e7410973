"""`ObjectDetector`: each head, with decoding in NumPy and in the converted model."""

from types import SimpleNamespace

import cv2
import numpy as np
import onnx
import pytest
from PIL import Image

import lite
from lite.inputs.geometry import Region
from lite.tasks import Frame, ObjectDetector
from lite.tasks.detection import Detections
from lite_converter import convert
from lite_tools.board.case import VerificationCase
from lite_tools.cli import main
from lite_tools.drawing import draw_detections
from support.harness.requirements import require_corpus
from support.models.color_detector import draw_squares, make_color_detector
from support.models.onnx_models import make_onnx_model, make_onnx_node
from support.models.quantizer_models import convert_and_load, convert_onnx

IMAGE = np.zeros((64, 128, 3), np.uint8)
"""Letterboxed to 32x32, it has a scale of 1/4 and 8 rows above it."""
OPTIONS = {"mean": 0, "std": 1, "resize": "letterbox"}


def make_stub_predictor(outputs, side=32, **metadata):
    """Return a predictor-like object that returns the arrays in the dictionary `outputs`."""
    arrays = [np.float32(x) for x in outputs.values()]
    return SimpleNamespace(
        inputs=[lite.TensorSpec("x", np.dtype(np.float32), (1, 3, side, side))],
        outputs=[
            lite.TensorSpec(name, x.dtype, x.shape) for name, x in zip(outputs, arrays, strict=True)
        ],
        metadata=metadata,
        run=lambda _: arrays,
        target="numpy",
    )


def make_constant_model(outputs):
    """Return an ONNX model that adds the first input value, 0 for black, to each of `outputs`."""
    nodes = [make_onnx_node("ReduceMin", "x", "zero", keepdims=0)]
    nodes += [make_onnx_node("Add", f"{name}.data zero", name) for name in outputs]
    weights = {f"{name}.data": np.float32(x) for name, x in outputs.items()}
    return make_onnx_model(nodes, {"x": (1, 3, 32, 32)}, list(outputs), weights)


def compute_logit(probability):
    return np.log(probability / (1 - probability))


# Each head encodes the box (8, 12, 16, 20) of class 1 with score 0.8, and a box with score 0.1.
CENTERS, CORNERS = (
    np.array([[4, 12, 2, 2], [12, 16, 8, 8]]),
    np.array([[3, 11, 5, 13], [8, 12, 16, 20]]),
)
CLASS_SCORES, BEST = np.array([[0.1, 0.05, 0.05], [0.1, 0.8, 0.05]]), np.array([[0.1, 0], [0.8, 1]])
HEAD_OUTPUTS = {
    "yolo": {"y": [np.hstack([CENTERS, CLASS_SCORES]).T]},
    "yolo-end-to-end": {"y": [np.hstack([CORNERS, BEST])]},
    "yolo-top-k": {"y": [np.hstack([CENTERS, BEST])[[0, 1, 1]]]},
    "yolov5": {"y": [np.hstack([CENTERS, [[0.9], [0.9]], CLASS_SCORES / 0.9])]},
    "rtdetr": {"y": [np.hstack([CENTERS / 32, BEST])]},
    "rtdetr-scores": {"y": [np.hstack([CENTERS / 32, CLASS_SCORES])]},
    "detr": {
        "logits": [np.log(np.hstack([CLASS_SCORES, [[0.8], [0.05]]]))],
        "pred_boxes": [CENTERS / 32],
    },
    "detr-sigmoid": {"dets": [CENTERS / 32], "labels": [compute_logit(CLASS_SCORES)]},
    "ssd": {"a": [CORNERS[:, [1, 0, 3, 2]] / 32], "b": [BEST[:, 1]], "c": [BEST[:, 0]], "d": [2]},
    "boxes": {"labels": BEST[:, 1], "boxes": CORNERS, "scores": BEST[:, 0]},
}


def assert_single_detection(result):
    np.testing.assert_allclose(result.boxes, [[32, 16, 64, 48]], atol=1e-4)
    np.testing.assert_allclose(result.scores, [0.8], atol=1e-6)
    assert result.class_ids.tolist() == [1]


@pytest.mark.parametrize("head", HEAD_OUTPUTS)
def test_detector_decodes_head_to_image_pixels(head, tmp_path):
    outputs = HEAD_OUTPUTS[head]
    detector = ObjectDetector(make_stub_predictor(outputs), head=head, labels=[*"abc"], **OPTIONS)
    assert_single_detection(result := detector.detect(IMAGE))
    assert (result.labels, result.masks, result.keypoints) == (["b"], None, None)
    options = {"head": head, "postprocess": True, "pixel_input": "rgb", **OPTIONS}
    target = "cpu" if head in ("yolo", "detr-sigmoid") else "numpy"
    predictor = convert_and_load(make_constant_model(outputs), tmp_path, target, **options)
    assert {node.target for node in predictor.placement} == {target}
    assert_single_detection(ObjectDetector(predictor).detect(IMAGE))
    assert len(ObjectDetector(predictor, 0.9).detect(IMAGE)) == 0
    assert len(ObjectDetector(predictor, 0.01, max_detection_count=2).detect(IMAGE)) == 2


def test_detector_finds_labels_by_type_if_names_are_swapped():
    predictor = make_stub_predictor(HEAD_OUTPUTS["boxes"])
    arrays = [np.int64(BEST[:, 1]), np.float32(CORNERS), np.float32(BEST[:, 0])]
    predictor.run = lambda _: arrays
    predictor.outputs = [
        lite.TensorSpec(name, x.dtype, x.shape)
        for name, x in zip(("scores", "boxes", "labels"), arrays, strict=True)
    ]
    assert_single_detection(ObjectDetector(predictor, **OPTIONS).detect(IMAGE))


def test_detector_scales_normalized_boxes():
    predictor = make_stub_predictor({"y": [np.hstack([CENTERS / 32, CLASS_SCORES]).T]})
    detector = ObjectDetector(predictor, head="yolo", normalized_boxes=True, **OPTIONS)
    assert_single_detection(detector.detect(IMAGE))


@pytest.mark.parametrize(("seed", "class_count"), [(0, 1), (1, 3), (2, 80), (3, 1203)])
def test_detector_suppression_matches_opencv(seed, class_count):
    rng, count = np.random.default_rng(seed), 200
    table = np.zeros((4 + class_count, count), np.float32)
    table[:4] = np.vstack([rng.uniform(280, 360, (2, count)), rng.uniform(40, 120, (2, count))])
    class_ids = class_count - 1 - rng.integers(0, min(class_count, 20), count)
    table[4 + class_ids, np.arange(count)] = scores = np.float32(rng.permutation(count) / count)
    predictor = make_stub_predictor({"y": [table]}, side=640)
    result = ObjectDetector(predictor, 0.2, 0.45, head="yolo", mean=0).detect(IMAGE)
    boxes = np.vstack([table[:2] - table[2:4] / 2, table[2:4]]).T
    expected = cv2.dnn.NMSBoxesBatched(boxes.tolist(), scores, class_ids, 0.2, 0.45)
    assert 1 < len(result) < 159
    assert result.scores.tolist() == scores[expected].tolist()
    assert result.class_ids.tolist() == class_ids[expected].tolist()


@pytest.mark.parametrize("is_postprocessed", [False, True])
def test_detector_maps_masks_and_keypoints(is_postprocessed, tmp_path):
    extras = [[0, 0, 0, 0, 0], [10, 14, 0.75, 1, -1]]
    prototypes = np.zeros((1, 2, 8, 8))
    prototypes[0, 0, :, :3] = prototypes[0, 1, :, 3:] = 1  # The mask is x < 12 in the input.
    model = make_constant_model(
        {"y": [np.hstack([CENTERS, CLASS_SCORES, extras]).T], "p": prototypes}
    )
    onnx.helper.set_model_props(
        model, {"author": "Ultralytics", "task": "pose", "kpt_shape": "[1, 3]"}
    )
    options = {"postprocess": True, "pixel_input": "bgr"} if is_postprocessed else {}
    result = ObjectDetector(convert_and_load(model, tmp_path, "numpy", **options)).detect(IMAGE)
    assert_single_detection(result)
    assert result.keypoints.tolist() == [[[40, 24, 0.75]]]
    expected_masks = np.zeros((1, 64, 128), bool)
    expected_masks[0, 16:48, 32:48] = True
    np.testing.assert_array_equal(result.masks, expected_masks)
    x, y, window = result.compute_box_mask(0)
    np.testing.assert_array_equal(window, expected_masks[0, y:48, x:64])


@pytest.mark.parametrize("pixel_input", [None, "rgb", "bgra", "nv12", "yuv420", "yuyv"])
@pytest.mark.parametrize("postprocess", [False, True])
def test_detector_accepts_rgb_for_any_pixel_input(pixel_input, postprocess, tmp_path):
    options = {"pixel_input": pixel_input, "postprocess": postprocess, "resize": "letterbox"}
    detector = ObjectDetector(convert_and_load(make_color_detector(), tmp_path, "numpy", **options))
    image, boxes = draw_squares()
    for source in (image, Frame(image[..., ::-1], "bgr")):
        result = detector.detect(source)
        assert (result.boxes.tolist(), result.labels) == (boxes, ["red", "blue"])
    assert detector.detect(image[:63, :127]).boxes.max(0)[3] == 63


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--head"),
        ({"head": "ssd"}, "must be boxes, classes, scores and count"),
        ({"head": "postprocessed"}, "must be those of --postprocess"),
        ({"head": "other"}, "head must be one of yolo,"),
        ({"head": "yolo", "score_threshold": 25}, r"score_threshold must be in \[0, 1\], got 25"),
        ({"head": "yolo", "iou_threshold": np.nan}, "iou_threshold must be in"),
        ({"head": "yolo", "max_detection_count": 0}, "max_detection_count must be an integer"),
        ({"head": "yolo", "resize": "fit"}, "resize must be one of"),
        ({"head": "yolo", "keypoint_shape": (17, 3)}, "outputs of a yolo head"),
        ({"head": "yolo"}, "--mean and --std"),
    ],
)
def test_detector_rejects_missing_or_invalid_option(options, message):
    with pytest.raises(lite.LiteError, match=message):
        ObjectDetector(make_stub_predictor(HEAD_OUTPUTS["yolo"]), **options).detect(IMAGE)


@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        ({"task": "obb"}, {"postprocess": True}, "oriented boxes"),
        ({"task": "classify"}, {"postprocess": True}, "requires a detector or a segmenter"),
        ({"author": "other"}, {"postprocess": True}, "--head"),
        ({}, {"head": "detr"}, "outputs of a detr head"),
        ({}, {"row_stride": True}, "--row-stride requires --pixel-input"),
        ({}, {"pixel_input": "rgb", "color_space": "jpeg"}, "requires a YUV format"),
        ({}, {"pixel_input": "rgb", "letterbox": 0, "resize": "crop"}, "--resize must be"),
    ],
)
def test_convert_rejects_inapplicable_image_option(fields, options, message, tmp_path):
    with pytest.raises(lite.LiteError, match=message):
        convert_onnx(make_color_detector(**fields), tmp_path, **options)
    assert not (tmp_path / "model.lite").exists()


def test_pixel_input_without_postprocess_stretches(tmp_path):
    predictor = convert_and_load(make_color_detector(), tmp_path, "numpy", pixel_input="rgb")
    assert ObjectDetector(predictor).detect(draw_squares()[0]).boxes[0].tolist() == [0, 0, 32, 16]


@pytest.mark.parametrize(
    "options", [{}, {"pixel_input": "nv12", "row_stride": True, "postprocess": True}]
)
def test_run_command_prints_and_draws_detections(options, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    convert_onnx(make_color_detector(names="{0: 'r\\x1bd', 1: 'g', 2: 'b'}"), tmp_path, **options)
    Image.fromarray(draw_squares()[0]).save("in.png")
    command = ["run", "model.lite", "in.png", "--target=numpy"]
    assert main([*command, "--draw", "out.png", "-o", "out.npz"]) == 0
    title, _, *rows = capsys.readouterr().out.splitlines()
    assert (title, rows[0].split()[2:]) == (
        "detections: 2",
        ["0.0", "0.0", "32.0", "32.0", "r\\x1bd"],
    )
    assert np.asarray(Image.open("out.png"))[40:60, 64, 1].all()
    if options:
        assert np.load("out.npz")["class_ids"].tolist() == [0, 2]
    else:  # As for any model, the saved outputs are those of the stretched image.
        assert np.load("out.npz")["output0"][0, 4, 0] > 0.5
    assert main([*command, "--score-threshold", "0.99"]) == 0
    assert capsys.readouterr().out == "detections: 0\n"
    for path, message in (("in.png", "in.png"), ("out.txt", "--draw must end in")):
        assert main([*command, "--draw", path]) == 1
        assert message in capsys.readouterr().err


def test_detector_decodes_top_k_export_like_raw_export(converted):
    path = require_corpus("coco/images/evaluation/000000000113.jpg")
    raw, top_k = (
        ObjectDetector(lite.load(converted(f"onnx/{name}.onnx"), "numpy")).detect(path)
        for name in ("yolov8n", "yolov8n_topk")
    )
    assert "person" in raw.labels and top_k.labels == raw.labels
    np.testing.assert_allclose(top_k.boxes, raw.boxes, atol=1e-3)


def test_detector_rejects_auxiliary_input_before_image():
    predictor = make_stub_predictor({"logits": np.zeros((1, 5, 3)), "boxes": np.zeros((1, 5, 4))})
    predictor.inputs.insert(0, lite.TensorSpec("pixel_mask", np.dtype(np.int64), (1, 32, 32)))
    with pytest.raises(lite.InputError, match="as --inputs"):
        ObjectDetector(predictor, head="detr", **OPTIONS)


@pytest.mark.parametrize("seed", range(8))
def test_masks_equal_bilinear_resize_within_boxes(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(5, 400, 2).tolist()
    region, logits = (
        Region(size, (32, 32), (0, 0), (32, 32)),
        np.float32(rng.normal(size=(4, 8, 8))),
    )
    corners = np.sort(rng.integers(0, np.add(size[::-1], 1), (4, 2, 2)), 1)
    corners[0], corners[1, 1] = [(0, 0), size[::-1]], corners[1, 0]
    boxes, zeros = corners.reshape(4, 4), np.zeros(4, np.int32)
    result = Detections(np.float32(boxes), zeros, zeros, ["a"] * 4, None, logits, region)
    resized = region.make_inverse_resize((8, 8), (0, 0), size, True).compute(logits[..., None])
    expected = np.zeros((4, *size), bool)
    for index, (x0, y0, x1, y1) in enumerate(boxes):
        expected[index, y0:y1, x0:x1] = resized[index, y0:y1, x0:x1, 0] > 0
    np.testing.assert_array_equal(result.masks, expected)
    draw_detections(image := Image.new("RGB", size[::-1]), result)
    assert np.asarray(image).any(2)[expected.any(0)].mean() > 0.5


@pytest.mark.parametrize("pixel_input", [None, "rgb"])
def test_calibration_accepts_images_of_any_size_beside_pixel_mask(pixel_input, tmp_path):
    model = make_color_detector(author="unknown")
    mask = onnx.helper.make_tensor_value_info("pixel_mask", onnx.TensorProto.INT64, (1, 32, 32))
    model.graph.input.append(mask)
    rng = np.random.default_rng(0)
    (images := tmp_path / "images").mkdir()
    for side in (40, 50, 60):  # Each has all 256 levels, as most photographs do.
        pixels = rng.integers(256, size=(side, side, 3), dtype="u1")
        pixels[: side // 2, : side // 2] = (255, 0, 0)
        Image.fromarray(pixels).save(images / f"{side}.png")
    onnx.save(model, tmp_path / "m.onnx")
    options = {"quantize": "int8", "calibration": images, "check": False}
    convert(
        tmp_path / "m.onnx",
        tmp_path / "m.lite",
        head="yolo",
        mean=0,
        pixel_input=pixel_input,
        **options,
    )
    image = draw_squares()[0][:, :64]
    assert ObjectDetector(lite.load(tmp_path / "m.lite", "numpy")).detect(image).class_ids[0] == 0


@pytest.mark.parametrize(
    ("options", "expected_shape"),
    [
        ({"pixel_input": "bgr"}, (480, 640, 3)),
        ({"pixel_input": "nv12"}, (720, 640)),
        ({"pixel_input": "yuyv", "row_stride": True}, (480, 1280)),
    ],
)
def test_random_frames_have_vga_size(options, expected_shape, tmp_path):
    onnx.save(make_color_detector(), tmp_path / "m.onnx")
    convert(
        tmp_path / "m.onnx", path := tmp_path / "m.lite", postprocess=True, check=False, **options
    )
    (inputs,) = VerificationCase.from_model(path, False, None, None, None, None).steps
    assert inputs[0].shape == expected_shape
    assert main(["bench", str(path), "--target", "numpy", "--seconds", "0"]) == 0
