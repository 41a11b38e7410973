"""Detection of the input dimensions whose default sizes violate a shape constraint.

TensorFlow writes 1 as the default size of every dynamic dimension, even if a window requires more.
"""

from collections.abc import Callable, Collection, Mapping

from lite.errors import LiteError, MalformedModelError
from lite.ir.extent import evaluate_dim, get_symbols
from lite.ir.graph import Graph
from lite.ir.verifier import collect_guards

type GraphLowering = Callable[[Collection[str]], Graph]
"""Lowers the model with the named dimensions dynamic, and the others at their default sizes."""


def lower_with_runnable_sizes(
    lower_graph: GraphLowering, default_sizes: Mapping[str, int]
) -> Graph:
    """Call `lower_graph`, keeping a dimension dynamic only if its default size is invalid.

    `default_sizes` maps the name of each resizable dimension to its default size.
    """
    try:
        return lower_graph(())
    except MalformedModelError:
        if default_sizes and (dynamic_dims := _find_unrunnable_dims(lower_graph, default_sizes)):
            return lower_graph(dynamic_dims)
        raise


def _find_unrunnable_dims(lower_graph: GraphLowering, default_sizes: Mapping[str, int]) -> set[str]:
    """Return the names of the dimensions that must stay dynamic.

    The model is lowered with all resizable dimensions dynamic, which yields its guards. The result
    contains the dimensions of each guard that `default_sizes` violates, and their transitive
    closure under the equality guards.
    """
    try:
        guards = collect_guards(lower_graph(default_sizes))
    except LiteError:
        return set()  # The error at the default sizes has the simpler message.
    unrunnable: set[str] = set()
    equalities = []
    for expression, is_equality, _ in guards:
        names = {symbol.name for symbol in get_symbols(expression)}
        if is_equality:
            equalities.append(names)
        if names <= default_sizes.keys():
            guard_value = evaluate_dim(expression, default_sizes)
            if guard_value < 0 or (is_equality and guard_value):
                unrunnable |= names
    while coupled := [names for names in equalities if names & unrunnable and names - unrunnable]:
        unrunnable.update(*coupled)
    return unrunnable
