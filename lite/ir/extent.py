"""Dynamic dimensions, as integer expressions over the dynamic axes of the model's inputs.

Shape rules use ordinary arithmetic on a `Dim`, so one rule serves static and dynamic dimensions.
Expressions are stored as expanded polynomials, so that equal dimensions compare equal.
"""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from lite.errors import UnsupportedError
from lite.limits import MAX_ELEMENTS

UNBOUNDED = MAX_ELEMENTS
# These limits bound the time, the recursion depth and the integer sizes of any expression.
_MAX_TEXT_LENGTH, _MAX_DEGREE, _MAX_COEFFICIENT_BITS = 20_000, 100, 128
# The partial sums of a long sum share their terms, so each term is formatted once.
_TERM_CACHE_SIZE = 8192

FUNCTIONS: dict[str, Callable[[int, int], int]] = {
    # A zero divisor belongs to an empty tensor, whose other dimensions are never used.
    "//": lambda a, b: a // b if b else 0,
    "min": min,
    "max": max,
}


class ComplexityError(UnsupportedError):
    """An expression exceeds the limits on its length, degree or coefficients."""


class Symbol(NamedTuple):
    """A dynamic axis of an input, with inclusive bounds."""

    name: str
    low: int = 0
    high: int = UNBOUNDED

    def __str__(self) -> str:
        return self.name


class Call(NamedTuple):
    """An application of one of `FUNCTIONS`, which a polynomial cannot express."""

    function: str
    left: Dim
    right: Dim

    def __str__(self) -> str:
        if self.function == "//":
            return f"(({self.left})//{self.right})"
        return f"{self.function}({self.left}, {self.right})"


Monomial: TypeAlias = tuple[Symbol | Call, ...]
SymbolValues: TypeAlias = Mapping[str, int]


