"""The script of the child process that renders chat templates. It imports nothing of edgelite's.

Jinja's sandbox keeps a template from Python's internals, but any filter, method or operator may
take unbounded time or memory, even while the template is compiled. So the process is limited.
It reads a line of JSON for each call until EOF, and answers with a line of JSON.
"""

import ctypes
import faulthandler
import functools
import json
import re
import struct
import sys
import time
from typing import Any, NoReturn

from jinja2 import Template
from jinja2.sandbox import ImmutableSandboxedEnvironment

MAX_MEMORY_BYTES = 256 << 20
_MAX_MESSAGE_LENGTH = 500
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(?=\s*[-+]?%\})")
_JOB_EXTENDED_LIMIT_INFORMATION, _JOB_LIMIT_PROCESS_MEMORY = 9, 0x100


class RejectedMessagesError(Exception):
    """The template has called `raise_exception`."""


def raise_exception(message: object) -> NoReturn:
    raise RejectedMessagesError(message)


def format_json(
    value: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Replace Jinja's `tojson`, which escapes HTML, by the one that chat templates expect."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


@functools.cache
def compile_template(source: str) -> Template:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = format_json
    environment.globals.update(raise_exception=raise_exception, strftime_now=time.strftime)
    # A `generation` block only marks the assistant's text for training.
    return environment.from_string(
        _GENERATION_TAG.sub(lambda tag: tag[1] + ("endif" if tag[2] else "if true"), source)
    )


def render_template(source: str, variables: dict[str, Any], max_length: int) -> tuple[str, str]:
    """Return a status, and the text or an error message. The text ends soon after `max_length`."""
    try:
        pieces, length = [], 0
        for piece in compile_template(source).generate(variables):
            pieces.append(piece[: max_length + 1])
            if (length := length + len(piece)) > max_length:
                break
        return "ok", "".join(pieces)
    except MemoryError:
        return "failed", f"it needs more than {MAX_MEMORY_BYTES >> 20} MiB of memory"
    except Exception as error:
        status = "rejected" if isinstance(error, RejectedMessagesError) else "failed"
        return status, str(error)[:_MAX_MESSAGE_LENGTH]


def limit_memory() -> None:
    """Make allocations beyond `MAX_MEMORY_BYTES` fail. macOS has no such limit."""
    if sys.platform == "win32":
        kernel32 = ctypes.WinDLL("kernel32")
        job = kernel32.CreateJobObjectW(None, None)
        # Of JOBOBJECT_EXTENDED_LIMIT_INFORMATION, only LimitFlags and ProcessMemoryLimit are set.
        limits = struct.pack("16xI92xQ24x", _JOB_LIMIT_PROCESS_MEMORY, MAX_MEMORY_BYTES)
        kernel32.SetInformationJobObject(job, _JOB_EXTENDED_LIMIT_INFORMATION, limits, len(limits))
        kernel32.AssignProcessToJobObject(job, ctypes.c_void_p(kernel32.GetCurrentProcess()))
    elif sys.platform == "linux":
        import resource

        limit = resource.getrlimit(resource.RLIMIT_DATA)[0]
        if not 0 <= limit < MAX_MEMORY_BYTES:
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))


def serve_calls() -> None:
    limit_memory()
    for line in sys.stdin.buffer:
        timeout_seconds, *arguments = json.loads(line)
        # This watchdog needs no GIL, so it also ends a long call of a C function.
        faulthandler.dump_traceback_later(timeout_seconds, exit=True)
        print(json.dumps(render_template(*arguments)), flush=True)
        faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    serve_calls()
