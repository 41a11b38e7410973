"""Statistics of a tensor on the calibration data, accumulated in constant memory."""

import numpy as np

from lite.dtypes import FLOAT32, Array
from lite.ir.value import Value

_PEAK_COUNT = 8
# Adjacent pixels are highly correlated, so moments are computed from a subset of each sample.
_ROWS_FOR_MOMENTS = 256
_MAX_COVARIANCE_CHANNELS = 2048


class TensorStatistics:
    """Per-channel statistics of `value`. The channel axis is the last one, if it is static.

    The covariance between channels is accumulated only if `needs_covariance`.
    """

    def __init__(self, value: Value, needs_covariance: bool) -> None:
        last_dim = value.shape[-1] if value.rank else 1
        self.channel_count = channel_count = max(last_dim, 1) if isinstance(last_dim, int) else 1
        self.peaks = np.zeros((0, 2, channel_count + 1), FLOAT32)
        """The largest per-sample extremes, in ascending order along axis 0.

        Axis 1 has the negated minimum and the maximum, both at least 0. Axis 2 has each channel,
        then the whole tensor.
        """
        self._sample_index: int | None = None
        self.sample_count = self.sampled_row_count = self.total_row_count = 0
        self._sums, self._squares, self._differences = np.zeros((3, channel_count))
        self._pair_count = 0
        has_covariance = needs_covariance and channel_count <= _MAX_COVARIANCE_CHANNELS
        self._products = np.zeros((channel_count, channel_count)) if has_covariance else None

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self._squares).all() and np.isfinite(self.peaks).all())

    @property
    def mean(self) -> Array:
        return self._sums / max(self.sampled_row_count, 1)

    @property
    def variance(self) -> Array:
        return np.maximum(self._squares / max(self.sampled_row_count, 1) - self.mean**2, 0)

    @property
    def covariance(self) -> Array | None:
        if self._products is None:
            return None
        return self._products / max(self.sampled_row_count, 1) - np.outer(self.mean, self.mean)

    @property
    def spatial_correlation(self) -> float:
        """The correlation of adjacent pixels, averaged over the channels."""
        is_varying = self.variance > 0
        if not (self._pair_count and is_varying.any()):
            return 0.0
        return float(
            1
            - np.mean(self._differences[is_varying] / self.variance[is_varying])
            / self._pair_count
            / 2
        )

    def observe_array(self, array: Array, sample_index: int | None = None) -> None:
        """Add `array`, the tensor's contents for the sample `sample_index`, or for a new one.

        A loop's iterations are correlated, so they contribute one peak per sample.
        """
        rows = array.reshape(-1, self.channel_count)
        extremes = np.maximum([-_reduce_rows(np.minimum, rows), _reduce_rows(np.maximum, rows)], 0)
        extremes = np.column_stack([extremes, extremes.max(1)])
        if sample_index is None or sample_index != self._sample_index:
            self._earlier_peaks, self._sample_extremes = self.peaks, extremes
            self._sample_index = sample_index
            self.sample_count += 1
        self._sample_extremes = np.maximum(self._sample_extremes, extremes)
        peaks = np.concatenate([self._earlier_peaks, self._sample_extremes[None]])
        self.peaks = np.sort(peaks, 0)[-_PEAK_COUNT:]
        self.total_row_count += len(rows)
        # An odd stride avoids sampling only the same columns of an image of even width.
        stride = len(rows) // _ROWS_FOR_MOMENTS | 1
        sampled_rows = rows[::stride].astype(np.float64)
        self.sampled_row_count += len(sampled_rows)
        self._sums += sampled_rows.sum(0)
        self._squares += np.square(sampled_rows).sum(0)
        neighbors = rows[1::stride]
        self._pair_count += len(neighbors)
        self._differences += np.square(sampled_rows[: len(neighbors)] - neighbors).sum(0)
        if self._products is not None:
            self._products += sampled_rows.T @ sampled_rows


def _reduce_rows(reduction: np.ufunc, rows: Array) -> Array:
    """Apply `reduction` over `rows`, which are first merged, as NumPy reduces short rows slowly."""
    merge_count = np.gcd(len(rows), 64)
    return reduction.reduce(
        reduction.reduce(rows.reshape(len(rows) // merge_count, -1)).reshape(merge_count, -1)
    )
