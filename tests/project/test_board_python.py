"""What runs on a board works on Debian 12's Python 3.11 and NumPy 1.24."""

import json
import os
import shlex
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import lite
from lite_converter import convert
from support.cases.golden import load_golden_files
from support.models.onnx_models import ROOT, SHAPES_ONNX, assert_close, assert_identical

OLDEST_REQUIREMENTS = [
    "numpy==1.24.*", "flatbuffers==23.1.4", "llvmlite==0.50.*", "pyelftools==0.31",
    "pillow==10.1.*", "pyserial==3.5", "cobs", "tqdm==4.60.*", "jinja2", "pyyaml", "pycocotools",
]  # fmt: skip
SOURCE_DIRECTORIES = [ROOT, ROOT / "targets", ROOT / "converter", ROOT / "tools"]

IMPORT_SCRIPT = """
import importlib, pkgutil, sys
for package in ("lite", "lite_targets", "lite_tools"):
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        if not module.name.endswith(("__main__", "commands.convert")):
            try:
                importlib.import_module(module.name)
            except ModuleNotFoundError as error:
                assert error.name in ("amaranth", "pyopencl", "pytest"), error
print(sys.version_info[:2], sys.modules["numpy"].__version__[:4], "lite_converter" in sys.modules)
"""

GOLDEN_SCRIPT = """
import pathlib, sys, numpy, lite
for path in pathlib.Path().glob("*.lite"):
    inputs = list(numpy.load(path.with_suffix(".npz")).values())
    numpy.savez(path.with_suffix(".out.npz"), *lite.load(path, sys.argv[1]).run(inputs))
"""


@pytest.fixture(scope="module")
def board_python(tmp_path_factory):
    """The path of a Python 3.11 that has the oldest supported release of each dependency."""
    directory, uv = tmp_path_factory.mktemp("python3.11"), [sys.executable, "-m", "uv", "-q"]
    subprocess.check_call([*uv, "venv", "--python", "3.11", directory], cwd=directory)
    subprocess.check_call([*uv, "pip", "install", "--python", directory, *OLDEST_REQUIREMENTS])
    site_packages = next(directory.glob("lib/*/site-packages"))
    (site_packages / "edgelite.pth").write_text("\n".join(map(str, SOURCE_DIRECTORIES)))
    return str(directory / "bin" / "python")


@pytest.fixture
def run_python(board_python, tmp_path):
    """Run the board's Python in `tmp_path`, check its exit status, and return its output."""

    def run_arguments(*arguments, status=0):
        environment = {name: x for name, x in os.environ.items() if name != "PYTHONPATH"}
        process = subprocess.run(
            [board_python, *arguments],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert process.returncode == status, process.stderr
        return process.stderr if status else process.stdout

    return run_arguments


def test_board_modules_import_without_converter(run_python):
    assert run_python("-c", IMPORT_SCRIPT) == "(3, 11) 1.24 False\n"


def test_convert_command_reports_python_version_in_one_line(run_python):
    message = run_python("-m", "lite_tools", "convert", SHAPES_ONNX, "-o", "m.lite", status=1)
    assert message.startswith("error: converting a model needs Python 3.14 or later")
    assert message.count("\n") == 1


def test_golden_files_match_desktop_results(run_python, target, tmp_path):
    files = load_golden_files()
    names = list(files) if target == "numpy" else ["residual_8bit", "softmax_8bit", "lstm", "if"]
    for name in names:
        (tmp_path / f"{name}.lite").write_bytes(files[name].contents)
        np.savez(tmp_path / f"{name}.npz", *files[name].inputs)
    run_python("-c", GOLDEN_SCRIPT, target)
    for name in names:
        actual = list(np.load(tmp_path / f"{name}.out.npz").values())
        if name in ("matmul_8bit", "normalize_8bit"):
            np.testing.assert_allclose(actual[0].astype(int), files[name].outputs[0], atol=1)
        else:
            compare = assert_identical if name.endswith("8bit") else assert_close
            compare(actual, files[name].outputs)


def test_commands_run_bench_inspect_and_serve(run_python, board_python, tmp_path):
    def run_command(line):
        return run_python("-m", "lite_tools", *shlex.split(line))

    convert(SHAPES_ONNX, tmp_path / "m.lite", mean=0, std=1, check=False)
    pixels = np.random.default_rng(0).integers(0, 256, (48, 48, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "image.png")
    run_command("run m.lite image.png -o y.npy")
    expected = lite.load(tmp_path / "m.lite", "numpy").run(pixels.transpose(2, 0, 1)[None] / 255)
    assert_close([np.load(tmp_path / "y.npy")], expected)
    assert json.loads(run_command("bench m.lite --seconds 0 --json"))["target"] == "cpu"
    assert "preprocessing" in run_command("inspect m.lite")
    agent = f"exec:{board_python} -m lite_tools agent --stdio --allow-compiled --cache cache"
    report = run_command(f"board verify m.lite --timeout 600 --json --port {shlex.quote(agent)}")
    assert json.loads(report)["passed"]
