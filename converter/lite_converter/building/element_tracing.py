"""Tracing the elements of a small tensor back through the nodes that compute it.

A shape vector with one element from data is not a constant, but its other elements are still
known. Unknown elements are value-numbered, so that equal computations define the same symbol.
"""

import functools
from collections.abc import Hashable
from typing import Any

import numpy as np

from lite.dtypes import Array
from lite.ir.extent import Extent
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops.elementwise import Cast, ElementwiseExpression
from lite.ops.logic import Where
from lite.ops.movement import DataMovement, DimVector, Gather
from lite_converter.building.resource_budget import charge_budget
from lite_converter.building.symbolic_shapes import Ratio, fold_element, is_known, map_elements

_MAX_ELEMENTS = 64


class Unknown:
    """An element that depends on data. One instance has one value wherever it appears."""


class ElementTracer:
    """Traces values through `nodes`, a list that may grow, and through those of `parent`."""

    def __init__(self, nodes: list[Node], parent: ElementTracer | None = None) -> None:
        self._nodes, self._indexed_count, self._parent = nodes, 0, parent
        self._producers: dict[Value, Node] = parent._producers if parent else {}
        self._elements: dict[Value, Array] = parent._elements if parent else {}
        self._unknowns: dict[Hashable, Unknown] = parent._unknowns if parent else {}

    def trace_elements(self, value: Value) -> Array:
        """Return the elements of `value`, whose shape must be static, as Python objects.

        An integer or boolean is a `Dim`, a float is a `float` or a `Ratio`, and either may be an
        `Unknown`.
        """
        if value.persistent:
            return _make_unknowns(value)
        self._index_new_nodes()
        pending = [value]
        while pending:
            current = pending.pop()
            if current in self._elements:
                continue
            node = self._producers.get(current)
            if node is None or not _is_traceable(node):
                self._elements[current] = _get_leaf_elements(current)
            elif untraced := [x for x in node.inputs if x not in self._elements]:
                pending += [current, *untraced]
            else:
                charge_budget(1)
                self._elements[current] = np.array(self._evaluate_node(node), object)
        return self._elements[value]

    def _index_new_nodes(self) -> None:
        if self._parent:
            self._parent._index_new_nodes()
        for node in self._nodes[self._indexed_count :]:
            self._producers[node.output] = node
        self._indexed_count = len(self._nodes)

    def _evaluate_node(self, node: Node) -> Any:
        op, arrays = node.op, [self._elements[value] for value in node.inputs]
        if isinstance(op, DimVector):
            return op.values
        if isinstance(op, Gather):
            return op.compute(arrays[0], node.inputs[1].get_real_data())
        if isinstance(op, DataMovement):
            return op.compute(*arrays)
        return map_elements(functools.partial(self._evaluate_element, node), *arrays)

    def _evaluate_element(self, node: Node, *operands: Any) -> Any:
        """Apply the elementwise `node` to one element of each input."""
        op, dtypes = node.op, tuple(value.dtype for value in node.inputs)
        if isinstance(op, Where) and isinstance(operands[0], int):
            return operands[1 if operands[0] else 2]
        if isinstance(op, Cast) and op.dtype.kind == "i" and np.can_cast(dtypes[0], op.dtype):
            return operands[0]
        if all(isinstance(x, int | float) for x in operands):
            arrays = (np.array(x).astype(dtype) for x, dtype in zip(operands, dtypes, strict=True))
            with np.errstate(all="ignore"):
                return _convert_to_objects(np.asarray(op.compute(*arrays))).item()
        if not any(isinstance(x, Unknown) for x in operands):
            result = fold_element(node, operands)
            if isinstance(result, Ratio) and not isinstance(result.numerator, Extent):
                return float(node.output.dtype.type(result.numerator / result.denominator))
            if result is not None:
                return result
        return self._unknowns.setdefault((repr(op), dtypes, operands), Unknown())


def _is_traceable(node: Node) -> bool:
    """Return whether the elements of the output of `node` follow from those of its inputs."""
    op = node.op
    is_supported = isinstance(op, DataMovement | DimVector | ElementwiseExpression) or (
        isinstance(op, Gather) and is_known(node.inputs[1])
    )
    return (
        is_supported
        and (isinstance(op, DimVector) or not op.list_extents())
        and all(map(_is_small_plain_tensor, (*node.inputs, node.output)))
    )


def _is_small_plain_tensor(value: Value) -> bool:
    size = value.size
    is_small = value.is_static and isinstance(size, int) and size <= _MAX_ELEMENTS
    return is_small and not (value.quantization or value.persistent)


def _get_leaf_elements(value: Value) -> Array:
    if value.data is None:
        return _make_unknowns(value)
    return _convert_to_objects(value.get_real_data())


def _convert_to_objects(array: Array) -> Array:
    return (array.astype(np.uint8) if array.dtype.kind == "b" else array).astype(object)


def _make_unknowns(value: Value) -> Array:
    return map_elements(lambda _: Unknown(), np.empty(value.evaluate_shape({}), object))
