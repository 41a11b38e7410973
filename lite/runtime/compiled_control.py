"""The delegate for a control-flow node whose subgraphs have been partitioned."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from lite.ir.control_flow import ControlFlow
from lite.ir.extent import Dim
from lite.ir.graph import Graph
from lite.ir.meta import Guard
from lite.ir.operator import Node
from lite.ir.registry import operator
from lite.ir.verifier import collect_guards
from lite.steps import DELEGATES, Delegate


class SubgraphGuard(NamedTuple):
    """The fields of a `Guard`, with the index of the subgraph that it belongs to."""

    subgraph_index: int
    expression: Dim
    is_equality: bool
    message: str


@operator("compiled_control", registry=DELEGATES)
class CompiledControl(Delegate):
    """A control-flow operator, stored as the only node of `wrapper` so that a file can hold it.

    Delegates have no shape rules, so the guards of the subgraphs are collected beforehand.
    """

    wrapper: Graph
    guards: tuple[SubgraphGuard, ...] = ()

    @staticmethod
    def from_operator(op: ControlFlow) -> CompiledControl:
        """Wrap `op`, whose subgraphs have not been partitioned yet."""
        guards = tuple(
            SubgraphGuard(index, *guard)
            for index, graph in enumerate(op.list_subgraphs())
            for guard in collect_guards(graph)
        )
        return CompiledControl(_wrap_operator(op), guards)

    @property
    def control_op(self) -> Any:
        """The wrapped `ControlFlow` operator."""
        return self.wrapper.nodes[0].op

    def map_subgraphs(self, rewrite: Callable[[Graph], Graph]) -> CompiledControl:
        """Return a copy in which `rewrite` has been applied to each subgraph."""
        return self.replace(wrapper=_wrap_operator(self.control_op.map_subgraphs(rewrite)))

    def list_defined_dims(self) -> list[Dim]:
        return self.control_op.list_defined_dims()

    def get_guards(self, subgraph_index: int) -> list[Guard]:
        """Return the guards of the subgraph with `subgraph_index`."""
        return [Guard(*x[1:]) for x in self.guards if x.subgraph_index == subgraph_index]


def _wrap_operator(op: ControlFlow) -> Graph:
    return Graph([], [], [Node("", op, [], [])])
