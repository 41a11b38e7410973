"""The on-disk cache of compiled models.

An entry is named by the SHA-256 of a model and of the compiler's environment. As in Git's index, a
stamp records that name for a file's status, so that an unchanged file is not read again.
"""

from __future__ import annotations

import importlib.util
import os
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec
from typing import TYPE_CHECKING, BinaryIO

import lite
from lite.errors import LiteError
from lite.format import parse_model, read_model
from lite.limits import check_byte_count
from lite.runtime.executable import Executable
from lite.system.files import ModelSource, PathLike, open_for_read
from lite_targets import cache
from lite_targets.cpu.runtime import host

if TYPE_CHECKING:
    from lite.ir.graph import Graph

_CPU_DIRECTORY = os.path.dirname(__file__)
# The packages whose sources determine the generated code.
_SOURCE_DIRECTORIES = (
    os.path.dirname(lite.__file__),
    _CPU_DIRECTORY,
    os.path.join(os.path.dirname(_CPU_DIRECTORY), "codegen"),
)
_CHUNK_BYTES = 1 << 18
_CRC_BYTES = 4
# A file that changed more recently could change again without a new time. FAT has this resolution.
_MIN_STAMPED_AGE_NS = 2_000_000_000
_MAX_STAMP_BYTES = 1 << 18


def find_compiler_packages() -> list[ModuleSpec | None]:
    """Return the spec of each package that the compiler requires, or None if it is missing."""
    return [importlib.util.find_spec(name) for name in ("llvmlite", "elftools")]


def load_or_compile(
    source: ModelSource, settings: str, compile_graph: Callable[[Graph], Executable]
) -> Executable:
    """Return the cached executable for `source` and `settings`, or cache that of `compile_graph`.

    Unlike the compiler's result, the executable does not retain the weights of `source`.
    """
    if (directory := cache.find_cache_directory()) is None:
        return Executable.from_file(compile_graph(read_model(source)).serialize())
    entries = _CacheEntries(directory, settings)
    with suppress(LiteError):
        if entry_path := entries.find_path(source):
            return _load_entry(entry_path)
    entry_path, executable = _compile_source(source, entries, compile_graph)
    if cache.write_entry(entry_path, executable.encode_chunks()):
        with suppress(LiteError):  # Another process may have evicted it.
            return _load_entry(entry_path)
    return Executable.from_file(executable.serialize())


def _load_entry(entry_path: str) -> Executable:
    cache.mark_entry_used(entry_path)
    return Executable.from_file(entry_path)


def _compile_source(
    source: ModelSource, entries: _CacheEntries, compile_graph: Callable[[Graph], Executable]
) -> tuple[str, Executable]:
    """Return the entry's path and the executable for the same bytes, even if `source` changes."""
    from lite.format.container import read_source

    blob = read_source(source)
    return entries.compute_path([blob.data]), compile_graph(parse_model(blob))


class _CacheEntries:
    """The paths in `directory` of the entries for `settings`, this machine and this compiler."""

    def __init__(self, directory: str, settings: str) -> None:
        self._directory, machine = directory, host.detect_machine()
        versions = [x for path in _SOURCE_DIRECTORIES for x in _iterate_source_versions(path)]
        if (llvmlite := importlib.util.find_spec("llvmlite")) and llvmlite.origin:
            versions.append(_get_file_version(llvmlite.origin))
        compiler_crc = zlib.crc32(os.fsencode("".join(sorted(versions))))
        self._environment = repr((settings, sorted(machine.features), machine.model, compiler_crc))

    def compute_path(self, chunks: Iterable[bytes | bytearray | memoryview]) -> str:
        """Return the path of the entry for the model whose bytes are `chunks`."""
        import hashlib

        key = hashlib.sha256(self._environment.encode())
        for chunk in chunks:
            key.update(chunk)
        return os.path.join(self._directory, f"{key.hexdigest()}.litex")

    def find_path(self, source: ModelSource) -> str | None:
        """Return the path of the entry for `source`, or None if it is not a regular file."""
        if not isinstance(source, str | os.PathLike):
            return self.compute_path([source])
        if not os.path.isfile(source):
            return None
        with open_for_read(source) as stream:
            return self._find_file_entry(source, stream)

    def _find_file_entry(self, path: PathLike, stream: BinaryIO) -> str:
        now_ns, status = time.time_ns(), os.fstat(stream.fileno())
        check_byte_count(size := status.st_size, f"the file {stream.name}")
        stream.seek(max(size - _CRC_BYTES, 0))
        identity = (status.st_dev, status.st_ino, size, status.st_mtime_ns, status.st_ctime_ns)
        key = f"{identity} {stream.read(_CRC_BYTES).hex()} {self._environment}\n".encode()
        stamp_name = zlib.crc32(os.fsencode(os.path.abspath(path)) + self._environment.encode())
        stamp_path = os.path.join(self._directory, f"{stamp_name:064x}.stamp")
        with suppress(LiteError), open_for_read(stamp_path) as stamp:
            if stamp.readline() == key and (name := stamp.read().decode("latin-1")).isalnum():
                cache.mark_entry_used(stamp_path)
                if os.path.exists(entry_path := os.path.join(self._directory, f"{name}.litex")):
                    return entry_path
        stream.seek(0)
        entry_path = self.compute_path(
            stream.read(_CHUNK_BYTES) for _ in range(0, size, _CHUNK_BYTES)
        )
        is_stable = now_ns - max(status.st_mtime_ns, status.st_ctime_ns) > _MIN_STAMPED_AGE_NS
        # A write during the hashing changes the status, so the stamp then never matches.
        if is_stable and os.path.exists(entry_path):
            name = os.path.basename(entry_path).removesuffix(".litex")
            cache.write_entry(stamp_path, [key, name.encode()], _MAX_STAMP_BYTES)
        return entry_path


def _iterate_source_versions(directory: str) -> Iterator[str]:
    for entry in os.scandir(directory):
        if entry.name.endswith(".py"):
            yield _get_file_version(entry.path)
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _iterate_source_versions(entry.path)


def _get_file_version(path: str) -> str:
    status = os.stat(path)
    return f"{path} {status.st_size} {status.st_mtime_ns}\n"
