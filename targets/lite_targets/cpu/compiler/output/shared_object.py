"""Linking an object to an ELF shared object, so that the desktop needs no cross toolchain.

The code must reach other libraries only through pointers in writable sections. Those then have all
dynamic relocations, and there is neither a PLT nor a GOT.
"""

from collections.abc import Sequence
from itertools import groupby

from elftools.elf.constants import P_FLAGS, SH_FLAGS
from elftools.elf.enums import ENUM_D_TAG, ENUM_P_TYPE_BASE

from lite.ir.extent import round_up
from lite_targets.cpu.compiler.output.elf import (
    Chunks,
    ElfWriter,
    SectionHeader,
    Segment,
    StringTable,
)
from lite_targets.cpu.compiler.output.link import get_symbol_address, relocate_section
from lite_targets.cpu.compiler.output.object_file import ObjectFile, Section, Symbol

_MAX_PAGE_BYTES = 64 * 1024
_READ_ONLY = SH_FLAGS.SHF_ALLOC
_EXECUTABLE = SH_FLAGS.SHF_ALLOC | SH_FLAGS.SHF_EXECINSTR
_WRITABLE = SH_FLAGS.SHF_ALLOC | SH_FLAGS.SHF_WRITE
# The permissions of the loadable segment for the sections with each value of the flags.
_PERMISSIONS = {
    _READ_ONLY: P_FLAGS.PF_R,
    _EXECUTABLE: P_FLAGS.PF_R | P_FLAGS.PF_X,
    _WRITABLE: P_FLAGS.PF_R | P_FLAGS.PF_W,
}
_SEGMENT_COUNT = len(_PERMISSIONS) + 3


def serialize_shared_object(
    object_file: ObjectFile, soname: str, dependencies: Sequence[str]
) -> Chunks:
    """Return `object_file` as the shared object `soname`, which needs the `dependencies`."""
    writer, names = ElfWriter(object_file), StringTable()
    symbols = [symbol for symbol in object_file.symbols if symbol.is_global]
    name_offsets = [names.add(symbol.name) for symbol in symbols]
    tags = [("DT_NEEDED", names.add(name)) for name in dependencies]
    tags.append(("DT_SONAME", names.add(soname)))
    pointer_count = sum(len(x.relocations) for x in object_file.sections if x.flags == _WRITABLE)

    # A single bucket chains all symbols, since there are only a few dozen.
    hash_words = [1, len(symbols) + 1, len(symbols), 0, *range(len(symbols))]
    hashes = writer.add_table(
        ".hash", "SHT_HASH", writer.pack("I" * len(hash_words), *hash_words), _READ_ONLY, 4
    )
    placeholder = bytes((len(symbols) + 1) * writer.symbol_bytes)
    symbol_table = writer.add_table(
        ".dynsym", "SHT_DYNSYM", placeholder, _READ_ONLY, writer.symbol_bytes
    )
    strings = writer.add_table(".dynstr", "SHT_STRTAB", bytes(names.contents), _READ_ONLY)
    placeholder = bytes(pointer_count * writer.relocation_bytes)
    relocations = writer.add_relocation_table(".dyn", placeholder, _READ_ONLY)

    def pack_dynamic_section() -> bytes:
        kind = "DT_RELA" if writer.has_addends else "DT_REL"
        entries = [
            *tags,
            *[("DT_HASH", hashes.address), ("DT_SYMTAB", symbol_table.address)],
            *[("DT_SYMENT", writer.symbol_bytes), ("DT_STRTAB", strings.address)],
            *[("DT_STRSZ", len(names.contents)), (kind, relocations.address)],
            *[(f"{kind}SZ", len(placeholder)), (f"{kind}ENT", writer.relocation_bytes)],
            ("DT_NULL", 0),
        ]
        return b"".join(writer.pack("WW", ENUM_D_TAG[tag], value) for tag, value in entries)

    dynamic = writer.add_table(
        ".dynamic", "SHT_DYNAMIC", pack_dynamic_section(), _WRITABLE, 2 * writer.word_bytes
    )
    hashes.link = relocations.link = symbol_table.section
    symbol_table.link = dynamic.link = strings.section
    symbol_table.info = 1
    writer.headers += map(SectionHeader, object_file.sections)
    writer.headers.sort(key=lambda header: [*_PERMISSIONS, 0].index(header.section.flags))
    segments = _assign_addresses(writer, dynamic)

    addresses = {header.section: header.address for header in writer.headers}
    indices = writer.get_section_indices()
    dynamic.section.data = pack_dynamic_section()
    symbol_table.section.data = bytes(writer.symbol_bytes) + b"".join(
        writer.pack_symbol(
            x, offset, get_symbol_address(x, addresses) if x.section else 0, indices[x.section]
        )
        for x, offset in zip(symbols, name_offsets, strict=True)
    )
    relocations.section.data = b"".join(
        _relocate_pointers(writer, object_file, section, addresses, symbols)
        for section in object_file.sections
        if section.flags == _WRITABLE
    )
    for section in object_file.sections:
        if section.flags != _WRITABLE:
            section.data = relocate_section(object_file.architecture, section, addresses)
    return writer.serialize("ET_DYN", segments)


