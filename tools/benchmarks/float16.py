"""Measure precision fp16: `python -m benchmarks.float16 instructions|agreement [MODEL...]`.

`instructions` counts one run on an emulated Cortex-A76 in float32, in float16 and with ncnn's
float16. These are estimates, not times. It also reports how far each first output is from the
float32 one, and how far the x86 emulation of float16 is from QEMU.

`agreement` compares the top-1 class of ImageNet classifiers in both precisions. QEMU takes seconds
per image, so float16 runs in the x86 emulation of `emulation.float16`.
"""

import argparse
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

import lite
from benchmarks.arm import run_counting_guest
from benchmarks.corpus import CORPUS_DIRECTORY, SUITES
from benchmarks.ncnn_files import write_ncnn_model
from emulation.float16 import EmulatedFloat16Target
from lite.dtypes import Array
from lite.inputs.images import load_image
from lite.inputs.preprocessing import PreprocessingOptions
from lite.inputs.random_inputs import generate_sample_inputs
from lite.ops.movement import Transpose
from lite.precision import PRECISIONS
from lite_converter import convert
from lite_targets.cpu.cross import compile_for_cpus
from lite_tools.terminal import print_table

_CORE = "cortex-a76"
_CLASSIFIERS = ("onnx/mobilenet_v2.onnx", "onnx/mobilenet_v3_small.onnx")
_IMAGENET_NORMALIZATION = PreprocessingOptions((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), None)


def _format_error(actual: Array, expected: Array) -> str:
    """Return the largest difference, as a fraction of the largest magnitude of `expected`."""
    return f"{np.abs(actual.ravel() - expected.ravel()).max() / np.abs(expected).max():.1e}"


def count_instructions(source_path: Path, directory: Path) -> list[str]:
    """Return the table row of the model at `source_path`. `directory` is for temporary files."""
    graph = convert(source_path, model_path := directory / "model.lite", check=False).graph
    emulated = lite.load(model_path, EmulatedFloat16Target())
    (x,) = generate_sample_inputs(emulated.inputs)
    np.save(directory / "input.npy", x)
    paths = [directory / f"{precision}.litex" for precision in PRECISIONS]
    for path, precision in zip(paths, PRECISIONS, strict=True):
        path.write_bytes(compile_for_cpus(graph, [_CORE], precision))
    with suppress(NotImplementedError):
        write_ncnn_model(graph, directory / "ncnn.param", directory / "ncnn.bin")
        is_planar = isinstance(graph.nodes[0].op, Transpose)
        planar_image = x[0] if is_planar else np.moveaxis(x[0], -1, 0)
        np.save(directory / "planar_input.npy", np.ascontiguousarray(planar_image))
        paths.append(directory / "ncnn.param")
    arguments: list[str | Path] = ["-m", "benchmarks.float16_guest", *paths]
    counts = run_counting_guest(_CORE, directory, "ncnn", arguments)[1::2]
    results = [np.load(f"{path}.npy") for path in paths]
    row = [source_path.stem, f"{counts[0] / 1e3:,.0f}", f"{counts[1] / 1e3:,.0f}"]
    row += [f"{counts[0] / counts[1]:.2f}", _format_error(results[1], results[0])]
    row.append(_format_error(emulated.run(x)[0], results[1]))
    if len(paths) == len(PRECISIONS):
        return [*row, "", "", ""]
    ncnn_ratio = f"{counts[2] / counts[1]:.2f}"
    return [*row, f"{counts[2] / 1e3:,.0f}", ncnn_ratio, _format_error(results[2], results[0])]


def measure_agreement(source_path: Path, directory: Path) -> list[str]:
    """Return the table row of the classifier at `source_path`, for the evaluation images."""
    convert(source_path, model_path := directory / "model.lite", check=False)
    predictors = lite.load(model_path), lite.load(model_path, EmulatedFloat16Target())
    inputs = predictors[0].inputs
    metadata = _IMAGENET_NORMALIZATION.override_metadata(predictors[0].metadata, inputs)
    image_paths = sorted((CORPUS_DIRECTORY / "images" / "evaluation").iterdir())
    images = (load_image(path, inputs[0], metadata) for path in image_paths)
    expected, actual = np.array(
        [[x.run(image)[0].argmax() for x in predictors] for image in images]
    ).T
    labels = np.array([int(path.stem) for path in image_paths])
    matches = (expected == labels, actual == labels, actual == expected)
    return [source_path.stem, *(f"{is_match.mean():.1%}" for is_match in matches)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=("instructions", "agreement"))
    parser.add_argument("models", nargs="*", help="paths, which may be relative to the corpus")
    options = parser.parse_args()
    rows: list[Sequence[str]]
    if options.measure == "instructions":
        measure, names = count_instructions, options.models or SUITES["float"]
        rows = [("1000 instructions", "fp32", "fp16", "ratio", "error", "x86 emulation's error")]
        rows = [(*rows[0], "ncnn fp16", "ratio", "error")]
    else:
        measure, names = measure_agreement, options.models or _CLASSIFIERS
        rows = [("top-1, float16 emulated on x86", "fp32", "fp16", "agreement")]
    for name in names:
        with tempfile.TemporaryDirectory() as directory:
            rows.append(measure(CORPUS_DIRECTORY / name, Path(directory)))
    print_table(rows, range(1, len(rows[0])))


if __name__ == "__main__":
    main()
