"""`Squeeze` without axes, which removes a dynamic axis in the runs where its size is 1.

A tensor has one rank, so the axis is kept and the value is wrapped in `Squeezed`. The wrapper
propagates through operators whose elements do not depend on the presence of that axis. A wrapped
model output loses the axis at run time. Any other consumer requires a size other than 1.
"""

from collections.abc import Sequence

from lite.ir.extent import Extent, get_bounds
from lite.ir.value import Value
from lite_converter.building.builder import Builder
from lite_converter.building.symbolic_shapes import is_known
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.onnx.context import OnnxNode, register_lowering
from lite_converter.frontends.onnx.lowerings import dynamic_axes
from lite_converter.frontends.onnx.lowerings.arithmetic import ELEMENTWISE_OPERATORS
from lite_converter.frontends.onnx.lowerings.layers import BATCHED_GEMM_OPSET
from lite_converter.frontends.onnx.tensors import Squeezed, Tensor

_LAST_AXIS_OPERATORS = ("Softmax", "LogSoftmax", "Hardmax", "LayerNormalization")


@register_lowering("Squeeze")
def _lower_squeeze(b: Builder, node: OnnxNode) -> Tensor:
    """Lower `Squeeze`. Like ONNX Runtime, treat an empty list of axes as an absent one."""
    if dynamic_axes.has_data_axes(node, 1):
        return dynamic_axes.squeeze_data_axes(b, node[0], node[1])
    if axes := node.get_dims(1, "axes", ()):
        return tensor_ops.build_squeeze(b, node[0], axes)
    x = node.tensors[0].value if isinstance(node.tensors[0], Squeezed) else node[0]
    x = b.reshape(x, [dim for dim in x.shape if dim != 1 and not _is_unit_slice(dim)])
    node.scope.squeezed_dims.update(dim for dim in x.shape if isinstance(dim, Extent))
    return x if x.is_static else Squeezed(x)


def _is_unit_slice(dim: int | Extent) -> bool:
    return isinstance(dim, Extent) and get_bounds(dim)[1] == 1


def unwrap_operands(node: OnnxNode) -> bool:
    """Unwrap the `Squeezed` inputs of `node` if legal; return whether to wrap its results."""
    squeezed_values = [x.value for x in node.tensors if isinstance(x, Squeezed)]
    if not squeezed_values:
        return False
    is_result_squeezed = _can_commute_with_squeeze(node, squeezed_values)
    if is_result_squeezed or _is_rank_independent(node):
        node.tensors = [x.value if isinstance(x, Squeezed) else x for x in node.tensors]
    return is_result_squeezed


def _can_commute_with_squeeze(node: OnnxNode, squeezed_values: Sequence[Value]) -> bool:
    """Return whether `node` gives the same elements whichever dynamic axes are absent."""
    shape = squeezed_values[0].shape
    static_rank = next(i for i, dim in enumerate(reversed(shape)) if isinstance(dim, Extent))
    others = [node[i] for i, x in enumerate(node.tensors) if x and not isinstance(x, Squeezed)]
    if any(x.shape != shape for x in squeezed_values) or not all(x.is_static for x in others):
        return False
    if node.op_type == "Gather":
        return not isinstance(node.tensors[0], Squeezed)
    if node.op_type == "Unsqueeze":
        return _get_constant_axes(node) in ([0], [-1])
    if node.op_type == "MatMul":
        return (
            static_rank > 0 and isinstance(node.tensors[0], Squeezed) and _is_single_matrix(others)
        )
    if any(x.rank > static_rank for x in others):
        return False
    if node.op_type in _LAST_AXIS_OPERATORS:
        default_axis = -1 if node.opset >= 13 else 1
        axis = (
            node.unread_attributes["axis"].i if "axis" in node.unread_attributes else default_axis
        )
        return -static_rank <= axis < 0 and not any(node.output_mask[1:])
    return node.op_type in ELEMENTWISE_OPERATORS


def _get_constant_axes(node: OnnxNode) -> list[int] | None:
    """Return the axes in input 1 or the attribute of `node`, or None if they are not constant."""
    if "axes" in node.unread_attributes:
        return list(node.unread_attributes["axes"].ints)
    if (axes := node.get_optional(1)) is None:
        return []
    return axes.get_real_data().ravel().tolist() if is_known(axes) else None


def _is_single_matrix(values: Sequence[Value]) -> bool:
    return [value.rank for value in values] == [2]


def _is_rank_independent(node: OnnxNode) -> bool:
    """Return whether the result of `node` is the same with and without the squeezed axes."""
    if node.op_type == "Reshape" and isinstance(node.tensors[0], Squeezed):
        return is_known(node[1]) and bool(node[1].get_real_data().all())
    if node.op_type == "Gemm" and isinstance(x := node.tensors[0], Squeezed):
        # Gemm reads a vector as a matrix of one row.
        is_transposed = "transA" in node.unread_attributes and node.unread_attributes["transA"].i
        has_static_rows = x.value.rank == 2 and isinstance(x.value.shape[1], int)
        is_only_squeezed_input = not any(isinstance(other, Squeezed) for other in node.tensors[1:])
        is_matrix_product = node.opset < BATCHED_GEMM_OPSET and not is_transposed
        return is_matrix_product and has_static_rows and is_only_squeezed_input
    if node.op_type.startswith("Reduce") and _get_constant_axes(node) == []:
        flags = {name: x.i for name, x in node.unread_attributes.items()}
        return not flags.get("keepdims", 1) and not flags.get("noop_with_empty_axes", 0)
    return node.op_type == "Size"
