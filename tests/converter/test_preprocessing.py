"""Image preprocessing comes from the options or the model's metadata, never from a heuristic."""

import json
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import lite
from lite.format import read_model, serialize_model
from lite.inputs.images import load_image
from lite_converter import convert
from lite_tools.cli import main
from support.harness.litert import serialize_tflite
from support.harness.requirements import require_corpus
from support.models.onnx_models import make_onnx_model, make_onnx_node
from support.models.tflite_builder import TfliteBuilder

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
IMAGENET_MEAN, IMAGENET_STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
ULTRALYTICS_FIELDS = {"author": "Ultralytics", "stride": 32, "names": {0: "ant", 1: "it's a bee"}}
SSD = "tflite/support_ssd_mobilenet_v1_quant.tflite"


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """Run a `lite` command in a directory with `image.png` and `images/`; return its output."""
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PIXELS).save("image.png")
    Path("images").mkdir()
    for index in range(8):
        Image.fromarray(np.roll(PIXELS, index)).save(f"images/{index}.png")

    def invoke_command(command_line, expected_status=0):
        assert main(command_line.split()) == expected_status
        return "".join(capsys.readouterr())

    return invoke_command


def save_identity_model(dtype=np.float32, quantization=None, metadata=None):
    """Write `m.onnx`, which returns the real values of its input."""
    inputs = {"x": np.zeros((1, *PIXELS.shape), dtype)}
    if quantization:
        weights = {"s": np.float32(quantization[0]), "z": dtype(quantization[1])}
        model = make_onnx_model(
            [make_onnx_node("DequantizeLinear", "x s z")], inputs, weights=weights
        )
    else:
        model = make_onnx_model([make_onnx_node("Cast", "x", to=onnx.TensorProto.FLOAT)], inputs)
    onnx.helper.set_model_props(model, {key: str(x) for key, x in (metadata or {}).items()})
    onnx.save(model, "m.onnx")


def get_model_input(run_command, options):
    run_command(f"convert m.onnx -o m.lite --no-check {options}")
    run_command("run m.lite image.png -o y.npy")
    return np.load("y.npy")[0]


@pytest.mark.parametrize("frame_option", ["", "--pixel-input rgb", "--pixel-input bgr"])
@pytest.mark.parametrize(
    ("dtype", "quantization", "options", "expected"),
    [
        (
            np.float32,
            None,
            "--mean 0.485 0.456 0.406 --std 0.229, 0.224, 0.225",
            (PIXELS / 255 - IMAGENET_MEAN) / IMAGENET_STD,
        ),
        (
            np.float32,
            None,
            "--mean 123.675,116.28,103.53 --std 58.395,57.12,57.375",
            (PIXELS / 255 - IMAGENET_MEAN) / IMAGENET_STD,
        ),
        (np.float32, None, "--std 255", PIXELS / 255),
        (np.float32, None, "--mean 0 --std 1/255 --channel-order bgr", PIXELS[..., ::-1]),
        (np.float32, None, "--mean 1,2,3 --channel-order bgr", PIXELS[..., ::-1] - [1, 2, 3]),
        (np.int32, None, "--mean 0 --std 1/255", PIXELS),
        (np.uint8, None, "", PIXELS),
        (np.int8, None, "", PIXELS - 128.0),
        (np.uint8, None, "--mean 255 --std -1", 255 - PIXELS),
        (np.int8, (1 / 255, -128), "", PIXELS / 255),
        (np.uint8, (1 / 128, 128), "", PIXELS / 128 - 1),
        (np.int8, (3 / 255, -14), "--mean 0 --std 1", np.rint(PIXELS / 3) * 3 / 255),
    ],
)
def test_model_receives_normalized_image(
    run_command, dtype, quantization, options, expected, frame_option
):
    save_identity_model(dtype, quantization)
    actual = get_model_input(run_command, f"{options} {frame_option}")
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("dtype", "quantization"),
    [(np.float32, None), (np.float16, None), (np.int32, None), (np.int8, (0.018658, -14))],
)
def test_image_readers_reject_unknown_normalization(run_command, dtype, quantization):
    save_identity_model(dtype, quantization)
    run_command("convert m.onnx -o m.lite --no-check")
    commands = ["run m.lite image.png", "convert m.onnx -o new.lite --pixel-input rgb --no-check"]
    if dtype is np.float32:
        commands.append("convert m.onnx -o new.lite --quantize int8 --calibration images")
    for command in commands:
        assert "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225" in run_command(command, 1)
    assert not Path("new.lite").exists()
    assert "image files need --mean and --std" in run_command("inspect m.lite")


