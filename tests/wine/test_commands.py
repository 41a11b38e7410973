"""The `lite` command in a Windows Python, against this Linux Python."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import lite
from emulation.serial_link import SimulatedSerialLink, run_agent
from lite.format import read_model
from lite_targets.cpu import CpuTarget
from lite_targets.cpu.cross import compile_for_cpus
from support.harness.boards import ENVIRONMENT
from support.harness.waiting import HANG_TIMEOUT_SECONDS
from support.models.onnx_models import (
    assert_identical,
    convert_to_bytes,
    make_random_array,
    make_small_cnn,
)

INPUT = make_random_array((1, 3, 8, 8))


@pytest.fixture(autouse=True)
def model_files(tmp_path):
    (tmp_path / "m.lite").write_bytes(convert_to_bytes(make_small_cnn()))
    np.save(tmp_path / "x.npy", INPUT)


def test_targets_reports_same_processor_as_linux(windows_cli):
    output = windows_cli("targets")
    assert all(line in output for line in CpuTarget().describe().splitlines()), output


def test_converted_model_runs_natively(windows_cli):
    Path("m.onnx").write_bytes(make_small_cnn().SerializeToString())
    Path("labels.txt").write_text("Äpfel", "utf-8")
    Path("images").mkdir()
    for seed in range(4):
        pixels = make_random_array((8, 8, 3), seed).astype("i1").view("u1")
        Image.fromarray(pixels).save(f"images/{seed}.png")
    windows_cli(
        "convert m.onnx -o q.lite --quantize int8 --calibration images --min-snr 1 "
        "--mean 0 --std 1 --labels labels.txt --report q.html"
    )
    windows_cli("run q.lite x.npy --target cpu --threads 2 -o y.npz")
    assert_identical([np.load("y.npz")["y"]], lite.load("q.lite", "cpu").run(INPUT))
    assert "cpu" in windows_cli("bench q.lite --seconds 0 --profile")
    assert "on the cpu target" in windows_cli("inspect q.lite")


def test_compiled_file_is_the_same_on_both_systems(windows_cli):
    windows_cli("compile m.lite --for raspberry-pi-4,host -o m.litex")
    expected = compile_for_cpus(read_model("m.lite"), ["raspberry-pi-4", "host"])
    assert Path("m.litex").read_bytes() == expected
    windows_cli("run m.litex x.npy --compiled -o y.npz")
    assert_identical([np.load("y.npz")["y"]], lite.load_compiled(expected).run(INPUT))


def test_run_rejects_file_for_other_architecture(windows_cli):
    Path("m.litex").write_bytes(compile_for_cpus(read_model("m.lite"), ["cortex-a72"]))
    output = windows_cli("run m.litex x.npy --compiled", exit_code=1)
    assert "its cortex-a72 code is for aarch64, not x86_64" in output


def test_board_verify_succeeds_over_com_port(windows_cli, wine_directory, tmp_path):
    link, port = SimulatedSerialLink(tmp_path), wine_directory / "wine-prefix/dosdevices/com99"
    port.unlink(missing_ok=True)
    port.symlink_to(link.desktop.resolve())
    try:
        with run_agent(link.board, "--allow-compiled", environment=ENVIRONMENT):
            options = f"--port COM99 --timeout {HANG_TIMEOUT_SECONDS}"
            assert "(cpu target) agrees" in windows_cli(f"board verify m.lite {options}")
    finally:
        port.unlink(missing_ok=True)
        link.disconnect()