class Extent:
    """A sum of products of symbols and calls. Never constant: constants are plain ints."""

    __slots__ = ("_bounds", "_hash", "_symbols", "_text", "degree", "terms")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        rows = sorted(map(_describe_term, terms.items()), key=operator.itemgetter(0))
        texts, signed_texts, degrees, sorted_terms = zip(*rows, strict=True)
        self.terms: tuple[tuple[Monomial, int], ...] = sorted_terms
        self._text: str = texts[-1] + "".join(signed_texts[-2::-1])
        self._hash = hash(self._text)
        self._bounds: tuple[int, int] | None = None
        self._symbols: frozenset[Symbol] | None = None
        self.degree: int = max(degrees)
        _check_complexity(
            len(self._text) <= _MAX_TEXT_LENGTH
            and self.degree <= _MAX_DEGREE
            and max(map(abs, terms.values())) < 1 << _MAX_COEFFICIENT_BITS
        )

    def __repr__(self) -> str:
        return self._text

    def __int__(self) -> int:
        """Raise, so that `int(dim)` asserts that a `Dim` is static."""
        raise TypeError(f"expected a static dimension, got {self}")

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Extent) and self.terms == other.terms

    def __add__(self, other: Dim) -> Dim:
        return _collect_terms(_get_terms(other), self.terms) if other else self

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, Extent):
            factor = operator.index(other)
            return self if factor == 1 else _collect_terms((m, c * factor) for m, c in self.terms)
        _check_complexity(len(self.terms) * len(_get_terms(other)) <= _MAX_TEXT_LENGTH)
        return _collect_terms(
            (tuple(sorted(a + b, key=str)), m * n)
            for a, m in self.terms
            for b, n in _get_terms(other)
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    @property
    def symbol(self) -> Symbol | None:
        """The symbol, if the expression is nothing else."""
        atom = _get_atom(self)
        return atom if isinstance(atom, Symbol) else None


Dim: TypeAlias = int | Extent
Shape: TypeAlias = tuple[Dim, ...]


def make_dynamic_dim(name: str, low: int = 0, high: int = UNBOUNDED) -> Extent:
    """Return a dimension called `name` that each run sets within `[low, high]`."""
    return Extent({(Symbol(name, low, high),): 1})


def product(dims: Iterable[Dim]) -> Dim:
    """Return the product of `dims`, as `math.prod` does for integers."""
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def sum_dims(dims: Iterable[Dim]) -> Dim:
    """Return the sum of `dims`. Unlike `sum`, it builds no partial sums, so its time is linear."""
    return _collect_terms(term for dim in dims for term in _get_terms(dim))


def round_up(value: Any, multiple: int) -> Any:
    """Round `value`, of any type with integer arithmetic, up to a multiple of `multiple`."""
    return (value + (multiple - 1)) // multiple * multiple


def minimum(a: Dim, b: Dim) -> Dim:
    """Return the lesser of `a` and `b`, symbolically if their bounds do not decide."""
    low, high = get_bounds(a - b)
    return a if high <= 0 else b if low >= 0 else Extent({(Call("min", a, b),): 1})


def maximum(a: Dim, b: Dim) -> Dim:
    """Return the greater of `a` and `b`, symbolically if their bounds do not decide."""
    low, high = get_bounds(a - b)
    return b if high <= 0 else a if low >= 0 else Extent({(Call("max", a, b),): 1})


def broadcast_dims(a: Dim, b: Dim) -> Dim:
    """Return the size to which `a` and `b` broadcast, if they are equal or either is 1."""
    return minimum(maximum(a, b), a * b)  # The product makes it 0 for the sizes 0 and 1.


def find_broadcast_operands(dim: Dim) -> tuple[Dim, Dim] | None:
    """Return `a` and `b` if `dim` is `broadcast_dims(a, b)`, or else None."""
    outer = _get_atom(dim)
    inner = _get_atom(outer.left) if isinstance(outer, Call) and outer.function == "min" else None
    if not isinstance(inner, Call) or inner.function != "max":
        return None
    try:
        return inner[1:] if dim == broadcast_dims(*inner[1:]) else None
    except ComplexityError:
        return None


def evaluate_dim(dim: Dim, sizes: SymbolValues) -> int:
    """Return the value of `dim`, given the value of each symbol in `sizes`."""
    if not isinstance(dim, Extent):
        return dim
    total = 0
    for monomial, term in dim.terms:
        for atom in monomial:
            if isinstance(atom, Symbol):
                term *= sizes[atom.name]
            else:
                function = FUNCTIONS[atom.function]
                term *= function(evaluate_dim(atom.left, sizes), evaluate_dim(atom.right, sizes))
        total += term
    return total


def substitute_symbols(dim: Dim, replacements: Mapping[Symbol, Dim]) -> Dim:
    """Return `dim` with the symbols in `replacements` replaced."""

    def substitute_atom(atom: Symbol | Call) -> Dim:
        if isinstance(atom, Symbol):
            return replacements[atom] if atom in replacements else make_dynamic_dim(*atom)
        function = {"//": operator.floordiv, "min": minimum, "max": maximum}[atom.function]
        left, right = (substitute_symbols(x, replacements) for x in (atom.left, atom.right))
        return 0 if (atom.function, right) == ("//", 0) else function(left, right)

    return sum_dims(c * product(map(substitute_atom, monomial)) for monomial, c in _get_terms(dim))


def get_symbols(dim: Dim) -> set[Symbol]:
    """Return the symbols that `dim` depends on."""
    if not isinstance(dim, Extent):
        return set()
    if dim._symbols is None:
        symbols: set[Symbol] = set()
        for atom in {atom for monomial, _ in dim.terms for atom in monomial}:
            if isinstance(atom, Symbol):
                symbols.add(atom)
            else:
                symbols.update(get_symbols(atom.left), get_symbols(atom.right))
        dim._symbols = frozenset(symbols)
    return set(dim._symbols)


def get_bounds(dim: Dim) -> tuple[int, int]:
    """Return a lower and an upper bound of `dim`, by interval arithmetic."""
    if not isinstance(dim, Extent):
        return operator.index(dim), operator.index(dim)
    if dim._bounds is None:
        lows, highs = zip(*map(_get_term_bounds, dim.terms), strict=True)
        dim._bounds = sum(lows), sum(highs)
    return dim._bounds


@functools.lru_cache(_TERM_CACHE_SIZE)
def _get_term_bounds(term: tuple[Monomial, int]) -> tuple[int, int]:
    monomial, coefficient = term
    bounds = (coefficient, coefficient)
    for atom in monomial:
        bounds = _combine_bounds(operator.mul, bounds, _get_atom_bounds(atom))
    return bounds


def _get_atom_bounds(atom: Symbol | Call) -> tuple[int, int]:
    if isinstance(atom, Symbol):
        return atom.low, atom.high
    left, right = get_bounds(atom.left), get_bounds(atom.right)
    if atom.function == "//" and right[0] <= 0:
        max_abs = max(map(abs, left))
        return (0 if min(left[0], right[0]) >= 0 else -max_abs), max_abs
    return _combine_bounds(FUNCTIONS[atom.function], left, right)


def _combine_bounds(
    function: Callable[[int, int], int], left: tuple[int, int], right: tuple[int, int]
) -> tuple[int, int]:
    """Return the range of a monotonic `function` over the intervals `left` and `right`."""
    values = [function(a, b) for a in left for b in right]
    return min(values), max(values)


def _get_degree(atom: Symbol | Call) -> int:
    operands = atom[1:] if isinstance(atom, Call) else ()
    return 1 + max((dim.degree for dim in operands if isinstance(dim, Extent)), default=0)


def _check_complexity(is_within_limits: bool) -> None:
    if not is_within_limits:
        raise ComplexityError(
            f"a dimension is too complex an expression of the input dimensions: the limits are "
            f"{_MAX_TEXT_LENGTH:,} characters, degree {_MAX_DEGREE} and "
            f"{_MAX_COEFFICIENT_BITS}-bit coefficients"
        )


def _get_terms(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    return dim.terms if isinstance(dim, Extent) else (((), operator.index(dim)),)


@functools.lru_cache(_TERM_CACHE_SIZE)
def _describe_term(term: tuple[Monomial, int]) -> tuple[str, str, int, tuple[Monomial, int]]:
    """Return the text of `term` as a sum's first term and as a later one, its degree and itself."""
    monomial, coefficient = term
    factors = [] if coefficient == 1 and monomial else [coefficient]
    text = "*".join(map(str, [*factors, *monomial]))
    signed_text = f" - {text[1:]}" if text[:1] == "-" else f" + {text}"
    return text, signed_text, sum(map(_get_degree, monomial)), term


def _collect_terms(
    terms: Iterable[tuple[Monomial, int]], collected: Iterable[tuple[Monomial, int]] = ()
) -> Dim:
    """Return the sum of `terms` and the distinct terms `collected`: an int if no symbol remains."""
    sums = dict(collected)
    for monomial, coefficient in terms:
        if total := sums.pop(monomial, 0) + coefficient:
            sums[monomial] = total
    return Extent(sums) if any(sums) else sums.get((), 0)


def _get_atom(dim: Dim) -> Symbol | Call | None:
    """Return the symbol or call if `dim` consists of nothing else."""
    (monomial, coefficient), *rest = _get_terms(dim)
    return monomial[0] if not rest and coefficient == 1 and len(monomial) == 1 else None


def _floor_divide(a: Dim, b: Dim) -> Dim:
    """Return `a // b` in canonical form.

    For a constant `b`, the terms that it divides are moved out of the quotient, nested quotients
    are merged, and a common factor is canceled. Equal convolution output sizes then compare equal.
    """
    if isinstance(b, Extent) or b <= 0:
        return _divide_exactly(a, b) or Extent({(Call("//", a, b),): 1})
    exact_quotient = _collect_terms((m, c // b) for m, c in _get_terms(a) if not m or c % b == 0)
    rest = a - exact_quotient * b
    if not isinstance(rest, Extent):
        return exact_quotient
    constant = dict(rest.terms).get((), 0)
    inner = _get_atom(rest - constant)
    if isinstance(inner, Call) and inner.function == "//" and isinstance(inner.right, int):
        return exact_quotient + (inner.left + constant * inner.right) // (inner.right * b)
    divisor_gcd = math.gcd(b, *(c for m, c in rest.terms if m))
    reduced = _collect_terms((m, c // divisor_gcd) for m, c in rest.terms)
    return exact_quotient + Extent({(Call("//", reduced, b // divisor_gcd),): 1})


def _divide_exactly(a: Dim, b: Dim) -> Dim | None:
    """Return `a / b` if the monomial `b` divides every term of `a`, or else None."""
    (factors, divisor), *rest = _get_terms(b)
    if rest or not divisor:
        return 1 if a == b else None
    quotient = []
    for monomial, coefficient in _get_terms(a):
        if coefficient % divisor or Counter(factors) - Counter(monomial):
            return None
        left = Counter(monomial) - Counter(factors)
        quotient.append((tuple(left.elements()), coefficient // divisor))
    return _collect_terms(quotient)
