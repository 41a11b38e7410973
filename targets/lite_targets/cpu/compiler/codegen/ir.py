"""LLVM IR as text: types, constants, functions and modules.

A type is its spelling, and an instruction is a line. llvmlite's own object model costs as much time
as LLVM's code generator. LLVM verifies the text when it parses it.
"""

from __future__ import annotations

import functools
import re
import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

Type: TypeAlias = str

VOID, POINTER, HALF, FLOAT, DOUBLE = "void", "ptr", "half", "float", "double"
INVARIANT_LOAD, UNLIKELY, RARE = "!invariant.load !0", "!prof !1", "!prof !2"
_METADATA = f"""!0 = !{{}}
!1 = !{{!"branch_weights", i32 1, i32 99}}
!2 = !{{!"branch_weights", i32 1, i32 {2**30}}}
"""
_GLOBAL_REFERENCE = re.compile(r'@"([^"]+)"')


@functools.cache
def make_vector_type(element_type: Type, lanes: int) -> Type:
    """Return the type of `lanes` elements, or `element_type` itself if `lanes` is 0."""
    return f"<{lanes} x {element_type}>" if lanes else element_type


@functools.cache
def split_vector_type(ir_type: Type) -> tuple[Type, int]:
    """Return the arguments of `make_vector_type` that give `ir_type`."""
    lanes, separator, element_type = ir_type[1:-1].partition(" x ")
    return (element_type, int(lanes)) if separator else (ir_type, 0)


class Value:
    """An operand. `text` is a constant, or the name of a local or global value."""

    __slots__ = ("text", "type")

    def __init__(self, ir_type: Type, text: str) -> None:
        self.type, self.text = ir_type, text

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


def make_constant(ir_type: Type, number: float) -> Value:
    """Return `number` as a scalar of `ir_type`, or in each of its lanes."""
    element_type, lanes = split_vector_type(ir_type)
    if element_type == FLOAT:  # LLVM spells a float as the bits of the equal double.
        (number,) = struct.unpack("f", struct.pack("f", number))
    is_float = element_type in (FLOAT, DOUBLE)
    text = f"0x{struct.pack('>d', number).hex()}" if is_float else str(int(number))
    return Value(ir_type, f"splat ({element_type} {text})" if lanes else text)


def make_vector(elements: Sequence[Value]) -> Value:
    """Return the vector of the constants `elements`."""
    vector_type = make_vector_type(elements[0].type, len(elements))
    return Value(vector_type, f"<{', '.join(map(str, elements))}>")


def make_array(elements: Sequence[Value]) -> Value:
    """Return the array of the constants `elements`."""
    return Value(f"[{len(elements)} x {elements[0].type}]", f"[{', '.join(map(str, elements))}]")


class Signature(NamedTuple):
    """The type of a function."""

    result_type: Type
    parameter_types: Sequence[Type]


class Block:
    """A basic block. The members of `lines` and `terminator` are converted with `str`."""

    __slots__ = ("label", "lines", "pure_values", "terminator")

    def __init__(self, label: str) -> None:
        self.label = label
        self.lines: list[object] = []
        self.terminator: object = None
        self.pure_values: dict[str, Value] = {}
        """The result of each instruction that has no side effect and reads no memory."""

    def __str__(self) -> str:
        return "\n".join([f"{self.label}:", *map(str, self.lines), str(self.terminator)])


class Global(Value):
    """A symbol of `module`. `declaration` is the line that a module needs in order to use it."""

    declaration: str

    def __init__(self, module: Module, name: str, declaration: str) -> None:
        super().__init__(POINTER, f'@"{name}"')
        self.name, self.declaration = name, declaration
        module.globals[name] = self


class Function(Global):
    """A function that is only declared, until it is among its module's `definitions`."""

    def __init__(self, module: Module, name: str, signature: Signature) -> None:
        result_type, parameter_types = signature
        declaration = f'declare hidden {result_type} @"{name}"({", ".join(parameter_types)})'
        super().__init__(module, name, declaration)
        self.signature = signature
        self.arguments = [Value(x, f"%a{index}") for index, x in enumerate(parameter_types)]
        self.attributes: list[str] = []
        self.blocks: list[Block] = []
        self.calling_convention, self.is_exported = "", False
        self.code = ""
        """The text that follows the name in the definition."""

    def append_basic_block(self) -> Block:
        self.blocks.append(block := Block(f"b{len(self.blocks)}"))
        return block

    def finish_code(self) -> None:
        """Convert `blocks` to `code`."""
        header = f"({', '.join(map(str, self.arguments))}) {' '.join(self.attributes)} {{"
        self.code, self.blocks = "\n".join([header, *map(str, self.blocks), "}"]), []


class Module:
    """The symbols of a program. Its `definitions` are in the order in which they were finished."""

    def __init__(self) -> None:
        self.globals: dict[str, Global] = {}
        self.definitions: list[Function] = []
        self._name_counts: dict[str, int] = {}

    def make_unique_name(self, name: str) -> str:
        """Return `name` the first time, and afterwards `name` with a numeric suffix."""
        count = self._name_counts[name] = self._name_counts.get(name, -1) + 1
        return f"{name}.{count}" if count else name

    def add_constant(self, name: str, initializer: Value) -> Global:
        """Define a read-only variable. Each compilation unit that uses it has a copy."""
        return Global(self, name, f'@"{name}" = internal constant {initializer}')

    def format_unit(self, functions: Iterable[Function], linkage: str = "hidden") -> str:
        """Return a compilation unit that defines `functions`, with `linkage` unless exported."""
        definitions = {
            x.name: f"define {'dso_local' if x.is_exported else linkage} {x.calling_convention} "
            f"{x.signature.result_type} {x.text}{x.code}"
            for x in functions
        }
        lines, pending = dict(definitions), list(definitions.values())
        while pending:
            for name in _GLOBAL_REFERENCE.findall(pending.pop()):
                if name not in lines:
                    lines[name] = self.globals[name].declaration
                    pending.append(lines[name])
        return "\n".join([*lines.values(), _METADATA])

    def __str__(self) -> str:
        return self.format_unit(self.definitions, "internal")
