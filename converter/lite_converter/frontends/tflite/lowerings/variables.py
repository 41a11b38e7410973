"""Lowerings of the resource variable operators."""

from collections.abc import Sequence

from lite.dtypes import INT32
from lite.ir.value import Value
from lite_converter.building.builder import Builder
from lite_converter.frontends.tflite.context import TfliteNode, register_lowering
from lite_converter.frontends.tflite.reinterpretation import copy_stored_values


@register_lowering("CALL_ONCE")
def _lower_call_once(builder: Builder, node: TfliteNode) -> Sequence[Value]:
    """Evaluate the initialization subgraph at conversion time, for the initial values."""
    with node.scope.state.capture_initial_values():
        return node.scope.inline_subgraph(builder, node.get_option("InitSubgraphIndex"), [], 0)


@register_lowering("VAR_HANDLE")
def _lower_var_handle(builder: Builder, node: TfliteNode) -> Value:
    """Lower VAR_HANDLE to a constant that identifies the variable."""
    name = node.get_option("Container") or b"", node.get_option("SharedName") or b""
    return builder.add_constant(node.scope.state.get_handle(name), INT32)


@register_lowering("READ_VARIABLE")
def _lower_read_variable(builder: Builder, node: TfliteNode) -> Value:
    declared = node.results[0]
    return copy_stored_values(
        builder, node.scope.state.read_variable(node.get_scalar_dim(0), declared), declared
    )


@register_lowering("ASSIGN_VARIABLE")
def _lower_assign_variable(builder: Builder, node: TfliteNode) -> Sequence[Value]:
    node.scope.state.write_variable(node.get_scalar_dim(0), node[1])
    return []
