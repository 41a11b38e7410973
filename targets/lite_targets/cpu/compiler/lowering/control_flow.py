"""Lowering the nodes of a graph in order, and its control flow to labels and jumps.

A subgraph reads its node's inputs through their existing views. A result whose size the node
defines is placed when that size is known, and is then copied from where the subgraph wrote it.
"""

from collections.abc import Mapping, Sequence
from typing import cast

from lite.errors import InputError
from lite.ir.control_flow import ControlFlow
from lite.ir.extent import Dim, Extent
from lite.ir.fusion import find_fusion_groups
from lite.ir.graph import Graph
from lite.ir.meta import Guard
from lite.ir.operator import Node
from lite.ir.scopes import BEFORE_FIRST_NODE, DEFINED_DIM_DESCRIPTION, SymbolDefinitions
from lite.ir.value import Value
from lite.ir.verifier import collect_guards
from lite.ops.control_flow import EARLY_END_MESSAGE, INVALID_BRANCH_MESSAGE, If, Loop
from lite.ops.dims import DefineDims
from lite.partition import is_control_node
from lite_targets.cpu.compiler.lowering.context import Lowering
from lite_targets.cpu.compiler.lowering.rules import get_rule, lower_group
from lite_targets.cpu.compiler.planning import instructions as ins
from lite_targets.cpu.compiler.planning.attention_fusion import fuse_attention
from lite_targets.cpu.compiler.planning.merged_nodes import list_source_names
from lite_targets.cpu.compiler.planning.views import Buffer, View


def lower_nodes(lowering: Lowering, graph: Graph, guards: Mapping[int, Sequence[Guard]]) -> None:
    """Lower the nodes of `graph`. `guards` are grouped by the index of the node they follow."""

    def can_anchor(node: Node) -> bool:
        return not is_control_node(node) and get_rule(node).takes_epilogue

    node_indices = {node: index for index, node in enumerate(graph.nodes)}
    for group in find_fusion_groups(graph, can_anchor):
        node = group[0]
        lowering.pending_node_names += list_source_names(group)
        if is_control_node(node):
            lowering.items += [ins.CheckStatus(), ins.EnterNode(lowering.pending_node_names)]
            lowering.pending_node_names = []
            _lower_control_node(lowering, node, ins.Segment(guards.get(node_indices[node], ())))
            lowering.items.append(ins.LeaveNode())
        else:
            lower_group(lowering, group)


def _lower_control_node(lowering: Lowering, node: Node, next_segment: ins.Segment) -> None:
    """Lower `node`, and then start `next_segment`."""
    inputs = [lowering.buffers.get_source_view(value) for value in node.inputs]
    epilogue: list[ins.Instruction] = []
    if isinstance(node.op, DefineDims):
        description = f"node {node.name!r}: {node.op.description}"
        lowering.items.append(ins.ReadSymbols(_get_defined_symbols(node), inputs[0], description))
        results = inputs
    else:
        results = [*map(_make_dense_view, node.outputs)]
        if isinstance(node.op, If):
            _lower_if(lowering, node, inputs, results)
        else:
            epilogue = _LoopLowering(lowering, node, inputs, results).lower_loop()
    lowering.items += [next_segment, *epilogue]
    for value, view in zip(node.outputs, results, strict=True):
        lowering.bind_view(value, Value("", view.dtype, value.shape), view)


def _make_dense_view(value: Value) -> View:
    return Buffer(value.dtype, value.shape).make_view()


def _get_defined_symbols(node: Node) -> list[Extent]:
    return cast(list[Extent], node.op.list_defined_dims())


def _lower_subgraph(
    outer: Lowering,
    graph: Graph,
    inputs: Sequence[View],
    outputs: Sequence[View],
    head: ins.Label | None = None,
) -> None:
    """Lower `graph` from `inputs` to `outputs`. The label `head` follows its first segment."""
    conditions = collect_guards(graph)
    graph = graph if outer.isa.is_bare_metal else fuse_attention(graph)
    guards = SymbolDefinitions(graph).group_guards(conditions)
    outer.items += [ins.Segment(guards[BEFORE_FIRST_NODE]), *filter(None, [head])]
    outer.items.append(ins.CountIteration())
    # Guards ensure that the shapes are equal, even where their expressions differ.
    io_views = {
        value: view.replace_layout(value.shape, view.strides)
        for value, view in zip([*graph.inputs, *graph.outputs], [*inputs, *outputs], strict=True)
    }
    lower_nodes(
        Lowering(graph, outer.isa, io_views, outer.items, outer.weight_budget), graph, guards
    )
    outer.items.append(ins.CheckStatus())


def _copy_view(lowering: Lowering, source: View, destination: View) -> None:
    """Copy `source` to `destination`, whose shape has the same values."""
    value = Value("", destination.dtype, destination.shape)
    source = source.replace_layout(destination.shape, source.strides)
    lowering.add_copy(value, source, value, destination, is_named=False)


