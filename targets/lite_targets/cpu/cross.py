"""Compiling ahead of time, for other machines."""

import dataclasses
from collections.abc import Iterator, Sequence

from lite.errors import InputError, MissingArgumentError, require_extra
from lite.format.litex_writer import encode_variants
from lite.ir.graph import Graph
from lite.precision import Precision
from lite_targets.cpu.architectures import ARCHITECTURES
from lite_targets.cpu.cpus import BOARDS, Cpu, find_cpus, select_precision

LIBRARY_SUFFIXES = (".o", ".a", ".so", ".dll")


def compile_for_cpus(
    graph: Graph, names: Sequence[str], precision: Precision = "fp32"
) -> bytearray:
    """Return a `.litex` file of `graph` for each of `names`: a CPU, a board or `host`."""
    return bytearray().join(compile_to_chunks(graph, names, precision))


def compile_to_chunks(
    graph: Graph, names: Sequence[str], precision: Precision = "fp32"
) -> Iterator[bytes | memoryview]:
    """Like `compile_for_cpus`, but return the file's consecutive chunks, which are not copies."""
    with require_extra("jit", "compiling a model"):
        from lite_targets.cpu.llvm_pool import start_workers
    start_workers(len(graph.nodes))
    cpus = _resolve_cpus(names, precision)
    for cpu in cpus:
        if ARCHITECTURES[cpu.architecture].is_bare_metal:
            raise InputError(f"{cpu.name} cannot load a .litex file: name an .o or .a output")
    with require_extra("jit", "compiling a model"):
        from lite_targets.cpu.compiler import compile_variants
    return encode_variants([x.variant for x in compile_variants(graph, cpus)])


def find_library_cpus(
    names: Sequence[str], has_threads: bool = True, precision: Precision = "fp32"
) -> list[Cpu]:
    """Return the CPUs of a C library for `names`. A board stands for only its own architecture.

    A library selects its code by features, so of CPUs with equal ones only the first is returned.
    """
    cpus: dict[object, Cpu] = {}
    for cpu in _resolve_cpus([BOARDS.get(name, name) for name in names], precision):
        key = (cpu.architecture, cpu.features)
        cpus.setdefault(key, dataclasses.replace(cpu, has_threads=has_threads and cpu.has_threads))
    return list(cpus.values())


def _resolve_cpus(names: Sequence[str], precision: Precision) -> list[Cpu]:
    if not names:
        raise MissingArgumentError("expected the name of at least one CPU or board, got none")
    if precision == "fp16":  # The 32-bit code of a board has no float16 arithmetic.
        names = [BOARDS.get(name, name) for name in names]
    cpus = find_cpus(name for name in names if name != "host")
    if "host" in names:
        with require_extra("jit", "compiling a model"):
            from lite_targets.cpu.compiler.output.llvm import detect_host_cpu
        cpus.append(detect_host_cpu())
    return select_precision(list(dict.fromkeys(cpus)), precision)
