"""Board timeouts that expire under a test's control, and never because the machine is slow."""

import time

from lite_tools.board import Board, connection
from lite_tools.commands import board as board_command
from lite_tools.wire import transports
from support.harness.waiting import HANG_TIMEOUT_SECONDS


def extend_timeouts(monkeypatch):
    """Raise the default timeouts of the board tools to `HANG_TIMEOUT_SECONDS`."""
    monkeypatch.setitem(Board.__init__.__kwdefaults__, "timeout", HANG_TIMEOUT_SECONDS)
    monkeypatch.setattr(board_command, "DEFAULT_TIMEOUT", HANG_TIMEOUT_SECONDS)
    monkeypatch.setattr(transports, "_EXIT_TIMEOUT_SECONDS", HANG_TIMEOUT_SECONDS)


class ConnectionClock:
    """Replaces `time` in `connection`. It jumps past the timeout whenever a predicate holds.

    `expires_after_read` is evaluated after each read of the transport, whose bytes are collected in
    `received`, and `expires_after_sleep` between attempts to reopen a port.
    """

    def __init__(self, monkeypatch):
        self.offset_seconds, self.received = 0.0, b""
        self.expires_after_read = self.expires_after_sleep = lambda: False
        read = connection.Connection._read_transport

        def read_and_advance(instance):
            data = read(instance)
            self.received += data
            self._expire_if(self.expires_after_read)
            return data

        monkeypatch.setattr(connection, "time", self)
        monkeypatch.setattr(connection.Connection, "_read_transport", read_and_advance)

    def monotonic(self):
        return time.monotonic() + self.offset_seconds

    def sleep(self, seconds):
        time.sleep(seconds)
        self._expire_if(self.expires_after_sleep)

    def _expire_if(self, predicate):
        if predicate():
            self.offset_seconds += 2 * HANG_TIMEOUT_SECONDS
