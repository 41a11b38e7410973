"""Choosing values for a model's dynamic dimensions that satisfy its guards."""

import bisect
import itertools
import math
from collections.abc import Iterator, Sequence

from lite.ir.extent import UNBOUNDED, Extent, Symbol, SymbolValues, evaluate_dim, get_symbols
from lite.ir.graph import Graph
from lite.ir.meta import Guard
from lite.ir.scopes import SymbolDefinitions, collect_shape_symbols
from lite.ir.value import Value
from lite.runtime.executable import Executable

_LENGTHS = (64, 256, 224, 512, 1024, 16, 1)
_SHORT_LENGTH = 12
_MAX_CHOICES = 6
_MAX_INPUT_ELEMENTS = 1 << 26
_MAX_DIMENSION_CHANGES = 32
_SCAN_LENGTH = 1024
"""A dimension that must be a multiple of at most this value is found."""


def choose_dimensions(executable: Executable) -> list[SymbolValues]:
    """Return values of the dynamic dimensions that satisfy every guard of `executable`.

    There are several choices, since a branch of the model may reject sizes that its guards allow.
    """
    inputs = executable.graph.inputs
    symbols = collect_shape_symbols(inputs)
    guards = [guard for guard in executable.guards if get_symbols(guard.expression) <= symbols]
    lengths = (_SHORT_LENGTH, *_LENGTHS) if _is_token_expander(executable.graph) else _LENGTHS
    choices: list[SymbolValues] = []
    for length, is_last_only in itertools.product(lengths, (False, True)):
        sizes = _satisfy_guards(guards, _make_initial_sizes(inputs, length, is_last_only))
        if sizes is None or sizes in choices:
            continue
        if sum(math.prod(value.evaluate_shape(sizes)) for value in inputs) <= _MAX_INPUT_ELEMENTS:
            choices.append(sizes)
        if len(choices) == _MAX_CHOICES:
            break
    return choices


def _is_token_expander(graph: Graph) -> bool:
    """Return whether `graph` maps integer sequences to tensors of an unbounded size from data.

    A speech synthesizer computes megabytes for each token.
    """
    symbols = SymbolDefinitions(graph).node_indices
    return any(symbol.high == UNBOUNDED for symbol in symbols) and all(
        value.is_static or (value.real_dtype.kind in "iu" and value.rank <= 2)
        for value in graph.inputs
    )


def _satisfy_guards(guards: Sequence[Guard], sizes: SymbolValues) -> SymbolValues | None:
    """Min-conflicts search from `sizes`: each step changes one symbol of a violated guard."""
    visited = [sizes]
    for _ in range(_MAX_DIMENSION_CHANGES):
        violated = next((guard for guard in guards if not _is_satisfied(guard, sizes)), None)
        if violated is None:
            return sizes
        candidates = [
            candidate
            for symbol in sorted(get_symbols(violated.expression))
            for candidate in _solve_guard(violated, symbol, sizes)
            if candidate not in visited
        ]
        if not candidates:
            return None
        sizes = min(candidates, key=lambda x: sum(not _is_satisfied(guard, x) for guard in guards))
        visited.append(sizes)
    return None


def _solve_guard(guard: Guard, symbol: Symbol, sizes: SymbolValues) -> Iterator[SymbolValues]:
    """Return up to 8 copies of `sizes` that satisfy `guard` and differ only in `symbol`."""
    low, high = max(symbol.low, 1), min(symbol.high, _MAX_INPUT_ELEMENTS)

    def is_nonnegative(size: int) -> bool:
        return evaluate_dim(guard.expression, {**sizes, symbol.name: size}) >= 0

    # A monotonic expression changes sign at its root. A periodic one has a root near any size.
    start = is_nonnegative(low)
    root = low + bisect.bisect(
        range(low, high + 1), False, key=lambda x: is_nonnegative(x) != start
    )
    current = sizes[symbol.name]
    roots = (root, root - 1) if root <= high else ()
    nearby = (current + sign * step for step in range(1, _SCAN_LENGTH) for sign in (1, -1))
    candidates = (
        {**sizes, symbol.name: size}
        for size in itertools.chain(roots, nearby)
        if low <= size <= high
    )
    return itertools.islice((x for x in candidates if _is_satisfied(guard, x)), 8)


def _is_satisfied(guard: Guard, sizes: SymbolValues) -> bool:
    result = evaluate_dim(guard.expression, sizes)
    return result == 0 if guard.is_equality else result >= 0


def _make_initial_sizes(inputs: list[Value], length: int, is_last_only: bool) -> SymbolValues:
    """Return `length` for each dynamic dimension of `inputs`, and 1 for a batch dimension.

    If `is_last_only`, only the last axis of each input gets `length`. In a model with a dynamic
    batch, a vector of integers has one for each item, such as its length.
    """
    has_batch = any(value.rank > 1 and isinstance(value.shape[0], Extent) for value in inputs)
    sizes: dict[str, int] = {}
    for value in inputs:
        is_batch_vector = has_batch and value.rank == 1 and value.dtype.kind in "iu"
        for axis, dim in enumerate(value.shape):
            if isinstance(dim, Extent) and (symbol := dim.symbol):
                is_long = axis == value.rank - 1 or (axis > 0 and not is_last_only)
                requested = length if is_long and not is_batch_vector else 1
                sizes.setdefault(symbol.name, min(max(requested, symbol.low), symbol.high))
    return sizes
