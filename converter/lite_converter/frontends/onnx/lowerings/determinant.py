"""ONNX's `Det`, as an unrolled Gaussian elimination with partial pivoting."""

from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.extent import product
from lite.ir.value import Value
from lite.ops.logic import Compare, Where
from lite_converter.building.builder import Builder
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.onnx.context import OnnxNode, register_lowering


@register_lowering("Det")
def _lower_determinant(b: Builder, node: OnnxNode) -> Value:
    if node[0].rank < 2:
        raise MalformedModelError(f"the input must have at least 2 axes, got {node[0]}")
    *batch_shape, _, size = node[0].shape
    if not isinstance(size, int):
        raise UnsupportedError(f"the matrices must have a static size, got {node[0]}")
    matrices = b.reshape(node[0], (product(batch_shape), size, size))
    one = node.get_expression(0).make_operand(1)
    determinants = Expression(b, tensor_ops.build_expand(b, one, (matrices.shape[0], 1, 1)))
    for _ in range(size - 1):
        pivots, matrices = _eliminate_first_column(b, matrices)
        determinants *= pivots
    return b.reshape((determinants * matrices if size else determinants).value, batch_shape)


def _eliminate_first_column(b: Builder, matrices: Value) -> tuple[Expression, Value]:
    """Return pivots and smaller matrices, whose determinants multiply to those of `matrices`."""
    first_column = Expression(b, tensor_ops.slice_axis(b, matrices, 2, 0, 1))
    index = tensor_ops.build_arg_extreme(b, abs(first_column).value, 1, largest=True, keep=True)
    rows = tensor_ops.build_axis_indices(b, matrices.shape, 1)
    is_pivot = Expression(b, rows).apply_op(Compare("=="), index)
    zero, one = first_column.make_operand(0), first_column.make_operand(1)
    pivot_row = is_pivot.apply_op(Where(), matrices, zero).reduce_axes("sum", [1]).value
    swapped = is_pivot.apply_op(Where(), tensor_ops.slice_axis(b, matrices, 1, 0, 1), matrices)
    _, other_rows = tensor_ops.build_split(b, swapped.value, 1, [1, -1])
    (pivot, pivot_tail), (column, remainder) = (
        [Expression(b, part) for part in tensor_ops.build_split(b, x, 2, [1, -1])]
        for x in (pivot_row, other_rows)
    )
    divisor = pivot.apply_op(Compare("=="), 0).apply_op(Where(), one, pivot)
    is_unswapped = Expression(b, index).apply_op(Compare("=="), 0)
    reduced = remainder - column / divisor * pivot_tail
    return is_unswapped.apply_op(Where(), pivot, -pivot), reduced.value
