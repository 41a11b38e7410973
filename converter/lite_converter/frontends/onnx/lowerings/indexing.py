"""ONNX's operators that generate indices, or gather and scatter by them."""

import numpy as np

from lite.dtypes import BOOL, INT64
from lite.errors import MalformedModelError
from lite.ir.value import Value
from lite.ops.elementwise import Divide
from lite.ops.functions import Remainder
from lite.ops.indexing import GatherNd, Scatter
from lite.ops.logic import Compare, Where
from lite.ops.movement import Gather, invert_permutation
from lite_converter.building.builder import Builder
from lite_converter.building.symbolic_shapes import is_known
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.onnx.context import OnnxNode, register_lowering
from lite_converter.frontends.onnx.tensors import get_compute_type, get_element_type


@register_lowering("Gather")
def _lower_gather(b: Builder, node: OnnxNode) -> Value:
    x, indices, axis = node[0], node[1], node.get_axis(0)
    if is_known(indices) and indices.size == 1 and not x.is_constant:
        selected = tensor_ops.select_index(b, x, axis, indices.get_real_data().item())
        return b.reshape(selected, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))
    return b.add_op(Gather(axis), x, indices)


def _build_element_indices(b: Builder, indices: Value, axis: int) -> list[Value]:
    """Return one index tensor per axis: `indices` for `axis`, and the identity for the others."""
    axes = range(indices.rank)
    return [
        indices if a == axis else tensor_ops.build_axis_indices(b, indices.shape, a) for a in axes
    ]


@register_lowering("GatherElements")
def _lower_gather_elements(b: Builder, node: OnnxNode) -> Value:
    return b.add_op(GatherNd(), node[0], *_build_element_indices(b, node[1], node.get_axis(0)))


@register_lowering("GatherND")
def _lower_gather_nd(b: Builder, node: OnnxNode) -> Value:
    shape = node[1].shape[:-1]
    if not 0 <= (batch_rank := node.get_attribute("batch_dims", 0)) <= len(shape):
        raise MalformedModelError(f"batch_dims must be in [0, {len(shape)}], got {batch_rank}")
    batch = [tensor_ops.build_axis_indices(b, shape, axis) for axis in range(batch_rank)]
    return b.add_op(GatherNd(), node[0], *batch, *tensor_ops.split_coordinates(b, node[1]))


@register_lowering("Scatter", "ScatterElements", "ScatterND")
def _lower_scatter(b: Builder, node: OnnxNode) -> Value:
    reduction = node.get_choice("reduction", "none", "add", "mul", "max", "min", "mean")
    if node.op_type == "ScatterND":
        indices = tensor_ops.split_coordinates(b, node[1])
    else:
        indices = _build_element_indices(b, node[1], node.get_axis(0))
    if reduction == "mean":
        return _build_scatter_mean(b, node[0], node[2], indices)
    return b.add_op(Scatter(reduction), node[0], node[2], *indices)


def _build_scatter_mean(b: Builder, x: Value, updates: Value, indices: list[Value]) -> Value:
    """Return the mean of each element of `x` and its updates, rounded down if it is an integer.

    Each term is divided before the sum, which therefore cannot overflow.
    """
    if x.dtype == BOOL:
        raise MalformedModelError("reduction='mean' requires numeric data, got bool")
    dtype = np.dtype(f"{x.real_dtype.kind}8")

    def build_sum(initial: Value, terms: Value) -> Expression:
        return Expression(b, b.add_op(Scatter("add"), initial, terms, *indices))

    ones = [tensor_ops.build_expand(b, b.add_constant(1, dtype), v.shape) for v in (x, updates)]
    counts = build_sum(*ones)
    terms = [b.cast(x, dtype), b.cast(updates, dtype)]
    divisors = [counts.value, b.add_op(GatherNd(), counts.value, *indices)]
    mean = build_sum(*(b.add_op(Divide(), *pair) for pair in zip(terms, divisors, strict=True)))
    if dtype.kind != "f":
        rest = build_sum(
            *(b.add_op(Remainder(floored=False), *x) for x in zip(terms, divisors, strict=True))
        )
        mean += (rest - rest.apply_op(Remainder(floored=True), counts)) / counts
    return b.cast(mean.value, x.real_dtype)


