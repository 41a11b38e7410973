"""The factorization of a Fourier transform, and its tables.

Bluestein's algorithm multiplies the signal by the chirp `exp(-pi i k**2 / n)`, convolves it with
the conjugate chirp, and multiplies by the chirp again. The tables are constants if the length is
static and moderate. Otherwise each thread computes them in its scratch memory, and for a
power of two the chirp and the response are 1.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lite.dtypes import Array, DType
from lite.ir.extent import Dim
from lite_targets.cpu.compiler.codegen.emitter import Emitter
from lite_targets.cpu.compiler.codegen.loops import emit_while
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg
from lite_targets.cpu.compiler.kernels.fourier_passes import Complex, ComplexArray, emit_passes

_RADICES = (4, 2, 3, 5, 7, 11, 13)
_MAX_CONSTANT_LENGTH = 1 << 17
_TAYLOR_TERMS = 15  # The remainder is below float64's precision for angles up to pi.


@dataclass(frozen=True)
class FourierTables:
    """The tables for passes over `size` elements. Only Bluestein's algorithm has a chirp."""

    emitter: Emitter
    size: Index
    pass_counts: Mapping[int, Index]
    roots: ComplexArray
    chirp: ComplexArray | None = None
    response: ComplexArray | None = None
    """The transform of the conjugate chirp, divided by `size`."""
    convolution_count: Index = 1
    """1, or 0 if the run finds that the length is `size`, so that one transform suffices."""

    def apply_chirp(self, index: Index, value: Complex) -> Complex:
        """Return `value` times element `index` of the chirp, if there is one."""
        return value * self.chirp.load(index) if self.chirp else value

    def emit_passes(self, buffers: ComplexArray, offset: Index = 0) -> Reg:
        """Transform the elements at `offset` of `buffers`, and return the offset of the result."""
        return emit_passes(self.emitter, buffers, offset, self.size, self.pass_counts, self.roots)

    def emit_transform(self, buffers: ComplexArray) -> ComplexArray:
        """Transform the signal at the start of `buffers`. Return the array for `load_result`."""
        offset = self.emit_passes(buffers)
        if self.response:
            spectrum = buffers.advance(offset)
            for index in self.emitter.emit_loop(0, self.size):
                filtered = spectrum.load(index) * self.response.load(index)
                spectrum.store(index, filtered.swap_parts())
            state = [offset]
            for _ in self.emitter.emit_loop(0, self.convolution_count, 1, state):
                state[0] = self.emit_passes(buffers, state[0])
            offset = state[0]
        return buffers.advance(offset)

    def load_result(self, results: ComplexArray, index: Index) -> Complex:
        """Return element `index` of the transform, given the `results` of `emit_transform`."""
        value = results.load(index)
        return self.apply_chirp(index, value.swap_parts()) if self.chirp else value


