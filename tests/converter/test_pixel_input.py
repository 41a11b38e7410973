"""Models converted with `--pixel-input`."""

import numpy as np
import pytest
from PIL import Image

import lite
from lite_tools.cli import main
from support.harness.requirements import require_corpus
from support.models.onnx_models import (
    assert_close,
    load_onnx,
    make_onnx_model,
    make_onnx_node,
    make_small_cnn,
)
from support.models.quantizer_models import compute_snr, convert_and_load, convert_onnx, make_mlp

MEAN, STD = (0.2, 0.4, 0.6), (0.5, 0.25, 2.0)


def make_frame(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def resize_frame(pixels, height, width):
    """Return `pixels` as NCHW, resized to `height` by `width` by ONNX Runtime."""
    import onnxruntime

    x = np.float32(pixels.transpose(2, 0, 1)[None])
    weights = {"sizes": np.array([1, 3, height, width])}
    model = make_onnx_model(
        [make_onnx_node("Resize", "x _ _ sizes", mode="linear")], {"x": x}, weights=weights
    )
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0]


def normalize_pixels(x):
    return np.float32((x / 255 - np.reshape(MEAN, (3, 1, 1))) / np.reshape(STD, (3, 1, 1)))


@pytest.mark.parametrize("order", ["rgb", "bgr"])
def test_pixel_input_accepts_any_frame_size_and_row_stride(order, target, tmp_path):
    model = make_small_cnn((1, 3, 8, 12))
    predictor = convert_and_load(model, tmp_path, target, pixel_input=order, mean=MEAN, std=STD)
    assert {placement.target for placement in predictor.placement} == {target}
    for pixels in (
        make_frame(8, 12),
        make_frame(1, 1),
        make_frame(5, 40),
        make_frame(48, 70)[:, :61],
    ):
        expected = load_onnx(model, "numpy").run(normalize_pixels(resize_frame(pixels, 8, 12)))
        assert_close(predictor.run(pixels if order == "rgb" else pixels[..., ::-1]), expected)


def test_letterbox_preserves_aspect_ratio(target, tmp_path):
    model = make_onnx_model([make_onnx_node("Identity", "x")], {"x": (1, 3, 8, 12)})
    predictor = convert_and_load(
        model, tmp_path, target, pixel_input="rgb", letterbox=51, mean=0, std=1
    )
    assert {placement.target for placement in predictor.placement} == {target}
    for size, rows, columns in (
        ((10, 40), (2, 5), (0, 12)),
        ((32, 16), (0, 8), (4, 8)),
        ((1, 99), (3, 4), (0, 12)),
    ):
        expected = np.full((1, 3, 8, 12), 51, np.float32)
        content = expected[..., slice(*rows), slice(*columns)]
        content[...] = resize_frame(make_frame(*size), *content.shape[2:])
        assert_close(predictor.run(make_frame(*size)), [expected / 255])


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_pixel_input_passes_pixels_to_8_bit_input(dtype, tmp_path):
    model = make_onnx_model([make_onnx_node("Identity", "x")], {"x": np.zeros((1, 5, 7, 3), dtype)})
    actual = convert_and_load(model, tmp_path, pixel_input="rgb").run(make_frame(5, 7))[0]
    np.testing.assert_array_equal(actual[0], make_frame(5, 7).astype(int) + np.iinfo(dtype).min)


def test_pixel_input_converts_to_luma_for_grayscale_model(tmp_path):
    model = make_onnx_model([make_onnx_node("Identity", "x")], {"x": (1, 1, 5, 7)})
    actual = convert_and_load(model, tmp_path, pixel_input="bgr", mean=0, std=1).run(
        make_frame(5, 7)[..., ::-1]
    )[0]
    assert np.abs(actual * 255 - Image.fromarray(make_frame(5, 7)).convert("L")).max() <= 0.51


def test_int8_calibration_uses_pixel_input_resize(tmp_path):
    (tmp_path / "images").mkdir()
    for seed in range(12):
        Image.fromarray(make_frame(9 + seed, 20, seed)).save(tmp_path / "images" / f"{seed}.png")
    options = {"pixel_input": "bgr", "letterbox": 114, "mean": MEAN, "std": STD}
    reference = convert_and_load(make_small_cnn(), tmp_path, "numpy", **options)
    quantized = convert_and_load(
        make_small_cnn(), tmp_path, quantize="int8", calibration=tmp_path / "images", **options
    )
    assert {placement.target for placement in quantized.placement} == {"cpu"}
    assert (
        compute_snr(quantized.run(make_frame(30, 31, 99)), reference.run(make_frame(30, 31, 99)))
        > 30
    )


def test_pixel_input_rejects_non_image_or_dynamic_input(tmp_path):
    for model, message in (
        (make_mlp(4, 4), "not an image"),
        (make_small_cnn((1, 3, "h", "w")), "--input-shape"),
    ):
        with pytest.raises(lite.InputError, match=message):
            convert_onnx(model, tmp_path, pixel_input="rgb")


def test_run_command_classifies_image_with_pixel_input(tmp_path, capsys):
    model = str(tmp_path / "model.lite")
    options = ["--mean=.485,.456,.406", "--std=.229,.224,.225", "--pixel-input=bgr"]
    options += [f"--labels={require_corpus('images/imagenet_labels.txt')}", "-o", model]
    assert main(["convert", str(require_corpus("onnx/mobilenet_v3_small.onnx")), *options]) == 0
    capsys.readouterr()
    assert main(["run", model, str(require_corpus("images/calibration/000.jpg"))]) == 0
    assert "tench" in capsys.readouterr().out.splitlines()[1]
