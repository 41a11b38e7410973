"""The operators of `ai.onnx.ml` that preprocess numeric features."""

import math

import numpy as np

from lite.dtypes import FLOAT32, INT32, INT64, Array
from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.extent import minimum
from lite.ir.value import Value
from lite.ops import elementwise as e
from lite.ops.logic import Bitwise, Compare, Where
from lite.ops.movement import Concat, Gather
from lite_converter.building.builder import Builder, check_length
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.onnx.context import OnnxNode
from lite_converter.frontends.onnx.ml_operands import read_rows, read_vector, register_ml_lowering


def _add_feature_constant(x: Expression, name: str, values: Array) -> Value:
    """Return `values`, the attribute `name`: one value, or one for each feature of `x`."""
    if not values.size:
        raise MalformedModelError(f"the attribute {name} is missing")
    return x.b.add_constant(values[0] if values.size == 1 else values, x.value.real_dtype)


@register_ml_lowering("Scaler")
def _lower_scaler(b: Builder, node: OnnxNode) -> Value:
    x = Expression(b, node[0] if node[0].real_dtype.kind == "f" else b.cast(node[0], FLOAT32))
    offset, scale = (
        _add_feature_constant(x, name, read_vector(node, name, FLOAT32))
        for name in ("offset", "scale")
    )
    return b.cast(((x - offset) * scale).value, FLOAT32)


@register_ml_lowering("Normalizer")
def _lower_normalizer(b: Builder, node: OnnxNode) -> Value:
    x, kind = Expression(b, read_rows(b, node)), node.get_choice("norm", "MAX", "L1", "L2")
    if kind == "L2":
        norm = (x * x).reduce_axes("sum", [1]).apply_op(e.Sqrt())
    else:
        norm = x.reduce_axes("max", [1]) if kind == "MAX" else abs(x).reduce_axes("sum", [1])
    divisor = norm.apply_op(Compare("=="), 0).apply_op(Where(), norm.make_operand(1), norm)
    return b.reshape((x / divisor).value, node[0].shape)


@register_ml_lowering("Binarizer")
def _lower_binarizer(b: Builder, node: OnnxNode) -> Value:
    x = Expression(b, node[0] if node[0].real_dtype.kind == "f" else b.cast(node[0], FLOAT32))
    is_above = x.apply_op(Compare(">"), node.get_attribute("threshold", 0.0))
    return b.cast(is_above.value, node[0].real_dtype)


@register_ml_lowering("Imputer")
def _lower_imputer(b: Builder, node: OnnxNode) -> Value:
    x = node.get_expression(0)
    options = {
        kind: (
            node.get_attribute(f"replaced_value_{kind}", 0),
            read_vector(node, f"imputed_value_{kind}s", dtype),
        )
        for kind, dtype in (("float", FLOAT32), ("int64", INT64))
    }
    kind = "float" if x.value.real_dtype.kind == "f" else "int64"
    missing, imputed = options[kind]
    is_missing = (
        x.apply_op(Compare("!="), x) if math.isnan(missing) else x.apply_op(Compare("=="), missing)
    )
    replacement = _add_feature_constant(x, f"imputed_value_{kind}s", imputed)
    return is_missing.apply_op(Where(), replacement, x).value


@register_ml_lowering("ArrayFeatureExtractor")
def _lower_feature_extractor(b: Builder, node: OnnxNode) -> Value:
    selected = b.add_op(Gather(-1, wraps=False), node[0], b.reshape(node[1], (node[1].size,)))
    return b.expand_to_rank(selected, 2)


@register_ml_lowering("FeatureVectorizer")
def _lower_feature_vectorizer(b: Builder, node: OnnxNode) -> Value:
    widths, parts = node.get_attribute("inputdimensions"), []
    check_length("inputdimensions", widths, len(node.tensors))
    for x, width in zip(node.list_inputs(), widths, strict=True):
        rows = tensor_ops.flatten_to_matrix(b, b.expand_to_rank(b.cast(x, FLOAT32), 2), 1)
        kept = tensor_ops.slice_axis(b, rows, 1, 0, minimum(rows.shape[1], width))
        parts.append(tensor_ops.build_pad(b, kept, (0, 0), (0, width - kept.shape[1])))
    return b.add_op(Concat(1), *parts)


def _match_keys(b: Builder, x: Value, keys: Array) -> Expression:
    """Return whether each element of `x` equals each of `keys`, along a new last axis."""
    column = Expression(b, tensor_ops.build_unsqueeze(b, x, [-1]))
    is_equal = column.apply_op(Compare("=="), b.add_constant(keys))
    if not np.isnan(keys).any():
        return is_equal
    is_nan = column.apply_op(Compare("!="), column)
    return is_equal.apply_op(
        Bitwise("or"), is_nan.apply_op(Bitwise("and"), b.add_constant(np.isnan(keys)))
    )


@register_ml_lowering("OneHotEncoder")
def _lower_one_hot_encoder(b: Builder, node: OnnxNode) -> Value:
    categories = read_vector(node, "cats_int64s", INT64)
    _check_keys("cats_int64s", categories)
    encoded = b.cast(_match_keys(b, b.cast(node[0], INT64), categories).value, FLOAT32)
    if node.get_attribute("zeros", 1):
        return encoded
    # An unknown category is an error, which the gather reports as an index that is out of range.
    is_unknown = b.cast((1.0 - Expression(b, encoded).reduce_axes("sum", [-1])).value, INT32)
    return b.add_op(
        e.Multiply(), encoded, b.add_op(Gather(), b.add_constant([1], FLOAT32), is_unknown)
    )


def _check_keys(name: str, keys: Array) -> None:
    if not 0 < len(keys) == len(np.unique(keys)):
        raise UnsupportedError(f"{name} must be unique and not empty, got {keys}")


def _read_table(node: OnnxNode, prefix: str) -> Array:
    """Return the numeric attribute whose name starts with `prefix`, in its own element type."""
    tables = [
        np.ravel(node.get_attribute(f"{prefix}_tensor", ())),
        read_vector(node, f"{prefix}_int64s", INT64),
        read_vector(node, f"{prefix}_floats", FLOAT32),
    ]
    return max(tables, key=len)


@register_ml_lowering("LabelEncoder")
def _lower_label_encoder(b: Builder, node: OnnxNode) -> Value:
    keys, values = _read_table(node, "keys"), _read_table(node, "values")
    _check_keys("the keys", keys)
    check_length("the values", values, len(keys))
    node.get_attribute("default_string", "")
    defaults = [node.get_attribute("default_int64", -1), node.get_attribute("default_float", -0.0)]
    default = np.ravel(node.get_attribute("default_tensor", defaults[values.dtype.kind == "f"]))
    check_length("default_tensor", default, 1)
    table = b.add_op(
        Concat(0), b.cast(b.add_constant(default), values.dtype), b.add_constant(values)
    )
    matches = Expression(b, b.cast(_match_keys(b, node[0], keys).value, INT32))
    numbered = matches * b.add_constant(np.arange(1, len(keys) + 1), INT32)
    return b.add_op(
        Gather(), table, tensor_ops.build_reduce(b, "sum", numbered.value, [-1], keep=False)
    )