def _assign_addresses(writer: ElfWriter, dynamic: SectionHeader) -> list[Segment]:
    """Set the address of each section of `writer`, and return the program headers.

    Each segment is one page further from its file offset than the previous, so none needs padding.
    """
    writer.assign_offsets(_SEGMENT_COUNT)
    segments = []
    loaded = (header for header in writer.headers if header.section.is_loaded)
    for index, (flags, group) in enumerate(groupby(loaded, lambda x: x.section.flags)):
        headers, displacement = list(group), index * _MAX_PAGE_BYTES
        for header in headers:
            header.address = header.offset + displacement
        offset = headers[0].offset if index else 0
        size = headers[-1].offset + len(headers[-1].section.data) - offset
        extent = (offset, offset + displacement, size, size)
        segments.append(
            Segment(ENUM_P_TYPE_BASE["PT_LOAD"], _PERMISSIONS[flags], *extent, _MAX_PAGE_BYTES)
        )
    # The loader makes the pointers read-only after relocating them, but only in whole pages.
    writable = segments[-1]
    end = round_up(writable.address + writable.file_bytes, _MAX_PAGE_BYTES)
    writable = segments[-1] = writable._replace(memory_bytes=end - writable.address)
    size = len(dynamic.section.data)
    extent = (dynamic.offset, dynamic.address, size, size)
    return [
        *segments,
        Segment(ENUM_P_TYPE_BASE["PT_DYNAMIC"], writable.flags, *extent, writer.word_bytes),
        writable._replace(type=ENUM_P_TYPE_BASE["PT_GNU_RELRO"], flags=P_FLAGS.PF_R, alignment=1),
        Segment(ENUM_P_TYPE_BASE["PT_GNU_STACK"], writable.flags, 0, 0, 0, 0, 16),
    ]


def _relocate_pointers(
    writer: ElfWriter,
    object_file: ObjectFile,
    section: Section,
    addresses: dict[Section, int],
    dynamic_symbols: list[Symbol],
) -> bytes:
    """Return the dynamic relocations of `section`, and store their addends in its contents."""
    architecture, contents, entries = object_file.architecture, bytearray(section.data), b""
    for offset, kind, symbol, addend in section.relocations:
        assert kind == architecture.absolute_relocation, kind
        word, symbol_index = slice(offset, offset + writer.word_bytes), 0
        addend += int.from_bytes(contents[word], "little")
        if symbol.section:
            kind = architecture.relative_relocation
            addend += get_symbol_address(symbol, addresses)
        else:
            symbol_index = dynamic_symbols.index(symbol) + 1
        contents[word] = writer.pack("W", addend)
        entries += writer.pack_relocation(addresses[section] + offset, kind, symbol_index, addend)
    section.data = bytes(contents)
    return entries
