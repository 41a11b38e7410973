"""Writing little-endian ELF files of either class, and relocatable objects in particular."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from elftools.elf.constants import SH_FLAGS
from elftools.elf.enums import ENUM_E_TYPE, ENUM_SH_TYPE_BASE

from lite.ir.extent import round_up
from lite_targets.cpu.compiler.output.object_file import (
    ObjectFile,
    Section,
    Symbol,
    make_struct_format,
)

Chunks: TypeAlias = list[bytes | memoryview]
"""The consecutive parts of a file. Weights are not copied to join them."""


@dataclass(eq=False)
class SectionHeader:
    """The position of `section` in a file, and its links to other sections."""

    section: Section
    link: Section | None = None
    info: int = 0
    entry_bytes: int = 0
    offset: int = 0
    address: int = 0


class Segment(NamedTuple):
    """A program header."""

    type: int
    flags: int
    offset: int
    address: int
    file_bytes: int
    memory_bytes: int
    alignment: int


class StringTable:
    """A string table under construction."""

    def __init__(self) -> None:
        self.contents = bytearray(1)

    def add(self, text: str) -> int:
        """Append `text`, and return its offset."""
        offset = len(self.contents) if text else 0
        self.contents += text.encode(errors="surrogateescape") + b"\0" if text else b""
        return offset


class ElfWriter:
    """Encodes the structures of a file for the architecture of `object_file`."""

    def __init__(self, object_file: ObjectFile) -> None:
        self._object_file, self.word_bytes = object_file, object_file.pointer_bytes
        self._is_wide = self.word_bytes == 8
        self.header_bytes, self.segment_bytes, self.symbol_bytes = (
            (64, 56, 24) if self._is_wide else (52, 32, 16)
        )
        self.has_addends = object_file.architecture.has_explicit_addends
        self.relocation_bytes = (2 + self.has_addends) * self.word_bytes
        self.headers: list[SectionHeader] = []

    def pack(self, layout: str, *values: int) -> bytes:
        return struct.pack(make_struct_format(layout, self._is_wide), *values)

    def pack_symbol(
        self, symbol: Symbol, name_offset: int, value: int, section_index: int
    ) -> bytes:
        info = symbol.is_global << 4 | symbol.type
        if self._is_wide:
            return self.pack("IBBHWW", name_offset, info, 0, section_index, value, symbol.size)
        return self.pack("IWWBBH", name_offset, value, symbol.size, info, 0, section_index)

    def pack_relocation(self, offset: int, kind: int, symbol_index: int, addend: int) -> bytes:
        entry = self.pack("WW", offset, symbol_index << (32 if self._is_wide else 8) | kind)
        return entry + self.pack("w", addend) if self.has_addends else entry

    def add_table(
        self, name: str, type_name: str, data: bytes = b"", flags: int = 0, entry_bytes: int = 0
    ) -> SectionHeader:
        """Append a section of the type `type_name`, such as `SHT_SYMTAB`."""
        section = Section(name, data, self.word_bytes, flags, ENUM_SH_TYPE_BASE[type_name])
        self.headers.append(SectionHeader(section, entry_bytes=entry_bytes))
        return self.headers[-1]

    def add_relocation_table(self, suffix: str, data: bytes, flags: int) -> SectionHeader:
        prefix, type_name = (".rela", "SHT_RELA") if self.has_addends else (".rel", "SHT_REL")
        return self.add_table(prefix + suffix, type_name, data, flags, self.relocation_bytes)

    def get_section_indices(self) -> dict[Section | None, int]:
        """Return the index of each section. That of None is 0, which means undefined."""
        return {None: 0} | {x.section: index for index, x in enumerate(self.headers, 1)}

    def assign_offsets(self, segment_count: int) -> int:
        """Put the sections after the program headers, in order, and return the end offset."""
        offset = self.header_bytes + segment_count * self.segment_bytes
        for header in self.headers:
            header.offset = round_up(offset, header.section.alignment)
            offset = header.offset + len(header.section.data)
        return offset

    def serialize(self, file_type: str, segments: Sequence[Segment] = ()) -> Chunks:
        """Return the file, of a type such as `ET_REL`."""
        names, name_table = StringTable(), self.add_table(".shstrtab", "SHT_STRTAB")
        name_offsets = [names.add(header.section.name) for header in self.headers]
        name_table.section.data = bytes(names.contents)
        table_offset = round_up(self.assign_offsets(len(segments)), self.word_bytes)
        indices = self.get_section_indices()
        entries = [
            self.pack(
                "IIWWWWIIWW",
                *(name_offset, x.section.type, x.section.flags, x.address, x.offset),
                *(len(x.section.data), indices[x.link], x.info, x.section.alignment, x.entry_bytes),
            )
            for name_offset, x in zip(name_offsets, self.headers, strict=True)
        ]
        identification = b"\x7fELF" + bytes([1 + self._is_wide, 1, 1]) + bytes(9)
        file_header = identification + self.pack(
            "HHIWWWIHHHHHH",
            *(ENUM_E_TYPE[file_type], self._object_file.architecture.elf_machine),
            *(1, 0, self.header_bytes if segments else 0, table_offset),
            *(self._object_file.elf_flags, self.header_bytes),
            *(self.segment_bytes if segments else 0, len(segments)),
            *(len(entries[0]), len(entries) + 1, len(entries)),
        )
        chunks: Chunks = [file_header + b"".join(map(self._pack_segment, segments))]
        position = len(chunks[0])
        for header in self.headers:
            chunks += [bytes(header.offset - position), header.section.data]
            position = header.offset + len(header.section.data)
        return [*chunks, bytes(table_offset - position + len(entries[0])), *entries]

    def _pack_segment(self, segment: Segment) -> bytes:
        kind, flags, offset, address, file_bytes, memory_bytes, alignment = segment
        extent = (offset, address, address, file_bytes, memory_bytes)
        if self._is_wide:
            return self.pack("IIWWWWWW", kind, flags, *extent, alignment)
        return self.pack("IWWWWWIW", kind, *extent, flags, alignment)


def serialize_object(object_file: ObjectFile) -> Chunks:
    """Return `object_file` as a relocatable ELF file."""
    writer, names = ElfWriter(object_file), StringTable()
    writer.headers += map(SectionHeader, object_file.sections)
    section_indices = writer.get_section_indices()
    symbols = sorted(object_file.symbols, key=lambda symbol: symbol.is_global)
    symbol_indices = {symbol: index for index, symbol in enumerate(symbols, 1)}
    entries = bytes(writer.symbol_bytes) + b"".join(
        writer.pack_symbol(x, names.add(x.name), x.offset, section_indices[x.section])
        for x in symbols
    )
    symbol_table = writer.add_table(".symtab", "SHT_SYMTAB", entries, 0, writer.symbol_bytes)
    symbol_table.link = writer.add_table(".strtab", "SHT_STRTAB", bytes(names.contents)).section
    symbol_table.info = 1 + sum(not symbol.is_global for symbol in symbols)
    for section in object_file.sections:
        if section.relocations:
            entries = b"".join(
                writer.pack_relocation(x.offset, x.type, symbol_indices[x.symbol], x.addend)
                for x in section.relocations
            )
            table = writer.add_relocation_table(section.name, entries, SH_FLAGS.SHF_INFO_LINK)
            table.link, table.info = symbol_table.section, section_indices[section]
    return writer.serialize("ET_REL")
