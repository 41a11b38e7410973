"""The operators that ONNX Runtime's weight-only quantizers write, with a scale for each block."""

import math

import numpy as np

from lite.dtypes import FLOAT32, INT32, INT64, UINT8, Array, DType
from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.extent import Dim
from lite.ir.value import Value
from lite.ops import elementwise as e
from lite.ops.block_dense import MIN_BLOCK_SIZE, pack_integers, unpack_integers
from lite.ops.logic import Bitwise, Compare, Where
from lite.ops.movement import Gather
from lite_converter.building.builder import Builder, get_constant_data, normalize_axis
from lite_converter.building.resource_budget import charge_budget
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.block_weights import BlockWeights
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.onnx.context import OnnxNode
from lite_converter.frontends.onnx.contrib_signatures import (
    divide_static_dim,
    get_tensors,
    read_positive_attribute,
    register_contrib_lowering,
)
from lite_converter.frontends.onnx.lowerings.quantized import reshape_quantization_parameter
from lite_converter.frontends.onnx.tensors import SubByteTensor

_INT8_ACCURACY_LEVEL = 4
_FP4_MAGNITUDES = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
_CODEBOOKS = np.array(
    [
        [*_FP4_MAGNITUDES, *-_FP4_MAGNITUDES],
        [
            -1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0,
            0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0,
        ],
    ],
    FLOAT32,
)  # fmt: skip
"""The values of the FP4 and NF4 codes, by `quant_type`."""


def _read_array(value: Value, name: str, dtype: DType, *shape: int) -> Array:
    """Return the constant `value`, which is called `name` and must have `dtype`, in `shape`."""
    array = get_constant_data(value, name)
    if array.dtype != dtype or array.size != math.prod(shape):
        raise MalformedModelError(
            f"{name} must have {math.prod(shape)} {dtype} elements, got {value}"
        )
    return array.reshape(shape)


