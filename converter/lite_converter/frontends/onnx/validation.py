"""Checking a node's operands and attributes before it is lowered, which lowerings rely on.

Counts and types come from ONNX's schemas. Exporters mix up opsets, so an attribute or an element
type is accepted if any version of the operator has it. Schemas state ranks only in prose, so those
are listed here.
"""

import functools
from collections import defaultdict
from collections.abc import Container, Mapping
from typing import Any

import onnx
from onnx import AttributeProto, defs, helper

from lite.dtypes import INT32
from lite.errors import MalformedModelError
from lite.ir.value import Value
from lite.limits import MAX_RANK
from lite_converter.building.builder import check_length
from lite_converter.frontends.onnx.context import OnnxNode
from lite_converter.frontends.onnx.functions import STANDARD_DOMAINS
from lite_converter.frontends.onnx.sequences import TensorSequence
from lite_converter.frontends.onnx.tensors import (
    Accumulators,
    QuantizedTensor,
    SubByteTensor,
    Tensor,
    describe_item,
)

_SCALAR = "scalar"
"""One element, in any rank: exporters write both `[]` and `[1]`."""


def _make_rank_range(min_rank: int) -> range:
    return range(min_rank, MAX_RANK + 1)


_ANY, _VECTOR, _MATRIX, _IMAGE = _make_rank_range(0), range(1, 2), range(2, 3), _make_rank_range(3)
_SCALAR_OR_VECTOR, _RANK_3, _RANK_4 = range(2), range(3, 4), range(4, 5)
_RANKS: dict[str, tuple[range | str, ...]] = {
    name: ranks
    for names, ranks in {
        "AveragePool LpPool MaxPool MaxUnpool": (_IMAGE,),
        "GroupNormalization InstanceNormalization": (_make_rank_range(2),),
        "Clip": (_ANY, _SCALAR, _SCALAR),
        "Conv ConvInteger ConvTranspose GridSample": (_IMAGE, _IMAGE),
        "CumProd CumSum TopK": (_make_rank_range(1), _SCALAR),
        "DFT": (_make_rank_range(2), _SCALAR, _SCALAR),
        "DepthToSpace SpaceToDepth": (_RANK_4,),
        "EyeLike": (_MATRIX,),
        "GRU LSTM RNN": (_RANK_3, _RANK_3, _RANK_3, _MATRIX, _VECTOR, _RANK_3, _RANK_3, _MATRIX),
        "GatherElements GatherND Gemm MatMul MatMulInteger": (
            _make_rank_range(1),
            _make_rank_range(1),
        ),
        "If": (_SCALAR,),
        "LRN": (_make_rank_range(2),),
        "Loop": (_SCALAR, _SCALAR),
        "OneHot": (_ANY, _SCALAR, _VECTOR),
        "QLinearConv": (
            _IMAGE,
            _SCALAR,
            _SCALAR,
            _IMAGE,
            _SCALAR_OR_VECTOR,
            _SCALAR_OR_VECTOR,
            _SCALAR,
            _SCALAR,
            _VECTOR,
        ),
        "QLinearMatMul": (_make_rank_range(1), _ANY, _ANY, _make_rank_range(1)),
        "Range": (_SCALAR, _SCALAR, _SCALAR),
        "ReverseSequence": (_make_rank_range(2), _VECTOR),
        "SequenceAt SequenceErase": (_ANY, _SCALAR),
        "SequenceInsert": (_ANY, _ANY, _SCALAR),
        "SplitToSequence": (_make_rank_range(1), _SCALAR_OR_VECTOR),
        "STFT": (range(2, 4), _SCALAR, _VECTOR, _SCALAR),
        "Scatter ScatterElements ScatterND": (_make_rank_range(1), _make_rank_range(1)),
        "Trilu": (_make_rank_range(2), _SCALAR),
    }.items()
    for name in names.split()
}
_POSITIVE_ATTRIBUTES = {
    "blocksize", "dilations", "group", "kernel_shape", "num_groups", "p", "size", "strides",
}  # fmt: skip
# The number of values per spatial axis.
_SPATIAL_ATTRIBUTES = {
    "dilations": 1,
    "kernel_shape": 1,
    "output_padding": 1,
    "pads": 2,
    "strides": 1,
}


