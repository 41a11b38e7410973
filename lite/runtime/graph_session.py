"""`GraphSession`: the base of the sessions that run a graph's nodes from Python."""

from collections.abc import Sequence

from lite.ir.extent import SymbolValues
from lite.ir.graph import Graph
from lite.ir.guards import check_guards
from lite.ir.meta import Guard
from lite.ir.squeeze import squeeze_output_shape
from lite.runtime.context import SessionContext
from lite.runtime.session import Session


class GraphSession(Session):
    def __init__(self, graph: Graph, guards: Sequence[Guard], context: SessionContext) -> None:
        """`guards` are the conditions on the dimensions of the inputs of `graph`."""
        super().__init__(context)
        self.graph, self.guards = graph, guards

    def check_guards(self, guards: Sequence[Guard], sizes: SymbolValues) -> None:
        """Raise `InputError` if `sizes` violate one of `guards`."""
        check_guards(self.context.get_model_inputs(), guards, sizes)

    def squeeze_shape(self, output_index: int, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the shape that the caller sees of the output `output_index`, which has `shape`."""
        return squeeze_output_shape(self.graph.outputs[output_index], shape, self.graph.metadata)
