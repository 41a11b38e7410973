"""The on-disk cache that targets share. A missing or corrupt entry only makes a load slower.

Paths are strings, because importing `pathlib` would add a tenth to the time of a cached load.
"""

import errno
import os
import sys
import warnings
from collections.abc import Iterable
from contextlib import suppress

from lite.errors import LiteError
from lite.system.files import PARTIAL_FILE_PATTERN, PathLike, open_atomic_write

MAX_BYTES = 1 << 30
MAX_OVERSIZED_ENTRIES = 2
"""The number of entries above `MAX_BYTES` that are retained, beside that many bytes of others."""
_NO_SPACE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def get_cache_home() -> str:
    """Return the user's base directory for caches. Raises `RuntimeError` if there is no home."""
    variable_name = "LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"
    if configured := os.environ.get(variable_name):
        return configured
    if (home := os.path.expanduser("~")) == "~":
        raise RuntimeError("the user has no home directory")
    return os.path.join(home, ".cache")


def make_fallback_cache_home() -> str | None:
    """Return a temporary directory, removed at exit, if the cache home is read-only or full."""
    import atexit
    import shutil
    import tempfile

    with suppress(OSError, RuntimeError):
        os.makedirs(cache_home := get_cache_home(), 0o700, exist_ok=True)
        usage = shutil.disk_usage(cache_home)
        if os.access(cache_home, os.W_OK) and (usage.free or not usage.total):  # ramfs has no size.
            return None
    with suppress(OSError):
        atexit.register(shutil.rmtree, directory := tempfile.mkdtemp(prefix="edgelite-"), True)
        return directory
    return None


def make_private_directory(path: PathLike) -> bool:
    """Create the directory `path` if needed, and return whether only this user can write to it."""
    os.makedirs(path, 0o700, exist_ok=True)
    if sys.platform == "win32":  # `stat` reports neither the owner nor the ACL there.
        from lite.system.windows_security import is_private_directory

        return is_private_directory(path)
    status = os.stat(path)
    return status.st_uid == os.geteuid() and not status.st_mode & 0o022


def find_cache_directory() -> str | None:
    """Return the cache directory, or None if it is disabled or cannot be used.

    Entries contain executable code, so a directory that other users can write to is not used.
    """
    configured = os.environ.get("EDGELITE_CACHE")
    if configured != "":
        with suppress(OSError, RuntimeError):
            path = configured or os.path.join(get_cache_home(), "edgelite")
            return path if make_private_directory(path) else None
    return None


def mark_entry_used(entry_path: PathLike) -> None:
    """Make `entry_path` the last entry to be evicted."""
    with suppress(OSError):
        os.utime(entry_path)


def write_entry(
    entry_path: PathLike, chunks: Iterable[bytes | memoryview], max_bytes: int | None = None
) -> bool:
    """Write `chunks` to `entry_path`, and return whether that succeeded.

    The least recently used entries with its suffix are then evicted, down to `max_bytes`, which is
    `MAX_BYTES` by default. Only with that default is a full disk reported, as a warning.
    """
    try:
        with open_atomic_write(entry_path) as stream:
            stream.writelines(chunks)
    except LiteError as error:
        if max_bytes is None and getattr(error.__cause__, "errno", None) in _NO_SPACE_ERRORS:
            warnings.warn(f"the next load will not find this in the cache: {error}", stacklevel=2)
        return False
    with suppress(OSError):
        _evict_entries(entry_path, max_bytes)
    return True


def _evict_entries(entry_path: PathLike, max_bytes: int | None) -> None:
    from pathlib import Path

    entry = Path(entry_path)
    paths = [*entry.parent.glob("[0-9a-f]" * 64 + entry.suffix)]
    if max_bytes is None:  # A lower limit would remove the files that others are writing.
        paths += entry.parent.glob(PARTIAL_FILE_PATTERN)
        max_bytes = MAX_BYTES
    total_bytes = oversized_count = 0
    statuses = {path: path.stat() for path in paths}
    # After the clock was set back, the new entry does not have the latest time.
    for path in sorted(paths, key=lambda x: (x != entry, -statuses[x].st_mtime_ns)):
        if (size := statuses[path].st_size) > max_bytes:
            oversized_count += 1
            is_evicted = oversized_count > MAX_OVERSIZED_ENTRIES
        else:
            total_bytes += size
            is_evicted = total_bytes > max_bytes
        if is_evicted:
            path.unlink()
