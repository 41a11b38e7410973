"""ONNX's reductions, index searches, softmaxes and cumulative reductions."""

from collections.abc import Callable, Sequence

from lite.dtypes import BOOL, UINT8
from lite.ir.extent import product
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops import elementwise as e
from lite.ops.indexing import ArgExtreme
from lite.ops.logic import Compare
from lite.ops.reduction import Reduce, Softmax
from lite_converter.building.builder import Builder, normalize_axis
from lite_converter.frontends.common import expressions, searching, tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.onnx.context import OnnxNode, register_lowering
from lite_converter.frontends.onnx.lowerings.dynamic_axes import lower_with_axes

_REDUCTION_KINDS = {f"Reduce{kind.title()}": kind for kind in ("mean", "sum", "max", "min", "prod")}
_COMPOSITE_REDUCTIONS: dict[str, Callable[[Expression, Sequence[int]], Expression]] = {
    "ReduceL1": lambda x, axes: abs(x).reduce_axes("sum", axes),
    "ReduceL2": lambda x, axes: (x * x).reduce_axes("sum", axes).apply_op(e.Sqrt()),
    "ReduceLogSum": lambda x, axes: x.reduce_axes("sum", axes).apply_op(e.Log()),
    "ReduceLogSumExp": expressions.build_log_sum_exp,
    "ReduceSumSquare": lambda x, axes: (x * x).reduce_axes("sum", axes),
}


@register_lowering(*_REDUCTION_KINDS, *_COMPOSITE_REDUCTIONS)
def _lower_reduce(b: Builder, node: OnnxNode) -> Value:
    x, keep = node[0], node.get_attribute("keepdims", 1)
    default_axes = () if node.get_attribute("noop_with_empty_axes", 0) else range(x.rank)
    is_integer = x.real_dtype.kind != "f"
    if is_integer and node.op_type.startswith(("ReduceL2", "ReduceLog")):
        operand = Expression(b, b.cast(x, float))
    else:
        operand = Expression(b, b.cast(x, UINT8) if x.dtype == BOOL else x)

    def lower_for_axes(requested_axes: Sequence[int] | None) -> Value:
        axes = requested_axes or default_axes
        if node.op_type in _REDUCTION_KINDS:
            result = operand.reduce_axes(_REDUCTION_KINDS[node.op_type], axes)
        else:
            result = _COMPOSITE_REDUCTIONS[node.op_type](operand, axes)
        value = b.cast(result.value, x.real_dtype)
        return value if keep else tensor_ops.build_squeeze(b, value, axes)

    return lower_with_axes(b, node, x.rank, lower_for_axes)


@register_lowering("Log")
def _lower_log(b: Builder, node: OnnxNode) -> Value:
    """Lower `Log`, rewriting `log(sum(exp(x)))` to its numerically stable form."""
    match b.nodes[-2:]:
        case [Node(op=e.Exp()) as exp_node, Node(op=Reduce("sum", axes)) as sum_node] if (
            sum_node.inputs == exp_node.outputs and sum_node.output is node[0]
        ):
            return expressions.build_log_sum_exp(Expression(b, exp_node.inputs[0]), axes).value
    return b.add_op(e.Log(), node[0])


@register_lowering("ArgMax", "ArgMin")
def _lower_arg_extreme(b: Builder, node: OnnxNode) -> Value:
    x, axis, selects_last = node[0], node.get_axis(0), node.get_attribute("select_last_index", 0)
    searched = tensor_ops.build_flip(b, x, axis) if selects_last else x
    is_max, keep = node.op_type == "ArgMax", node.get_attribute("keepdims", 1)
    index = tensor_ops.build_arg_extreme(b, searched, axis, is_max, keep)
    last_index = b.reshape(b.add_dim_vector([x.shape[axis] - 1]), ())
    return b.add_op(e.Subtract(), last_index, index) if selects_last else index


@register_lowering("TopK")
def _lower_top_k(b: Builder, node: OnnxNode) -> list[Value]:
    count = b.add_constant(node.get_attribute("k")) if node.opset < 10 else node[1]
    node.get_attribute("sorted", 1)  # A sorted result is also valid for sorted=0.
    largest = bool(node.get_attribute("largest", 1))
    return searching.build_top_k(b, node[0], count, node.get_axis(-1), largest)


def _build_hardmax(b: Builder, x: Value, axis: int) -> Value:
    indices = tensor_ops.build_axis_indices(b, x.shape, axis)
    return b.cast(b.add_op(Compare("=="), indices, b.add_op(ArgExtreme(axis), x)), x.real_dtype)


_SOFTMAX_VARIANTS: dict[str, Callable[[Builder, Value, int], Value]] = {
    "Hardmax": _build_hardmax,
    "LogSoftmax": expressions.build_log_softmax,
    "Softmax": lambda b, x, axis: b.add_op(Softmax(axis), x),
}


@register_lowering(*_SOFTMAX_VARIANTS)
def _lower_softmax(b: Builder, node: OnnxNode) -> Value:
    """Lower a softmax variant. Before opset 13 it spans every axis from `axis` to the last."""
    x, axis = node[0], node.get_axis(-1 if node.opset >= 13 else 1)
    rows = x if node.opset >= 13 else b.reshape(x, (*x.shape[:axis], product(x.shape[axis:])))
    return b.reshape(_SOFTMAX_VARIANTS[node.op_type](b, rows, axis), x.shape)


@register_lowering("CumSum", "CumProd")
def _lower_cumulative_reduce(b: Builder, node: OnnxNode) -> Value:
    rank, kind = node[0].rank, node.op_type.removeprefix("Cum").lower()
    is_reversed, is_exclusive = node.get_attribute("reverse", 0), node.get_attribute("exclusive", 0)

    def lower_for_axes(axes: Sequence[int] | None) -> Value:
        (requested_axis,) = axes or ()
        axis = normalize_axis(requested_axis, rank)
        return tensor_ops.build_cumulative_reduce(b, kind, node[0], axis, is_exclusive, is_reversed)

    return lower_with_axes(b, node, rank, lower_for_axes)
