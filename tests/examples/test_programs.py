"""The example programs, each run in a new process."""

import re
import subprocess
import sys

import pytest

from lite_converter import convert
from lite_tools.cli import main
from support.harness.arm import require_arm_python
from support.models.onnx_models import ROOT, SHAPES_ONNX

EXAMPLES = ROOT / "examples"


def run_example(name, *arguments):
    """Run the example script `name` with `arguments`, and return its standard output."""
    return subprocess.check_output([sys.executable, EXAMPLES / name, *arguments], text=True)


@pytest.fixture
def model_path(tmp_path):
    convert(SHAPES_ONNX, tmp_path / "shapes.lite")
    return tmp_path / "shapes.lite"


def test_demo_prints_prediction_size_and_latency():
    output = run_example("shapes/demo.py")
    assert re.search(r"scores: float32\[1,4\]\n.*triangle", output)
    assert re.search(r"wrote shapes\.lite: [\d.]+ kB", output)
    assert re.search(r"[\d.]+ .s a run", output)


def test_clone_per_thread_matches_serial_results(model_path):
    assert "the same as on one thread: True" in run_example("clone_per_thread.py", model_path)


def test_custom_operator_computes_soft_threshold():
    assert "[[-1.5, 0.0, 0.0, 2.5]]" in run_example("custom_operator.py")


def test_on_board_runs_on_32_bit_arm(model_path):
    compiled_path = str(model_path.with_suffix(".litex"))
    assert main(["compile", str(model_path), "--for", "raspberry-pi-4", "-o", compiled_path]) == 0
    command, environment = require_arm_python("cortex-a7")
    output = subprocess.check_output(
        [*command, EXAMPLES / "on_board.py", compiled_path], env=environment, text=True
    )
    assert "scores: float32[1,4]" in output
