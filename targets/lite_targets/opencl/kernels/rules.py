"""The registry of operators that have an OpenCL kernel, and the support checks that they share."""

from collections.abc import Callable

from lite.dtypes import FLOAT16, FLOAT32
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops.movement import Gather
from lite.ops.weight_only import WeightOnlyLayer
from lite_targets.codegen.rules import RuleRegistry
from lite_targets.opencl.kernel import KernelBuilder
from lite_targets.opencl.source import C_TYPES
from lite_targets.opencl.tiling import DeviceProperties
from lite_targets.opencl.watchdog import get_timeout_reason

_MAX_PADDING = 2**24

RULES: RuleRegistry[Callable[[KernelBuilder], None]] = RuleRegistry()
"""A rule emits the body of the kernel for a fusion group."""


def get_unsupported_reason(node: Node, device: DeviceProperties) -> str | None:
    """Return the reason why `device` cannot run `node`, or None if it can."""
    if not RULES.has_rule(node):
        return f"{node.op.op_name} has no OpenCL kernel"
    if any(value.size == 0 for value in (*node.inputs, *node.outputs)):
        return "a tensor is empty"
    if len(node.inputs) == 1 and node.inputs[0].is_constant and node.inputs[0].quantization:
        return "it reads only a quantized constant, which the converter would have folded"
    max_inputs = device.max_argument_count - 2  # The constants and the output are arguments too.
    if len(node.inputs) > max_inputs:
        return f"it has {len(node.inputs)} inputs; a kernel takes at most {max_inputs}"
    if any(isinstance(pad, int) and pad > _MAX_PADDING for pad in getattr(node.op, "pads", ())):
        return f"its padding exceeds {_MAX_PADDING:,}, the limit for 32-bit coordinates"
    if reason := get_timeout_reason(node, device):
        return reason
    # These operators repack every input but the first into constants of their own format.
    has_packed_inputs = isinstance(node.op, Gather | WeightOnlyLayer)
    for value in (*node.inputs[: 1 if has_packed_inputs else None], *node.outputs):
        if not _is_supported_type(value):
            quantization = f" with {value.quantization}" if value.quantization else ""
            return f"OpenCL kernels do not support {value.dtype}{quantization}"
    return RULES.get_rule(node).get_unsupported_reason(node)


def _is_supported_type(value: Value) -> bool:
    """Return whether kernels can load and store the dtype and quantization of `value`."""
    if value.quantization is None:
        return value.dtype in C_TYPES and value.dtype != FLOAT16
    has_supported_axis = value.quantization.axis in (None, value.rank - 1)
    return value.is_constant or (value.dtype.itemsize <= 2 and has_supported_axis)


def check_variable_input(node: Node) -> str | None:
    """Reject `node` if its first input is a constant."""
    return "its input is a constant" if node.inputs[0].is_constant else None


def check_real_output(node: Node) -> str | None:
    """Reject `node` unless its output is float32 or quantized."""
    dtype = node.output.real_dtype
    return None if dtype == FLOAT32 else f"the OpenCL kernel requires float32, got {dtype}"
