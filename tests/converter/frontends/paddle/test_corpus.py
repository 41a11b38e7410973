"""Published Paddle models, compared with the outputs that Paddle computed."""

import numpy as np
import pytest

import lite
from lite_converter import convert
from support.harness.requirements import require_corpus
from support.models.onnx_models import assert_close

SCALE_OUTPUT_NAMES = ["save_infer_model/scale_0.tmp_1"]
IO_NAMES = {
    "aizoo_facemask": ("data", [f"save_infer_model/scale_{i}.tmp_0" for i in (0, 1)]),
    "lac_seg": ("words", ["save_infer_model/scale_0"]),
    "ppocr_v2_cls": ("x", SCALE_OUTPUT_NAMES),
    "ppocr_v2_en_rec": ("x", SCALE_OUTPUT_NAMES),
    "ppocr_v2_en_rec_pir": ("x", SCALE_OUTPUT_NAMES),
    "ppocr_v3_det_pir": ("x", ["sigmoid_0.tmp_0"]),
}
# The classifier declares 32 x 100, but PaddleOCR runs it on 48 x 192.
CONVERT_OPTIONS = {"ppocr_v2_cls": {"input_shape": {"x": "?,3,48,192"}}}


@pytest.mark.parametrize("name", IO_NAMES)
def test_corpus_model_matches_paddle(name, target, converted):
    recorded = np.load(require_corpus(f"paddle/{name}.expected.npz"))
    predictor = lite.load(converted(f"paddle/{name}", **CONVERT_OPTIONS.get(name, {})), target)
    (input_spec,), output_names = predictor.inputs, [spec.name for spec in predictor.outputs]
    assert (input_spec.name, output_names) == IO_NAMES[name]
    assert {node.target for node in predictor.placement} == {target}
    tensor = lite.TensorLite.from_array(recorded["input_0"])
    tensor.lod = recorded.get("lod", [])
    expected_outputs = [recorded[f"output_{index}"] for index in range(len(output_names))]
    assert_close(predictor.run(tensor), expected_outputs)


@pytest.mark.parametrize("token_id", [-1, 8224])
def test_embedding_rejects_out_of_range_token_id(token_id, target, converted):
    with pytest.raises(lite.OutOfRangeError):
        lite.load(converted("paddle/lac_seg"), target).run([[5], [token_id]])


def test_quantization_preserves_lod_and_accuracy(tmp_path):
    recorded = np.load(require_corpus("paddle/lac_seg.expected.npz"))
    token_ids = np.random.default_rng(0).integers(0, 1000, (8, 30, 1))
    samples = {"words": token_ids, "words.lod0": np.tile([0, 10, 30], (8, 1))}
    convert(
        require_corpus("paddle/lac_seg"), tmp_path / "m.lite", quantize="int8", calibration=samples
    )
    predictor = lite.load(tmp_path / "m.lite", "numpy")
    assert [spec.lod_level for spec in (*predictor.inputs, *predictor.outputs)] == [1, 1]
    (tags,) = predictor.run([recorded["input_0"], recorded["lod"][0]])
    assert (tags == recorded["output_0"]).mean() > 0.75
