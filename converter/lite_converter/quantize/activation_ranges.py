"""Choosing a group's scales and zero points to minimize the error in its layers' outputs."""

from collections.abc import Mapping

import numpy as np

from lite.dtypes import Array
from lite.ir.operator import Node
from lite.ir.quantization import Quantization
from lite.ir.value import Value
from lite_converter.quantize.groups import QuantizationGroup
from lite_converter.quantize.rounding import ErrorCompensation
from lite_converter.quantize.statistics import TensorStatistics

MIN_SCALE = 2.0**-40
# The minimum range of a channel, as a fraction of the median range. A channel that is zero in
# almost all samples gets the full median range.
_MIN_CHANNEL_WIDTH = 1 / 32
# Interpolation between per-channel ranges (1) and the widest range for all channels (0).
_PER_CHANNEL_EXPONENTS = (1.0, 0.75, 0.5, 0.25, 0.0)
# Clipping a peak does more harm than its squared error suggests, especially if it is a whole
# feature and not one pixel of a feature map. Its weight is
# `_CLIPPING_WEIGHT / pixel_count**_PIXEL_COUNT_EXPONENT`.
_CLIPPING_WEIGHT, _PIXEL_COUNT_EXPONENT = 100, 0.6
# A tail length fitted to few peaks is usually too short, so errors are estimated with this factor.
_TAIL_SAFETY_FACTOR = 1.5
# No channel's range extends more than this many tail lengths beyond the tensor's peak.
_MAX_TAIL_LENGTHS = 10


class _ExponentialTail:
    """The distribution of a tensor's extremes on unseen samples.

    Above `start`, the lowest recorded peak, it decays exponentially with the mean `length`. Arrays
    have the shape of one entry of `TensorStatistics.peaks`.
    """

    def __init__(self, stats: TensorStatistics) -> None:
        peaks = stats.peaks.astype(np.float64)
        self.start, self.peak = peaks[0], peaks[-1]
        self.length = (peaks - self.start).sum(0) / max(len(peaks) - 1, 1)
        weight = (
            _CLIPPING_WEIGHT / (stats.total_row_count / stats.sample_count) ** _PIXEL_COUNT_EXPONENT
        )
        # The weighted number of peaks above `start`, per tensor element.
        self.rate = np.full(stats.channel_count + 1, weight * len(peaks) / stats.total_row_count)
        self.rate[-1] /= stats.channel_count

    def compute_limits(self) -> Array:
        """Return the range limits at which widening adds as much rounding as it saves clipping.

        A bound on the whole tensor, such as that of an activation function, applies to each
        channel.
        """
        width = np.maximum(self.peak.sum(0), MIN_SCALE)
        balance = 12 * 255**2 * self.rate * self.length / width
        limits = self.start + self.length * np.log(np.maximum(balance, np.e))
        return np.minimum(limits, (self.peak + _MAX_TAIL_LENGTHS * self.length)[:, -1:])

    def estimate_errors(self, limits: Array) -> Array:
        """Return each channel's mean squared error from rounding and clipping to `limits`."""
        start, length = self.start[:, :-1], self.length[:, :-1] * _TAIL_SAFETY_FACTOR
        margin = np.maximum(limits - start, 0) / np.maximum(length, MIN_SCALE)
        clipping = 2 * self.rate[:-1] * (length**2 * np.exp(-margin)).sum(0)
        return clipping + (limits.sum(0) / 255) ** 2 / 12


def choose_quantization(
    group: QuantizationGroup,
    statistics: Mapping[Value, TensorStatistics],
    compensation: Mapping[Value, ErrorCompensation],
) -> Quantization:
    """Return the quantization of `group`, from its tensors' `statistics` and `compensation`.

    Per-channel scales reduce the rounding error of narrow channels, but they are folded into the
    weights and increase the weights' rounding error. So several interpolations between per-channel
    and per-tensor ranges are tried, and the one with the lowest estimated error in the layers'
    outputs is chosen.
    """
    tails = {value: _ExponentialTail(statistics[value]) for value in group.values}
    limits = [tail.compute_limits() for tail in tails.values()]
    best_limits = shared_limits = np.max([tensor_limits[:, -1:] for tensor_limits in limits], 0)
    if group.is_per_channel and shared_limits.any():
        channel_limits = np.max(limits, 0)[:, :-1]
        widths = channel_limits.sum(0)
        is_active = np.any([tail.start[:, :-1] for tail in tails.values()], (0, 1))
        min_widths = np.where(is_active, _MIN_CHANNEL_WIDTH, 1) * np.median(widths[widths > 0])
        channel_limits = np.where(
            widths < min_widths,
            np.maximum(channel_limits, shared_limits * min_widths / shared_limits.sum()),
            channel_limits,
        )
        relative_widths = channel_limits.sum(0) / channel_limits.sum(0).max()
        limit_options = [
            channel_limits * relative_widths ** (exponent - 1)
            for exponent in _PER_CHANNEL_EXPONENTS
        ]
        errors = np.zeros(len(limit_options))
        for layer in group.layers:
            x = layer.inputs[0]
            errors += _estimate_layer_errors(layer, limit_options, tails[x], compensation[x])
        best_limits = limit_options[int(errors.argmin())]
    width = best_limits.sum(0)
    scale = np.where(width > 0, np.maximum(width / 255, MIN_SCALE), 1 / 255)
    return Quantization.from_scale(scale, np.rint(best_limits[0] / scale).clip(0, 255) - 128, 0)


def _estimate_layer_errors(
    layer: Node, limit_options: list[Array], tail: _ExponentialTail, compensation: ErrorCompensation
) -> Array:
    """Return the squared error of `layer` for each of `limit_options`, relative to the lowest."""
    weights = layer.inputs[1].get_real_data()
    group_count, depth = len(compensation.residual_variance) // weights.shape[-1], weights.shape[-1]
    taps = weights.reshape(group_count, len(weights) // group_count, -1, depth)
    gains, max_abs = np.square(taps).sum((1, 2), np.float64).ravel(), np.abs(taps).max(2)
    errors = []
    for limits in limit_options:
        width = limits.sum(0).reshape(group_count, 1, depth)
        weight_scales = (max_abs * width).max(2) / 127
        power = (compensation.residual_variance.reshape(width.shape) / width**2).sum(
            2
        ) * taps.shape[2]
        errors.append(gains @ tail.estimate_errors(limits) + (weight_scales**2 * power).sum() / 12)
    return np.array(errors) / (min(errors) or 1)
