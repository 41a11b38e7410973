"""Decoding of a tensor's type, quantization and constant data."""

import math
from typing import NamedTuple

import numpy as np

from lite.dtypes import FLOAT32, INT8, INT32, UINT8, Array, DType
from lite.errors import MalformedModelError, UnsupportedError
from lite.format.container import ELEMENT_TYPES
from lite.ir.quantization import MAX_SCALE, MIN_SCALE, Quantization
from lite.ir.value import Value
from lite.limits import check_element_count
from lite_converter.building.builder import check_rank
from lite_converter.building.resource_budget import charge_budget
from lite_converter.frontends.tflite.reader import Model, Tensor
from lite_converter.frontends.tflite.sparsity import compute_coordinates

_DTYPES = {dtype.name.upper(): dtype for dtype in ELEMENT_TYPES.values()}
_DTYPES["RESOURCE"] = INT32  # The handle of a resource variable is its index.
_DTYPES["COMPLEX64"] = np.dtype(np.complex64)
_WEIGHT_DTYPES = {"INT4": INT8, "BFLOAT16": FLOAT32}
_WEIGHT_BITS = {"INT4": 4, "BFLOAT16": 16}


class Declaration(NamedTuple):
    """A tensor as the file declares it. `value` has data if the tensor is constant.

    `quantization` is the file's. `value` is nevertheless a plain integer tensor if its type has
    more than 16 bits, or if the scale exceeds `MAX_SCALE`, as that of an attention mask does.
    """

    value: Value
    quantization: Quantization | None


def make_declaration(model: Model, tensor: Tensor, name: str) -> Declaration:
    """Validate `tensor` of `model`, and return its declaration under `name`."""
    type_name, shape, buffer = tensor.type_name, tensor.shape, model.get_buffer(tensor.buffer)
    dtype = _DTYPES.get(type_name) or (_WEIGHT_DTYPES.get(type_name) if buffer else None)
    if dtype is None or (dtype.kind == "c" and (buffer or 0 in shape or tensor.is_variable)):
        raise UnsupportedError(f"{type_name} tensors, such as {name!r}, are not supported")
    check_rank(len(shape))
    if min(shape, default=0) < 0:
        raise MalformedModelError(f"the shape must have no negative dimension, got {list(shape)}")
    value = Value(name, dtype, shape)
    # Tensors may share a buffer, and unpacking 4-bit elements doubles its size.
    charge_budget(memory=2 * len(buffer))
    if buffer:
        value.data = _read_contents(buffer, tensor, dtype)
    elif 0 in shape:
        check_element_count(shape, f"the shape {list(shape)}")
        value.data = np.empty(shape, dtype)
    quantization = _read_quantization(tensor, value)
    if quantization and dtype.itemsize <= 2 and quantization.scale.max() <= MAX_SCALE:
        value.quantization = quantization
    return Declaration(value, quantization)


def _read_quantization(tensor: Tensor, value: Value) -> Quantization | None:
    """Return the validated quantization of `tensor`, whose type and shape are those of `value`."""
    if value.dtype.kind not in "iu":
        return None
    if tensor.has_custom_quantization:
        raise UnsupportedError(
            f"{value.name!r} has block-wise or custom quantization, which is not supported"
        )
    scale, zero_point = tensor.scale, tensor.zero_point if tensor.zero_point.size else np.zeros(1)
    if not scale.size:
        return None
    charge_budget(memory=8 * (scale.size + zero_point.size))
    # Old converters copy the quantized axis of the weights to the bias, which has rank 1.
    axis = min(tensor.quantized_axis, value.rank - 1)
    if scale.size > 1 and (axis < 0 or value.shape[axis] != scale.size):
        raise MalformedModelError(
            f"{value} does not match its {scale.size} scales along axis {axis}"
        )
    if zero_point.size not in (1, scale.size):
        raise MalformedModelError(
            f"the zero point count must be 1 or {scale.size}, got {zero_point.size}"
        )
    if (invalid := scale[~(np.isfinite(scale) & (scale >= 0))]).size:
        raise MalformedModelError(f"the scale must be finite and nonnegative, got {invalid[0]}")
    limits = np.iinfo(value.dtype)
    if (invalid := zero_point[(zero_point < limits.min) | (zero_point > limits.max)]).size:
        raise MalformedModelError(
            f"the zero point must be in the range of {value.dtype}, got {invalid[0]}"
        )
    # An all-zero tensor may have a scale of 0, which `Quantization` rejects.
    return Quantization.from_scale(np.maximum(scale, MIN_SCALE), zero_point, axis)


def _read_contents(buffer: memoryview, tensor: Tensor, dtype: DType) -> Array:
    """Return the dense array of `dtype` that `buffer` encodes for `tensor`."""
    shape = tensor.shape
    if tensor.sparsity is None:
        return _decode_elements(buffer, math.prod(shape), tensor.type_name, dtype).reshape(shape)
    charge_budget(memory=math.prod(max(size, 1) for size in shape) * dtype.itemsize)
    coordinates, dense = compute_coordinates(shape, tensor.sparsity), np.zeros(shape, dtype)
    dense[tuple(coordinates.T)] = _decode_elements(
        buffer, len(coordinates), tensor.type_name, dtype
    )
    return dense


def _decode_elements(buffer: memoryview, count: int, type_name: str, dtype: DType) -> Array:
    """Decode `count` elements of `type_name` from `buffer`, widening int4 and bfloat16."""
    byte_count = (count * _WEIGHT_BITS.get(type_name, 8 * dtype.itemsize) + 7) // 8
    if len(buffer) < byte_count or (len(buffer) > byte_count and type_name != "INT4"):
        raise MalformedModelError(
            f"{count:,} {type_name} elements require {byte_count:,} bytes, "
            f"but the buffer has {len(buffer):,}"
        )
    if type_name == "INT4":
        nibble_pairs = np.frombuffer(buffer, UINT8)
        return (np.stack([nibble_pairs << 4, nibble_pairs], 1).view(INT8) >> 4).ravel()[:count]
    if type_name == "BFLOAT16":
        return (np.frombuffer(buffer, np.uint16).astype(np.uint32) << 16).view(FLOAT32)
    return np.frombuffer(buffer, dtype)
