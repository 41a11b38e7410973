"""Evaluating guards, and describing a violation as the input sizes that would be valid.

A guard is an expression over the dimensions of inner tensors, which means little to the caller.
So the description comes from a search: it tries the values around the actual one, and names the
pattern of those that pass.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from lite.errors import InputError
from lite.ir.extent import Extent, Symbol, SymbolValues, evaluate_dim, get_symbols, make_dynamic_dim
from lite.ir.meta import Guard
from lite.ir.scopes import collect_shape_symbols
from lite.ir.value import Value

_MAX_SEARCH_RADIUS = 1024
# The radius times the length of the guards' text, which bounds the time that a search takes.
_MAX_SEARCH_COST = 4_000_000
_MAX_IMAGE_CHANNELS = 4


def find_violated_guards(guards: Iterable[Guard], sizes: SymbolValues) -> list[Guard]:
    """Return those of `guards` that the dimension values `sizes` violate."""
    return [guard for guard in guards if not _is_satisfied(guard, sizes)]


def check_guards(inputs: Sequence[Value], guards: Sequence[Guard], sizes: SymbolValues) -> None:
    """Raise `InputError` if `sizes` violate one of the `guards` of a model with `inputs`."""
    if find_violated_guards(guards, sizes):
        raise InputError(GuardViolation(inputs, guards, sizes))


def _is_satisfied(guard: Guard, sizes: SymbolValues) -> bool:
    value = evaluate_dim(guard.expression, sizes)
    return value == 0 if guard.is_equality else value >= 0


@dataclass(frozen=True, repr=False)
class GuardViolation:
    """A lazily formatted error message, since that of an untaken branch is never shown."""

    inputs: Sequence[Value]
    guards: Sequence[Guard]
    sizes: SymbolValues

    def __repr__(self) -> str:
        shapes = ", ".join(f"{x.name}={list(x.evaluate_shape(self.sizes))}" for x in self.inputs)
        return f"the model cannot run with {shapes}: {self._describe_violation()}"

    def _describe_violation(self) -> str:
        violated = find_violated_guards(self.guards, self.sizes)
        first = violated[0]
        input_symbols = collect_shape_symbols(self.inputs)
        if data_symbols := sorted(get_symbols(first.expression) - input_symbols):
            values = ", ".join(f"{symbol}={self.sizes[symbol.name]}" for symbol in data_symbols)
            return f"{first.message} (the data gives {values})"
        # Shape rules compare expressions ("..., but is"). Other messages are written for the user.
        if ", but " not in first.message:
            return first.message
        guard_symbols = {
            guard: symbols
            for guard in self.guards
            if (symbols := get_symbols(guard.expression)) <= input_symbols
        }
        violated = [guard for guard in violated if guard in guard_symbols]
        rules = []
        for symbol in sorted(
            set().union(*(guard_symbols[x] for x in violated if len(guard_symbols[x]) == 1))
        ):
            rules.append(
                self._describe_dim(
                    symbol, [x for x in guard_symbols if guard_symbols[x] == {symbol}]
                )
            )
        if any(rules):
            return "; ".join(filter(None, rules))
        if relation := self._describe_relation(first):
            return relation
        for symbol in sorted(guard_symbols[first], reverse=True):
            if rule := self._describe_dim(
                symbol, [x for x in guard_symbols if symbol in guard_symbols[x]]
            ):
                return f"given the other sizes, {rule}"
        return first.message

    def _describe_dim(self, symbol: Symbol, guards: Sequence[Guard]) -> str | None:
        actual = self.sizes[symbol.name]
        rule, valid = _find_rule(symbol, guards, self.sizes)
        if not valid:
            return None
        nearest = [*[x for x in valid if x < actual][-1:], *[x for x in valid if x > actual][:1]]
        hint = "sizes are {} and {}" if len(nearest) == 2 else "size is {}"
        return (
            f"{self._get_dim_name(symbol)} {rule}, but {self._get_axis_name(symbol)} is {actual} "
            f"(the nearest valid {hint.format(*nearest)})"
        )

    def _describe_relation(self, guard: Guard) -> str | None:
        """Solve a linear guard for one dimension, such as `mask = past + tokens`."""
        if not isinstance(guard.expression, Extent) or guard.expression.degree != 1:
            return None
        terms = [(c, m[0]) for m, c in guard.expression.terms if m and isinstance(m[0], Symbol)]
        solvable = [term for term in terms if abs(term[0]) == 1]
        if not solvable:
            return None
        # The dimension whose sign is rarest leaves a sum, not a difference.
        sign, symbol = min(solvable, key=lambda term: sum(c * term[0] > 0 for c, _ in terms))
        bound = make_dynamic_dim(*symbol) - guard.expression * sign
        relation = "equal" if guard.is_equality else "be at least" if sign > 0 else "be at most"
        others = "".join(
            f", {self._get_axis_name(other)} is {self.sizes[other.name]}"
            for other in sorted(get_symbols(bound))
        )
        return (
            f"{symbol} must {relation} {bound}, which is {evaluate_dim(bound, self.sizes)}, "
            f"but {self._get_axis_name(symbol)} is {self.sizes[symbol.name]}"
            + (f" ({others[2:]})" if others else "")
        )

    def _find_symbol_axis(self, symbol: Symbol) -> tuple[Value, int]:
        return next(
            (value, axis)
            for value in self.inputs
            for axis, dim in enumerate(value.shape)
            if str(dim) == symbol.name and isinstance(dim, Extent)
        )

    def _get_axis_name(self, symbol: Symbol) -> str:
        value, axis = self._find_symbol_axis(symbol)
        return f"axis {axis} of input {value.name!r}"

    def _get_dim_name(self, symbol: Symbol) -> str:
        """Return `height` or `width` for a spatial axis of an image, or else the symbol's name."""
        value, axis = self._find_symbol_axis(symbol)
        shape = value.evaluate_shape(self.sizes)
        if value.rank == 4 and min(shape[1], shape[3]) <= _MAX_IMAGE_CHANNELS:
            is_nchw = shape[1] <= _MAX_IMAGE_CHANNELS and (shape[3] != 3 or shape[1] == 3)
            height_axis = 2 if is_nchw else 1
            return {height_axis: "height", height_axis + 1: "width"}.get(axis, symbol.name)
        return symbol.name


