"""Corpus models on the CPU target."""

import numpy as np
import onnx
import pytest
from PIL import Image, ImageDraw

import lite
from benchmarks.corpus import SUITES
from lite.format import read_model
from lite.inputs.random_inputs import generate_sample_inputs
from lite_targets.cpu import CpuTarget
from lite_targets.cpu.compiler import find_unsupported_node
from support.harness.cpus import list_native_cpus
from support.harness.requirements import require_corpus
from support.models.onnx_models import assert_identical, make_random_array, run_onnx_runtime


@pytest.mark.parametrize("name", [*SUITES["int8"], *SUITES["float"]])
def test_suite_model_compiles_without_fallback(name, converted):
    assert {node.target for node in lite.load(converted(name)).placement} == {"cpu"}


@pytest.mark.parametrize("directory", ["onnx", "tflite", "paddle"])
def test_every_corpus_model_has_native_rules(directory, converted):
    paths = [path for path in require_corpus(directory).iterdir() if path.suffix != ".npz"]
    assert paths
    for path in paths:
        options = {"input_shape": {"x": "?,3,48,192"}} if path.name == "ppocr_v2_cls" else {}
        graph = read_model(converted(f"{directory}/{path.name}", **options))
        assert find_unsupported_node(graph) is None, path.name


@pytest.mark.parametrize("name", SUITES["int8"])
def test_int8_model_matches_numpy_on_every_isa(name, converted):
    reference = lite.load(converted(name), "numpy")
    inputs = generate_sample_inputs(reference.inputs)
    expected = reference.run(inputs)
    for cpu in {"host", "portable", "x86-64-v3"} & set(list_native_cpus()):
        assert_identical(lite.load(converted(name), CpuTarget(cpu)).run(inputs), expected)


def test_int8_mobilenet_arena_is_below_1_mb(converted):
    assert lite.load(converted("onnx/mobilenet_v2_int8.onnx")).arena_bytes < 1_000_000


def test_compiled_model_accepts_dynamic_image_sizes(converted, tmp_path):
    name = "onnx/ppocrv4_det.onnx"
    lite.load(converted(name)).executable.save(tmp_path / "det.litex")
    predictor = lite.load_compiled(tmp_path / "det.litex", threads=2)
    assert {node.target for node in predictor.placement} == {"cpu"}
    source = onnx.load(require_corpus(name))
    image = np.asarray(render_text_image(), np.float32) / 127.5 - 1
    for rows, columns in np.ndindex(4, 5):
        x = np.tile(image[: 32 + 32 * rows, : 32 + 64 * columns], (1, 3, 1, 1))
        (result,), (expected,) = predictor.run(x), run_onnx_runtime(source, {"x": x})
        np.testing.assert_allclose(result, expected, rtol=0, atol=1e-4, strict=True)
    assert expected.max() > 0.9
    with pytest.raises(lite.InputError, match="cannot run with"):
        predictor.run(make_random_array((1, 3, 40, 64)))


def render_text_image():
    image = Image.new("L", (320, 128), 255)
    ImageDraw.Draw(image).text((4, 4), "Run it on\nthe board, 2048", 0, font_size=28)
    return image
