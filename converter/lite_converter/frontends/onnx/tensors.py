"""The representations of an ONNX tensor during lowering, and reading `TensorProto` data.

A wrapper defers a conversion, so that a consumer which recognizes it can skip that conversion.
`materialize_tensor` emits the conversion for any other consumer.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from lite.dtypes import FLOAT32, INT8, UINT8, DType
from lite.errors import MalformedModelError, UnsupportedError
from lite.format.container import ELEMENT_TYPES
from lite.ir.extent import Extent
from lite.ir.value import Value
from lite.ops.control_flow import Assume
from lite.ops.elementwise import Reinterpret
from lite_converter.building.builder import (
    Builder,
    check_rank,
)
from lite_converter.building.resource_budget import charge_budget
from lite_converter.building.symbolic_shapes import compare_dims
from lite_converter.frontends.common.error_context import translate_decode_errors
from lite_converter.frontends.onnx.sequences import TensorSequence


class QuantizedTensor(NamedTuple):
    """A quantized value that ONNX treats as plain integers, as after `QuantizeLinear`."""

    value: Value


class Accumulators(NamedTuple):
    """The int32 accumulators of an integer layer.

    `real` has them as float32, which is cheaper than the exact result of `build_int32`.
    """

    real: Value
    build_int32: Callable[[], Value]


class DeferredFloat16(NamedTuple):
    """A float32 value cast to float16. Only another cast or a graph output applies the rounding."""

    value: Value


class Squeezed(NamedTuple):
    """A value whose dynamic axes are absent in ONNX when their size is 1."""

    value: Value


class SubByteTensor(NamedTuple):
    """Integers of 2 or 4 `bits`, stored in 8. Only the quantization operators accept them."""

    value: Value
    bits: int


class DeferredWeights(NamedTuple):
    """Constant weights with a scale for each block, which a matrix product reads undecoded.

    `like` has their type and shape. `build_matmul` multiplies its argument by them.
    """

    like: Value
    build_float: Callable[[], Value]
    build_matmul: Callable[[Value], Value]


Tensor = (
    Value
    | QuantizedTensor
    | Accumulators
    | DeferredFloat16
    | Squeezed
    | SubByteTensor
    | DeferredWeights
)


@dataclass(frozen=True)
class EmptyOptional:
    """An optional value without an element."""


Container = TensorSequence | EmptyOptional
Item = Tensor | Container
"""Anything that a name in an ONNX graph can refer to."""

SUB_BYTE_TYPES: dict[int, tuple[DType, int]] = {
    onnx.TensorProto.INT2: (INT8, 2),
    onnx.TensorProto.UINT2: (UINT8, 2),
    onnx.TensorProto.INT4: (INT8, 4),
    onnx.TensorProto.UINT4: (UINT8, 4),
}
"""The storage type and the bit count of each `TensorProto.DataType` of `SubByteTensor`."""


def get_element_type(type_code: int) -> DType:
    """Return the dtype of the `TensorProto.DataType` value `type_code`."""
    if type_code not in helper.get_all_tensor_dtypes():
        raise MalformedModelError(f"{type_code} is not a valid TensorProto.DataType")
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(type_code))
    if dtype not in ELEMENT_TYPES.values():
        name = onnx.TensorProto.DataType.Name(type_code)
        raise UnsupportedError(f"elements of type {name} are not supported")
    return dtype


def get_compute_type(dtype: DType) -> DType:
    """Return the type that `dtype` is computed in: float16 is only a storage type."""
    return FLOAT32 if dtype == np.float16 else dtype


def read_constant(tensor: onnx.TensorProto) -> Value | SubByteTensor:
    """Return the constant that `tensor` defines."""
    if tensor.data_type not in SUB_BYTE_TYPES:
        return Value.from_array(tensor.name, read_tensor_data(tensor))
    dtype, bits = SUB_BYTE_TYPES[tensor.data_type]
    return SubByteTensor(Value.from_array(tensor.name, _decode_tensor(tensor, dtype)), bits)


def read_tensor_data(tensor: onnx.TensorProto) -> Any:
    """Return the data of `tensor` as an array of its compute type."""
    return _decode_tensor(tensor, get_compute_type(get_element_type(tensor.data_type)))


def _decode_tensor(tensor: onnx.TensorProto, dtype: DType) -> Any:
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise MalformedModelError(f"the external data of {tensor.name!r} is not loaded")
    check_rank(len(tensor.dims))
    if min(tensor.dims, default=0) < 0:
        raise MalformedModelError(f"dims must be non-negative, got {list(tensor.dims)}")
    with translate_decode_errors("the tensor data", ValueError):
        array = numpy_helper.to_array(tensor)
    array = array.astype(dtype, copy=False)
    charge_budget(memory=array.nbytes)
    return array


def describe_item(item: Item | None) -> str:
    """Return the kind of `item`, for an error message."""
    if isinstance(item, Container):
        return "a sequence" if isinstance(item, TensorSequence) else "an empty optional"
    return "no input" if item is None else "a tensor"


def materialize_tensor(b: Builder, tensor: Item) -> Value:
    """Return `tensor` as a value with the element type and the rank that it has in ONNX."""
    if isinstance(tensor, Container):
        raise UnsupportedError(f"expected a tensor, got {describe_item(tensor)}")
    if isinstance(tensor, QuantizedTensor):
        return b.add_op(Reinterpret(tensor.value.dtype), tensor.value)
    if isinstance(tensor, Accumulators):
        return tensor.build_int32()
    if isinstance(tensor, DeferredWeights):
        return tensor.build_float()
    if isinstance(tensor, SubByteTensor):
        raise UnsupportedError(
            f"the {tensor.bits}-bit tensor {tensor.value.name!r} can only be dequantized"
        )
    if isinstance(tensor, Squeezed):
        return _assume_full_rank(b, tensor.value)
    return tensor.value if isinstance(tensor, DeferredFloat16) else tensor


def _assume_full_rank(b: Builder, value: Value) -> Value:
    """Return `value` with a guard that each of its dynamic dimensions differs from 1."""
    message = "Squeeze drops an axis of size 1; convert for that size with --input-shape"
    for dim in value.shape:
        if isinstance(dim, Extent):
            value = b.add_op(Assume(compare_dims("!=", dim, 1), message), value)
    return value
