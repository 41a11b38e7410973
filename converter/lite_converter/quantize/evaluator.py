"""Running a quantized model on the calibration records, and comparing it with the budget."""

import math
from collections.abc import Sequence

import numpy as np

from lite.dtypes import Array
from lite.errors import InputError
from lite.ir.graph import Graph
from lite.runtime.executable import Executable
from lite.runtime.predictor import Predictor
from lite_converter.quantize.accuracy import AccuracyBudget, AccuracyResult, Top1Agreement
from lite_converter.quantize.metric_selection import select_metrics
from lite_converter.quantize.metrics import AgreementMetric, PartKind, has_new_non_finite
from lite_converter.quantize.probes import Discontinuity
from lite_converter.quantize.records import CalibrationRecords, dequantize_outputs
from lite_targets.cpu import CpuTarget

# The lowest SNR of many channels is well below their pooled SNR, even in an accurate model.
_CHANNEL_MARGIN_DB = 10.0
# The allowed fraction of samples with a new NaN or infinity: far less than one sample.
_MAX_NON_FINITE_FRACTION = 1e-6
_MIN_SIGNAL = float(np.finfo(np.float32).tiny)


def create_predictor(graph: Graph) -> Predictor:
    """Return a predictor for `graph`, compiled for the CPU if possible.

    The compilation cache is bypassed, since the graph is temporary.
    """
    target = CpuTarget()
    return Predictor(Executable.from_graph(graph) if target.obstacle() else target.compile(graph))


def run_dequantized(predictor: Predictor, inputs: Sequence[Array]) -> list[Array]:
    """Run `predictor` on `inputs` from its initial state, and return the real output values."""
    predictor.reset_state()
    return dequantize_outputs(predictor.executable.graph, predictor.run(list(inputs)))


def _replace_if_resized(expected: Array, actual: Array) -> Array:
    """Return `actual`, or if its data gave it another shape, an array that is wrong throughout."""
    if actual.shape == expected.shape:
        return actual
    return -expected if expected.dtype.kind == "f" else ~expected


