"""Levels of detail (LoD): nested offsets that divide axis 0 into sequences without padding."""

import operator
from collections.abc import Iterable
from itertools import pairwise
from typing import TypeAlias

from lite.errors import InputError, OutOfRangeError

Lod: TypeAlias = list[list[int]]

LOD_SOURCE_KEY = "lod:"
"""Followed by an output's name, the metadata key of the input whose LoD the output inherits."""


def get_offsets_name(input_name: str, level: int) -> str:
    """Return the name of the int32 graph input that holds `level` of the LoD of `input_name`."""
    return f"{input_name}.lod{level}"


def copy_lod(levels: Iterable[Iterable[int]]) -> Lod:
    """Return `levels` as new lists of integers."""
    try:
        return [[operator.index(offset) for offset in level] for level in levels]
    except TypeError:
        raise InputError("a LoD is a list of lists of offsets, such as [[0, 2, 5]]") from None


def check_lod(lod: Lod, row_count: int) -> None:
    """Check that each level of `lod` rises from 0 to the next's length, the last to `row_count`."""
    for depth, level in enumerate(lod):
        end = len(lod[depth + 1]) - 1 if depth + 1 < len(lod) else row_count
        check_offsets(level, end, f"level {depth} of the LoD")


def check_offsets(offsets: list[int], end: int, subject: str = "the offsets") -> None:
    """Raise `OutOfRangeError` unless `offsets` is nondecreasing from 0 to `end`."""
    if offsets[:1] != [0] or offsets[-1] != end or any(a > b for a, b in pairwise(offsets)):
        raise OutOfRangeError(f"{subject} must rise from 0 to {end}: {offsets}")


def slice_lod(lod: Lod, begin: int, end: int) -> Lod:
    """Return `lod` restricted to the rows `[begin, end)`, truncating any sequence that crosses."""
    sliced: Lod = []
    for level in reversed(lod):
        indices = [
            index
            for index, (first, last) in enumerate(pairwise(level))
            if max(first, begin) < min(last, end) or begin <= first == last <= end
        ]
        sliced.insert(0, [0, *(min(level[index + 1], end) - begin for index in indices)])
        begin, end = (indices[0], indices[-1] + 1) if indices else (0, 0)
    return sliced
