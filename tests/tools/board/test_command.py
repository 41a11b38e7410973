"""The `lite board` command."""

import json
import shlex
import subprocess
import sys

import numpy as np
import pytest

import lite
from lite_targets.cpu.runtime import host
from support.harness.boards import (
    ENVIRONMENT,
    get_stdio_agent_command,
    negate_layer_channel,
    run_lite_command,
    write_vcgencmd,
)
from support.models.onnx_models import assert_identical, make_random_array


@pytest.fixture
def board_command(port, capsys):
    return lambda action, *argv: run_lite_command(capsys, "board", action, "--port", port, *argv)


def test_info_reports_cpu_name(board_command):
    assert json.loads(board_command("info", "--json")[1])["cpu"] == host.suggest_cpu_name()
    assert host.suggest_cpu_name() in board_command("info")[1]


def test_run_saves_and_prints_outputs(board_command, int8_model, tmp_path):
    np.save(tmp_path / "x.npy", x := make_random_array((1, 3, 48, 48)))
    argv = (int8_model, "--target", "numpy", tmp_path / "x.npy")
    expected = lite.load(int8_model, "numpy").run(x)
    assert "[1,4]" in board_command("run", *argv, "-o", tmp_path / "y.npz")[1]
    assert_identical([np.load(tmp_path / "y.npz")["scores"]], expected)
    report = json.loads(board_command("run", *argv, "--json")[1])
    assert (report["outputs"][0]["values"], report["uploaded_bytes"]) == (expected[0].tolist(), 0)


def test_bench_runs_over_subprocess_transport(capsys, float_model, tmp_path):
    port = "exec:" + shlex.join(get_stdio_agent_command(tmp_path / "a cache"))
    argv = ("board", "bench", "--port", port, float_model, "--target", "numpy", "--seconds", 0)
    _, stdout, stderr = run_lite_command(capsys, *argv)
    assert "peak memory" in stdout
    assert stderr.startswith("uploaded 7")
    report = json.loads(run_lite_command(capsys, *argv, "--json")[1])
    assert 0 < report["min_seconds"] <= report["median_seconds"] <= report["p90_seconds"]
    assert report["uploaded_bytes"] == 0


def test_reports_include_firmware_throttling(
    serial_link, start_agent, capsys, float_model, tmp_path
):
    start_agent(environment={**ENVIRONMENT, "PATH": str(tmp_path)})
    info = ("board", "info", "--port", serial_link.desktop)
    bench = ("board", "bench", *info[2:], float_model, "--target", "numpy", "--seconds", 0)
    assert "throttling: unknown" in run_lite_command(capsys, *info)[1]
    write_vcgencmd(tmp_path, 0, 1_500_000_000)
    assert "clock 1500 MHz, throttling: none" in run_lite_command(capsys, *info)[1]
    write_vcgencmd(tmp_path, 0x50005, 600_000_000)
    assert (
        "clock 600 MHz, throttling: under-voltage, throttled" in run_lite_command(capsys, *bench)[1]
    )


def test_verify_compiled_file_needs_reference(board_command, capsys, int8_model, tmp_path):
    program, other = tmp_path / "m.litex", tmp_path / "other.lite"
    other.write_bytes(negate_layer_channel(int8_model, 9)[0])
    run_lite_command(capsys, "compile", int8_model, "--for", host.suggest_cpu_name(), "-o", program)
    assert board_command("verify", program, "--compiled", "--reference", int8_model)[0] == 0
    status, stdout, _ = board_command("verify", program, "--compiled", "--reference", other)
    assert (status, "verify its .lite file" in stdout) == (1, True)
    assert "--reference" in board_command("verify", program, "--compiled")[2]
    assert "this is a .litex file" in board_command("verify", program)[2]


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["run"], "1 inputs"),
        (["verify", "--tolerance", "nan"], "tolerance"),
        (["verify", "--input-shape", "1,3,9"], "must be float32[1,3,48,48]"),
        (["bench", "--input-shape", "1,3,9"], "must be float32[1,3,48,48]"),
        (["verify", "--timeout", "0"], "timeout"),
        (["bench", "--baud", "0"], "baud rate"),
        (["bench", "--import", "no_such_module"], "PYTHONPATH"),
    ],
)
def test_invalid_options_fail_before_upload(board_command, float_model, argv, message):
    status, stdout, stderr = board_command(*argv, float_model)
    assert (status, stdout) == (1, "")
    assert stderr.startswith("error: ")
    assert message in stderr


@pytest.mark.parametrize("argv", [["agent", "--stdio"], ["board", "info", "--port", "x"]])
def test_missing_extra_prints_one_line_error(argv):
    script = "import sys; sys.modules['serial'] = None; import lite_tools.__main__"
    process = subprocess.run(
        [sys.executable, "-c", script, *argv], env=ENVIRONMENT, capture_output=True, text=True
    )
    assert process.stderr.startswith("error: ")
    assert 'pip install ".[board]"' in process.stderr