@pytest.mark.parametrize(
    ("dtype", "quantization"), [(np.uint8, None), (np.int32, None), (np.int8, (1, -128))]
)
def test_convert_rejects_normalization_that_input_cannot_represent(
    run_command, dtype, quantization
):
    save_identity_model(dtype, quantization)
    message = run_command("convert m.onnx -o m.lite --no-check --mean 0.5 --std 0.5", 1)
    assert "cannot represent" in message and "from -1 to 1" in message


def test_convert_and_inspect_print_preprocessing(run_command):
    save_identity_model()
    printed = run_command("convert --mean 127.5 m.onnx -o m.lite --std 127.5 --channel-order bgr")
    assert "0 to 255 scale" in printed
    for text in (printed, run_command("inspect m.lite")):
        assert "BGR, mean 0.5, std 0.5 (values from -1 to 1)" in text
    convert("m.onnx", "m.lite", mean=0.5, std=0.25, pixel_input="bgr", letterbox=9, check=False)
    assert json.loads(run_command("inspect m.lite --json"))["preprocessing"] == {
        "x": "BGR frames, letterboxed with level 9 to 5x7, RGB, mean 0.5, std 0.25 "
        "(values from -2 to 2)"
    }
    assert "--pixel-input" in run_command("run m.lite image.png --mean 0", 1)


def test_run_accepts_normalization_options(run_command):
    save_identity_model()
    run_command("convert m.onnx -o m.lite --no-check --mean 0.5 --std 0.25")
    run_command("run m.lite --mean 0.25 image.png -o y.npy")
    np.testing.assert_allclose(np.load("y.npy")[0], (PIXELS / 255 - 0.25) / 0.25, atol=1e-5)


def test_onnx_frontend_reads_ultralytics_metadata(run_command):
    save_identity_model(np.int8, (3 / 255, -14), ULTRALYTICS_FIELDS)
    np.testing.assert_allclose(get_model_input(run_command, ""), PIXELS / 255, atol=0.006)
    assert read_model("m.lite").metadata["labels"] == "ant\nit's a bee"


@pytest.mark.parametrize(
    ("name", "encode"), [("temp_meta.txt", str), ("metadata.json", json.dumps)]
)
def test_tflite_frontend_reads_ultralytics_metadata(run_command, name, encode):
    builder = TfliteBuilder()
    image = builder.add_input(np.zeros((1, *PIXELS.shape), np.float32))
    Path("m.tflite").write_bytes(
        serialize_tflite(builder.set_outputs(builder.add_op("RELU", image)).model)
    )
    with zipfile.ZipFile("m.tflite", "a") as archive:
        archive.writestr(name, encode(ULTRALYTICS_FIELDS))
    graph = convert("m.tflite", "m.lite", check=False).graph
    assert graph.metadata["labels"] == "ant\nit's a bee"
    run_command("run m.lite image.png -o y.npy")
    np.testing.assert_allclose(np.load("y.npy")[0], PIXELS / 255, atol=1e-6)


@pytest.mark.parametrize("names", ["", "{1: 'a'}", "[" * 10**5, "__import__('os')", "{[]: 1}"])
def test_onnx_frontend_ignores_malformed_class_names(run_command, names):
    save_identity_model(metadata={"author": "Ultralytics", "names": names})
    assert "labels" not in convert("m.onnx", "m.lite", check=False).graph.metadata


def test_mean_option_keeps_std_of_tflite_metadata(converted):
    graph = read_model(converted("tflite/mp_face_detection_short_range.tflite", mean=0.25))
    assert json.loads(graph.metadata["normalization"]) == {"mean": [0.25], "std": [0.5]}


