"""The conformance suite, on the manual's example device and on faulty variants of it."""

import re
import sys

import pytest

from lite_targets.fpga import _OPEN_DEVICES, SoftwareDevice, find_device
from lite_targets.fpga.__main__ import main
from lite_targets.fpga.conformance import check_device
from lite_targets.fpga.registers import format_markdown_tables
from support.harness.fpga import check_case, list_quantized_cases
from support.models.onnx_models import ROOT

GUIDE = (ROOT / "docs" / "guide" / "writing-a-device.md").read_text()


@pytest.fixture
def install_toy(tmp_path, monkeypatch):
    """A function that installs the example package, with `old` replaced by `new` in its source."""

    def install_package(old="", new=""):
        source = re.search(r"```python\n(.*?)```", GUIDE, re.DOTALL)[1]
        group, name, value = re.search(r'entry-points\."(.*)"\]\n(\w+) = "(.*)"', GUIDE).groups()
        assert old in source
        (tmp_path / "toy_device.py").write_text(source.replace(old, new))
        (info := tmp_path / "toy_device-1.0.dist-info").mkdir()
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: toy-device\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[{group}]\n{name} = {value}\n")
        monkeypatch.syspath_prepend(tmp_path)

    yield install_package
    sys.modules.pop("toy_device", None)
    _OPEN_DEVICES.clear()


@pytest.mark.parametrize("memory_bytes", [4096, 64 << 20])
def test_software_device_conforms(memory_bytes):
    assert set(check_device(SoftwareDevice(memory_bytes)).values()) == {None}


def test_example_device_conforms_and_runs_layers(install_toy, capsys):
    install_toy()
    assert main(["check", "toy"]) == 0
    assert "the device toy (a simulation) conforms" in capsys.readouterr().out
    device = find_device("toy")
    assert find_device("toy") is device
    assert sum(check_case(case, device) for case in list_quantized_cases("dense", 6)) >= 3


def test_check_reports_rounding_fault_as_documented(install_toy, capsys):
    install_toy("dtype=np.int32", "dtype=np.float32")
    assert main(["check", "toy"]) == 1
    output = capsys.readouterr()
    assert re.search("^FAIL large sums are exact: with 16 rows of depth 2000", output.out, re.M)
    assert output.err == "error: the device toy (a simulation) does not conform\n"


@pytest.mark.parametrize(
    ("old", "new", "check"),
    [
        ("dtype=np.int32)", "dtype=np.int32) & ~1", "products"),
        ("dtype=np.int32)", "dtype=np.int32).clip(-2**23, 2**23 - 1)", "large sums"),
        ("(x, w.T", "(x, w.T.clip(-127, 127)", "large sums"),
        ("(rows, depth), np.int8", "(rows, depth), np.uint8", "products"),
        ("np.int32)\n", "np.int32); x[...] = 0\n", "products"),
        ("in self.pending", "in self.pending[:1]", "batches"),
        ("rows == 0 or ", "", "fault"),
        ("reset(self):", "reset(self):\n        self.memory[:] = 0", "reset"),
        ("__init__(MEMORY_BYTES)", "__init__(2 * MEMORY_BYTES)", "memory runs out"),
        ("address + size]", "address + size][::-1]", "memory keeps"),
    ],
)
def test_check_device_detects_injected_fault(install_toy, old, new, check):
    install_toy(old, new)
    (error_message,) = (
        message for name, message in check_device(find_device("toy")).items() if check in name
    )
    assert error_message


def test_manual_contains_register_and_command_tables():
    page = (ROOT / "docs" / "guide" / "fpga.md").read_text()
    assert [table for table in format_markdown_tables() if table not in page] == []
