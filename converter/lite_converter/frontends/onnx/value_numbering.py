"""Recognizing ONNX nodes that repeat an earlier computation.

Tracing exporters emit a mask's `NonZero` again for each use. One result also has one symbol for its
size, so the tensors that it indexes need no broadcast.
"""

from collections.abc import Hashable

import onnx

from lite.ir.value import Value
from lite_converter.frontends.onnx.context import OnnxNode
from lite_converter.frontends.onnx.tensors import Item

_MAX_CONSTANT_ELEMENTS = 64
_RANDOM_OPERATOR_PREFIXES = ("Bernoulli", "Dropout", "Multinomial", "Random")


def get_computation_key(node: OnnxNode) -> Hashable | None:
    """Return a key that standard nodes with equal results share, or None if `node` has none."""
    attributes = node.unread_attributes
    # A subgraph captures tensors that are not inputs.
    has_subgraph = any(x.type == onnx.AttributeProto.GRAPH for x in attributes.values())
    if has_subgraph or not node.tensors or node.op_type.startswith(_RANDOM_OPERATOR_PREFIXES):
        return None
    return (
        node.op_type,
        node.opset,
        tuple(node.output_mask),
        frozenset((name, x.SerializeToString()) for name, x in attributes.items()),
        tuple(_get_item_key(node.get_item(index)) for index in range(len(node.tensors))),
    )


def _get_item_key(item: Item | None) -> Hashable:
    """Return the contents of `item` if it is a small plain constant, or else its identity."""
    if isinstance(item, Value) and item.is_constant and not item.quantization:
        assert item.data is not None
        if (data := item.data).size <= _MAX_CONSTANT_ELEMENTS:
            contents = tuple(data.flat) if data.dtype == object else data.tobytes()
            return item.dtype, item.shape, contents
    return type(item).__name__, item
