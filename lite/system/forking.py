"""Rejecting the use of a resource that a forked child cannot share with its parent."""

import os

from lite.errors import StateError


def check_owner_process(owner_pid: int, subject: str) -> None:
    """Raise `StateError`, naming `subject`, unless this is the process `owner_pid`."""
    if (pid := os.getpid()) != owner_pid:
        raise StateError(
            f"{subject} was opened in process {owner_pid} and cannot be used in its forked child "
            f"{pid}: fork before opening it, or use multiprocessing's 'spawn' start method"
        )
