"""Lowering the outermost graph, whose inputs, outputs and state belong to the caller."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from lite.ir.graph import Graph
from lite.ir.meta import Guard
from lite.ir.operator import Node
from lite.ir.scopes import BEFORE_FIRST_NODE, SymbolDefinitions
from lite.ir.value import Value
from lite.ops.elementwise import Convert
from lite.ops.movement import Reshape
from lite_targets.cpu.compiler.isa import Isa
from lite_targets.cpu.compiler.kernels.stage import Stage
from lite_targets.cpu.compiler.lowering.context import Lowering
from lite_targets.cpu.compiler.lowering.control_flow import lower_nodes
from lite_targets.cpu.compiler.planning.attention_fusion import fuse_attention
from lite_targets.cpu.compiler.planning.instructions import CheckStatus, Instruction, Segment, Use
from lite_targets.cpu.compiler.planning.layer_folding import fold_layers
from lite_targets.cpu.compiler.planning.views import Buffer, View
from lite_targets.cpu.compiler.planning.weight_budget import WeightBudget


class LoweredProgram(NamedTuple):
    """The `items` of a program, in execution order. The first one is a `Segment`."""

    items: list[Stage | Instruction]
    tensors: list[Value]
    """The inputs, the state tensors and the outputs, in the order of their frame slots."""
    output_views: list[View]
    """Those in the workspace belong to the outputs whose shapes depend on data."""


def list_state_values(graph: Graph) -> list[Value]:
    """Return the persistent values of `graph` that are not among its inputs and outputs."""
    io_values = {*graph.inputs, *graph.outputs}
    return [value for value in graph.list_values() if value.persistent and value not in io_values]


def lower_program(graph: Graph, guards: Sequence[Guard], isa: Isa) -> LoweredProgram:
    """Return the program that checks `guards` and computes `graph` on `isa`."""
    graph = graph if isa.is_bare_metal else fold_layers(fuse_attention(graph))
    states, definitions = list_state_values(graph), SymbolDefinitions(graph)
    tensors = [*graph.inputs, *states, *graph.outputs]
    io_views = {
        value: Buffer(
            value.dtype,
            value.shape,
            slot=None if definitions.is_data_dependent(value.shape) else slot,
        ).make_view()
        for slot, value in enumerate(tensors)
    }
    stateless_graph, next_states = _defer_state_writes(graph, states)
    guard_groups = definitions.group_guards(guards)
    items: list[Stage | Instruction] = [Segment(guard_groups[BEFORE_FIRST_NODE])]
    budget = WeightBudget.from_graph(graph, isa.max_weight_growth)
    lowering = Lowering(stateless_graph, isa, io_views, items, budget)
    lower_nodes(lowering, stateless_graph, guard_groups)
    _commit_states(lowering, next_states, io_views)
    if last_stage := next((x for x in reversed(items) if isinstance(x, Stage)), None):
        last_stage.nodes += lowering.pending_node_names
    output_views = [io_views[value] for value in graph.outputs]
    items.append(Use(output_views))
    return LoweredProgram(items, tensors, output_views)


def _defer_state_writes(graph: Graph, states: list[Value]) -> tuple[Graph, dict[Value, Value]]:
    """Return `graph` with `states` as inputs, and the new output that replaces each written one.

    Stages may then be reordered freely, and a run that fails leaves the state unchanged.
    """
    state_set, next_states = set(states), dict[Value, Value]()
    nodes = []
    for node in graph.nodes:
        inputs = [next_states.get(value, value) for value in node.inputs]
        for value in state_set.intersection(node.outputs):
            next_states[value] = dataclasses.replace(value, data=None, persistent=False)
        outputs = [next_states.get(value, value) for value in node.outputs]
        op = node.op
        if isinstance(op, Convert) and node.output in state_set and _is_plain_copy(node):
            op = Reshape(node.output.shape)  # It becomes a view, from which the state is written.
        nodes.append(dataclasses.replace(node, op=op, inputs=inputs, outputs=outputs))
    next_states = {value: next_states[value] for value in states if value in next_states}
    return Graph(
        [*graph.inputs, *states], [*graph.outputs, *next_states.values()], nodes
    ), next_states


def _is_plain_copy(node: Node) -> bool:
    return node.output.has_same_encoding(node.inputs[0]) and not node.inputs[0].is_constant


def _commit_states(
    lowering: Lowering, next_states: dict[Value, Value], io_views: dict[Value, View]
) -> None:
    """Copy each of `next_states` to its state tensor, unless a kernel has reported an error."""
    state_buffers = {io_views[state].buffer for state in next_states}
    sources = {state: lowering.buffers.get_source_view(x) for state, x in next_states.items()}
    for state, view in sources.items():
        if view.buffer in state_buffers:  # An earlier write could change it.
            sources[state] = Buffer(view.dtype, view.shape).make_view()
            lowering.add_copy(state, view, state, sources[state], is_named=False)
    lowering.items += [CheckStatus()] if sources else []
    for state, view in sources.items():
        lowering.add_copy(state, view, state, io_views[state])
