"""Structure-aware mutations of a graph, often followed by shape inference to keep it valid."""

import dataclasses
import functools
import inspect
import math
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from random import Random
from typing import Any

import numpy as np

from fuzzing.mutation import mutate_float, mutate_integer
from fuzzing.parsers.lite_file import shape_mutation
from fuzzing.parsers.lite_file.graph_editing import (
    iterate_graphs,
    reinfer_outputs,
    set_dtype,
    set_quantization,
    set_shape,
)
from fuzzing.parsers.lite_file.seeds import generate_seeds, parse_graph
from lite.dtypes import FLOAT32, INT8, INT16, UINT8
from lite.format import container
from lite.format.writer import write_graphs
from lite.ir import extent
from lite.ir.control_flow import DefinedDim
from lite.ir.extent import Dim, Extent
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.value import Value

_DTYPES = list(container.ELEMENT_TYPES.values())
_SIZES = (0, 1, 1, 2, 3, 4, 7, 8, 15, 16, 17, 33, 64, 65, 130, 1000)
_STRINGS = [
    *("constant", "max", "none", "relu", "tanh"),
    *("", "n", "aliases", 'a"\n}\0%s\\', "\x1b[2J", "run"),
]


def mutate_graph(data: bytes, random: Random) -> bytes | None:
    """Mutate the graph in `data`. Return None if it cannot be parsed or serialized."""
    with suppress(Exception), np.errstate(all="ignore"):
        model = parse_graph(data)
        for _ in range(random.choice([1, 1, 2, 3])):
            mutate = random.choice(_MUTATIONS)
            graphs = [model] if mutate in _MODEL_MUTATIONS else [*iterate_graphs(model)]
            with suppress(Exception):  # A mutation may not apply, as when there is no constant.
                mutate(random.choice(graphs), random)
        if random.random() < 0.5:
            with suppress(Exception):
                reinfer_outputs(model)
        return bytes(write_graphs([model], container.LITE))
    return None


