"""Running control flow and dimensions from data in Python, where no target runs the whole model.

A graph is split at each control node, which is one that has subgraphs or defines dimensions. The
segments between those are planned sessions that take turns in the arena. The tensors that cross a
boundary are allocated when their shapes are known, and are released after their last use.
"""

from __future__ import annotations

import functools
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

import lite.limits as limits
from lite.dtypes import Array
from lite.errors import UnsupportedError, add_error_context
from lite.ir.control_flow import ControlFlow, DefinedDim
from lite.ir.extent import Extent, SymbolValues
from lite.ir.graph import Graph
from lite.ir.guards import find_violated_guards
from lite.ir.meta import Guard
from lite.ir.operator import Node
from lite.ir.scopes import (
    BEFORE_FIRST_NODE,
    DEFINED_DIM_DESCRIPTION,
    SymbolDefinitions,
    check_symbol_value,
    find_data_outputs,
    list_defined_symbols,
)
from lite.ir.value import Value
from lite.partition import extract_subgraph, is_control_node
from lite.runtime.compiled_control import CompiledControl
from lite.runtime.context import SessionContext
from lite.runtime.graph_session import GraphSession
from lite.runtime.planned_session import PlannedSession
from lite.steps import ProfileUnit


class _Activation:
    """One execution of a graph: its live tensors, and the values of the symbols in scope."""

    def __init__(self, tensors: dict[Value, Array], sizes: SymbolValues) -> None:
        self.tensors, self.sizes = tensors, sizes


class InterpretedSession(GraphSession):
    """The session of a graph with control nodes. `guards` include those on data dimensions."""

    def __init__(self, graph: Graph, guards: Sequence[Guard], context: SessionContext) -> None:
        self.iteration_count = 0
        """The subgraph executions within the current outermost control-flow node."""
        self.segments: list[PlannedSession] = []
        super().__init__(graph, guards, context)
        # A reference cycle would keep the caller's arena exported after `close`.
        self._root = _GraphInterpreter(weakref.proxy(self), graph, guards)
        self.guards = self._root.input_guards
        self.data_output_indices = find_data_outputs(graph)
        self._inputs: Sequence[Array] = ()
        self._outputs: Sequence[Array | None] = ()
        self._data_outputs: list[Array] = []
        self._symbol_values: SymbolValues = {}

    def measure_arena(self, sizes: SymbolValues) -> int:
        return self._root.measure_arena(sizes)

    def resize(self, sizes: SymbolValues) -> None:
        if sizes == self.sizes:
            return
        self.check_guards(self.guards, sizes)
        self.sizes, self.planned_bytes = None, self.measure_arena(sizes)
        self.context.reserve_arena(self.planned_bytes)
        self.output_shapes = [
            None
            if index in self.data_output_indices
            else self.squeeze_shape(index, value.evaluate_shape(sizes))
            for index, value in enumerate(self.graph.outputs)
        ]
        self.sizes = sizes

    def bind_io(self, inputs: Sequence[Array], outputs: Sequence[Array | None]) -> None:
        self._inputs, self._outputs = inputs, outputs

    def detach_io(self) -> None:
        self._inputs = self._outputs = ()

    def run(self) -> None:
        for _ in self._iterate_units(is_profiled=False):
            pass

    def list_profile_units(self) -> Iterator[ProfileUnit]:
        return self._iterate_units(is_profiled=True)

    def get_data_outputs(self) -> list[Array]:
        return self._data_outputs

    def get_symbol_values(self) -> SymbolValues:
        return self._symbol_values

    def close(self) -> None:
        for segment in self.segments:
            segment.close()

    def _iterate_units(self, is_profiled: bool) -> Iterator[ProfileUnit]:
        """Run the model. If `is_profiled`, yield its units for the caller to run."""
        self._data_outputs = []
        tensors = dict(zip(self.graph.inputs, self._inputs, strict=True))
        activation = _Activation(tensors, self.sizes or {})
        try:
            for unit in self._root.iterate_units(activation, is_profiled):
                self.iteration_count = 0
                if is_profiled:
                    yield unit
                else:
                    unit.run()
            for index, output in enumerate(self._outputs):
                result = tensors[self.graph.outputs[index]]
                result = result.reshape(self.squeeze_shape(index, result.shape))
                if output is None:
                    self._data_outputs.append(result)
                else:
                    output[...] = result
        finally:
            tensors.clear()  # A traceback must not keep the caller's arrays alive.
        self._symbol_values = activation.sizes


