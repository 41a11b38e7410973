"""The pytest plugin and the example suite, run as a user runs them."""

import shlex
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from emulation.serial_link import SimulatedSerialLink, run_agent
from lite.ops.elementwise import Negate
from support.harness.arm import require_arm_python
from support.harness.boards import (
    ENVIRONMENT,
    IMPORT_OPERATORS_OPTION,
    get_stdio_agent_command,
    make_chain_model,
)
from support.harness.requirements import require_long_suite
from support.harness.waiting import HANG_TIMEOUT_SECONDS
from support.models.board_operators import InjectFault
from support.models.onnx_models import ROOT

EXAMPLE = ROOT / "examples" / "board"


@pytest.fixture
def run_suite(tmp_path):
    def run_pytest(suite, ports, *options):
        """Return the completed pytest process, and each test's JUnit properties and outcome."""
        if isinstance(suite, str):
            (tmp_path / "test_it.py").write_text(suite)
        report = tmp_path / "junit.xml"
        argv = [
            *(sys.executable, "-m", "pytest", "-p", "lite_tools.pytest_plugin", "-ra"),
            *("-p", "no:cacheprovider", f"--basetemp={tmp_path}/base", f"--junitxml={report}"),
            "test_it.py" if isinstance(suite, str) else suite,
            *(f"--lite-port={port}" for port in ports),
            f"--lite-timeout={HANG_TIMEOUT_SECONDS}",
            *options,
        ]
        process = subprocess.run(
            argv, env=ENVIRONMENT, cwd=tmp_path, capture_output=True, text=True
        )
        cases = ElementTree.parse(report).iter("testcase") if report.exists() else []
        return process, [
            {x.get("name", x.tag): x.get("value", x.get("message")) for x in case.iter()}
            for case in cases
        ]

    return run_pytest


def make_two_agent_ports(directory):
    return [
        "exec:" + shlex.join(get_stdio_agent_command(directory / name, *IMPORT_OPERATORS_OPTION))
        for name in "ab"
    ]


def test_example_suite_passes_on_two_emulated_boards(run_suite, tmp_path_factory):
    require_long_suite()
    serial_links = [SimulatedSerialLink(tmp_path_factory.mktemp("cable")) for _ in range(2)]
    agents = [
        run_agent(serial_link.board, "--allow-compiled", python=python, environment=environment)
        for serial_link, (python, environment) in zip(
            serial_links, map(require_arm_python, ("cortex-a7", "cortex-a53")), strict=True
        )
    ]
    with agents[0], agents[1]:
        process, cases = run_suite(
            EXAMPLE, [serial_link.desktop for serial_link in serial_links], "-n", "2"
        )
    for serial_link in serial_links:
        serial_link.disconnect()
    assert "4 passed" in process.stdout, process.stdout
    assert len({case["lite_cpu"] for case in cases}) == 2
    (timed,) = (case for case in cases if "lite_median_seconds" in case)
    assert float(timed["lite_median_seconds"]) > 0 < int(timed["lite_peak_memory_bytes"])


def test_plugin_skips_tests_without_port(run_suite):
    _, cases = run_suite("def test(board): pass", [])
    assert [case["skipped"] for case in cases] == ["no board is given: pass --lite-port PORT"]


def test_assertions_report_failure_causes(run_suite, port, tmp_path):
    (tmp_path / "m.lite").write_bytes(make_chain_model(InjectFault("corrupt one"), Negate()))
    suite = """
import support.models.board_operators
def test_outputs(board): board.assert_same_outputs("m.lite", target="numpy")
def test_time(board): board.assert_latency("m.lite", milliseconds=0, seconds=0)
def test_memory(board): board.assert_memory("m.lite", megabytes=1)
"""
    _, (outputs, latency, memory) = run_suite(suite, [port])
    assert outputs["lite_first_differing_layer"] == "layer0"
    assert "first layer that differs: layer0" in outputs["failure"]
    assert "0 ms is allowed" in latency["failure"]
    assert "1 MB is allowed" in memory["failure"]


def test_plugin_runs_each_test_on_every_board(run_suite, tmp_path):
    ports = [*make_two_agent_ports(tmp_path), "/dev/ttyNone0"]
    _, cases = run_suite("def test(board): pass", ports, "--lite-baud=9600")
    assert [case.get("lite_port") for case in cases] == [*ports[:2], None]
    assert "there is no port" in cases[2]["error"]


def test_plugin_reassigns_board_of_crashed_worker(run_suite, tmp_path):
    suite = "import os\ndef test_crash(board): os._exit(1)\ndef test_next(board): pass"
    process, _ = run_suite(suite, make_two_agent_ports(tmp_path)[:1], "-n", "auto")
    assert "1 failed, 1 passed" in process.stdout


def test_plugin_rejects_more_workers_than_boards(run_suite, tmp_path):
    process, _ = run_suite("def test(board): pass", make_two_agent_ports(tmp_path), "-n", "3")
    assert (process.returncode, "pass -n auto" in process.stderr) == (
        pytest.ExitCode.USAGE_ERROR,
        True,
    )
