"""`SessionContext`: the memory and the state of one predictor, which clones do not share."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lite.dtypes import Array
from lite.errors import InputError, MemoryLimitError
from lite.limits import MAX_BYTES, check_byte_count, check_element_count
from lite.system.memory import ZeroPages, allocate_aligned, get_aligned_view

if TYPE_CHECKING:
    from lite.ir.extent import SymbolValues
    from lite.ir.operator import Kernel, Node
    from lite.ir.value import Value
    from lite.steps import Step


class SessionContext:
    """What a session and the sessions of its segments share. It is the `owner` of their steps."""

    def __init__(
        self,
        get_model_inputs: Callable[[], Sequence[Value]],
        kernels: dict[Node, tuple[object, Kernel]],
        threads: int = 1,
        arena: Any = None,
        memory_limit: int | None = None,
    ) -> None:
        """`kernels` has the entries of a `KernelCache`. `arena` is the caller's memory, if any."""
        self.get_model_inputs, self.kernels, self.threads = get_model_inputs, kernels, threads
        self._memory_limit, self._is_external = memory_limit, arena is not None
        self.arena = allocate_aligned(0) if arena is None else _view_external_arena(arena)
        self.device_bytes: dict[Step, int] = {}
        """The accelerator memory that each step requires. Steps update it in `resize`."""
        self._state: dict[Value, Array] = {}
        self._initial_state: dict[Value, Array] = {}
        self._zero_pages: dict[Value, ZeroPages] = {}
        self._required_arena_bytes = 0
        self._tensor_bytes: dict[object, int] = {}

    def get_data(self, value: Value) -> Array:
        """Return the contents of the constant `value`, or this context's copy if it is state."""
        assert value.data is not None
        if value.persistent and value not in self._state:
            self._state[value] = self._allocate_state(value)
        return self._state.get(value, value.data)

    def _allocate_state(self, value: Value) -> Array:
        """Return the initial contents of `value`. Zero state counts against the memory limit."""
        from lite.ir.state import is_zero_state

        assert value.data is not None
        if not is_zero_state(value):
            return value.data.copy()
        self._check_memory_limit(self._required_arena_bytes, value.data.nbytes)
        self._tensor_bytes[value] = value.data.nbytes
        pages = self._zero_pages[value] = ZeroPages(value.data.nbytes)
        return pages.array.view(value.dtype).reshape(value.data.shape)

    def reset_state(self) -> None:
        """Restore the initial value of each persistent tensor."""
        for value, array in self._state.items():
            if value in self._zero_pages and value not in self._initial_state:
                self._zero_pages[value].clear()
            else:
                array[...] = self._initial_state.get(value, value.data)

    def set_initial_state(self, value: Value, data: Array) -> None:
        """Set the persistent `value` to `data`, now and at each `reset_state`."""
        self.get_data(value)[...] = self._initial_state[value] = data

    @property
    def arena_capacity(self) -> int:
        """The bytes of `arena` that are within the memory limit."""
        return min(self.arena.size, MAX_BYTES if self._memory_limit is None else self._memory_limit)

    def reserve_arena(self, required_bytes: int, is_running: bool = False) -> Array:
        """Return the arena, grown to `required_bytes` within the memory limit.

        While a program `is_running`, the contents are preserved, and the capacity at least doubles
        so that repeated growth takes linear time.
        """
        self._check_memory_limit(required_bytes, 0)
        self._required_arena_bytes, previous = required_bytes, self.arena
        if required_bytes <= previous.size:
            return previous
        if self._is_external:
            raise MemoryLimitError(
                f"the arena needs {required_bytes:,} bytes, but the one given allows "
                f"{previous.size:,} from its first 64-byte boundary"
            )
        capacity = 2 * previous.size * is_running
        if self._memory_limit is not None:
            capacity = min(capacity, self._memory_limit - sum(self.device_bytes.values()))
        arena = allocate_aligned(max(required_bytes, capacity))
        if is_running:
            arena[: previous.size] = previous
        self.arena = arena
        return arena

    def allocate_tensor(self, value: Value, sizes: SymbolValues) -> Array:
        """Return an array for `value` outside the arena. It counts against the memory limit."""
        byte_count, key = count_bytes(value, sizes), object()
        self._check_memory_limit(self._required_arena_bytes, byte_count)
        array = np.empty(value.evaluate_shape(sizes), value.dtype)
        self._tensor_bytes[key] = byte_count
        weakref.finalize(array, self._tensor_bytes.pop, key)
        return array

    def _check_memory_limit(self, arena_bytes: int, new_tensor_bytes: int) -> None:
        host_bytes = arena_bytes + new_tensor_bytes + sum(self._tensor_bytes.copy().values())
        check_byte_count(host_bytes, "the arena")
        device_bytes, limit = sum(self.device_bytes.values()), self._memory_limit
        if limit is not None and host_bytes + device_bytes > limit:
            suffix = f" and {device_bytes:,} on the device" if device_bytes else ""
            raise MemoryLimitError(
                f"the arena needs {host_bytes:,} bytes{suffix}, but memory_limit allows {limit:,}"
            )


def count_bytes(value: Value, sizes: SymbolValues) -> int:
    """Return the bytes of `value` for the dimension values `sizes`, within the element limit."""
    shape = value.evaluate_shape(sizes)
    check_element_count(shape, repr(value.name))
    return math.prod(shape) * value.dtype.itemsize


def _view_external_arena(memory: Any) -> Array:
    from lite.tensor.storage import Storage

    array = Storage.from_buffer(memory).array
    if array is None or not array.flags.writeable:
        raise InputError("the arena must be writable")
    return get_aligned_view(array)
