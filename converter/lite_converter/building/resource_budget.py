"""Limits on the work and memory of one conversion, proportional to the size of its source.

Functions, loops, shared tables and constant folding let a small file describe an unbounded amount
of work. A step is one node, or one item of a list that is read from the source.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from lite.errors import UnsupportedError

_BASE_STEPS, _MAX_STEPS = 10_000, 4_000_000
_BASE_MEMORY_BYTES, _MEMORY_PER_SOURCE_BYTE = 128 << 20, 32


@dataclass
class _ResourceBudget:
    """The limits and the amounts charged so far. Memory is in bytes."""

    max_steps: float = math.inf
    max_memory: float = math.inf
    steps: int = 0
    memory: int = 0
    optional_memory: int = 0


_CURRENT_BUDGET: ContextVar[_ResourceBudget | None] = ContextVar("resource_budget", default=None)


@contextmanager
def limit_resources(source_bytes: int) -> Iterator[None]:
    """Enforce the budget for a source of `source_bytes` in the block. Outside it there is none."""
    steps = min(_BASE_STEPS + source_bytes, _MAX_STEPS)
    token = _CURRENT_BUDGET.set(
        _ResourceBudget(steps, _BASE_MEMORY_BYTES + _MEMORY_PER_SOURCE_BYTE * source_bytes)
    )
    try:
        yield
    finally:
        _CURRENT_BUDGET.reset(token)


def charge_budget(steps: int = 0, memory: int = 0) -> None:
    """Charge `steps` and `memory` bytes in advance, and raise `UnsupportedError` over the limit."""
    budget = _get_current_budget()
    budget.steps += max(steps, 0)
    budget.memory += max(memory, 0)
    if budget.steps > budget.max_steps:
        limit = f"{budget.max_steps:,} nodes and list items"
    elif budget.memory > budget.max_memory:
        limit = f"{budget.max_memory:,} bytes of constants"
    else:
        return
    raise UnsupportedError(f"the model expands to over {limit}, the limit for a file of its size")


def try_charge_budget(memory: int) -> bool:
    """Charge `memory` bytes for optional work, or return False if that exceeds the limit.

    Optional work is counted separately from `charge_budget`, against a limit of the same size.
    """
    budget = _get_current_budget()
    if budget.optional_memory + memory > budget.max_memory:
        return False
    budget.optional_memory += memory
    return True


def is_half_of_budget_used() -> bool:
    """Return whether more than half of the allowed steps have been charged."""
    return 2 * _get_current_budget().steps > _get_current_budget().max_steps


def _get_current_budget() -> _ResourceBudget:
    return _CURRENT_BUDGET.get() or _ResourceBudget()
