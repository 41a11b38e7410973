"""The fallback for a cache home that cannot be written."""

import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from lite_targets import cache


@pytest.mark.parametrize(
    ("total_bytes", "free_bytes", "has_fallback"),
    [(1 << 20, 4096, False), (1 << 20, 0, True), (0, 0, False)],
    ids=["writable", "full", "ramfs"],
)
def test_cache_home_falls_back_only_if_full(
    tmp_path, monkeypatch, total_bytes, free_bytes, has_fallback
):
    usage = SimpleNamespace(total=total_bytes, free=free_bytes)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    directory = cache.make_fallback_cache_home()
    assert (directory is not None) == has_fallback
    assert list(tmp_path.glob("edgelite-*")) == ([Path(directory)] if has_fallback else [])
