"""Judging a quantized detector by its detections, matched to the float model's.

Each detection of either model is matched to the other model's most similar box of its class. Their
similarity is the ratio of their scores times the overlap of their shapes, and the agreement is its
mean, weighted by score. Suppressed boxes can be matched too: which of two nearly equal boxes
survives is chance, and would dominate the measurement without affecting the accuracy.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from lite.dtypes import Array
from lite.errors import LiteError
from lite.inputs.geometry import Region
from lite.ir.graph import Graph
from lite.ir.math import NUMPY_MATH
from lite.ir.spec import TensorSpec
from lite.ops.nms import compute_iou
from lite.runtime.predictor import Predictor
from lite.tasks.detection import DetectionDecoder, Detections
from lite_converter.quantize.accuracy import AccuracyBudget, AccuracyResult, DetectionAgreement
from lite_converter.quantize.evaluator import run_dequantized
from lite_converter.quantize.records import CalibrationRecords

_MIN_DETECTION_SCORE, _MIN_CANDIDATE_SCORE = 0.1, 0.04
_MAX_CANDIDATE_COUNT = 1000
_MIN_MATCHED_IOU = 0.5
# With fewer detections in the calibration data, the outputs are compared elementwise instead.
_MIN_DETECTION_COUNT = 20
# The input is mapped to an image of this size, which is about that of the mask prototypes.
_IMAGE_SIZE = (128, 128)
# In COCO's keypoint similarity, the tolerance of an average keypoint.
_KEYPOINT_SIGMA = 0.07
# One layer's noise rarely changes a class. A few samples cannot measure the rate of such large
# errors, so they are clipped in its sensitivity.
_SENSITIVITY_QUANTILE = 0.9


class Matches(NamedTuple):
    """The score of each detection, and its error: 0 if its match is equal, and 1 if it has none."""

    scores: Array
    errors: Array


def match_detections(detections: Detections, candidates: Detections) -> Matches:
    """Match each of `detections` to the most similar of `candidates`."""
    if not len(candidates):
        return Matches(detections.scores, np.ones(len(detections)))
    boxes, other_boxes = detections.boxes[:, None], candidates.boxes[None]
    with np.errstate(all="ignore"):
        ious = compute_iou(NUMPY_MATH, *([*np.moveaxis(x, 2, 0)] for x in (boxes, other_boxes)))
        ratios = detections.scores[:, None] / candidates.scores
        ratios = np.nan_to_num(np.minimum(ratios, 1 / ratios))
    ious = np.where((boxes == other_boxes).all(2), 1, ious)  # Even if they have no area.
    ratios *= (detections.class_ids[:, None] == candidates.class_ids) & (ious >= _MIN_MATCHED_IOU)
    similarities = [
        ratios[pair] * np.mean([ious[pair], *_compare_shapes(detections, candidates, *pair)])
        for pair in enumerate((ratios * ious).argmax(1).tolist())
    ]
    return Matches(detections.scores, 1 - np.array(similarities))


def _compare_shapes(first: Detections, second: Detections, row: int, column: int) -> list[float]:
    """Return the similarity of two detections' masks and of their keypoints, if they have any."""
    similarities = []
    if first.masks is not None and second.masks is not None:
        a, b = first.masks[row], second.masks[column]
        similarities.append(1 - (a ^ b).sum() / max((a | b).sum(), 1))
    if first.keypoints is not None and second.keypoints is not None:
        offsets = (first.keypoints[row] - second.keypoints[column])[:, :2]
        area = max(np.prod(first.boxes[row, 2:] - first.boxes[row, :2]), 1e-9)
        exponents = np.square(offsets).sum(1) / (8 * area * _KEYPOINT_SIGMA**2)
        similarities.append(np.nan_to_num(np.exp(-exponents)).mean())
    return similarities


