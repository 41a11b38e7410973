"""Rendering an untrusted Jinja template in a child process, which later calls reuse."""

from __future__ import annotations

import atexit
import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from lite.errors import InputError, MalformedModelError, UnsupportedError, require_extra
from lite.system.locks import CallLock
from lite.system.processes import get_signal_isolation_options

TIMEOUT_SECONDS = 3.0
_WORKER_SCRIPT = Path(__file__).with_name("template_worker.py")

_lock = CallLock("the chat template's process")
_worker: subprocess.Popen[bytes] | None = None


def render_template(source: str, variables: Mapping[str, Any], max_length: int) -> str:
    """Return the text of the template `source`, which ends early if it exceeds `max_length`."""
    request = json.dumps([TIMEOUT_SECONDS, source, variables, max_length]).encode() + b"\n"
    with _lock.hold():
        worker, start_time, response = _acquire_worker(), time.monotonic(), b""
        try:
            response = _exchange_lines(worker, request)
        finally:
            if not response.endswith(b"\n"):
                _stop_worker()
    if response.endswith(b"\n"):
        status, text = json.loads(response)
    elif time.monotonic() - start_time >= TIMEOUT_SECONDS:
        status, text = "failed", f"it takes more than {TIMEOUT_SECONDS:g} s"
    else:
        status, text = "failed", f"its process exited with status {worker.returncode}"
    if status == "rejected":
        raise InputError(f"the model's chat template rejects the messages: {text}")
    if status == "failed":
        raise MalformedModelError(f"the model's chat template failed: {text}")
    return text


def _exchange_lines(worker: subprocess.Popen[bytes], request: bytes) -> bytes:
    assert worker.stdin and worker.stdout
    with suppress(OSError):  # If the worker has exited, the response is empty.
        worker.stdin.write(request)
        worker.stdin.flush()
    return worker.stdout.readline()


def _acquire_worker() -> subprocess.Popen[bytes]:
    """Return the worker process, which is started if there is none."""
    global _worker
    # After a fork, `poll` reports the parent's worker as exited.
    if _worker and _worker.poll() is None:
        return _worker
    _stop_worker()
    with require_extra("text", "a chat template"):
        import jinja2
        import markupsafe
    directories = (str(Path(package.__path__[0]).parent) for package in (jinja2, markupsafe))
    try:
        _worker = subprocess.Popen(
            [sys.executable, "-P", "-S", _WORKER_SCRIPT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(directories)},
            **get_signal_isolation_options(),
        )
    except OSError as error:
        raise UnsupportedError(
            f"cannot start {sys.executable!r} to render the chat template: {error}"
        ) from error
    return _worker


@atexit.register
def _stop_worker() -> None:
    global _worker
    worker, _worker = _worker, None
    if worker:
        with suppress(OSError), worker:
            worker.kill()