def _define_results(
    lowering: Lowering, node: Node, sources: Sequence[View], results: Sequence[View]
) -> None:
    """Set the symbols that `node` defines from `sources`, and place the `results` that use them."""
    defined_dims = cast(ControlFlow, node.op).defined_dims
    if defined_dims:
        dims = [sources[index].shape[axis] for index, axis, _ in defined_dims]
        description = f"node {node.name!r}: {DEFINED_DIM_DESCRIPTION}"
        lowering.items += [
            ins.AssignSymbols(_get_defined_symbols(node), dims, description),
            ins.Segment(placed=[results[index] for index in _list_resized_indices(node)]),
        ]


def _list_resized_indices(node: Node) -> list[int]:
    """Return the indices of the outputs of `node` that have a dimension that it defines."""
    return sorted({entry.output_index for entry in cast(ControlFlow, node.op).defined_dims})


def _lower_if(lowering: Lowering, node: Node, inputs: list[View], results: list[View]) -> None:
    op, resized_indices = cast(If, node.op), _list_resized_indices(node)
    otherwise, end = ins.Label(), ins.Label()

    def lower_branch(branch: Graph | str) -> None:
        if isinstance(branch, str):
            message = f"node {node.name!r}: {INVALID_BRANCH_MESSAGE}: {branch}"
            lowering.items.append(ins.Fail(InputError, message))
            return
        outputs = list(results)
        for index in resized_indices:
            outputs[index] = _make_dense_view(branch.outputs[index])
        _lower_subgraph(lowering, branch, inputs[1:], outputs)
        lowering.items.append(ins.Use([outputs[index] for index in resized_indices]))
        _define_results(lowering, node, outputs, results)
        for index in resized_indices:
            _copy_view(lowering, outputs[index], results[index])

    resized = [results[index] for index in resized_indices]
    fixed = [view for view in results if view not in resized]
    lowering.items += [ins.Use(fixed), ins.Jump(otherwise, unless=inputs[0])]
    lower_branch(op.then)
    lowering.items += [ins.Jump(end), otherwise]
    lowering.items += [ins.Release(resized)] if isinstance(op.then, Graph) else []
    lower_branch(op.otherwise)
    lowering.items.append(end)


class _LoopLowering:
    """The lowering of the loop `node`. Its carried tensors stay in their `results`."""

    def __init__(
        self, lowering: Lowering, node: Node, inputs: list[View], results: list[View]
    ) -> None:
        self._lowering, self._node, self._op = lowering, node, cast(Loop, node.op)
        self._inputs, carried_count = inputs, self._op.carried
        self._states, self._stacks = results[:carried_count], results[carried_count:]
        self._counter, self._condition = map(_make_dense_view, self._op.body.inputs[:2])

    def lower_loop(self) -> list[ins.Instruction]:
        """Lower the loop, and return the instructions that must follow the next segment's start."""
        lowering, op, states = self._lowering, self._op, self._states
        end, head, exit_label = 2 + op.carried, ins.Label(), ins.Label()
        lowering.items.append(ins.Use(self._inputs))
        _define_results(lowering, self._node, self._inputs[2:end], states)
        for source, state in zip(self._inputs[1:end], [self._condition, *states], strict=True):
            _copy_view(lowering, source, state)
        lowering.items += [ins.Use([*states, *self._stacks]), self._make_test(exit_label, False)]
        body_inputs = [self._counter, self._condition, *states, *self._inputs[end:]]
        outputs = [*map(_make_dense_view, op.body.outputs)]
        # The body's first segment is evaluated once, unless the carried sizes change.
        lowering.items += [head] if op.defined_dims else []
        _lower_subgraph(lowering, op.body, body_inputs, outputs, None if op.defined_dims else head)
        lowering.items.append(ins.Use(outputs))
        self._store_rows(outputs[end - 1 :])
        _copy_view(lowering, outputs[0], self._condition)
        _define_results(lowering, self._node, outputs[1:], states)
        for output, state in zip(outputs[1:], states, strict=False):
            # The output's strides may refer to symbols that have just changed.
            _copy_view(lowering, output.replace_layout(state.shape, state.strides), state)
        lowering.items += [ins.Use(states), self._make_test(head, True), exit_label]
        message = f"node {self._node.name!r}: {EARLY_END_MESSAGE}"
        return [ins.CheckIterationCount(self._counter, op.length, message)] if self._stacks else []

    def _make_test(self, label: ins.Label, is_repeat: bool) -> ins.TestLoop:
        length: Dim | None = self._op.length if self._stacks else None
        return ins.TestLoop(
            label, is_repeat, self._counter, self._inputs[0], self._condition, length
        )

    def _store_rows(self, rows: Sequence[View]) -> None:
        """Copy `rows` to the stacked results, at the index of the current iteration."""
        if not rows:
            return
        lowering, index = self._lowering, ins.ITERATION_INDEX
        vector = self._counter.replace_layout((1,), (0,))
        lowering.items += [ins.ReadSymbols([index], vector, "the iteration index"), ins.Segment()]
        for row, stack in zip(rows, self._stacks, strict=True):
            offset = index * stack.strides[0]
            _copy_view(
                lowering, row, View(stack.buffer, stack.shape[1:], stack.strides[1:], offset)
            )
