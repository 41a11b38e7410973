"""The Cortex-M example as firmware with a test server, emulated behind a pseudo-terminal."""

import contextlib
import os
import subprocess
import sys

from emulation.cortex_m import REQUIRED_PROGRAMS
from support.harness.c_programs import run_command
from support.harness.requirements import require_program
from support.models.onnx_models import ROOT

EXAMPLE_DIRECTORY = ROOT / "examples" / "cortex-m"
CPU_FLAGS = ("-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard")


def require_toolchain():
    for name in REQUIRED_PROGRAMS:
        require_program(name)


def build_example(model_path, directory):
    """Build the example for `model_path` with CMake in `directory`. Return the firmware's path."""
    require_toolchain()
    definitions = [f"-DMODEL={model_path}", f"-DLITE={sys.executable};-m;lite_tools"]
    run_command(require_program("cmake"), "-S", EXAMPLE_DIRECTORY, "-B", directory, *definitions)
    run_command("cmake", "--build", directory)
    return directory / "firmware.elf"


def link_example(directory):
    """Link the example with `model.o` in `directory`, without CMake. Return the firmware's path."""
    require_toolchain()
    run_command(
        *("arm-none-eabi-gcc", *CPU_FLAGS, "-Os", "-I.", *EXAMPLE_DIRECTORY.glob("*.c"), "model.o"),
        *("-nostartfiles", f"-T{EXAMPLE_DIRECTORY / 'mps2-an386.ld'}", "-Wl,--fatal-warnings"),
        *("-o", "firmware.elf"),
        cwd=directory,
    )
    return directory / "firmware.elf"


@contextlib.contextmanager
def run_firmware(firmware, port):
    """Emulate `firmware`, with its UART on the pseudo-terminal `port`."""
    argv = ["qemu-system-arm", "-M", "mps2-an386", "-display", "none", "-nic", "none"]
    argv += ["-chardev", f"serial,id=uart,path={os.path.realpath(port)}", "-serial", "chardev:uart"]
    with subprocess.Popen([*argv, "-kernel", firmware], stdin=subprocess.DEVNULL) as emulator:
        try:
            yield
        finally:
            emulator.kill()
