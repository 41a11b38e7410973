"""Checksummed entries for program binaries and tunings, in the shared cache directory."""

import hashlib
from pathlib import Path

from lite_targets import cache

_DIGEST_BYTES = hashlib.sha256().digest_size


def get_entry_path(kind: str, *key: object) -> Path | None:
    """Return the path for `key`, with the suffix `kind`, or None if there is no cache."""
    directory = cache.find_cache_directory()
    name = f"{hashlib.sha256(repr(key).encode()).hexdigest()}.{kind}"
    return Path(directory, name) if directory else None


def read_entry(entry: Path | None) -> bytes | None:
    """Return the contents of `entry`, or None if missing or corrupt: drivers crash on those."""
    if entry is None:
        return None
    cache.mark_entry_used(entry)
    try:
        stored = entry.read_bytes()
    except OSError:
        return None
    digest, contents = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return contents if hashlib.sha256(contents).digest() == digest else None


def write_entry(entry: Path, contents: bytes) -> None:
    """Write `contents` to `entry`, preceded by their SHA-256 digest."""
    cache.write_entry(entry, [hashlib.sha256(contents).digest(), contents])
