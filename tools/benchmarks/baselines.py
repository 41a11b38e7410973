"""Baseline runtimes, each configured for its lowest latency at full precision.

Each `load_*` function returns a runner for the model at `path` on `inputs`, with `thread_count`
threads, or None if the runtime does not support the model. This module also runs on boards, with
Python 3.11.
"""

import importlib
import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lite.dtypes import Array
from lite_tools.timing import time_calls

Runner = Callable[[], Sequence[Array]]
"""Runs a loaded model on fixed inputs and returns its outputs."""

EDGELITE = "edgelite"
_SECONDS_PER_ROUND = 0.03

# Disable telemetry. OpenVINO sends none if it cannot import this module.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]


def load_litert(path: Path, inputs: Sequence[Array], thread_count: int = 1) -> Runner | None:
    """Load the TFLite model at `path` with LiteRT, resized to the shapes of `inputs`."""
    if path.suffix != ".tflite":
        return None
    # LiteRT has no 32-bit wheel, but its predecessor tflite-runtime has one.
    package = "ai_edge_litert" if sys.maxsize > 2**32 else "tflite_runtime"
    module = importlib.import_module(f"{package}.interpreter")
    try:
        interpreter = module.Interpreter(str(path), num_threads=thread_count)
        input_indices = [detail["index"] for detail in interpreter.get_input_details()]
        bindings = list(zip(input_indices, inputs, strict=True))
        for index, array in bindings:
            interpreter.resize_tensor_input(index, array.shape)
        interpreter.allocate_tensors()
    except (RuntimeError, ValueError):
        return None
    output_indices = [detail["index"] for detail in interpreter.get_output_details()]

    def run_model() -> list[Array]:
        for index, array in bindings:
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in output_indices]

    return run_model


def load_onnx_runtime(path: Path, inputs: Sequence[Array], thread_count: int = 1) -> Runner | None:
    """Load the ONNX model at `path` with ONNX Runtime's CPU provider."""
    if path.suffix != ".onnx":
        return None
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = thread_count, 3
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    bindings = {info.name: array for info, array in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, bindings)


def load_openvino(path: Path, inputs: Sequence[Array], thread_count: int = 1) -> Runner | None:
    """Load the model at `path` with OpenVINO, reshaped to the shapes of `inputs`."""
    from openvino import Core

    config: dict[str, Any] = {
        "INFERENCE_NUM_THREADS": thread_count,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    core = Core()
    try:
        model = core.read_model(path)
        model.reshape({index: list(array.shape) for index, array in enumerate(inputs)})
        request = core.compile_model(model, "CPU", config).create_infer_request()
        request.infer(list(inputs))  # Some shapes from data fail only at run time.
    except RuntimeError:
        return None
    return lambda: request.infer(list(inputs), share_inputs=True).to_tuple()


def load_ncnn(path: Path, inputs: Sequence[Array], thread_count: int = 1) -> Runner | None:
    """Load the float TFLite classifier at `path` with ncnn.

    Other models are not supported, since another baseline is faster on those in the suites.
    """
    if path.suffix != ".tflite" or inputs[0].shape[:1] != (1,):
        return None
    from benchmarks.ncnn_files import write_ncnn_model
    from lite_converter import convert

    with tempfile.TemporaryDirectory() as directory:
        param_path, weights_path = Path(directory, "model.param"), Path(directory, "model.bin")
        try:
            write_ncnn_model(
                convert(path, Path(directory, "model.lite"), check=False).graph,
                param_path,
                weights_path,
            )
        except NotImplementedError:
            return None
        planar_image = np.moveaxis(inputs[0][0], -1, 0).copy()
        return load_ncnn_files(param_path, weights_path, planar_image, thread_count)


def load_ncnn_files(
    param_path: Path,
    weights_path: Path,
    planar_image: Array,
    thread_count: int = 1,
    allows_float16: bool = False,
) -> Runner:
    """Load the files of `write_ncnn_model`. `planar_image` has no batch axis."""
    from benchmarks.ncnn_files import INPUT_BLOB

    module = importlib.import_module("ncnn")
    net = module.Net()
    net.opt.num_threads, net.opt.use_bf16_storage = thread_count, False
    net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = allows_float16
    if net.load_param(str(param_path)) or net.load_model(str(weights_path)):
        raise RuntimeError(f"ncnn could not load {param_path}")
    input_matrix, [output_name] = module.Mat(planar_image).clone(), net.output_names()

    def run_model() -> list[Array]:
        extractor = net.create_extractor()
        extractor.input(INPUT_BLOB, input_matrix)
        return [np.array(extractor.extract(output_name)[1])]

    return run_model


BASELINE_LOADERS = {
    "LiteRT": load_litert,
    "ONNX Runtime": load_onnx_runtime,
    "OpenVINO": load_openvino,
    "ncnn": load_ncnn,
}


def load_baselines(path: Path, inputs: Sequence[Array], thread_count: int = 1) -> dict[str, Runner]:
    """Return a runner on `inputs` for each baseline that supports the model at `path`."""
    return {
        name: runner
        for name, loader in BASELINE_LOADERS.items()
        if (runner := loader(path, inputs, thread_count))
    }


def time_interleaved(
    runners: Mapping[str, Callable[[], object]],
    round_count: int,
    reducer: Callable[[list[float]], float] = statistics.median,
) -> dict[str, float]:
    """Return the seconds per call of each of `runners`.

    Each of `round_count` rounds briefly times every runner, so that drift in the machine's speed
    affects all of them equally. `reducer` combines a runner's per-round medians.
    """
    round_medians: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(round_count):
        for name, runner in runners.items():
            round_medians[name].append(statistics.median(time_calls(runner, _SECONDS_PER_ROUND)))
    return {name: reducer(seconds) for name, seconds in round_medians.items()}
