"""Loading a `.lite` or `.litex` file as a `Predictor`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from lite.errors import MalformedModelError, UnsupportedError, add_error_context
from lite.format import read_model
from lite.runtime.executable import Executable
from lite.runtime.predictor import Predictor
from lite.system.files import ModelSource
from lite.system.thread_count import resolve_thread_count

if TYPE_CHECKING:
    from lite.precision import Precision
    from lite.target import Target

Threads: TypeAlias = int | Literal["auto"]


def load(
    model: ModelSource,
    target: str | Target = "auto",
    threads: Threads = 1,
    *,
    arena: Any = None,
    memory_limit: int | None = None,
    profile: bool = False,
    precision: Precision = "fp32",
) -> Predictor:
    """Load `model`, a `.lite` path or buffer, and compile it for `target`.

    `auto` selects the cpu target where it is available and the NumPy target elsewhere. `arena` is
    the caller's memory to run in. `memory_limit` bounds the bytes of the arena together with the
    tensors on an OpenCL device. `profile` times each node. `precision="fp16"` computes in half
    precision, and raises `UnsupportedError` where the cpu target cannot.
    """
    from lite.precision import check_precision
    from lite.target import find_target

    thread_count = resolve_thread_count(threads)
    selected_target = (
        find_target("cpu" if target == "auto" else target) if isinstance(target, str) else target
    )
    if check_precision(precision) != "fp32":
        selected_target = selected_target.select_precision(precision)
    reason = selected_target.obstacle()
    if reason and (target != "auto" or precision != "fp32"):
        raise UnsupportedError(reason)
    # A constant beyond the range of float32 becomes an infinity, as it does in a run.
    with add_path_context(model), np.errstate(all="ignore"):
        if reason:
            executable = Executable.from_graph(read_model(model), reason)
        else:
            executable = selected_target.load(model)
    return _create_predictor(executable, thread_count, arena, memory_limit, profile)


def load_compiled(
    model: ModelSource,
    threads: Threads = 1,
    *,
    arena: Any = None,
    memory_limit: int | None = None,
    profile: bool = False,
    mmap: bool = False,
) -> Predictor:
    """Like `load`, for a `.litex` file. It contains machine code, so it must be trusted.

    With `mmap`, the weights are mapped and not copied. Overwriting the file then ends the process.
    """
    thread_count = resolve_thread_count(threads)
    with add_path_context(model):
        executable = Executable.from_file(model, mmap)
    return _create_predictor(executable, thread_count, arena, memory_limit, profile)


@contextmanager
def add_path_context(model: ModelSource) -> Iterator[None]:
    """Prefix any error about the contents of `model` with its path, if it has one."""
    try:
        yield
    except (MalformedModelError, UnsupportedError, MemoryError):
        from lite.system.placeholders import check_not_placeholder

        check_not_placeholder(
            path := os.fspath(model) if isinstance(model, str | os.PathLike) else ""
        )
        with add_error_context(path):
            raise


def _create_predictor(
    executable: Executable, threads: int, arena: Any, memory_limit: int | None, profile: bool
) -> Predictor:
    executable.threads = threads
    if profile:
        from lite.runtime.profile import Profile

        executable.profile = Profile(executable.placement)
    return Predictor(executable, threads, arena, memory_limit)
