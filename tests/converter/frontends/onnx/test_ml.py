"""The `ai.onnx.ml` operators, compared with ONNX Runtime."""

import numpy as np
import onnx
import pytest

import lite
from lite_converter import convert
from support.cases import onnx_ml as ml
from support.models.onnx_models import load_onnx, run_onnx_runtime
from support.models.onnx_nodes import Variable, assert_cases_match_onnx_runtime, make_case_model
from support.models.onnx_text import parse_onnx_text

CLASSIFIER = """
    <coefficients = [1.0, 0.0, 0.0, 1.0, -1.0, -1.0], intercepts = [0.0, 0.0, 0.0],
    post_transform = "SOFTMAX", classlabels_strings = ["cat", "dog", "1"]>
"""
ROWS = np.array([[0, 2], [-1, -1], [3, 1]], np.float32)


def parse_ml_text(text, **weights):
    model = parse_onnx_text(text, **weights)
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 3))
    return model


@pytest.mark.parametrize("case", ml.ML_CASES, ids=repr)
def test_ml_operator_matches_onnx_runtime(case):
    assert_cases_match_onnx_runtime([case], "numpy")


@pytest.mark.parametrize("case", ml.OPSET_5_CASES, ids=repr)
def test_ml_operator_of_opset_5_matches_onnx_runtime(case):
    assert_cases_match_onnx_runtime([case], "numpy", ml_opset=5)


def test_classifier_returns_indices_and_array_for_strings_and_maps(tmp_path):
    model = parse_ml_text(
        f"""g (float[N, 2] x) => (string[N] label, seq(map(string, float[])) map, string[N] last) {{
            top, scores = ai.onnx.ml.LinearClassifier {CLASSIFIER} (x)
            label = Cast <to = 8> (top)
            map = ai.onnx.ml.ZipMap <classlabels_strings = ["cat", "dog", "1"]> (scores)
            index = ArgMin <axis = 1, keepdims = 0> (scores)
            last = Gather (names, index)
        }}""",
        names=np.array(["cat", "dog", "1"], object),
    )
    model.graph.output[1].ClearField("type")
    onnx.save(model, tmp_path / "model.onnx")
    conversion = convert(tmp_path / "model.onnx", tmp_path / "model.lite")
    assert conversion.check.agrees
    names = np.array(conversion.graph.metadata["labels"].split("\n"))
    top, scores, last = lite.load(tmp_path / "model.lite", "numpy").run([ROWS])
    expected_top, maps, expected_last = run_onnx_runtime(model, {"x": ROWS})
    assert (list(names[top]), list(names[last])) == (list(expected_top), list(expected_last))
    np.testing.assert_allclose(scores, [[row[name] for name in names] for row in maps], 1e-5)


def test_classifier_rejects_string_label_that_is_parsed():
    model = parse_ml_text(
        f"""g (float[N, 2] x) => (y) {{
            top, scores = ai.onnx.ml.LinearClassifier {CLASSIFIER} (x)
            y = Cast <to = 7> (top)
        }}"""
    )
    with pytest.raises(lite.UnsupportedError, match="classlabels_strings is not supported"):
        load_onnx(model)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("nodes_truenodeids", 0, "cycle"),
        ("nodes_falsenodeids", 99, "no node has"),
        ("nodes_featureids", -1, "must be nonnegative"),
        ("nodes_featureids", 9, "gather|slice|index"),
        ("nodes_nodeids", 1, "must be unique"),
        ("nodes_modes", "BRANCH", "nodes_modes must be in"),
        ("target_ids", 1, r"must be in \[0, 1\)"),
    ],
)
def test_tree_regressor_rejects_invalid_reference(name, value, message):
    forest = ml.draw_legacy_forest("target", lambda tree: [0])
    forest[name][0] = value
    case = ml.make_node("TreeEnsembleRegressor", ml.draw_split_rows(), n_targets=1, **forest)
    model, feeds = make_case_model([case])
    with pytest.raises(lite.LiteError, match=message):
        load_onnx(model, "numpy").run(feeds)


def test_one_hot_encoder_rejects_unknown_category_without_zeros():
    case = ml.make_node("OneHotEncoder", Variable(np.array([1, 2])), cats_int64s=[0, 1], zeros=0)
    model, feeds = make_case_model([case])
    with pytest.raises(lite.LiteError, match="outside an axis"):
        load_onnx(model, "numpy").run(feeds)
