"""The on-disk cache of compiled models."""

import hashlib
import os
from unittest import mock

import pytest

import lite
from lite_targets import cache
from lite_targets.cpu import CpuTarget
from support.harness.child_process import ChildProcess, fill_disk
from support.models.onnx_models import (
    assert_identical,
    convert_to_bytes,
    make_random_array,
    make_small_cnn,
)


def test_cache_is_bypassed_if_shared_or_missing(tmp_path, monkeypatch):
    contents, x = convert_to_bytes(make_small_cnn()), make_random_array((1, 3, 8, 8))
    cache_directory = tmp_path / "cache"
    monkeypatch.setenv("EDGELITE_CACHE", str(cache_directory))
    expected = lite.load(contents).run(x)
    (entry,) = cache_directory.iterdir()
    assert cache_directory.stat().st_mode & 0o777 == 0o700
    entry.unlink()
    cache_directory.chmod(0o777)
    for location in (cache_directory, "/proc/nowhere", ""):
        monkeypatch.setenv("EDGELITE_CACHE", str(location))
        assert_identical(lite.load(contents).run(x), expected)
    assert not list(cache_directory.iterdir())


def test_cache_evicts_only_oldest_entry(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGELITE_CACHE", str(tmp_path))
    (tmp_path / "unrelated.litex").write_bytes(bytes(100_000))
    size = len(lite.load(convert_to_bytes(make_small_cnn())).executable.serialize())
    (oldest,) = tmp_path.glob("?" * 64 + ".litex")
    os.utime(oldest, (0, 0))
    monkeypatch.setattr("lite_targets.cache.MAX_BYTES", size * 3 // 2)
    lite.load(convert_to_bytes(make_small_cnn(channels=7)))
    assert not oldest.exists()
    assert len(list(tmp_path.iterdir())) == 2


def test_cache_retains_latest_entries_above_its_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGELITE_CACHE", str(tmp_path))
    monkeypatch.setattr("lite_targets.cache.MAX_BYTES", 100)
    entries = [tmp_path / f"{index:064x}.litex" for index in range(4)]
    for index, (entry, size) in enumerate(zip(entries, (200, 200, 100, 200), strict=True)):
        assert cache.write_entry(entry, [bytes(size)])
        os.utime(entry, (index, index))
    assert sorted(tmp_path.iterdir()) == entries[1:]
    contents = convert_to_bytes(make_small_cnn())
    lite.load(contents)
    monkeypatch.delattr(CpuTarget, "compile")
    assert lite.load(contents).target == "cpu"


def test_cache_warns_if_disk_is_full(tmp_path):
    def write_entry():
        with pytest.warns(UserWarning, match="will not find this in the cache: cannot write"):
            return cache.write_entry(tmp_path / "entry", [bytes(1000)])

    assert ChildProcess(fill_disk, write_entry).get_result() is False


def test_cache_hashes_file_only_if_it_may_have_changed(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGELITE_CACHE", str(tmp_path / "cache"))
    (path := tmp_path / "m.lite").write_bytes(contents := convert_to_bytes(make_small_cnn()))
    x = make_random_array((1, 3, 8, 8))
    expected = lite.load(path).run(x)

    def count_hashes():
        with mock.patch("hashlib.sha256", wraps=hashlib.sha256) as sha256:
            assert_identical(lite.load(path).run(x), expected)
        return sha256.call_count

    monkeypatch.setattr("lite_targets.cpu.cache._MIN_STAMPED_AGE_NS", 10**12)
    assert [count_hashes(), count_hashes()] == [1, 1]
    monkeypatch.setattr("lite_targets.cpu.cache._MIN_STAMPED_AGE_NS", -(10**12))
    assert [count_hashes(), count_hashes()] == [1, 0]
    (stamp,) = (tmp_path / "cache").glob("*.stamp")
    stamp.write_bytes(stamp.read_bytes()[:-1])
    assert [count_hashes(), count_hashes()] == [1, 0]
    # As after `cp --preserve`: the inode, the size and the modification time are unchanged.
    status = path.stat()
    path.write_bytes(contents[:-20] + bytes([contents[-20] ^ 1]) + contents[-19:])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(lite.MalformedModelError, match="corrupt"):
        lite.load(path)
