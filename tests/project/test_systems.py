"""The desktop commands on simulated macOS. `tests/wine` runs them on Windows."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import lite
from emulation.serial_link import SimulatedSerialLink, run_agent
from lite.format import read_model
from lite_targets.cpu.cross import compile_for_cpus
from support.harness.boards import ENVIRONMENT
from support.harness.waiting import HANG_TIMEOUT_SECONDS
from support.models.onnx_models import (
    ROOT,
    assert_identical,
    convert_to_bytes,
    make_random_array,
    make_small_cnn,
)

INPUT = make_random_array((1, 3, 8, 8))


@pytest.fixture
def foreign_cli(tmp_path, monkeypatch):
    """A function that runs `lite` on simulated macOS, and returns its output.

    Using the locale's default encoding is an error, since there it may not be UTF-8.
    """
    monkeypatch.chdir(tmp_path)
    Path("m.lite").write_bytes(convert_to_bytes(make_small_cnn()))
    np.save("x.npy", INPUT)
    encoding_flags = ["-X", "warn_default_encoding", "-W", "error::EncodingWarning"]
    script = ROOT / "tests/support/harness/foreign_system.py"
    command_prefix = [sys.executable, *encoding_flags, script]

    def run_cli(command_line, exit_code=0):
        process = subprocess.run(
            [*command_prefix, *command_line.split()], env=ENVIRONMENT, capture_output=True
        )
        output = (process.stdout + process.stderr).decode()
        assert (process.returncode, "Traceback" in output) == (exit_code, False), output
        return output

    return run_cli


def test_cli_converts_and_runs_with_numpy_target(foreign_cli):
    Path("m.onnx").write_bytes(make_small_cnn().SerializeToString())
    Path("labels.txt").write_text("Äpfel", "utf-8")
    Path("images").mkdir()
    for seed in range(4):
        pixels = make_random_array((8, 8, 3), seed).astype("i1").view("u1")
        Image.fromarray(pixels).save(f"images/{seed}.png")
    foreign_cli(
        "convert m.onnx -o q.lite --quantize int8 --calibration images --min-snr 1 "
        "--mean 0 --std 1 --labels labels.txt --report q.html"
    )
    assert "native code runs only on Linux" in foreign_cli("run q.lite x.npy -o y.npz")
    assert_identical([np.load("y.npz")["y"]], lite.load("q.lite", "numpy").run(INPUT))
    assert "not available: native code runs only on Linux" in foreign_cli("targets")


def test_cross_compile_matches_linux_output_and_run_is_rejected(foreign_cli):
    foreign_cli("compile m.lite --for raspberry-pi-4 -o m.litex")
    expected = compile_for_cpus(read_model("m.lite"), ["raspberry-pi-4"])
    assert Path("m.litex").read_bytes() == expected
    assert "only on Linux" in foreign_cli("run m.litex x.npy --compiled", exit_code=1)


def test_board_verify_succeeds_over_serial_link(foreign_cli, tmp_path):
    link = SimulatedSerialLink(tmp_path)
    with run_agent(link.board, "--allow-compiled", environment=ENVIRONMENT):
        options = f"--port {link.desktop} --timeout {HANG_TIMEOUT_SECONDS}"
        assert "(cpu target) agrees" in foreign_cli(f"board verify m.lite {options}")
    link.disconnect()
