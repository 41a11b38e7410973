"""The session of a model that is one program."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from typing import TYPE_CHECKING

from lite.dtypes import Array
from lite.limits import check_byte_count, check_element_count
from lite.records import FrozenRecord
from lite.runtime.context import SessionContext
from lite.runtime.session import Session
from lite_targets.cpu.runtime.frame import Slot
from lite_targets.cpu.runtime.instance import ProgramInstance
from lite_targets.cpu.runtime.program import Program

if TYPE_CHECKING:
    from lite.ir.extent import SymbolValues
    from lite.ir.meta import Guard
    from lite.runtime.variant import Variant
    from lite.steps import ProfileUnit


class ProgramSessionFactory(FrozenRecord):
    """The `SessionFactory` of a model whose code is `program`."""

    program: Program

    def obstacle(self) -> str | None:
        return self.program.obstacle()

    def fitness(self) -> int:
        return self.program.fitness()

    def create_session(self, variant: Variant, context: SessionContext) -> Session:
        return _ProgramSession(self.program, variant, context)


class _ProgramSession(Session):
    """Leaves the guards, the dimensions and the arena's layout to `program`."""

    def __init__(self, program: Program, variant: Variant, context: SessionContext) -> None:
        super().__init__(context)
        self._variant, self._outputs = variant, variant.results
        input_count = len(variant.graph_inputs)
        self._first_output = input_count + len(variant.state_values)
        tensor_count = self._first_output + len(self._outputs)
        self._instance = ProgramInstance(program, tensor_count, context)
        for slot, value in enumerate(variant.state_values, input_count):
            self._instance.attach(slot, context.get_data(value))
        self._io_slots = [*range(input_count), *range(self._first_output, tensor_count)]
        self.data_output_indices = variant.data_output_indices
        dim_slots = iter(program.output_dim_slots)
        # For each axis of each output: a frame slot, or 0 and the static size.
        self._output_axes = [
            [
                (0, int(dim)) if isinstance(dim, Integral) else (next(dim_slots), 0)
                for dim in x.shape
            ]
            for x in self._outputs
        ]
        self._squeeze_shape: Callable[..., tuple[int, ...]] | None = None
        if program.output_dim_slots:
            from lite.ir.squeeze import squeeze_output_shape

            self._squeeze_shape = squeeze_output_shape
        self.run = self._instance.select_run_function()

    def measure_arena(self, sizes: SymbolValues) -> int:
        self.sizes = None
        return self._instance.resize(sizes, self._get_guards)

    def resize(self, sizes: SymbolValues) -> None:
        if sizes == self.sizes:
            return
        total_bytes = arena_bytes = self.measure_arena(sizes)
        self.output_shapes = [None] * len(self._outputs)
        for index, value in enumerate(self._outputs):
            if index not in self.data_output_indices:
                shape = self.output_shapes[index] = self._read_output_shape(index)
                total_bytes += math.prod(shape) * value.dtype.itemsize
        check_byte_count(total_bytes, "the arena and the outputs")
        arena = self.context.reserve_arena(arena_bytes)
        self._instance.set_arena(arena, self.context.arena_capacity)
        self.sizes = sizes

    def bind_io(self, inputs: Sequence[Array], outputs: Sequence[Array | None]) -> None:
        for slot, array in zip(self._io_slots, (*inputs, *outputs), strict=True):
            if array is not None:
                self._instance.attach(slot, array)

    def bind_restorably(self, inputs: list[Array], outputs: list[Array]) -> Callable[[], object]:
        """Return a function that restores a copy of the frame. The caller retains the arrays."""
        self.bind_io(inputs, outputs)
        frame, sizes, output_shapes = self._instance.frame, self.sizes, self.output_shapes
        snapshot = type(frame).from_buffer_copy(frame)
        frame_bytes, snapshot_bytes = memoryview(frame).cast("B"), memoryview(snapshot).cast("B")

        def restore_frame() -> None:
            self.sizes = None
            # The arena may have moved, but it never shrinks.
            snapshot[Slot.ARENA] = frame[Slot.ARENA]
            snapshot[Slot.ARENA_CAPACITY] = frame[Slot.ARENA_CAPACITY]
            frame_bytes[:] = snapshot_bytes
            self.output_shapes, self.sizes = output_shapes, sizes

        return restore_frame

    def detach_io(self) -> None:
        for slot in self._io_slots:
            self._instance.detach(slot)

    def get_arena_bytes(self) -> int:
        return self._instance.frame[Slot.PEAK_BYTES]

    def get_data_outputs(self) -> list[Array]:
        return [*map(self._view_data_output, self.data_output_indices)]

    def get_symbol_values(self) -> SymbolValues:
        return self._instance.get_symbol_values()

    def list_profile_units(self) -> Iterator[ProfileUnit]:
        return self._instance.iterate_profile_units()

    def close(self) -> None:
        self._instance.close()

    def _get_guards(self) -> Sequence[Guard]:
        return self._variant.guards

    def _read_output_shape(self, index: int) -> tuple[int, ...]:
        frame = self._instance.frame
        shape = tuple([frame[slot] if slot else size for slot, size in self._output_axes[index]])
        check_element_count(shape, repr(self._outputs[index].name))
        if self._squeeze_shape:
            return self._squeeze_shape(self._outputs[index], shape, self._variant.metadata)
        return shape

    def _view_data_output(self, index: int) -> Array:
        shape, dtype = self._read_output_shape(index), self._outputs[index].dtype
        start = self._instance.frame[Slot.FIRST_TENSOR + self._first_output + index]
        end = start + math.prod(shape) * dtype.itemsize
        return self.context.arena[start:end].view(dtype).reshape(shape)
