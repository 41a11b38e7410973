"""The CPUs and boards of all architectures, by name."""

from collections.abc import Iterable, Sequence

from lite.errors import UnsupportedError
from lite.precision import Precision, check_precision
from lite_targets.cpu.architectures import ARCHITECTURES
from lite_targets.cpu.architectures.base import FLOAT16_FEATURE, Cpu
from lite_targets.cpu.microcontrollers import MICROCONTROLLER_BOARDS

__all__ = ["BOARDS", "CPUS", "Cpu", "find_cpus", "select_precision"]

CPUS = {cpu.name: cpu for architecture in ARCHITECTURES.values() for cpu in architecture.cpus}

BOARDS = {
    board_name: cpu_name
    for architecture in ARCHITECTURES.values()
    for cpu_name, board_names in architecture.boards.items()
    for board_name in board_names.split()
} | {name: board.cpu_name for name, board in MICROCONTROLLER_BOARDS.items()}
"""The name of each board's CPU."""


def find_cpus(names: Iterable[str]) -> list[Cpu]:
    """Return the distinct CPUs for `names`, each of which names a CPU or a board.

    A 64-bit board also yields the CPU whose code it runs under a 32-bit operating system.
    """
    cpus = []
    for name in names:
        if name not in CPUS and name not in BOARDS:
            raise UnsupportedError(
                f"there is no CPU or board {name!r}.\nCPUs: host, {', '.join(CPUS)}\n"
                f"Boards: {', '.join(BOARDS)}"
            )
        cpu = CPUS[BOARDS.get(name, name)]
        cpus.append(cpu)
        if name in BOARDS and (compat_name := ARCHITECTURES[cpu.architecture].compat_cpu_name):
            cpus.append(CPUS[compat_name])
    return list(dict.fromkeys(cpus))


def select_precision(cpus: Sequence[Cpu], precision: Precision) -> list[Cpu]:
    """Return `cpus` with the features that `precision` requires, which all of them must have."""
    if check_precision(precision) == "fp32":
        return list(cpus)
    # Both extensions are optional in ARMv8.2, but each core in the table has both or neither.
    if names := [cpu.name for cpu in cpus if "asimddp" not in cpu.features]:
        raise UnsupportedError(
            "precision fp16 requires the float16 arithmetic of a 64-bit ARMv8.2 CPU, such as "
            f"cortex-a55 or cortex-a76, got {', '.join(names)}: use precision fp32 there"
        )
    return [cpu.replace(features=(*cpu.features, FLOAT16_FEATURE)) for cpu in cpus]
