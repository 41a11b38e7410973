"""`CpuTarget`: the target that generates machine code for one model and one CPU."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lite.errors import get_install_hint, require_extra
from lite.precision import Precision, check_precision
from lite.runtime.executable import Executable
from lite.system.files import ModelSource
from lite.target import Target
from lite_targets.cpu.architectures import ARCHITECTURES
from lite_targets.cpu.architectures.base import Cpu
from lite_targets.cpu.cache import find_compiler_packages, load_or_compile
from lite_targets.cpu.runtime import host

if TYPE_CHECKING:
    from lite.ir.graph import Graph


class CpuTarget(Target):
    """`cpu` is `host`, `portable`, or the name of another CPU whose code this machine can run."""

    name = "cpu"

    def __init__(self, cpu: str = "host", precision: Precision = "fp32") -> None:
        self.cpu, self.precision = cpu, check_precision(precision)

    def select_precision(self, precision: Precision) -> Target:
        return CpuTarget(self.cpu, precision)

    def obstacle(self) -> str | None:
        if reason := host.get_unsupported_reason():
            return reason
        if all(find_compiler_packages()):
            return None
        cpu = host.require_cpu()
        hint = f"run `lite compile --for {cpu.name}` on a desktop and load it --compiled"
        if ARCHITECTURES[cpu.architecture].has_llvmlite_wheels:
            hint = f"{get_install_hint('jit')}, or {hint}"
        return f"there is no compiler here; for native speed, {hint}"

    def describe(self) -> str:
        if host.get_unsupported_reason():
            return "generated machine code"
        machine, cpu = host.detect_machine(), host.require_cpu()
        return (
            f"{machine.model} ({machine.architecture}: {' '.join(cpu.features)})\n"
            f"to compile for this machine: lite compile --for {cpu.name}"
        )

    def find_cpu(self) -> Cpu:
        """Return the CPU that this target compiles for."""
        from lite_targets.cpu.compiler.output.llvm import detect_host_cpu
        from lite_targets.cpu.cpus import find_cpus, select_precision

        cpu = detect_host_cpu() if self.cpu in ("host", "portable") else find_cpus([self.cpu])[0]
        cpu = cpu.make_portable() if self.cpu == "portable" else cpu
        return select_precision([cpu], self.precision)[0]

    def compile(self, graph: Graph) -> Executable:
        with require_extra("jit", "compiling a model"):
            from lite_targets.cpu.llvm_pool import start_workers

            start_workers(len(graph.nodes))
            from lite_targets.cpu.compiler import compile_graph
        return compile_graph(graph, self.find_cpu())

    def load(self, source: ModelSource) -> Executable:
        return load_or_compile(source, f"{self.cpu} {self.precision}", self.compile)
