"""Lowerings of softmax, reductions, top-k selection and cumulative sums."""

import math

from lite.ir.value import Value
from lite.ops.indexing import TopK
from lite.ops.logic import Compare
from lite.ops.reduction import Softmax
from lite_converter.building.builder import Builder, normalize_axis
from lite_converter.frontends.common import expressions, tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.paddle.context import PaddleNode, register_lowering


def _get_input_and_axis(
    builder: Builder, node: PaddleNode, kinds: str = "iuf"
) -> tuple[Value, int]:
    """Return the input `X`, with a dtype kind in `kinds`, and the normalized attribute `axis`.

    The input becomes a vector if it is a scalar or the attribute `flatten` is set.
    """
    x = builder.expand_to_rank(node.get_input("X", kinds), 1)
    axis = node.get_integer("axis", -1)
    if node.get_bool("flatten", False):
        return builder.reshape(x, (-1,)), 0
    return x, normalize_axis(axis, x.rank)


def _restore_scalar(builder: Builder, node: PaddleNode, result: Value) -> Value:
    """Reshape `result` to a scalar if the input `X` is one, whose `axis` may be 0 or -1."""
    return result if node["X"].rank else builder.reshape(result, ())


@register_lowering("softmax log_softmax")
def _lower_softmax(builder: Builder, node: PaddleNode) -> Value:
    node.ignore_fields("data_format")  # The result depends only on `axis`.
    x, axis = _get_input_and_axis(builder, node, "f")
    result = (
        builder.add_op(Softmax(axis), x)
        if node.kind == "softmax"
        else expressions.build_log_softmax(builder, x, axis)
    )
    return _restore_scalar(builder, node, result)


@register_lowering(
    "reduce_mean reduce_sum reduce_max reduce_min reduce_prod",
    pir="mean sum max min prod",
    inputs="X dim",
)
def _lower_reduce(builder: Builder, node: PaddleNode) -> Value:
    kind, axes = node.kind.removeprefix("reduce_"), node.get_integers("dim axis", (0,))
    x = builder.expand_to_rank(node.get_input("X", "biuf" if kind == "sum" else "iuf"), 1)
    node.ignore_fields("in_dtype")  # Redundant with the dtype of the input.
    is_widened = kind == "sum" and x.real_dtype.name in ("bool", "int32")
    x = builder.cast(x, node.get_dtype("out_dtype dtype", "int64" if is_widened else x.real_dtype))
    reduced_axes = range(x.rank) if node.get_bool("reduce_all", False) or not axes else axes
    result = tensor_ops.build_reduce(
        builder, kind, x, reduced_axes, node.get_bool("keep_dim keepdim", False)
    )
    return _restore_scalar(builder, node, result)


@register_lowering("p_norm")
def _lower_p_norm(builder: Builder, node: PaddleNode) -> Value:
    node.ignore_fields("epsilon")  # Affects only the gradient.
    x = Expression(builder, builder.expand_to_rank(node.get_input("X", "f"), 1))
    order = node.get_float("porder", 2)
    axis = node.get_integer("axis", -1)
    axes = range(x.value.rank) if node.get_bool("asvector", False) else [axis]
    keep_dims = node.get_bool("keepdim", False)
    if math.isinf(order):
        result = tensor_ops.build_reduce(
            builder, "max" if order > 0 else "min", abs(x).value, axes, keep_dims
        )
    elif order == 0:
        is_nonzero = builder.cast(x.apply_op(Compare("!="), 0).value, x.value.real_dtype)
        result = tensor_ops.build_reduce(builder, "sum", is_nonzero, axes, keep_dims)
    else:
        powers = expressions.build_power(
            builder, (x if order == 2 else abs(x)).value, builder.add_constant(order)
        )
        total = tensor_ops.build_reduce(builder, "sum", powers, axes, keep_dims)
        result = expressions.build_power(builder, total, builder.add_constant(1 / order))
    return _restore_scalar(builder, node, result)


@register_lowering("arg_max arg_min", pir="argmax argmin", inputs="X axis")
def _lower_arg_extreme(builder: Builder, node: PaddleNode) -> Value:
    keep_dims = node.get_bool("keepdims", False)
    index = tensor_ops.build_arg_extreme(
        builder, *_get_input_and_axis(builder, node), node.kind.endswith("max"), keep_dims
    )
    if keep_dims and node.get_bool("flatten", False):
        index = builder.reshape(index, (1,) * node["X"].rank)
    return builder.cast(index, node.get_dtype("dtype", "int64"))


@register_lowering("top_k top_k_v2", pir="topk", inputs="X k", outputs="Out Indices")
def _lower_top_k(builder: Builder, node: PaddleNode) -> dict[str, Value]:
    node.ignore_fields("sorted")  # Sorted output is also valid for `sorted=False`.
    x, axis = _get_input_and_axis(builder, node)
    (count,) = node.get_dims("K k", (1,), lengths=[1])
    outputs = builder.add_node(TopK(count, axis, node.get_bool("largest", True)), x).outputs
    values, indices = (_restore_scalar(builder, node, output) for output in outputs)
    return {"Out": values, "Indices": indices}


@register_lowering("cumsum", inputs="X axis")
def _lower_cumsum(builder: Builder, node: PaddleNode) -> Value:
    is_exclusive, is_reversed = node.get_bool("exclusive", False), node.get_bool("reverse", False)
    sums = tensor_ops.build_cumulative_reduce(
        builder, "sum", *_get_input_and_axis(builder, node), is_exclusive, is_reversed
    )
    return sums if node.get_bool("flatten", False) else _restore_scalar(builder, node, sums)
