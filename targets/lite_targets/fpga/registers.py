"""The reference core's register map, shared by the core, its simulator, the driver and the docs."""

from enum import IntEnum
from typing import Self

from lite_targets.fpga.device import COMMAND, COMMAND_FIELDS

IDENTITY = 0x45444701
COLUMNS = 8
WORD_BYTES = 8
"""The width of the memory bus, which is also the depth that the array consumes per cycle."""
SUM_WORDS = COLUMNS * 4 // WORD_BYTES
"""The number of bus words in one row of sums."""
MAX_DEPTH = 4096
BASE_ALIGNMENT = 4096


class DescribedEnum(IntEnum):
    """An integer enumeration whose members have a `description`."""

    description: str

    def __new__(cls, value: int, description: str = "") -> Self:
        member = int.__new__(cls, value)
        member._value_, member.description = value, description
        return member


class Register(DescribedEnum):
    """The index of a 32-bit register. Its byte offset is four times the index."""

    IDENTITY = 0, f"Reads 0x{IDENTITY:08X}."
    BASE = 1, f"Bus address of device memory, a multiple of {BASE_ALIGNMENT}."
    SIZE = 2, "Bytes of device memory. The core touches nothing outside them."
    COMMANDS = 3, "Address of the first command in device memory."
    COUNT = 4, "Number of commands."
    CONTROL = 5, "Write 1 to start, or 0 to stop after the current command. Reads 1 while busy."
    FAULT = 6, "Why the last run ended early, or 0. Starting clears it."
    CYCLES = 7, "Clock cycles of the last run."


class Fault(DescribedEnum):
    """The values of the `FAULT` register."""

    COMMAND = 1, "a command has a size or an alignment that the core cannot take"
    RANGE = 2, "a command reaches outside device memory"
    BUS = 3, "the memory bus answered with an error"


def get_field_offset(name: str) -> int:
    """Return the byte offset of the field `name` in a command."""
    assert COMMAND.fields
    return COMMAND.fields[name][1]


def format_markdown_tables() -> list[str]:
    """Return the manual's tables of registers, faults and command fields."""
    registers = [
        (f"0x{4 * member:02X}", f"`{member.name}`", member.description) for member in Register
    ]
    faults = [
        (member.value, f"`{member.name}`", f"{member.description.capitalize()}.")
        for member in Fault
    ]
    fields = [
        (get_field_offset(name), f"`{name}`", COMMAND[name].name, description)
        for name, (_, description) in COMMAND_FIELDS.items()
    ]
    tables: list[list[tuple[object, ...]]] = [
        [("Offset", "Register", "Meaning"), *registers],
        [("Code", "Fault", "Meaning"), *faults],
        [("Offset", "Field", "Type", "Meaning"), *fields],
    ]
    return [
        "\n".join(
            f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows]
        )
        for header, *rows in tables
    ]
