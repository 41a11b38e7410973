"""Deciding which dynamic axes of a model's inputs are static, equal or independent.

ONNX Runtime ignores the names of dimensions, so each axis starts with its own symbol. The guards
of a lowered graph then show what its operators require. Lowering again with that knowledge gives
kernels static sizes, shares them between layers, and removes broadcasts that cannot happen.
"""

import functools
import math
import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from lite.ir.extent import (
    Dim,
    Extent,
    Shape,
    Symbol,
    get_symbols,
    make_dynamic_dim,
    product,
    substitute_symbols,
)
from lite.ir.graph import Graph
from lite.ir.verifier import collect_guards
from lite_converter.building.broadcasting import BroadcastSite, DimBroadcaster, can_be_one

# A relation of two symbols says nothing about a third, and comparing long ones is quadratic.
_RELATION_SYMBOL_COUNTS = range(3, 7)


class InputDims:
    """The shapes of the inputs, which start as `declared_shapes` with a symbol for each axis."""

    def __init__(self, declared_shapes: Mapping[str, Shape]) -> None:
        self.shapes: dict[str, Shape] = {}
        self._dominant_operands: dict[BroadcastSite, int] = {}
        self._declared_dims: dict[Symbol, Dim] = {}
        used_names = {str(dim) for shape in declared_shapes.values() for dim in shape}
        for input_name, shape in declared_shapes.items():
            dims = list(shape)
            for axis, dim in enumerate(shape):
                if isinstance(dim, Extent) and (symbol := dim.symbol):
                    if symbol in self._declared_dims:
                        name = f"{input_name}.{axis}"
                        while name in used_names:
                            name += "'"
                        used_names.add(name)
                        symbol = symbol._replace(name=name)
                    dims[axis], self._declared_dims[symbol] = make_dynamic_dim(*symbol), dim
            self.shapes[input_name] = tuple(dims)

    def create_broadcaster(self) -> DimBroadcaster:
        """Return the broadcaster for the next lowering."""
        return DimBroadcaster(dict(self._dominant_operands))

    def try_set_to_one(self, dims: Iterable[Dim], broadcaster: DimBroadcaster) -> bool:
        """Make those of `dims` that are input axes, or their broadcast, a static 1 if possible."""
        pending, sizes = set(dims), {}
        while pending:
            if (dim := pending.pop()) in broadcaster.pairs:
                pending.update(broadcaster.pairs[dim].operands)
            elif isinstance(dim, Extent) and dim.symbol in self._declared_dims and can_be_one(dim):
                sizes.update(dict.fromkeys(get_symbols(dim), 1))
        self._replace_symbols(sizes)
        return bool(sizes)

    def try_refine(self, graph: Graph, broadcaster: DimBroadcaster) -> bool:
        """Learn from `graph`, lowered with `broadcaster`; return whether to lower it again."""
        if not self._declared_dims:
            return False
        equations = [
            _cancel_common_factors(guard.expression)
            for guard in collect_guards(graph)
            if guard.is_equality and isinstance(guard.expression, Extent)
        ]
        equations = [x for x in equations if get_symbols(x) <= self._declared_dims.keys()]
        site_count = len(self._dominant_operands)
        for equation in equations:
            self._find_dominant_operands(equation, broadcaster)
        relations = [*equations, *(a - b for _, (a, b) in broadcaster.pairs.values())]
        merged = self._merge_symbols(
            [*self._find_equal_symbols(equations), *self._find_interchangeable_symbols(relations)]
        )
        # Exporters mark as dynamic even sizes that the weights determine, such as channel counts.
        static_sizes = dict(_find_static_sizes(substitute_symbols(x, merged) for x in equations))
        self._replace_symbols(merged)
        self._replace_symbols(static_sizes)
        return bool(merged or static_sizes) or len(self._dominant_operands) > site_count

    def _replace_symbols(self, replacements: Mapping[Symbol, Dim]) -> None:
        self.shapes = {
            name: tuple(substitute_symbols(dim, replacements) for dim in shape)
            for name, shape in self.shapes.items()
        }

    def _find_dominant_operands(self, equation: Dim, broadcaster: DimBroadcaster) -> None:
        """Record the broadcasts whose result `equation` requires to equal one of the operands."""
        for dim, required in _solve_for_atoms(equation):
            if dim in broadcaster.pairs:
                site, operands = broadcaster.pairs[dim]
                declared, *declared_operands = (
                    substitute_symbols(x, self._declared_dims) for x in (required, *operands)
                )
                if required in operands:
                    self._dominant_operands.setdefault(site, operands.index(required))
                elif declared_operands.count(declared) == 1:
                    self._dominant_operands.setdefault(site, declared_operands.index(declared))

    def _find_equal_symbols(self, equations: Iterable[Dim]) -> Iterator[tuple[Symbol, Symbol]]:
        """Yield the symbols of one declared name that one of `equations` requires to be equal."""
        for equation in equations:
            if len(symbols := get_symbols(equation)) == 2:
                a, b = symbols
                difference = make_dynamic_dim(*a) - make_dynamic_dim(*b)
                is_equality = equation in (difference, -difference)
                if is_equality and self._declared_dims[a] == self._declared_dims[b]:
                    yield a, b

    def _find_interchangeable_symbols(
        self, relations: Iterable[Dim]
    ) -> Iterator[tuple[Symbol, Symbol]]:
        """Yield the symbols of one declared name that are related to the same others alike.

        An example is the cache length of each layer, which a mask's length and a token count fix.
        """
        first_symbols: dict[tuple[Dim, Dim], Symbol] = {}
        placeholder = make_dynamic_dim("")
        for relation in relations:
            symbols = get_symbols(relation)
            if len(symbols) in _RELATION_SYMBOL_COUNTS and symbols <= self._declared_dims.keys():
                for symbol in sorted(symbols):
                    role = substitute_symbols(relation, {symbol: placeholder})
                    yield (
                        first_symbols.setdefault((role, self._declared_dims[symbol]), symbol),
                        symbol,
                    )

    def _merge_symbols(self, pairs: Iterable[tuple[Symbol, Symbol]]) -> dict[Symbol, Dim]:
        """Return, for each symbol that `pairs` connect to an earlier one, the earliest of them."""
        order = {symbol: index for index, symbol in enumerate(self._declared_dims)}
        parents: dict[Symbol, Symbol] = {}

        def find_root(symbol: Symbol) -> Symbol:
            while symbol in parents:
                parents[symbol] = parents.get(parents[symbol], parents[symbol])
                symbol = parents[symbol]
            return symbol

        for pair in pairs:
            first, second = sorted(map(find_root, pair), key=order.__getitem__)
            if first != second:
                parents[second] = first
        return {symbol: make_dynamic_dim(*find_root(symbol)) for symbol in list(parents)}


