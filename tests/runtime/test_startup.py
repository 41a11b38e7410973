"""What a new process imports before the first result of a compiled or cached model."""

import subprocess
import sys

import pytest

import lite
from support.models.onnx_models import convert_to_bytes, make_small_cnn

# Each of these takes more than 3% of the time to the first result.
SLOW_MODULES = {
    *("dataclasses", "flatbuffers", "hashlib", "json", "pathlib", "shutil", "tempfile"),
    *("lite.ir.extent", "lite.ir.operator", "lite.tensor.tensor", "lite_targets.cpu.cpus"),
}
SCRIPT = """
import numpy, sys
preloaded = set(sys.modules)
import lite
predictor = lite.{}
predictor.run(numpy.ones(predictor.inputs[0].shape, predictor.inputs[0].dtype))
print(*sys.modules.keys() - preloaded)
"""


@pytest.mark.parametrize(
    ("call", "max_module_count"), [("load_compiled('m.litex')", 46), ("load('m.lite')", 56)]
)
def test_first_run_imports_few_modules(call, max_module_count, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.lite").write_bytes(convert_to_bytes(make_small_cnn()))
    lite.load("m.lite", "cpu").executable.save("m.litex")
    monkeypatch.setattr("lite_targets.cpu.cache._MIN_STAMPED_AGE_NS", -(10**12))
    lite.load("m.lite")
    output = subprocess.check_output([sys.executable, "-c", SCRIPT.format(call)], text=True)
    assert not SLOW_MODULES.intersection(modules := output.split())
    assert sum(name.startswith("lite") for name in modules) <= max_module_count


def test_public_names_resolve_in_new_process():
    script = (
        "import lite\n"
        "assert lite.partition.partition and lite.steps.Step and {*lite.__all__} <= {*dir(lite)}\n"
        "assert not hasattr(lite, 'missing')\n"
        "from lite import *\n"
        "from lite_targets.cpu import CpuTarget\n"
        "assert issubclass(CpuTarget, Target)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
