"""The accuracy budget, and the fallback to a higher precision that enforces it."""

import numpy as np
import pytest

import lite
from lite_converter.quantize.metrics import AgreementMetric, smooth_margins
from support.cases import traps
from support.models.onnx_models import load_onnx, make_onnx_model, make_onnx_node, make_random_array
from support.models.quantizer_models import (
    compute_snr,
    convert_onnx,
    make_ill_conditioned_mlp,
    make_mlp,
)

INT8_OPTIONS = {"quantize": "int8", "calibration": make_random_array((80, 32))}


def list_fallback_layers(result):
    return [layer.name for layer in result.quantization.layers if layer.fallback_reason]


def test_search_excludes_and_lists_only_sensitive_layers(tmp_path):
    result, path = convert_onnx(make_ill_conditioned_mlp(), tmp_path, **INT8_OPTIONS)
    assert [name.split("#")[0] for name in list_fallback_layers(result)] == ["dense2", "sensitive"]
    assert "kept in float32 (2 of 4): dense2" in "\n".join(result.format_lines())
    quantized, reference = lite.load(path, "numpy"), load_onnx(make_ill_conditioned_mlp(), "numpy")
    unseen_samples = make_random_array((50, 1, 32), 7)
    assert (
        compute_snr(
            [quantized.run(x) for x in unseen_samples], [reference.run(x) for x in unseen_samples]
        )
        > 20
    )


def test_search_excludes_no_layer_with_lower_budget(tmp_path):
    result, _ = convert_onnx(make_ill_conditioned_mlp(), tmp_path, min_snr=3, **INT8_OPTIONS)
    assert list_fallback_layers(result) == [] and 3 < result.quantization.check.snr[0][1] < 20


def test_quantization_is_deterministic(tmp_path):
    first, second = (
        convert_onnx(make_ill_conditioned_mlp(), tmp_path, name, **INT8_OPTIONS)[1] for name in "ab"
    )
    assert first.read_bytes() == second.read_bytes()


def test_convert_writes_no_file_if_budget_is_unreachable(tmp_path):
    with pytest.raises(lite.UnsupportedError, match=r"(?s)nearly all.*signal to noise \d+"):
        convert_onnx(
            make_mlp(32, 64, 8), tmp_path, min_snr=80, report=tmp_path / "r.html", **INT8_OPTIONS
        )
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def test_calibration_ignores_held_out_samples(tmp_path):
    """An outlier widens the range unless it is the one held-out sample."""
    is_widened = []
    for index in range(4):
        samples = make_random_array((4, 32))
        samples[index] *= 1000
        options = {"quantize": "int8", "calibration": samples, "min_snr": -100}
        result = convert_onnx(make_mlp(32, 8), tmp_path, **options)[0].quantization
        is_widened.append(result.layers[0].input_range[1] > 500)
        assert (result.check.held_out_sample_count, result.check.fitted_sample_count) == (1, 3)
        assert "too few samples" in "\n".join(result.format_lines())
    assert sum(is_widened) == 3


def test_summary_reports_agreement_for_class_scores(tmp_path):
    result, _ = convert_onnx(make_mlp(32, 64, 10, softmax=True), tmp_path, **INT8_OPTIONS)
    [(name, top1)], text = result.quantization.check.agreement, "\n".join(result.format_lines())
    assert (
        (name, top1.sample_count) == ("y", 20)
        and top1.match_count >= 18
        and top1.expected_fraction >= 0.95
    )
    assert f"({top1.match_count} of 20)" in text and "x float32 on this machine" in text
    assert "too few" not in text


def test_metric_selection_omits_agreement_for_embedding(tmp_path):
    result, _ = convert_onnx(make_mlp(32, 256), tmp_path, **INT8_OPTIONS)
    assert not result.quantization.check.agreement


@pytest.mark.parametrize("row_count", [1, 20])
def test_metric_selection_omits_agreement_for_box_rows(row_count, tmp_path):
    weights = {"w": make_random_array((32, 5 * row_count)), "shape": np.array([row_count, 5])}
    weights["sizes"] = np.float32([300, 300, 300, 300, 1])
    nodes = [
        make_onnx_node("MatMul", "x w", "m"),
        make_onnx_node("Reshape", "m shape", "r"),
        make_onnx_node("Mul", "r sizes"),
    ]
    result, _ = convert_onnx(
        make_onnx_model(nodes, {"x": (1, 32)}, weights=weights), tmp_path, **INT8_OPTIONS
    )
    check = result.quantization.check
    assert not check.agreement and [name for name, _ in check.snr] == ["y[:, 0:4]", "y[:, 4:5]"]


def test_metric_selection_separates_boxes_from_scores(tmp_path):
    case = next(case for case in traps.cases() if case.name == "int8_boxes_beside_scores")
    options = {"quantize": "int8", "calibration": case.calibration}
    result, _ = convert_onnx(case.model, tmp_path, **options)
    assert [name for name, _ in result.quantization.check.snr] == ["y[:, 0:4]", "y[:, 4:8]"]
    with pytest.raises(lite.InputError, match="no output is a vector of class scores"):
        convert_onnx(case.model, tmp_path, min_agreement=0.9, **options)


@pytest.mark.parametrize("noise_std", [0.02, 0.05, 0.1])
def test_estimated_agreement_matches_measured_agreement(noise_std):
    reference = make_random_array((20_000, 10))
    quantized = reference + noise_std * make_random_array(reference.shape, 1)
    margins = np.diff(np.sort(reference[:400])[:, -2:]).ravel()
    metric = AgreementMetric("y", 0, False, smooth_margins(margins))
    mismatch_fraction = 1 - metric.estimate_agreement(
        metric.measure_noise(reference[:25], quantized[:25])
    )
    assert mismatch_fraction == pytest.approx(
        1 - metric.compare_top_classes(reference, quantized).mean(), rel=0.3
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantize": "int8"}, "int8 requires --calibration"),
        ({"calibration": []}, "--calibration requires --quantize"),
        ({"min_snr": 30}, "--min-snr requires --quantize"),
        ({"min_agreement": 98, **INT8_OPTIONS}, r"fraction in \(0, 1\), got 98"),
        ({"min_snr": float("nan"), **INT8_OPTIONS}, "decibels"),
        ({"quantize": "int3"}, "must be one of int8"),
    ],
)
def test_convert_rejects_invalid_quantization_options(options, message, tmp_path):
    with pytest.raises(lite.LiteError, match=message):
        convert_onnx(make_mlp(32, 8), tmp_path, **options)
