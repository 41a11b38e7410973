"""Extracting the manual's examples, and creating small stubs of the files that they name."""

import re
import shlex
from pathlib import Path

import numpy as np
import soundfile
from PIL import Image

from lite.format import serialize_model
from lite.inputs.preprocessing import Normalization
from lite_converter.frontends.common.io_overrides import IoOverrides
from lite_converter.frontends.onnx import import_proto
from lite_converter.passes import optimize_graph
from support.harness.litert import serialize_tflite
from support.models import paddle_files, speech_models
from support.models.checkpoints import save_directory, save_gguf
from support.models.color_detector import make_color_detector
from support.models.language_models import make_decoder
from support.models.onnx_models import ROOT, make_onnx_model, make_onnx_node, make_random_array
from support.models.quantizer_models import convert_onnx
from support.models.tflite_builder import TfliteBuilder

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
X = make_random_array((1, 3, 3, 3))
"""An image whose shape is valid as NCHW and as NHWC."""

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def find_examples(page):
    """Yield the text of each Python block and the arguments of each `lite` command in `page`."""
    for language, text in _BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            yield text
        elif language in ("", "sh"):
            for line in re.findall(r"^(?:\$ |\S+/)?lite (.*)", text.replace("\\\n", ""), re.M):
                yield shlex.split(line, comments=True)


def find_anchors(page):
    """Return the link anchors of the headings in `page`."""
    headings = re.findall(r"^#+ (.*)", _BLOCK.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}


def make_classifier():
    inner = "/neck/Concat_output_0"
    nodes = [make_onnx_node("Conv", "image w", inner), make_onnx_node("GlobalMaxPool", inner)]
    return make_onnx_model(
        nodes, {"image": X.shape}, weights={"w": make_random_array((4, 3, 1, 1))}
    )


def _make_tflite_model():
    builder = TfliteBuilder()
    inner = builder.add_op("RELU", image := builder.add_input(X))
    builder[image].name, builder[inner].name = "image", "convert_scores"
    return serialize_tflite(builder.set_outputs(builder.add_op("LOGISTIC", inner)).model)


def create_stub_file(name, seed=0):
    """Create a file or directory of the type that the suffix of `name` implies, if any."""
    path = Path(name)
    if path.match("yolo*.onnx"):
        path.write_bytes(make_color_detector().SerializeToString())
    elif path.match("yolo*.lite"):
        convert_onnx(make_color_detector(), path.parent, path.stem)
    elif path.suffix == ".onnx":
        path.write_bytes(make_classifier().SerializeToString())
    elif path.suffix == ".tflite":
        path.write_bytes(_make_tflite_model())
    elif name.endswith(("_infer", "inference_model/")):
        paddle_files.save_model(path, [paddle_files.make_op("relu", "X=x")], {"x": X.shape})
    elif name == "SmolLM2-135M-Instruct/":
        save_directory(path)
    elif path.suffix == ".gguf":
        save_gguf(path, tensor_type="Q4_0")
    elif name == "smollm2.lite":
        path.write_bytes(serialize_model(make_decoder()))
    elif name == "whisper-tiny/":
        speech_models.save_whisper(path)
    elif path.suffix in (".wav", ".mp3"):
        soundfile.write(path, speech_models.make_modulated_noise(), speech_models.SAMPLE_RATE)
    elif path.suffix == ".lite":
        graph = optimize_graph(import_proto(make_classifier(), IoOverrides()))
        graph.metadata = Normalization().to_metadata()
        path.write_bytes(serialize_model(graph))
    elif path.suffix == ".npy":
        np.save(path, X)
    elif path.suffix == ".txt":
        path.write_text("ant\nbee\ncat\ndog\n")
    elif path.suffix in (".jpg", ".png"):
        Image.fromarray(np.random.default_rng(seed).integers(0, 256, (3, 3, 3), "u1")).save(path)
    elif name == "coco/":
        create_stub_file("coco/images/")
        (path / "labels").mkdir()
        (path / "labels" / "0.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    elif name.endswith("/"):
        path.mkdir(parents=True)
        for index in range(16):
            create_stub_file(f"{name}{index}.png", index)