def validate_node(node: OnnxNode, domain: str = "") -> None:
    """Raise `MalformedModelError` if `node`, of `domain`, violates its operator's schema."""
    if "." in node.op_type:
        raise MalformedModelError(f"op_type must not contain a domain, got {node.op_type!r}")
    if domain not in STANDARD_DOMAINS:
        if node.containers:
            raise MalformedModelError(f"the inputs {list(node.containers)} must be tensors")
        return
    schemas = _get_schema_history().get(node.op_type)
    if not schemas:
        return
    schema = next((x for x in reversed(schemas) if x.since_version <= node.opset), schemas[0])
    _check_counts(node, schema)
    check_attribute_types(node, _get_attribute_types(node.op_type))
    for name, declared in schema.attributes.items():
        if declared.required and name not in node.unread_attributes:
            raise MalformedModelError(f"the attribute {name} is missing")
    formals, ranks = schema.inputs, _RANKS.get(node.op_type, ())
    for index, tensor in enumerate(node.tensors):
        formal = formals[min(index, len(formals) - 1)]
        description = f"input {index} ({formal.name})"
        if index in node.containers:
            kind = "seq(" if isinstance(node.containers[index], TensorSequence) else "optional("
            if not any(x.startswith(kind) for x in _get_input_types(node.op_type)[formal.name]):
                actual = describe_item(node.containers[index])
                raise MalformedModelError(f"{description} cannot be {actual}")
            continue
        if tensor is None:
            # Opset 11 requires Resize's roi and scales, which exporters omit nevertheless.
            if formal.option != formal.option.Optional and node.op_type != "Resize":
                raise MalformedModelError(f"{description} is missing")
            continue
        _check_element_type(description, tensor, _get_input_types(node.op_type)[formal.name])
        if index < len(ranks):
            _check_rank(description, get_tensor_value(tensor), ranks[index])
    _check_attribute_values(node)


@functools.cache
def _get_schema_history() -> dict[str, list[Any]]:
    """Return the schemas of each standard operator, oldest first."""
    history = defaultdict(list)
    for schema in sorted(defs.get_all_schemas_with_history(), key=lambda x: x.since_version):
        if not schema.domain:
            history[schema.name].append(schema)
    return dict(history)


@functools.cache
def _get_attribute_types(op_type: str) -> dict[str, int]:
    """Return the newest type of each attribute in any version of `op_type`."""
    schemas = _get_schema_history()[op_type]
    return {name: int(x.type) for schema in schemas for name, x in schema.attributes.items()}


@functools.cache
def _get_input_types(op_type: str) -> dict[str, set[str]]:
    """Return the types that any version of `op_type` accepts, by input name."""
    types: defaultdict[str, set[str]] = defaultdict(set)
    for schema in _get_schema_history()[op_type]:
        for formal in schema.inputs:
            types[formal.name] |= formal.types
    return dict(types)


def get_tensor_value(tensor: Tensor) -> Value:
    """Return a value with the shape of `tensor`, without emitting any node."""
    return tensor if isinstance(tensor, Value) else tensor[0]


def _check_counts(node: OnnxNode, schema: Any) -> None:
    for description, count, low, high in (
        ("inputs", len(node.tensors), schema.min_input, schema.max_input),
        ("outputs", len(node.output_mask), schema.min_output, schema.max_output),
    ):
        if not low <= count <= high:
            bound = low if low == high else f"at least {low}" if count < low else f"at most {high}"
            raise MalformedModelError(f"the number of {description} must be {bound}, got {count}")


def check_attribute_types(node: OnnxNode, types: Mapping[str, int]) -> None:
    """Check the attributes of `node` that are in `types`. Unknown ones are reported later."""
    get_name = AttributeProto.AttributeType.Name
    for name, attribute in node.unread_attributes.items():
        if attribute.type != types.get(name, attribute.type):
            raise MalformedModelError(
                f"the attribute {name} must have type {get_name(types[name])}, "
                f"got {get_name(attribute.type)}"
            )


def _check_attribute_values(node: OnnxNode) -> None:
    for name, attribute in node.unread_attributes.items():
        values = [attribute.i] if attribute.type == AttributeProto.INT else list(attribute.ints)
        if name in _POSITIVE_ATTRIBUTES and min(values, default=1) < 1:
            raise MalformedModelError(f"{name} must be positive, got {min(values)}")
        # The spatial axes of Col2Im are those of its output.
        is_window = "strides" in _get_attribute_types(node.op_type) and node.op_type != "Col2Im"
        # An empty list selects the default, which kernel_shape lacks.
        if is_window and name in _SPATIAL_ATTRIBUTES and (values or name == "kernel_shape"):
            check_length(
                name,
                values,
                (get_tensor_value(node.tensors[0] or node[0]).rank - 2) * _SPATIAL_ATTRIBUTES[name],
            )


def _check_element_type(description: str, tensor: Tensor, allowed_types: Container[str]) -> None:
    value = get_tensor_value(tensor)
    dtype = value.dtype if isinstance(tensor, QuantizedTensor | SubByteTensor) else value.real_dtype
    dtype = INT32 if isinstance(tensor, Accumulators) else dtype
    name = onnx.TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(dtype)).lower()
    if f"tensor({name})" not in allowed_types:
        raise MalformedModelError(f"{description} cannot have {dtype} elements")


def _check_rank(description: str, value: Value, ranks: range | str) -> None:
    if isinstance(ranks, str):
        if any(isinstance(dim, int) and dim != 1 for dim in value.shape):
            raise MalformedModelError(f"{description} must have one element, got {value}")
    elif value.rank not in ranks:
        low, high = ranks[0], ranks[-1]
        bound = low if low == high else f"at least {low}" if value.rank < low else f"at most {high}"
        raise MalformedModelError(f"the rank of {description} must be {bound}, got {value}")
