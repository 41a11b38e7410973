"""Semantic checks of a graph: topological order, types, shapes and quantization."""

from collections import Counter
from collections.abc import Iterable, Set

import numpy as np

from lite.errors import MalformedModelError, add_error_context
from lite.ir.control_flow import ControlFlow
from lite.ir.extent import Dim, Extent, Symbol, get_bounds, get_symbols
from lite.ir.graph import Graph
from lite.ir.meta import Guard
from lite.ir.operator import Node, infer_node
from lite.ir.quantization import MAX_SCALE, MIN_SCALE, Quantization
from lite.ir.scopes import (
    SymbolDefinitions,
    collect_shape_symbols,
    list_defined_symbols,
)
from lite.ir.value import Value
from lite.limits import (
    MAX_NESTING,
    MAX_RANK,
    check_byte_count,
    check_element_count,
    check_node_count,
)


def verify_graph(graph: Graph) -> list[Guard]:
    """Raise unless `graph` is valid, and return the guards on its dynamic dimensions."""
    graphs = list_graphs(graph)
    check_node_count(sum(len(subgraph.nodes) for subgraph in graphs))
    values = dict.fromkeys(value for subgraph in graphs for value in subgraph.list_values())
    for value in values:
        _verify_value(value)
    check_byte_count(sum(v.data.nbytes for v in values if v.data is not None), "the weights")
    symbols = _collect_input_symbols(graph)
    _verify_definitions(graphs, symbols)
    for subgraph in graphs[1:]:
        _check_condition(
            not any(v.persistent for v in subgraph.list_values()), "a subgraph has state"
        )
    _verify_mutations(graphs)
    return _verify_nodes(graph, symbols)


def _verify_mutations(graphs: list[Graph]) -> None:
    """Check that each input that a node updates in place is state which nothing else uses."""
    nodes = [node for graph in graphs for node in graph.nodes]
    use_counts = Counter(x for node in nodes for x in (*node.inputs, *node.outputs) if x.persistent)
    for node in nodes:
        if (index := node.op.mutated_input_index) is not None and index < len(node.inputs):
            _check_condition(
                use_counts[node.inputs[index]] == 1 and not node.inputs[index].quantization,
                f"node {node.name!r}: input {index} must be unquantized state with no other use",
            )


def collect_guards(graph: Graph) -> list[Guard]:
    """Return the guards of the verified subgraph `graph`, which apply only when it runs."""
    return _deduplicate_guards(
        (node, guard) for node in graph.nodes for guard in infer_node(node).guards
    )


def _deduplicate_guards(node_guards: Iterable[tuple[Node, Guard]]) -> list[Guard]:
    """Return the first guard for each distinct condition, with its node in the message."""
    guards: dict[tuple[object, bool], Guard] = {}
    for node, guard in node_guards:
        if guard[:2] not in guards:
            guards[guard[:2]] = guard._replace(message=f"{node}: {guard.message}")
    return list(guards.values())


def _check_condition(condition: object, message: str) -> None:
    if not condition:
        raise MalformedModelError(message)


def list_graphs(root: Graph) -> list[Graph]:
    """Return `root` and all its subgraphs, each before those that it owns."""
    depths, graphs = {root: 0}, [root]
    for graph in graphs:
        for node in graph.nodes:
            for subgraph in node.op.list_subgraphs() if isinstance(node.op, ControlFlow) else ():
                _check_condition(subgraph not in depths, f"node {node.name!r} shares a subgraph")
                _check_condition(
                    depths[graph] < MAX_NESTING,
                    f"node {node.name!r} is within more than {MAX_NESTING} subgraphs",
                )
                depths[subgraph] = depths[graph] + 1
                graphs.append(subgraph)
    return graphs


def _collect_input_symbols(graph: Graph) -> set[Symbol]:
    """Return the symbols that the inputs of `graph` define."""
    _check_condition(
        len({v.name for v in graph.inputs}) == len(graph.inputs), "two inputs share a name"
    )
    by_name: dict[str, Symbol] = {}
    for value in graph.inputs:
        for dim in value.shape:
            if isinstance(dim, Extent):
                symbol = dim.symbol
                _check_condition(
                    symbol and by_name.setdefault(symbol.name, symbol) == symbol,
                    f"the dimension {dim} of the input {value.name!r} must be a constant, "
                    "or a symbol with one range",
                )
    return set(by_name.values())


def _verify_definitions(graphs: Iterable[Graph], input_symbols: Iterable[Symbol]) -> None:
    """Check that the nodes of `graphs` define only symbols, and that no name is defined twice."""
    names = {symbol.name for symbol in input_symbols}
    for node in (node for graph in graphs for node in graph.nodes):
        for dim in node.op.list_defined_dims():
            symbol = dim.symbol if isinstance(dim, Extent) else None
            if symbol is None or symbol.name in names:
                raise MalformedModelError(f"{node}: it must define a new symbol, got {dim}")
            names.add(symbol.name)


def _verify_dims(dims: Iterable[Dim], symbols: Set[Symbol]) -> None:
    for dim in dims:
        if not get_symbols(dim) <= symbols:
            raise MalformedModelError(f"no input or earlier node defines the dimension {dim}")


