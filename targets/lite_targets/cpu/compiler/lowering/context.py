"""The state that lowering rules share: stages, buffer assignment, epilogues and layout copies."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from lite.dtypes import FLOAT32
from lite.ir.extent import Shape
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops.elementwise import Convert
from lite_targets.cpu.compiler.codegen.epilogue import Epilogue
from lite_targets.cpu.compiler.codegen.lookup_tables import insert_lookup_tables
from lite_targets.cpu.compiler.isa import Isa
from lite_targets.cpu.compiler.kernels.pointwise import make_elementwise_stage
from lite_targets.cpu.compiler.kernels.stage import Stage
from lite_targets.cpu.compiler.planning.buffer_assignment import BufferAssignment, LayoutRequirement
from lite_targets.cpu.compiler.planning.instructions import Instruction
from lite_targets.cpu.compiler.planning.views import Buffer, View
from lite_targets.cpu.compiler.planning.weight_budget import WeightBudget


class Lowering:
    """The lowering of `graph` for `isa`, whose rules append to `items`.

    `io_views` has the view of each input, and of each output that must be written to a given one.
    """

    def __init__(
        self,
        graph: Graph,
        isa: Isa,
        io_views: Mapping[Value, View],
        items: list[Stage | Instruction],
        weight_budget: WeightBudget,
    ) -> None:
        self.isa, self.items, self.weight_budget = isa, items, weight_budget
        self.buffers = BufferAssignment(graph, isa, io_views)
        self.producers, self.sole_consumers = graph.find_producers(), graph.find_sole_consumers()
        self._graph_outputs = io_views.keys() & graph.outputs
        self.packed_weights: dict[Hashable, Any] = {}
        """The weights that rules have packed, and that other nodes may share."""
        self.pending_node_names: list[str] = []
        """The names of the nodes that are not attributed to a stage yet."""

    def add_stage(self, stage: Stage, is_named: bool = True) -> None:
        """Append `stage`. If `is_named`, the pending nodes are attributed to it in profiles."""
        if stage.destination.is_empty:
            return
        if is_named:
            stage.nodes = self.pending_node_names
            self.pending_node_names = []
        self.items.append(stage)

    def build_epilogue(self, seed: Value | None, nodes: Sequence[Node]) -> Epilogue:
        """Return the epilogue that applies `nodes` to `seed`, and assign its destination view."""
        result = nodes[-1].output if nodes else seed
        assert result
        internal_values = {seed, *(node.output for node in nodes)}
        operands = {
            value: self.buffers.get_source_view(value).broadcast_to(result.shape)
            for node in nodes
            for value in node.inputs
            if value not in internal_values
        }
        self.buffers.views[result] = destination = self.buffers.get_destination_view(result)
        return Epilogue(seed, insert_lookup_tables(nodes, self.isa), operands, result, destination)

    def build_kernel_epilogue(self, group: Sequence[Node]) -> Epilogue:
        """Return the epilogue of the fusion `group` after its anchor, with image-shaped views."""
        epilogue = self.build_epilogue(group[0].output, group[1:])
        return epilogue.replace_views([view.expand_to_image() for view in epilogue.views])

    def add_copy(
        self, value: Value, source: View, target: Value, destination: View, is_named: bool = True
    ) -> None:
        """Add a stage that copies `value` from `source` to `destination`, encoded as `target`."""
        if destination.is_empty:
            return
        source_value = dataclasses.replace(value, shape=destination.shape, data=None)
        if source.dtype == FLOAT32:
            source_value.dtype, source_value.quantization = FLOAT32, None
        result = dataclasses.replace(target, shape=destination.shape, data=None)
        nodes = (
            []
            if source_value.has_same_encoding(result)
            else [Node("", Convert(), [source_value], [result])]
        )
        operands = {source_value: source.broadcast_to(destination.shape)}
        epilogue = Epilogue(
            None,
            insert_lookup_tables(nodes, self.isa),
            operands,
            result if nodes else source_value,
            destination,
        )
        self.add_stage(make_elementwise_stage(epilogue), is_named)

    def require_layout(self, value: Value, requirement: LayoutRequirement | None = None) -> View:
        """Return a view of `value` that satisfies `requirement`, adding a copy if necessary."""
        requirement = requirement or LayoutRequirement(self.buffers.get_storage_dtype(value))
        view = self.buffers.get_source_view(value)
        if requirement.is_satisfied_by(view):
            return view
        destination = self.buffers.get_destination_view(value)
        if not requirement.is_satisfied_by(destination):
            destination = Buffer(requirement.dtype, value.shape, requirement.halo).make_view()
        target = Value("", FLOAT32, ()) if requirement.dtype == FLOAT32 else value
        self.add_copy(value, view, target, destination, is_named=False)
        if target.has_same_encoding(value):
            self.buffers.views[value] = destination
        return destination

    def reshape_view(self, value: Value, view: View, shape: Shape) -> View:
        """Return `view` of `value` with `shape`, adding a copy if its strides require one."""
        if (reshaped := view.try_reshape(shape)) is not None:
            return reshaped
        dense = Buffer(view.dtype, view.shape).make_view()
        target = Value("", FLOAT32, ()) if view.dtype == FLOAT32 else value
        self.add_copy(value, view, target, dense, is_named=False)
        return self.reshape_view(value, dense, shape)

    def bind_view(self, value: Value, source_value: Value, view: View) -> None:
        """Define `value` as the elements of `source_value` at `view`.

        `value` aliases `view`, unless it is a graph output, has another encoding, or comes from a
        constant; then the elements are copied to its destination view.
        """
        if (
            value in self._graph_outputs
            or not value.has_same_encoding(source_value)
            or source_value.is_constant
        ):
            destination = self.buffers.get_destination_view(value)
            if not destination.has_same_elements(view):
                self.add_copy(source_value, view, value, destination)
            view = destination
        self.buffers.views[value] = view
