"""The agent's content-addressed cache of models and partial uploads."""

import contextlib
import fcntl
import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from lite.errors import FileError, InputError
from lite_targets.cache import make_private_directory

_DIGEST_PATTERN = "[0-9a-f]{64}"
_ENTRY_NAME = re.compile(rf"{_DIGEST_PATTERN}\.(model|part)")


class Store:
    """An LRU cache of `capacity` bytes in `directory`. It modifies only files that it created.

    Agents that share a directory serialize their access with a lock. Each pins the files of its
    latest offer, so that no other agent evicts them.
    """

    def __init__(self, directory: Path, capacity: int) -> None:
        self.directory, self.capacity = directory.absolute(), capacity
        self._pinned_files = contextlib.ExitStack()
        with self._translate_os_errors():
            is_private = make_private_directory(directory)
        if not is_private:
            raise FileError(
                f"other users can write to {directory}, and the cache may contain machine code: "
                "pass a private directory as --cache"
            )

    def get_path(self, digest: str, suffix: str = "model") -> Path:
        """Return the path of the entry `digest`. `suffix` is `part` for a partial upload."""
        if not re.fullmatch(_DIGEST_PATTERN, digest):
            raise InputError(f"the digest must be a hexadecimal SHA-256, got {digest[:80]!r}")
        return self.directory / f"{digest}.{suffix}"

    def has_model(self, digest: str) -> bool:
        """Return whether the model `digest` is stored and intact, and pin it if so."""
        with self._lock_directory():
            return self._pin_if_valid(digest)

    def read_range(self, digest: str, offset: int, size: int) -> bytes:
        """Return up to `size` bytes at `offset` in the model `digest`."""
        with self._lock_directory(), self.get_path(digest).open("rb") as stream:
            stream.seek(offset)
            return stream.read(size)

    def reserve_model(self, digest: str, size: int) -> int:
        """Free `size` bytes for the model `digest`, and return how many are already stored."""
        if not 0 < size <= self.capacity:
            raise FileError(
                f"the model has {size:,} bytes, but the cache's capacity is {self.capacity:,}: "
                "start the agent with a larger --cache-size"
            )
        model_path, partial_path = self.get_path(digest), self.get_path(digest, "part")
        with self._lock_directory():
            self._pinned_files.close()
            self._evict_entries(digest, size)
            if self._pin_if_valid(digest):
                model_path.touch()
                return size
            model_path.unlink(missing_ok=True)
            partial_path.touch()
            self._pin_file(partial_path)
            return self._finalize_upload(digest, size)

    def write_chunk(self, digest: str, size: int, offset: int, contents: bytes | bytearray) -> int:
        """Write `contents` at `offset` in the reserved model `digest` of `size` bytes.

        Returns the number of bytes that are now stored.
        """
        if offset + len(contents) > size:
            raise InputError(
                f"the chunk of {len(contents):,} bytes at offset {offset:,} "
                f"exceeds the upload's size of {size:,}"
            )
        with self._lock_directory():
            if self.get_path(digest).exists():  # Another agent has completed the upload.
                return size
            with self.get_path(digest, "part").open("r+b") as stream:
                # Another agent may have truncated the file after a hash mismatch.
                if offset <= stream.seek(0, os.SEEK_END):
                    stream.seek(offset)
                    stream.write(contents)
            return self._finalize_upload(digest, size)

    def _finalize_upload(self, digest: str, size: int) -> int:
        """Commit the upload `digest` if it has `size` bytes, and return the stored byte count.

        A complete file with the wrong hash, as after a power failure, is truncated.
        """
        partial_path = self.get_path(digest, "part")
        if (stored_bytes := partial_path.stat().st_size) < size:
            return stored_bytes
        if _hash_file(partial_path) == digest:
            partial_path.replace(self.get_path(digest))
            return size
        partial_path.write_bytes(b"")
        return 0

    def _pin_if_valid(self, digest: str) -> bool:
        path = self.get_path(digest)
        if is_valid := path.exists() and _hash_file(path) == digest:
            self._pin_file(path)
        return is_valid

    def _pin_file(self, path: Path) -> None:
        """Take a shared lock on `path`, which prevents its eviction."""
        fcntl.flock(self._pinned_files.enter_context(path.open("rb")), fcntl.LOCK_SH)

    def _evict_entries(self, digest: str, size: int) -> None:
        """Delete the least recently used unpinned entries until `size` bytes fit for `digest`."""
        entries = {x: x.stat() for x in self.directory.iterdir() if _ENTRY_NAME.fullmatch(x.name)}
        disk_capacity = shutil.disk_usage(self.directory).free + sum(
            x.st_size for x in entries.values()
        )
        if size > disk_capacity:
            raise FileError(
                f"the model needs {size:,} bytes, but the file system of {self.directory} "
                f"has {disk_capacity:,} available"
            )
        remaining_bytes = min(self.capacity, disk_capacity) - size
        other_entries = [path for path in entries if path.stem != digest]
        for path in sorted(other_entries, key=lambda path: -entries[path].st_mtime_ns):
            remaining_bytes -= entries[path].st_size
            if remaining_bytes < 0:
                with path.open("rb") as stream, contextlib.suppress(BlockingIOError):
                    fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()

    @contextlib.contextmanager
    def _lock_directory(self) -> Iterator[None]:
        """Hold an exclusive lock on the cache directory."""
        with self._translate_os_errors(), contextlib.ExitStack() as cleanup:
            cleanup.callback(os.close, descriptor := os.open(self.directory, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield

    @contextlib.contextmanager
    def _translate_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise FileError(f"cannot use the cache {self.directory}: {error.strerror}") from error


def _hash_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
