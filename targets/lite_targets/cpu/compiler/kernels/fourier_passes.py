"""Complex vectors, and the passes of Stockham's autosort FFT on arrays of them."""

from __future__ import annotations

import cmath
import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lite.dtypes import DType
from lite_targets.cpu.compiler.codegen.emitter import Emitter
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg


@dataclass(frozen=True)
class Complex:
    """One complex number per lane."""

    real: Reg
    imaginary: Reg

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imaginary + other.imaginary)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imaginary - other.imaginary)

    def __mul__(self, other: Complex) -> Complex:
        return Complex(
            self.real * other.real - self.imaginary * other.imaginary,
            self.real * other.imaginary + self.imaginary * other.real,
        )

    def scale(self, factor: Any) -> Complex:
        return Complex(self.real * factor, self.imaginary * factor)

    def swap_parts(self) -> Complex:
        return Complex(self.imaginary, self.real)

    def add_rotated(self, other: Complex) -> tuple[Complex, Complex]:
        """Return `self - i * other` and `self + i * other`."""
        return (
            Complex(self.real + other.imaginary, self.imaginary - other.real),
            Complex(self.real - other.imaginary, self.imaginary + other.real),
        )


@dataclass(frozen=True)
class ComplexArray:
    """Elements from `start`, each `lanes` real parts and then as many imaginary ones.

    If `lanes` is 0, the elements are scalars.
    """

    start: Pointer
    dtype: DType
    lanes: int = 0

    @property
    def part_bytes(self) -> int:
        return max(self.lanes, 1) * self.dtype.itemsize

    def advance(self, count: Index) -> ComplexArray:
        """Return the array that starts at element `count` of this one."""
        start = self.start.add_offset(count, 2 * self.part_bytes)
        return ComplexArray(start, self.dtype, self.lanes)

    def load(self, index: Index) -> Complex:
        start = self.advance(index).start
        return Complex(
            *((start + offset).load(self.dtype, self.lanes) for offset in (0, self.part_bytes))
        )

    def store(self, index: Index, value: Complex) -> None:
        start = self.advance(index).start
        start.store(value.real)
        (start + self.part_bytes).store(value.imaginary)


def emit_passes(
    emitter: Emitter,
    buffers: ComplexArray,
    offset: Index,
    size: Index,
    pass_counts: Mapping[int, Index],
    roots: ComplexArray,
) -> Reg:
    """Transform `size` elements at `offset` of `buffers`, and return the offset of the result.

    An offset is 0 or `size`. `pass_counts` has the exponent of each radix in `size`, and `roots`
    has the powers of `exp(-2 pi i / size)`.
    """
    # The length of the completed subtransforms, their number, and the offset of their buffer.
    state = [emitter.make_index(x) for x in (1, size, offset)]
    for radix, pass_count in pass_counts.items():
        for _ in emitter.emit_loop(0, pass_count, 1, state):
            length, count, source_offset = state
            count //= radix
            source = buffers.advance(source_offset)
            destination = buffers.advance(size - source_offset)
            for block in emitter.emit_loop(0, count):
                inputs = source.advance(block * length)
                outputs = destination.advance(block * length * radix)
                for index in emitter.emit_loop(0, length):
                    terms = [inputs.load(index)]
                    for term in range(1, radix):
                        twiddle = roots.load(index * count * term)
                        terms.append(inputs.advance(index).load(size // radix * term) * twiddle)
                    for term, value in enumerate(_emit_butterfly(terms)):
                        outputs.advance(index).store(length * term, value)
            state[:] = length * radix, count, size - source_offset
    return state[2]


def _emit_butterfly(terms: Sequence[Complex]) -> list[Complex]:
    """Return the transform of `terms`, whose number is 2, 4 or odd."""
    radix = len(terms)
    if radix == 2:
        return [terms[0] + terms[1], terms[0] - terms[1]]
    if radix == 4:
        even, odd = _emit_butterfly(terms[::2]), _emit_butterfly(terms[1::2])
        first, third = even[1].add_rotated(odd[1])
        return [even[0] + odd[0], first, even[0] - odd[0], third]
    # Terms at opposite angles share a cosine, and have opposite sines.
    indices = range(1, radix // 2 + 1)
    sums = [terms[index] + terms[-index] for index in indices]
    differences = [terms[index] - terms[-index] for index in indices]
    results = [sum(sums, terms[0])] * radix
    for frequency in indices:
        roots = [cmath.exp(2j * cmath.pi * index * frequency / radix) for index in indices]
        cosines = sum(map(Complex.scale, sums, (root.real for root in roots)), terms[0])
        sines = functools.reduce(
            operator.add, map(Complex.scale, differences, (root.imag for root in roots))
        )
        results[frequency], results[-frequency] = cosines.add_rotated(sines)
    return results