def _verify_nodes(graph: Graph, symbols: set[Symbol]) -> list[Guard]:
    """Verify the nodes of `graph`, and return their guards.

    `symbols` are those in scope. The ones that `graph` defines are added only temporarily.
    """
    _verify_dims((dim for value in graph.inputs for dim in value.shape), symbols)
    io_values = [*graph.inputs, *graph.outputs]
    _check_condition(graph.outputs, "the model has no outputs")
    _check_condition(
        len(set(io_values)) == len(io_values), "a tensor is listed twice as an input or output"
    )
    _check_condition(
        all(value.data is None for value in io_values), "an input or output has constant data"
    )
    available = set(graph.inputs)
    guards: list[tuple[Node, Guard]] = []
    for node in graph.nodes:
        with add_error_context(node):
            _verify_dims(node.op.list_extents(), symbols)
            _verify_order(node, available)
            node_guards = _verify_types(node)
            if isinstance(node.op, ControlFlow):
                _verify_control_flow(node, node_guards, symbols)
            symbols.update(list_defined_symbols(node.op))
            guards += [(node, guard) for guard in node_guards]
    symbols.difference_update(SymbolDefinitions(graph).node_indices)
    for value in graph.outputs:
        _check_condition(value in available, f"no node computes the output {value.name!r}")
    return _deduplicate_guards(guards)


def _verify_control_flow(node: Node, guards: Iterable[Guard], symbols: set[Symbol]) -> None:
    """Verify the subgraphs of `node`, and that no other size than a defined one leaves them."""
    assert isinstance(node.op, ControlFlow)
    defined_axes = {entry[:2] for entry in node.op.defined_dims}
    _verify_dims((guard.expression for guard in guards), symbols)
    for index, value in enumerate(node.outputs):
        dims = (dim for axis, dim in enumerate(value.shape) if (index, axis) not in defined_axes)
        _verify_dims(dims, symbols)
    for subgraph in node.op.list_subgraphs():
        input_symbols = collect_shape_symbols(subgraph.inputs)
        carried_symbols = input_symbols.intersection(list_defined_symbols(node.op))
        symbols |= carried_symbols
        _verify_nodes(subgraph, symbols)
        symbols -= carried_symbols


def _verify_order(node: Node, available: set[Value]) -> None:
    """Check that `node` reads only `available` values, and add its outputs to them."""
    for value in node.inputs:
        _check_condition(
            value in available or value.data is not None,
            f"it reads {value.name!r} before it is computed",
        )
    for value in node.outputs:
        _check_condition(
            value not in available and not value.is_constant,
            f"it writes {value.name!r}, which already has a value",
        )
        available.add(value)


def _verify_types(node: Node) -> list[Guard]:
    """Check the declared outputs of `node` against its shape rule, and return its guards."""
    if isinstance(node.op, ControlFlow):
        is_quantized = any(value.quantization for value in (*node.inputs, *node.outputs))
        _check_condition(not is_quantized, "control-flow inputs and outputs must not be quantized")
    ctx = node.op.infer_outputs(node.inputs)
    _check_condition(
        len(ctx.results) == len(node.outputs),
        f"expected {len(ctx.results)} outputs, got {len(node.outputs)}",
    )
    for value, meta in zip(node.outputs, ctx.results, strict=True):
        if (value.real_dtype, value.shape) != (meta.dtype, meta.shape):
            inferred = Value("", meta.dtype, meta.shape)
            declared = Value("", value.real_dtype, value.shape)
            raise MalformedModelError(
                f"the shape rule gives {inferred}, but {declared} is declared"
            )
    return ctx.guards


def _verify_value(value: Value) -> None:
    subject = f"the tensor {value.name!r}"
    _check_condition(value.rank <= MAX_RANK, f"{subject} has more than {MAX_RANK} axes")
    subject = f"{subject} ({value})"
    static_dims = [dim for dim in value.shape if not isinstance(dim, Extent)]
    _check_condition(all(dim >= 0 for dim in static_dims), f"{subject} has a negative size")
    check_element_count((max(get_bounds(dim)[0], 0) for dim in value.shape), subject)
    _check_condition(
        value.data is not None or not value.persistent, f"{subject} has no initial state"
    )
    if value.data is not None and value.dtype.kind == "b":
        _check_condition(
            value.data.view(np.uint8).max(initial=0) <= 1, f"{subject} has a byte other than 0 or 1"
        )
    if value.quantization:
        _verify_quantization(value, value.quantization, subject)


def _verify_quantization(value: Value, quantization: Quantization, subject: str) -> None:
    _check_condition(
        value.dtype.kind in "iu" and value.dtype.itemsize <= (4 if value.is_constant else 2),
        f"{subject} cannot be quantized",
    )
    axis, scale, zero_point = quantization.axis, quantization.scale, quantization.zero_point
    _check_condition(
        scale.size == 1 if axis is None else value.shape[axis : axis + 1] == (scale.size,),
        f"{subject} has {scale.size} scales, which do not match axis {axis}",
    )
    _check_condition(
        ((scale >= MIN_SCALE) & (scale <= MAX_SCALE)).all(),
        f"{subject} has a scale outside {MIN_SCALE:.0e}..{MAX_SCALE:.0e}",
    )
    limits = np.iinfo(value.dtype)
    _check_condition(
        limits.min <= int(zero_point.min()) and int(zero_point.max()) <= limits.max,
        f"{subject} has a zero point outside {limits.min}..{limits.max}",
    )
