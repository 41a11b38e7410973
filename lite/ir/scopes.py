"""The scopes of symbols that nodes define from data.

Such a symbol is visible to the later nodes of its graph, and within their subgraphs.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from lite.errors import InputError
from lite.ir.control_flow import ControlFlow
from lite.ir.extent import Dim, Extent, Symbol, get_symbols
from lite.ir.graph import Graph
from lite.ir.meta import Guard
from lite.ir.operator import Node, Operator
from lite.ir.value import Value

BEFORE_FIRST_NODE = -1
DEFINED_DIM_DESCRIPTION = "the size of a result"


def list_defined_symbols(op: Operator) -> list[Symbol]:
    """Return the symbols that `op`, which has been verified, defines."""
    return [x.symbol for x in op.list_defined_dims() if isinstance(x, Extent) and x.symbol]


def collect_symbols(dims: Iterable[Dim]) -> set[Symbol]:
    """Return the symbols that any of `dims` depends on."""
    return {symbol for dim in set(dims) if isinstance(dim, Extent) for symbol in get_symbols(dim)}


def collect_shape_symbols(values: Iterable[Value]) -> set[Symbol]:
    """Return the symbols that the shapes of `values` depend on."""
    return collect_symbols(dim for value in values for dim in value.shape)


def find_data_outputs(graph: Graph) -> list[int]:
    """Return the indices of the outputs of the model `graph` whose shapes depend on data."""
    input_symbols = collect_shape_symbols(graph.inputs)
    return [
        index
        for index, value in enumerate(graph.outputs)
        if not collect_symbols(value.shape) <= input_symbols
    ]


def iterate_node_dims(node: Node) -> Iterator[Dim]:
    """Yield the dimensions in the shapes and attributes of `node`, and in its subgraphs."""
    yield from node.op.list_extents()
    for value in (*node.inputs, *node.outputs):
        yield from value.shape
    for subgraph in node.op.list_subgraphs() if isinstance(node.op, ControlFlow) else ():
        for inner in subgraph.nodes:
            yield from iterate_node_dims(inner)


class SymbolDefinitions:
    """The index of the node of `graph` that defines each symbol."""

    def __init__(self, graph: Graph) -> None:
        self.node_indices = {
            symbol: index
            for index, node in enumerate(graph.nodes)
            for symbol in list_defined_symbols(node.op)
        }

    def find_last_definition(self, dims: Iterable[Dim]) -> int:
        """Return the index of the node after which `dims` are known, or `BEFORE_FIRST_NODE`."""
        symbols = collect_symbols(dims) if self.node_indices else ()
        indices = (self.node_indices.get(symbol, BEFORE_FIRST_NODE) for symbol in symbols)
        return max(indices, default=BEFORE_FIRST_NODE)

    def is_data_dependent(self, dims: Iterable[Dim]) -> bool:
        """Return whether any of `dims` depends on a symbol that a node defines."""
        return self.find_last_definition(dims) != BEFORE_FIRST_NODE

    def group_guards(self, guards: Iterable[Guard]) -> defaultdict[int, list[Guard]]:
        """Group `guards` by the index of the node after which they can be evaluated."""
        groups: defaultdict[int, list[Guard]] = defaultdict(list)
        for guard in guards:
            groups[self.find_last_definition([guard.expression])].append(guard)
        return groups


def describe_symbol_range(symbol: Symbol, description: str) -> str:
    """Return the message for a value outside the range of `symbol`, called `description`."""
    return f"{description} must be in [{symbol.low}, {symbol.high}]"


def check_symbol_value(symbol: Symbol, value: int, description: str) -> int:
    """Return `value`, or raise `InputError` if it is outside the range of `symbol`."""
    if not symbol.low <= value <= symbol.high:
        raise InputError(f"{describe_symbol_range(symbol, description)}, but is {value}")
    return value
