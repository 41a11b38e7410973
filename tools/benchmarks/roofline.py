"""The limits of the roofline model on this machine: arithmetic throughput and read bandwidth."""

import ctypes
from collections.abc import Callable

import numpy as np

from lite.system.memory import allocate_aligned, get_address
from lite_targets.cpu.compiler.codegen.emitter import Emitter
from lite_targets.cpu.compiler.codegen.module_builder import ModuleBuilder
from lite_targets.cpu.compiler.codegen.values import concat_vectors
from lite_targets.cpu.compiler.isa import Dot, Isa, select_isa
from lite_targets.cpu.compiler.output.link import link_object
from lite_targets.cpu.compiler.output.llvm import emit_object_code
from lite_targets.cpu.cpus import Cpu
from lite_targets.cpu.runtime.executable_memory import ExecutableMemory
from lite_tools.timing import time_calls

_ITERATION_COUNT = 100_000
_STREAM_SKEW_BYTES = 512


def measure_peak_macs(cpu: Cpu, is_integer: bool) -> float:
    """Return the multiply-accumulates per second of one core of `cpu`.

    For integers, that is with the fastest exact instructions for weights that span all of int8.
    """
    isa = select_isa(cpu)
    if not is_integer:
        return _measure_dot(isa, isa.select_float_dot())
    chains = [x for x in isa.list_chain_dots() if x.chain_length == 1 and not x.is_permuting]
    dot = isa.select_integer_dot(np.ones(1, np.int16), depthwise=False)
    return max([_measure_dot(isa, dot), *(_measure_tile(isa, x) for x in chains)])


def _measure_tile(isa: Isa, dot: Dot) -> float:
    """Return the throughput of `dot` in a tile of two pixels, whose operands are cached."""
    emitter = Emitter(ModuleBuilder(isa), "peak", 1)
    start, accumulators = emitter.pointers[0], [emitter.make_literal(0, np.int32, isa.lanes)] * 8
    for _ in emitter.emit_loop(0, _ITERATION_COUNT, 1, accumulators):
        emitter.invalidate_loads()
        dot.multiply_tile([start, start + 64], start + 128, accumulators, 1)
    start.store(concat_vectors(accumulators))
    seconds = min(time_calls(_compile_function(emitter, 4096), 0.3))
    return float(_ITERATION_COUNT * len(accumulators) * isa.lanes * dot.width / seconds)


def _measure_dot(isa: Isa, dot: Dot) -> float:
    """Return the throughput of `dot` in a loop that uses only registers."""
    emitter = Emitter(ModuleBuilder(isa), "peak", 1)
    pointers = [
        emitter.pointers[0] + 4 * isa.lanes * index for index in range(isa.register_count * 5 // 8)
    ]
    accumulators = [pointer.load(dot.accumulator_dtype, isa.lanes) for pointer in pointers]
    weights = [dot.load_weights(pointers[0])]
    operand = dot.broadcast_source(dot.load_source(pointers[0], 0), 0)
    state = weights + accumulators
    for _ in emitter.emit_loop(0, _ITERATION_COUNT, 1, state):
        for index in range(1, len(state)):
            state[0] = state[0].make_opaque()  # Prevents LLVM from sharing the product.
            state[index] = dot.accumulate(state[index], operand, state[0])
    for pointer, accumulator in zip(pointers, state[1:], strict=True):
        pointer.store(accumulator)
    seconds = min(time_calls(_compile_function(emitter, 4096), 0.3))
    return float(_ITERATION_COUNT * len(accumulators) * isa.lanes * dot.width / seconds)


def compile_memory_read(cpu: Cpu, byte_count: int, stream_count: int = 1) -> Callable[[], object]:
    """Return a function for `cpu` that only reads `byte_count` bytes, in interleaved streams."""
    isa = select_isa(cpu)
    emitter, vector_bytes = Emitter(ModuleBuilder(isa), "read_memory", 1), 4 * isa.lanes
    accumulators = [emitter.make_literal(0, np.int32, isa.lanes)] * 4
    # The streams start in different cache sets.
    stream_bytes = byte_count // stream_count - _STREAM_SKEW_BYTES * (stream_count > 1)
    for offset in emitter.emit_loop(0, stream_bytes, 4 * vector_bytes, accumulators):
        for stream_index in range(stream_count):
            start = emitter.pointers[0] + offset + stream_index * stream_bytes
            accumulators[:] = [
                x + (start + i * vector_bytes).load(np.int32, isa.lanes)
                for i, x in enumerate(accumulators)
            ]
    emitter.pointers[0].store(accumulators[0] + accumulators[1] + accumulators[2] + accumulators[3])
    return _compile_function(emitter, byte_count + 4 * vector_bytes)


def _compile_function(emitter: Emitter, byte_count: int) -> Callable[[], object]:
    """Compile the function in `emitter`, and bind it to a new buffer of `byte_count` bytes."""
    name, cpu = emitter.finish_function(exported=True).name, emitter.isa.cpu
    image = link_object(emit_object_code(emitter.module_builder.module, cpu))
    code = ExecutableMemory(np.frombuffer(image.code, np.uint8), cpu.architecture)
    memory = allocate_aligned(byte_count)
    memory[:] = 0  # Unwritten pages would all map to the same physical page.
    function = code.bind_function(image.symbols[name], ctypes.c_void_p)
    start = ctypes.c_void_p(get_address(memory))
    return lambda keep_alive=(code, memory): function(start)  # type: ignore[misc]
