"""The steps common to all quantization modes: planning, accuracy check, fallback and timing."""

import dataclasses
from collections.abc import Iterable, Mapping
from itertools import count

import numpy as np

from lite.dtypes import Array
from lite.errors import UnsupportedError
from lite.ir.graph import Graph
from lite.runtime.predictor import Predictor
from lite_converter.quantize.accuracy import AccuracyBudget, AccuracyResult
from lite_converter.quantize.candidates import QuantizationCandidate, QuantizationPlan
from lite_converter.quantize.decisions import pin_decisions
from lite_converter.quantize.detections import DetectionEvaluator
from lite_converter.quantize.evaluator import AccuracyEvaluator, create_predictor
from lite_converter.quantize.int8 import plan_int8
from lite_converter.quantize.int16_split import split_activations
from lite_converter.quantize.ordered_layers import order_dense_layers
from lite_converter.quantize.probes import expose_values
from lite_converter.quantize.records import CalibrationRecords, open_temporary_records
from lite_converter.quantize.result import LayerResult, QuantizationResult, format_findings
from lite_converter.quantize.samples import Sample
from lite_converter.quantize.search import select_exclusions
from lite_converter.quantize.sensitivity import measure_sensitivity
from lite_converter.quantize.timing import measure_latency
from lite_converter.quantize.weights import ENCODERS, plan_weights

MODES = ("int8", *ENCODERS)
# The conversion fails if less than this fraction of the possible cost saving remains.
_MIN_SAVING_FRACTION = 0.1
# More 16-bit layers are tried only within these limits: of the attempts, of the noise relative to
# the budget, and of the fraction of the cost saving that is lost.
_MAX_INT16_ATTEMPTS, _MAX_INT16_EXCESS, _MAX_INT16_FRACTION = 3, 1.5, 0.3


def quantize_graph(
    graph: Graph,
    mode: str,
    samples: Iterable[Sample] | None,
    budget: AccuracyBudget,
    measure_layers: bool,
) -> tuple[Graph, QuantizationResult]:
    """Return `graph` quantized in `mode`, and a summary of the result.

    With `samples`, layers fall back to a higher precision until `budget` is met. If
    `measure_layers`, each layer's error is measured even if no fallback is required.
    """
    if samples is None:
        plan = plan_weights(graph, mode)
        layers = _list_layer_results(plan, {}, {})
        return plan.build_graph(), QuantizationResult(mode, layers, None, None)
    with open_temporary_records(graph) as records:
        plan = _create_plan(graph, mode, samples, records)
        search = _PrecisionSearch(plan, records, budget, mode == "int8")
        check = search.meet_budget()
        if measure_layers and plan.candidates:
            search.get_sensitivity(check)
        inputs = records.fitted[0].inputs[: len(graph.inputs)]
    quantized_graph, seconds = search.build_final_graph(), None
    # Timing compiles the float model, and the quantized one again if it was evaluated with probes.
    # It must not need more compilations than the conversion did.
    if measure_layers or search.excluded or not search.has_probes:
        if search.has_probes:
            search.compile_graph(quantized_graph)
        quantized_seconds = measure_latency(search.predictor, inputs)
        float_seconds = measure_latency(create_predictor(graph), inputs)
        if float_seconds and quantized_seconds:
            seconds = float_seconds, quantized_seconds
    return quantized_graph, QuantizationResult(mode, search.list_layer_results(), check, seconds)


def _create_plan(
    graph: Graph, mode: str, samples: Iterable[Sample], records: CalibrationRecords
) -> QuantizationPlan:
    """Return the plan for `graph` in `mode`, and store `samples` in `records`."""
    if mode == "int8":
        return plan_int8(graph, samples, records)
    records.record_samples(graph, samples)
    return plan_weights(graph, mode)


