"""Assigning arena offsets to buffers so that buffers with overlapping lifetimes are disjoint."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from lite.ir.extent import round_up
from lite.system.memory import ALIGNMENT


class BufferRequirement(NamedTuple):
    """A buffer of `size` bytes that is live from step `first` to step `last`, inclusive."""

    size: int
    first: int
    last: int


class ArenaPlan(NamedTuple):
    """The byte offset of each buffer, and the arena's total size."""

    offsets: list[int]
    size: int


def plan_arena(requirements: Sequence[BufferRequirement]) -> ArenaPlan:
    """Assign an offset to each of `requirements` by greedy first fit in order of decreasing size.

    A buffer conflicts with those that are live at its first step or that start within its
    lifetime. It takes the lowest gap between them that is large enough.
    """
    offsets = [0] * len(requirements)
    live_at: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    starts_at: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    arena_size = 0
    for index in sorted(range(len(requirements)), key=lambda index: -requirements[index].size):
        size, first, last = requirements[index]
        size = round_up(size, ALIGNMENT)
        later_steps = range(first + 1, last + 1)
        offset = 0
        for begin, end in sorted(chain(live_at[first], *(starts_at[s] for s in later_steps))):
            if offset + size <= begin:
                break
            offset = max(offset, end)
        byte_range = (offset, offset + size)
        starts_at[first].append(byte_range)
        for step in (first, *later_steps):
            live_at[step].append(byte_range)
        offsets[index] = offset
        arena_size = max(arena_size, offset + size)
    return ArenaPlan(offsets, arena_size)
