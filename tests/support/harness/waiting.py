"""Waiting for another thread or process without depending on how long it takes."""

import time

HANG_TIMEOUT_SECONDS = 600
"""Only ends a test that would otherwise hang. No passing test reaches it."""


def wait_until(condition):
    """Poll `condition` until it returns a true value."""
    deadline = time.monotonic() + HANG_TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"{condition} is still false after the timeout"
        time.sleep(0.01)
