"""Lowering user-defined operators, which are registered under an ONNX domain and type."""

import functools

from lite.ir.attributes import instantiate_operator
from lite.ir.operator import Operator
from lite.ir.registry import OPERATORS
from lite.ir.value import Value
from lite_converter.building.builder import Builder
from lite_converter.frontends.onnx.context import LOWERINGS, Lowering, OnnxNode


def is_custom_operator(qualified_type: str) -> bool:
    """Return whether `qualified_type` names an operator that is registered outside `lite`."""
    return qualified_type in OPERATORS and not OPERATORS[qualified_type].__module__.startswith(
        "lite."
    )


def find_lowering(qualified_type: str) -> Lowering | None:
    """Return the lowering of `qualified_type`, preferring a user-defined operator, or None."""
    return (
        functools.partial(_lower_custom_operator, OPERATORS[qualified_type])
        if is_custom_operator(qualified_type)
        else LOWERINGS.get(qualified_type)
    )


def _lower_custom_operator(
    operator_class: type[Operator], b: Builder, node: OnnxNode
) -> list[Value]:
    attributes = {name: node.get_attribute(name) for name in list(node.unread_attributes)}
    return b.add_node(instantiate_operator(operator_class, attributes), *node.list_inputs()).outputs
