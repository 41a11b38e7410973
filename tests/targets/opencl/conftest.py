"""Fixtures for the OpenCL tests."""

import pytest

from support.harness.opencl import open_test_device


@pytest.fixture(autouse=True)
def opencl(monkeypatch):
    """The test device. The cache is disabled, since PoCL compiles again to export a binary."""
    monkeypatch.setenv("EDGELITE_CACHE", "")
    return open_test_device()
