"""Reserving the memory of dynamic tensors and of the workspace, on the heap or in an arena.

Offsets are assigned in both cases, so a predictor on the heap measures what an arena would need.
"""

import numpy as np

from lite.dtypes import BOOL
from lite.errors import MemoryLimitError
from lite.system.memory import ALIGNMENT
from lite_targets.cpu.compiler.codegen.loops import emit_while
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg, emit_max
from lite_targets.cpu.compiler.library.builder import PREDICTOR_TYPE, LibraryEmitter, routine
from lite_targets.cpu.compiler.library.function_emitter import Record
from lite_targets.cpu.compiler.library.messages import fail_if
from lite_targets.cpu.compiler.library.tables import TensorKind

LIMIT_MESSAGE = "the predictor needs at least {} bytes, but its arena or memory_limit allows {}"
ALLOCATION_MESSAGE = "cannot allocate {} bytes"


def align_size(byte_count: Reg) -> Reg:
    """Return `byte_count` rounded up to `ALIGNMENT`, as an int64 so that sums cannot overflow."""
    return (byte_count.astype(np.int64) + (ALIGNMENT - 1)) & -ALIGNMENT


def align_address(emit: LibraryEmitter, address: Pointer) -> Pointer:
    return address + (-emit.to_integer(address) & (ALIGNMENT - 1))


def get_end_offset(state: Record) -> Reg:
    """Return the offset after the reserved memory of the tensor `state`."""
    return state.offset + ((state.byte_count + (ALIGNMENT - 1)) & -ALIGNMENT)


@routine("void *", "intptr_t")
def clear_memory(emit: LibraryEmitter, address: Pointer, byte_count: Reg) -> None:
    """Zero `byte_count` bytes, rounded up to a whole word, at the aligned `address`."""
    for offset in emit.emit_loop(0, byte_count, emit.index_dtype.itemsize):
        emit.store("intptr_t", address + offset, 0)


@routine(PREDICTOR_TYPE, "intptr_t", "intptr_t", "intptr_t", "intptr_t")
def reserve_memory(
    emit: LibraryEmitter, index: Reg, offset: Reg, byte_count: Reg, preserved_bytes: Reg
) -> None:
    """Give the tensor `index` its own `byte_count` bytes, which are at `offset` in an arena.

    The first `preserved_bytes` keep their contents.
    """
    predictor, state = emit.predictor, emit.get_tensor(index).state
    wide_size = align_size(byte_count)
    required_bytes = offset.astype(np.int64) + wide_size + ALIGNMENT
    is_excessive = required_bytes > predictor.limit.astype(np.int64)
    fail_if(emit, is_excessive, MemoryLimitError, LIMIT_MESSAGE, required_bytes, predictor.limit)
    size = wide_size.astype(emit.index_dtype)
    if emit.library.has_heap:
        with emit.emit_if(emit.is_nonnull(predictor.allocation)):
            _emit_reallocation(emit, state, size, preserved_bytes)
    with emit.emit_if(emit.is_null(predictor.allocation)):
        # Kernels read padding that they never wrote, which memory checkers would report.
        cleared_bytes = predictor.cleared_bytes
        clear_memory(emit, predictor.address + cleared_bytes, offset + size - cleared_bytes)
        predictor.cleared_bytes = emit_max(cleared_bytes, offset + size)
        state.own_data, state.capacity = predictor.address + offset, size
    state.offset, state.has_own_data = offset, True


def _emit_reallocation(
    emit: LibraryEmitter, state: Record, size: Reg, preserved_bytes: Reg
) -> None:
    """Under a memory limit a block also shrinks, so that the blocks' total stays within it."""
    must_shrink = (size < state.capacity) & (emit.predictor.is_limited > 0)
    with emit.emit_if(emit.is_null(state.allocation) | (size > state.capacity) | must_shrink):
        allocation = emit.call_import("calloc", size + ALIGNMENT, 1)
        fail_if(emit, emit.is_null(allocation), MemoryLimitError, ALLOCATION_MESSAGE, size)
        data = align_address(emit, allocation)
        with emit.emit_if(preserved_bytes > 0):
            emit.call_import("memcpy", data, state.own_data, preserved_bytes)
        emit.call_import("free", state.allocation)
        state.allocation, state.own_data, state.capacity = allocation, data, size


@routine(PREDICTOR_TYPE, "intptr_t")
def reserve_input(emit: LibraryEmitter, index: Reg) -> None:
    """Unless the input `index` has memory, reserve the lowest gap between the other inputs."""
    state = emit.get_tensor(index).state
    emit.return_if((state.has_own_data > 0) | emit.is_nonnull(state.bound_data))
    search = [emit.predictor.dynamic_offset, emit.make_literal(True, BOOL)]
    with emit_while(emit, lambda: search[1], search):
        search[1] = emit.make_literal(False, BOOL)
        for other_index in emit.emit_range(0, emit.model.first_output, search):
            other, offset = emit.get_tensor(other_index).state, search[0]
            end = get_end_offset(other)
            overlaps = (offset < end) & (other.offset - offset < state.byte_count)
            overlaps &= other.has_own_data > 0
            search[:] = overlaps.select(end, offset), search[1] | overlaps
    emit.emit_return(reserve_memory(emit, index, search[0], state.byte_count, 0))


def emit_input_reservation(emit: LibraryEmitter, index: Index) -> None:
    """Call `reserve_input` if the model has dynamic inputs. Static tensors always have memory."""
    if emit.model.has_dynamic_inputs:
        reserve_input.call_checked(emit, index)


def emit_output_reservations(emit: LibraryEmitter) -> Reg:
    """Reserve the unbound dynamic outputs above all inputs, and return the next free offset."""
    model, end = emit.model, [emit.predictor.dynamic_offset]
    if not model.has_dynamic_inputs:
        return end[0]
    for index in emit.emit_range(0, len(model.tensors), end):
        info, state = emit.get_tensor(index)
        with emit.emit_if((index >= model.first_output) & (info.kind > TensorKind.STATIC)):
            state.has_own_data = False
            is_unbound = emit.is_null(state.bound_data)
            with emit.emit_if(is_unbound & info.kind.compare("==", TensorKind.FROM_INPUTS)):
                reserve_memory.call_checked(emit, index, end[0], state.byte_count, 0)
        is_reserved = emit.make_index(state.has_own_data) > 0
        end[0] = is_reserved.select(emit_max(end[0], get_end_offset(state)), end[0])
    return end[0]


def emit_release(emit: LibraryEmitter) -> None:
    """Free the predictor's heap blocks, if it has any."""
    if emit.library.has_heap:
        with emit.emit_if(emit.is_nonnull(emit.predictor.allocation)):
            for index in emit.emit_range(0, len(emit.model.tensors) + 1):
                emit.call_import("free", emit.get_tensor(index).state.allocation)
            emit.call_import("free", emit.predictor.allocation)
