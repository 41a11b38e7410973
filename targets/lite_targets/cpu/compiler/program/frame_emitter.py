"""An emitter for the functions that write the frame, which kernels only read."""

from typing import Any

import numpy as np

from lite.ir.extent import Dim, Extent
from lite_targets.cpu.compiler.codegen import ir
from lite_targets.cpu.compiler.codegen.emitter import Emitter
from lite_targets.cpu.compiler.codegen.module_builder import ModuleBuilder
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg
from lite_targets.cpu.runtime.frame import Slot


class FrameEmitter(Emitter):
    """Emits a function whose first argument is the frame. Every load of a slot is repeated."""

    def __init__(
        self, module_builder: ModuleBuilder, name: str, pointer_count: int = 1, index_count: int = 0
    ) -> None:
        super().__init__(module_builder, name, pointer_count, index_count)
        self.frame = self.pointers[0]

    def load_dim(self, dim: Dim) -> Any:
        if not isinstance(dim, Extent):
            return dim
        return self.load_slot(self.module_builder.get_dim_slot(dim))

    def load_slot(self, slot: int) -> Reg:
        return self.get_slot_address(slot).load(self.index_dtype)

    def store_slot(self, slot: int, value: Index) -> None:
        self.get_slot_address(slot).store(self.make_index(value))

    def allocate_int64_slots(self, count: int) -> Pointer:
        """Return the address of new, aligned frame memory for `count` int64 values."""
        slots_per_value, module_builder = 8 // self.index_dtype.itemsize, self.module_builder
        module_builder.allocate_slots(module_builder.slot_count % slots_per_value)
        return self.get_slot_address(module_builder.allocate_slots(count * slots_per_value))

    def return_if(self, condition: Reg) -> None:
        with self.builder.if_then(condition.ir, ir.UNLIKELY):
            self.builder.ret_void()

    def return_on_error(self) -> None:
        """Return if a called function has set an error status."""
        self.return_if(self.load_slot(Slot.STATUS) > 0)

    def fail_if(self, condition: Reg, status: Index, value: Reg | None = None) -> None:
        """If `condition` is true, return with `status`, and with the offending `value`."""
        with self.builder.if_then(condition.ir, ir.UNLIKELY):
            self.store_slot(Slot.STATUS, status)
            if value is not None:
                self.get_slot_address(Slot.ERROR_VALUE).store(value.astype(np.int64))
            self.builder.ret_void()
