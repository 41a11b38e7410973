"""Measure the source check's detection rate on faults: `python -m benchmarks.source_check`."""

import argparse
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from benchmarks.corpus import CORPUS_DIRECTORY
from benchmarks.graph_faults import generate_mutants
from lite.dtypes import Array
from lite.errors import UnsupportedError
from lite.ir.graph import Graph
from lite.ir.value import Value
from lite.runtime.executable import Executable
from lite.runtime.predictor import Predictor
from lite_converter.check import SourceChecker
from lite_converter.frontends import SourceModel
from lite_converter.frontends.common.io_overrides import IoOverrides
from lite_converter.passes import optimize_graph

# Each model's input range: for an image, the real values of a black and of a white pixel.
INPUT_RANGES = {
    "tflite/tiny_resnet8_int8.tflite": (0, 255),
    "tflite/tiny_vww_int8.tflite": (0, 1),
    "tflite/tiny_kws_int8.tflite": (-30, 30),
    "tflite/tiny_ad_int8.tflite": (-60, 0),
    "tflite/coral_mobilenet_v1_0.25_128_quant.tflite": (-1, 1),
    "tflite/tflm_dtln_noise_suppression.tflite": (0, 10),
    "tflite/tiny_kws_float32.tflite": (-30, 30),
    "tflite/tiny_resnet8_float.tflite": (0, 255),
    "tflite/mp_face_detection_short_range.tflite": (-1, 1),
    "onnx/mobilenet_v3_small_int8.onnx": (-2, 2.5),
    "onnx/mobilenet_v3_small.onnx": (-2, 2.5),
    "onnx/ultraface_rfb320.onnx": (-1, 1),
}
_INPUT_COUNT = 2
_MIN_IMAGE_SIZE = 32
_MIN_RELATIVE_CHANGE = 1e-3
"""A fault changes a result if it moves an element by this fraction of its output's range."""


class MutantResult(NamedTuple):
    """Whether the source check detected the fault named `fault` at one node."""

    fault: str
    node_name: str
    is_detected: bool


def create_input(value: Value, index: int, input_range: tuple[float, float]) -> Array:
    """Return sample `index` for `value` in `input_range`: a corpus image, or uniform noise."""
    shape = value.evaluate_shape({})
    if len(shape) == 4 and 3 in shape[1::2] and shape[2] >= _MIN_IMAGE_SIZE:
        is_planar = shape[1] == 3
        height, width = shape[2:] if is_planar else shape[1:3]
        path = sorted((CORPUS_DIRECTORY / "images/calibration").iterdir())[index]
        normalized = np.asarray(Image.open(path).convert("RGB").resize((width, height))) / 255
        normalized = np.moveaxis(normalized, -1, 0) if is_planar else normalized
    else:
        normalized = np.random.default_rng(index + 1).random(shape)
    real_data = input_range[0] + normalized.reshape(shape) * (input_range[1] - input_range[0])
    return value.quantize(real_data.astype(np.float32))


def compute_results(graph: Graph, samples: list[list[Array]]) -> list[Array]:
    """Return the real values of every output of `graph` for each of `samples`."""
    with Predictor(Executable.from_graph(graph)) as predictor:
        return [
            value.dequantize(result).astype(float)
            for sample in samples
            for value, result in zip(graph.outputs, predictor.run(sample), strict=True)
        ]


def run_campaign(
    path: Path, input_range: tuple[float, float], round_count: int, seed: int
) -> Iterator[MutantResult]:
    """Check `round_count` mutants per fault of the model at `path`, and yield the results.

    Mutants whose outputs equal those of the original model are skipped.
    """
    source = SourceModel(path)
    graph = optimize_graph(source.take_graph(IoOverrides()))
    samples = [[create_input(x, i, input_range) for x in graph.inputs] for i in range(_INPUT_COUNT)]
    expected = compute_results(graph, samples)
    with tempfile.TemporaryDirectory() as directory:
        checker = SourceChecker(source, IoOverrides(), Path(directory))
        if not (check := checker.check_graph(graph)).agrees:
            raise RuntimeError(f"{path.name} fails the check without a fault: {check.message}")
        for mutant in generate_mutants(graph, round_count, seed):
            pairs = zip(compute_results(mutant.graph, samples), expected, strict=True)
            if all(np.abs(x - y).max() <= _MIN_RELATIVE_CHANGE * np.ptp(y) for x, y in pairs):
                continue
            try:
                checker.check_graph(mutant.graph)
            except UnsupportedError:
                yield MutantResult(mutant.fault, mutant.node_name, is_detected=True)
            else:
                yield MutantResult(mutant.fault, mutant.node_name, is_detected=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(INPUT_RANGES), help="paths in the corpus")
    parser.add_argument("--rounds", type=int, default=2, help="faults of each kind for each model")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    mutant_counts, detected_counts = Counter[str](), Counter[str]()
    for index, name in enumerate(arguments.models):
        input_range, seed = INPUT_RANGES.get(name, (0, 1)), arguments.seed * 1000 + index
        for result in run_campaign(CORPUS_DIRECTORY / name, input_range, arguments.rounds, seed):
            keys = (name, result.fault, "total")
            mutant_counts.update(keys)
            detected_counts.update(keys if result.is_detected else ())
            if not result.is_detected:
                print(f"missed: {result.fault} at {result.node_name!r} of {name}", flush=True)
    for key in sorted(mutant_counts, key=lambda key: (key == "total", "/" not in key, key)):
        detected, total = detected_counts[key], mutant_counts[key]
        print(f"{key:50} {detected:4} of {total:4}  {detected / total:7.1%}")


if __name__ == "__main__":
    main()
