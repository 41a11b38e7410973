"""Mapping and calling generated code on Windows."""

import ctypes
import signal
import struct
import threading

import numpy as np
import pytest

import lite
from lite.format import serialize_model
from lite.system.thread_count import get_allowed_cores
from lite.system.windows_api import call_kernel32
from lite_targets.cpu import llvm_pool
from lite_targets.cpu.compiler.codegen.emitter import Emitter
from lite_targets.cpu.compiler.codegen.module_builder import ModuleBuilder
from lite_targets.cpu.compiler.isa import select_isa
from lite_targets.cpu.compiler.output.link import link_object
from lite_targets.cpu.compiler.output.llvm import emit_object_code
from lite_targets.cpu.cpus import CPUS
from lite_targets.cpu.runtime.executable_memory import ExecutableMemory
from lite_targets.cpu.runtime.frame import PoolSlot, Slot, Status, ThreadSlot
from lite_targets.cpu.runtime.systems import require_operating_system
from support.cases.data_shapes import WIDTH, build_case, make_case_inputs
from support.harness.waiting import wait_until
from support.models.onnx_models import (
    assert_identical,
    load_onnx,
    make_random_array,
    make_small_cnn,
)

X86 = CPUS["x86-64"]
PAGE_EXECUTE_READ, MEM_FREE = 0x20, 0x10000


def query_pages(address):
    """Return the state and the protection of the page at `address`."""
    information = ctypes.create_string_buffer(48)
    call_kernel32("VirtualQuery", address, information, len(information))
    return struct.unpack_from("<II", information, 32)


def map_module(ir_text):
    """Return the mapped code of `ir_text`, and the offsets of its functions."""
    image = link_object(emit_object_code(ir_text, X86))
    return ExecutableMemory(np.frombuffer(image.code, np.uint8), "x86_64"), image.symbols


def test_code_is_read_only_and_unmapped_with_its_owner():
    code = ExecutableMemory(np.array([0xC3], np.uint8), "x86_64")
    address, thunk_address = code.address, require_operating_system()._thunks.call_system_v
    assert query_pages(address)[1] == query_pages(thunk_address)[1] == PAGE_EXECUTE_READ
    del code
    assert query_pages(address)[0] == MEM_FREE


def test_thunk_passes_four_arguments_and_preserves_registers():
    registers = ["rdi", "rsi", *(f"xmm{index}" for index in range(6, 16))]
    types = ["i64"] * 2 + ["<2 x i64>"] * 10
    values = [f"{x}" for x in (1, 2)] + [f"<i64 {x}, i64 {x + 1}>" for x in range(3, 23, 2)]

    def pin_registers(prefix, operands):
        return "\n".join(
            f'%{prefix}{name} = call {type} asm sideeffect "", "={{{name}}},0"({type} {operand})'
            for name, type, operand in zip(registers, types, operands, strict=True)
        )

    stores = "\n".join(
        f"%to.{name} = getelementptr i64, ptr %results, i64 {3 + max(index, 2 * index - 2)}\n"
        f"store {type} %after.{name}, ptr %to.{name}, align 8"
        for index, (name, type) in enumerate(zip(registers, types, strict=True))
    )
    zeroing = "\n".join(
        f'call void asm sideeffect "", "{{{name}}}"({type} zeroinitializer)'
        for name, type in zip(registers, types, strict=True)
    )
    code, offsets = map_module(f"""
        define internal void @clobber(ptr %results, i64 %a, i64 %b, i64 %c) nounwind {{
          %ab = insertelement <3 x i64> poison, i64 %a, i64 0
          %abb = insertelement <3 x i64> %ab, i64 %b, i64 1
          %abc = insertelement <3 x i64> %abb, i64 %c, i64 2
          store <3 x i64> %abc, ptr %results, align 8
          {zeroing}
          ret void
        }}
        define void @check(ptr %results, ptr %thunk) nounwind {{
          {pin_registers("before.", values)}
          call win64cc void %thunk(ptr @clobber, ptr %results, i64 -1, i64 -2, i64 -3)
          {pin_registers("after.", [f"%before.{name}" for name in registers])}
          {stores}
          ret void
        }}""")
    results = (ctypes.c_int64 * 25)()
    thunk = ctypes.c_void_p(require_operating_system()._thunks.call_system_v)
    code.bind_function(offsets["check"])(results, thunk)
    assert list(results) == [-1, -2, -3, *range(1, 23)]


