"""Rewriting a graph so that the nodes that `precision` selects compute in float16.

An overflow gives an infinity, which sums and products keep non-finite. Before an operator that
could make it finite again it is replaced by NaN, unless range analysis rules it out. So it reaches
a `CheckedWidening`, the only way back to float32, which fails the run.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

from lite.dtypes import FLOAT16
from lite.ir.graph import Graph
from lite.ir.math import Math
from lite.ir.operator import Node, Operator
from lite.ir.value import Value
from lite.ops.elementwise import Cast, Clip, Elementwise
from lite.ops.linear import Conv, Dense, Linear
from lite.ops.reduction import AveragePool, Reduce
from lite_targets.codegen.range_analysis import MAX_FLOAT16_BOUND, compute_node_bound
from lite_targets.cpu.compiler.planning.merged_nodes import MergedNode
from lite_targets.cpu.compiler.planning.precision import (
    SATURATING_OPS,
    is_float32_layer,
    select_float16_nodes,
)


class Float16Conv(Conv):
    """A convolution that rounds its parameters to float16, and accumulates in float16."""


class Float16Dense(Dense):
    """A dense layer that rounds its parameters to float16, and accumulates in float16."""


@dataclass(frozen=True)
class InfinityToNan(Elementwise):
    """Replaces infinities by NaN, in one instruction."""

    takes_float16 = True

    def evaluate_expression(self, m: Math, x: Any) -> Any:
        return x.call_intrinsic("fmuladd", 0.0, x)


@dataclass(frozen=True)
class CheckedWidening(Operator):
    """Converts float16 to float32, and fails the run if an element is not finite."""

    producer_name: str


def convert_to_float16(graph: Graph) -> Graph:
    """Return `graph` with float16 nodes. Its inputs, outputs and state are the same values."""
    converter, selected = _GraphConverter(), select_float16_nodes(graph)
    for node in graph.nodes:
        (converter.add_float16_node if node in selected else converter.add_float32_node)(node)
    return dataclasses.replace(graph, nodes=converter.nodes)


class _GraphConverter:
    """Collects the new `nodes`. A value of the source graph may have a float16 counterpart."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._counterparts: dict[Value, Value] = {}
        self._pending_widenings: dict[Value, Node] = {}
        self._bounds: dict[Value, float] = {}
        self._possibly_infinite: set[Value] = set()

    def add_float32_node(self, node: Node) -> None:
        widenings = [self._pending_widenings.pop(x, None) for x in node.inputs]
        self.nodes += [*filter(None, widenings), node]
        if is_float32_layer(node):
            self._bounds[node.output] = compute_node_bound(node, self._bounds)

    def add_float16_node(self, node: Node) -> None:
        op, like = node.op, dataclasses.replace(node.output, dtype=FLOAT16)
        if isinstance(op, Linear):
            result = self._add_layer(node, like)
        elif isinstance(op, AveragePool | Reduce):
            source = self._narrow_value(node.inputs[0])
            mean = self._add_node(node.name, op, [source], node.output)
            result = self._add_node(None, Cast(FLOAT16), [mean], like)
        else:
            result = self._add_node(node.name, op, [*map(self._narrow_value, node.inputs)], like)
        self._counterparts[node.output] = result
        self._bounds[node.output] = self._bounds[result]
        widening = _make_node(None, CheckedWidening(node.name), [result], node.output)
        self._pending_widenings[node.output] = widening

    def _add_layer(self, node: Node, like: Value) -> Value:
        """Add the layer `node` with a separate clip, since the sum before it can overflow."""
        op, (x, *parameters) = node.op, node.inputs
        assert isinstance(op, Linear)
        attributes = op.replace(low=-math.inf, high=math.inf).get_attributes()
        layer = (Float16Conv if isinstance(op, Conv) else Float16Dense)(**attributes)
        total = self._add_node(node.name, layer, [self._narrow_value(x), *parameters], like)
        clip = Clip(op.low, op.high)
        return total if clip == Clip() else self._add_node(None, clip, [total], like)

    def _narrow_value(self, value: Value) -> Value:
        """Return the counterpart of `value`, adding a conversion if it has none."""
        if value.is_constant:
            return Value.from_array(value.name, value.get_real_data().astype(FLOAT16))
        if value not in self._counterparts:
            like = dataclasses.replace(value, dtype=FLOAT16)
            self._counterparts[value] = self._add_node(None, Cast(FLOAT16), [value], like)
        return self._counterparts[value]

    def _add_node(self, name: str | None, op: Operator, inputs: list[Value], like: Value) -> Value:
        """Add a node of `op` on `inputs`, and return its result, which is a copy of `like`."""
        if isinstance(op, SATURATING_OPS):
            inputs = [*map(self._replace_infinities, inputs)]
        node = _make_node(name, op, inputs, result := dataclasses.replace(like))
        self.nodes.append(node)
        bound = self._bounds[result] = compute_node_bound(node, self._bounds)
        can_overflow = bound > MAX_FLOAT16_BOUND and not isinstance(op, SATURATING_OPS)
        if can_overflow or self._possibly_infinite.intersection(inputs):
            self._possibly_infinite.add(result)
        return result

    def _replace_infinities(self, value: Value) -> Value:
        if value not in self._possibly_infinite:
            return value
        result = dataclasses.replace(value)
        self.nodes.append(_make_node(None, InfinityToNan(), [value], result))
        self._bounds[result] = self._bounds[value]
        return result


def _make_node(name: str | None, op: Operator, inputs: list[Value], result: Value) -> Node:
    """Return a node that profiles attribute to the model's node `name`, or else to none."""
    return MergedNode(name or "", op, inputs, [result], () if name is None else (name,))
