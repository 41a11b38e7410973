"""The result of quantizing a model, and its summary for the user."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lite_converter.quantize.accuracy import AccuracyResult

_MIN_HELD_OUT_SAMPLES = 16
_MAX_LISTED_LAYERS = 12
_MAX_LISTED_PARTS = 16


@dataclass(frozen=True)
class LayerResult:
    """The result for one layer, for the consumers of one tensor, or for a tensor without layers.

    `fallback_reason` is None if it is quantized. Otherwise it runs in `fallback_precision`.
    """

    name: str
    fallback_reason: str | None = None
    worst_part: str | None = None
    snr: float | None = None
    """The SNR of the output part `worst_part` when only this layer is quantized, if measured."""
    input_range: tuple[float, float] | None = None
    """The real range that its quantized input represents, over all channels."""
    fallback_precision: str = "float32"


@dataclass(frozen=True)
class QuantizationResult:
    """The result of `quantize_graph`. `check` is None without calibration data."""

    mode: str
    layers: Sequence[LayerResult]
    check: AccuracyResult | None
    seconds: tuple[float, float] | None
    """The latency of the float model and of the quantized model on this machine."""

    def format_lines(self) -> Iterator[str]:
        """Yield a summary of the speedup, the accuracy and the layers at a higher precision."""
        if self.seconds:
            before, after = self.seconds
            times = f"{after * 1e3:.3g} ms, from {before * 1e3:.3g} ms"
            yield f"speed: {before / after:.2f}x float32 on this machine ({times}, one thread)"
        yield from self.format_accuracy()
        fallback_layers = [layer for layer in self.layers if layer.fallback_reason]
        if not self.layers:
            yield f"the model has no layer that {self.mode} applies to: it stays float32"
        for precision in dict.fromkeys(layer.fallback_precision for layer in fallback_layers):
            names = [
                layer.name for layer in fallback_layers if layer.fallback_precision == precision
            ]
            unlisted_count = len(names) - _MAX_LISTED_LAYERS
            listed = "; ".join(names[:_MAX_LISTED_LAYERS])
            if unlisted_count > 0:
                listed += f"; and {unlisted_count} more"
            yield f"kept in {precision} ({len(names)} of {len(self.layers)}): {listed}"

    def format_accuracy(self) -> Iterator[str]:
        """Yield the results of the accuracy check, or the reason why there are none."""
        if not (check := self.check):
            yield "accuracy: NOT CHECKED; pass --calibration to enforce an accuracy budget"
            return
        if check.has_constant_outputs:
            yield (
                "accuracy: NOT CHECKED; the float model's outputs are the same on every sample: "
                "check --mean, --std and the calibration data"
            )
            return
        yield (
            f"checked against float32 on {check.held_out_sample_count} held-out and "
            f"{check.fitted_sample_count} calibration samples:"
        )
        yield from (f"  {line}" for line in format_findings(check))
        if check.held_out_sample_count < _MIN_HELD_OUT_SAMPLES:
            recommended_count = 4 * _MIN_HELD_OUT_SAMPLES
            yield f"  too few samples for a reliable estimate: use at least {recommended_count}"


def format_findings(check: AccuracyResult) -> Iterator[str]:
    """Yield a line per metric of `check`. Only the parts with the lowest SNR are listed."""
    if detections := check.detections:
        yield (
            f"detections: {detections.fraction:.1%} agreement in scores and boxes "
            f"({detections.match_count} of {detections.detection_count} matched)"
        )
    for name, top1 in check.agreement:
        yield (
            f"{name}: top-1 agreement {top1.match_count / top1.sample_count:.1%} "
            f"({top1.match_count} of {top1.sample_count}), "
            f"{top1.expected_fraction:.1%} expected from the noise"
        )
    for name, fraction in check.labels:
        yield f"{name}: {fraction:.1%} of the labels agree"
    ranking = sorted(range(len(check.snr)), key=lambda index: check.snr[index][1])
    for index in sorted(ranking[:_MAX_LISTED_PARTS]):
        name, decibels = check.snr[index]
        yield f"{name}: signal to noise {decibels:.1f} dB"
    if unlisted := ranking[_MAX_LISTED_PARTS:]:
        yield f"{len(unlisted)} more parts: at least {check.snr[unlisted[0]][1]:.1f} dB"
    if count := check.non_finite_sample_count:
        yield f"a NaN or an infinity differs from the float model's on {count} samples"
