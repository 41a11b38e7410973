"""Quantize ImageNet classifiers and measure their top-1 accuracy on held-out images.

python -m benchmarks.accuracy MODEL.onnx... [--race] [OPTIONS OF lite convert]

The file name of each evaluation image is its class index.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import lite
from benchmarks.baselines import EDGELITE, load_baselines, time_interleaved
from benchmarks.conversion_cost import measure_conversion
from benchmarks.corpus import CORPUS_DIRECTORY
from lite.dtypes import Array
from lite.inputs.images import load_image
from lite.inputs.random_inputs import generate_sample_inputs
from lite_tools.terminal import print_table

_IMAGE_DIRECTORY = CORPUS_DIRECTORY / "images"
_IMAGENET_NORMALIZATION = ("--mean=0.485,0.456,0.406", "--std=0.229,0.224,0.225")


def predict_classes(model_path: Path, image_paths: list[Path]) -> Array:
    """Return the top-1 class of the model at `model_path` for each of `image_paths`."""
    with lite.load(model_path) as predictor:
        images = (load_image(path, predictor.inputs[0], predictor.metadata) for path in image_paths)
        return np.array([predictor.run(image)[0].argmax() for image in images])


def compare_accuracy(float_path: Path, quantized_path: Path) -> list[str]:
    """Return table cells: the top-1 accuracy of both models, their agreement and size ratio."""
    image_paths = sorted((_IMAGE_DIRECTORY / "evaluation").iterdir())
    labels = np.array([int(path.stem) for path in image_paths])
    expected, actual = (predict_classes(path, image_paths) for path in (float_path, quantized_path))
    matches = (expected == labels, actual == labels, actual == expected)
    size_ratio = float_path.stat().st_size / quantized_path.stat().st_size
    return [*(f"{is_match.mean():.1%}" for is_match in matches), f"1/{size_ratio:.2f}"]


def compare_latency(source_path: Path, quantized_path: Path) -> str:
    """Describe the speedup of `quantized_path` over the fastest baseline on `source_path`."""
    predictor = lite.load(quantized_path)
    inputs = generate_sample_inputs(predictor.inputs)
    baselines = load_baselines(source_path, inputs)
    seconds = time_interleaved({EDGELITE: lambda: predictor.run(inputs[0]), **baselines}, 15)
    fastest = min(baselines, key=seconds.__getitem__)
    times = f"{seconds[EDGELITE] * 1e3:.3f} ms against {seconds[fastest] * 1e3:.3f} ms of {fastest}"
    return f"{source_path.stem}: {seconds[fastest] / seconds[EDGELITE]:.2f}x, {times}"


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--quantize", default="int8")
    parser.add_argument(
        "--race", action="store_true", help="compare latency with the baselines on the float model"
    )
    options, extra_options = parser.parse_known_args()
    convert_options = [*_IMAGENET_NORMALIZATION, *extra_options, f"--quantize={options.quantize}"]
    if options.quantize == "int8":
        convert_options.insert(0, f"--calibration={_IMAGE_DIRECTORY / 'calibration'}")
    rows: list[tuple[str, ...]] = [
        ("model", "float top-1", "top-1", "agreement", "relative size", "seconds", "MiB")
    ]
    with tempfile.TemporaryDirectory() as directory:
        float_path = Path(directory, "float.lite")
        path_pairs = [
            (source_path, Path(directory, f"{index}.lite"))
            for index, source_path in enumerate(options.models)
        ]
        # Measure every conversion before loading a model, which would raise the peak memory.
        costs = [measure_conversion(*paths, *convert_options) for paths in path_pairs]
        for (source_path, quantized_path), cost in zip(path_pairs, costs, strict=True):
            measure_conversion(source_path, float_path, *_IMAGENET_NORMALIZATION)
            cells = compare_accuracy(float_path, quantized_path)
            rows.append(
                (source_path.stem, *cells, f"{cost.cpu_seconds:.0f}", str(cost.peak_bytes >> 20))
            )
            if options.race:
                print(compare_latency(source_path, quantized_path))
    print_table(rows, range(1, len(rows[0])))


if __name__ == "__main__":
    main()
