"""Running the kernels for AVX-512 and VNNI on a CPU that has only AVX2.

The generator makes all its choices for the requested CPU. Each instruction that AVX2 lacks is then
replaced by its definition in Intel's manual, and LLVM splits the 512-bit vectors.
"""

import numpy as np

from lite.dtypes import INT8, INT32, UINT8
from lite_targets.cpu.compiler import compile_graph
from lite_targets.cpu.compiler.codegen.emitter import Emitter
from lite_targets.cpu.compiler.codegen.values import Reg, concat_vectors
from lite_targets.cpu.compiler.output import llvm
from lite_targets.cpu.cpus import CPUS
from lite_targets.cpu.runtime import host
from lite_targets.cpu.runtime.program import Program
from support.harness.requirements import require_condition

# These work on each 256 bits separately. The number is that of their vector operands.
_HALVES = {
    "mask.cvtps2dq.512": ("avx.cvt.ps2dq.256", 1),
    "max.ps.512": ("avx.max.ps.256", 2),
    "min.ps.512": ("avx.min.ps.256", 2),
    "packssdw.512": ("avx2.packssdw", 2),
    "packuswb.512": ("avx2.packuswb", 2),
    "pmaddubs.w.512": ("avx2.pmadd.ub.sw", 2),
    "pmaddw.d.512": ("avx2.pmadd.wd", 2),
    "pshuf.b.512": ("avx2.pshuf.b", 2),
}


def emit_vpdpbusd(accumulator, unsigned, signed):
    products = unsigned.view(UINT8).astype(INT32) * signed.view(INT8).astype(INT32)
    return sum((products.shuffle(np.arange(i, products.lanes, 4)) for i in range(4)), accumulator)


def emit_vpermi2b(low, indices, high):
    emitter = indices.emit
    memory = emitter.allocate_stack(192)
    memory.store(concat_vectors([low, high, indices & 127]))
    for lane in emitter.emit_loop(128, 192):
        index = (memory + lane).load(UINT8).astype(emitter.index_dtype)
        (memory + lane).store((memory + index).load(UINT8))
    return (memory + 128).load(UINT8, 64)


def emulate_cpu(monkeypatch, name):
    """Return a function that compiles a graph for the x86 CPU `name`, to code that runs here."""
    cpu, actual_cpu = CPUS[name], CPUS["x86-64-v3"]
    require_condition(host.detect_machine().can_run(actual_cpu), "a CPU with AVX2")
    call_intrinsic, target = Emitter.call_intrinsic, llvm._describe_target(actual_cpu)

    def emulate_intrinsic(emitter, intrinsic, dtype, lanes, *operands):
        instruction = intrinsic.removeprefix("llvm.x86.avx512.")
        if instruction == intrinsic:
            return call_intrinsic(emitter, intrinsic, dtype, lanes, *operands)
        if instruction.startswith("vpdpbusd"):
            return emit_vpdpbusd(*operands)
        if instruction.startswith("vpermi2var.qi"):
            return emit_vpermi2b(*operands)
        half, count = _HALVES[instruction]
        pairs = zip(*(x.split(x.lanes // 2) for x in operands[:count]), strict=True)
        return concat_vectors(
            [call_intrinsic(emitter, f"llvm.x86.{half}", dtype, lanes // 2, *x) for x in pairs]
        )

    monkeypatch.setattr(Emitter, "call_intrinsic", emulate_intrinsic)
    monkeypatch.setattr(Reg, "make_opaque", lambda vector: vector)
    monkeypatch.setattr(llvm, "_describe_target", lambda _: target)
    monkeypatch.setattr(Program, "obstacle", lambda _: None)
    return lambda graph: compile_graph(graph, cpu)