@register_lowering("TensorScatter")
def _lower_tensor_scatter(b: Builder, node: OnnxNode) -> Value:
    cache, update, starts, axis = node[0], node[1], node.get_optional(2), node.get_axis(-2)
    if update.rank != cache.rank:
        raise MalformedModelError(f"the update {update} must have the rank of the cache {cache}")
    leading_shape = update.shape[: axis + 1]
    *outer_indices, indices = (
        tensor_ops.build_axis_indices(b, leading_shape, index) for index in range(axis + 1)
    )
    if starts is not None:
        indices = (Expression(b, indices) + b.reshape(starts, (-1, *[1] * axis))).value
    if node.get_choice("mode", "linear", "circular") == "circular":
        indices = b.add_op(Remainder(), indices, b.add_dim_vector([cache.shape[axis]]))
    return b.add_op(Scatter(), cache, update, *outer_indices, indices)


@register_lowering("ReverseSequence")
def _lower_reverse_sequence(b: Builder, node: OnnxNode) -> Value:
    axes = (node.get_attribute("batch_axis", 1), node.get_attribute("time_axis", 0))
    order = (*axes, *range(2, node[0].rank))
    x, lengths = b.transpose(node[0], order), Expression(b, b.reshape(node[1], (-1, 1)))
    batch_indices, time_indices = (
        tensor_ops.build_axis_indices(b, x.shape[:2], axis) for axis in (0, 1)
    )
    is_within = lengths.apply_op(Compare(">"), time_indices)
    source_indices = b.add_op(
        Where(), is_within.value, (lengths - 1 - time_indices).value, time_indices
    )
    return b.transpose(
        b.add_op(GatherNd(), x, batch_indices, source_indices), invert_permutation(order)
    )


def _build_diagonal_offsets(b: Builder, x: Value) -> Expression:
    """Return the column index minus the row index for the last two axes of `x`."""
    rows, columns = (tensor_ops.build_axis_indices(b, x.shape[-2:], axis) for axis in (0, 1))
    return Expression(b, columns) - rows


@register_lowering("Trilu")
def _lower_trilu(b: Builder, node: OnnxNode) -> Value:
    offset, relation = node.get_optional(1), ">=" if node.get_attribute("upper", 1) else "<="
    mask = _build_diagonal_offsets(b, node[0]).apply_op(
        Compare(relation), b.reshape(offset, ()) if offset else 0
    )
    return b.add_op(Where(), mask.value, node[0], node.get_expression(0).make_operand(0))


@register_lowering("EyeLike")
def _lower_eye_like(b: Builder, node: OnnxNode) -> Value:
    type_code = node.get_attribute("dtype", 0)
    dtype = get_compute_type(get_element_type(type_code)) if type_code else node[0].real_dtype
    return b.cast(
        _build_diagonal_offsets(b, node[0])
        .apply_op(Compare("=="), node.get_attribute("k", 0))
        .value,
        dtype,
    )


@register_lowering("OneHot")
def _lower_one_hot(b: Builder, node: OnnxNode) -> Value:
    indices, depth = Expression(b, b.cast(node[0], INT64)), b.reshape(b.cast(node[1], INT64), ())
    wrapped_indices = indices.value
    if node.opset >= 11:
        is_negative = indices.apply_op(Compare("<"), 0).value
        wrapped_indices = b.add_op(Where(), is_negative, (indices + depth).value, wrapped_indices)
    off, on = (tensor_ops.select_index(b, node[2], 0, index) for index in (0, 1))
    return tensor_ops.build_one_hot(
        b,
        wrapped_indices,
        b.read_dims(depth, "the depth")[0],
        node.get_attribute("axis", -1),
        on,
        off,
    )
