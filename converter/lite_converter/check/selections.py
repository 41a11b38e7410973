"""Nodes whose results change discontinuously with their operands, or do not follow from them."""

from collections.abc import Mapping

import numpy as np

from lite.dtypes import Array
from lite.ir.control_flow import ControlFlow
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops.box_selection import SelectBoxes
from lite.ops.elementwise import Cast, Convert
from lite.ops.indexing import TopK
from lite.ops.movement import Reshape
from lite.ops.nms import NonMaxSuppression
from lite.ops.random import Threefry
from lite_converter.check.segments import Segment

_MAX_RELATIVE_TIE_GAP = 1e-5
_MIN_RANDOM_SAMPLE_SIZE = 256
_MAX_STANDARD_ERRORS = 8


def is_selection(node: Node) -> bool:
    """Return whether `node` ranks elements, so that one near tie can move all later results."""
    if isinstance(node.op, ControlFlow):
        return any(is_selection(x) for graph in node.op.list_subgraphs() for x in graph.nodes)
    return isinstance(node.op, TopK | NonMaxSuppression | SelectBoxes)


def is_decision(node: Node) -> bool:
    """Return whether `node` rounds, compares or ranks real values."""
    has_real_input = any(x.real_dtype.kind == "f" for x in node.inputs)
    has_discrete_output = any(x.real_dtype.kind != "f" for x in node.outputs)
    return has_real_input and (has_discrete_output or node.op.is_rounding or is_selection(node))


def is_random(node: Node) -> bool:
    """Return whether `node` draws random numbers, which differ from the framework's."""
    if isinstance(node.op, ControlFlow):
        return any(is_random(x) for graph in node.op.list_subgraphs() for x in graph.nodes)
    return isinstance(node.op, Threefry)


def find_final_top_k(segment: Segment) -> Node | None:
    """Return the top-k node whose indices are the result of `segment`, or None."""
    value = segment.result
    for node in reversed(segment.nodes):
        if node.output is value and isinstance(node.op, Cast | Convert | Reshape):
            value = node.inputs[0]
        elif isinstance(node.op, TopK) and node.outputs[1] is value:
            return node
    return None


def is_valid_top_k(node: Node, arrays: Mapping[Value, Array], expected: Array) -> bool:
    """Return whether the indices `expected` differ from those of `node` only among near ties.

    They must be distinct, and select the same values in the same order.
    """
    assert isinstance(node.op, TopK)
    x, axis = node.inputs[0].dequantize(arrays[node.inputs[0]]), node.op.axis
    actual = arrays[node.outputs[1]]
    indices = expected.astype(np.int64).reshape(actual.shape)
    is_in_range = ((indices >= 0) & (indices < x.shape[axis])).all()
    if not (is_in_range and np.diff(np.sort(indices, axis), axis=axis).all()):
        return False
    first, second = (np.take_along_axis(x, order, axis) for order in (indices, actual))
    return np.allclose(first, second, _MAX_RELATIVE_TIE_GAP if x.dtype.kind == "f" else 0, atol=0)


def describe_distribution_mismatch(actual: Array, expected: Array) -> str | None:
    """Return how the mean or the spread of two large random tensors differs, or None."""
    if actual.size < _MIN_RANDOM_SAMPLE_SIZE:
        return None
    samples = [x.astype(np.float64) for x in (expected, actual)]
    deviations = [np.abs(x - x.mean()) for x in samples]
    for name, (first, second) in (("mean", samples), ("mean deviation", deviations)):
        standard_error = np.sqrt((first.var() + second.var()) / first.size)
        rounding_error = 1e-3 * abs(samples[0].mean())
        if (
            abs(first.mean() - second.mean())
            > _MAX_STANDARD_ERRORS * standard_error + rounding_error
        ):
            return (
                f"the {name} of its random values differs "
                f"(expected {first.mean():.6g}, got {second.mean():.6g})"
            )
    return None