def test_quantized_yolo_finds_labeled_classes(converted):
    predictor = lite.load(converted("tflite/yolov8n_int8.tflite"))
    assert (
        predictor.metadata["labels"].split("\n")
        == require_corpus("coco/names.txt").read_text().split("\n")[:80]
    )
    matches = []
    for label_path in sorted(require_corpus("coco/labels").rglob("*.txt"))[:8]:
        (image_path,) = require_corpus("coco/images").rglob(f"{label_path.stem}.jpg")
        (output,) = predictor.run(load_image(image_path, predictor.inputs[0], predictor.metadata))
        labeled_classes = {
            int(command_line.split()[0]) for command_line in label_path.read_text().splitlines()
        }
        scores = predictor.outputs[0].quantization.dequantize(output)[0, 4:].max(axis=1)
        matches += [index in labeled_classes for index in np.flatnonzero(scores > 0.6)]
    assert sum(matches) >= 7  # Of 10. Ignoring the input's scale gives 2.


@pytest.mark.parametrize("has_class_count", [True, False])
def test_run_omits_labels_that_do_not_match_ssd_class_count(run_command, has_class_count):
    message = "80 labels do not name its 90 classes"
    labels_path = require_corpus("coco/names.txt")
    command = f"convert {require_corpus(SSD)} -o m.lite --no-check --labels {labels_path}"
    assert message in run_command(command)
    if not has_class_count:
        del (graph := read_model("m.lite")).metadata["class_count"]
        Path("m.lite").write_bytes(serialize_model(graph))
    printed = run_command(f"run m.lite {require_corpus('images/face.jpg')} --target numpy")
    assert message in printed and "person" not in printed


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_run_rejects_tiff_without_defined_range(run_command, dtype):
    save_identity_model()
    run_command("convert m.onnx -o m.lite --no-check --mean 0 --std 1")
    Image.fromarray(PIXELS[..., 0].astype(dtype)).save("image.tif")
    assert "black and white levels are unknown" in run_command("run m.lite image.tif", 1)


@pytest.mark.parametrize("suffix", ["tif", "png", "pgm"])
def test_run_scales_16_bit_image(run_command, suffix):
    save_identity_model()
    run_command("convert m.onnx -o m.lite --no-check --mean 0 --std 1/255")
    Image.fromarray(PIXELS[..., 0].astype(np.int32 if suffix == "pgm" else np.uint16) * 257).save(
        f"deep.{suffix}"
    )
    run_command(f"run m.lite deep.{suffix} -o y.npy")
    np.testing.assert_allclose(np.load("y.npy")[0, ..., 1], PIXELS[..., 0], atol=1e-4)


def test_calibration_reports_skipped_files(run_command):
    save_identity_model()
    for name in ("a.heic", "b.HEIC", "notes.txt"):
        Path("images", name).touch()
    printed = run_command("convert m.onnx -o m.lite --quantize int8 --calibration images --std 1")
    assert "read 8 images, skipped 3 other files (2 .heic, 1 .txt)" in printed


@pytest.mark.parametrize(
    "images",
    [
        [Image.new("RGB", (4, 4))] * 2,
        [Image.new("RGB", (size, 4), "teal") for size in range(1, 9)],
        [Image.fromarray(PIXELS)] * 8,
    ],
)
def test_calibration_rejects_data_without_variation(run_command, images):
    save_identity_model()
    for index, image in enumerate(images):
        image.save(f"flat{index}.png")
    with pytest.raises(lite.InputError, match="no variation"):
        convert("m.onnx", "m.lite", quantize="int8", calibration=Path().glob("flat*"), std=1)


@pytest.mark.parametrize("option", ["output", "report"])
@pytest.mark.parametrize("container", [list, iter, lambda paths: "images"])
def test_convert_does_not_overwrite_calibration_image(run_command, container, option):
    save_identity_model()
    paths = sorted(Path("images").iterdir())
    contents, outputs = paths[3].read_bytes(), {"output": "m.lite", option: paths[3].resolve()}
    with pytest.raises(lite.InputError, match="would replace"):
        convert("m.onnx", quantize="int8", calibration=container(paths), std=1, **outputs)
    assert paths[3].read_bytes() == contents