class _PrecisionSearch:
    """Finds the candidates of `plan` to exclude, so that the model meets `budget`.

    `excluded` contains indices into `plan.candidates`. If `has_probes`, the graphs that are
    evaluated have the probed tensors as additional outputs, and the pinned decisions as additional
    inputs. If `allows_int16`, excluded layers get 16-bit activations where the budget permits.
    """

    predictor: Predictor

    def __init__(
        self,
        plan: QuantizationPlan,
        records: CalibrationRecords,
        budget: AccuracyBudget,
        allows_int16: bool,
    ) -> None:
        self.records, self._allows_int16 = records, allows_int16
        self.plan = self._unprobed_plan = plan
        detection_evaluator = DetectionEvaluator.try_create(plan.graph, records, budget)
        self.evaluator = detection_evaluator or AccuracyEvaluator(plan.graph, records, budget)
        probes = records.probe_set.values[len(plan.graph.outputs) :]
        decisions = records.probe_set.decisions
        self.has_probes = bool(probes or decisions) and not detection_evaluator
        if self.has_probes:
            probed_graph = expose_values(pin_decisions(plan.graph, decisions), probes)
            self.plan = dataclasses.replace(plan, graph=probed_graph)
        self._savings = np.array([*map(records.workload.estimate_saving, plan.candidates)])
        self._substitutes: list[QuantizationCandidate] = []
        self.excluded: set[int] = set()
        self._sensitivity: Array | None = None
        self.fallback_precision = "float32"

    def get_sensitivity(self, check: AccuracyResult) -> Array:
        """Return each candidate's noise vector, which is measured on the first call."""
        if self._sensitivity is None:
            self._sensitivity = measure_sensitivity(self.plan, self.evaluator, self.records, check)
        return self._sensitivity

    def meet_budget(self) -> AccuracyResult:
        """Exclude candidates until the budget is met, and return the final accuracy."""
        self.compile_graph(self.plan.build_graph())
        check = initial_check = self.evaluator.evaluate_model(self.predictor)
        for iteration in count(1):
            if check.meets_budget or not self.plan.candidates:
                break
            self.excluded = self._extend_exclusions(self.excluded, check, iteration)
            if self._get_lost_fraction(self.excluded) > 1 - _MIN_SAVING_FRACTION:
                raise UnsupportedError(
                    "the accuracy budget can be met only by leaving nearly all of the model in "
                    "float32. The fully quantized model has:\n  "
                    + "\n  ".join(format_findings(initial_check))
                    + "\nLower --min-agreement or --min-snr, check --mean, --std and the "
                    "calibration data, or choose another --quantize"
                )
            if self._allows_int16 and (int16_check := self._try_int16_fallback(iteration)):
                return int16_check
            candidates = self._get_candidates(self.excluded)
            if self._allows_int16:
                self._substitutes = order_dense_layers(self.plan.graph, candidates)
            self.compile_graph(self.plan.build_graph(candidates, self._substitutes))
            check = self.evaluator.evaluate_model(self.predictor)
        return check

    def _try_int16_fallback(self, first_iteration: int) -> AccuracyResult | None:
        """Give `excluded` 16-bit activations, or return None if that misses the budget.

        Only integer layers give the same bytes on every target, so a narrow miss is answered with a
        few more 16-bit layers.
        """
        excluded = self.excluded
        for iteration in range(first_iteration, first_iteration + _MAX_INT16_ATTEMPTS):
            candidates = self._get_candidates(excluded)
            substitutes = split_activations(self.plan.graph, candidates)
            self.compile_graph(self.plan.build_graph(candidates, substitutes))
            if (check := self.evaluator.evaluate_model(self.predictor)).meets_budget:
                self.excluded, self._substitutes = excluded, substitutes
                self.fallback_precision = "16 bits"
                return check
            excluded = self._extend_exclusions(excluded, check, iteration + 1)
            is_narrow_miss = check.excess.max() <= _MAX_INT16_EXCESS
            if not is_narrow_miss or self._get_lost_fraction(excluded) > _MAX_INT16_FRACTION:
                break
        return None

    def _extend_exclusions(
        self, excluded: set[int], check: AccuracyResult, iteration: int
    ) -> set[int]:
        """Return `excluded` and the candidates whose exclusion should remove `check`'s excess."""
        noise = self.get_sensitivity(check)
        return excluded.union(
            select_exclusions(noise, self._savings, check.excess, excluded, iteration)
        )

    def _get_lost_fraction(self, excluded: set[int]) -> float:
        return self._savings[list(excluded)].sum() / self._savings.sum()

    def compile_graph(self, graph: Graph) -> None:
        """Replace `predictor` by one that runs `graph`."""
        if hasattr(self, "predictor"):
            self.predictor.close()
        self.predictor = create_predictor(graph)

    def build_final_graph(self) -> Graph:
        """Return the accepted graph, without probes."""
        return self._unprobed_plan.build_graph(
            self._get_candidates(self.excluded), self._substitutes
        )

    def list_layer_results(self) -> list[LayerResult]:
        noises = [] if self._sensitivity is None else list(self._sensitivity)
        worst_parts = dict(enumerate(map(self.evaluator.find_worst_part, noises)))
        # A matrix product has no tensors to split, so its fallback is always float32.
        precisions = {
            index: self.fallback_precision
            if self.plan.candidates[index].quantizations
            else "float32"
            for index in self.excluded
        }
        return _list_layer_results(self.plan, precisions, worst_parts)

    def _get_candidates(self, indices: set[int]) -> list[QuantizationCandidate]:
        return [self.plan.candidates[index] for index in sorted(indices)]


def _list_layer_results(
    plan: QuantizationPlan,
    fallback_precisions: Mapping[int, str],
    worst_parts: Mapping[int, tuple[str, float] | None],
) -> list[LayerResult]:
    """Return a result per candidate and skipped layer. The mappings are by candidate index."""
    layer_results = [
        LayerResult(
            candidate.name,
            "needed for the accuracy budget" if index in fallback_precisions else None,
            worst_part,
            snr,
            _compute_input_range(candidate),
            fallback_precisions.get(index, "float32"),
        )
        for index, candidate in enumerate(plan.candidates)
        for worst_part, snr in [worst_parts.get(index) or (None, None)]
    ]
    return layer_results + [
        LayerResult(node.name, reason) for node, reason in plan.skip_reasons.items()
    ]


def _compute_input_range(candidate: QuantizationCandidate) -> tuple[float, float] | None:
    """Return the real range that the int8 tensors of `candidate` represent, if it has any."""
    if not (quantization := next(iter(candidate.quantizations.values()), None)):
        return None
    low, high = ((limit - quantization.zero_point) * quantization.scale for limit in (-128, 127))
    return float(low.min()), float(high.max())
