"""The container of `.lite` and `.litex` files: description, aligned data and checksum."""

import os
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from lite.dtypes import UINT8, Array, DType
from lite.errors import MalformedModelError, UnsupportedError
from lite.format import schema_generated as schema
from lite.ir.extent import round_up
from lite.limits import check_byte_count
from lite.system.files import ModelSource, open_for_read
from lite.system.memory import ALIGNMENT, allocate_aligned

VERSION = 2
"""The newest format. It adds state without contents, and only files that have such state use it."""
HEADER_BYTES = 12
_UINT32 = struct.Struct("<I")
_CRC_RESIDUE = 0x2144DF1C  # The CRC-32 of any message that is followed by its own CRC-32.
_CHUNK_BYTES = 1 << 20

ELEMENT_TYPES: dict[int, DType] = {
    code: np.dtype(name) for name, code in vars(schema.ElementType).items() if name[0] != "_"
}


class FileKind(NamedTuple):
    """A file type's identifier and suffix, and how users create and open it."""

    identifier: bytes
    suffix: str
    producer: str
    open_hint: str


LITE = FileKind(b"LITE", ".lite", "`lite convert`", "lite.load, or without --compiled")
LITEX = FileKind(
    b"LITX",
    ".litex",
    "`lite compile`",
    "lite.load_compiled or --compiled, if you trust it as a program",
)


def read_source(source: ModelSource) -> Array:
    """Return a private, aligned, read-only copy of `source`, a path or a buffer."""
    if isinstance(source, str | os.PathLike):
        with open_for_read(source) as stream:
            check_byte_count(size := os.fstat(stream.fileno()).st_size, f"the file {stream.name}")
            blob = allocate_aligned(size)
            blob = blob[: stream.readinto(blob)]  # type: ignore[attr-defined]
    else:
        buffer = np.frombuffer(source, UINT8)
        blob = allocate_aligned(buffer.size)
        blob[:] = buffer
    blob.flags.writeable = False
    return blob


def get_data_offset(description_bytes: int) -> int:
    """Return the offset of the data section after a description of `description_bytes`."""
    return round_up(description_bytes, ALIGNMENT)


def append_crc(chunks: Iterable[bytes | memoryview], crc: int = 0) -> Iterator[bytes | memoryview]:
    """Yield `chunks`, and then their CRC-32, which continues `crc`."""
    for chunk in chunks:
        crc = zlib.crc32(chunk, crc)
        yield chunk
    yield _UINT32.pack(crc)


def read_description_size(header: Array, kind: FileKind) -> int:
    """Return the description's size from `header`, the start of a file of type `kind`."""
    identifier = header[8:HEADER_BYTES].tobytes()
    if identifier == kind.identifier:
        return _UINT32.size + _UINT32.unpack_from(header.data)[0]
    for other in (LITE, LITEX):
        if identifier == other.identifier:
            raise MalformedModelError(
                f"this is a {other.suffix} file: open it with {other.open_hint}"
            )
    raise MalformedModelError(f"this is not a {kind.suffix} file; {kind.producer} makes one")


def check_integrity(blob: Array, kind: FileKind) -> None:
    """Raise if `blob` is not a complete, uncorrupted file of type `kind`."""
    check_frame(lambda offset, size: blob[offset : offset + size].data, blob.size, kind)


def check_frame(
    read_range: Callable[[int, int], memoryview], file_size: int, kind: FileKind, release: str = ""
) -> None:
    """Like `check_integrity`, for the file whose bytes `read_range(offset, size)` returns.

    Unless `release` is empty, that release must have written the file.
    """
    header = np.frombuffer(read_range(0, min(HEADER_BYTES, file_size)), UINT8)
    end, crc = read_description_size(header, kind), 0
    for offset in range(0, file_size, _CHUNK_BYTES):
        crc = zlib.crc32(read_range(offset, min(_CHUNK_BYTES, file_size - offset)), crc)
    expected_bytes = end
    with suppress(struct.error, TypeError):
        model = schema.Model.GetRootAs(read_range(0, min(end, file_size)), _UINT32.size)
        if crc == _CRC_RESIDUE and release and (found := model.Release()) != release.encode():
            raise UnsupportedError(
                f"the file was made by edgelite {(found or b'').decode(errors='replace')!r} and "
                f"this is {release!r}: run {kind.producer} again with this release"
            )
        expected_bytes = get_data_offset(end) + model.DataSize() + _UINT32.size
    if crc == _CRC_RESIDUE:
        return
    if expected_bytes > file_size:
        raise MalformedModelError(
            f"the file is truncated: {file_size:,} of {expected_bytes:,} bytes"
        )
    raise MalformedModelError("the file is corrupt: its checksum does not match")


def split_sections(blob: Array, kind: FileKind) -> tuple[bytes, Array]:
    """Return the size-prefixed description and the data section of `blob`, in a readable format."""
    end = read_description_size(blob, kind)
    description = blob[:end].tobytes()
    model = schema.Model.GetRootAs(description, _UINT32.size)
    if (version := model.Version()) < 1:
        raise MalformedModelError(f"the file has the invalid format version {version}")
    if version > VERSION:
        raise UnsupportedError(
            f"the file has format {version} and this release reads format {VERSION}: "
            f"upgrade edgelite, or make it again with this release's {kind.producer}"
        )
    return description, blob[get_data_offset(end) : -_UINT32.size]
