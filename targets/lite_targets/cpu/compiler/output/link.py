"""Linking object code into one position-independent image, so that boards need no linker."""

from collections.abc import Mapping
from typing import NamedTuple

from lite.errors import UnsupportedError
from lite.ir.extent import round_up
from lite_targets.cpu.architectures.base import Architecture
from lite_targets.cpu.compiler.output.object_file import (
    FUNCTION_TYPE,
    ObjectFile,
    Section,
    Symbol,
)


class LinkedImage(NamedTuple):
    """Code that must be loaded at a page boundary, and the offset of each of its functions."""

    code: bytes
    symbols: dict[str, int]


def link_object(elf_bytes: bytes) -> LinkedImage:
    """Like `link_image`, for the object `elf_bytes`."""
    return link_image(ObjectFile.from_elf(elf_bytes))


def link_image(object_file: ObjectFile) -> LinkedImage:
    """Concatenate the allocated sections of `object_file`, and apply its relocations."""
    object_file.check_imports()
    addresses, size = dict[Section, int](), 0
    for section in object_file.sections:
        if section.is_loaded:
            addresses[section] = round_up(size, section.alignment)
            size = addresses[section] + len(section.data)
    code = bytearray()
    for section, address in addresses.items():
        code += bytes(address - len(code))
        code += relocate_section(object_file.architecture, section, addresses)
    functions = (symbol for symbol in object_file.symbols if symbol.type == FUNCTION_TYPE)
    return LinkedImage(bytes(code), {x.name: get_symbol_address(x, addresses) for x in functions})


def get_symbol_address(symbol: Symbol, addresses: Mapping[Section, int]) -> int:
    """Return the address of the defined `symbol`, given the `addresses` of the sections."""
    assert symbol.section, symbol.name
    return addresses[symbol.section] + symbol.offset


def relocate_section(
    architecture: Architecture, section: Section, addresses: Mapping[Section, int]
) -> bytes | memoryview:
    """Return the contents of `section`, whose relocations must be position-independent."""
    if not section.relocations:
        return section.data
    contents = bytearray(section.data)
    for offset, relocation_type, symbol, addend in section.relocations:
        if (relocate := architecture.relocations.get(relocation_type)) is None:
            raise UnsupportedError(
                f"the linker does not support relocation type {relocation_type} "
                f"of {architecture.name}"
            )
        word = relocate(
            int.from_bytes(contents[offset : offset + 4], "little"),
            addresses[section] + offset,
            get_symbol_address(symbol, addresses) + addend,
        )
        contents[offset : offset + 4] = (word & 0xFFFFFFFF).to_bytes(4, "little")
    return bytes(contents)
