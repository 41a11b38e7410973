"""Starting and stopping POSIX threads, as `runtime.thread_pool` does from Python."""

import numpy as np

from lite.errors import UnsupportedError
from lite_targets.cpu.compiler.codegen.loops import emit_divmod
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg
from lite_targets.cpu.compiler.library.builder import PREDICTOR_TYPE, LibraryEmitter, routine
from lite_targets.cpu.compiler.library.messages import fail_if
from lite_targets.cpu.runtime.frame import (
    FRACTION_ONE,
    POOL_FUNCTIONS,
    SPINS_BEFORE_STEALING,
    PoolSlot,
    Slot,
    ThreadSlot,
)

_CPU_SET_BYTES = 128


def _get_pool_slot(emit: LibraryEmitter, slot: Index) -> Pointer:
    pool = emit.predictor.address + emit.plan.fixed_bytes
    return pool.add_offset(slot, emit.index_dtype.itemsize)


def _get_thread_slot(emit: LibraryEmitter, thread_id: Reg, slot: int) -> Pointer:
    return _get_pool_slot(emit, thread_id * ThreadSlot.COUNT + PoolSlot.FIRST_THREAD + slot)


def _emit_core_count(emit: LibraryEmitter) -> Reg:
    """Return the number of cores in the affinity mask, or 0 if it cannot be read."""
    mask, count = emit.allocate_stack(_CPU_SET_BYTES), [emit.make_index(0)]
    result = emit.call_import("sched_getaffinity", 0, _CPU_SET_BYTES, mask)
    with emit.emit_if(result.compare("==", 0), count):
        for index in emit.emit_range(0, _CPU_SET_BYTES, count):
            bit_count = (mask + index).load(np.uint8).call_intrinsic("ctpop")
            count[0] += bit_count.astype(emit.index_dtype)
    return count[0]


@routine(PREDICTOR_TYPE, "intptr_t", "void *")
def start_workers(emit: LibraryEmitter, thread_count: Reg, worker: Pointer) -> None:
    """Initialize the zeroed pool, and create `thread_count - 1` threads that start at `worker`."""
    pool, is_oversubscribed = _get_pool_slot(emit, 0), thread_count > _emit_core_count(emit)
    fraction, _ = emit_divmod(thread_count + (FRACTION_ONE - 1), thread_count)
    for slot, value in (
        (PoolSlot.THREAD_COUNT, thread_count),
        (PoolSlot.FRACTION_PER_THREAD, fraction),
        (PoolSlot.SPIN_COUNT, is_oversubscribed.select(1, SPINS_BEFORE_STEALING)),
    ):
        emit.store("intptr_t", _get_pool_slot(emit, slot), value)
    for slot, name in POOL_FUNCTIONS.items():
        emit.store("void *", _get_pool_slot(emit, slot), emit.load_import(name))
    emit.store_slot(Slot.THREAD_POOL, pool)
    emit.predictor.process_id = emit.call_import("getpid")
    for thread_id in emit.emit_range(1, thread_count):
        emit.store("void *", _get_thread_slot(emit, thread_id, ThreadSlot.POOL), pool)
        emit.store("intptr_t", _get_thread_slot(emit, thread_id, ThreadSlot.THREAD_ID), thread_id)
        emit.call_import("sem_init", _get_thread_slot(emit, thread_id, ThreadSlot.SEMAPHORE), 0, 0)
        handle, state = (_get_thread_slot(emit, thread_id, slot) for slot in (ThreadSlot.HANDLE, 0))
        error = emit.call_import("pthread_create", handle, None, worker, state)
        message = "cannot start {} threads: pthread_create returned {}"
        fail_if(emit, error.compare("!=", 0), UnsupportedError, message, thread_count, error)
        emit.predictor.thread_count = thread_id + 1


@routine(PREDICTOR_TYPE)
def stop_workers(emit: LibraryEmitter) -> None:
    """Wake and join the workers. A forked child has none: its runs steal all of their work."""
    predictor = emit.predictor
    emit.return_if(predictor.thread_count <= 1)
    process_id = emit.call_import("getpid").astype(emit.index_dtype)
    emit.return_if(process_id.compare("!=", predictor.process_id))
    emit.store("intptr_t", _get_pool_slot(emit, PoolSlot.IS_STOPPING), True)
    for thread_id in emit.emit_range(1, predictor.thread_count):
        emit.call_import("sem_post", _get_thread_slot(emit, thread_id, ThreadSlot.SEMAPHORE))
        handle = _get_thread_slot(emit, thread_id, ThreadSlot.HANDLE).load_pointer()
        emit.call_import("pthread_join", handle, None)
