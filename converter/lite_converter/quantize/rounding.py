"""Rounding weights so that their errors cancel on the layer's input distribution.

Each weight's rounding error is propagated to the weights that are not yet rounded, in proportion to
the correlation of their inputs (the Optimal Brain Quantization update). The input covariance is
modeled as a Kronecker product of the measured covariance between channels and one that decays
exponentially with the distance between pixels.
"""

from dataclasses import dataclass

import numpy as np

from lite.dtypes import FLOAT32, Array
from lite_converter.quantize.statistics import TensorStatistics

_BLOCK_SIZE = 64
_MIN_DAMPING = 0.01
_MAX_SPATIAL_CORRELATION = 0.9


@dataclass(frozen=True)
class ErrorCompensation:
    """`coefficients[i, j]` times the error of channel `i` is subtracted from channel `j > i`."""

    coefficients: Array | None
    residual_variance: Array
    """The variance of each channel that later channels cannot compensate."""

    @staticmethod
    def from_statistics(stats: TensorStatistics) -> ErrorCompensation:
        """Return the compensation for an input with `stats`. Without a covariance there is none."""
        if (covariance := stats.covariance) is None:
            return ErrorCompensation(None, stats.variance)
        # A constant channel gets a small variance, so that no large error is propagated to it.
        std = np.sqrt(stats.variance + 1e-6 * stats.variance.max() + 1e-30)
        correlation = covariance / np.outer(std, std)
        # Correlations estimated from few rows are partly spurious, so they are damped more.
        np.fill_diagonal(
            correlation, 1 + _MIN_DAMPING + stats.channel_count / max(stats.sampled_row_count, 1)
        )
        coefficients, residual_variance = _compute_regressions(correlation)
        return ErrorCompensation(
            (coefficients * (std[:, None] / std)).astype(FLOAT32), residual_variance * std**2
        )

    def rescale_coefficients(self, scale: Array) -> Array | None:
        """Return `coefficients` for an input whose channels are divided by `scale`."""
        return None if self.coefficients is None else self.coefficients * (scale / scale[:, None])


def round_weights(
    scaled_weights: Array,
    channel_coefficients: Array | None,
    spatial_correlation: float,
    limit: int,
) -> Array:
    """Round `scaled_weights`, `[out, in]` or `[out, y, x, in]`, to integers within `limit`.

    Errors are propagated between input channels by `channel_coefficients`, and between kernel taps
    according to the `spatial_correlation` of adjacent pixels.
    """
    window = scaled_weights.shape[1:-1] or (1, 1)
    y, x = np.indices(window).reshape(2, -1)
    distance = np.abs(y[:, None] - y) + np.abs(x[:, None] - x)
    tap_coefficients, _ = _compute_regressions(
        np.clip(spatial_correlation, 0, _MAX_SPATIAL_CORRELATION) ** distance
    )
    taps = (
        scaled_weights.reshape(len(scaled_weights), len(y), -1)
        .transpose(1, 2, 0)
        .astype(FLOAT32, order="C")
    )
    for index, tap in enumerate(taps):
        rounded = _round_rows(tap.copy(), channel_coefficients, limit)
        error = tap - rounded
        for later_index in range(index + 1, len(taps)):
            taps[later_index] -= np.float32(tap_coefficients[index, later_index]) * error
        tap[...] = rounded
    return taps.transpose(2, 0, 1).reshape(scaled_weights.shape)


def _round_rows(rows: Array, coefficients: Array | None, limit: int) -> Array:
    """Round `rows`, one per input channel, in blocks so that most updates are matrix products."""
    if coefficients is None:
        return np.rint(rows).clip(-limit, limit)
    errors = np.empty_like(rows)
    for start in range(0, len(rows), _BLOCK_SIZE):
        end = min(start + _BLOCK_SIZE, len(rows))
        rows[start:end] -= coefficients[:start, start:end].T @ errors[:start]
        for index in range(start, end):
            compensated = rows[index] - coefficients[start:index, index] @ errors[start:index]
            rows[index] = np.rint(compensated).clip(-limit, limit)
            errors[index] = compensated - rows[index]
    return rows


def _compute_regressions(correlation: Array) -> tuple[Array, Array]:
    """Return each variable's negated regression on the later ones, and its residual variance."""
    upper = np.linalg.cholesky(np.linalg.inv(correlation)).T
    diagonal = upper.diagonal()
    return upper / diagonal[:, None], diagonal**-2
