"""An emulated ARM Python that has only NumPy, flatbuffers and the serial packages."""

import subprocess
from pathlib import Path

import numpy as np

from emulation import emulator
from support.harness.requirements import require_program
from support.models.onnx_models import assert_close, assert_identical

RUNNER_SCRIPT = Path(__file__).with_name("run_cases.py")


def require_arm_python(core):
    """Return the command and the environment that run Python on an emulated `core`."""
    for name in ("qemu-arm", "qemu-aarch64", "apt-get"):
        require_program(name)
    return emulator.get_python_command(core)


class EmulatedBoard:
    """Collects test cases in `directory`, and runs them in one process on an emulated `core`."""

    def __init__(self, directory, core):
        self.directory, self.python, self.cases = directory, require_arm_python(core), {}

    def add_case(self, name, contents, inputs, expected, is_exact):
        """Write the model file `name` with `contents` and its `inputs`, and record `expected`."""
        path = self.directory / name
        path.write_bytes(contents)
        np.savez(path.with_suffix(".npz"), *inputs)
        self.cases[path] = (expected, is_exact)

    def run_cases(self):
        """Run all cases, and return the outputs of each."""
        command, environment = self.python
        subprocess.run([*command, RUNNER_SCRIPT, *self.cases], env=environment, check=True)
        return [list(np.load(path.with_suffix(".out.npz")).values()) for path in self.cases]

    def run_and_compare(self):
        """Run all cases, and assert that each returns its expected outputs."""
        for path, results in zip(self.cases, self.run_cases(), strict=True):
            print("comparing", path.name)
            expected, is_exact = self.cases[path]
            (assert_identical if is_exact else assert_close)(results, expected)
