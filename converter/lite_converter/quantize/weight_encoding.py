"""Encoding weights for `lite.ops.weight_only`, as quantized values and one scale per row."""

import numpy as np

from lite.dtypes import FLOAT16, FLOAT32, INT8, Array
from lite.ops.weight_only import BLOCK_SIZE, pack_blocks

_MIN_ROW_MAGNITUDE = np.float32(2.0**-80)
# The levels to try for a block's largest weight. Above 8 it is clipped, for a finer scale.
_BLOCK_PEAK_LEVELS = (7.0, 7.5, 8.0, 8.5, 9.0)
_BATCH_ELEMENTS = 1 << 18


def encode_int8(weights: Array) -> tuple[Array, Array]:
    """Return `weights` as symmetric int8 values, and the scale of each row."""
    scales = _compute_row_max_abs(weights) / np.float32(127)
    rows = (weights / scales).reshape(len(weights), -1)
    quantized = (
        _balance_rounding(np.rint(rows), rows, -127, 127) if weights.ndim > 2 else np.rint(rows)
    )
    return quantized.astype(INT8).reshape(weights.shape), scales.ravel()


def encode_float16(weights: Array) -> tuple[Array, Array]:
    """Return `weights` as float16 values, and the scale of each row.

    The scales are powers of two that avoid subnormals, which are imprecise and slow.
    """
    scales = np.ldexp(np.float32(1), np.frexp(_compute_row_max_abs(weights))[1] - 15)
    quantized = (weights / scales).astype(FLOAT16)
    quantized[np.abs(quantized) < np.finfo(FLOAT16).tiny] = 0
    return quantized, scales.ravel()


def encode_int4(weights: Array) -> tuple[Array, Array]:
    """Return `weights` as packed 4-bit blocks, and the scale of each row.

    If the last axis is not a multiple of `BLOCK_SIZE`, the weights are encoded as int8 instead.
    """
    if weights.shape[-1] % BLOCK_SIZE:
        return encode_int8(weights)
    scales = _compute_row_max_abs(weights) / np.float32(127 * min(_BLOCK_PEAK_LEVELS))
    batch_row_count = max(_BATCH_ELEMENTS // weights[0].size, 1)
    batches = (
        slice(start, start + batch_row_count) for start in range(0, len(weights), batch_row_count)
    )
    return np.concatenate(
        [_quantize_blocks(weights[batch] / scales[batch]) for batch in batches]
    ), scales.ravel()


def _compute_row_max_abs(weights: Array) -> Array:
    axes = tuple(range(1, weights.ndim))
    max_abs = np.maximum(weights.max(axes, keepdims=True), -weights.min(axes, keepdims=True))
    return np.maximum(max_abs, _MIN_ROW_MAGNITUDE)


def _quantize_blocks(scaled_weights: Array) -> Array:
    """Pack `scaled_weights` into blocks, each with the integer factor of lowest squared error.

    The factor's sign makes the block's largest weight negative, since the range is -8 to 7.
    """
    blocks = scaled_weights.reshape(*scaled_weights.shape[:-1], -1, BLOCK_SIZE)
    largest = np.take_along_axis(blocks, np.abs(blocks).argmax(-1)[..., None], -1)
    factors = np.rint(
        -largest / np.array(_BLOCK_PEAK_LEVELS, FLOAT32).reshape(-1, *[1] * blocks.ndim)
    )
    factors[factors == 0] = 1
    quantized = np.rint(blocks / factors).clip(-8, 7)
    best = np.square(quantized * factors - blocks).sum(-1, keepdims=True).argmin(0)[None]
    factors, quantized = (np.take_along_axis(x, best, 0)[0] for x in (factors, quantized))
    if scaled_weights.ndim > 2:
        quantized = _balance_rounding(quantized, blocks / factors, -8, 7)
    return pack_blocks(factors, quantized)


def _balance_rounding(quantized: Array, exact: Array, low: int, high: int) -> Array:
    """Adjust `quantized`, within `low` and `high`, so that each row's errors sum to about zero.

    The elements whose `exact` values are nearest to a tie are rounded the other way. A
    convolution's inputs are mostly positive, so a nonzero error sum would bias its output.
    """
    error_sum = np.rint((quantized - exact).sum(-1, keepdims=True))
    direction = np.sign(error_sum)
    can_adjust = (quantized - direction >= low) & (quantized - direction <= high)
    ranks = (
        np.where(can_adjust, (exact - quantized) * direction, np.inf)
        .argsort(kind="stable")
        .argsort()
    )
    return quantized - direction * (can_adjust & (ranks < np.abs(error_sum)))
