"""An LLVM module under construction, with the constants and dimensions that its code reads."""

from __future__ import annotations

from collections.abc import Callable

from lite.errors import LiteError
from lite.ir.extent import Extent, Symbol
from lite_targets.cpu.compiler.codegen import ir
from lite_targets.cpu.compiler.codegen.constant_pool import ConstantPool
from lite_targets.cpu.compiler.isa import Isa
from lite_targets.cpu.runtime.program import ErrorEntry

# LLVM compiles this many lines in about 80 ms, which is 20 times the overhead of a unit.
_MIN_UNIT_LINES = 2000


class ModuleBuilder:
    """The state that all functions of a module share.

    Frame slots are allocated on demand, after the first `slot_count`. If there is a `submit_unit`,
    it receives the text of finished functions, in compilation units that depend only on the code.
    """

    def __init__(
        self, isa: Isa, slot_count: int = 0, submit_unit: Callable[[str], None] | None = None
    ) -> None:
        self._submit_unit, self._unit_start, self._unit_line_count = submit_unit, 0, 0
        self.isa, self.module = isa, ir.Module()
        self.constants = ConstantPool()
        self.slot_count = slot_count
        self.symbol_slots: dict[Symbol, int] = {}
        self.loaded_dims: dict[Extent, int] = {}
        """The slot of each dimension that code has loaded since this was last replaced."""
        self.errors: dict[ErrorEntry, int] = {}
        """The status code of each error."""
        self.error_use_count = 0
        self._dim_slots: dict[Extent, int] = {}
        self._functions_by_code: dict[str, ir.Function] = {}

    def allocate_slots(self, count: int = 1) -> int:
        """Return the first of `count` new, consecutive frame slots."""
        self.slot_count += count
        return self.slot_count - count

    def get_symbol_slot(self, symbol: Symbol) -> int:
        """Return the frame slot for the value of `symbol`."""
        if symbol not in self.symbol_slots:
            self.symbol_slots[symbol] = self.allocate_slots()
        return self.symbol_slots[symbol]

    def get_dim_slot(self, extent: Extent) -> int:
        """Return the frame slot for the value of `extent`, and add it to `loaded_dims`."""
        if extent.symbol:
            return self.get_symbol_slot(extent.symbol)
        if extent not in self._dim_slots:
            self._dim_slots[extent] = self.allocate_slots()
        return self.loaded_dims.setdefault(extent, self._dim_slots[extent])

    def add_error(self, error_type: type[LiteError], message: str, has_value: bool = False) -> int:
        """Return the status code that reports `error_type` with `message`."""
        self.error_use_count += 1
        entry = ErrorEntry(error_type.__name__, message, has_value)
        return self.errors.setdefault(entry, len(self.errors) + 1)

    def add_definition(self, function: ir.Function) -> ir.Function:
        """Return the finished `function` or, unless it is exported, an identical earlier one."""
        function.finish_code()
        if not function.is_exported:
            canonical = self._functions_by_code.setdefault(function.code, function)
            if canonical is not function:
                del self.module.globals[function.name]
                return canonical
        self.module.definitions.append(function)
        self._unit_line_count += function.code.count("\n")
        if self._unit_line_count >= _MIN_UNIT_LINES:
            self.flush_unit()
        return function

    def flush_unit(self) -> None:
        """Submit the functions that were finished since the last unit."""
        if self._submit_unit and (functions := self.module.definitions[self._unit_start :]):
            self._submit_unit(self.module.format_unit(functions))
        self._unit_start, self._unit_line_count = len(self.module.definitions), 0
