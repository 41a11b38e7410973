"""Calling a program from Python: its frame, its threads and its status codes."""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

import lite.errors
from lite.dtypes import Array
from lite.runtime.context import SessionContext
from lite.system.memory import get_address
from lite_targets.cpu.runtime.frame import FRACTION_ONE, Slot, Status
from lite_targets.cpu.runtime.program import NO_FUNCTION, Program

if TYPE_CHECKING:
    from lite.ir.extent import SymbolValues
    from lite.ir.meta import Guard
    from lite.steps import ProfileUnit
    from lite_targets.cpu.runtime.thread_pool import ThreadPool

_STAGE_GROUP_ARGUMENTS = (ctypes.c_void_p, *[ctypes.c_ssize_t] * 4)
_START = ctypes.c_void_p(0)

_pools_by_context: weakref.WeakKeyDictionary[SessionContext, ThreadPool] = (
    weakref.WeakKeyDictionary()
)


class ProgramInstance:
    """The frame of `program`, which has `tensor_count` tensors, in the predictor of `context`."""

    def __init__(self, program: Program, tensor_count: int, context: SessionContext) -> None:
        self.program, self._context = program, context
        self._first_symbol_slot = Slot.FIRST_TENSOR + tensor_count
        self.frame = (ctypes.c_ssize_t * program.slot_count)()
        self._frame_pointer = ctypes.byref(self.frame)
        self._resize, self._run = map(
            program.mapped_code.bind_function, (program.resize_offset, program.run_offset)
        )
        # All programs of a predictor share one thread pool.
        is_parallel = context.threads > 1 and program.worker_offset != NO_FUNCTION
        if is_parallel and context not in _pools_by_context:
            from lite_targets.cpu.runtime.thread_pool import ThreadPool

            pool = ThreadPool(context.threads, program.mapped_code, program.worker_offset)
            _pools_by_context[context] = pool
        self._pool = _pools_by_context[context] if is_parallel else None
        self.frame[Slot.CONSTANTS] = get_address(program.constants)
        self.frame[Slot.THREAD_POOL] = get_address(self._pool.state) if self._pool else 0
        # The frame contains only addresses, so these references keep the memory alive.
        self._tensors: dict[int, Array] = {}
        self.arena: Array | None = None

    def resize(self, sizes: SymbolValues, get_guards: Callable[[], Sequence[Guard]] = tuple) -> int:
        """Return the arena bytes that `sizes` require. `get_guards` serves to describe an error."""
        frame, start = self.frame, self._first_symbol_slot
        symbols = self.program.input_symbols
        frame[start : start + len(symbols)] = [sizes[name] for name in symbols]
        self._resize(self._frame_pointer)
        if frame[Slot.STATUS]:
            self._check_guards(get_guards(), sizes)
            self._raise_error()
        return frame[Slot.REQUIRED_BYTES]

    def set_arena(self, arena: Array, capacity: int) -> None:
        if arena is not self.arena:
            self.frame[Slot.ARENA], self.arena = get_address(arena), arena
        self.frame[Slot.ARENA_CAPACITY] = capacity

    def attach(self, slot: int, array: Array) -> None:
        """Use `array` as the tensor with the index `slot`."""
        self._tensors[slot] = array
        self.frame[Slot.FIRST_TENSOR + slot] = get_address(array)

    def detach(self, slot: int) -> None:
        self._tensors.pop(slot, None)

    def select_run_function(self) -> Callable[[], object]:
        """Return the cheapest function that runs the program to its end."""
        if self.program.sets_status:
            return self._run_with_checks
        return functools.partial(self._run, self._frame_pointer)  # It has no resume point.

    def get_symbol_values(self) -> SymbolValues:
        """Return the current values of all symbols."""
        names = (*self.program.input_symbols, *self.program.data_symbols)
        return dict(zip(names, self.frame[self._first_symbol_slot :], strict=False))

    def iterate_profile_units(self) -> Iterator[ProfileUnit]:
        """Yield a unit for each control node, and a single-threaded one for each stage group."""
        from lite.steps import ProfileUnit

        self.frame[Slot.STATUS] = self.frame[Slot.RESUME_POINT] = 0
        node_names = iter(self.program.node_names)
        for offset, table_offset, node_count in self.program.profile_entries:
            names = tuple(islice(node_names, node_count))
            if offset != NO_FUNCTION:
                function = self.program.mapped_code.bind_function(offset, *_STAGE_GROUP_ARGUMENTS)
                yield ProfileUnit(
                    names, functools.partial(self._run_stage_group, function, table_offset)
                )
            elif names:
                yield ProfileUnit(names, self._step_to_next_group)
            else:
                self._step_to_next_group()

    def close(self) -> None:
        if self._pool:
            self._pool.close()
        self._tensors.clear()
        self.arena = None

    def _run_with_checks(self) -> None:
        self._run(self._frame_pointer, _START)
        if self.frame[Slot.STATUS]:
            self._continue_run()

    def _continue_run(self) -> None:
        """Resume a paused run until it ends or steps. Python handles signals between the calls."""
        frame, context = self.frame, self._context
        while (status := frame[Slot.STATUS]) not in (Status.OK, Status.STEPPED):
            if status > 0:
                self._raise_error()
            if status == Status.NEEDS_ARENA:
                arena = context.reserve_arena(frame[Slot.REQUIRED_BYTES], is_running=True)
                self.set_arena(arena, context.arena_capacity)
            self._run(self._frame_pointer, ctypes.c_void_p(frame[Slot.RESUME_POINT]))

    def _step_to_next_group(self) -> None:
        self.frame[Slot.IS_STEPPING], self.frame[Slot.STATUS] = True, Status.PAUSED
        try:
            self._continue_run()
        finally:
            self.frame[Slot.IS_STEPPING] = False

    def _run_stage_group(self, function: Callable[..., None], table_offset: int) -> None:
        function(self._frame_pointer, table_offset, 0, FRACTION_ONE, 0)
        if self.frame[Slot.STATUS] > 0:
            self._raise_error()

    def _check_guards(self, guards: Sequence[Guard], sizes: SymbolValues) -> None:
        from lite.ir.guards import check_guards

        check_guards(self._context.get_model_inputs(), guards, sizes)

    def _raise_error(self) -> None:
        """Raise the error that the frame's status denotes."""
        from lite.ir.meta import Guard

        program, status = self.program, self.frame[Slot.STATUS]
        self.frame[Slot.STATUS] = Status.OK
        segments = {guard.segment_index for guard in program.guards if guard.status == status}
        guards = [
            Guard(expression, is_equality, program.errors[guard_status - 1].message)
            for segment_index, guard_status, expression, is_equality in program.guards
            if segment_index in segments
        ]
        self._check_guards(guards, self.get_symbol_values())
        error_type, message, has_value = program.errors[status - 1]
        if has_value:
            offset = Slot.ERROR_VALUE * ctypes.sizeof(ctypes.c_ssize_t)
            message += f", but is {ctypes.c_int64.from_buffer(self.frame, offset).value}"
        raise getattr(lite.errors, error_type)(message)
