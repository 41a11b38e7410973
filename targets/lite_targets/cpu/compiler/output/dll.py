"""Linking an x86-64 object to a Windows DLL, in the PE32+ format.

The code reaches kernel32 only through undefined symbols that start with `IMPORT_PREFIX`, each of
which becomes an entry of the import address table. No section of the DLL is writable.
"""

import struct
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

from elftools.elf.constants import SH_FLAGS

from lite.ir.extent import round_up
from lite_targets.cpu.compiler.output.elf import Chunks
from lite_targets.cpu.compiler.output.link import get_symbol_address, relocate_section
from lite_targets.cpu.compiler.output.object_file import ObjectFile, Section, Symbol

IMPORT_PREFIX = "__imp_"
MACHINE_AMD64 = 0x8664
FILE_HEADER, SECTION_HEADER = struct.Struct("<HHIIIHH"), struct.Struct("<8sIIIIIIHHI")

_PAGE_BYTES, _FILE_ALIGNMENT, _HEADER_BYTES, _IMAGE_BASE = 4096, 512, 512, 0x1_8000_0000
_DOS_HEADER = struct.pack("<2s58xI", b"MZ", 64)
_PE32_PLUS_MAGIC, _CONSOLE_SUBSYSTEM, _WINDOWS_VERSION = 0x20B, 3, (6, 0)
_FILE_FLAGS = 0x2022  # Executable, large address aware, DLL.
_DLL_FLAGS = 0x0160  # High-entropy addresses, dynamic base, compatible with no-execute.
_SECTION_FLAGS = {b".text": 0x6000_0020, b".rdata": 0x4000_0040, b".reloc": 0x4200_0040}
_EXPORTS, _IMPORTS, _BASE_RELOCATIONS, _IMPORT_ADDRESSES, _DIRECTORY_COUNT = 0, 1, 5, 12, 16
_EXPORT_DIRECTORY, _IMPORT_DESCRIPTOR = struct.Struct("<12x7I"), struct.Struct("<I8xII")
_DIR64_RELOCATION = 10


class _Extent(NamedTuple):
    """An address relative to the image's base, and a size."""

    address: int
    size: int


class _Image:
    """Assigns consecutive addresses to sections, which it groups into those of the PE format."""

    def __init__(self) -> None:
        self.addresses: dict[Section, int] = {}
        self.groups: dict[bytes, list[Section]] = {}
        self.end = _PAGE_BYTES

    def start_group(self, name: bytes, sections: Iterable[Section] = ()) -> None:
        self.groups[name], self.end = [], round_up(self.end, _PAGE_BYTES)
        for section in sections:
            self.add_section(section)

    def add_section(self, section: Section) -> _Extent:
        address = self.addresses[section] = round_up(self.end, section.alignment)
        [*self.groups.values()][-1].append(section)
        self.end = address + len(section.data)
        return _Extent(address, len(section.data))

    def add_table(self, contents: bytes, alignment: int = 8) -> _Extent:
        return self.add_section(Section("", contents, alignment))

    def get_extent(self, name: bytes) -> _Extent:
        first, last = self.groups[name][0], self.groups[name][-1]
        start = self.addresses[first]
        return _Extent(start, self.addresses[last] + len(last.data) - start)


def serialize_dll(object_file: ObjectFile, file_name: str) -> Chunks:
    """Return `object_file` as the DLL with the ASCII `file_name`. It exports its global symbols."""
    image, sections = _Image(), [x for x in object_file.sections if x.is_loaded]
    image.start_group(b".text", (x for x in sections if x.flags & SH_FLAGS.SHF_EXECINSTR))
    image.start_group(b".rdata")
    exports = [x for x in object_file.symbols if x.is_global and x.section]
    directories = _add_imports(image, [x for x in object_file.symbols if x.section is None])
    directories[_EXPORTS] = _add_exports(image, exports, file_name)
    # The loader writes to the pointers, so they precede the weights instead of sharing their pages.
    for section in sorted(sections, key=lambda x: not x.flags & SH_FLAGS.SHF_WRITE):
        if section not in image.addresses:
            image.add_section(section)
    pointer_addresses = []
    for section in sections:
        if section.flags & SH_FLAGS.SHF_WRITE:
            pointer_addresses += _relocate_pointers(section, image.addresses)
        else:
            section.data = relocate_section(object_file.architecture, section, image.addresses)
    image.start_group(b".reloc")
    directories[_BASE_RELOCATIONS] = image.add_table(_pack_base_relocations(pointer_addresses))
    return _serialize_image(image, directories)