class _GraphInterpreter:
    """The segments and control nodes of one graph of `session`."""

    def __init__(self, session: InterpretedSession, graph: Graph, guards: Sequence[Guard]) -> None:
        self._session, self._context, self._graph = session, session.context, graph
        guard_groups = SymbolDefinitions(graph).group_guards(guards)
        self.input_guards = guard_groups.pop(BEFORE_FIRST_NODE, [])
        self._guards_after = {graph.nodes[index]: group for index, group in guard_groups.items()}
        self._blocks: list[PlannedSession | Node] = []
        self._subgraphs: dict[Graph, _GraphInterpreter] = {}
        consumers, outputs = graph.find_consumers(), set(graph.outputs)
        for is_control, nodes in groupby(graph.nodes, is_control_node):
            if is_control:
                self._blocks += map(self._prepare_control_node, nodes)
                continue
            segment = extract_subgraph(list(nodes), consumers, outputs)
            segment.inputs = [value for value in segment.inputs if not value.persistent]
            segment.outputs = [value for value in segment.outputs if not value.persistent]
            session.segments.append(PlannedSession(segment, (), self._context))
            self._blocks.append(session.segments[-1])
        last_uses = {
            value: block
            for block in self._blocks
            for value in (block.inputs if isinstance(block, Node) else block.graph.inputs)
            if value not in outputs
        }
        self._dead_values: defaultdict[PlannedSession | Node, list[Value]] = defaultdict(list)
        for value, block in last_uses.items():
            self._dead_values[block].append(value)

    def _prepare_control_node(self, node: Node) -> Node:
        if compiled := _get_compiled_control(node):
            for index, graph in enumerate(compiled.control_op.list_subgraphs()):
                guards = compiled.get_guards(index)
                self._subgraphs[graph] = _GraphInterpreter(self._session, graph, guards)
        return node

    def measure_arena(self, sizes: SymbolValues) -> int:
        """Return the arena bytes of the segments that precede the first definition."""
        arena_bytes = 0
        for block in self._blocks:
            if isinstance(block, PlannedSession):
                arena_bytes = max(arena_bytes, block.measure_arena(sizes))
            elif block.op.list_defined_dims():
                break
            else:
                for graph in _get_control_op(block).list_subgraphs():
                    if not find_violated_guards(self._subgraphs[graph].input_guards, sizes):
                        arena_bytes = max(arena_bytes, self._subgraphs[graph].measure_arena(sizes))
        return arena_bytes

    def iterate_units(self, activation: _Activation, is_profiled: bool) -> Iterator[ProfileUnit]:
        """Yield the units that compute the outputs in `activation`, for the caller to run."""
        tensors = activation.tensors
        for block in self._blocks:
            if isinstance(block, Node):
                run_node = functools.partial(self._run_control_node, block, activation)
                yield ProfileUnit((block.name,), run_node)
            else:
                block.resize(activation.sizes)
                self._session.planned_bytes = max(self._session.planned_bytes, block.planned_bytes)
                inputs, outputs = block.graph.inputs, block.graph.outputs
                tensors |= {x: self._context.allocate_tensor(x, activation.sizes) for x in outputs}
                block.bind_io([tensors[x] for x in inputs], [tensors[x] for x in outputs])
                try:
                    yield from (
                        block.list_profile_units() if is_profiled else [ProfileUnit((), block.run)]
                    )
                finally:
                    block.detach_io()
            for value in self._dead_values[block]:
                tensors.pop(value, None)

    def run_subgraph(self, inputs: Sequence[Array], sizes: SymbolValues) -> list[Array]:
        """Return the outputs of this graph for `inputs`, with the symbol values `sizes`."""
        self._session.check_guards(self.input_guards, sizes)
        self._session.iteration_count += 1
        if self._session.iteration_count > limits.MAX_ITERATIONS:
            raise UnsupportedError(limits.describe_iteration_limit())
        activation = _Activation(dict(zip(self._graph.inputs, inputs, strict=True)), sizes)
        for unit in self.iterate_units(activation, is_profiled=False):
            unit.run()
        return [activation.tensors[value] for value in self._graph.outputs]

    def _run_control_node(self, node: Node, activation: _Activation) -> None:
        tensors, context = activation.tensors, self._context
        inputs = [tensors[x] if x.data is None else context.get_data(x) for x in node.inputs]
        op = _get_control_op(node)
        with add_error_context(f"node {node.name!r}"):
            if isinstance(op, ControlFlow):
                runner = _SubgraphRunner(node, self._subgraphs, activation.sizes, context)
                results = op.run_subgraphs(runner, inputs)
                definitions = _read_defined_dims(op.defined_dims, results)
            else:
                results = inputs
                definitions = {
                    symbol.name: check_symbol_value(symbol, size, op.description)
                    for symbol, size in zip(
                        list_defined_symbols(op), inputs[0].tolist(), strict=True
                    )
                }
        activation.sizes = {**activation.sizes, **definitions}
        self._session.check_guards(self._guards_after.get(node, ()), activation.sizes)
        input_ids = set(map(id, inputs))
        # An input may be the caller's array, or state that a later node overwrites.
        results = [np.array(x) if id(x) in input_ids else x for x in results]
        for value, result in zip(node.outputs, results, strict=True):
            if value.persistent:
                context.get_data(value)[...] = result
            else:
                tensors[value] = result


