"""The benchmark models, compared with their source frameworks."""

import copy

import numpy as np
import onnx
import onnxruntime
import pytest

import lite
from benchmarks.baselines import load_litert, load_onnx_runtime
from benchmarks.corpus import SUITES
from lite_converter import convert
from support.cases.samples import IMAGENET, list_evaluation_images, make_sample_input
from support.harness.litert import LiteRtReference, parse_tflite, serialize_tflite
from support.harness.requirements import require_corpus
from support.models.onnx_models import assert_close


def make_model_inputs(name, predictor, seed=0):
    normalization = IMAGENET if name.startswith("onnx") else None
    return [make_sample_input(spec, seed, normalization) for spec in predictor.inputs]


@pytest.mark.parametrize("name", SUITES["float"])
def test_float_model_matches_source_framework(name, target, converted):
    predictor = lite.load(converted(name), target)
    inputs = make_model_inputs(name, predictor)
    run = load_litert(require_corpus(name), inputs) or load_onnx_runtime(
        require_corpus(name), inputs
    )
    assert_close(predictor.run(inputs), run(), 1e-4)


def isolate_tflite_layers(path, inputs):
    """Return the model at `path` with independent layers, and their LiteRT inputs and outputs."""
    reference = LiteRtReference(path.read_bytes())
    reference.run(inputs)
    model = parse_tflite(path)
    graph = model.subgraphs[0]
    results = [int(op.outputs[0]) for op in graph.operators]
    layer_inputs = {int(index): reference.get_tensor(index) for index in graph.inputs}
    input_copies = {}
    for index in results:
        if any(index in op.inputs for op in graph.operators):
            input_copies[index] = len(graph.tensors)
            layer_inputs[input_copies[index]] = reference.get_tensor(index)
            graph.tensors.append(copy.copy(graph.tensors[index]))
            graph.tensors[-1].name += b"/input"
    for op in graph.operators:
        op.inputs = [input_copies.get(index, index) for index in op.inputs]
    graph.inputs, graph.outputs, model.metadata = list(layer_inputs), results, None
    return (
        serialize_tflite(model),
        list(layer_inputs.values()),
        [reference.get_tensor(index) for index in results],
    )


def isolate_onnx_layers(path, inputs):
    """Like `isolate_tflite_layers` for a QDQ model, whose layers end at `QuantizeLinear`."""
    model = onnx.load(path)
    graph = model.graph
    results = [node.output[0] for node in graph.node if node.op_type == "QuantizeLinear"]
    del graph.output[:]
    graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, results))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    expected = session.run(None, {graph.input[0].name: inputs[0]})
    for name, array in zip(results, expected, strict=True):
        element_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        graph.input.append(
            onnx.helper.make_tensor_value_info(f"{name}/input", element_type, array.shape)
        )
    for node in graph.node:
        if node.input and node.input[0] in results:
            node.input[0] += "/input"
    return model.SerializeToString(), [*inputs, *expected], expected


EXTRA_INT8_MODELS = ("coral_mobilenet_v1_0.25_128_quant", "tflm_micro_speech_quantized")


@pytest.mark.parametrize(
    "name", [*SUITES["int8"], *(f"tflite/{x}.tflite" for x in EXTRA_INT8_MODELS)]
)
def test_int8_layer_is_within_one_step_of_framework(name, target, converted, tmp_path):
    path = require_corpus(name)
    isolate_layers = isolate_tflite_layers if path.suffix == ".tflite" else isolate_onnx_layers
    inputs = make_model_inputs(name, lite.load(converted(name), "numpy"))
    contents, layer_inputs, expected = isolate_layers(path, inputs)
    (tmp_path / path.name).write_bytes(contents)
    convert(tmp_path / path.name, tmp_path / "layers.lite", check=False)
    predictor = lite.load(tmp_path / "layers.lite", target)
    results = predictor.run(layer_inputs)
    assert [(x.dtype, x.shape) for x in results] == [(x.dtype, x.shape) for x in expected]
    step_errors = {
        spec.name: int(np.abs(result.astype(int) - reference).max())
        for spec, result, reference in zip(predictor.outputs, results, expected, strict=True)
    }
    assert {layer: step for layer, step in step_errors.items() if step > 1} == {}


@pytest.mark.parametrize("name", ["onnx/mobilenet_v2_int8.onnx", "onnx/resnet18_int8.onnx"])
def test_int8_accuracy_matches_onnx_runtime(name, converted):
    predictor = lite.load(converted(name), "cpu")
    (image,) = make_model_inputs(name, predictor)
    options = onnxruntime.SessionOptions()
    # Without VNNI, ONNX Runtime's default int8 kernels saturate their 16-bit sums.
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.intra_op_num_threads = 1
    reference = onnxruntime.InferenceSession(require_corpus(name), options)
    paths, correct_count, reference_correct_count = list_evaluation_images(), 0, 0
    for index, path in enumerate(paths):
        image[...] = make_sample_input(predictor.inputs[0], index, IMAGENET)
        correct_count += predictor.run(image)[0].argmax() == int(path.stem)
        (expected,) = reference.run(None, {predictor.inputs[0].name: image})
        reference_correct_count += expected.argmax() == int(path.stem)
    assert reference_correct_count > 0.7 * len(paths)
    assert abs(correct_count - reference_correct_count) <= 0.015 * len(paths)
