"""Every element type compiles for every CPU, and an LLVM error is an exception."""

import subprocess
import sys

import numpy as np
import pytest

from lite import Predictor, UnsupportedError
from lite.ir.value import Value
from lite.ops.movement import Concat, Pad
from lite_converter.building.builder import Builder
from lite_targets.cpu import CpuTarget
from lite_targets.cpu.architectures import ARCHITECTURES
from lite_targets.cpu.compiler import compile_graph
from lite_targets.cpu.compiler.output.link import link_object
from lite_targets.cpu.compiler.output.llvm import emit_object_code
from lite_targets.cpu.cpus import CPUS
from support.cases.kernels import Case
from support.harness.cpus import list_native_cpus
from support.models.onnx_models import assert_identical

X86 = CPUS["x86-64"]
EMPTY_FUNCTION = "define void @run() nounwind { ret void }"
HOSTED_CPUS = [cpu for cpu in CPUS.values() if not ARCHITECTURES[cpu.architecture].is_bare_metal]
FEATURE_SETS = {(cpu.features, cpu.is_in_order): cpu.name for cpu in reversed(HOSTED_CPUS)}


def make_movement_case(dtype):
    """Return a case that transposes, concatenates and pads random bits of `dtype`."""
    builder, x = Builder(), Value("x", np.dtype(dtype), (1, 8, 8, 16))
    planar = builder.copy(builder.transpose(x, [0, 3, 1, 2]))
    padded = builder.add_op(
        Pad((0, 0, 1, 0), (0, 0, 0, 3), value=1.0), builder.add_op(Concat(3), x, x)
    )
    graph = builder.build_graph([x], [("planar", planar), ("padded", padded)])
    bits = np.random.default_rng(0).bytes(x.size * x.dtype.itemsize)
    return Case(graph, [np.frombuffer(bits, dtype).reshape(x.shape)], True)


@pytest.mark.parametrize("cpu", [cpu.name for cpu in HOSTED_CPUS])
def test_float16_compiles_for_every_cpu(cpu):
    executable = compile_graph(make_movement_case(np.float16).graph, CPUS[cpu])
    assert {node.target for node in executable.placement} == {"cpu"}


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "int64", "float64"])
@pytest.mark.parametrize("cpu", FEATURE_SETS.values())
def test_dtype_compiles_for_every_feature_set(cpu, dtype):
    executable = compile_graph(make_movement_case(dtype).graph, CPUS[cpu])
    assert {node.target for node in executable.placement} == {"cpu"}


@pytest.mark.parametrize("cpu", list_native_cpus())
def test_float16_movement_preserves_bits(cpu):
    case = make_movement_case(np.float16)
    results = Predictor(CpuTarget(cpu).compile(case.graph)).run(case.inputs)
    assert_identical(results, case.compute_expected())


@pytest.mark.parametrize(
    ("ir_type", "instruction", "message"),
    [
        ("<16 x half>", 'call <16 x half> asm "", "=v"()', "couldn't allocate output register"),
        ("i32", "call i32 @llvm.aarch64.crc32b(i32 0, i32 0)", "LLVM ERROR: Cannot select"),
        ("i32", "add i32 %undefined, 1", "use of undefined value"),
    ],
    ids=["exit", "abort", "parse_error"],
)
def test_llvm_error_raises_and_next_call_succeeds(ir_type, instruction, message):
    module = (
        f"define void @run(ptr %p) {{ %x = {instruction}\n store {ir_type} %x, ptr %p\n ret void }}"
    )
    with pytest.raises(UnsupportedError, match=message):
        emit_object_code(module, X86)
    assert link_object(emit_object_code(EMPTY_FUNCTION, X86)).code == b"\xc3"


def test_link_object_rejects_unresolved_libcall():
    module = "define float @run(float %x) nounwind { %y = frem float %x, 3.0\n ret float %y }"
    with pytest.raises(UnsupportedError, match="library function fmodf"):
        link_object(emit_object_code(module, X86))


def test_llvm_process_serves_parent_and_child_after_fork():
    script = f"""
import os, sys
from lite_targets.cpu.compiler.output.llvm import emit_object_code
from lite_targets.cpu.cpus import CPUS

expected = emit_object_code({EMPTY_FUNCTION!r}, CPUS["x86-64"])
pid = os.fork()
for _ in range(20):
    assert emit_object_code({EMPTY_FUNCTION!r}, CPUS["x86-64"]) == expected
if pid:
    assert os.waitpid(pid, 0)[1] == 0
    assert emit_object_code({EMPTY_FUNCTION!r}, CPUS["x86-64"]) == expected
"""
    subprocess.run([sys.executable, "-c", script], check=True)
