"""`Variant`: the immutable contents of an executable, which a `.litex` file stores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from lite.ir.graph import Graph
from lite.ir.meta import Guard
from lite.ir.scopes import find_data_outputs
from lite.ir.spec import TensorSpec, make_specs
from lite.ir.value import Value
from lite.placement import Placement
from lite.runtime.compiled_control import CompiledControl
from lite.runtime.context import SessionContext
from lite.runtime.lod_plan import LodPlan
from lite.runtime.session import Session
from lite.steps import Delegate


class CompiledPart(Protocol):
    """The methods of `Delegate` by which the loader selects a variant."""

    def obstacle(self) -> str | None: ...

    def fitness(self) -> int: ...


class SessionFactory(CompiledPart, Protocol):
    """A record with the code of a whole model, with its control flow and state."""

    def create_session(self, variant: Variant, context: SessionContext) -> Session:
        """Return a session of `variant`."""


class ModelDelegate(Delegate):
    """The only node of a graph that one call runs. Its inputs end with the state tensors."""

    def get_session_factory(self) -> SessionFactory:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Variant:
    """A model for one target and machine, with what a run would otherwise derive from `graph`.

    The fields are in the order in which a file decodes them on demand. A `session_factory` needs
    none after `state_values`, so its first run imports neither this module nor the graph's.
    """

    compiled_parts: tuple[CompiledPart, ...]
    target: str
    graph_inputs: tuple[TensorSpec, ...]
    """The graph's inputs: the parameters, followed by the offsets of their LoDs."""
    parameters: tuple[TensorSpec, ...]
    results: tuple[TensorSpec, ...]
    metadata: dict[str, str]
    session_factory: SessionFactory | None
    data_output_indices: tuple[int, ...]
    """The outputs whose shapes depend on data."""
    state_values: tuple[Value, ...]
    placement: tuple[Placement, ...]
    guards: tuple[Guard, ...]
    graph: Graph

    @staticmethod
    def from_graph(
        target: str, graph: Graph, placement: Sequence[Placement], guards: Sequence[Guard]
    ) -> Variant:
        """`graph` is the model with the partitions of `target` replaced by delegates."""
        graph_inputs = make_specs(graph.inputs, graph.metadata, "inputs")
        results = make_specs(graph.outputs, graph.metadata, "outputs")
        first_op = graph.nodes[0].op
        factory = first_op.get_session_factory() if isinstance(first_op, ModelDelegate) else None
        return Variant(
            compiled_parts=(factory,) if factory else tuple(_list_delegates(graph)),
            target=target,
            graph_inputs=graph_inputs,
            parameters=LodPlan.from_specs(graph_inputs, results, graph.metadata).parameters,
            results=results,
            metadata=graph.metadata,
            session_factory=factory,
            data_output_indices=tuple(find_data_outputs(graph)),
            state_values=tuple(value for value in graph.list_values() if value.persistent),
            placement=tuple(placement),
            guards=tuple(guards),
            graph=graph,
        )


def _list_delegates(graph: Graph) -> list[Any]:
    """Return the compiled partitions of `graph` and of its subgraphs."""
    delegates = []
    for node in graph.nodes:
        if isinstance(node.op, CompiledControl):
            for subgraph in node.op.control_op.list_subgraphs():
                delegates += _list_delegates(subgraph)
        elif isinstance(node.op, Delegate):
            delegates.append(node.op)
    return delegates
