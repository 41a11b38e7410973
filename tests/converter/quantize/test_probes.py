"""Converting models whose outputs are concatenated, selected or discrete."""

import numpy as np
import pytest
from onnx import TensorProto

import lite
from support.models.onnx_models import load_onnx, make_onnx_model, make_onnx_node, make_random_array
from support.models.quantizer_models import compute_snr, convert_onnx, make_mlp

ROW_COUNT = 40
INPUT_SHAPE = (1, ROW_COUNT, 32)
INT8_OPTIONS = {"quantize": "int8", "calibration": make_random_array((32, *INPUT_SHAPE))}
CONCAT = make_onnx_node("Concat", "boxes scores", "rows", axis=2)
HEADS = {
    "concat": [CONCAT, make_onnx_node("Identity", "rows")],
    "transpose": [CONCAT, make_onnx_node("Transpose", "rows", perm=[0, 2, 1])],
    "flatten": [CONCAT, make_onnx_node("Flatten", "rows")],
    "top_k": [
        make_onnx_node("ReduceMax", "scores", "best", axes=[2]),
        make_onnx_node("TopK", "best count", "top indices", axis=1),
        make_onnx_node("Reshape", "indices flat", "order"),
        make_onnx_node("Gather", "boxes order", "top_boxes", axis=1),
        make_onnx_node("Concat", "top_boxes top", axis=2),
    ],
}


def make_detector(head):
    """Return a detector ending in the nodes `head`. Only its score layer is sensitive to int8.

    Its boxes and scores have similar magnitudes.
    """
    weights = {"w": make_random_array((32, 128)) / 6, "box": make_random_array((128, 4), 1) / 12}
    pairs = make_random_array((128, 2), 2) / 12
    weights["pair"] = np.hstack([pairs, pairs + 0.001 * make_random_array((128, 2), 3)])
    weights["difference"] = 20 * np.float32([[1, 0], [0, 1], [-1, 0], [0, -1]])
    weights |= {"count": np.array([10]), "flat": np.array([-1])}
    nodes = [
        make_onnx_node("MatMul", "x w", "features"),
        make_onnx_node("MatMul", "features box", "boxes"),
        make_onnx_node("MatMul", "features pair", "pairs"),
        make_onnx_node("MatMul", "pairs difference", "scores", name="sensitive"),
    ]
    return make_onnx_model([*nodes, *head], {"x": INPUT_SHAPE}, weights=weights)


def list_fallback_layers(result):
    return [layer for layer in result.quantization.layers if layer.fallback_reason]


@pytest.mark.parametrize("head", HEADS)
def test_search_meets_score_budget_for_each_head(head, tmp_path):
    result, _ = convert_onnx(make_detector(HEADS[head]), tmp_path, **INT8_OPTIONS)
    part_snrs = result.quantization.check.snr
    sensitive = next(x for x in list_fallback_layers(result) if x.name.startswith("sensitive"))
    assert len(part_snrs) >= 2 and min(decibels for _, decibels in part_snrs) >= 20
    assert sensitive.snr < 20 and sensitive.worst_part.removesuffix(", peaks") in dict(part_snrs)
    assert [value.name for value in result.graph.outputs] == ["y"]


def test_reported_snr_matches_output_file_on_unseen_samples(tmp_path):
    model = make_detector(HEADS["transpose"])
    result, path = convert_onnx(model, tmp_path, min_snr=-20, **INT8_OPTIONS)
    samples, part_snrs = (
        make_random_array((32, *INPUT_SHAPE), 9),
        dict(result.quantization.check.snr),
    )
    actual, expected = (
        np.array([predictor.run(x)[0][0] for x in samples])
        for predictor in (lite.load(path, "numpy"), load_onnx(model, "numpy"))
    )
    assert part_snrs["y[:, 0:4]"] == pytest.approx(
        compute_snr(actual[:, :4], expected[:, :4]), abs=1.5
    )
    assert part_snrs["y[:, 4:6]"] == pytest.approx(
        compute_snr(actual[:, 4:], expected[:, 4:]), abs=1.5
    )


def test_report_names_worst_part_of_each_layer(tmp_path):
    report_path = tmp_path / "report.html"
    convert_onnx(make_detector(HEADS["concat"]), tmp_path, report=report_path, **INT8_OPTIONS)
    text = report_path.read_text()
    row = next(line for line in text.splitlines() if "<td>sensitive" in line)
    assert "y[:, :, 4:6]: signal to noise" in text and "<td>y[:, :, 4:6]" in row


