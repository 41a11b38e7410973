"""The building blocks of ELF relocations, which write addresses into instructions."""

from collections.abc import Callable
from typing import TypeAlias

Relocation: TypeAlias = Callable[[int, int, int], int]
"""Returns the patched 32-bit word, given the word, its offset and the offset of its target."""


def insert_bits(word: int, value: int, shift: int, bit_count: int) -> int:
    """Return `word` with the low `bit_count` bits of `value` inserted at bit `shift`."""
    mask = ((1 << bit_count) - 1) << shift
    return word & ~mask | value << shift & mask


def extend_sign(value: int, bit_count: int) -> int:
    """Return the low `bit_count` bits of `value` as a two's complement integer."""
    sign_bit = 1 << (bit_count - 1)
    return (value & (2 * sign_bit - 1) ^ sign_bit) - sign_bit


def relocate_pc_relative(word: int, offset: int, target: int) -> int:
    """Add the distance from `offset` to `target` to `word`."""
    return word + target - offset
