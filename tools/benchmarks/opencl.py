"""Test the opencl target on corpus models: `python -m benchmarks.opencl race | check`.

`race` times float MobileNetV2 and ResNet-18 against tinygrad's OpenCL backend, from a NumPy input
to a NumPy output, and times a cached load in a new process. `check` compares the outputs on both
suites with those of the cpu target, with buffer storage and with image storage.
"""

import argparse
import dataclasses
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import lite
from benchmarks import corpus
from benchmarks.baselines import EDGELITE, time_interleaved
from lite.dtypes import Array
from lite.inputs.random_inputs import generate_sample_inputs
from lite.ir.quantization import Quantization
from lite_converter import convert
from lite_targets.opencl import OpenClTarget
from lite_tools.terminal import print_table

_CACHED_LOAD_SCRIPT = """
import sys, time
start = time.perf_counter()
import lite, numpy
predictor = lite.load(sys.argv[1], sys.argv[2])
predictor.run(numpy.zeros(predictor.inputs[0].shape, "float32"))
print(time.perf_counter() - start)
"""


def write_dequantized_model(source_path: Path, output_path: Path) -> Path:
    """Write the float equivalent of the QDQ model at `source_path`, and return `output_path`.

    An activation whose zero point is the minimum of its type implies a ReLU, which is restored.
    """
    model = onnx.load(source_path)
    graph, nodes = model.graph, []
    constants = {x.name: numpy_helper.to_array(x) for x in graph.initializer}
    layer_outputs = {node.output[0] for node in graph.node if node.op_type in ("Conv", "Add")}
    for node in graph.node:
        if node.op_type not in ("QuantizeLinear", "DequantizeLinear"):
            nodes.append(node)
            continue
        x, scale, zero_point = node.input[0], *(constants[name] for name in node.input[1:])
        if x in constants:
            constants[node.output[0]] = Quantization.from_scale(scale, zero_point, 0).dequantize(
                constants[x]
            )
        else:
            is_relu = x in layer_outputs and zero_point == np.iinfo(zero_point.dtype).min
            nodes.append(helper.make_node("Relu" if is_relu else "Identity", [x], node.output))
    used_names = dict.fromkeys(name for node in nodes for name in node.input if name in constants)
    weights = [numpy_helper.from_array(constants[name], name) for name in used_names]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, weights))
    onnx.save(model, output_path)
    return output_path


def load_tinygrad(
    source_path: Path, input_name: str, image: Array, device: str
) -> Callable[[], Array]:
    """Return a runner for `source_path` on `image`, on the OpenCL device named `device`."""
    os.environ["DEV"] = "CL"
    from tinygrad import Device, Tensor, TinyJit
    from tinygrad.nn.onnx import OnnxRunner

    if (actual_device := Device["CL"].device_name.strip()) != device:
        raise SystemExit(f"tinygrad must use the device {device!r}, got {actual_device!r}")
    runner = OnnxRunner(source_path)
    jitted = TinyJit(lambda x: next(iter(runner({input_name: x}).values())).realize())
    return lambda: jitted(Tensor(image).realize()).numpy()


def compute_relative_error(actual: list[Array], expected: list[Array]) -> float:
    """Return the largest difference of `actual` from `expected`, relative to the output's range."""
    pairs = zip(actual, expected, strict=True)
    return max(float(np.abs(x / 1.0 - y).max() / (np.ptp(y / 1.0) or 1)) for x, y in pairs)


def compare_model_latency(
    source_path: Path, model_path: Path, options: argparse.Namespace
) -> tuple[str, ...]:
    """Convert `source_path` to `model_path`, time it against tinygrad, and return a table row."""
    convert(source_path, model_path)
    target = OpenClTarget(options.device, tune=options.tune)
    predictor = lite.load(model_path, target)
    (image,) = generate_sample_inputs(predictor.inputs)
    actual = predictor.run(image)
    command = [
        sys.executable,
        "-c",
        _CACHED_LOAD_SCRIPT,
        str(model_path),
        f"opencl:{options.device}",
    ]
    load_seconds = float(subprocess.check_output(command))
    baseline = load_tinygrad(
        source_path, predictor.inputs[0].name, image, target.open_device().name
    )
    # TinyJit records its second call, and replays from the third.
    difference = compute_relative_error(actual, [baseline() for _ in range(3)][-1:])
    seconds = time_interleaved({EDGELITE: lambda: predictor.run(image), "tinygrad": baseline}, 7)
    edgelite_ms, tinygrad_ms = seconds[EDGELITE] * 1e3, seconds["tinygrad"] * 1e3
    cells = (f"{edgelite_ms:.2f} ms", f"{tinygrad_ms:.1f} ms", f"{tinygrad_ms / edgelite_ms:.1f}x")
    return (source_path.stem, *cells, f"{difference:.1e}", f"{load_seconds:.2f} s")


def compare_latency(directory: Path, options: argparse.Namespace) -> None:
    """Print the latency of edgelite and tinygrad, writing temporary files to `directory`."""
    resnet_path = write_dequantized_model(
        corpus.CORPUS_DIRECTORY / "onnx/resnet18_int8.onnx", directory / "resnet18.onnx"
    )
    header = ("model", "edgelite", "tinygrad", "ratio", "difference", "second load")
    source_paths = (corpus.CORPUS_DIRECTORY / "onnx/mobilenet_v2.onnx", resnet_path)
    rows = [
        compare_model_latency(source_path, directory / "model.lite", options)
        for source_path in source_paths
    ]
    print_table([header, *rows], range(1, len(header)))


def check_outputs(directory: Path, options: argparse.Namespace) -> None:
    """Exit with an error if a model differs from the cpu target, or a layer is not offloaded."""
    target, model_path, failure_count = OpenClTarget(options.device), directory / "model.lite", 0
    for suite, names in corpus.SUITES.items():
        for name in names:
            convert(corpus.CORPUS_DIRECTORY / name, model_path)
            reference = lite.load(model_path, "cpu")
            inputs = generate_sample_inputs(reference.inputs)
            for storage in ("buffers", "images"):
                predictor = lite.load(model_path, dataclasses.replace(target, storage=storage))
                actual, expected = predictor.run(inputs), reference.run(inputs)
                is_identical = [x.tobytes() for x in actual] == [x.tobytes() for x in expected]
                max_error = compute_relative_error(actual, expected)
                fallback_nodes = [
                    node for node in predictor.placement if node.target != target.name
                ]
                is_correct = is_identical or (suite == "float" and max_error <= 1e-4)
                failure_count += not is_correct or any(node.macs for node in fallback_nodes)
                summary = "identical bytes" if is_identical else f"error {max_error:.1e}"
                summary += f", {len(fallback_nodes)} fallback nodes"
                print(f"{name}, {storage}: {summary}", flush=True)
    if failure_count:
        raise SystemExit(f"{failure_count} runs failed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=("race", "check"))
    parser.add_argument("--device", default="0", help="an index or a name from `lite targets`")
    parser.add_argument("--tune", action="store_true", help="tune the kernels before timing them")
    options = parser.parse_args()
    print(OpenClTarget(options.device).describe().splitlines()[0])
    with tempfile.TemporaryDirectory() as directory:
        handler = compare_latency if options.command == "race" else check_outputs
        handler(Path(directory), options)


if __name__ == "__main__":
    main()
