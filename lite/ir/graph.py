"""`Graph`: nodes in topological order, with the model's inputs and outputs."""

from collections import defaultdict
from dataclasses import dataclass, field

from lite.ir.operator import Node
from lite.ir.value import Value


@dataclass(eq=False)
class Graph:
    """Nodes in topological order, and free-form `metadata` such as labels."""

    inputs: list[Value]
    outputs: list[Value]
    nodes: list[Node]
    metadata: dict[str, str] = field(default_factory=dict)

    def list_values(self) -> list[Value]:
        """Return each value once, in order of first use."""
        operands = [value for node in self.nodes for value in (*node.inputs, *node.outputs)]
        return list(dict.fromkeys([*self.inputs, *operands, *self.outputs]))

    def find_producers(self) -> dict[Value, Node]:
        """Return the node that computes each value."""
        return {value: node for node in self.nodes for value in node.outputs}

    def find_consumers(self) -> defaultdict[Value, list[Node]]:
        """Return the distinct nodes that read each value, in execution order."""
        consumers: defaultdict[Value, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for value in dict.fromkeys(node.inputs):
                consumers[value].append(node)
        return consumers

    def find_sole_consumers(self) -> dict[Value, Node]:
        """Return the consumer of each value that has exactly one and is not a graph output."""
        outputs = set(self.outputs)
        return {
            value: consumers[0]
            for value, consumers in self.find_consumers().items()
            if len(consumers) == 1 and value not in outputs
        }
