"""Compiling an LLVM module to object code, for any CPU."""

import dataclasses
from collections.abc import Container
from concurrent.futures import Future
from typing import Any

from lite_targets.cpu.architectures import ARCHITECTURES
from lite_targets.cpu.compiler.output.object_file import ObjectFile, merge_objects
from lite_targets.cpu.cpus import Cpu
from lite_targets.cpu.llvm_pool import LlvmPool, call_llvm, wait_for_result
from lite_targets.cpu.runtime import host
from lite_targets.progress import report_progress


def detect_host_cpu() -> Cpu:
    """Return the best CPU for this machine, tuned for its actual core where LLVM can detect it."""
    cpu = host.require_cpu()
    if not ARCHITECTURES[cpu.architecture].can_llvm_detect_host:
        return cpu
    cache_sizes: dict[str, Any] = host.read_cache_sizes()
    return dataclasses.replace(cpu, tune_cpu=call_llvm("get_host_cpu_name").decode(), **cache_sizes)


class UnitCompiler:
    """Compiles the units of one module for `cpu` in `pool`, while the caller emits further ones."""

    def __init__(self, pool: LlvmPool, cpu: Cpu, needs_assembly: bool = False) -> None:
        self._pool, self._cpu, self._needs_assembly = pool, cpu, needs_assembly
        self._objects: list[Future[bytes]] = []
        self._assemblies: list[Future[bytes]] = []

    def submit_unit(self, ir_text: str) -> None:
        arguments = (ir_text, *_describe_target(self._cpu))
        self._objects.append(self._pool.submit_call("emit_object", *arguments))
        if self._needs_assembly:
            self._assemblies.append(self._pool.submit_call("emit_assembly", *arguments))

    def collect_object(self, exported_names: Container[str] = ()) -> ObjectFile:
        """Wait for all units, and merge them. Only `exported_names` remain global."""
        objects = []
        for future in self._objects:
            objects.append(ObjectFile.from_elf(wait_for_result(future)))
            report_progress(f"machine code for {self._cpu.name}", len(objects), len(self._objects))
        return merge_objects(objects, exported_names)

    def collect_assembly(self) -> str:
        """Wait for all units, and return their assembly text. It requires `needs_assembly`."""
        return b"".join(map(wait_for_result, self._assemblies)).decode()


def emit_object_code(module: Any, cpu: Cpu) -> bytes:
    """Compile `module` to an ELF object for `cpu`.

    No IR optimization passes run, because the generator emits loops in their final form.
    """
    return call_llvm("emit_object", str(module), *_describe_target(cpu))


def emit_assembly(module: Any, cpu: Cpu) -> str:
    """Compile `module` to assembly text for `cpu`."""
    return call_llvm("emit_assembly", str(module), *_describe_target(cpu)).decode()


def _describe_target(cpu: Cpu) -> tuple[str, str, str]:
    """Return LLVM's triple, processor and feature string for `cpu`."""
    architecture = ARCHITECTURES[cpu.architecture]
    triple, processor, extra_features, disabled_features = architecture.get_llvm_target(cpu)
    features = [architecture.llvm_feature_names.get(name, name) for name in cpu.features]
    flags = [f"+{name}" for name in (*features, *extra_features)]
    return triple, processor, ",".join([*flags, *(f"-{name}" for name in disabled_features)])