@register_contrib_lowering("MatMulNBits", input_count=6, ranks={0: range(1, 9), 5: (1,)})
def _lower_matmul_nbits(b: Builder, node: OnnxNode) -> Value:
    depth, row_count, block_size = (
        read_positive_attribute(node, name) for name in ("K", "N", "block_size")
    )
    divide_static_dim(block_size, MIN_BLOCK_SIZE, "block_size")
    bits = node.get_choice("bits", 4, 2, 8)
    node.get_choice("weight_prepacked", 0)
    # The level is a lower bound on the precision of the input.
    quantizes_input = node.get_attribute("accuracy_level", 0) == _INT8_ACCURACY_LEVEL
    shape = (row_count, math.ceil(depth / block_size))
    packed = _read_array(node[1], "B", UINT8, *shape, block_size * bits // 8)
    scales = _read_array(node[2], "scales", FLOAT32, *shape)
    if (operand := node.get_optional(3)) is None:
        zero_points = np.full((1, 1), 2 ** (bits - 1))
    elif operand.dtype == UINT8:
        rows = _read_array(operand, "zero_points", UINT8, row_count, math.ceil(shape[1] * bits / 8))
        zero_points = unpack_integers(rows, bits)[:, : shape[1]]
    else:
        zero_points = _read_array(operand, "zero_points", FLOAT32, *shape)
    x = node[0]
    if groups := node.get_optional(4):
        order = _sort_by_group(
            get_constant_data(groups, "g_idx").ravel()[:depth], depth, block_size
        )
        x = b.add_op(Gather(-1), b.reshape(x, (*x.shape[:-1], depth)), b.add_constant(order))
        integers = unpack_integers(packed.reshape(row_count, -1), bits)
        integers[:, :depth] = integers[:, order]
        packed = pack_integers(integers, bits).reshape(packed.shape)
    weights = BlockWeights(packed, scales, zero_points, bits, depth)
    return weights.build_matmul(b, x, node.get_optional(5), quantizes_input)


def _sort_by_group(groups: Array, depth: int, block_size: int) -> Array:
    """Return the order of `depth` columns in which `groups` are consecutive blocks."""
    order = np.argsort(groups, kind="stable")
    if not np.array_equal(groups[order], np.arange(depth) // block_size):
        raise UnsupportedError(f"each group of g_idx must have block_size ({block_size}) columns")
    return order.astype(INT32)


@register_contrib_lowering("MatMulBnb4", input_count=3)
def _lower_matmul_bnb4(b: Builder, node: OnnxNode) -> Value:
    """Lower to float32 weights, since the codes are not evenly spaced."""
    depth, row_count, block_size = (
        read_positive_attribute(node, name) for name in ("K", "N", "block_size")
    )
    node.get_choice("training_mode", 0)
    node.get_choice("transB", 1)
    size, codebook = depth * row_count, _CODEBOOKS[node.get_choice("quant_type", 1, 0)]
    pairs = _read_array(node[1], "B", UINT8, math.ceil(size / 2), 1)
    scales = _read_array(node[2], "absmax", FLOAT32, math.ceil(size / block_size))
    charge_budget(memory=8 * size)
    codes = unpack_integers(pairs, 4)[:, ::-1].ravel()[:size]
    weights = codebook[codes] * scales[np.arange(size) // block_size]
    return tensor_ops.build_matmul(b, node[0], b.add_constant(weights.reshape(row_count, depth).T))


@register_contrib_lowering("GatherBlockQuantized", input_count=4)
def _lower_gather_block_quantized(b: Builder, node: OnnxNode) -> Value:
    """Gather packed rows with their parameters, and dequantize only those."""
    bits, block_size = (
        node.get_choice("bits", 4, 2, 8),
        read_positive_attribute(node, "block_size", 128),
    )
    scales = node[2]
    gather_axis, block_axis = (
        normalize_axis(node.get_attribute(name, default), scales.rank)
        for name, default in (("gather_axis", 0), ("quantize_axis", 1))
    )
    if gather_axis in (block_axis, scales.rank - 1):
        raise UnsupportedError(
            f"gather_axis must be neither quantize_axis nor the last axis, got {gather_axis}"
        )
    data, zero_points = get_tensors(node, 0, 3)
    is_sub_byte = isinstance(data, SubByteTensor)
    is_unsigned_sub_byte = isinstance(data, SubByteTensor) and data.value.dtype == UINT8
    bits = data.bits if isinstance(data, SubByteTensor) else bits
    row_count = b.add_dim_vector(scales.shape[gather_axis : gather_axis + 1])
    indices, limit = Expression(b, b.cast(node[1], INT64)), Expression(b, b.reshape(row_count, ()))
    is_valid = indices.apply_op(Compare("<"), limit).apply_op(
        Bitwise("and"), indices.apply_op(Compare(">="), -limit)
    )
    safe_indices = is_valid.apply_op(Where(), indices, indices.make_operand(0)).value

    def gather_integers(index: int) -> Value:
        packed, length = _read_packed_table(node, index, bits)
        rows = b.add_op(Gather(gather_axis), b.add_constant(packed), safe_indices)
        integers = _build_unpacked(b, rows, bits)
        length = length if is_sub_byte or index == 0 else scales.shape[-1]
        return tensor_ops.slice_axis(b, integers, integers.rank - 1, 0, length)

    integers = gather_integers(0)
    if integers.rank != scales.rank + safe_indices.rank - 1:
        raise MalformedModelError(f"the data must have the rank of the scales {scales}")
    axis = block_axis + (safe_indices.rank - 1) * (block_axis > gather_axis)

    def repeat_per_block(parameters: Value) -> Value:
        return reshape_quantization_parameter(b, parameters, integers, axis, block_size)

    result = Expression(b, integers)
    if zero_points is not None:
        result -= repeat_per_block(gather_integers(3))
    elif not is_unsigned_sub_byte:
        result -= 2 ** (bits - 1)
    result *= repeat_per_block(b.add_op(Gather(gather_axis), scales, safe_indices))
    mask_shape = (*safe_indices.shape, *[1] * (scales.rank - 1 - gather_axis))
    return b.add_op(
        Where(), b.reshape(is_valid.value, mask_shape), result.value, result.make_operand(0)
    )


def _read_packed_table(node: OnnxNode, index: int, bits: int) -> tuple[Array, Dim]:
    """Return input `index` as packed unsigned integers, and how many each row has."""
    (tensor,) = get_tensors(node, index)
    value = tensor.value if isinstance(tensor, SubByteTensor) else node[index]
    array = get_constant_data(value, f"input {index}")
    if array.ndim == 0 or not (isinstance(tensor, SubByteTensor) or array.dtype == UINT8):
        raise MalformedModelError(f"input {index} must be a table of 4-bit or uint8, got {value}")
    if not isinstance(tensor, SubByteTensor):
        return array, array.shape[-1] * 8 // bits
    offset = 2 ** (bits - 1) if array.dtype.kind == "i" else 0
    padding = [*[(0, 0)] * (array.ndim - 1), (0, -array.shape[-1] % (8 // bits))]
    return pack_integers(np.pad(array.view(UINT8) + offset, padding), bits), array.shape[-1]


def _build_unpacked(b: Builder, packed: Value, bits: int) -> Value:
    """Return the integers of `bits` in the bytes of `packed`, low bits first, as float32."""
    column = Expression(b, tensor_ops.build_unsqueeze(b, b.cast(packed, FLOAT32), [-1]))
    divisors = 2.0 ** np.arange(0, 8, bits)
    shifted, upper = (
        (column * b.add_constant(1 / (divisors * factor), FLOAT32)).apply_op(e.Round("down"))
        for factor in (1, 2**bits)
    )
    integers = (shifted - upper * 2**bits).value
    return b.reshape(integers, (*packed.shape[:-1], packed.shape[-1] * len(divisors)))
