"""Lowering a node through the lowerings of the standard operators that it is composed of."""

import copy
from collections.abc import Sequence
from typing import Any

from onnx import helper

from lite.ir.value import Value
from lite_converter.frontends.onnx.context import LOWERINGS, OnnxNode
from lite_converter.frontends.onnx.tensors import Item, Tensor, materialize_tensor
from lite_converter.frontends.onnx.validation import validate_node


def lower_as(
    node: OnnxNode,
    op_type: str,
    tensors: Sequence[Tensor | None],
    *,
    opset: int = 13,
    output_count: int = 1,
    **attributes: Any,
) -> list[Tensor]:
    """Return the results of the standard operator `op_type` of `opset` on `tensors`.

    The operator gets `attributes`, and consumes the unread attributes of `node` that it defines.
    """
    delegate = copy.copy(node)
    delegate.op_type, delegate.opset, delegate.tensors = op_type, opset, list(tensors)
    delegate.output_mask = [True] * output_count
    delegate.unread_attributes = node.unread_attributes | {
        name: helper.make_attribute(name, value) for name, value in attributes.items()
    }
    validate_node(delegate)
    results = LOWERINGS[op_type](node.scope.builder, delegate)
    node.unread_attributes = delegate.unread_attributes
    items = [results] if isinstance(results, Item) else results
    return [item for item in items if isinstance(item, Tensor)]


def build_standard_op(
    node: OnnxNode, op_type: str, *tensors: Tensor | None, **attributes: Any
) -> Value:
    """Return the only result of `lower_as`, as a value."""
    return materialize_tensor(node.scope.builder, lower_as(node, op_type, tensors, **attributes)[0])
