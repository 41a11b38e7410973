"""Operators on a matrix of weights with a scale and a zero point for each block of a row.

The weights are `[rows, blocks, bytes]`: unsigned integers of `bits`, as a stream of bits with the
low ones first. A block has a multiple of 16. One represents `(integer - zero_point) * scale`. The
scales are `[rows, blocks]`, and the zero points are that or `[1, 1]`.
"""

import math

import numpy as np

from lite.dtypes import FLOAT16, FLOAT32, UINT8, Array
from lite.ir.extent import Dim
from lite.ir.meta import InferMetaContext
from lite.ir.operator import Node, Operator
from lite.ir.registry import operator
from lite.ir.symmetric_int8 import quantize_rows
from lite.ops.linear import Dense
from lite.ops.movement import Gather

MIN_BLOCK_SIZE = 16
MAX_INPUT_BLOCK_SIZE = 32
_MAX_DEQUANTIZED_WEIGHTS = 2**22


def pack_integers(integers: Array, bits: int) -> Array:
    """Pack the low `bits` of `integers` into bytes along the last axis, low bits first."""
    field_count, byte_count = 8 // math.gcd(bits, 8), bits // math.gcd(bits, 8)
    fields = integers.astype(UINT8) & (2**bits - 1)
    packed = np.zeros((*fields.shape[:-1], fields.shape[-1] // field_count * byte_count), UINT8)
    for index in range(field_count):
        field, (byte, shift) = fields[..., index::field_count], divmod(index * bits, 8)
        packed[..., byte::byte_count] |= field << shift
        if shift + bits > 8:
            packed[..., byte + 1 :: byte_count] |= field >> 8 - shift
    return packed


def unpack_integers(packed: Array, bits: int) -> Array:
    """Return the uint8 integers that `pack_integers` packed."""
    field_count, byte_count = 8 // math.gcd(bits, 8), bits // math.gcd(bits, 8)
    integers = np.empty((*packed.shape[:-1], packed.shape[-1] // byte_count * field_count), UINT8)
    for index in range(field_count):
        byte, shift = divmod(index * bits, 8)
        field = packed[..., byte::byte_count] >> shift
        if shift + bits > 8:
            field |= packed[..., byte + 1 :: byte_count] << 8 - shift
        integers[..., index::field_count] = field & (2**bits - 1)
    return integers


def dequantize_blocks(packed: Array, scales: Array, zero_points: Array, bits: int) -> Array:
    """Return the float32 rows of weights that the arguments represent."""
    weights = unpack_integers(packed, bits).astype(FLOAT32)
    weights -= zero_points[..., None]
    weights *= scales[..., None]
    return weights.reshape(*weights.shape[:-2], weights.shape[-2] * weights.shape[-1])


def get_input_block_size(block_size: int) -> int:
    """Return the number of inputs that share a scale, for weights in blocks of `block_size`."""
    return math.gcd(block_size, MAX_INPUT_BLOCK_SIZE)


def _infer_matrix_shape(ctx: InferMetaContext, bits: int) -> tuple[Dim, Dim]:
    """Check the weights, scales and zero points, inputs 1 to 3, and return the matrix's shape."""
    packed, scales, zero_points = ctx.inputs(1, 4)
    ctx.require(2 <= bits <= 8, f"bits must be in [2, 8], got {bits}")
    for name, tensor, dtypes in (
        ("weights", packed, [UINT8]),
        ("scales", scales, [FLOAT16, FLOAT32]),
        ("zero points", zero_points, [UINT8, FLOAT32]),
    ):
        expected = " or ".join(map(str, dtypes))
        ctx.require(tensor.dtype in dtypes, f"the {name} must be {expected}, got {tensor.dtype}")
    ctx.require(
        packed.rank == 3 and all(isinstance(dim, int) and dim > 0 for dim in packed.shape),
        f"the weights must have 3 static, non-empty axes, got {packed.shape}",
    )
    ctx.require(
        packed.shape[2] * 8 % (bits * MIN_BLOCK_SIZE) == 0,
        f"the block size must be a multiple of {MIN_BLOCK_SIZE}, "
        f"got {packed.shape[2]} bytes of {bits}-bit integers",
    )
    ctx.require(
        scales.shape == packed.shape[:2] and zero_points.shape in (scales.shape, (1, 1)),
        f"the scales and the zero points must have shape {packed.shape[:2]}, "
        f"got {scales.shape} and {zero_points.shape}",
    )
    return packed.shape[0], packed.shape[1] * packed.shape[2] * 8 // bits


@operator("block_dense", inputs=5)
class BlockDense(Operator):
    """A `dense` layer on an input, packed weights, scales, zero points and a bias.

    If `quantizes_input`, the input is first rounded to int8 with a scale for every 32 channels, or
    16 if the block size requires it, so that the products are integers. For 8-bit weights the scale
    also covers the sums of pairs of channels, so that the two products of a pair fit in 16 bits.
    """

    bits: int = 4
    quantizes_input: bool = False

    @property
    def is_rounding(self) -> bool:  # type: ignore[override]
        return self.quantizes_input

    def infer_meta(self, ctx: InferMetaContext) -> None:
        x, bias, (row_count, depth) = (
            ctx.input(0),
            ctx.input(4),
            _infer_matrix_shape(ctx, self.bits),
        )
        ctx.require(x.dtype == FLOAT32, f"the input must be float32, got {x.dtype}")
        ctx.require(
            (bias.dtype, bias.shape) == (FLOAT32, (row_count,)),
            f"the bias must be float32 of shape {(row_count,)}, "
            f"got {bias.dtype} of shape {bias.shape}",
        )
        ctx.same(x.shape[ctx.axis(-1, x.rank)], depth, "the input's and the weights' channels")
        ctx.output(0).share_meta(x, (*x.shape[:-1], row_count))

    def compute(
        self, x: Array, packed: Array, scales: Array, zero_points: Array, bias: Array
    ) -> Array:
        if self.quantizes_input:
            block_size = get_input_block_size(x.shape[-1] // packed.shape[1])
            blocks = quantize_rows(x.reshape(-1, block_size), bounds_pairs=self.bits == 8)
            x = np.multiply(*blocks).reshape(x.shape)
        result = np.empty((*x.shape[:-1], len(packed)), FLOAT32)
        zero_points = np.broadcast_to(zero_points, scales.shape)
        step = max(_MAX_DEQUANTIZED_WEIGHTS // x.shape[-1], 1)
        for start in range(0, len(packed), step):
            rows = slice(start, start + step)
            weights = dequantize_blocks(packed[rows], scales[rows], zero_points[rows], self.bits)
            result[..., rows] = Dense().compute(x, weights, bias[rows])
        return result

    def count_macs(self, node: Node) -> Dim:
        return node.output.size * node.inputs[0].shape[-1]

    def has_float_sum(self, node: Node) -> bool:
        return True


@operator("block_gather", inputs=4)
class BlockGather(Operator):
    """The float32 rows at nonnegative indices, of packed weights, scales and zero points.

    An embedding table that a `block_dense` node also reads is compiled once for both.
    """

    bits: int = 4

    def infer_meta(self, ctx: InferMetaContext) -> None:
        indices, depth = ctx.input(0), _infer_matrix_shape(ctx, self.bits)[1]
        ctx.common_dtype([indices], "i")
        ctx.output(0).share_meta(indices, (*indices.shape, depth))
        ctx.output(0).dtype = FLOAT32

    def compute(self, indices: Array, packed: Array, scales: Array, zero_points: Array) -> Array:
        tables = (packed, scales, np.broadcast_to(zero_points, scales.shape))
        rows = [Gather(wraps=False).compute(table, indices) for table in tables]
        return dequantize_blocks(rows[0], rows[1], rows[2], self.bits)
