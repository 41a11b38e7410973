"""The address of a buffer in generated code: in the caller's memory, the constants or the arena."""

from lite_targets.cpu.compiler.codegen.emitter import Emitter
from lite_targets.cpu.compiler.codegen.module_builder import ModuleBuilder
from lite_targets.cpu.compiler.codegen.values import Index, Pointer
from lite_targets.cpu.compiler.planning.layout import Layout, Region
from lite_targets.cpu.compiler.planning.views import Buffer
from lite_targets.cpu.runtime.frame import Slot


class BufferAddresses:
    """Locates the buffers of a program whose arena has `layout`."""

    def __init__(self, module_builder: ModuleBuilder, layout: Layout) -> None:
        self._module_builder, self._layout = module_builder, layout
        self._constant_offsets: dict[Buffer, int] = {}
        self._region_slots: dict[Region, int] = {}

    def get_region_slot(self, region: Region) -> int:
        """Return the frame slot for the offset of `region`. The next slot has that of its end."""
        if region not in self._region_slots:
            self._region_slots[region] = self._module_builder.allocate_slots(2)
        return self._region_slots[region]

    def get_locator(self, buffer: Buffer) -> int:
        """Return the byte offset that distinguishes `buffer` from others of its kind.

        It is that of the buffer itself if that is constant, or else that of a frame slot.
        """
        slot_bytes = self._module_builder.isa.cpu.pointer_bytes
        if buffer.slot is not None:
            return (Slot.FIRST_TENSOR + buffer.slot) * slot_bytes
        if buffer.data is None:
            region = self._layout.regions[buffer]
            if region in self._layout.fixed_offsets:
                return self._layout.fixed_offsets[region]
            return self.get_region_slot(region) * slot_bytes
        if buffer not in self._constant_offsets:
            self._constant_offsets[buffer] = self._module_builder.constants.add(buffer.data)
        return self._constant_offsets[buffer]

    def emit_arena_offset(
        self, emit: Emitter, buffer: Buffer, locator: Index | None = None
    ) -> Index:
        """Return the offset of the workspace `buffer`. `locator` is the value of `get_locator`."""
        locator = self.get_locator(buffer) if locator is None else locator
        if self._layout.regions[buffer] in self._layout.fixed_offsets:
            return emit.make_index(locator)
        return (emit.frame + locator).load(emit.index_dtype)

    def emit_address(self, emit: Emitter, buffer: Buffer, locator: Index | None = None) -> Pointer:
        """Return the address of `buffer`. `locator` is the value of `get_locator`."""
        locator = self.get_locator(buffer) if locator is None else locator
        if buffer.slot is not None:
            return (emit.frame + locator).load_pointer()
        if buffer.data is None:
            arena = emit.get_slot_address(Slot.ARENA).load_pointer()
            return arena + self.emit_arena_offset(emit, buffer, locator)
        return load_constant_address(emit, locator)


def load_constant_address(emit: Emitter, offset: Index) -> Pointer:
    """Return the address at `offset` in the module's constant pool."""
    return emit.get_slot_address(Slot.CONSTANTS).load_pointer() + offset
