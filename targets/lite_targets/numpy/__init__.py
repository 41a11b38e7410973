"""The portable target, which runs each operator's NumPy reference implementation."""

import numpy as np

from lite.ir.graph import Graph
from lite.runtime.executable import Executable
from lite.target import Target


class NumpyTarget(Target):
    """Interprets a graph node by node, with its tensors in the arena."""

    name = "numpy"

    def describe(self) -> str:
        return f"NumPy {np.__version__}"

    def compile(self, graph: Graph) -> Executable:
        return Executable.from_graph(graph)
