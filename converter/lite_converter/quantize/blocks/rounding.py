"""Rounding weights to blocks of integers, with searched scales and error compensation.

A layer's error is `E @ C @ E.T`, where `E` is the error of its weights and `C` the covariance of
its inputs. With `C = U @ D @ U.T`, where `U` is upper triangular with a unit diagonal, that is a
sum over the columns of `E @ U`, weighted by `D`. So the columns are rounded in order, each after
adding what `U` propagates from the errors before it. This is the method of GPTQ and LDLQ.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from lite.dtypes import FLOAT16, FLOAT32, UINT8, Array, DType
from lite.errors import UnsupportedError, add_error_context
from lite.ops.block_dense import pack_integers
from lite_converter.frontends.common.block_weights import BlockWeights
from lite_converter.frontends.common.deferred_weights import Matrix

# The levels to try for a block's largest weight, as fractions of the most negative integer.
_PEAK_LEVELS = (0.88, 0.94, 1.0, 1.06, 1.14)
# Errors propagate only within this many columns, which bounds the memory and the cubic time.
_MAX_SEGMENT_COLUMNS = 2048
# A covariance from few samples is regularized: correlations shrink, and the variances grow by a
# fraction of their median.
_CORRELATION_FACTOR, _DAMPING = 0.9, 0.5


@dataclass(frozen=True)
class BlockFormat:
    """Integers of `bits` with one zero point, and a scale for every `block_size` of a row."""

    bits: int
    block_size: int = 32
    scale_dtype: DType = FLOAT16

    @property
    def zero_point(self) -> int:
        return 2 ** (self.bits - 1)

    @property
    def bits_per_weight(self) -> float:
        return self.bits + 8 * self.scale_dtype.itemsize / self.block_size

    def pad_columns(self, matrix: Array) -> Array:
        """Return `matrix` with columns of zeros up to a whole block."""
        padding = -matrix.shape[1] % self.block_size
        return np.pad(matrix, [(0, 0), (0, padding)]) if padding else matrix

    def round_scales(self, scales: Array) -> Array:
        """Return the float32 values nearest to `scales` that can be stored and are not zero."""
        limits = np.finfo(self.scale_dtype)
        if (magnitudes := np.abs(scales)).max() > limits.max:
            raise UnsupportedError(
                f"a block's scale of {magnitudes.max():g} exceeds {limits.dtype}"
            )
        nonzero = np.copysign(np.maximum(magnitudes, limits.smallest_subnormal), scales)
        return nonzero.astype(self.scale_dtype).astype(FLOAT32)

    def pack_weights(self, integers: Array, scales: Array, depth: int) -> BlockWeights:
        """Return the weights of the signed `integers`, which are `[rows, blocks, block_size]`."""
        return BlockWeights(
            pack_integers((integers + self.zero_point).astype(UINT8, order="C"), self.bits),
            scales.astype(self.scale_dtype, order="C"),
            np.full((1, 1), self.zero_point, UINT8),
            self.bits,
            depth,
        )


@dataclass(frozen=True)
class ErrorFeedback:
    """The factored covariance of a range of whole blocks of a layer's input channels."""

    columns: Array
    """The channels in the order of rounding. Those of a block are adjacent."""
    importances: Array
    """The diagonal `D`."""
    coefficients: Array
    """The transpose of `U`."""


