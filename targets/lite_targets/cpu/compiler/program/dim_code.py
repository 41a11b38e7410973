"""Compiling guards and dimensions to a table of integer operations.

A model with dynamic dimensions has thousands of strides and offsets. As a table that one small
loop evaluates, they cost no time in LLVM, and every operation can be checked for overflow.
"""

from enum import IntEnum

import numpy as np

from lite.dtypes import Array
from lite.ir.extent import Call, Dim, Extent, Monomial, Symbol
from lite_targets.cpu.compiler.codegen.module_builder import ModuleBuilder

ZERO_REGISTER, ONE_REGISTER, FIRST_RESULT_REGISTER = 0, 1, 2
_LIMB_BITS = 30


class Opcode(IntEnum):
    """An operation on the int64 registers `a` and `b` and the int32 `c`, into a new register."""

    SCALE_ADD = 0
    """`a * c + b`"""
    MULTIPLY, FLOOR_DIVIDE, MINIMUM, MAXIMUM = 1, 2, 3, 4
    SHIFT_RIGHT = 5
    """`a >> c`"""
    LOAD, STORE = 6, 7
    """Reads the frame slot `c`, or writes `a` to it."""
    REQUIRE_NONNEGATIVE, REQUIRE_ZERO = 8, 9
    """Ends with the status `c` unless `a` satisfies the condition."""
    END = 10


_CALL_OPCODES = {"//": Opcode.FLOOR_DIVIDE, "min": Opcode.MINIMUM, "max": Opcode.MAXIMUM}


class DimCode:
    """A table under construction. Equal operations share one row."""

    def __init__(self, module_builder: ModuleBuilder) -> None:
        self._module_builder = module_builder
        self._registers: dict[tuple[int, int, int, int], int] = {}
        self._dim_registers: dict[Dim, int] = {0: ZERO_REGISTER, 1: ONE_REGISTER}
        self._monomial_registers: dict[Monomial, int] = {(): ONE_REGISTER}

    @property
    def row_count(self) -> int:
        return len(self._registers)

    def add_guard(self, expression: Dim, is_equality: bool, status: int) -> None:
        """End with `status` unless `expression` is zero, if `is_equality`, or else nonnegative."""
        opcode = Opcode.REQUIRE_ZERO if is_equality else Opcode.REQUIRE_NONNEGATIVE
        self._add_row(opcode, self._add_dim(expression), c=status)

    def add_store(self, dim: Dim, slot: int) -> None:
        """Store the value of `dim` in the frame's `slot`."""
        self._add_row(Opcode.STORE, self._add_dim(dim), c=slot)

    def to_array(self) -> Array:
        """Return the rows: the opcode, `a`, `b` and `c`."""
        return np.array([*self._registers, (Opcode.END, 0, 0, 0)], np.int32)

    def _add_row(self, opcode: Opcode, a: int = 0, b: int = 0, c: int = 0) -> int:
        new_register = FIRST_RESULT_REGISTER + len(self._registers)
        return self._registers.setdefault((opcode, a, b, c), new_register)

    def _add_dim(self, dim: Dim) -> int:
        """Return the register with the value of `dim`.

        Terms are added in the order in which they first appeared, and the constant last, so that
        the offsets of a concatenation share their partial sums.
        """
        if dim not in self._dim_registers:
            terms = dim.terms if isinstance(dim, Extent) else (((), dim),)
            registers = [(self._add_monomial(monomial), factor) for monomial, factor in terms]
            total = ZERO_REGISTER
            for register, factor in sorted(registers, key=lambda x: (x[0] == ONE_REGISTER, x[0])):
                total = self._add_scaled(register, factor, total)
            self._dim_registers[dim] = total
        return self._dim_registers[dim]

    def _add_scaled(self, register: int, factor: int, addend: int) -> int:
        """Return the register with `register * factor + addend`, for a `factor` of any size."""
        if (factor, addend) == (1, ZERO_REGISTER):
            return register
        if abs(factor) >> _LIMB_BITS:
            high, low = divmod(abs(factor), 1 << _LIMB_BITS)
            sign = -1 if factor < 0 else 1
            addend = self._add_scaled(register, sign * low, addend)
            register = self._add_scaled(register, sign * high, ZERO_REGISTER)
            factor = 1 << _LIMB_BITS
        return self._add_row(Opcode.SCALE_ADD, register, addend, factor)

    def _add_monomial(self, monomial: Monomial) -> int:
        if monomial not in self._monomial_registers:
            register = self._add_atom(monomial[-1])
            if len(monomial) > 1:
                register = self._add_row(
                    Opcode.MULTIPLY, self._add_monomial(monomial[:-1]), register
                )
            self._monomial_registers[monomial] = register
        return self._monomial_registers[monomial]

    def _add_atom(self, atom: Symbol | Call) -> int:
        if isinstance(atom, Symbol):
            return self._add_row(Opcode.LOAD, c=self._module_builder.get_symbol_slot(atom))
        left, right = self._add_dim(atom.left), atom.right
        is_power_of_two = isinstance(right, int) and 0 < right < 2**63 and right.bit_count() == 1
        if atom.function == "//" and isinstance(right, int) and is_power_of_two:
            return self._add_row(Opcode.SHIFT_RIGHT, left, c=right.bit_length() - 1)
        return self._add_row(_CALL_OPCODES[atom.function], left, self._add_dim(right))
