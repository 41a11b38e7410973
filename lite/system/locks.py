"""Mutual exclusion that neither a signal handler nor a forked child can deadlock on."""

import _thread
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lite.errors import StateError


class CallLock:
    """Serializes the calls on one object.

    Another thread blocks until the current call returns. A re-entrant call, from a signal handler,
    a finalizer or a callback, would wait for its own thread: it is deferred or rejected instead.
    """

    __slots__ = ("__weakref__", "_subject", "deferred", "is_held", "mutex")

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self.reset()
        _LOCKS.add(self)

    def reset(self) -> None:
        """Replace the mutex, and discard the holder and the deferred actions."""
        self.mutex = _thread.RLock()
        self.is_held = False
        self.deferred: list[Callable[[], object]] = []

    @contextmanager
    def hold(self) -> Iterator[None]:
        """Hold the lock during the block. Raise `StateError` if this thread already holds it."""
        with self.mutex:
            if self.is_held:
                raise self.create_reentry_error()
            try:
                self.is_held = True
                yield
            finally:
                self.is_held = False
                self.run_deferred()

    def call_or_defer(self, action: Callable[[], object]) -> None:
        """Call `action` with the lock held: now, or when the interrupted call releases the lock."""
        with self.mutex:
            self.deferred.append(action)
            if not self.is_held:
                self.run_deferred()

    def run_deferred(self) -> None:
        """Call the deferred actions in order, with the lock held."""
        if self.deferred:
            with self.hold():
                while self.deferred:
                    self.deferred.pop(0)()

    def create_reentry_error(self) -> StateError:
        return StateError(
            f"re-entrant call: {self._subject} is in use by a call on this thread that has not "
            "returned, such as one that a signal handler or a callback interrupted"
        )


_LOCKS: weakref.WeakSet[CallLock] = weakref.WeakSet()


def _reset_locks() -> None:
    """The threads that held locks in the parent do not exist in a forked child."""
    for lock in _LOCKS:
        lock.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_locks)