def _mutate_dim(dim: Dim, graph: Graph, random: Random) -> Dim:
    """Return a mutant of `dim`, which may be an expression in the dynamic dimensions of `graph`."""
    dims = [dim for value in graph.inputs for dim in value.shape]
    dims += [dim for node in graph.nodes for dim in node.op.list_defined_dims()]
    dynamic_dims = [dim for dim in dims if isinstance(dim, Extent)]
    if dynamic_dims and random.random() < 0.25:
        a, b = random.choice(dynamic_dims), random.choice([dim, mutate_integer(2, random)])
        return random.choice([a, a + b, a * b, a // b, b - a, b // a, extent.minimum(a, b)])
    if random.random() < 0.4 or isinstance(dim, Extent):
        return random.choice(_SIZES)
    return mutate_integer(dim, random)


def _mutate_item(item: Any, graph: Graph, random: Random) -> Any:
    """Return a mutant of `item`, an attribute value or a shape in `graph`, of the same type."""
    match item:
        case DefinedDim():
            field = random.choice(item._fields)
            return item._replace(**{field: _mutate_item(getattr(item, field), graph, random)})
        case tuple() if item and random.random() < 0.9:
            index = random.randrange(len(item))
            return (*item[:index], _mutate_item(item[index], graph, random), *item[index + 1 :])
        case tuple():
            return random.choice([item[1:], item[::-1], (*item, 1), ()])
        case bool():
            return not item
        case int() | Extent():
            return _mutate_dim(item, graph, random)
        case float():
            return mutate_float(item if math.isfinite(item) else 1.0, random)
        case np.dtype():
            return random.choice(_DTYPES)
        case Graph():
            return random.choice(
                [
                    *iterate_graphs(graph),
                    *iterate_graphs(parse_graph(random.choice(generate_seeds()))),
                ][1:]
            )
    return random.choice(_STRINGS)


def _mutate_attribute(graph: Graph, random: Random) -> None:
    node = random.choice([node for node in graph.nodes if node.op.get_attributes()])
    name, item = random.choice([*node.op.get_attributes().items()])
    if random.random() < 0.03:
        item = random.choice([True, 1, 1.0, "", (1,), FLOAT32])
    if isinstance(item, str) and random.random() < 0.8:
        mutant = random.choice(_list_option_strings(type(node.op).__module__))
    else:
        mutant = _mutate_item(item, graph, random)
    node.op = node.op.replace(**{name: mutant})


@functools.cache
def _list_option_strings(module_name: str) -> list[str]:
    """Return the single words in string literals of a module, which include its modes and kinds."""
    source = inspect.getsource(sys.modules[module_name])
    return sorted(set(re.findall(r'"([a-z_0-9]+|[<>=!]+)"', source)))


def _mutate_shape(graph: Graph, random: Random) -> None:
    value = random.choice(graph.list_values())
    set_shape(value, _mutate_item(value.shape, graph, random))


def _replace_dim_globally(graph: Graph, random: Random) -> None:
    """Replace every occurrence of one dimension in `graph` with a static or dynamic one."""
    old = random.choice([dim for value in graph.list_values() for dim in value.shape])
    low = random.choice([0, 0, 1, 2, 50])
    dynamic_dim = extent.make_dynamic_dim(
        random.choice(_STRINGS), low, random.choice([low, 99, extent.UNBOUNDED])
    )
    new = dynamic_dim if random.random() < 0.3 else _mutate_dim(old, graph, random)
    for subgraph in iterate_graphs(graph):
        for value in subgraph.list_values():
            set_shape(value, tuple(new if dim == old else dim for dim in value.shape))
        for node in subgraph.nodes:
            if node.op.get_attributes().get("groups") == old:
                node.op = node.op.replace(groups=new)


def _mutate_dtype(graph: Graph, random: Random) -> None:
    selected, dtype = random.choice(graph.list_values()), random.choice(_DTYPES)
    same_dtype_values = [value for value in graph.list_values() if value.dtype == selected.dtype]
    for value in random.choice([[selected], same_dtype_values]):
        set_dtype(value, dtype)


def _mutate_quantization(graph: Graph, random: Random) -> None:
    value = random.choice(graph.list_values())
    set_dtype(
        value, random.choice([INT8, UINT8, INT8, UINT8, INT16, FLOAT32, random.choice(_DTYPES)])
    )
    if value.dtype != FLOAT32:
        scales = [mutate_float(0.05, random) if random.random() < 0.3 else 0.05, 0.02]
        zero_points = [random.choice([0, 0, 3, 127, mutate_integer(127, random) % 2**31]), 0]
        set_quantization(value, scales, zero_points, random.choice([-1, -1, 0, value.rank - 1, 1]))


def _mutate_constant(graph: Graph, random: Random) -> None:
    value = random.choice([value for value in graph.list_values() if value.data is not None])
    data = value.data = np.array(value.data)
    element = mutate_float(1, random) if data.dtype.kind == "f" else mutate_integer(2, random)
    index: Any = random.choice([slice(None), 0, -1])
    data.flat[index] = np.array(element).astype(data.dtype)


def _mutate_value_kind(graph: Graph, random: Random) -> None:
    """Change a value's LoD level, or whether it is an input, a constant, state or an output."""
    value, selector = random.choice(graph.list_values()), random.random()
    if selector < 0.1:
        value.lod_level = mutate_integer(value.lod_level, random) % 2**31
    elif selector < 0.25:
        value.persistent = not value.persistent
    elif value.data is not None:
        value.data = None
        graph.inputs.append(value)
    elif value not in graph.inputs:
        graph.outputs.append(value)
    elif value.is_static:
        value.data = np.arange(3).astype(value.dtype)
        set_shape(value, value.shape)
        graph.inputs.remove(value)


def _mutate_edges(graph: Graph, random: Random) -> None:
    """Insert, remove or replace an operand or a node, which may create a cycle or redefinition."""
    node = random.choice(graph.nodes)
    operands: list[Any] = random.choice([node.inputs, node.outputs, graph.inputs, graph.outputs])
    items: list[Any] = operands if random.random() < 0.75 else graph.nodes
    new = random.choice(graph.list_values()) if items is operands else node
    index = random.randint(0, len(items))
    items[index : index + random.randint(0, 1)] = [new] * random.choice([0, 1, 1, 1])


def _splice_seed_graph(graph: Graph, random: Random) -> None:
    """Append the nodes of a random seed to `graph`, with one of its values as their input."""
    seed_graph = parse_graph(random.choice(generate_seeds()))
    splice_value = random.choice([*graph.outputs * 4, *graph.list_values()])
    compatible_inputs = [
        value for value in seed_graph.inputs if value.real_dtype == splice_value.real_dtype
    ]
    old = random.choice(compatible_inputs)
    if old.rank != splice_value.rank and random.random() < 0.7:
        return _splice_seed_graph(graph, random)
    for node in seed_graph.nodes:
        node.inputs = [splice_value if value is old else value for value in node.inputs]
        for value in node.inputs:
            if value.is_constant and splice_value.rank and value.shape[-1:] == old.shape[-1:]:
                set_shape(value, (*value.shape[:-1], splice_value.shape[-1]))
    for value in seed_graph.inputs:
        value.name += f"+{len(graph.nodes)}"
    graph.inputs += [value for value in seed_graph.inputs if value is not old]
    graph.outputs = [
        value for value in graph.outputs if value is not splice_value
    ] + seed_graph.outputs
    graph.nodes += seed_graph.nodes
    return reinfer_outputs(graph)


def _replace_operator(graph: Graph, random: Random) -> None:
    index, seed_graph = (
        random.randrange(len(graph.nodes)),
        parse_graph(random.choice(generate_seeds())),
    )
    graph.nodes[index] = dataclasses.replace(graph.nodes[index], op=seed_graph.nodes[-1].op)


def _mutate_names(graph: Graph, random: Random) -> None:
    candidates: list[Value | Node] = [*graph.list_values(), *graph.nodes]
    random.choice(candidates).name = random.choice([*_STRINGS, random.choice(candidates).name])
    graph.metadata[random.choice(_STRINGS)] = random.choice(_STRINGS)


# These add inputs, which a subgraph's node would not pass.
_MODEL_MUTATIONS: list[Callable[[Graph, Random], None]] = [
    *[shape_mutation.slice_operands_by_data] * 3,
    *[shape_mutation.define_attribute_by_data] * 2,
    *[shape_mutation.wrap_in_branch, shape_mutation.wrap_in_loop] * 2,
]
_MUTATIONS: list[Callable[[Graph, Random], None]] = [
    *_MODEL_MUTATIONS,
    shape_mutation.mutate_symbol_range,
    *[_mutate_attribute] * 6,
    *[_mutate_shape, _replace_dim_globally, _splice_seed_graph] * 3,
    *[_mutate_dtype, _mutate_quantization, _mutate_value_kind, _mutate_edges] * 2,
    *[_mutate_constant, _replace_operator, _mutate_names],
]
