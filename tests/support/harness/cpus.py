"""The CPUs whose code this machine can run."""

from lite_targets.cpu.cpus import CPUS
from lite_targets.cpu.runtime import host


def list_native_cpus():
    """Return `CpuTarget` arguments that cover the instruction sets that this machine has."""
    names = ("x86-64-v2", "x86-64-v3", "alderlake", "x86-64-v4", "cortex-a53", "cortex-a72")
    machine = host.detect_machine()
    return ["host", "portable", *(name for name in names if machine.can_run(CPUS[name]))]