class AccuracyEvaluator:
    """Compares quantized versions of `graph` with its float outputs in `records`.

    A noise vector has one entry per output part, per agreement metric and per label metric, in that
    order, and a last one for non-finite elements. `allowed_noise` is the vector of the limits that
    `budget` implies.
    """

    def __init__(self, graph: Graph, records: CalibrationRecords, budget: AccuracyBudget) -> None:
        self._records, self._min_agreement = records, budget.agreement
        self.metrics = metrics = select_metrics(graph, records, budget.min_agreement is not None)
        if budget.min_agreement is not None and not (metrics.agreements or metrics.labels):
            raise InputError(
                "--min-agreement requires class scores, labels or detections, but no output is a "
                "vector of class scores: use --min-snr instead"
            )
        self._parts = [part for snr_metric in metrics.snr_metrics for part in snr_metric.parts]
        self._kinds = np.array([part.kind for part in self._parts])
        self._first_label_index = len(self._parts) + len(metrics.agreements)
        self._signals = np.array([self._measure_signal(record.outputs) for record in records])
        self._signal = np.maximum(self._signals.mean(0), _MIN_SIGNAL)
        # A part of kind PEAKS has no signal, and so no SNR, if the float model has no peaks.
        self._is_measured = (self._kinds != PartKind.PEAKS) | self._signals.any(0)
        self.allowed_noise = np.array(
            [
                *self._get_allowed_part_noise(budget),
                *map(self._get_allowed_margin_noise, metrics.agreements),
                *(self._get_allowed_mismatch_fraction(m.output) for m in metrics.labels),
                _MAX_NON_FINITE_FRACTION,
            ]
        )

    def measure_noise(self, expected: Sequence[Array], actual: Sequence[Array]) -> Array:
        """Return the noise vector of one sample, from the `expected` and `actual` tensors."""
        metrics, probe_set = self.metrics, self._records.probe_set
        actual = list(map(_replace_if_resized, expected, actual, strict=False))
        has_non_finite = any(
            has_new_non_finite(
                expected[index],
                actual[index],
                probe_set.discontinuities.get(value) is not Discontinuity.SELECTED,
            )
            for index, value in enumerate(probe_set.values)
        )
        return np.hstack(
            [
                *(
                    m.measure_noise(expected[m.output], actual[m.output])
                    for m in metrics.snr_metrics
                ),
                *(
                    m.measure_noise(expected[m.output], actual[m.output])
                    for m in metrics.agreements
                ),
                *(m.measure_mismatch(expected[m.output], actual[m.output]) for m in metrics.labels),
                float(has_non_finite),
            ]
        )

    def pool_noise(self, noises: Sequence[Array]) -> Array:
        """Return one noise vector that combines the per-sample vectors `noises`."""
        pooled = np.mean(noises, 0)
        for index, metric in enumerate(self.metrics.agreements, len(self._parts)):
            pooled[index] = metric.pool_noise(np.array([noise[index] for noise in noises]))
        return pooled

    def find_worst_part(self, noise: Array) -> tuple[str, float] | None:
        """Return the name and SNR of the part with the lowest SNR, ignoring single channels."""
        indices = np.flatnonzero(self._is_measured & (self._kinds != PartKind.CHANNEL))
        part_snrs = [self._compute_part_snr(noise, index) for index in indices.tolist()]
        return min(part_snrs, key=lambda part_snr: part_snr[1], default=None)

    def evaluate_model(self, predictor: Predictor) -> AccuracyResult:
        """Run `predictor` on all records and return its accuracy.

        Each metric reports the worse of its results on the held-out samples and on all samples.
        Only held-out samples reveal clipping, but they may be too few to contain a rare event.
        """
        agreements, held_out_count = self.metrics.agreements, len(self._records.held_out)
        noises: list[Array] = []
        matches: list[list[bool]] = [[] for _ in agreements]
        for inputs, expected in self._records:
            actual = run_dequantized(predictor, inputs)
            if len(noises) < held_out_count:
                for is_match, metric in zip(matches, agreements, strict=True):
                    scores = expected[metric.output], actual[metric.output]
                    is_match += metric.compare_top_classes(*scores).tolist()
            noises.append(self.measure_noise(expected, actual))
        held_out_noise, held_out_excess = self._estimate_noise(noises[:held_out_count])
        overall_noise, overall_excess = self._estimate_noise(noises)
        noise = np.maximum(held_out_noise, overall_noise)
        excess, agreement = np.maximum(held_out_excess, overall_excess), []
        is_held_out_worse = held_out_excess.max() >= overall_excess.max()
        ranked_noises = np.array(noises[:held_out_count] if is_held_out_worse else noises)
        for index, (metric, is_match) in enumerate(
            zip(agreements, matches, strict=True), len(self._parts)
        ):
            top1 = Top1Agreement(
                sum(is_match), len(is_match), metric.estimate_agreement(noise[index])
            )
            agreement.append((metric.name, top1))
            mismatch_count = top1.sample_count - top1.match_count
            if mismatch_count > self._get_allowed_mismatch_count(top1.sample_count):
                excess[index] = max(excess[index], 2)
        worst_excess = (ranked_noises / self.allowed_noise).max(1)
        labels = enumerate(self.metrics.labels, self._first_label_index)
        return AccuracyResult(
            held_out_sample_count=held_out_count,
            fitted_sample_count=len(self._records.fitted),
            snr=[
                self._compute_part_snr(noise, index) for index in self._select_reported_parts(noise)
            ],
            agreement=agreement,
            labels=[(metric.name, 1 - noise[index]) for index, metric in labels],
            non_finite_sample_count=int(sum(sample_noise[-1] for sample_noise in noises)),
            has_constant_outputs=self.metrics.is_constant,
            excess=excess,
            indices_by_error=np.argsort(-worst_excess, kind="stable").tolist(),
        )

    def _estimate_noise(self, noises: Sequence[Array]) -> tuple[Array, Array]:
        """Return the pooled noise of the first `len(noises)` records, and its excess.

        A part's excess includes one standard error, so that few samples do not pass by chance.
        """
        noise, parts = self.pool_noise(noises), slice(len(self._parts))
        signals = self._signals[: len(noises)]
        # The SNR uses these samples' signal, unless that is below the mean of all samples.
        signal = np.maximum(signals.mean(0), self._signal)
        residuals = np.array(noises)[:, parts] - signals / signal * noise[parts]
        noise[parts] *= self._signal / signal
        upper_bound = noise.copy()
        upper_bound[parts] += residuals.std(0) / math.sqrt(len(noises)) * self._signal / signal
        return noise, upper_bound / self.allowed_noise

    def _measure_signal(self, outputs: Sequence[Array]) -> list[float]:
        return [x for m in self.metrics.snr_metrics for x in m.measure_signal(outputs[m.output])]

    def _get_allowed_part_noise(self, budget: AccuracyBudget) -> Array:
        """Return the noise limit of each output part under `budget`."""
        limits = [
            budget.get_min_snr(snr_metric in self.metrics.class_snr_metrics)
            for snr_metric in self.metrics.snr_metrics
            for _ in snr_metric.parts
        ]
        decibels = np.array([-math.inf if limit is None else limit for limit in limits], float)
        decibels -= _CHANNEL_MARGIN_DB * (self._kinds == PartKind.CHANNEL)
        return np.where(self._is_measured, self._signal * 10 ** (-decibels / 10), math.inf)

    def _get_allowed_margin_noise(self, metric: AgreementMetric) -> float:
        return metric.find_max_noise(self._min_agreement) if self._min_agreement else math.inf

    def _get_allowed_mismatch_count(self, count: int) -> float:
        """Return the budget's mismatch count for `count` items, plus three standard deviations."""
        expected_count = count * (1 - (self._min_agreement or 0))
        return expected_count + 3 * math.sqrt(expected_count) + 1

    def _get_allowed_mismatch_fraction(self, output: int) -> float:
        count = max(sum(record.outputs[output].size for record in self._records.held_out), 1)
        return self._get_allowed_mismatch_count(count) / count

    def _compute_part_snr(self, noise: Array, index: int) -> tuple[str, float]:
        ratio = self._signal[index] / noise[index] if noise[index] else math.inf
        return self._parts[index].name, 10 * math.log10(ratio)

    def _select_reported_parts(self, noise: Array) -> list[int]:
        """Return every group, and any other part that is the closest of all to its limit."""
        relative_noise = noise[: len(self._parts)] / self._signal * self._is_measured
        relative_noise[self._kinds == PartKind.CHANNEL] *= 10 ** (-_CHANNEL_MARGIN_DB / 10)
        worst_index = relative_noise.argmax() if self._parts else None
        return [
            i for i, kind in enumerate(self._kinds) if kind is PartKind.GROUP or i == worst_index
        ]
