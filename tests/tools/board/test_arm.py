"""Agents in emulated ARM Python, behind pseudo-terminals."""

import json

import pytest

from lite.format import serialize_model
from support.cases.float16 import make_layer_case
from support.harness.arm import require_arm_python
from support.harness.boards import negate_layer_channel, run_lite_command
from support.harness.requirements import require_long_suite


@pytest.mark.parametrize("core", ["cortex-a7", "cortex-a53"])
def test_verify_passes_and_finds_modified_layer_on_arm(
    core, serial_link, start_agent, capsys, int8_model, float_model, tmp_path
):
    def run_verify(*argv):
        _, report, _ = run_lite_command(
            capsys, "board", "verify", "--port", serial_link.desktop, "--json", *argv
        )
        return json.loads(report)

    python, environment = require_arm_python(core)
    start_agent("--allow-compiled", python=python, environment=environment)
    for model, target in [(int8_model, "cpu"), (int8_model, "numpy"), (float_model, "cpu")]:
        report = run_verify(model, "--target", target)
        assert (report["passed"], report["target"]) == (True, target)
        assert (report["outputs"][0]["allowed"] is None) == (model is int8_model)
    model, name = negate_layer_channel(int8_model, 4)
    (tmp_path / "altered.lite").write_bytes(model)
    report = run_verify(tmp_path / "altered.lite", "--reference", int8_model)
    assert (report["passed"], report["target"], report["layer"]["name"]) == (False, "cpu", name)


def test_verify_prints_compile_hint_without_llvm(serial_link, start_agent, capsys, float_model):
    python, environment = require_arm_python("cortex-a7")
    start_agent(python=python, environment=environment)
    status, stdout, stderr = run_lite_command(
        capsys, "board", "verify", "--port", serial_link.desktop, float_model
    )
    assert (status, "numpy target" in stdout) == (0, True)
    assert "start the agent with --allow-compiled" in stderr


def test_board_runs_float16_within_its_tolerance(serial_link, start_agent, capsys, tmp_path):
    require_long_suite()
    (model := tmp_path / "model.lite").write_bytes(serialize_model(make_layer_case(0)[0]))
    python, environment = require_arm_python("cortex-a76")
    start_agent("--allow-compiled", python=python, environment=environment)
    argv = ("board", "verify", "--port", serial_link.desktop, "--precision=fp16", model)
    assert run_lite_command(capsys, *argv, "--tolerance=0.02")[0] == 0
    status, stdout, _ = run_lite_command(capsys, *argv, "--tolerance=1e-5")
    assert (status, "with precision fp16" in stdout) == (1, True)
    status, _, stderr = run_lite_command(capsys, *argv, "--target=numpy")
    assert (status, "requires the cpu target" in stderr) == (1, True)
