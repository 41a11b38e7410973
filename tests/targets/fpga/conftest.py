"""Fixtures for the FPGA tests."""

import pytest

from lite_targets.fpga import conformance, driver
from support.harness.waiting import HANG_TIMEOUT_SECONDS


@pytest.fixture(autouse=True)
def extended_timeouts(monkeypatch):
    """A simulated core finishes after a fixed number of polls, regardless of wall-clock time."""
    monkeypatch.setattr(driver, "_STOP_TIMEOUT_SECONDS", HANG_TIMEOUT_SECONDS)
    monkeypatch.setattr(conformance, "_TIMEOUT_SECONDS", HANG_TIMEOUT_SECONDS)
