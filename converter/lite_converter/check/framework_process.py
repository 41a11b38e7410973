"""Running the source framework in a subprocess, which isolates its crashes and memory use."""

import importlib.util
import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from subprocess import PIPE
from typing import NamedTuple

from lite_converter.check.protocol import Trace, TraceRequest

_TIMEOUT_SECONDS = 120


class Framework(NamedTuple):
    """A source framework's display name, Python package and kernel sets."""

    name: str
    package: str
    kernels: tuple[str, ...]
    """The kernel sets, as `frameworks.py` names them, in the order in which they are tried."""


ONNX_EVALUATOR = "definition"
"""The `onnx` package's reference evaluator. It mishandles old opsets, so only a match counts."""

FRAMEWORKS = {
    "onnx": Framework("ONNX Runtime", "onnxruntime", ("plain", "optimized", ONNX_EVALUATOR)),
    "tflite": Framework(
        "LiteRT", "ai_edge_litert", ("AUTO", "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "BUILTIN_REF")
    ),
}


class ComparisonUnavailableError(Exception):
    """The framework cannot produce reference tensors, so the check is skipped."""


class FrameworkTimeoutError(ComparisonUnavailableError):
    """The framework is too slow for the model, so its other kernel sets are not tried."""


_idle_process: ContextVar[subprocess.Popen[bytes] | None] = ContextVar("process", default=None)


@contextmanager
def prestart_framework(source: Path) -> Iterator[None]:
    """Start the check's subprocess for `source` now, so that its imports overlap the conversion."""
    framework = FRAMEWORKS.get(source.suffix.removeprefix("."))
    if not (framework and importlib.util.find_spec(framework.package)):
        yield
        return
    with _kill_on_exit(_start_process(framework.package)) as process, _idle_process.set(process):
        yield


def run_framework(request: TraceRequest, kernels: str, directory: Path) -> dict[int, Trace]:
    """Run `frameworks.record_traces` on `request` with `kernels`, saving tensors in `directory`."""
    package = FRAMEWORKS[request.kind].package
    if importlib.util.find_spec(package) is None:
        raise ComparisonUnavailableError(f"{package} is not installed (pip install {package})")
    idle_process = _idle_process.get()
    _idle_process.set(None)
    with _kill_on_exit(idle_process or _start_process(package)) as process:
        try:
            arguments = pickle.dumps((request, kernels, directory))
            output, errors = process.communicate(arguments, _TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            message = f"the framework timed out after {_TIMEOUT_SECONDS} s"
            raise FrameworkTimeoutError(message) from None
    if process.returncode:
        last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
        cause = last_line[:300] or f"exit status {process.returncode}"
        raise ComparisonUnavailableError(f"the framework cannot run the model ({cause})")
    return pickle.loads(output)


def _start_process(package: str) -> subprocess.Popen[bytes]:
    command = [sys.executable, str(Path(__file__).with_name("frameworks.py")), package]
    return subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE)


@contextmanager
def _kill_on_exit(process: subprocess.Popen[bytes]) -> Iterator[subprocess.Popen[bytes]]:
    with process:
        try:
            yield process
        finally:
            process.kill()
