"""One run of an executable in which every tensor, and each arena it grows to, has guard pages."""

from collections.abc import Sequence
from typing import NamedTuple
from unittest import mock

import numpy as np

import lite
from lite.dtypes import UINT8, Array
from lite.runtime.input_checks import match_inputs
from lite.system.memory import ALIGNMENT
from support.harness.guard_pages import copy_between_guard_pages, guard_constants


class RunResult(NamedTuple):
    """The `outputs` or the `error` of a run, and the most arena bytes that it required."""

    outputs: list[Array]
    error: lite.LiteError | None
    arena_bytes: int = 0


def run_with_guard_pages(
    executable: lite.Executable,
    inputs: Sequence[Array],
    thread_count: int,
    memory_limit: int,
    at_end: bool,
) -> RunResult:
    """Run `executable`, and assert that no arena exceeds `memory_limit`.

    Memory ends at a guard page if `at_end`, and else starts at one. It is also filled differently,
    which reveals results that depend on uninitialized memory.
    """
    fill = 0xFF if at_end else 0x01

    def allocate_arena(size: int) -> Array:
        assert size <= memory_limit, f"an arena of {size} bytes exceeds {memory_limit=}"
        return copy_between_guard_pages(np.full(size, fill, UINT8), ALIGNMENT, at_end=at_end)

    arrays = [copy_between_guard_pages(x, at_end=at_end, writable=False) for x in inputs]
    with mock.patch("lite.runtime.context.allocate_aligned", allocate_arena):
        guarded = guard_constants(executable, at_end)
        session = guarded.create_session(thread_count, None, memory_limit)
        try:
            session.resize(match_inputs(executable.graph_inputs, arrays))
            outputs = [
                None
                if shape is None
                else copy_between_guard_pages(np.full(shape, at_end, value.dtype), at_end=at_end)
                for value, shape in zip(executable.results, session.output_shapes, strict=True)
            ]
            session.bind_io(arrays, outputs)
            session.run()
            data_outputs = iter(session.get_data_outputs())
            results = [np.array(next(data_outputs) if x is None else x) for x in outputs]
            return RunResult(results, None, session.get_arena_bytes())
        except lite.LiteError as error:
            return RunResult([], error, session.get_arena_bytes())
        finally:
            session.close()
