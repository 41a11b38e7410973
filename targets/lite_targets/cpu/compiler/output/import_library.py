"""Writing the import library through which a Windows program links to a DLL.

It has a short import record for each function, and three COFF objects from which the linker builds
the program's import directory: the DLL's descriptor, and the terminators of the tables.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from lite_targets.cpu.compiler.output.archive import Member, serialize_members
from lite_targets.cpu.compiler.output.dll import (
    FILE_HEADER,
    IMPORT_PREFIX,
    MACHINE_AMD64,
    SECTION_HEADER,
)
from lite_targets.cpu.compiler.output.elf import Chunks

DESCRIPTOR_PREFIX = "__IMPORT_DESCRIPTOR_"
_NULL_DESCRIPTOR = "__NULL_IMPORT_DESCRIPTOR"
_DESCRIPTOR_BYTES = 20
_EXTERNAL_CLASS, _STATIC_CLASS, _SECTION_CLASS = 2, 3, 104
_IMAGE_RELATIVE_RELOCATION, _WRITABLE_DATA_FLAGS, _CODE_IMPORT_BY_NAME = 3, 0xC000_0040, 4


class _Section(NamedTuple):
    name: str
    data: bytes
    alignment: int
    relocations: Sequence[tuple[int, int]] = ()
    """Each is an offset, and the index of the symbol whose relative address belongs there."""


class _Symbol(NamedTuple):
    name: str
    section_number: int = 0
    """It is 1-based, and 0 for an undefined symbol."""
    storage_class: int = _EXTERNAL_CLASS


def serialize_import_library(dll_name: str, function_names: Sequence[str]) -> Chunks:
    """Return the `.lib` file for the `function_names` of the DLL with the ASCII `dll_name`."""
    stem = dll_name.rpartition(".")[0]
    null_thunk = f"\x7f{stem}_NULL_THUNK_DATA"
    descriptor = _make_object(
        [
            _Section(".idata$2", bytes(_DESCRIPTOR_BYTES), 4, [(12, 2), (0, 3), (16, 4)]),
            _Section(".idata$6", f"{dll_name}\0".encode(), 2),
        ],
        [
            _Symbol(DESCRIPTOR_PREFIX + stem, 1),
            _Symbol(".idata$2", 1, _SECTION_CLASS),
            _Symbol(".idata$6", 2, _STATIC_CLASS),
            _Symbol(".idata$4", 0, _SECTION_CLASS),
            _Symbol(".idata$5", 0, _SECTION_CLASS),
            *map(_Symbol, (_NULL_DESCRIPTOR, null_thunk)),
        ],
    )
    last_descriptor = _Section(".idata$3", bytes(_DESCRIPTOR_BYTES), 4)
    last_entries = [_Section(name, bytes(8), 8) for name in (".idata$5", ".idata$4")]
    members = [
        descriptor,
        _make_object([last_descriptor], [_Symbol(_NULL_DESCRIPTOR, 1)]),
        _make_object(last_entries, [_Symbol(null_thunk, 1)]),
        *(_make_import_record(dll_name, name) for name in function_names),
    ]
    return serialize_members(dll_name, members)


def _make_import_record(dll_name: str, function_name: str) -> Member:
    names = f"{function_name}\0{dll_name}\0".encode()
    header = struct.pack("<2xH2xH4xI2xH", 0xFFFF, MACHINE_AMD64, len(names), _CODE_IMPORT_BY_NAME)
    return Member([header, names], [IMPORT_PREFIX + function_name, function_name])


def _make_object(sections: Sequence[_Section], symbols: Sequence[_Symbol]) -> Member:
    """Return a COFF object, of whose `symbols` only the first is an external definition."""
    start = FILE_HEADER.size + len(sections) * SECTION_HEADER.size
    headers = contents = symbol_table = strings = b""
    for name, data, alignment, relocations in sections:
        offset, count = start + len(contents), len(relocations)
        flags = _WRITABLE_DATA_FLAGS | alignment.bit_length() << 20
        relocation_offset = offset + len(data) if count else 0
        headers += SECTION_HEADER.pack(
            name.encode(), 0, 0, len(data), offset, relocation_offset, 0, count, 0, flags
        )
        contents += data
        for relocation in relocations:
            contents += struct.pack("<IIH", *relocation, _IMAGE_RELATIVE_RELOCATION)
    for name, section_number, storage_class in symbols:
        if len(name_field := name.encode()) > 8:
            name_field, strings = (
                struct.pack("<4xI", 4 + len(strings)),
                strings + name_field + b"\0",
            )
        symbol_table += struct.pack("<8s4xH2xBx", name_field, section_number, storage_class)
    file_header = FILE_HEADER.pack(
        MACHINE_AMD64, len(sections), 0, start + len(contents), len(symbols), 0, 0
    )
    string_table = struct.pack("<I", 4 + len(strings)) + strings
    return Member([file_header, headers, contents, symbol_table, string_table], [symbols[0].name])
