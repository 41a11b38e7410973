"""Running a model so that any access outside its tensors, constants or arena is a segfault."""

import ctypes
import dataclasses
import mmap
import sys

import numpy as np

import lite
from lite.runtime.compiled_control import CompiledControl
from lite.system.windows_api import call_kernel32
from lite_targets.cpu.runtime.delegates import ModelProgram, PartitionProgram

# The flags of `mprotect` and of `VirtualProtect`.
_PROTECTION_FLAGS = {"": (0, 1), "r": (1, 2), "rw": (3, 4)}


def protect_pages(address, length, mode):
    """Set the permissions of `length` bytes at `address` to `mode`, which is "", "r" or "rw"."""
    posix_flags, windows_flags = _PROTECTION_FLAGS[mode]
    arguments = ctypes.c_void_p(address), ctypes.c_size_t(length)
    if sys.platform == "win32":
        call_kernel32("VirtualProtect", *arguments, windows_flags, ctypes.byref(ctypes.c_uint32()))
    else:
        assert not ctypes.CDLL(None).mprotect(*arguments, posix_flags)


def copy_between_guard_pages(array, alignment=1, *, at_end=True, writable=True):
    """Return a copy of `array` in memory that lies between two inaccessible pages.

    Padded to `alignment`, the copy ends at the second page if `at_end`, else it follows the first.
    """
    aligned_bytes = -(-array.nbytes // alignment) * alignment
    accessible_bytes = -(-aligned_bytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, accessible_bytes + 2 * mmap.PAGESIZE), np.uint8)
    start = mmap.PAGESIZE + (accessible_bytes - aligned_bytes) * at_end
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    protect_pages(memory.ctypes.data, memory.size, "")
    if accessible_bytes:
        mode = "rw" if writable else "r"
        protect_pages(memory.ctypes.data + mmap.PAGESIZE, accessible_bytes, mode)
    return copy


def guard_constants(executable, at_end=True):
    """Return a copy of `executable` whose programs' constants are between guard pages."""

    def guard_node(node):
        op = node.op
        if isinstance(op, CompiledControl):
            op = op.map_subgraphs(guard_graph)
        elif isinstance(op, ModelProgram | PartitionProgram):
            constants = op.program.constants
            constants = copy_between_guard_pages(constants, 64, at_end=at_end, writable=False)
            op = op.replace(program=op.program.replace(constants=constants))
        return dataclasses.replace(node, op=op)

    def guard_graph(graph):
        return dataclasses.replace(graph, nodes=[*map(guard_node, graph.nodes)])

    graph = guard_graph(executable.graph)
    return lite.Executable(executable.target, graph, executable.placement, executable.guards)


def run_guarded(predictor, inputs):
    """Run `predictor` on `inputs`, then again with guard pages, and return the second results."""
    return rerun_with_guard_pages(predictor, inputs, predictor.run(inputs))


def rerun_with_guard_pages(predictor, inputs, results, at_end=True):
    """Repeat the run that returned `results`, with guard pages and an arena filled with NaNs."""
    arena = copy_between_guard_pages(
        np.full(predictor.arena_bytes, 0xFF, np.uint8), 64, at_end=at_end
    )
    outputs = [copy_between_guard_pages(np.ones_like(result), at_end=at_end) for result in results]
    executable = guard_constants(predictor.executable, at_end)
    with lite.Predictor(executable, predictor.threads, arena) as guarded_predictor:
        for index, array in enumerate(inputs):
            array = copy_between_guard_pages(array, at_end=at_end, writable=False)
            guarded_predictor.input_tensor(index).share_data_with(lite.TensorLite.from_array(array))
        for index, array in enumerate(outputs):
            guarded_predictor.output_tensor(index).share_data_with(
                lite.TensorLite.from_array(array)
            )
        guarded_predictor.zero_copy_run()
    return outputs
