"""Metrics that compare one output of a quantized model with the float model's.

Each returns the error of one sample as a power, so that the errors of different layers add up.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np

from lite.dtypes import Array

_COMPARED_CLASS_COUNT = 8


class PartKind(Enum):
    """Which elements of its channels an `OutputPart` covers."""

    GROUP = auto()
    """Channels of similar magnitude. The groups partition the tensor."""
    PEAKS = auto()
    """The elements of a group that are far from their mean, in either model."""
    CHANNEL = auto()
    """One channel, whose error its group's ratio could hide."""


@dataclass(frozen=True, eq=False)
class OutputPart:
    """The channels of a tensor, selected by `channel_mask`, that get a separate SNR."""

    name: str
    channel_mask: Array
    kind: PartKind


@dataclass(frozen=True, eq=False)
class SnrMetric:
    """The signal and the noise in each of `parts` of the tensor recorded at index `output`.

    The signal is the deviation from `center`, the float model's mean over the samples, so a
    constant offset adds no signal, and an output that ignores the input has at most 0 dB.
    """

    output: int
    center: Array
    channel_axis: int | None
    peak_thresholds: Array
    """By channel, the deviation from `center` above which an element is a peak."""
    parts: Sequence[OutputPart]

    @property
    def group_count(self) -> int:
        return sum(part.kind is PartKind.GROUP for part in self.parts)

    def measure_signal(self, expected: Array) -> Array:
        """Return each part's sum of squared deviations of `expected` from `center`."""
        center = np.broadcast_to(self.center, expected.shape)
        return self.measure_noise(expected, np.where(np.isfinite(expected), center, expected))

    def measure_noise(self, expected: Array, actual: Array) -> Array:
        """Return each part's sum of squared errors. `has_new_non_finite` covers NaN and inf."""
        with np.errstate(invalid="ignore", over="ignore"):
            errors = np.subtract(actual, expected, dtype=np.float64)
            squares = self._group_by_channel(np.where(np.isfinite(errors), errors**2, 0))
            deviations = np.maximum(np.abs(expected - self.center), np.abs(actual - self.center))
            is_peak = self._group_by_channel(deviations) > self.peak_thresholds[:, None]
        totals, peak_totals = squares.sum(1), (squares * is_peak).sum(1)
        return np.where(self._is_peaks, self._masks @ peak_totals, self._masks @ totals)

    @cached_property
    def _masks(self) -> Array:
        return np.array([part.channel_mask for part in self.parts], np.float64)

    @cached_property
    def _is_peaks(self) -> Array:
        return np.array([part.kind is PartKind.PEAKS for part in self.parts])

    def _group_by_channel(self, array: Array) -> Array:
        if self.channel_axis is not None:
            array = np.moveaxis(array, self.channel_axis, 0)
        return array.reshape(len(self.peak_thresholds), -1)


@dataclass(frozen=True)
class LabelMetric:
    """An output that is compared for equality, such as an argmax or a mask."""

    name: str
    output: int

    @staticmethod
    def measure_mismatch(expected: Array, actual: Array) -> float:
        return np.count_nonzero(expected != actual) / max(expected.size, 1)


def has_new_non_finite(expected: Array, actual: Array, is_elementwise: bool) -> bool:
    """Whether a NaN or an infinity appears, or, if `is_elementwise`, moves or disappears."""
    if not is_elementwise:
        return any(test(actual).any() > test(expected).any() for test in (np.isnan, np.isinf))
    is_finite = np.isfinite(expected) & np.isfinite(actual)
    return not np.array_equal(expected[~is_finite], actual[~is_finite], equal_nan=True)


@dataclass(frozen=True, eq=False)
class AgreementMetric:
    """The fraction of samples whose top-1 class equals the float model's.

    A few dozen samples are too few to count it. It is estimated from the noise in the margin
    between the top-1 class and the next classes, relative to `margins`, the distribution of the
    float model's top-1 margins.
    """

    name: str
    output: int
    is_probability: bool
    margins: Array

    def measure_noise(self, expected: Array, actual: Array) -> float:
        """Return the mean squared error of the top-1 class's margins over the next classes."""
        expected_scores, actual_scores = (
            compute_logits(x, self.is_probability) for x in (expected, actual)
        )
        top_classes = np.argsort(-expected_scores, 1, kind="stable")[:, : _COMPARED_CLASS_COUNT + 1]
        errors = np.take_along_axis(actual_scores - expected_scores, top_classes, 1)
        return float(np.square(errors[:, 1:] - errors[:, :1]).mean())

    @staticmethod
    def pool_noise(noises: Array) -> float:
        """Return the squared mean amplitude of `noises`, with one standard error added.

        Amplitudes are averaged because the probability of a mismatch is proportional to them.
        """
        amplitudes = np.sqrt(noises)
        return float(amplitudes.mean() + amplitudes.std() / math.sqrt(len(noises))) ** 2

    def compare_top_classes(self, expected: Array, actual: Array) -> Array:
        """Return, per batch item, whether `expected` and `actual` have the same top-1 class."""
        expected_scores, actual_scores = (
            x.reshape(len(x) if x.ndim > 1 else 1, -1) for x in (expected, actual)
        )
        return expected_scores.argmax(1) == actual_scores.argmax(1)

    def estimate_agreement(self, noise: float) -> float:
        """Return the expected agreement under Gaussian margin errors of variance `noise`."""
        if not noise:
            return 1.0
        flip_probabilities = [
            math.erfc(margin / math.sqrt(2 * noise)) / 2 for margin in self.margins.tolist()
        ]
        return 1 - sum(flip_probabilities) / len(flip_probabilities)

    def find_max_noise(self, min_agreement: float) -> float:
        """Return the largest noise whose expected agreement is `min_agreement`, by bisection."""
        low, high = -200.0, 200.0
        while high - low > 0.01:
            middle = (low + high) / 2
            low, high = (
                (middle, high)
                if self.estimate_agreement(2**middle) >= min_agreement
                else (low, middle)
            )
        return 2**low


def compute_logits(scores: Array, is_probability: bool) -> Array:
    """Return `scores` as one row per batch item, and as logarithms if `is_probability`."""
    rows = scores.reshape(len(scores) if scores.ndim > 1 else 1, -1).astype(np.float64)
    rows = np.nan_to_num(rows).clip(-1e30, 1e30)
    return np.log(rows.clip(1e-12)) if is_probability else rows


def smooth_margins(margins: Sequence[float]) -> Array:
    """Return quantiles of `margins`, with the lowest quarter spread uniformly from zero.

    Near ties determine the agreement, but a small sample contains too few of them.
    """
    point_count = 1000
    ordered = np.quantile(margins, (np.arange(point_count) + 0.5) / point_count)
    count = point_count // 4
    ordered[:count] = ordered[count] * (np.arange(count) + 0.5) / count
    return ordered
