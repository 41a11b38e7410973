"""`DDimLite`: the dimensions of a tensor."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable

from lite.errors import InputError


class DDimLite(tuple[int, ...]):
    """Immutable dimensions. It is a tuple, so NumPy accepts it as a shape."""

    __slots__ = ()

    def __new__(cls, dims: Iterable[int] = ()) -> DDimLite:
        try:
            self = super().__new__(cls, map(operator.index, dims))
        except TypeError:
            raise InputError(f"dimensions must be a sequence of integers, not {dims!r}") from None
        if any(dim < 0 for dim in self):
            raise InputError(f"dimensions cannot be negative: {self}")
        return self

    def __repr__(self) -> str:
        return f"{{{','.join(map(str, self))}}}"

    def production(self) -> int:
        """Return the element count, which is 1 for no dimensions."""
        return math.prod(self)

    def count(self, start: int, end: int) -> int:  # type: ignore[override]
        """Return the product of the dimensions in `[start, end)`, with both clamped."""
        return self.slice(start, end).production()

    def slice(self, start: int, end: int) -> DDimLite:
        """Return the dimensions in `[start, end)`, with both clamped."""
        return DDimLite(self[max(start, 0) : max(end, 0)])

    def flatten_2d(self, column: int) -> DDimLite:
        """Return two dimensions: the products of those before `column` and of the rest."""
        return DDimLite((self.count(0, column), self.count(column, len(self))))