class DetectionEvaluator:
    """Compares quantized versions of a detector with its float outputs in `records`.

    The disagreement grows like the amplitude of the noise. A noise vector has one entry, its
    square, so that the noises of different layers add up.
    """

    def __init__(self, graph: Graph, records: CalibrationRecords, budget: AccuracyBudget) -> None:
        inputs, outputs = ([*map(TensorSpec.from_value, x)] for x in (graph.inputs, graph.outputs))
        create_decoder = functools.partial(DetectionDecoder, inputs, outputs, graph.metadata)
        self._detection_decoder = create_decoder(_MIN_DETECTION_SCORE)
        self._candidate_decoder = create_decoder(
            _MIN_CANDIDATE_SCORE, iou_threshold=1, max_detection_count=_MAX_CANDIDATE_COUNT
        )
        size = self._detection_decoder.input_size
        self._region = Region(_IMAGE_SIZE, size, (0, 0), size)
        self._records, self._output_count = records, len(outputs)
        self._allowed_error = 1 - budget.detection_agreement

    @classmethod
    def try_create(
        cls, graph: Graph, records: CalibrationRecords, budget: AccuracyBudget
    ) -> Self | None:
        """Return an evaluator if `graph` is a detector that finds enough objects in `records`."""
        if budget.min_snr is not None or not graph.inputs:
            return None
        try:
            evaluator = cls(graph, records, budget)
            count = sum(len(evaluator._decode_detections(record.outputs)) for record in records)
        except LiteError:
            return None
        return evaluator if count >= _MIN_DETECTION_COUNT else None

    def _decode_detections(self, outputs: Sequence[Array]) -> Detections:
        return self._detection_decoder.decode(outputs[: self._output_count], self._region)

    def measure_noise(self, expected: Sequence[Array], actual: Sequence[Array]) -> Array:
        """Return the `Matches` of the detections in the outputs `expected`, as an array."""
        candidates = self._candidate_decoder.decode(actual[: self._output_count], self._region)
        return np.array(match_detections(self._decode_detections(expected), candidates))

    def pool_noise(self, noises: Sequence[Array]) -> Array:
        """Return the noise vector of one layer, from its results of `measure_noise`."""
        scores, errors = np.hstack(noises)
        if not errors.size:
            return np.zeros(1)
        typical_errors = errors.clip(max=np.quantile(errors, _SENSITIVITY_QUANTILE))
        return np.array([np.average(typical_errors, weights=scores) ** 2])

    def find_worst_part(self, noise: Array) -> tuple[str, float]:
        """Return the name of the only part, and `noise` as a signal-to-noise ratio."""
        return "detections", -10 * math.log10(noise[0]) if noise[0] else math.inf

    def evaluate_model(self, predictor: Predictor) -> AccuracyResult:
        """Run `predictor` on all records and return its accuracy.

        The error on all samples must meet the budget with one standard error added. The held-out
        samples have too few detections for that, so they count only if they are clearly worse.
        """
        matches = []
        for inputs, expected in self._records:
            actual = run_dequantized(predictor, inputs[: len(predictor.inputs)])
            directions = self.measure_noise(expected, actual), self.measure_noise(actual, expected)
            matches.append(Matches(*np.hstack(directions)))
        totals = np.array([match.scores.sum() for match in matches])
        losses = np.array([match.scores @ match.errors for match in matches])
        held_out_count = len(self._records.held_out)
        error, standard_error = _estimate_ratio(losses, totals)
        held_out_error, margin = _estimate_ratio(losses[:held_out_count], totals[:held_out_count])
        error = max(error, held_out_error - margin)
        errors = np.hstack([match.errors for match in matches])
        return AccuracyResult(
            held_out_sample_count=held_out_count,
            fitted_sample_count=len(self._records.fitted),
            excess=np.array([((error + standard_error) / self._allowed_error) ** 2]),
            indices_by_error=np.argsort(-losses, kind="stable").tolist(),
            detections=DetectionAgreement(int((errors < 1).sum()), errors.size, 1 - error),
        )


def _estimate_ratio(losses: Array, totals: Array) -> tuple[float, float]:
    """Return the ratio of the sums of the per-sample `losses` and `totals`, and its standard error.

    The samples are independent, but the detections of one sample are not.
    """
    total = totals.sum() or 1
    ratio = losses.sum() / total
    return float(ratio), float(np.linalg.norm(losses - ratio * totals) / total)