def _cancel_common_factors(expression: Extent) -> Dim:
    """Return `expression` divided by the factors that all its terms have.

    An equation between element counts thus becomes one between the sizes that differ.
    """
    common_atoms = functools.reduce(operator.and_, (Counter(m) for m, _ in expression.terms))
    factor = math.gcd(*(coefficient for _, coefficient in expression.terms))
    if len(expression.terms) == 1:
        return expression // factor
    return expression // product([factor, *(Extent({(x,): 1}) for x in common_atoms.elements())])


def _solve_for_atoms(equation: Dim) -> Iterator[tuple[Extent, Dim]]:
    """Yield each symbol or call that is a term of the short `equation`, and what it must equal."""
    terms = equation.terms if isinstance(equation, Extent) else ()
    for monomial, coefficient in terms if len(terms) <= _RELATION_SYMBOL_COUNTS.stop else ():
        if len(monomial) == 1 and abs(coefficient) == 1:
            atom = Extent({monomial: 1})
            yield atom, atom - equation * coefficient


def _find_static_sizes(equations: Iterable[Dim]) -> Iterator[tuple[Symbol, int]]:
    """Yield the symbols that one of `equations` restricts to one value, with that value."""
    for equation in equations:
        for dim, size in _solve_for_atoms(equation):
            if (
                (symbol := dim.symbol)
                and isinstance(size, int)
                and symbol.low <= size <= symbol.high
            ):
                yield symbol, size
