"""Dividing a tensor into the parts that each get a separate signal-to-noise ratio (SNR)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lite.dtypes import Array
from lite_converter.quantize.metrics import OutputPart, PartKind, SnrMetric
from lite_converter.quantize.probes import Probe

# A gap of this ratio in the sorted standard deviations separates channels of different quantities.
_MIN_GAP_RATIO = 8
# A variance from fewer observations is too uncertain to find a gap, or to check one channel.
_MIN_GAP_OBSERVATIONS, _MIN_CHANNEL_OBSERVATIONS = 4, 16
_MAX_CHECKED_CHANNELS = 256
# Relative to the mean square. Below the first variance a channel has no measurable signal, and
# below the second a tensor varies only by float32 rounding.
_MIN_CHANNEL_VARIANCE, _MIN_TENSOR_VARIANCE = 1e-4, 1e-13
# A channel is sparse if it is inactive on all but about this fraction of its elements.
_MAX_SPARSE_DENSITY = 0.05
# A sparse channel with less than this fraction of their mean variance counts as inactive.
_MIN_ACTIVE_VARIANCE = 0.25
_PEAK_STANDARD_DEVIATIONS = 4
_MAX_NAMED_RUNS = 3


class Moments:
    """Statistics of each element of a tensor over the samples. Dynamic axes are pooled."""

    def __init__(self, probe: Probe) -> None:
        dims = probe.value.shape
        self._dynamic_axes = tuple(i for i, dim in enumerate(dims) if not isinstance(dim, int))
        shape = [dim if isinstance(dim, int) else 1 for dim in dims]
        self.count = 0
        self.mean, self._deviations = np.zeros(shape), np.zeros(shape)
        self.minimum, self.maximum = np.full(shape, np.inf), np.full(shape, -np.inf)

    @property
    def variance(self) -> Array:
        return self._deviations / max(self.count, 1)

    @property
    def is_constant(self) -> bool:
        return bool(self.variance.sum() <= _MIN_TENSOR_VARIANCE * np.square(self.mean).sum())

    def observe_array(self, array: Array) -> None:
        """Add `array` by Welford's algorithm, which is stable under a large constant offset."""
        if not array.size:
            return
        x, axes = np.where(np.isfinite(array), array, 0).astype(np.float64), self._dynamic_axes
        self.count += x.size // self.mean.size
        deviation = x - self.mean
        self.mean += deviation.sum(axes, keepdims=True) / self.count
        self._deviations += (deviation * (x - self.mean)).sum(axes, keepdims=True)
        self.minimum = np.minimum(self.minimum, x.min(axes, keepdims=True))
        self.maximum = np.maximum(self.maximum, x.max(axes, keepdims=True))


@dataclass(frozen=True, eq=False)
class _ChannelStatistics:
    """Statistics of each index of `axis`. With no axis, the tensor is one channel."""

    axis: int | None
    variance: Array
    is_varying: Array
    is_sparse: Array
    observation_count: int

    @staticmethod
    def from_moments(moments: Moments, axis: int | None) -> _ChannelStatistics:
        other_axes = tuple(other for other in range(moments.mean.ndim) if other != axis)
        variance, mean, power, minimum, maximum = np.atleast_1d(
            moments.variance.mean(other_axes),
            moments.mean.mean(other_axes),
            (moments.variance + np.square(moments.mean)).mean(other_axes),
            moments.minimum.min(other_axes),
            moments.maximum.max(other_axes),
        )
        is_saturated = (maximum <= 1) & (np.minimum(mean, 1 - mean) < _MAX_SPARSE_DENSITY)
        is_sparse = (minimum >= 0) & (is_saturated | (mean**2 < _MAX_SPARSE_DENSITY * power))
        is_varying = variance > _MIN_CHANNEL_VARIANCE * power
        count = moments.count * moments.mean.size // len(variance)
        return _ChannelStatistics(axis, variance, is_varying, is_sparse, count)

    def find_groups(self) -> list[Array]:
        """Return a mask per group of channels of similar magnitude, in order of first channel.

        Sparse channels stay together, since the score of a class that occurs in no sample is still
        a score.
        """
        groups = np.zeros(len(self.variance), int)
        if self.observation_count >= _MIN_GAP_OBSERVATIONS and self.is_varying.any():
            variance = np.where(self.is_varying, self.variance, self.variance.max())
            variance[self.is_sparse] = (
                self.variance[self.is_sparse].max(initial=0) or variance.max()
            )
            ordered = np.sort(variance)
            starts = ordered[1:][ordered[1:] > _MIN_GAP_RATIO**2 * ordered[:-1]]
            groups = np.searchsorted(starts, variance, "right")
        return [groups == group for group in dict.fromkeys(groups.tolist())]

    def find_checked_channels(self) -> list[int]:
        """Return the channels that have enough signal to be checked individually."""
        is_small = 1 < len(self.variance) <= _MAX_CHECKED_CHANNELS
        if not is_small or self.observation_count < _MIN_CHANNEL_OBSERVATIONS:
            return []
        sparse_variance = self.variance[self.is_sparse].sum() / max(self.is_sparse.sum(), 1)
        is_active = ~self.is_sparse | (self.variance > _MIN_ACTIVE_VARIANCE * sparse_variance)
        return np.flatnonzero(self.is_varying & is_active).tolist()

    def get_priority(self) -> tuple[bool, bool, float]:
        """Return a sort key that prefers an axis with groups, few channels and uneven variances."""
        variance = self.variance[self.is_varying]
        unevenness = np.log(variance.mean()) - np.log(variance).mean() if variance.size else 0
        is_small = len(self.variance) <= _MAX_CHECKED_CHANNELS
        return len(self.find_groups()) > 1, is_small, float(unevenness)


