"""Real models, calibrated on one set of images and evaluated on another."""

import json

import numpy as np

import lite
from lite.inputs.images import load_image
from lite.inputs.preprocessing import Normalization
from lite_converter.quantize.accuracy import AccuracyBudget
from lite_converter.quantize.evaluator import AccuracyEvaluator, create_predictor
from lite_converter.quantize.probes import expose_values
from lite_converter.quantize.records import open_temporary_records
from lite_converter.quantize.samples import Sample
from lite_converter.quantize.weights import plan_weights
from lite_tools.cli import main
from support.harness.requirements import require_corpus, require_long_suite

IMAGENET = Normalization((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def test_int8_mobilenet_v2_agrees_with_float_model(converted):
    name, image_paths = (
        "onnx/mobilenet_v2.onnx",
        sorted(require_corpus("images/evaluation").iterdir()),
    )
    options = {"calibration": require_corpus("images/calibration"), **vars(IMAGENET)}
    reference, quantized = (
        lite.load(path, "cpu")
        for path in (converted(name), converted(name, quantize="int8", **options))
    )
    samples = (
        load_image(path, reference.inputs[0], IMAGENET.to_metadata()) for path in image_paths
    )
    agreement = np.mean(
        [reference.run(x)[0].argmax() == quantized.run(x)[0].argmax() for x in samples]
    )
    assert {node.target for node in quantized.placement} == {"cpu"}
    assert agreement >= 0.94


def test_evaluator_rejects_int4_yolov8n_scores(converted):
    predictor = lite.load(converted("onnx/yolov8n.onnx"), "numpy")
    graph, normalization = predictor.executable.graph, Normalization((0.0,), (1.0,))
    paths = sorted(require_corpus("coco/images/calibration").iterdir())[:8]
    samples = (
        Sample("", [load_image(path, predictor.inputs[0], normalization.to_metadata())])
        for path in paths
    )
    with open_temporary_records(graph) as records:
        records.record_samples(graph, samples)
        probed_graph = expose_values(graph, records.probe_set.values[1:])
        quantized = create_predictor(plan_weights(probed_graph, "weights-int4").build_graph())
        check = AccuracyEvaluator(graph, records, AccuracyBudget()).evaluate_model(quantized)
    assert 5 < dict(check.snr)["output0[:, 4:84]"] < 15 and not check.meets_budget


def test_int8_detector_loses_at_most_one_point_of_map(converted, capsys):
    require_long_suite()
    source, dataset = "onnx/yolov8n_topk.onnx", require_corpus("coco")
    options = {"quantize": "int8", "calibration": dataset / "images" / "calibration"}
    paths = (converted(source), converted(source, **options), dataset)
    assert main(["eval", *map(str, paths), "--json"]) == 0
    reference, quantized = (report["map50_95"] for report in json.loads(capsys.readouterr().out))
    assert reference > 0.35
    assert quantized >= reference - 0.01