@pytest.mark.parametrize(
    "head",
    [
        [
            make_onnx_node("ArgMax", "scores", "index", axis=2),
            make_onnx_node("Add", "index offset"),
        ],
        [make_onnx_node("Greater", "scores zero")],
        [
            make_onnx_node("ArgMax", "scores", "index", axis=2),
            make_onnx_node("Cast", "index", to=TensorProto.FLOAT),
        ],
    ],
    ids=["offset_argmax", "mask", "float_argmax"],
)
def test_evaluator_compares_labels_for_equality(head, tmp_path):
    constants = [
        make_onnx_node("Constant", "", "offset", value_int=1000),
        make_onnx_node("Constant", "", "zero", value_float=0.0),
    ]
    model = make_detector([*constants, *head])
    result, path = convert_onnx(model, tmp_path, **INT8_OPTIONS)
    quantized, reference = lite.load(path, "numpy"), load_onnx(model, "numpy")
    samples = make_random_array((16, *INPUT_SHAPE), 9)
    agreement = np.mean([quantized.run(x)[0] == reference.run(x)[0] for x in samples])
    assert list_fallback_layers(result) and agreement > 0.95
    assert result.quantization.check.labels == [("y", pytest.approx(agreement, abs=0.03))]
    assert "of the labels agree" in "\n".join(result.format_lines())


def test_search_removes_nan_caused_by_quantization(tmp_path):
    """The float difference is never negative, but its quantized form is."""
    weights = {
        "w": make_random_array((32, 256)),
        "v": make_random_array((256, 256), 1),
        "u": make_random_array((32, 1), 2),
    }
    weights["square"] = np.float32([[1, 1.37]])
    weights["difference"] = np.float32([[1.3701], [-1]])
    nodes = [
        make_onnx_node("MatMul", "x w", "a"),
        make_onnx_node("MatMul", "a v", "large"),
        make_onnx_node("MatMul", "x u", "b"),
        make_onnx_node("Abs", "b", "c"),
        make_onnx_node("Concat", "c c", "d", axis=2),
        make_onnx_node("Mul", "d square", "e"),
        make_onnx_node("MatMul", "e difference", "f", name="sensitive"),
        make_onnx_node("Sqrt", "f", "root"),
    ]
    model = make_onnx_model(nodes, {"x": INPUT_SHAPE}, ("large", "root"), weights)
    result, path = convert_onnx(model, tmp_path, min_snr=-100, **INT8_OPTIONS)
    predictor = lite.load(path, "numpy")
    assert [layer.name.split("#")[0] for layer in list_fallback_layers(result)] == ["sensitive"]
    assert all(np.isfinite(predictor.run(x)[1]).all() for x in INT8_OPTIONS["calibration"])


def test_metric_selection_omits_agreement_for_score_map(tmp_path):
    nodes = [make_onnx_node("MatMul", "x w", "logits"), make_onnx_node("Sigmoid", "logits")]
    model = make_onnx_model(
        nodes, {"x": INPUT_SHAPE}, weights={"w": make_random_array((32, 1)) / 4}
    )
    samples = make_random_array((32, *INPUT_SHAPE)) / 4
    samples[np.arange(32), 0, np.arange(32)] += np.sign(make_random_array(32)) / 2
    result, _ = convert_onnx(model, tmp_path, quantize="int8", calibration=samples)
    assert not result.quantization.check.agreement


@pytest.mark.parametrize("sample_count", [2, 3])
def test_calibration_holds_out_one_of_few_samples(sample_count, tmp_path):
    options = {
        "quantize": "int8",
        "calibration": make_random_array((sample_count, 32)),
        "min_snr": -100,
    }
    check = convert_onnx(make_mlp(32, 8), tmp_path, **options)[0].quantization.check
    assert (check.held_out_sample_count, check.fitted_sample_count) == (1, sample_count - 1)


def test_calibration_rejects_single_sample(tmp_path):
    with pytest.raises(lite.InputError, match="at least 2 calibration samples"):
        convert_onnx(
            make_mlp(32, 8), tmp_path, quantize="int8", calibration=make_random_array((1, 32))
        )


def test_summary_reports_constant_outputs_as_not_checked(tmp_path):
    nodes = [
        make_onnx_node("MatMul", "x w", "m"),
        make_onnx_node("Sub", "m offset", "s"),
        make_onnx_node("Relu", "s"),
    ]
    weights = {"w": make_random_array((32, 8)), "offset": np.float32(1000)}
    result, _ = convert_onnx(
        make_onnx_model(nodes, {"x": INPUT_SHAPE}, weights=weights), tmp_path, **INT8_OPTIONS
    )
    text = "\n".join(result.format_lines())
    assert "NOT CHECKED; the float model's outputs are the same" in text and " dB" not in text