def compute_feedback(inputs: Array, block_format: BlockFormat) -> list[ErrorFeedback]:
    """Return the feedback for each segment of channels, from `inputs` of `[samples, channels]`."""
    block_size, inputs = block_format.block_size, block_format.pad_columns(inputs)
    # A few positions have far larger activations than the rest, and would decide the covariance.
    norms = np.sqrt(np.einsum("ij,ij->i", inputs, inputs))
    channels = np.divide(inputs.T, np.maximum(norms, 1e-30), order="C")
    segment_count = -(-inputs.shape[1] // _MAX_SEGMENT_COLUMNS)
    bounds = np.arange(segment_count + 1) * (inputs.shape[1] // block_size) // segment_count
    variances = np.einsum("ij,ij->i", channels, channels)
    variances += max(_DAMPING * np.median(variances), 1e-4 * variances.mean(), 1e-30)
    segments = []
    for first, end in pairwise(bounds):
        # Large channels go first, while many others can still compensate for their errors.
        blocks = variances.reshape(-1, block_size)[first:end]
        columns = np.argsort(-blocks) + np.arange(first, end)[:, None] * block_size
        columns = columns[np.argsort(-blocks.sum(1))].ravel()
        reversed_inputs = channels[columns[::-1]]
        covariance = reversed_inputs @ reversed_inputs.T
        covariance *= _CORRELATION_FACTOR
        np.fill_diagonal(covariance, variances[columns[::-1]])
        factor = np.linalg.cholesky(covariance, upper=True)[::-1, ::-1].copy()
        diagonal = factor.diagonal()
        segments.append(ErrorFeedback(columns, diagonal**2, factor / diagonal[:, None]))
    return segments


def encode_chunks(matrix: Matrix, encode: Callable[[Array], BlockWeights]) -> BlockWeights:
    """Return `matrix` encoded by `encode`, a few megabytes at a time."""
    with add_error_context(matrix.name):
        chunks = [encode(matrix.read_rows(rows)) for rows in matrix.iterate_chunks()]
    return BlockWeights.from_row_ranges(chunks)


def round_symmetrically(weights: Array, block_format: BlockFormat) -> BlockWeights:
    """Round each weight to the nearest level of a symmetric range, which suffices for 8 bits."""
    blocks = block_format.pad_columns(weights).reshape(len(weights), -1, block_format.block_size)
    limit = block_format.zero_point - 1
    scales = block_format.round_scales(np.abs(blocks).max(2) / limit)
    integers = np.rint(blocks / scales[..., None]).clip(-limit, limit)
    return block_format.pack_weights(integers, scales, weights.shape[1])


def round_blocks(
    weights: Array, block_format: BlockFormat, feedback: list[ErrorFeedback] | None = None
) -> BlockWeights:
    """Round `weights` with searched scales, and with error compensation if there is `feedback`."""
    block_size, limit = block_format.block_size, block_format.zero_point
    columns = np.ascontiguousarray(block_format.pad_columns(weights).T)
    integers = np.empty_like(columns)
    scales = np.empty((len(columns) // block_size, len(weights)), FLOAT32)
    for segment in feedback or ():
        _round_segment(columns, segment, block_format, integers, scales)
    for index in range(0 if feedback else len(scales)):
        block = slice(index * block_size, (index + 1) * block_size)
        scales[index] = _search_scales(columns[block], np.ones(block_size, FLOAT32), block_format)
        integers[block] = np.rint(columns[block] / scales[index]).clip(-limit, limit - 1)
    blocks = integers.T.reshape(len(weights), -1, block_size)
    return block_format.pack_weights(blocks, scales.T, weights.shape[1])


def _round_segment(
    columns: Array,
    segment: ErrorFeedback,
    block_format: BlockFormat,
    integers: Array,
    scales: Array,
) -> None:
    """Round the transposed weights `columns` of `segment` into `integers` and `scales`."""
    block_size, limit = block_format.block_size, block_format.zero_point
    low, high = np.float32(-limit), np.float32(limit - 1)
    errors = columns[segment.columns]  # A column's weights, until it is rounded.
    for start in range(0, len(errors), block_size):
        block = slice(start, start + block_size)
        targets = errors[block] + segment.coefficients[block, :start] @ errors[:start]
        scale = _search_scales(targets, segment.importances[block], block_format)
        for index, target in enumerate(targets, start):
            target += segment.coefficients[index, start:index] @ errors[start:index]
            target /= scale
            np.minimum(np.maximum(np.rint(target, target), low, out=target), high, out=target)
            errors[index] -= target * scale
        integers[segment.columns[block]] = targets
        scales[segment.columns[start] // block_size] = scale


def _search_scales(block: Array, importances: Array, block_format: BlockFormat) -> Array:
    """Return the scale of least weighted error for each row of the transposed `block`.

    Its sign makes the largest weight negative, since the integers extend further on that side.
    """
    limit, high, low = block_format.zero_point, block.max(0), block.min(0)
    unit_scales = block_format.round_scales(np.where(high > -low, -high, -low) / limit)
    normalized, losses = block / unit_scales, []
    for level in _PEAK_LEVELS:
        exact = normalized * level
        errors = np.rint(exact)
        errors.clip(-limit, limit - 1, out=errors)
        errors -= exact
        losses.append(importances @ np.square(errors, out=errors) / level**2)
    levels = np.array(_PEAK_LEVELS, FLOAT32)[np.argmin(losses, axis=0)]
    return block_format.round_scales(unit_scales / levels)
