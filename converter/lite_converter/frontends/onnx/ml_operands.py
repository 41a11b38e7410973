"""Registering the operators of `ai.onnx.ml`, and reading their inputs and attributes."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import defs

from lite.dtypes import Array
from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.value import Value
from lite_converter.building.builder import Builder, check_length
from lite_converter.frontends.onnx.context import (
    Lowering,
    LoweringResult,
    OnnxNode,
    register_lowering,
)
from lite_converter.frontends.onnx.validation import check_attribute_types

ML_DOMAIN = "ai.onnx.ml"


@functools.cache
def _get_attribute_types(op_type: str) -> dict[str, int]:
    """Return the type of each attribute in any version of `op_type`."""
    return {
        name: int(attribute.type)  # type: ignore[call-overload]
        for schema in defs.get_all_schemas_with_history()
        if (schema.domain, schema.name) == (ML_DOMAIN, op_type)
        for name, attribute in schema.attributes.items()
    }


def register_ml_lowering(op_type: str) -> Callable[[Lowering], Lowering]:
    """Return a decorator that registers the lowering of `op_type`, preceded by validation."""

    def register_validated(lowering: Lowering) -> Lowering:
        def lower_node(b: Builder, node: OnnxNode) -> LoweringResult:
            check_attribute_types(node, _get_attribute_types(op_type))
            for name, attribute in node.unread_attributes.items():
                if name.endswith("_strings") and attribute.strings:
                    raise UnsupportedError(f"{name} is not supported: tensors must be numeric")
            return lowering(b, node)

        register_lowering(f"{ML_DOMAIN}.{op_type}")(lower_node)
        return lowering

    return register_validated


def read_vector(node: OnnxNode, name: str, dtype: Any, length: int | None = None) -> Array:
    """Return the list or tensor attribute `name`, or else `name_as_tensor`, or an empty vector.

    It must have `length` elements, unless that is None.
    """
    alternatives = [node.get_attribute(key, ()) for key in (name, f"{name}_as_tensor")]
    with np.errstate(all="ignore"):
        vector = np.ravel(max(alternatives, key=np.size)).astype(dtype)
    if length is not None:
        check_length(name, vector, length)
    return vector


def read_matrix(node: OnnxNode, name: str, row_count: int) -> Array:
    """Return the float attribute `name` as a non-empty matrix of `row_count` rows."""
    vector = read_vector(node, name, np.float32)
    if not 0 < row_count <= vector.size or vector.size % row_count:
        raise MalformedModelError(
            f"{name} must have a positive multiple of {row_count} values, got {vector.size}"
        )
    return vector.reshape(row_count, -1)


def read_rows(b: Builder, node: OnnxNode, dtype: Any = np.float32) -> Value:
    """Return input 0, one sample or a batch of them, as a matrix of `dtype`."""
    if node[0].rank not in (1, 2):
        raise MalformedModelError(f"the input must have 1 or 2 axes, got {node[0]}")
    return b.cast(b.expand_to_rank(node[0], 2), dtype)