def _add_imports(image: _Image, symbols: Sequence[Symbol]) -> dict[int, _Extent]:
    """Define `symbols` in an import address table, and return the data directories."""
    if not symbols:
        return {}
    hinted_names = (f"\0\0{x.name.removeprefix(IMPORT_PREFIX)}\0".encode() for x in symbols)
    name_addresses = [image.add_table(name, alignment=2).address for name in hinted_names]
    entries = struct.pack(f"<{len(symbols) + 1}Q", *name_addresses, 0)
    address_table = Section("", entries, 8)
    addresses, lookups = image.add_section(address_table), image.add_table(entries)
    for index, symbol in enumerate(symbols):
        symbol.section, symbol.offset, symbol.is_global = address_table, 8 * index, False
    library_name = image.add_table(b"KERNEL32.dll\0")
    descriptor = _IMPORT_DESCRIPTOR.pack(lookups.address, library_name.address, addresses.address)
    descriptors = image.add_table(descriptor + bytes(_IMPORT_DESCRIPTOR.size))
    return {_IMPORTS: descriptors, _IMPORT_ADDRESSES: addresses}


def _add_exports(image: _Image, symbols: Sequence[Symbol], file_name: str) -> _Extent:
    """Add the export directory of `symbols`, sorted because the loader's search is binary."""
    symbols, count = sorted(symbols, key=lambda symbol: symbol.name), len(symbols)
    names = [f"{name}\0".encode() for name in (file_name, *(x.name for x in symbols))]
    functions = round_up(image.end, 8) + _EXPORT_DIRECTORY.size
    name_table, ordinals, strings = (functions + size * count for size in (4, 8, 10))
    tables = struct.pack(
        f"<{2 * count}I{count}H",
        *(get_symbol_address(symbol, image.addresses) for symbol in symbols),
        *[*accumulate(map(len, names), initial=strings)][1:-1],
        *range(count),
    )
    directory = _EXPORT_DIRECTORY.pack(strings, 1, count, count, functions, name_table, ordinals)
    return image.add_table(b"".join([directory, tables, *names]))


def _relocate_pointers(section: Section, addresses: Mapping[Section, int]) -> list[int]:
    """Store the pointers of `section` for the preferred base, and return their addresses."""
    contents = bytearray(section.data)
    for offset, _, symbol, addend in section.relocations:
        target = _IMAGE_BASE + get_symbol_address(symbol, addresses) + addend
        struct.pack_into("<Q", contents, offset, target)
    section.data = bytes(contents)
    return [addresses[section] + relocation.offset for relocation in section.relocations]


def _pack_base_relocations(addresses: Sequence[int]) -> bytes:
    """Return a block for each page of `addresses`, padded to 4 bytes by an entry without effect."""
    blocks = b""
    for page, group in groupby(sorted(addresses), lambda x: x - x % _PAGE_BYTES):
        entries = [_DIR64_RELOCATION << 12 | address - page for address in group]
        entries += [0] * (len(entries) % 2)
        blocks += struct.pack(f"<II{len(entries)}H", page, 8 + 2 * len(entries), *entries)
    return blocks


def _serialize_image(image: _Image, directories: Mapping[int, _Extent]) -> Chunks:
    chunks: Chunks = []
    section_headers, file_sizes = b"", list[int]()
    for name, sections in image.groups.items():
        start, size = image.get_extent(name)
        end, file_offset = start, _HEADER_BYTES + sum(file_sizes)
        for section in sections:
            chunks += [bytes(image.addresses[section] - end), section.data]
            end = image.addresses[section] + len(section.data)
        file_sizes.append(round_up(size, _FILE_ALIGNMENT))
        chunks.append(bytes(file_sizes[-1] - size))
        section_headers += SECTION_HEADER.pack(
            name, size, start, file_sizes[-1], file_offset, 0, 0, 0, 0, _SECTION_FLAGS[name]
        )
    optional_header = b"".join(
        [
            # The entry point is 0, since the DLL needs no initialization.
            struct.pack(
                "<H2xII8xI", _PE32_PLUS_MAGIC, file_sizes[0], sum(file_sizes[1:]), _PAGE_BYTES
            ),
            struct.pack("<QII", _IMAGE_BASE, _PAGE_BYTES, _FILE_ALIGNMENT),
            struct.pack("<2H4x2H4x", *_WINDOWS_VERSION, *_WINDOWS_VERSION),
            struct.pack("<II4x", round_up(image.end, _PAGE_BYTES), _HEADER_BYTES),
            struct.pack("<HH", _CONSOLE_SUBSYSTEM, _DLL_FLAGS),
            # The sizes of the stack and the heap, which apply only to programs.
            struct.pack("<4Q4xI", *[1 << 20, _PAGE_BYTES] * 2, _DIRECTORY_COUNT),
            *(struct.pack("<II", *directories.get(x, (0, 0))) for x in range(_DIRECTORY_COUNT)),
        ]
    )
    file_header = FILE_HEADER.pack(
        MACHINE_AMD64, len(image.groups), 0, 0, 0, len(optional_header), _FILE_FLAGS
    )
    headers = _DOS_HEADER + b"PE\0\0" + file_header + optional_header + section_headers
    return [headers.ljust(_HEADER_BYTES, b"\0"), *chunks]
