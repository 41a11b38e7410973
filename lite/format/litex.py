"""Reading a `.litex` file: compiled variants for one or more machines.

`docs/reference/format.md` gives the layout. The file has the frame of a `.lite` file, so that any
release can name the one that made it, but a valid file is read from its trailer instead.
"""

from __future__ import annotations

import marshal
import mmap
import os
import struct
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO, NoReturn, TypeAlias, cast

import numpy as np

from lite.dtypes import UINT8, Array
from lite.errors import InputError, MalformedModelError, UnsupportedError
from lite.format.checksum import CHUNK_BYTES, update_checksum
from lite.format.object_table import Entry, StoredObject
from lite.limits import check_byte_count
from lite.system.files import ModelSource, open_for_read
from lite.system.memory import allocate_aligned
from lite.version import __version__

if TYPE_CHECKING:
    from lite.runtime.variant import Variant

Ranges: TypeAlias = Sequence[tuple[int, int]]
"""The offset in the data section and the size of each consecutive part of a block."""
EncodedVariant: TypeAlias = tuple[dict[str, int], Sequence[Entry], Sequence[Ranges]]
"""The table index of each field of a `Variant`, the object table, and the blocks of its arrays."""

TRAILER = struct.Struct("<QQII8s")
"""The offsets of the data and the directory, the checksum and CRC-32 before the latter, a magic."""
TRAILER_MAGIC = b"LITXDIR1"
_CRC_BYTES = 4


def load_variant(source: ModelSource, is_mapped: bool = False) -> Variant:
    """Return the best variant for this machine in `source`, a `.litex` path or buffer.

    Other variants take no memory. If `is_mapped`, the arrays are views of a mapping of the file.
    """
    return _load_selected(source, _select_variant, is_mapped)


def read_variant(source: ModelSource, index: int = 0) -> Variant:
    """Return the variant `index` of `source`, whether or not this machine can run it."""
    return _load_selected(source, lambda variants: variants[index], False)


def _load_selected(
    source: ModelSource,
    select: Callable[[Sequence[EncodedVariant]], EncodedVariant],
    is_mapped: bool,
) -> Variant:
    if not isinstance(source, str | os.PathLike):
        if is_mapped:
            raise InputError("mmap requires the path of a file, got a buffer")
        return _Reader(np.frombuffer(source, UINT8)).read_variant(select, False)
    with open_for_read(source) as stream:
        return _Reader(stream).read_variant(select, is_mapped)


def _select_variant(variants: Sequence[EncodedVariant]) -> EncodedVariant:
    """Return the runnable one of `variants` with the highest priority."""
    reasons: list[str] = []
    runnable: list[tuple[EncodedVariant, Sequence[Any]]] = []
    for variant in variants:
        parts = StoredObject(variant[0], variant[1], ()).compiled_parts
        if reason := next(filter(None, (part.obstacle() for part in parts)), None):
            reasons.append(reason)
        else:
            runnable.append((variant, parts))
    if not runnable:
        raise UnsupportedError(
            f"this machine cannot run the file: {'; '.join(reasons)}. "
            "`lite targets` prints the value to compile it --for"
        )
    if len(runnable) == 1:  # A priority requires the list of all CPUs.
        return runnable[0][0]
    return max(runnable, key=lambda pair: max((x.fitness() for x in pair[1]), default=0))[0]


class _Reader:
    """Reads `source`, which is an open file or a file's bytes, and checks its directory."""

    def __init__(self, source: BinaryIO | Array) -> None:
        self._source = source
        if isinstance(source, np.ndarray):
            self._size = source.size
        else:
            self._size = os.fstat(source.fileno()).st_size
            check_byte_count(self._size, f"the file {source.name}")
        trailer_offset = self._size - TRAILER.size - _CRC_BYTES
        if trailer_offset < 0:
            self._raise_file_error()
        trailer = self._read_range(trailer_offset, TRAILER.size + _CRC_BYTES)
        self._data_offset, self._data_end, self._checksum, crc, magic = TRAILER.unpack_from(trailer)
        if magic != TRAILER_MAGIC or self._data_end > trailer_offset:
            self._raise_file_error()
        directory = self._read_range(self._data_end, trailer_offset - self._data_end)
        crc = zlib.crc32(trailer[:-_CRC_BYTES], zlib.crc32(directory, crc))
        if crc != int.from_bytes(trailer[-_CRC_BYTES:], "little"):
            self._raise_file_error()
        release, self._variants = marshal.loads(directory)
        if release != __version__:
            self._raise_file_error()

    def read_variant(
        self, select: Callable[[Sequence[EncodedVariant]], EncodedVariant], is_mapped: bool
    ) -> Variant:
        """Check the whole file, and return the variant that `select` returns."""
        field_indices, table, block_ranges = select(self._variants)
        mapping = self._map_file() if is_mapped else None
        blocks: list[Array] = []
        destinations: list[tuple[int, Array]] = []
        for ranges in block_ranges:
            if mapping is not None and len(ranges) == 1:
                blocks.append(mapping[self._data_offset + ranges[0][0] :][: ranges[0][1]])
                continue
            blocks.append(remainder := allocate_aligned(sum(size for _, size in ranges)))
            for offset, size in ranges:
                destinations.append((self._data_offset + offset, remainder[:size]))
                remainder = remainder[size:]
        if self._read_contents(destinations) != self._checksum:
            self._raise_file_error()
        for block in blocks:
            block.flags.writeable = False
        return cast("Variant", StoredObject(field_indices, table, blocks))

    def _read_contents(self, destinations: Iterable[tuple[int, Array]]) -> int:
        """Fill each array of `destinations` from its file offset, and return the checksum."""
        overlaps: dict[int, list[tuple[int, Array]]] = {}
        for offset, array in destinations:
            for start in range(offset - offset % CHUNK_BYTES, offset + array.size, CHUNK_BYTES):
                part = array[max(start - offset, 0) : start + CHUNK_BYTES - offset]
                overlaps.setdefault(start, []).append((max(offset - start, 0), part))
        checksum, scratch = 0, np.empty(CHUNK_BYTES, UINT8)
        for start in range(0, self._data_end, CHUNK_BYTES):
            parts = overlaps.get(start, [])
            is_in_place = parts and parts[-1][1].size == CHUNK_BYTES
            chunk = parts.pop()[1] if is_in_place else scratch[: self._data_end - start]
            self._read_into(start, chunk)
            checksum = update_checksum(chunk, checksum)
            for offset, part in parts:
                part[:] = chunk[offset : offset + part.size]
        return checksum

    def _read_into(self, offset: int, destination: Array) -> None:
        if isinstance(self._source, np.ndarray):
            destination[:] = self._source[offset : offset + destination.size]
            return
        self._source.seek(offset)
        if self._source.readinto(destination) != destination.size:  # type: ignore[attr-defined]
            raise MalformedModelError("the file was truncated while it was being read")

    def _read_range(self, offset: int, size: int) -> memoryview:
        self._read_into(offset, contents := allocate_aligned(size))
        return contents.data

    def _map_file(self) -> Array:
        assert not isinstance(self._source, np.ndarray)
        mapping = mmap.mmap(self._source.fileno(), self._size, access=mmap.ACCESS_READ)
        return np.frombuffer(mapping, UINT8)

    def _raise_file_error(self) -> NoReturn:
        """Raise the error that the frame shows: another type or release, or a corrupt file."""
        from lite.format.container import LITEX, check_frame

        check_frame(self._read_range, self._size, LITEX, __version__)
        raise MalformedModelError(f"the file is corrupt: run {LITEX.producer} again")
