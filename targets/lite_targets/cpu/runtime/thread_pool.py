"""The worker threads of a predictor. They run only generated code, and never hold the GIL."""

from __future__ import annotations

import os
import weakref

import numpy as np

from lite.dtypes import Array
from lite.errors import UnsupportedError
from lite.system.memory import allocate_aligned, get_address
from lite.system.thread_count import get_allowed_cores
from lite_targets.cpu.runtime.executable_memory import ExecutableMemory
from lite_targets.cpu.runtime.frame import FRACTION_ONE, SPINS_BEFORE_STEALING, PoolSlot, ThreadSlot
from lite_targets.cpu.runtime.systems import require_operating_system

_open_pools: weakref.WeakSet[ThreadPool] = weakref.WeakSet()


class ThreadPool:
    """`thread_count - 1` workers that start at `worker_offset` in `code`. The caller is thread 0.

    Any program can use the pool, because all implement the same protocol.
    """

    def __init__(self, thread_count: int, code: ExecutableMemory, worker_offset: int) -> None:
        slot_count = PoolSlot.FIRST_THREAD + thread_count * ThreadSlot.COUNT
        self.state = allocate_aligned(slot_count * np.dtype(np.uintp).itemsize).view(np.uintp)
        self._thread_count, self._worker_address = thread_count, code.address + worker_offset
        self._handles: list[object] = []
        # This also runs at exit, before the interpreter unmaps the code. A run that is in progress
        # then finishes without the workers.
        self._finalizer = weakref.finalize(self, _stop_workers, self.state, self._handles, code)
        _open_pools.add(self)
        self.start_workers()

    def start_workers(self) -> None:
        """Reset the state and create the worker threads."""
        state, system = self.state, require_operating_system()
        state[:] = 0
        state[PoolSlot.THREAD_COUNT] = self._thread_count
        state[PoolSlot.FRACTION_PER_THREAD] = -(-FRACTION_ONE // self._thread_count)
        for slot, address in system.get_pool_functions().items():
            state[slot] = address
        is_oversubscribed = self._thread_count > len(get_allowed_cores())
        state[PoolSlot.SPIN_COUNT] = 1 if is_oversubscribed else SPINS_BEFORE_STEALING
        self._handles.clear()
        for thread_id in range(1, self._thread_count):
            thread_state = _get_thread_state(state, thread_id)
            thread_state[ThreadSlot.POOL] = get_address(state)
            thread_state[ThreadSlot.THREAD_ID] = thread_id
            addresses = map(get_address, (thread_state, thread_state[ThreadSlot.SEMAPHORE :]))
            try:
                handle = system.start_worker(self._worker_address, *addresses)
            except OSError as error:
                raise UnsupportedError(
                    f"cannot start {self._thread_count} threads: {error.strerror}"
                ) from error
            self._handles.append(handle)

    def close(self) -> None:
        """Stop and join the worker threads."""
        _open_pools.discard(self)
        self._finalizer()


def _get_thread_state(pool_state: Array, thread_id: int) -> Array:
    return pool_state[PoolSlot.FIRST_THREAD + thread_id * ThreadSlot.COUNT :]


def _stop_workers(state: Array, handles: list[object], code: ExecutableMemory) -> None:
    """Wake and join the threads of `handles`. The reference to `code` keeps it mapped meanwhile."""
    state[PoolSlot.IS_STOPPING] = 1
    for thread_id, handle in enumerate(handles, 1):
        semaphore = _get_thread_state(state, thread_id)[ThreadSlot.SEMAPHORE :]
        require_operating_system().stop_worker(handle, get_address(semaphore))


def _restart_pools() -> None:
    """Recreate the workers in a forked child, which inherits the pools but not their threads."""
    for pool in _open_pools:
        pool.start_workers()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_pools)
