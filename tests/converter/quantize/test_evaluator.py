"""`AccuracyEvaluator` on outputs with a known, injected error."""

import numpy as np
import pytest

from lite.format import parse_model
from lite.format.container import read_source
from lite_converter.quantize.accuracy import AccuracyBudget
from lite_converter.quantize.evaluator import AccuracyEvaluator
from lite_converter.quantize.records import open_temporary_records
from lite_converter.quantize.result import format_findings
from lite_converter.quantize.samples import Sample
from support.models.onnx_models import (
    convert_to_bytes,
    make_onnx_model,
    make_onnx_node,
    make_random_array,
)

SAMPLE_COUNT = 32


class StubPredictor:
    """Returns prepared outputs for each input."""

    def __init__(self, graph, outputs):
        self.executable, self._outputs = self, outputs
        self.graph = graph

    def reset_state(self):
        pass

    def run(self, inputs):
        return [self._outputs[inputs[0].tobytes()]]


def evaluate_outputs(expected, actual, budget=None):
    """Return the check of an opaque model whose outputs are `expected`, quantized to `actual`."""
    expected, actual = np.float32(expected), np.float32(actual)
    model = make_onnx_model([make_onnx_node("Identity", "x")], {"x": expected.shape[1:]})
    graph = parse_model(read_source(convert_to_bytes(model)))
    outputs = {x.tobytes(): y for x, y in zip(expected, actual, strict=True)}
    with open_temporary_records(graph) as records:
        records.record_samples(graph, (Sample("", [x]) for x in expected))
        return AccuracyEvaluator(graph, records, budget or AccuracyBudget()).evaluate_model(
            StubPredictor(graph, outputs)
        )


def make_detections(class_count=80):
    """Return `[samples, 1, 4 + class_count, 300]`: pixel boxes, then sparse, uneven scores."""
    boxes = 160 + 40 * make_random_array((SAMPLE_COUNT, 1, 4, 300))
    compute_logits = 2 * make_random_array((SAMPLE_COUNT, 1, class_count, 300), 1) - 9
    compute_logits += 2 * make_random_array((class_count, 1), 2).clip(None, 1)
    return np.concatenate([boxes, 1 / (1 + np.exp(-compute_logits))], 2)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 1, 3, 2)])
@pytest.mark.parametrize(("score_gain", "meets_budget"), [(0.97, True), (0.7, False)])
def test_evaluator_measures_scores_separately_from_boxes(order, score_gain, meets_budget):
    expected = make_detections()
    actual = expected * np.float32([1] * 4 + [score_gain] * 80)[:, None]
    check = evaluate_outputs(expected.transpose(order), actual.transpose(order))
    prefix = ":, " * (order.index(2) - 1)
    part_snrs = dict(check.snr)
    assert part_snrs[f"y[{prefix}0:4]"] == np.inf
    assert part_snrs[f"y[{prefix}4:84]"] == pytest.approx(-20 * np.log10(1 - score_gain), abs=0.5)
    assert check.meets_budget == meets_budget


def test_evaluator_groups_interleaved_keypoint_confidences():
    expected = make_random_array((SAMPLE_COUNT, 1, 20, 51)) * np.tile([50, 50, 0.2], 17)
    check = evaluate_outputs(expected, expected + 0.1 * make_random_array(expected.shape, 1))
    assert dict(check.snr)["y[:, :, [2:3, 5:6, 8:9, ...]]"] == pytest.approx(6, abs=0.5)
    assert not check.meets_budget


def test_evaluator_rejects_single_inaccurate_channel():
    """The channel corresponds to the objectness score next to 80 class scores."""
    expected = 1 / (1 + np.exp(6 - 2 * make_random_array((SAMPLE_COUNT, 1, 300, 81))))
    actual = expected * np.float32([0.5] + [1] * 80)
    check = evaluate_outputs(expected, actual)
    part_snrs = dict(check.snr)
    assert part_snrs["y"] > 20 and part_snrs["y[:, :, 0:1]"] == pytest.approx(6, abs=1)
    assert not check.meets_budget


def test_evaluator_rejects_lost_peaks_above_dense_background():
    expected = make_random_array((SAMPLE_COUNT, 1, 100, 300)) - 10
    for index, sample in enumerate(expected):
        sample[0, index, index] = 0
    check = evaluate_outputs(expected, np.minimum(expected, -6))
    part_snrs = dict(check.snr)
    assert part_snrs["y"] > 25 and part_snrs["y, peaks"] < 10
    assert not check.meets_budget


@pytest.mark.parametrize("offsets", [[100], [100] * 256, [300, 100, 50, 20]])
def test_evaluator_rejects_constant_output_near_large_offset(offsets):
    expected = make_random_array((SAMPLE_COUNT, 1, len(offsets))) + np.float32(offsets)
    check = evaluate_outputs(expected, np.broadcast_to(offsets, expected.shape))
    assert dict(check.snr)["y"] < 1
    assert not check.meets_budget


@pytest.mark.parametrize("corrupt_value", [np.nan, np.inf])
@pytest.mark.parametrize(
    "budget", [AccuracyBudget(), AccuracyBudget(min_agreement=0.5), AccuracyBudget(min_snr=-100)]
)
@pytest.mark.parametrize("is_probability", [False, True])
def test_evaluator_rejects_one_non_finite_element(corrupt_value, budget, is_probability):
    expected = 3 * make_random_array((SAMPLE_COUNT, 1, 10))
    if is_probability:
        expected = np.exp(expected) / np.exp(expected).sum(2, keepdims=True)
    actual = expected.copy()
    actual[0, 0, expected[0].argmin()] = corrupt_value
    assert evaluate_outputs(expected, expected, budget).meets_budget
    check = evaluate_outputs(expected, actual, budget)
    assert not check.meets_budget and np.isfinite(check.excess).all()
    assert "NaN or an infinity differs from the float model's on 1 " in "".join(
        format_findings(check)
    )


@pytest.mark.parametrize("active_index", range(4))
def test_evaluator_detects_rare_event_in_any_sample(active_index):
    expected = 1e-3 * np.abs(make_random_array((4, 1, 50, 3)))
    actual = expected.copy()
    expected[active_index, 0, 7, 1] = 0.9
    assert not evaluate_outputs(expected, actual).meets_budget


def test_evaluator_adds_standard_error_to_uneven_noise():
    expected = make_random_array((8, 1, 50, 40))
    even_errors = 0.09 * make_random_array(expected.shape, 1)
    assert evaluate_outputs(expected, expected + 0.9 * even_errors).meets_budget
    uneven_errors = 0.9 * even_errors * np.sqrt([8, 0, 0, 0, 0, 0, 0, 0]).reshape(8, 1, 1, 1)
    check = evaluate_outputs(expected, expected + uneven_errors)
    assert check.snr[0][1] > 20 and not check.meets_budget


def test_evaluator_ignores_offset_of_class_scores():
    expected = (
        make_random_array((SAMPLE_COUNT, 1, 10))
        + 10 * np.eye(10)[np.arange(SAMPLE_COUNT) % 10, None]
        - 20
    )
    assert evaluate_outputs(expected, expected + 1).meets_budget
    constant = evaluate_outputs(expected, np.broadcast_to(expected.mean(0), expected.shape))
    assert constant.snr[0][1] > 15 and not constant.meets_budget
