"""The transforms of Winograd's F(m, r): m outputs of a filter of r taps from m + r - 1 products.

The signal and the filter are evaluated as polynomials at zero, if the number of products is even,
at pairs of opposite points, and at infinity, which is also the order of the transformed values. The
input and output transforms are straight-line code along one axis, with one channel per lane;
opposite points share their even and odd terms. In integers, every step is exact modulo 2**32, and
each axis multiplies the outputs by `scale`.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.polynomial.polynomial import polyfromroots, polyval

from lite.dtypes import Array
from lite_targets.cpu.compiler.codegen.values import Reg


@dataclass(frozen=True)
class Transform:
    """F(m, `taps`) with the positive interpolation `points` and their negations."""

    points: tuple[float, ...]
    scale: int = 1
    deferred_scale: int = 1
    """The factor of `scale` that the last weight defers to the output transform, to fit int16."""
    taps: int = 3
    has_zero: bool = True
    """Whether zero is an interpolation point."""
    stride: ClassVar[int] = 1

    @property
    def size(self) -> int:
        """The number of outputs along one axis."""
        return self.span - self.taps + 1

    @property
    def span(self) -> int:
        """The number of inputs, and of products, along one axis."""
        return 2 * len(self.points) + self.has_zero + 1

    @property
    def weight_span(self) -> int:
        """The number of transformed weights along one axis. Later products use the last one."""
        return self.span

    @property
    def weight_matrix(self) -> Array:
        """The `[weight_span, taps]` matrix that transforms a filter along one axis."""
        points = [0] * self.has_zero + [sign * point for point in self.points for sign in (1, -1)]
        rows = [
            point ** np.arange(self.taps) / polyval(point, polyfromroots([*{*points} - {point}]))
            for point in points
        ]
        return self.scale * np.array([*rows, [0] * (self.taps - 1) + [1 / self.deferred_scale]])

    def transform_weights(self, filters: Array) -> Array:
        """Transform `filters`, `[out, 3, 3, in]`, to float64 with `weight_span` for each 3."""
        matrix, span = self.weight_matrix, self.weight_span
        flat = filters.reshape(len(filters), 9, -1)
        return (np.kron(matrix, matrix) @ flat).reshape(len(filters), span, span, -1)

    def transform_taps(self, taps: Sequence[Reg]) -> list[Reg]:
        """Return the product of `weight_matrix` and three vectors of `taps`, for `has_zero`."""
        matrix = self.weight_matrix if taps[0].is_float else np.rint(self.weight_matrix)
        results = [taps[0] * matrix[0, 0]]
        for row in matrix[1:-1:2]:
            even = _emit_linear_combination(zip(row[::2], taps[::2], strict=True))
            odd = taps[1] * row[1]
            results += [even + odd, even - odd]
        return [*results, taps[2] * matrix[-1, 2]]

    def transform_inputs(self, signal: Sequence[Reg]) -> list[Reg]:
        """Return the transform of the `span` vectors in `signal`."""

        def apply_filter(start: int, excluded_point: float = 0) -> Reg:
            factors = polyfromroots([point**2 for point in self.points if point != excluded_point])
            return _emit_linear_combination(zip(factors, signal[start::2], strict=False))

        first = int(self.has_zero)
        results = [apply_filter(0)] if self.has_zero else []
        for point in self.points:
            even, odd = apply_filter(first + 1, point), apply_filter(first, point)
            results += [
                _emit_linear_combination([(1, even), (sign * point, odd)]) for sign in (1, -1)
            ]
        return [*results, apply_filter(first)]

    def transform_outputs(self, products: Sequence[Reg]) -> list[Reg]:
        """Return the `size` outputs for `span` vectors of `products`."""
        *inner, last = products[self.has_zero :]
        pairs = [(a + b, a - b) for a, b in zip(inner[::2], inner[1::2], strict=True)]
        terms = [
            [
                (point**power, pair[power % 2])
                for point, pair in zip(self.points, pairs, strict=True)
            ]
            for power in range(self.size)
        ]
        terms[0] += [(1, products[0])] * self.has_zero
        terms[-1].append((self.deferred_scale, last))
        return [*map(_emit_linear_combination, terms)]

    @property
    def lost_bits(self) -> int:
        """The high bits of an int32 accumulator that `scale` consumes over both axes."""
        return 2 * int(math.log2(self.scale & -self.scale))

    def remove_scale(self, accumulators: Reg) -> Reg:
        """Divide `accumulators` by `scale**2` exactly, using its odd factor's modular inverse."""
        if self.scale == 1:
            return accumulators
        return accumulators * pow(self.scale**2 >> self.lost_bits, -1, 2**32) >> self.lost_bits


class StridedTransform(Transform):
    """Three taps at a stride of 2, in floats.

    The outer taps filter the even inputs by F(m, 2). The middle one multiplies each odd input.
    """

    stride = 2

    @property
    def _even_phase(self) -> Transform:
        return Transform(self.points, taps=2, has_zero=False)

    @property
    def size(self) -> int:
        return self._even_phase.size

    @property
    def span(self) -> int:
        return 2 * self.size + 1

    @property
    def weight_span(self) -> int:
        return self.size + 2

    @property
    def weight_matrix(self) -> Array:
        return np.vstack([np.insert(self._even_phase.weight_matrix, 1, 0, axis=1), [0, 1, 0]])

    def transform_taps(self, taps: Sequence[Reg]) -> list[Reg]:
        rows = (zip(row, taps, strict=True) for row in self.weight_matrix)
        return [_emit_linear_combination(term for term in row if term[0] != 0) for row in rows]

    def transform_inputs(self, signal: Sequence[Reg]) -> list[Reg]:
        return [*self._even_phase.transform_inputs(signal[::2]), *signal[1::2]]

    def transform_outputs(self, products: Sequence[Reg]) -> list[Reg]:
        outputs = self._even_phase.transform_outputs(products[: -self.size])
        return [even + odd for even, odd in zip(outputs, products[-self.size :], strict=True)]


def _emit_linear_combination(terms: Iterable[tuple[float, Reg]]) -> Reg:
    """Return the sum of `factor * vector` over `terms`, without multiplying by 1 or -1."""
    (factor, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = total if factor == 1 else total * factor
    for factor, vector in rest:
        if vector.is_float and abs(factor) != 1:
            total = vector.call_intrinsic("fmuladd", factor, total)
        else:
            vector = vector if abs(factor) == 1 else vector * abs(factor)
            total = total + vector if factor > 0 else total - vector
    return total


INTEGER_TRANSFORMS = (Transform((1,), 2), Transform((1, 2), 24, 4))
# These points have several times less rounding error than 1 and 2.
FLOAT_TRANSFORMS = (Transform((1,)), Transform((0.625, 1.5)))
STRIDED_TRANSFORMS = (StridedTransform((1,)), StridedTransform((0.5, 1.25)))
ROW_TRANSFORMS = {
    2: Transform((0.5, 1.25), taps=2, has_zero=False),
    3: FLOAT_TRANSFORMS[1],
    4: Transform((0.25, 1, 1.625), taps=4, has_zero=False),
    5: Transform((0.5, 1, 2), taps=5),
}
"""F(4, r) in floats, by the number of taps. Each amplifies rounding errors less than 6 times."""
