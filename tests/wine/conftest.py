"""Fixtures for tests that run on Linux and start Windows programs under Wine."""

import os
import subprocess
from pathlib import Path

import pytest

from support.harness.requirements import require_condition
from support.harness.waiting import HANG_TIMEOUT_SECONDS
from support.models.onnx_models import ROOT


@pytest.fixture(scope="session")
def wine_directory():
    """The directory that `tools/emulation/windows-python.sh` has set up."""
    directory = os.environ.get("EDGELITE_WINE")
    require_condition(directory, "a Windows Python (EDGELITE_WINE): run `python3 dev.py windows`")
    return Path(directory)


@pytest.fixture
def windows_cli(wine_directory, tmp_path, monkeypatch):
    """A function that runs `lite` in the Windows Python, in `tmp_path`, and returns its output.

    Using the locale's default encoding is an error, since on Windows it is not UTF-8.
    """
    monkeypatch.chdir(tmp_path)
    encoding_flags = ["-X", "warn_default_encoding", "-W", "error::EncodingWarning"]
    script = ROOT / "tests/support/harness/wine_cli.py"
    command_prefix = [wine_directory / "python", *encoding_flags, "-P", script]

    def run_cli(command_line, exit_code=0):
        argv = [*command_prefix, *command_line.split()]
        process = subprocess.run(argv, capture_output=True, timeout=HANG_TIMEOUT_SECONDS)
        output = process.stdout.decode("cp1252")
        assert (process.returncode, "Traceback" in output) == (exit_code, False), output
        return output

    return run_cli
