"""Comparison of every TFLite model in the corpus with LiteRT."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import lite
from benchmarks.corpus import CORPUS_DIRECTORY
from lite.inputs.preprocessing import Normalization
from lite_converter import convert
from support.cases.samples import make_sample_input
from support.harness.litert import XNNPACK, LiteRtReference, parse_tflite, serialize_tflite
from support.harness.requirements import require_corpus
from support.models.onnx_models import assert_close, assert_identical, make_random_array

SSD = "tflite/support_ssd_mobilenet_v1_quant.tflite"
LYRA, WAKEWORD = "tflite/lyra_quantizer.tflite", "tflite/wakeword_melspectrogram.tflite"
FILES = {f"tflite/{path.name}" for path in CORPUS_DIRECTORY.glob("tflite/*.tflite")}
MODELS = sorted((FILES | {SSD}) - {LYRA, WAKEWORD})
SAMPLE_COUNT = 6
# Fractions of the output range. The steep sigmoid of the first model amplifies rounding errors.
# The second has int8 weights, for which LiteRT also quantizes the activations.
FLOAT_TOLERANCES = {"mp_selfie_segmentation": 5e-4, "tiny_kws_float32": 0.05}
# LiteRT's integer LSTM has one implementation, so the tolerance cannot be measured.
QUANTIZED_TOLERANCES = {"tflm_dtln_noise_suppression": 6}


def read_model_for_litert(name):
    """Return the corpus model `name`, with the quantized axis of every vector set to 0.

    TFLite Micro ignores that axis for a bias, but LiteRT requires it to be 0.
    """
    model = parse_tflite(require_corpus(name))
    for tensor in model.subgraphs[0].tensors:
        if tensor.quantization and tensor.shape is not None and len(tensor.shape) == 1:
            tensor.quantization.quantizedDimension = 0
    return serialize_tflite(model)


def compute_max_difference(a, b):
    return np.abs(np.array(a, int) - np.array(b, int)).max()


@pytest.mark.parametrize("name", MODELS)
def test_corpus_model_matches_litert(name, converted):
    """The quantized tolerance is the difference between LiteRT's reference and XNNPACK kernels."""
    contents, stem = read_model_for_litert(name), require_corpus(name).stem
    xnnpack = LiteRtReference(contents, XNNPACK)
    predictors = [lite.load(converted(name), target) for target in ("numpy", "cpu")]
    for specs, details in (
        (predictors[0].inputs, xnnpack.interpreter.get_input_details()),
        (predictors[0].outputs, xnnpack.interpreter.get_output_details()),
    ):
        assert [(x.name, x.dtype, x.shape) for x in specs] == [
            (x["name"], x["dtype"], tuple(x["shape"])) for x in details
        ]
    assert {node.target for node in predictors[1].placement} == {"cpu"}
    if name == SSD:
        return
    samples = [
        [make_sample_input(spec, seed) for spec in predictors[0].inputs]
        for seed in range(SAMPLE_COUNT)
    ]
    expected = [xnnpack.run(inputs) for inputs in samples]
    runs = [[predictor.run(inputs) for inputs in samples] for predictor in predictors]
    if predictors[0].outputs[0].quantization:
        reference = LiteRtReference(contents)
        reference_outputs = [reference.run(inputs) for inputs in samples]
        tolerance = QUANTIZED_TOLERANCES.get(
            stem, max(compute_max_difference(expected, reference_outputs), 1)
        )
        assert all(
            min(
                compute_max_difference(run, expected),
                compute_max_difference(run, reference_outputs),
            )
            <= tolerance
            for run in runs
        )
    else:
        for run in runs:
            for results, expected_outputs in zip(run, expected, strict=True):
                assert_close(results, expected_outputs, FLOAT_TOLERANCES.get(stem, 1e-4))


def test_ssd_detections_match_litert(converted, target):
    predictor = lite.load(converted(SSD), target)
    xnnpack = LiteRtReference(require_corpus(SSD).read_bytes(), XNNPACK)
    compared_count = 0
    for seed in range(0, 300, 30):
        image = make_sample_input(predictor.inputs[0], seed)
        (boxes,), (classes,), (scores,), _ = predictor.run(image)
        for box, label, score in zip(*(x[0] for x in xnnpack.run([image])[:3]), strict=True):
            if score > 0.5:
                nearest = np.abs(boxes - box).max(1).argmin()
                assert np.abs(boxes[nearest] - box).max() < 0.03
                assert classes[nearest] == label and abs(scores[nearest] - score) < 0.05
                compared_count += 1
    assert compared_count >= 10


def test_lyra_signatures_match_litert(tmp_path, target):
    interpreter = LiteRtReference(require_corpus(LYRA).read_bytes(), XNNPACK).interpreter

    def check_signature(key, inputs):
        convert(require_corpus(LYRA), tmp_path / f"{key}.lite", signature=key, check=False)
        predictor = lite.load(tmp_path / f"{key}.lite", target)
        expected = interpreter.get_signature_runner(key)(**inputs)
        assert_close(predictor.run(inputs), [expected[spec.alias] for spec in predictor.outputs])
        return expected["output_0"]

    inputs = {
        "input_frames": make_random_array((1, 1, 64)),
        "num_quantizers": np.array(46, np.int32),
    }
    check_signature("decode", {"encoding_indices": check_signature("encode", inputs)})


def test_wakeword_matches_litert_at_any_length(converted, target):
    predictor = lite.load(converted(WAKEWORD), target)
    for sample_count in (512, 1760):
        reference = Interpreter(model_content=require_corpus(WAKEWORD).read_bytes())
        samples = make_random_array((1, sample_count))
        expected = reference.get_signature_runner()(input=samples)["output"]
        assert_close(predictor.run(samples), [expected])


def test_metadata_provides_labels_and_normalization(converted):
    metadata = lite.load(converted(SSD), "numpy").executable.graph.metadata
    assert Normalization.from_metadata(metadata) == Normalization((0.5,), (0.5,))
    assert metadata["labels"].split("\n")[:3] == ["person", "bicycle", "car"]


def test_conversion_succeeds_without_label_archive(converted, tmp_path):
    name = "tflite/coral_mobilenet_v1_0.25_128_quant.tflite"
    (tmp_path / "a.tflite").write_bytes(serialize_tflite(parse_tflite(require_corpus(name))))
    assert list(convert(tmp_path / "a.tflite", tmp_path / "a.lite").graph.metadata) == [
        "normalization"
    ]
    with_archive, without_archive = (
        lite.load(path, "numpy") for path in (converted(name), tmp_path / "a.lite")
    )
    image = make_sample_input(with_archive.inputs[0])
    assert_identical(without_archive.run(image), with_archive.run(image))


def test_conversion_rejects_corrupt_label_archive(tmp_path):
    contents = require_corpus("tflite/mp_selfie_segmentation.tflite").read_bytes()
    method_offset = contents.rindex(b"PK\1\2") + 10
    (tmp_path / "a.tflite").write_bytes(
        contents[:method_offset] + b"\x55" + contents[method_offset + 1 :]
    )
    with pytest.raises(lite.LiteError, match="label archive is corrupt"):
        convert(tmp_path / "a.tflite", tmp_path / "a.lite")
