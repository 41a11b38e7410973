"""Rewriting an epilogue so that only the last axis has per-channel quantization.

Lanes load the parameters of the last axis from tables. Those of another axis become constant
operands of explicit nodes, which repeat the operations of `lite.ir.quantization` in their order.
"""

import dataclasses
from collections.abc import Sequence

from lite.dtypes import FLOAT32, Array
from lite.ir.operator import Node, Operator
from lite.ir.quantization import Quantization
from lite.ir.value import Value
from lite.ops.elementwise import Add, Multiply, Round, Subtract


def has_outer_quantization(value: Value) -> bool:
    """Return whether `value` is computed, and has a scale for each index of a leading axis."""
    axis = value.quantization.axis if value.quantization else None
    return axis is not None and axis != value.rank - 1 and not value.is_constant


def make_integer_alias(value: Value) -> Value:
    """Return a tensor that is stored like `value`, and whose real values are those integers."""
    return dataclasses.replace(value, quantization=Quantization.from_scale(1.0), data=None)


class QuantizationExpander:
    """Rewrites nodes. `aliases` has the replacement of each value with outer quantization."""

    def __init__(self) -> None:
        self.aliases: dict[Value, Value] = {}
        self.constants: list[Value] = []
        """The new operands."""
        self._nodes: list[Node] = []

    def expand_node(self, node: Node) -> Sequence[Node]:
        """Return the nodes that replace `node`."""
        self._nodes = []
        inputs = [self._dequantize(x) if has_outer_quantization(x) else x for x in node.inputs]
        output = node.output
        real = Value("", FLOAT32, output.shape) if has_outer_quantization(output) else output
        self._nodes.append(Node(node.name, node.op, inputs, [real]))
        if real is not output:
            self._quantize(real, output)
        return self._nodes

    def _dequantize(self, value: Value) -> Value:
        assert value.quantization
        integers = self.aliases.setdefault(value, make_integer_alias(value))
        zero_point = self._add_parameter(value, value.quantization.zero_point)
        centered = self._add_node(Subtract(), integers, zero_point)
        scale = self._add_parameter(value, value.quantization.scale)
        return self._add_node(Multiply(), centered, scale)

    def _quantize(self, real: Value, value: Value) -> None:
        assert value.quantization
        inverse_scale = self._add_parameter(value, value.quantization.inverse_scale)
        rounded = self._add_node(Round(), self._add_node(Multiply(), real, inverse_scale))
        zero_point = self._add_parameter(value, value.quantization.zero_point)
        self.aliases[value] = make_integer_alias(value)
        self._nodes.append(Node("", Add(), [rounded, zero_point], [self.aliases[value]]))

    def _add_parameter(self, value: Value, parameters: Array) -> Value:
        assert value.quantization
        data = value.quantization.reshape_to_axis(parameters.astype(FLOAT32), value.rank)
        self.constants.append(Value.from_array("", data))
        return self.constants[-1]

    def _add_node(self, op: Operator, *inputs: Value) -> Value:
        self._nodes.append(Node("", op, list(inputs), [Value("", FLOAT32, inputs[0].shape)]))
        return self._nodes[-1].output
