"""The kernel tests on a second driver: Mesa's Rusticl, with its software device llvmpipe."""

import os
import subprocess
import sys
from pathlib import Path

from support.harness.requirements import require_condition, require_long_suite

DRIVER_PATH = Path("/etc/OpenCL/vendors/rusticl.icd")


def test_kernels_match_reference_on_rusticl():
    require_long_suite()
    require_condition(DRIVER_PATH.exists(), "Mesa's OpenCL drivers (mesa-opencl-icd)")
    environment = os.environ | {"OCL_ICD_VENDORS": str(DRIVER_PATH), "RUSTICL_ENABLE": "llvmpipe"}

    def run_python(*arguments):
        command = [sys.executable, "-m", *arguments]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    assert "opencl:0 llvmpipe" in run_python("lite_tools", "targets")
    tests_path = Path(__file__).with_name("test_kernels.py")
    assert "skipped" not in run_python("pytest", "-q", tests_path, "-k", "matches_reference")
