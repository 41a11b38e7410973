"""Linking bare-metal programs for Cortex-M cores, and running them under `qemu-system-arm`."""

import struct
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lite.dtypes import Array
from lite_targets.cpu.compiler.library import Library

REQUIRED_PROGRAMS = ("qemu-system-arm", "arm-none-eabi-gcc")
STARTUP_SOURCE = Path(__file__).with_name("cortex_m_startup.c")
_RUNNER_SOURCE = Path(__file__).with_name("cortex_m_runner.c")
_INSTRUCTION_NANOSECONDS_LOG2 = 7
_MEMORY_BYTES = 2 << 20
_FLASH_BYTES = 2 * _MEMORY_BYTES - 0x400
_HARD_FLOAT = "-mfloat-abi=hard"


class Machine(NamedTuple):
    """One of QEMU's machines. It has at least `_FLASH_BYTES`, and `_MEMORY_BYTES` of RAM."""

    name: str
    systick_mhz: int
    compiler_flags: tuple[str, ...]
    vector_address: int = 0
    flash_address: int = 0x400
    ram_address: int = 0x20000000
    qemu_options: tuple[str, ...] = ()


_MICROBIT_OPTIONS = tuple(
    option
    for memory in ("sram", "flash")
    for option in ("-global", f"nrf51-soc.{memory}-size={2 * _MEMORY_BYTES}")
)
_AN547 = Machine("mps3-an547", 32, ("-mcpu=cortex-m55", _HARD_FLOAT), 0, 0x60000000, 0x21000000)
MACHINES = {
    "cortex-m0plus": Machine(
        "microbit", 16, ("-mcpu=cortex-m0plus",), qemu_options=_MICROBIT_OPTIONS
    ),
    "cortex-m3": Machine("mps2-an385", 25, ("-mcpu=cortex-m3",)),
    "cortex-m4": Machine("mps2-an386", 25, ("-mcpu=cortex-m4", _HARD_FLOAT)),
    "cortex-m7": Machine("mps2-an500", 25, ("-mcpu=cortex-m7+nofp.dp", _HARD_FLOAT)),
    "cortex-m33": Machine(
        "mps2-an505", 20, ("-mcpu=cortex-m33", _HARD_FLOAT), 0x10000000, 0x10000400, 0x38000000
    ),
    "cortex-m55": _AN547,
    "cortex-m85": _AN547,  # QEMU has no Cortex-M85, whose instructions are a superset.
}
"""The machine that runs the code of each CPU."""


class Inference(NamedTuple):
    """The result of one call of `lite_run`."""

    outputs: list[bytes]
    instruction_count: int
    stack_bytes: int


def link_firmware(
    machine: Machine, sources: Sequence[Path], directory: Path, flags: Sequence[str] = ()
) -> Path:
    """Compile and link the C files and objects `sources`, which define `main`, in `directory`."""
    script, firmware = directory / "firmware.ld", directory / "firmware.elf"
    script.write_text(f"""SECTIONS {{
  .vectors {machine.vector_address:#x} : {{ KEEP(*(.vectors)) }}
  .text {machine.flash_address:#x} : {{ *(.text*) *(.rodata*) }}
  .ARM.exidx : {{ *(.ARM.exidx*) }}
  flash_end = ASSERT(. <= {machine.flash_address + _FLASH_BYTES:#x}, "the flash is full");
  .data {machine.ram_address:#x} : {{ *(.data*) *(.bss*) *(COMMON) }}
  stack_limit = ALIGN(8);
  stack_top = {machine.ram_address + _MEMORY_BYTES:#x};
}}""")
    command = ["arm-none-eabi-gcc", "-mthumb", *machine.compiler_flags, *flags, "-O1"]
    command += ["-nostartfiles", f"-I{directory}", f"-T{script}", "-o", str(firmware)]
    _run_command([*command, *map(str, (STARTUP_SOURCE, *sources))], directory, 120)
    return firmware


def make_qemu_command(machine: Machine, firmware: Path) -> list[str]:
    """Return the command that runs `firmware`, with a clock that counts instructions."""
    return [
        *("qemu-system-arm", "-M", machine.name, *machine.qemu_options, "-display", "none"),
        *("-nic", "none", "-semihosting", "-icount", f"shift={_INSTRUCTION_NANOSECONDS_LOG2}"),
        *("-kernel", str(firmware)),
    ]


def run_libraries(
    cpu_name: str,
    jobs: Sequence[tuple[Library, Sequence[Sequence[Array]]]],
    directory: Path,
    timeout: float = 120,
) -> list[list[Inference]]:
    """Run each library of `jobs` on each of its lists of inputs, all in one firmware image.

    A library has one predictor, so its state persists between runs. Its arena has the size in its
    header, or most of the RAM if an input is dynamic. The files go to `directory`.
    """
    machine, objects, request = MACHINES[cpu_name], [], bytearray()
    for library, runs in jobs:
        objects.append(directory / f"{library.name}.o")
        objects[-1].write_bytes(b"".join(library.serialize(objects[-1].name)))
        (directory / f"{library.name}.h").write_text(library.header)
        request += struct.pack("<I", len(runs))
        for array in (array for inputs in runs for array in inputs):
            request += struct.pack(f"<I{array.ndim}q", array.ndim, *array.shape)
            request += np.ascontiguousarray(array).tobytes()
    names = [library.name for library, _ in jobs]
    (directory / "models.h").write_text(
        "".join(f'#include "{name}.h"\n' for name in names)
        + f"#define MODELS {', '.join(f'{name}_get_model()' for name in names)}\n"
    )
    (directory / "request.bin").write_bytes(request)
    firmware = link_firmware(machine, [_RUNNER_SOURCE, *objects], directory)
    _run_command(make_qemu_command(machine, firmware), directory, timeout)
    with (directory / "response.bin").open("rb") as response:

        def read_integer() -> int:
            return int.from_bytes(response.read(4), "little")

        def read_inference() -> Inference:
            tick_count = read_integer() + (read_integer() << 32)
            stack_bytes = read_integer()
            outputs = [response.read(read_integer()) for _ in range(read_integer())]
            nanoseconds = tick_count * 1000 // machine.systick_mhz
            return Inference(outputs, nanoseconds >> _INSTRUCTION_NANOSECONDS_LOG2, stack_bytes)

        return [[read_inference() for _ in runs] for _, runs in jobs]


def _run_command(command: Sequence[str], directory: Path, timeout: float) -> None:
    result = subprocess.run(
        command, cwd=directory, timeout=timeout, stdin=subprocess.DEVNULL, capture_output=True
    )
    if result.returncode:
        output = (result.stdout + result.stderr).decode(errors="replace")
        raise RuntimeError(f"{command[0]} exited with status {result.returncode}:\n{output}")
