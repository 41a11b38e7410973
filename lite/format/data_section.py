"""The data section of a file that is being written. It references arrays, and never copies them."""

import zlib
from collections.abc import Iterable, Iterator

import numpy as np

from lite.dtypes import Array
from lite.ir.extent import round_up
from lite.system.memory import ALIGNMENT, view_bytes

_COMPARISON_BYTES = 1 << 20


class BlockIndex:
    """The offsets of arrays, by their bytes."""

    def __init__(self) -> None:
        self._entries: dict[int, list[tuple[int, Array]]] = {}

    def find_offset(self, array: Array) -> int | None:
        """Return the offset of an array with the same bytes as `array`, or None."""
        block = view_bytes(array)
        return self._find_equal(block, self._entries.get(zlib.crc32(block.data), ()))

    def insert(self, array: Array, offset: int) -> int:
        """Return the offset of an equal array. If there is none, record `array` at `offset`."""
        block = view_bytes(array)
        candidates = self._entries.setdefault(zlib.crc32(block.data), [])
        if (earlier_offset := self._find_equal(block, candidates)) is not None:
            return earlier_offset
        # Retain `array`: for transposed weights `block` is a copy, which would double the memory.
        candidates.append((offset, array))
        return offset

    @staticmethod
    def _find_equal(block: Array, candidates: Iterable[tuple[int, Array]]) -> int | None:
        starts = range(0, block.size, _COMPARISON_BYTES)
        ranges = [slice(start, start + _COMPARISON_BYTES) for start in starts]
        for offset, candidate in candidates:
            other = view_bytes(candidate)
            if other.size == block.size and all(np.array_equal(block[x], other[x]) for x in ranges):
                return offset
        return None


class DataSection:
    """A concatenation of aligned arrays, of `size` bytes."""

    def __init__(self) -> None:
        self.size = 0
        self.index = BlockIndex()
        self._arrays: list[tuple[int, Array]] = []

    def append(self, array: Array) -> int:
        """Append `array` without recording it in `index`, and return its offset."""
        offset = round_up(self.size, ALIGNMENT)
        self._arrays.append((offset, array))
        self.size = offset + array.nbytes
        return offset

    def add(self, array: Array) -> int:
        """Return the offset of `array`, which is appended unless `index` has an equal one."""
        offset = self.index.insert(array, end := round_up(self.size, ALIGNMENT))
        return self.append(array) if offset == end else offset

    def iterate_chunks(self) -> Iterator[memoryview]:
        """Yield the section's bytes in order."""
        position = 0
        for offset, array in self._arrays:
            yield memoryview(bytes(offset - position))
            yield view_bytes(array).data
            position = offset + array.nbytes
