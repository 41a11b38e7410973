"""Importing GGUF's block formats without loss.

In each of these formats, a weight is an affine function of its integer. Dequantizing a block with
all integers at their lowest and at their highest gives that function, so only `gguf` needs to know
the layout of the integers and the scales.
"""

from typing import NamedTuple

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, dequantize

from lite.dtypes import UINT8, Array
from lite.ops.block_dense import pack_integers
from lite_converter.frontends.common.block_weights import BlockWeights


class AffineFormat(NamedTuple):
    """Integers of `bits`, with a scale for every `block_size`, in the `payload` of a block."""

    bits: int
    block_size: int
    payload: slice
    extreme_bytes: tuple[int, int] = (0x00, 0xFF)
    """The payload bytes that encode the lowest and the highest integers."""


AFFINE_FORMATS = {
    GGMLQuantizationType.Q4_0: AffineFormat(4, 32, slice(2, None)),
    GGMLQuantizationType.Q4_1: AffineFormat(4, 32, slice(4, None)),
    GGMLQuantizationType.Q5_0: AffineFormat(5, 32, slice(2, None)),
    GGMLQuantizationType.Q5_1: AffineFormat(5, 32, slice(4, None)),
    GGMLQuantizationType.Q8_0: AffineFormat(8, 32, slice(2, None), (0x80, 0x7F)),
    GGMLQuantizationType.Q2_K: AffineFormat(2, 16, slice(16, 80)),
    GGMLQuantizationType.Q3_K: AffineFormat(3, 16, slice(0, 96)),
    GGMLQuantizationType.Q4_K: AffineFormat(4, 32, slice(16, None)),
    GGMLQuantizationType.Q5_K: AffineFormat(5, 32, slice(16, None)),
    GGMLQuantizationType.Q6_K: AffineFormat(6, 16, slice(0, 192)),
}


def import_blocks(rows: Array, tensor_type: GGMLQuantizationType) -> BlockWeights:
    """Return the weights in the bytes `rows`, whose `tensor_type` is one of `AFFINE_FORMATS`."""
    bits, block_size, payload, extreme_bytes = AFFINE_FORMATS[tensor_type]
    stored_blocks = rows.reshape(-1, GGML_QUANT_SIZES[tensor_type][1]).copy()
    shape, center = (len(rows), -1, block_size), 2 ** (bits - 1)
    weights = dequantize(rows, tensor_type).reshape(shape)
    extremes = []
    for byte in extreme_bytes:
        stored_blocks[:, payload] = byte
        extreme_weights = dequantize(stored_blocks.reshape(rows.shape), tensor_type)
        extremes.append(extreme_weights.reshape(shape)[..., 0].copy())
    low, high = extremes
    # A constant block has a scale of 0. If it is not all zeros, its value becomes the scale.
    is_constant = low == high
    scales = np.where(is_constant, low, (high - low) / (2**bits - 1))
    divisors = np.where(scales == 0, 1, scales)
    zero_points = np.where(is_constant, center, -low / divisors)
    integers = np.rint((weights - low[..., None]) / divisors[..., None]).astype(UINT8)
    integers[is_constant] = center + 1
    return BlockWeights(pack_integers(integers, bits), scales, zero_points, bits, weights[0].size)
