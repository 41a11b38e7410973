"""A binary max-heap of int64 keys in memory."""

from dataclasses import dataclass

import numpy as np

from lite.dtypes import INT64
from lite_targets.cpu.compiler.codegen.emitter import Emitter
from lite_targets.cpu.compiler.codegen.loops import emit_while
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg, emit_max, emit_min

SENTINEL_COUNT = 2
"""The number of minimal keys that follow the heap, so that every key has two children to load."""


@dataclass(frozen=True)
class MaxHeap:
    """The keys at `start`, with capacity for `SENTINEL_COUNT` more. The caller keeps the count."""

    emitter: Emitter
    start: Pointer

    def get_key_pointer(self, position: Index) -> Pointer:
        return self.start.add_offset(position, INT64.itemsize)

    def emit_heapify(self, count: Reg) -> None:
        """Order the first `count` keys as a heap."""
        for offset in range(SENTINEL_COUNT):
            self._store_sentinel(count + offset)
        for step in self.emitter.emit_loop(0, count // 2):
            position = count // 2 - 1 - step
            self._emit_sift_down(position, self.get_key_pointer(position).load(INT64), count)

    def emit_pop(self, count: Reg) -> Reg:
        """Remove and return the greatest of the `count` keys, of which there must be one."""
        greatest, last = (self.get_key_pointer(x).load(INT64) for x in (0, count - 1))
        self._store_sentinel(count - 1)
        self._emit_sift_down(self.emitter.make_index(0), last, count - 1)
        return greatest

    def _store_sentinel(self, position: Reg) -> None:
        self.get_key_pointer(position).store(self.emitter.make_literal(np.iinfo(INT64).min, INT64))

    def _emit_sift_down(self, position: Reg, key: Reg, count: Reg) -> None:
        """Store `key` at `position` or below it, and move the greater keys on its path up."""

        def find_greater_child(parent: Reg) -> list[Reg]:
            first = emit_min(parent * 2 + 1, count)
            left, right = (self.get_key_pointer(first + offset).load(INT64) for offset in (0, 1))
            return [first + (right > left).astype(first.dtype), emit_max(left, right)]

        path = [position, *find_greater_child(position)]
        with emit_while(self.emitter, lambda: path[2] > key, path):
            parent, child, child_key = path
            self.get_key_pointer(parent).store(child_key)
            path[:] = child, *find_greater_child(child)
        self.get_key_pointer(path[0]).store(key)
