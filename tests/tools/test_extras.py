"""Each feature works with only its own extra, and without that names it in one line."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from PIL import Image

from lite_converter import convert
from support.harness.boards import ENVIRONMENT
from support.models.checkpoints import save_directory
from support.models.color_detector import draw_squares, make_color_detector
from support.models.onnx_models import make_onnx_model, make_onnx_node

PACKAGES = {
    "jit": ["llvmlite", "elftools", "tqdm"],
    "images": ["PIL"],
    "text": ["tokenizers", "jinja2"],
    "audio": ["tokenizers", "jinja2", "soundfile", "soxr"],
    "eval": ["PIL", "pycocotools", "yaml", "tqdm"],
    "board": ["serial", "cobs", "tqdm"],
    "convert": ["onnx", "tflite", "safetensors", "ml_dtypes", "gguf", "rich"],
}
COMMAND_SCRIPT = "import lite_tools.__main__"
TASK_SCRIPT = """
import numpy, lite
from lite.tasks import ImageClassifier, ObjectDetector
image = numpy.load("image.npy")
print(*ObjectDetector(lite.load("detector.lite")).detect(image).labels)
print(ImageClassifier(lite.load("classifier.lite")).classify(image[:, 64:]).class_ids[0])
"""


@pytest.fixture(scope="module")
def run_python(tmp_path_factory):
    """A function that runs a script which can import only the packages of one extra, or none."""
    directory = tmp_path_factory.mktemp("extras")
    pool = make_onnx_node("ReduceMean", "x", axes=[2, 3], keepdims=0)
    classifier = make_onnx_model([pool], {"x": (1, 3, 8, 8)})
    for name, model in (("detector", make_color_detector()), ("classifier", classifier)):
        onnx.save(model, directory / "model.onnx")
        convert(directory / "model.onnx", directory / f"{name}.lite", mean=0, std=1, check=False)
    convert(save_directory(directory / "llama"), directory / "llama.lite")
    np.save(directory / "image.npy", image := draw_squares()[0])
    (directory / "data").mkdir()
    Image.fromarray(image).save(directory / "data/a.png")
    (directory / "data/a.txt").write_text("0 0.125 0.25 0.25 0.5")

    def run_script(extra, script, *argv):
        blocked = {x for names in PACKAGES.values() for x in names} - {*PACKAGES.get(extra, ())}
        script = f"import sys; sys.modules.update(dict.fromkeys({blocked}))\n{script}"
        command = [sys.executable, "-c", script, *argv]
        return subprocess.run(
            command, cwd=directory, env=ENVIRONMENT, capture_output=True, text=True
        )

    return run_script


def test_image_tasks_run_on_arrays_in_base_install(run_python):
    process = run_python(None, TASK_SCRIPT)
    assert process.stdout.split() == ["red", "blue", "2"], process.stderr


@pytest.mark.parametrize(
    ("extra", "command"),
    [
        ("images", "run detector.lite data/a.png --draw drawn.png"),
        ("eval", "eval detector.lite data"),
        ("text", "generate llama.lite hello --max-token-count 1"),
        ("audio", "transcribe llama.lite note.wav"),
    ],
)
def test_command_requires_only_its_extra(run_python, extra, command):
    argv = [*command.split(), "--target", "numpy"]
    (line,) = run_python(None, COMMAND_SCRIPT, *argv).stderr.splitlines()
    assert line.startswith("error: ") and f'pip install ".[{extra}]"' in line
    process = run_python(extra, COMMAND_SCRIPT, *argv)
    assert process.returncode == 0 or "not a speech recognition model" in process.stderr
