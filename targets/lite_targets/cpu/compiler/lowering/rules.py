"""The registry of operators that have native code, and the support checks that they share."""

from collections.abc import Callable

from lite.dtypes import FLOAT32
from lite.ir.extent import Extent, get_bounds
from lite.ir.operator import Node
from lite.ir.value import Value
from lite_targets.codegen.rules import RuleRegistry
from lite_targets.cpu.compiler.lowering.context import Lowering

RULES: RuleRegistry[Callable[[Lowering, list[Node]], None]] = RuleRegistry()
"""A rule adds the stages for a fusion group: a node and the elementwise nodes fused after it."""

register_native_rule = RULES.register
get_rule = RULES.get_rule


def get_unsupported_reason(node: Node) -> str | None:
    """Return the reason why `node` has to run in NumPy, or None if it has native code."""
    if not RULES.has_rule(node):
        return f"{node.op.op_name} has no native kernel"
    if _has_empty_outputs(node):
        return None
    return RULES.get_rule(node).get_unsupported_reason(node)


def lower_group(lowering: Lowering, group: list[Node]) -> None:
    """Add the stages of the fusion `group`. One whose results are always empty needs none."""
    if _has_empty_outputs(group[-1]):
        for value in group[-1].outputs:
            lowering.buffers.views[value] = lowering.buffers.get_destination_view(value)
    else:
        get_rule(group[0]).lower(lowering, group)


def _has_empty_outputs(node: Node) -> bool:
    """Return whether no output of `node` can have an element, so that it needs no code."""
    return all(any(get_bounds(dim)[1] <= 0 for dim in value.shape) for value in node.outputs)


def list_variable_values(node: Node) -> list[Value]:
    """Return the inputs and outputs of `node` that are not constants."""
    return [value for value in (*node.inputs, *node.outputs) if not value.is_constant]


def is_real(value: Value) -> bool:
    """Return whether kernels can read and write `value` as float32."""
    if value.quantization is None:
        return value.dtype == FLOAT32
    return value.dtype.itemsize == 1 and value.quantization.axis in (None, value.rank - 1)


def check_real_values(node: Node) -> str | None:
    """Reject `node` if kernels cannot access one of its tensors as float32."""
    for value in list_variable_values(node):
        if not is_real(value):
            quantization = f" with {value.quantization}" if value.quantization else ""
            return f"native code does not compute with {value.dtype}{quantization}"
    return None


def check_static_channels(node: Node) -> str | None:
    """Reject `node` if the last dimension of its first input is dynamic."""
    is_dynamic = any(isinstance(dim, Extent) for dim in node.inputs[0].shape[-1:])
    return "the last axis has no fixed size" if is_dynamic else None