class _SubgraphRunner:
    """The `SubgraphRunner` of one execution of the control-flow `node`."""

    def __init__(
        self,
        node: Node,
        interpreters: dict[Graph, _GraphInterpreter],
        sizes: SymbolValues,
        context: SessionContext,
    ) -> None:
        self._node, self._interpreters = node, interpreters
        self._sizes, self._context = sizes, context
        self._defined_dims = set(node.op.list_defined_dims())

    def run_subgraph(self, graph: Graph, inputs: Sequence[Array]) -> list[Array]:
        carried_dims = [
            DefinedDim(index, axis, dim)
            for index, value in enumerate(graph.inputs if self._defined_dims else ())
            for axis, dim in enumerate(value.shape)
            if dim in self._defined_dims
        ]
        sizes = {**self._sizes, **_read_defined_dims(carried_dims, inputs)}
        return self._interpreters[graph].run_subgraph(inputs, sizes)

    def allocate_output(self, output_index: int) -> Array:
        return self._context.allocate_tensor(self._node.outputs[output_index], self._sizes)


def _read_defined_dims(defined_dims: Sequence[DefinedDim], arrays: Sequence[Array]) -> SymbolValues:
    """Return the value of each of `defined_dims` in the shapes of `arrays`."""
    return {
        dim.symbol.name: check_symbol_value(
            dim.symbol, arrays[index].shape[axis], DEFINED_DIM_DESCRIPTION
        )
        for index, axis, dim in defined_dims
        if isinstance(dim, Extent) and dim.symbol
    }


def _get_compiled_control(node: Node) -> CompiledControl | None:
    if isinstance(node.op, ControlFlow):
        return CompiledControl.from_operator(node.op)
    return node.op if isinstance(node.op, CompiledControl) else None


def _get_control_op(node: Node) -> Any:
    return node.op.control_op if isinstance(node.op, CompiledControl) else node.op


def run_node(
    node: Node, inputs: Sequence[Array], sizes: dict[str, int], context: SessionContext
) -> list[Array]:
    """Return the outputs of `node` for `inputs`, and add the symbols that it defines to `sizes`."""
    operands = {
        value: np.require(array, requirements=["C"])
        for value, array in zip(node.inputs, inputs, strict=True)
        if not value.is_constant
    }
    stateless = {x: Value(x.name, x.dtype, x.shape, x.quantization) for x in operands}
    outputs = [Value(x.name, x.dtype, x.shape, x.quantization) for x in node.outputs]
    node = Node(node.name, node.op, [stateless.get(x, x) for x in node.inputs], outputs)
    session = InterpretedSession(Graph([*stateless.values()], outputs, [node]), (), context)
    session.sizes = dict(sizes)
    session.bind_io([*operands.values()], [None] * len(outputs))
    session.run()
    sizes.update(session.get_symbol_values())
    return session.get_data_outputs()