def build_snr_metric(probe: Probe, index: int, moments: Moments, axes: Sequence[int]) -> SnrMetric:
    """Return the metric of `probe`, recorded at `index`. `axes` are its possible channel axes."""
    if moments.is_constant:
        return build_uncentered_snr_metric(probe, index)
    candidates = [_ChannelStatistics.from_moments(moments, axis) for axis in axes]
    channels = max(
        candidates or [_ChannelStatistics.from_moments(moments, None)],
        key=_ChannelStatistics.get_priority,
    )
    parts, thresholds = [], np.zeros(len(channels.variance))
    for mask in channels.find_groups():
        name = _format_name(probe, None if mask.all() else channels.axis, np.flatnonzero(mask))
        parts += [
            OutputPart(name, mask, PartKind.GROUP),
            OutputPart(f"{name}, peaks", mask, PartKind.PEAKS),
        ]
        thresholds[mask] = _PEAK_STANDARD_DEVIATIONS * np.sqrt(channels.variance[mask].mean())
    for channel in channels.find_checked_channels():
        name, mask = _format_name(probe, channels.axis, [channel]), np.arange(len(thresholds))
        parts.append(OutputPart(name, mask == channel, PartKind.CHANNEL))
    return SnrMetric(index, moments.mean, channels.axis, thresholds, parts)


def build_uncentered_snr_metric(probe: Probe, index: int) -> SnrMetric:
    """Return a metric with one part, whose signal is the sum of squares of the whole tensor."""
    whole_tensor = OutputPart(_format_name(probe, None, []), np.ones(1, bool), PartKind.GROUP)
    return SnrMetric(index, np.zeros(()), None, np.full(1, np.inf), [whole_tensor])


def _format_name(probe: Probe, axis: int | None, indices: Sequence[int] | Array) -> str:
    """Return a name such as `output0[:, 4:84]` for `indices` of `axis`, or for the whole probe."""
    slices = {key: f"{span.start}:{span.stop}" for key, span in probe.region.items()}
    if axis is not None:
        axis = probe.axes[axis]
        runs = [*_format_runs(np.add(indices, probe.region.get(axis, range(0)).start))]
        listed = runs[:_MAX_NAMED_RUNS] + ["..."] * (len(runs) > _MAX_NAMED_RUNS)
        slices[axis] = runs[0] if len(runs) == 1 else f"[{', '.join(listed)}]"
    if not slices:
        return probe.name
    return f"{probe.name}[{', '.join(slices.get(key, ':') for key in range(max(slices) + 1))}]"


def _format_runs(indices: Array) -> Iterator[str]:
    """Yield `start:stop` for each run of consecutive `indices`."""
    for run in np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1):
        yield f"{run[0]}:{run[-1] + 1}"
