"""Reporting the progress of a compilation to the program that started it."""

from collections.abc import Callable
from contextvars import ContextVar

progress_listener: ContextVar[Callable[[str, int, int], None]] = ContextVar("progress_listener")
"""A function that takes the arguments of `report_progress`."""


def report_progress(phase: str, finished_count: int, total_count: int) -> None:
    """Report that `finished_count` steps of `phase` are finished. It ends at `total_count`."""
    if listener := progress_listener.get(None):
        listener(phase, finished_count, total_count)