def test_large_frame_is_probed_on_new_thread():
    emit = Emitter(ModuleBuilder(select_isa(X86)), "run", 1)
    attributes = " ".join(emit.function.attributes)
    ir_text = f"""
        define void @run(ptr %result) {attributes} {{
          %frame = alloca [200000 x i8]
          store volatile i8 7, ptr %frame
          %value = load volatile i8, ptr %frame
          store i8 %value, ptr %result
          ret void
        }}"""
    # Wine commits whole stacks, so a missing probe would go unnoticed without this.
    assert bytes.fromhex("48 81 ec 00 10 00 00") in emit_object_code(ir_text, X86)  # sub rsp, 4096
    code, offsets = map_module(ir_text)
    result = ctypes.c_int8()
    thread = threading.Thread(
        target=code.bind_function(offsets["run"]), args=[ctypes.byref(result)]
    )
    thread.start()
    thread.join()
    assert result.value == 7


def test_workers_sleep_wake_and_release_their_handles():
    shape = (1, 3, 128, 128)
    x, executable = make_random_array(shape), load_onnx(make_small_cnn(shape, 256)).executable
    expected = lite.Predictor(executable).run(x)
    with lite.Predictor(executable, threads=3) as predictor:
        assert_identical(predictor.run(x), expected)
        pool = predictor._resources[1]._instance._pool
        workers = pool.state[PoolSlot.FIRST_THREAD :].reshape(3, ThreadSlot.COUNT)[1:]
        for _ in range(3):
            wait_until(lambda: workers[:, ThreadSlot.IS_SLEEPING].all())
            assert_identical(predictor.run(x), expected)
        # Only a worker that has woken sets this flag again.
        wait_until(lambda: workers[:, ThreadSlot.IS_SLEEPING].all())
        handles = [*workers[:, ThreadSlot.SEMAPHORE].tolist(), *(x for x, _ in pool._handles)]
    for handle in handles:
        with pytest.raises(OSError, match="GetHandleInformation"):
            call_kernel32("GetHandleInformation", handle, ctypes.byref(ctypes.c_uint32()))


def test_allowed_cores_follow_affinity_mask():
    process, cores = call_kernel32("GetCurrentProcess"), get_allowed_cores()
    call_kernel32("SetProcessAffinityMask", process, 1 << max(cores))
    try:
        assert get_allowed_cores() == {max(cores)}
    finally:
        call_kernel32("SetProcessAffinityMask", process, sum(1 << core for core in cores))


def interrupt_when(condition):
    """Raise SIGINT on a new thread, as Windows does for Ctrl-C, once `condition` is true."""

    def raise_interrupt():
        wait_until(condition)
        signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=raise_interrupt, daemon=True).start()


def test_interrupt_ends_native_loop():
    graph, compute = build_case("growth")
    predictor, inputs = lite.load(serialize_model(graph), "cpu"), make_case_inputs(0)
    predictor.run(inputs)
    instance = predictor._resources[1]._instance
    instance.frame[Slot.RESUME_POINT] = 0
    with pytest.raises(KeyboardInterrupt):
        interrupt_when(lambda: instance.frame[Slot.RESUME_POINT])
        predictor.run([np.ones((10**5, WIDTH), np.float32), np.array(0), np.array(10**6), np.True_])
    assert instance.frame[Slot.STATUS] in (Status.PAUSED, Status.NEEDS_ARENA)
    assert_identical(predictor.run(inputs), compute(*inputs))


def test_interrupt_ends_wait_for_llvm(tmp_path, monkeypatch):
    script, marker = tmp_path / "worker.py", tmp_path / "started"
    script.write_text(f"import sys\nopen({str(marker)!r}, 'x')\nsys.stdin.buffer.read()", "utf-8")
    monkeypatch.setattr(llvm_pool, "_WORKER_SCRIPT", script)
    monkeypatch.setattr(llvm_pool, "_idle_workers", [])
    with pytest.raises(KeyboardInterrupt):
        interrupt_when(marker.exists)
        llvm_pool.call_llvm("get_host_cpu_name")
