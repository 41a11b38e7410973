"""Writing a static library, in the format of GNU `ar`."""

import struct
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from lite_targets.cpu.compiler.output.elf import Chunks, serialize_object
from lite_targets.cpu.compiler.output.object_file import ObjectFile

_MAGIC = b"!<arch>\n"
_MEMBER_HEADER_BYTES = 60
_MAX_SHORT_NAME_LENGTH = 15


class Member(NamedTuple):
    """The contents of an object, and the names of the symbols that it defines."""

    contents: Chunks
    symbol_names: Sequence[str]


def serialize_archive(object_file: ObjectFile, stem: str) -> Chunks:
    """Return an archive whose only member is `object_file`, named after the ASCII `stem`."""
    names = [x.name for x in object_file.symbols if x.is_global and x.section]
    return serialize_members(f"{stem}.o", [Member(serialize_object(object_file), names)])


def serialize_members(name: str, members: Sequence[Member]) -> Chunks:
    """Return an archive with a symbol index. All of its `members` have the ASCII `name`."""
    is_long = len(name) > _MAX_SHORT_NAME_LENGTH
    long_names = _make_member("//", [f"{name}/\n".encode()]) if is_long else []
    bodies = [_make_member("/0" if is_long else f"{name}/", x.contents) for x in members]
    names = [f"{symbol}\0".encode() for member in members for symbol in member.symbol_names]
    name_bytes = sum(map(len, names))
    index_bytes = 4 + 4 * len(names) + name_bytes + name_bytes % 2
    first_offset = len(_MAGIC) + _MEMBER_HEADER_BYTES + index_bytes + sum(map(len, long_names))
    starts = accumulate((sum(map(len, body)) for body in bodies), initial=first_offset)
    offsets = [start for x, start in zip(members, starts, strict=False) for _ in x.symbol_names]
    index = struct.pack(f">{len(names) + 1}I", len(names), *offsets) + b"".join(names)
    index_member = _make_member("/", [index.ljust(index_bytes, b"\0")])
    return [_MAGIC, *index_member, *long_names, *(chunk for body in bodies for chunk in body)]


def _make_member(name: str, contents: Chunks) -> Chunks:
    """Return a member whose time stamp and owner are 0, so that the archive is reproducible."""
    size = sum(map(len, contents))
    header = f"{name:<16}{0:<12}{0:<6}{0:<6}{644:<8}{size:<10}`\n"
    return [header.encode(), *contents, b"\n" * (size % 2)]
