"""A relocatable object in memory: reading LLVM's, and merging several as `ld -r` does."""

from __future__ import annotations

import struct
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from elftools.elf.constants import SH_FLAGS

from lite.errors import UnsupportedError
from lite_targets.cpu.architectures import ARCHITECTURES
from lite_targets.cpu.architectures.base import Architecture

_PERMISSION_FLAGS = SH_FLAGS.SHF_ALLOC | SH_FLAGS.SHF_WRITE | SH_FLAGS.SHF_EXECINSTR
STACK_NOTE = ".note.GNU-stack"
FUNCTION_TYPE, DATA_TYPE = 2, 1
_SHT_PROGBITS, _SHT_SYMTAB, _SHT_RELA, _SHT_REL, _SHT_ARM_ATTRIBUTES = 1, 2, 4, 9, 0x70000003


@dataclass(eq=False)
class Section:
    """`flags` and `type` have ELF's values."""

    name: str
    data: bytes | memoryview
    alignment: int
    flags: int = SH_FLAGS.SHF_ALLOC
    type: int = _SHT_PROGBITS
    relocations: list[RelocationEntry] = field(default_factory=list)

    @property
    def is_loaded(self) -> bool:
        return bool(self.flags & SH_FLAGS.SHF_ALLOC)


@dataclass(eq=False)
class Symbol:
    """An offset in `section`, or an undefined symbol if that is None."""

    name: str
    section: Section | None
    offset: int = 0
    size: int = 0
    type: int = 0
    is_global: bool = True


class RelocationEntry(NamedTuple):
    """The word at `offset` of a section refers to `symbol` plus `addend`."""

    offset: int
    type: int
    symbol: Symbol
    addend: int


@dataclass
class ObjectFile:
    """`elf_flags` is the header's `e_flags`."""

    architecture: Architecture
    elf_flags: int
    sections: list[Section]
    symbols: list[Symbol]

    @staticmethod
    def from_elf(elf_bytes: bytes) -> ObjectFile:
        """Parse an object from LLVM. Its unwind tables are dropped, as no function unwinds."""
        elf = _ElfReader(elf_bytes)
        # Both 32-bit Arm architectures have the same object format.
        architecture = next(x for x in ARCHITECTURES.values() if x.elf_machine == elf.machine)
        sections = dict(elf.iterate_retained_sections())
        symbols = list(elf.iterate_symbols(sections))
        for table in elf.headers:
            if table.type in (_SHT_REL, _SHT_RELA) and table.info in sections:
                sections[table.info].relocations = list(elf.iterate_relocations(table, symbols))
        referenced = {x.symbol for section in sections.values() for x in section.relocations}
        retained = [x for x in symbols if x.section or x in referenced]
        return ObjectFile(architecture, elf.flags, list(sections.values()), retained)

    @property
    def pointer_bytes(self) -> int:
        return self.architecture.cpus[0].pointer_bytes

    def add_definition(
        self, name: str, data: bytes | memoryview, alignment: int, is_code: bool = False
    ) -> None:
        """Define the symbol `name` as a new read-only section that contains `data`."""
        section = Section(".text" if is_code else ".rodata", data, alignment)
        section.flags |= SH_FLAGS.SHF_EXECINSTR * is_code
        self.sections.append(section)
        symbol_type = FUNCTION_TYPE if is_code else DATA_TYPE
        self.symbols.append(Symbol(name, section, size=len(data), type=symbol_type))

    def check_imports(
        self, allowed_names: Container[str] = (), allowed_prefixes: tuple[str, ...] = ()
    ) -> None:
        """Raise `UnsupportedError` for an undefined symbol that neither argument allows."""
        for symbol in self.symbols:
            is_allowed = symbol.name in allowed_names or symbol.name.startswith(allowed_prefixes)
            if symbol.section is None and not is_allowed:
                raise UnsupportedError(
                    f"the generated code needs the library function {symbol.name}"
                )


