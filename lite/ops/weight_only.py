"""Weight-only quantization: weights that are converted to float32 only as they are used.

A weight is a stored value times one float32 scale per index of the leading axes. float16 and int8
store plain numbers. uint8 stores 4-bit numbers in blocks along the last axis: an int8 factor, then
8 bytes of two signed numbers each, low nibble first.
"""

import math

import numpy as np

from lite.dtypes import FLOAT16, FLOAT32, INT8, UINT8, Array
from lite.ir.extent import Dim, Shape, product
from lite.ir.meta import InferMetaContext, MetaTensor
from lite.ir.operator import Node, Operator
from lite.ir.registry import operator
from lite.ir.value import Value
from lite.ops.linear import Conv, Dense

BLOCK_SIZE, BLOCK_BYTES = 16, 9


def pack_blocks(factors: Array, values: Array) -> Array:
    """Pack `factors` `[..., blocks, 1]` and `values` `[..., blocks, BLOCK_SIZE]` as uint8."""
    pairs = values[..., ::2].astype(INT8) & 15 | values[..., 1::2].astype(INT8) << 4
    blocks = np.concatenate([factors.astype(INT8), pairs], -1)
    return blocks.view(UINT8).reshape(*blocks.shape[:-2], -1)


def unpack_blocks(quantized: Array) -> tuple[Array, Array]:
    """Return the factors and the values that `pack_blocks` packed into `quantized`."""
    blocks = quantized.view(INT8).reshape(
        *quantized.shape[:-1], quantized.shape[-1] // BLOCK_BYTES, BLOCK_BYTES
    )
    values = np.stack([blocks[..., 1:] << 4 >> 4, blocks[..., 1:] >> 4], -1)
    return blocks[..., :1], values.reshape(*blocks.shape[:-1], BLOCK_SIZE)


def get_dequantized_shape(quantized: Value | MetaTensor | Array) -> Shape:
    """Return the shape of the float32 weights that `quantized` represents."""
    *outer, last = quantized.shape
    return (*outer, last // BLOCK_BYTES * BLOCK_SIZE if quantized.dtype == UINT8 else last)


def dequantize_weights(quantized: Array, scales: Array) -> Array:
    """Return the float32 weights for `quantized` and `scales`."""
    if quantized.dtype == UINT8:
        factors, values = unpack_blocks(quantized)
        quantized = np.multiply(factors, values, dtype=FLOAT32).reshape(
            get_dequantized_shape(quantized)
        )
    return quantized * scales.reshape(scales.shape + (1,) * (quantized.ndim - scales.ndim))


def _infer_weights(ctx: InferMetaContext, quantized: MetaTensor, scales: MetaTensor) -> Shape:
    ctx.require(
        quantized.dtype in (FLOAT16, INT8, UINT8),
        f"the weights must be float16, int8 or uint8, got {quantized.dtype}",
    )
    ctx.require(scales.dtype == FLOAT32, f"the scales must be float32, got {scales.dtype}")
    has_leading_axes = (
        scales.rank < quantized.rank and scales.shape == quantized.shape[: scales.rank]
    )
    ctx.require(
        has_leading_axes,
        f"the scales {scales.shape} must have the leading axes of {quantized.shape}",
    )
    has_whole_blocks = quantized.dtype != UINT8 or quantized.shape[-1] % BLOCK_BYTES == 0
    ctx.require(
        has_whole_blocks, f"the last axis of 4-bit weights must be a multiple of {BLOCK_BYTES}"
    )
    return get_dequantized_shape(quantized)


@operator("widen", inputs=2)
class DequantizeWeights(Operator):
    """The float32 values of quantized weights and scales, such as gathered embeddings."""

    def infer_meta(self, ctx: InferMetaContext) -> None:
        ctx.output(0).share_meta(ctx.input(1), _infer_weights(ctx, *ctx.inputs()))

    def compute(self, quantized: Array, scales: Array) -> Array:
        return dequantize_weights(quantized, scales)


@operator("compact_layer", inputs=4)
class WeightOnlyLayer(Operator):
    """Takes an input, quantized weights, scales and a bias: `dense` for rank 2, else `conv`."""

    strides: tuple[int, ...] = (1, 1)
    dilations: tuple[int, ...] = (1, 1)
    pads: tuple[Dim, ...] = (0, 0, 0, 0)
    groups: int = 1
    low: float = -math.inf
    high: float = math.inf

    def get_float_layer(self, rank: int) -> Conv | Dense:
        """Return the equivalent operator on dequantized weights of `rank`."""
        return Dense(self.low, self.high) if rank == 2 else Conv(**self.get_attributes())

    def infer_meta(self, ctx: InferMetaContext) -> None:
        x, quantized, scales, bias = ctx.inputs()
        ctx.require(scales.rank == 1, f"the scales must be a vector, got shape {scales.shape}")
        weights = MetaTensor(FLOAT32, _infer_weights(ctx, quantized, scales))
        values = [Value("", t.dtype, t.shape, lod_level=t.lod_level) for t in (x, weights, bias)]
        float_ctx = self.get_float_layer(quantized.rank).infer_outputs(values)
        ctx.results, ctx.guards = float_ctx.results, float_ctx.guards

    def compute(self, x: Array, quantized: Array, scales: Array, bias: Array) -> Array:
        return self.get_float_layer(quantized.ndim).compute(
            x, dequantize_weights(quantized, scales), bias
        )

    def count_macs(self, node: Node) -> Dim:
        return node.output.size * product(get_dequantized_shape(node.inputs[1])[1:])
