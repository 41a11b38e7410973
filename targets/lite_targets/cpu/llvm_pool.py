"""Calling LLVM in child processes, because it handles an error by calling `exit` or `abort`.

This module is outside `compiler`, so that the processes can start while that package is imported.
"""

from __future__ import annotations

import atexit
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import TypeAlias

import llvmlite

from lite.errors import UnsupportedError
from lite.system.processes import get_signal_isolation_options
from lite.system.thread_count import count_fast_cores

_WORKER_SCRIPT = Path(__file__).parent / "compiler" / "output" / "llvm_worker.py"
_MAX_DIAGNOSTIC_LINES = 20
# Python emits IR about as fast as this many processes compile it.
_MAX_WORKERS = 4
_MAX_IDLE_WORKERS = 2
_NODES_PER_WORKER = 24
# On Windows, a signal does not interrupt a wait.
_SIGNAL_POLL_SECONDS = 0.1

_Worker: TypeAlias = "subprocess.Popen[bytes]"
_idle_workers: list[_Worker] = []


class LlvmPool:
    """Runs calls concurrently, each in one process. Leaving its `with` block ends unfinished ones.

    The processes are reused by later pools.
    """

    def __init__(self) -> None:
        self._requests: SimpleQueue[tuple[bytes, Future[bytes]] | None] = SimpleQueue()
        self._workers: list[_Worker] = []
        self._max_worker_count = _get_max_worker_count()
        self._futures: list[Future[bytes]] = []

    def __enter__(self) -> LlvmPool:
        return self

    def __exit__(self, *_: object) -> None:
        is_idle = all(future.done() and not future.exception() for future in self._futures)
        for worker in self._workers:
            self._requests.put(None)
            if is_idle:
                _idle_workers.append(worker)
            else:
                _stop_worker(worker)
        # A single call, such as for the host's name, precedes the use of started processes.
        if len(self._futures) > 1:
            _stop_idle_workers(_MAX_IDLE_WORKERS)

    def submit_call(self, function_name: str, *arguments: str) -> Future[bytes]:
        """Queue a call of a function of `llvm_worker.py`, for `wait_for_result`."""
        self._futures.append(future := Future[bytes]())
        self._requests.put((pickle.dumps((function_name, arguments)), future))
        worker_count = len(self._workers)
        if worker_count < min(self._max_worker_count, sum(not x.done() for x in self._futures)):
            self._workers.append(worker := _acquire_worker())
            threading.Thread(target=self._serve_requests, args=(worker,), daemon=True).start()
        return future

    def _serve_requests(self, worker: _Worker) -> None:
        failure = None
        for request, future in iter(self._requests.get, None):
            try:
                if failure is None:
                    future.set_result(_exchange_messages(worker, request))
            except Exception as error:
                failure = error
            if failure is not None:
                future.set_exception(failure)


def wait_for_result(future: Future[bytes]) -> bytes:
    """Return the result of a call, or raise LLVM's diagnostics."""
    while not wait([future], _SIGNAL_POLL_SECONDS).done:
        pass
    return future.result()


def call_llvm(function_name: str, *arguments: str) -> bytes:
    """Return the result of a function of `llvm_worker.py`, or raise LLVM's diagnostics."""
    with LlvmPool() as pool:
        return wait_for_result(pool.submit_call(function_name, *arguments))


def start_workers(node_count: int) -> None:
    """Start the processes for a graph of `node_count` nodes, without waiting for them."""
    count = min(1 + node_count // _NODES_PER_WORKER, _get_max_worker_count())
    for _ in range(count - len(_idle_workers)):
        _idle_workers.insert(0, _start_worker())


def _get_max_worker_count() -> int:
    return min(count_fast_cores(), _MAX_WORKERS)


def _exchange_messages(worker: _Worker, request: bytes) -> bytes:
    """Send `request` to `worker` and return its result, in the protocol of `llvm_worker.py`."""
    assert worker.stdin and worker.stdout
    # The worker has exited, and its output says why. Windows reports a broken pipe as EINVAL.
    with suppress(OSError):
        worker.stdin.write(request)
        worker.stdin.flush()
    diagnostics = []
    for line in worker.stdout:
        if line.startswith(b"\0"):
            byte_count = int(line[1:])
            if len(result := worker.stdout.read(byte_count)) == byte_count:
                return result
        else:
            diagnostics.append(line.decode(errors="replace"))
    raise UnsupportedError(
        f"LLVM failed with exit status {worker.wait()}; the numpy target runs without it\n"
        + "".join(diagnostics[-_MAX_DIAGNOSTIC_LINES:]).strip()
    )


def _acquire_worker() -> _Worker:
    """Return an idle worker process, or start a new one."""
    with suppress(IndexError):
        # After a fork, `poll` reports the parent's workers as exited.
        while (worker := _idle_workers.pop()).poll() is not None:
            _stop_worker(worker)
        return worker
    return _start_worker()


def _start_worker() -> _Worker:
    try:
        return subprocess.Popen(
            [sys.executable, "-P", "-S", _WORKER_SCRIPT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, "PYTHONPATH": str(Path(llvmlite.__file__).parents[1])},
            **get_signal_isolation_options(),
        )
    except OSError as error:
        raise UnsupportedError(f"cannot start {sys.executable!r} to run LLVM: {error}") from error


def _stop_worker(worker: _Worker) -> None:
    with suppress(OSError), worker:
        worker.kill()


@atexit.register
def _stop_idle_workers(retained_count: int = 0) -> None:
    with suppress(IndexError):
        while True:
            _stop_worker(_idle_workers.pop(retained_count))