class FourierPlan:
    """The plan for transforms of `length` elements with parts of `dtype`.

    If the signal `is_real`, an even radix is last, so that the Nyquist bin is exactly real.
    """

    def __init__(self, length: Dim, dtype: DType, is_real: bool) -> None:
        self._length, self._dtype, self._is_real = length, dtype, is_real
        self.capacity: Dim = 4 * length
        """An upper bound on the number of elements that the passes transform."""
        self.table_bytes: Dim = 0
        """The scratch memory for the tables."""
        if not isinstance(length, int) or length > _MAX_CONSTANT_LENGTH:
            self.table_bytes = 2 * dtype.itemsize * (2 * self.capacity + length)
        elif math.prod(radix**count for radix, count in _factorize(length).items()) == length:
            self.capacity = length
        else:
            self.capacity = 1 << (2 * length - 2).bit_length()

    def emit_tables(
        self, emitter: Emitter, memory: Pointer, buffers: ComplexArray
    ) -> FourierTables:
        """Return the tables. Any that are computed use `table_bytes` of `memory`, and `buffers`."""
        length, size = self._length, self.capacity
        if self.table_bytes != 0:
            return self._emit_dynamic_tables(emitter, ComplexArray(memory, self._dtype), buffers)
        assert isinstance(length, int) and isinstance(size, int)

        def add_table(values: Array) -> ComplexArray:
            parts = np.stack([values.real, values.imag], -1).astype(self._dtype)
            return ComplexArray(emitter.add_constant_table(parts), self._dtype)

        roots = add_table(np.exp(-2j * np.pi * np.arange(size) / size))
        pass_counts = dict([*_factorize(size).items()][:: -1 if self._is_real else 1])
        if size == length:
            return FourierTables(emitter, size, pass_counts, roots)
        squares = np.arange(length, dtype=np.int64) ** 2 % (2 * length)
        chirp = np.exp(-1j * np.pi * squares / length)
        taps = np.concatenate([chirp, np.zeros(size - 2 * length + 1), chirp[:0:-1]]).conj()
        response = add_table(np.fft.fft(taps) / size)
        return FourierTables(emitter, size, pass_counts, roots, add_table(chirp), response)

    def _emit_dynamic_tables(
        self, emitter: Emitter, roots: ComplexArray, buffers: ComplexArray
    ) -> FourierTables:
        """Compute the tables of Bluestein's algorithm, in the memory that starts with `roots`."""
        length = emitter.make_index(emitter.load_dim(self._length))
        state = [emitter.make_index(1), emitter.make_index(0)]
        needs_chirp = (length & (length - 1)) > 0
        min_size = needs_chirp.select(2 * length - 1, length)
        with emit_while(emitter, lambda: state[0] < min_size, state):
            state[:] = state[0] * 2, state[1] + 1
        size, exponent = state
        response, chirp = roots.advance(size), roots.advance(2 * size)
        pass_counts = {4: exponent >> 1, 2: exponent & 1}
        tables = FourierTables(
            emitter, size, pass_counts, roots, chirp, response, needs_chirp.select(1, 0)
        )
        zero = emitter.make_literal(0, self._dtype, buffers.lanes)
        for index in emitter.emit_loop(0, size):
            roots.store(index, self._emit_unit_root(index, size))
            buffers.store(index, Complex(zero, zero))
        square = [emitter.make_index(0)]  # The square of the index, modulo twice the length.
        for index in emitter.emit_loop(0, length, 1, square):
            root = self._emit_unit_root(needs_chirp.select(square[0], 0), 2 * length)
            chirp.store(index, root)
            tap = Complex(zero.coerce_operand(root.real), zero.coerce_operand(-root.imaginary))
            buffers.store(index, tap)
            buffers.store((size - index) & (size - 1), tap)
            next_square = square[0] + 2 * index + 1
            square[0] = (next_square < 2 * length).select(next_square, next_square - 2 * length)
        # Without a chirp, the taps are a unit impulse, scaled to cancel the division by `size`.
        with emitter.emit_if(needs_chirp ^ True):
            for index in emitter.emit_loop(0, size):
                impulse = (emitter.make_index(index) < 1).select(size, 0).astype(self._dtype)
                buffers.store(index, Complex(zero.coerce_operand(impulse), zero))
        spectrum = buffers.advance(tables.emit_passes(buffers))
        for index in emitter.emit_loop(0, size):
            value = spectrum.load(index).scale(1.0 / size.astype(self._dtype))
            response.store(index, Complex(*(x.extract_lane(0) for x in vars(value).values())))
        return tables

    def _emit_unit_root(self, numerator: Reg, denominator: Reg) -> Complex:
        """Return `exp(-2 pi i * numerator / denominator)` for a fraction in `[0, 1)`."""
        angle = (numerator.astype(np.float64) / denominator.astype(np.float64) - 0.5) * math.tau
        square = angle * angle
        cosine = sine = angle.coerce_operand(1.0)
        for term in range(_TAYLOR_TERMS, 0, -1):
            cosine = 1.0 - cosine * square * (1 / (2 * term * (2 * term - 1)))
            sine = 1.0 - sine * square * (1 / (2 * term * (2 * term + 1)))
        return Complex((-cosine).astype(self._dtype), (sine * angle).astype(self._dtype))


def _factorize(length: int) -> dict[int, int]:
    """Return the exponent in `length` of each of `_RADICES` that divides it."""
    exponents: dict[int, int] = {}
    for radix in _RADICES:
        while length % radix == 0:
            exponents[radix] = exponents.get(radix, 0) + 1
            length //= radix
    return exponents
