"""The part of `lite compile` that fits a library into a microcontroller's flash and RAM."""

from __future__ import annotations

import argparse
import dataclasses
import math
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from lite.errors import InputError, MemoryLimitError
from lite_targets.cpu.architectures import ARCHITECTURES
from lite_targets.cpu.cpus import Cpu
from lite_targets.cpu.microcontrollers import FLOAT_ABIS, MICROCONTROLLER_BOARDS, apply_float_abi

if TYPE_CHECKING:
    from lite_targets.cpu.compiler.library import Library

_UNIT_BYTES = {"": 1, "kb": 1000, "mb": 1000**2, "kib": 1024, "mib": 1024**2}


def add_microcontroller_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("microcontrollers")
    group.add_argument(
        "--float-abi", choices=FLOAT_ABIS,
        help="the firmware's -mfloat-abi (default: hard if the core has an FPU)",
    )  # fmt: skip
    group.add_argument(
        "--memory-limit", type=_parse_byte_count, metavar="SIZE",
        help="the most RAM for the arena and the stack, such as 48000, 48kB or 48KiB",
    )  # fmt: skip


def _parse_byte_count(text: str) -> int:
    match = re.fullmatch(r"0*([1-9][0-9]{0,9}) ?([km]i?b)?", text.lower())
    if not match:
        raise argparse.ArgumentTypeError(
            f"expected a positive integer, optionally with kB, KiB, MB or MiB, got {text!r}"
        )
    return int(match[1]) * _UNIT_BYTES[match[2] or ""]


def compile_within_limits(
    compile_for: Callable[[Sequence[Cpu]], Library],
    cpus: Sequence[Cpu],
    names: Sequence[str],
    arguments: argparse.Namespace,
) -> Library:
    """Return `compile_for(cpus)`, with the options in `arguments` if it is for a microcontroller.

    Raise `MemoryLimitError` if it exceeds `--memory-limit`, or the memory of a board in `names`.
    """
    if not ARCHITECTURES[cpus[0].architecture].is_bare_metal:
        if arguments.float_abi or arguments.memory_limit:
            raise InputError(
                f"--float-abi and --memory-limit require a Cortex-M CPU, got {cpus[0].name}"
            )
        return compile_for(cpus)
    cpus = [apply_float_abi(cpu, arguments.float_abi) for cpu in cpus]
    boards = {x: MICROCONTROLLER_BOARDS[x] for x in names if x in MICROCONTROLLER_BOARDS}
    ram_limits = {f"{name} has": board.ram_bytes for name, board in boards.items()}
    if arguments.memory_limit:
        ram_limits["--memory-limit allows"] = arguments.memory_limit
    library = _compile_for_ram(compile_for, cpus, min(ram_limits.values(), default=math.inf))
    excesses = [
        f"{name} has {board.flash_bytes:,} bytes of flash"
        for name, board in boards.items()
        if library.flash_bytes > board.flash_bytes
    ]
    excesses += [
        f"{subject} {limit:,} bytes of RAM"
        for subject, limit in ram_limits.items()
        if library.ram_bytes > limit
    ]
    if excesses:
        raise MemoryLimitError(
            f"the model does not fit: it needs {describe_footprint(library)}, "
            f"but {' and '.join(excesses)}"
        )
    return library


def _compile_for_ram(
    compile_for: Callable[[Sequence[Cpu]], Library], cpus: Sequence[Cpu], ram_limit: float
) -> Library:
    """Return a library within `ram_limit`, or the smallest if none is.

    It overwrites its inputs only if it would not fit otherwise.
    """
    library = _shrink_stack_buffers(compile_for, cpus, ram_limit)
    if library.ram_bytes <= ram_limit:
        return library
    overwriting_cpus = [dataclasses.replace(x, overwrites_inputs=True) for x in cpus]
    candidates = (library, _shrink_stack_buffers(compile_for, overwriting_cpus, ram_limit))
    return min(candidates, key=lambda candidate: candidate.ram_bytes)


def _shrink_stack_buffers(
    compile_for: Callable[[Sequence[Cpu]], Library], cpus: Sequence[Cpu], ram_limit: float
) -> Library:
    """Return the fastest library within `ram_limit`, or the smallest if none is.

    The default has the smallest workspace, and a larger one is no faster. A `Cpu.memory_limit`
    at or below its size shrinks the kernels' buffers on the stack.
    """
    library = compile_for(cpus)
    for limit in (library.workspace_bytes, library.workspace_bytes // 4, 0):
        if library.ram_bytes <= ram_limit:
            break
        if not limit or library.arena_bytes < ram_limit:
            library = compile_for([dataclasses.replace(x, memory_limit=limit or 1) for x in cpus])
    return library


def describe_footprint(library: Library) -> str:
    """Return the flash and the RAM that the microcontroller's `library` needs."""
    return (
        f"{library.flash_bytes:,} bytes of flash and {library.ram_bytes:,} of RAM "
        f"(an arena of {library.arena_bytes:,} and at most {library.stack_bytes:,} of stack)"
        + ", with inputs that each run overwrites"
        * library.overwrites_inputs
    )
