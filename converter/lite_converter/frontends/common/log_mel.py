"""Whisper's log-mel spectrogram, as nodes on samples."""

import math
from typing import NamedTuple

import numpy as np

from lite.dtypes import FLOAT32, Array
from lite.ir.value import Value
from lite.ops import elementwise as e
from lite.ops.fft import Dft
from lite.ops.movement import Concat
from lite_converter.building.builder import Builder
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.common.tensor_ops import (
    build_matmul,
    build_pad,
    select_index,
    slice_axis,
)

# Slaney's mel scale is linear up to 1 kHz, and above it rises by 27 for each factor of 6.4.
_BREAK_HERTZ, _BREAK_MELS, _LOG_HERTZ_PER_MEL = 1000.0, 15.0, math.log(6.4) / 27
_MAX_HERTZ = 8000.0
_MIN_POWER, _DYNAMIC_RANGE_DECADES = 1e-10, 8.0


class LogMelFeatures(NamedTuple):
    """`mel_count` bands of Hann windows of `fft_length` samples, one every `hop_length`."""

    sample_rate: int
    fft_length: int
    hop_length: int
    mel_count: int

    def compute_filters(self) -> Array:
        """Return the triangular filters of unit area, as `[frequency bin, band]`."""
        max_mels = _BREAK_MELS + math.log(_MAX_HERTZ / _BREAK_HERTZ) / _LOG_HERTZ_PER_MEL
        mels = np.linspace(0, max_mels, self.mel_count + 2)
        corners = _BREAK_HERTZ * np.where(
            mels < _BREAK_MELS,
            mels / _BREAK_MELS,
            np.exp((mels - _BREAK_MELS) * _LOG_HERTZ_PER_MEL),
        )
        hertz = np.fft.rfftfreq(self.fft_length, 1 / self.sample_rate)
        triangles = np.lib.stride_tricks.sliding_window_view(corners, 3)
        return np.stack([np.interp(hertz, x, [0, 2 / (x[2] - x[0]), 0]) for x in triangles], 1)

    def build_features(self, b: Builder, samples: Value) -> Value:
        """Return `[batch, frame, band]` for `samples` of shape `[batch, frames * hop_length]`."""
        hann_window = b.add_constant(np.hanning(self.fft_length + 1)[:-1], FLOAT32)
        frames = (Expression(b, self._build_frames(b, samples)) * hann_window).value
        spectrum = b.add_op(
            Dft(2, self.fft_length, one_sided=True), b.reshape(frames, (*frames.shape, 1))
        )
        real, imaginary = (Expression(b, select_index(b, spectrum, 3, part)) for part in (0, 1))
        power = real * real + imaginary * imaginary
        bands = build_matmul(b, power.value, b.add_constant(self.compute_filters(), FLOAT32))
        decades = Expression(b, bands).apply_op(e.Clip(low=_MIN_POWER)).apply_op(e.Log())
        decades *= 1 / math.log(10)
        floor = decades.reduce_axes("max", [1, 2]) - _DYNAMIC_RANGE_DECADES
        return (decades.apply_op(e.Maximum(), floor) * 0.25 + 1.0).value

    def _build_frames(self, b: Builder, samples: Value) -> Value:
        """Return `[batch, frame, sample]`: a frame is centered on the first sample of each hop."""
        (batch, sample_count), hop, length = samples.shape, self.hop_length, self.fft_length
        frame_count, offsets = sample_count // hop, range(0, length, hop)
        hop_count, before = frame_count + len(offsets) - 1, length // 2
        after = hop_count * hop - sample_count - before
        padded = build_pad(b, samples, (0, before), (0, after), "reflect")
        hops = b.reshape(padded, (batch, hop_count, hop))
        parts = [
            slice_axis(b, slice_axis(b, hops, 1, index, frame_count), 2, 0, min(hop, length - x))
            for index, x in enumerate(offsets)
        ]
        return b.add_op(Concat(2), *parts)