def _find_rule(
    symbol: Symbol, guards: Sequence[Guard], sizes: SymbolValues
) -> tuple[str, Sequence[int]]:
    """Return the rule for `symbol` with the other `sizes` fixed, and nearby valid values."""
    low, actual = max(symbol.low, 1), sizes[symbol.name]
    cost = sum(len(str(guard.expression)) for guard in guards)
    radius = min(_MAX_SEARCH_RADIUS, _MAX_SEARCH_COST // cost)

    def replace_size(size: int) -> SymbolValues:
        return {**sizes, symbol.name: size}

    def search_window(center: int) -> tuple[range, list[int]]:
        window = range(max(center - radius, low), min(center + radius, symbol.high) + 1)
        return window, [x for x in window if all(_is_satisfied(g, replace_size(x)) for g in guards)]

    window, valid = search_window(actual)
    if not valid and radius:
        # The valid values are far away: look where the most violated guard changes sign.
        guard = max(
            find_violated_guards(guards, sizes),
            key=lambda g: abs(evaluate_dim(g.expression, sizes)),
        )
        root = _bisect_transition(
            lambda x: evaluate_dim(guard.expression, replace_size(x)) >= 0, low, symbol.high
        )
        window, valid = search_window(root)
    return _classify_valid_sizes(valid, window, actual) if valid else ("", [])


def _bisect_transition(predicate: Callable[[int], bool], low: int, high: int) -> int:
    """Bisect for the first value at which a monotonic predicate differs from its value at `low`."""
    initial = predicate(low)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if predicate(middle) == initial else (low, middle)
    return high


def _classify_valid_sizes(
    valid: list[int], window: range, actual: int
) -> tuple[str, Sequence[int]]:
    run_starts = [after for before, after in pairwise(valid) if after - before > 1]
    if len(valid) == 1 or (len(valid) == 2 and run_starts):
        return f"must be {' or '.join(map(str, valid))}", valid
    if not run_starts:
        is_small = actual < valid[0]
        return f"must be at least {valid[0]}" if is_small else f"must be at most {valid[-1]}", valid
    periods = {after - before for before, after in pairwise(run_starts)}
    if len(periods) == 1:
        (period,), passing = periods, set(valid)
        # Rounding often lets a few sizes below each multiple pass too; the multiple is the rule.
        for remainder in sorted({size % period for size in valid}):
            members = [x for x in window if x % period == remainder and valid[0] <= x <= valid[-1]]
            if passing.issuperset(members):
                offset = f"{remainder} more than " if remainder else ""
                limit = f" and at least {members[0]}" if actual < members[0] > period else ""
                return f"must be {offset}a multiple of {period}{limit}", members
    return "is not valid", valid
