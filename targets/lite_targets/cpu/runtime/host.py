"""Detecting which generated code this machine can run, without LLVM."""

import functools
import sys
from collections.abc import Sequence

from lite.errors import UnsupportedError
from lite.records import FrozenRecord
from lite_targets.cpu.architectures import ARCHITECTURES
from lite_targets.cpu.architectures.base import Cpu
from lite_targets.cpu.runtime.systems import get_operating_system, require_operating_system


class Machine(FrozenRecord):
    """The processor of a machine, as a process on it sees it."""

    architecture: str
    features: frozenset[str]
    model: str
    part_numbers: frozenset[int] = frozenset()
    """The part numbers of its Arm cores."""

    def can_run(self, cpu: Cpu) -> bool:
        """Return whether this machine can run code that was compiled for `cpu`."""
        return cpu.architecture == self.architecture and self.features.issuperset(cpu.features)

    def find_best_cpu(self) -> Cpu | None:
        """Return the CPU with the most features whose code this machine can run, or None.

        Ties are resolved in favor of the machine's actual core, and on big.LITTLE its big core.
        """
        return max(
            filter(self.can_run, _list_cpus(self.architecture)),
            key=lambda cpu: (
                len(cpu.features),
                cpu.part_number in self.part_numbers,
                not (cpu.part_number in self.part_numbers and cpu.is_in_order),
            ),
            default=None,
        )


def _list_cpus(architecture_name: str) -> Sequence[Cpu]:
    return ARCHITECTURES[architecture_name].cpus if architecture_name in ARCHITECTURES else ()


def get_unsupported_reason() -> str | None:
    """Return the reason why this machine can run no generated code, or None."""
    if get_operating_system() is None:
        name = "another Windows architecture" if sys.platform == "win32" else sys.platform
        return f"native code runs only on Linux and x86-64 Windows, not on {name}"
    try:
        machine = detect_machine()
    except OSError as error:  # On Windows, detection itself needs executable memory.
        return f"this system forbids generated code ({error.strerror})"
    if not any(map(machine.can_run, _list_cpus(machine.architecture))):
        return f"native code does not run on this {machine.architecture} CPU"
    return None


def require_cpu() -> Cpu:
    """Return the best CPU for this machine, or raise `UnsupportedError` if there is none."""
    if reason := get_unsupported_reason():
        raise UnsupportedError(f"cannot generate code for this host: {reason}")
    cpu = detect_machine().find_best_cpu()
    assert cpu
    return cpu


def suggest_cpu_name() -> str | None:
    """Return the value of `--for` that suits this machine, or None."""
    return None if get_unsupported_reason() else require_cpu().name


@functools.cache
def detect_machine() -> Machine:
    """Describe this machine, whose operating system must be supported."""
    architecture, features, model, part_numbers = require_operating_system().detect_processor()
    # A 32-bit process may run on a 64-bit core.
    cpus = [cpu for name in ("arm", "aarch64") if part_numbers for cpu in _list_cpus(name)]
    core_names = [cpu.name for cpu in cpus if cpu.part_number in part_numbers]
    model = " and ".join(core_names) or model
    return Machine(architecture, frozenset(features), model, part_numbers)


def read_cache_sizes() -> dict[str, int]:
    """Return the first core's `l1_bytes` and `l2_bytes`, omitting any that is unknown."""
    sizes = require_operating_system().read_cache_sizes()
    return {f"l{level}_bytes": sizes[level] for level in (1, 2) if level in sizes}
