"""ONNX's `Attention` as the matrix products that the cpu target fuses. Its function body is not."""

import math

import numpy as np
import onnx

from lite.dtypes import FLOAT32
from lite.ir.extent import Dim, Shape, maximum
from lite.ir.value import Value
from lite.ops.logic import Compare, Where
from lite.ops.movement import Broadcast, Concat
from lite.ops.reduction import Softmax
from lite_converter.building.builder import Builder
from lite_converter.frontends.common import attention, tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.onnx.context import OnnxNode, UseFunctionBody, register_lowering
from lite_converter.frontends.onnx.contrib_signatures import (
    divide_static_dim,
    read_positive_attribute,
)

_FUSED_ATTRIBUTE_VALUES = {
    "softcap": 0.0,
    "softmax_precision": onnx.TensorProto.FLOAT,
    "left_window_size": -1,
    "right_window_size": -1,
}


@register_lowering("Attention")
def _lower_attention(b: Builder, node: OnnxNode) -> list[Value]:
    if not _is_fusible(node):
        raise UseFunctionBody
    node.get_attribute("qk_matmul_output_mode", 0)
    if node[0].rank == 3:
        counts = [read_positive_attribute(node, f"{x}_num_heads") for x in ("q", "kv")]
        query, key, value = (attention.split_heads(b, node[i], counts[i > 0]) for i in range(3))
    else:
        query, key, value = node[0], node[1], node[2]
        for name in ("q_num_heads", "kv_num_heads"):
            node.get_attribute(name, 0)
    divide_static_dim(query.shape[1], int(key.shape[1]), "the number of query heads")
    past_count: Dim = 0
    if past_key := node.get_optional(4):
        past_count = past_key.shape[2]
        key, value = b.add_op(Concat(2), past_key, key), b.add_op(Concat(2), node[5], value)
    scale = node.get_attribute("scale", 1 / math.sqrt(int(query.shape[3])))
    scores = attention.build_scores(b, query, key, scale)
    if mask := node.get_optional(3):
        scores += _build_bias(b, mask, scores.value.shape, is_padded=node.opset >= 24)
    if node.get_attribute("is_causal", 0):
        rows, columns = (
            Expression(b, tensor_ops.build_axis_indices(b, scores.value.shape[2:], axis))
            for axis in (0, 1)
        )
        is_visible = columns.apply_op(Compare("<="), rows + b.add_dim_vector([past_count]))
        scores += _convert_to_bias(b, is_visible.value)
    weights = scores.apply_op(Softmax())
    if mask:  # A query whose keys are all masked gives zeros.
        is_nan = weights.apply_op(Compare("!="), weights)
        weights = is_nan.apply_op(Where(), weights.make_operand(0), weights)
    result = attention.multiply_heads(b, weights.value, value)
    return [attention.merge_heads(b, result) if node[0].rank == 3 else result, key, value]


def _is_fusible(node: OnnxNode) -> bool:
    """Return whether `node` has float32 heads of static sizes, and no option that is not fused."""
    heads, mask = [node[index] for index in range(3)], node.get_optional(3)
    past = [x for index in (4, 5) if (x := node.get_optional(index))]
    sizes = [
        dim for x in (*heads, *past) for dim in (x.shape[1::2] if x.rank == 4 else x.shape[2:])
    ]
    return (
        all(node.get_attribute(name, x) == x for name, x in _FUSED_ATTRIBUTE_VALUES.items())
        and not (node.get_optional(6) or any(node.output_mask[3:]))
        and {x.rank for x in heads} in ({3}, {4})
        and [x.rank for x in past] in ([], [4, 4])
        and all(x.dtype == FLOAT32 for x in (*heads, *past))
        and all(isinstance(dim, int) and dim > 0 for dim in sizes)
        and (mask is None or (1 <= mask.rank <= 4 and mask.dtype in (FLOAT32, np.dtype(bool))))
    )


def _convert_to_bias(b: Builder, is_visible: Value) -> Value:
    return b.add_op(Where(), is_visible, *(b.add_constant(x, FLOAT32) for x in (0, -np.inf)))


def _build_bias(b: Builder, mask: Value, score_shape: Shape, is_padded: bool) -> Value:
    """Return `mask` as a term whose sizes are 1 or those of `score_shape`.

    If `is_padded`, the keys beyond its last axis are masked.
    """
    bias = b.expand_to_rank(mask if mask.dtype == FLOAT32 else _convert_to_bias(b, mask), 4)
    if is_padded:
        after = (0, 0, 0, maximum(score_shape[3] - bias.shape[3], 0))
        bias = tensor_ops.build_pad(b, bias, (0, 0, 0, 0), after, value=-np.inf)
    shape = tuple(1 if dim == 1 else x for dim, x in zip(bias.shape, score_shape, strict=True))
    return bias if shape == bias.shape else b.add_op(Broadcast(shape, True), bias)
