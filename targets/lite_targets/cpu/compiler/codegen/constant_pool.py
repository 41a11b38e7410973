"""`ConstantPool`: the weights and tables that generated code reads."""

from __future__ import annotations

import hashlib

import numpy as np

from lite.dtypes import UINT8, Array
from lite.ir.extent import round_up
from lite.system.memory import ALIGNMENT, get_address, view_bytes

_MIN_SHARED_BLOCK_BYTES = 1024


class ConstantPool:
    """A concatenation of aligned constant arrays, of which equal ones are stored once.

    Each is copied at once, so that the allocator can reuse its memory for the next layer's.
    """

    def __init__(self) -> None:
        self._contents = bytearray()
        self._offsets_by_digest: dict[bytes, int] = {}
        self.boundaries: list[int] = []
        """The aligned start and end of each array that a file should store only once."""

    def add(self, array: Array) -> int:
        """Return the byte offset of `array`, which is appended unless an equal one has been."""
        block = view_bytes(array).data
        digest = hashlib.sha256(block).digest()
        if digest not in self._offsets_by_digest:
            offset = self._append_block(digest, block, ALIGNMENT if len(block) > 16 else 16)
            if len(block) >= _MIN_SHARED_BLOCK_BYTES:
                self.boundaries += offset, offset + len(block) // ALIGNMENT * ALIGNMENT
        return self._offsets_by_digest[digest]

    def extend(self, other: ConstantPool) -> int:
        """Empty `other` into this pool unless an equal one was, and return its byte offset."""
        key = b"pool" + b"".join(other._offsets_by_digest)
        if key not in self._offsets_by_digest:
            start = self._append_block(key, other._contents, ALIGNMENT)
            self.boundaries += [start + offset for offset in other.boundaries]
        other._contents.clear()
        return self._offsets_by_digest[key]

    def take_array(self) -> Array:
        """Return the pool's bytes, padded for kernels that load weights one iteration ahead.

        They are aligned in place, so the pool cannot be used afterwards.
        """
        size = len(self._contents) + ALIGNMENT
        self._contents += bytes(2 * ALIGNMENT)
        array, view = np.frombuffer(self._contents, UINT8), memoryview(self._contents)
        del self._contents
        start = -get_address(array) % ALIGNMENT
        view[start : start + size] = view[:size]  # Unlike NumPy, this needs no temporary copy.
        return array[start : start + size]

    def _append_block(self, key: bytes, block: bytearray | memoryview, alignment: int) -> int:
        offset = self._offsets_by_digest[key] = round_up(len(self._contents), alignment)
        self._contents += bytes(offset - len(self._contents))
        self._contents += block
        return offset
