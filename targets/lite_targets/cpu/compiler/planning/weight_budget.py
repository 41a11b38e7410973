"""The limit on how much faster layouts may enlarge a model's weights."""

from __future__ import annotations

from dataclasses import dataclass

from lite.ir.graph import Graph
from lite.ir.verifier import list_graphs

_MAX_SMALL_MODEL_BYTES = 900_000
_SMALL_MODEL_SPARE_BYTES = 4 << 20


@dataclass
class WeightBudget:
    """The bytes that remain. Earlier layers, which tend to reuse their weights most, come first."""

    spare_bytes: float

    @staticmethod
    def from_graph(graph: Graph, max_growth: float) -> WeightBudget:
        """Allow `max_growth` times the size of the constants of `graph`, unless it is small."""
        values = {value for subgraph in list_graphs(graph) for value in subgraph.list_values()}
        byte_count = sum(value.data.nbytes for value in values if value.data is not None)
        is_small = byte_count <= _MAX_SMALL_MODEL_BYTES
        return WeightBudget(_SMALL_MODEL_SPARE_BYTES if is_small else max_growth * byte_count)