class _SectionHeader(NamedTuple):
    name_offset: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_bytes: int


class _ElfReader:
    """Decodes a little-endian object from LLVM. pyelftools would add 0.2 s to a compilation."""

    def __init__(self, contents: bytes) -> None:
        self._contents, self._is_wide = contents, contents[4] == 2
        fields = struct.unpack_from(
            make_struct_format("HHIWWWIHHHHHH", self._is_wide), contents, 16
        )
        _, self.machine, _, _, _, start, self.flags, *_, entry_bytes, count, names_index = fields
        rows = self._unpack_table("IIWWWWIIWW", start, entry_bytes * count)
        self.headers = [*map(_SectionHeader._make, rows)]
        self._section_names = self.headers[names_index]

    def iterate_retained_sections(self) -> Iterator[tuple[int, Section]]:
        """Yield the index and the contents of each section that a linked file needs."""
        for index, x in enumerate(self.headers):
            name = self._read_string(self._section_names, x.name_offset)
            is_loaded = x.type == _SHT_PROGBITS and x.flags & SH_FLAGS.SHF_ALLOC
            if is_loaded or name == STACK_NOTE or x.type == _SHT_ARM_ATTRIBUTES:
                data, flags = self._contents[x.offset :][: x.size], x.flags & _PERMISSION_FLAGS
                yield index, Section(name, data, max(x.alignment, 1), flags, x.type)

    def iterate_symbols(self, sections: dict[int, Section]) -> Iterator[Symbol]:
        table = next(x for x in self.headers if x.type == _SHT_SYMTAB)
        layout = "IBxHWW" if self._is_wide else "IWWBxH"
        for name_offset, *fields in self._unpack_table(layout, table.offset, table.size):
            info, index, offset, size = fields if self._is_wide else fields[2:] + fields[:2]
            name = self._read_string(self.headers[table.link], name_offset)
            yield Symbol(name, sections.get(index), offset, size, info & 15, info >> 4 != 0)

    def iterate_relocations(
        self, table: _SectionHeader, symbols: Sequence[Symbol]
    ) -> Iterator[RelocationEntry]:
        layout = "WWw" if table.type == _SHT_RELA else "WW"
        for offset, info, *addend in self._unpack_table(layout, table.offset, table.size):
            index, kind = divmod(info, 2**32 if self._is_wide else 2**8)
            yield RelocationEntry(offset, kind, symbols[index], sum(addend))

    def _unpack_table(self, layout: str, offset: int, size: int) -> Iterator[tuple[Any, ...]]:
        return struct.iter_unpack(
            make_struct_format(layout, self._is_wide), self._contents[offset : offset + size]
        )

    def _read_string(self, table: _SectionHeader, offset: int) -> str:
        start = table.offset + offset
        return self._contents[start : self._contents.index(0, start)].decode()


def make_struct_format(layout: str, is_wide: bool) -> str:
    """Return the `struct` format of `layout`. `W` is an unsigned pointer-sized word, `w` signed."""
    return "<" + layout.translate(str.maketrans("Ww", "Qq" if is_wide else "Ii"))


def merge_objects(objects: Sequence[ObjectFile], exported_names: Container[str]) -> ObjectFile:
    """Resolve the references between `objects`, and make all but `exported_names` local.

    The result has the first object's build attributes. The arguments are consumed.
    """
    first, symbols = objects[0], [symbol for item in objects for symbol in item.symbols]
    sections = [x for item in objects for x in item.sections if x.is_loaded or item is first]
    definitions = {x.name: x for x in symbols if x.section and x.is_global}
    for section in sections:
        section.relocations = [
            x if x.symbol.section else x._replace(symbol=definitions.get(x.symbol.name, x.symbol))
            for x in section.relocations
        ]
    for symbol in definitions.values():
        symbol.is_global = symbol.name in exported_names
    symbols = [x for x in symbols if x.section or x.name not in definitions]
    return ObjectFile(first.architecture, first.elf_flags, sections, symbols)
