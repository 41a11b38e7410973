"""The memory behind a `TensorLite`, on the host or on a device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lite.dtypes import UINT8, Array, DType
from lite.errors import InputError
from lite.system.memory import allocate_aligned

HOST = "host"


class Storage:
    """A block of host memory. A device target subclasses it, and leaves `array` as None."""

    target = HOST
    allocator: Allocator | None = None
    """The source of further memory of the same kind, or None for host memory."""

    def __init__(self, array: Array | None, size: int, is_borrowed: bool = False) -> None:
        self.array, self.size, self.is_borrowed = array, size, is_borrowed

    @staticmethod
    def from_size(size: int) -> Storage:
        """Allocate `size` zeroed, aligned bytes on the host."""
        return Storage(allocate_aligned(size), size)

    @staticmethod
    def from_buffer(memory: Any) -> Storage:
        """Borrow `memory`, a contiguous NumPy array or any object with the buffer protocol."""
        try:
            array = memory if isinstance(memory, np.ndarray) else np.frombuffer(memory, UINT8)
        except (TypeError, ValueError, BufferError) as error:
            raise InputError(f"cannot use this memory in place: {error}") from None
        if not array.flags.c_contiguous:
            raise InputError("memory that is used in place must be contiguous, in C order")
        return Storage(array.reshape(-1).view(UINT8), array.nbytes, is_borrowed=True)

    def can_hold(self, dims: Sequence[int], dtype: DType) -> bool:
        """Return whether the layout suits `dims` and `dtype`, regardless of capacity."""
        return True

    def read(self, offset: int, size: int) -> Array:
        """Return `size` bytes from `offset`."""
        assert self.array is not None
        return self.array[offset : offset + size]

    def write(self, offset: int, contents: Array) -> None:
        """Write the bytes `contents` at `offset`."""
        assert self.array is not None
        if not self.array.flags.writeable:
            raise InputError("the tensor's memory is read-only")
        self.array[offset : offset + contents.size] = contents


class Allocator:
    """A source of storage for tensors. Every `Target` is one."""

    def allocate(self, dims: Sequence[int], dtype: DType) -> Storage:
        """Return storage for a tensor of `dims` and `dtype`."""
        return Storage.from_size(math.prod(dims) * dtype.itemsize)


class SharedBuffer:
    """The indirection through which tensors that share data all observe a reallocation."""

    __slots__ = ("storage",)

    def __init__(self, storage: Storage | None = None) -> None:
        self.storage = storage
