"""Compare latency with other runtimes: `python -m benchmarks.compare_runtimes [SUITE | FILE]...`.

The suites are int8, float, others, layers and layers-int8. The runtimes are timed in interleaved
rounds. A latency is the median of the per-round medians, and includes the Python call.

The inputs are random, unless `MODEL.npz` lies beside `MODEL.onnx` or `MODEL.tflite`. Its keys are
the names of the inputs, or `input_0`, `input_1` and so on.
"""

import argparse
import json
import math
import statistics
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import lite
from benchmarks.baselines import BASELINE_LOADERS, EDGELITE, load_baselines, time_interleaved
from benchmarks.corpus import CORPUS_DIRECTORY, OTHER_MODELS, SUITES
from benchmarks.layers import write_layer_models
from benchmarks.roofline import compile_memory_read, measure_peak_macs
from lite.dtypes import Array
from lite.inputs.random_inputs import generate_sample_inputs
from lite.ir.extent import Extent
from lite.ir.graph import Graph
from lite.ir.spec import TensorSpec
from lite.ops.linear import Linear
from lite_converter import convert
from lite_converter.frontends.common.io_overrides import ShapeRequest
from lite_targets.cpu import CpuTarget
from lite_tools.commands.options import add_input_shape_option, parse_input_shapes
from lite_tools.terminal import print_table

_WEIGHT_READ = "weight read"
_FIXED_INPUT_VALUES = {"sr": 16000, "attention_mask": 1}
"""Model inputs, by name, for which random values are not representative."""


class BenchmarkCase(NamedTuple):
    """A source model, and the input shapes at which to run it."""

    name: str
    source_path: Path
    shapes: Mapping[str, ShapeRequest]


class PeakThroughput(NamedTuple):
    """The peak multiply-accumulates per second of one core."""

    int8: float
    float32: float


class BenchmarkResult(NamedTuple):
    """The latency of each runtime on one case. The field names are the keys that `--json` writes.

    `ratio` is edgelite's speedup over the fastest baseline. `of_peak` and `of_bandwidth` are its
    utilization of the peak arithmetic throughput and of the memory bandwidth.
    """

    name: str
    seconds: dict[str, float]
    ratio: float
    of_peak: float
    of_bandwidth: float


def generate_cases(
    name: str, shapes: Mapping[str, ShapeRequest], directory: Path
) -> Iterator[BenchmarkCase]:
    """Yield the cases of the suite `name`, or the model file `name` at `shapes`.

    Generated models are written to `directory`.
    """
    if name in SUITES:
        for file_name in SUITES[name]:
            yield BenchmarkCase(Path(file_name).stem, CORPUS_DIRECTORY / file_name, {})
    elif name in ("layers", "layers-int8"):
        for layer_name, path in write_layer_models(directory, is_quantized=name != "layers"):
            yield BenchmarkCase(layer_name, path, {})
    elif name == "others":
        from benchmarks.embeddings import FLOAT_MODEL, download_file

        for file_name, model_shapes in OTHER_MODELS.items():
            case_name = Path(Path(file_name).parts[1]).stem
            yield BenchmarkCase(case_name, CORPUS_DIRECTORY / file_name, model_shapes)
        for length in (16, 128):
            shapes = dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), (1, length))
            yield BenchmarkCase(f"MiniLM, {length} tokens", download_file(FLOAT_MODEL), shapes)
    else:
        yield BenchmarkCase(Path(name).stem, Path(name), shapes)


def _make_batched_case(case: BenchmarkCase, batch_size: int, directory: Path) -> BenchmarkCase:
    """Return `case` with `batch_size` as the first dimension of each input.

    ONNX Runtime enforces the batch size in an ONNX file, so a copy with a dynamic one is written
    to `directory`.
    """
    output_path = directory / "unbatched.lite"
    graph = convert(case.source_path, output_path, input_shape=case.shapes, check=False).graph
    shapes = {value.name: (batch_size, *value.evaluate_shape({})[1:]) for value in graph.inputs}
    if case.source_path.suffix != ".onnx":
        return case._replace(shapes=shapes)
    import onnx

    model = onnx.load(case.source_path)
    del model.graph.value_info[:]
    for info in (*(x for x in model.graph.input if x.name in shapes), *model.graph.output):
        info.type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(model, directory / case.source_path.name)
    return BenchmarkCase(case.name, directory / case.source_path.name, shapes)


def _count_weight_bytes(graph: Graph) -> int:
    """Return the size of the constant operands of the linear layers in `graph`."""
    layers = [node for node in graph.nodes if isinstance(node.op, Linear)]
    return sum(x.data.nbytes for node in layers for x in node.inputs[1:] if x.data is not None)


def _estimate_compute_seconds(graph: Graph, peak: PeakThroughput) -> float:
    """Return the time that the multiply-accumulates of `graph` take at `peak` throughput.

    It is NaN if their number depends on a dynamic dimension.
    """
    seconds = 0.0
    for node in graph.nodes:
        is_integer = isinstance(node.op, Linear) and node.op.is_integer(node)
        throughput = peak.int8 if is_integer else peak.float32
        mac_count = node.op.count_macs(node)
        seconds += math.nan if isinstance(mac_count, Extent) else mac_count / throughput
    return seconds


def _make_inputs(source_path: Path, specs: Sequence[TensorSpec]) -> list[Array]:
    """Return the sample inputs beside `source_path`, or else random ones for `specs`."""
    if (sample_path := source_path.with_suffix(".npz")).exists():
        with np.load(sample_path) as arrays:
            return [
                arrays[spec.name if spec.name in arrays else f"input_{index}"]
                for index, spec in enumerate(specs)
            ]
    inputs = generate_sample_inputs(specs)
    for spec, array in zip(specs, inputs, strict=True):
        array[...] = _FIXED_INPUT_VALUES.get(spec.name, array)
    return inputs


def compare_runtimes(
    case: BenchmarkCase, peak: PeakThroughput, options: argparse.Namespace
) -> BenchmarkResult:
    """Time `case` with edgelite and with each baseline that supports it."""
    target = CpuTarget(options.cpu)
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "model.lite")
        if options.batch > 1:
            case = _make_batched_case(case, options.batch, Path(directory))
        graph = convert(case.source_path, model_path, input_shape=case.shapes, check=False).graph
        predictor = lite.load(model_path, "numpy" if options.numpy else target, options.threads)
        inputs = _make_inputs(case.source_path, predictor.inputs)
        run_argument = inputs[0] if len(inputs) == 1 else inputs
        baselines = load_baselines(case.source_path, inputs, options.threads)
    runners: dict[str, Callable[[], object]] = {
        EDGELITE: lambda: predictor.run(run_argument),
        **baselines,
        _WEIGHT_READ: compile_memory_read(target.find_cpu(), _count_weight_bytes(graph)),
    }
    reducer = min if options.quickest else statistics.median
    seconds = time_interleaved(runners, options.rounds, reducer)
    latency, read_seconds = seconds[EDGELITE], seconds.pop(_WEIGHT_READ)
    speedup = min((seconds[name] for name in baselines), default=np.nan) / latency
    utilization = _estimate_compute_seconds(graph, peak) / latency / options.threads
    return BenchmarkResult(case.name, seconds, speedup, utilization, read_seconds / latency)


def print_results(title: str, results: list[BenchmarkResult]) -> None:
    """Print `results` as a table in milliseconds, followed by the geometric mean speedup."""
    runtimes = (EDGELITE, *BASELINE_LOADERS)
    rows = [(title, *runtimes, "ratio", "of peak", "of bandwidth")]
    for name, seconds, ratio, of_peak, of_bandwidth in results:
        times = [f"{seconds[x] * 1e3:.4f}" if x in seconds else "" for x in runtimes]
        utilization = "" if math.isnan(of_peak) else f"{of_peak:.0%}"
        rows.append((name, *times, f"{ratio:.2f}", utilization, f"{of_bandwidth:.0%}"))
    print_table(rows, range(1, len(rows[0])))
    mean_ratio = statistics.geometric_mean(x.ratio for x in results if len(x.seconds) > 1)
    print(f"geometric mean against the fastest baseline: {mean_ratio:.2f}\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*SUITES, "others"])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--quickest", action="store_true", help="use each runtime's fastest round")
    parser.add_argument("--cpu", default="host", help="generate code for this CPU instead")
    parser.add_argument("--numpy", action="store_true", help="time the NumPy target instead")
    parser.add_argument("--json", type=Path, help="also save the results, for benchmarks.chart")
    add_input_shape_option(parser, "fix the dynamic dimensions of the models")
    options = parser.parse_args()
    cpu = CpuTarget(options.cpu).find_cpu()
    peak = PeakThroughput(
        measure_peak_macs(cpu, is_integer=True), measure_peak_macs(cpu, is_integer=False)
    )
    print(CpuTarget().describe())
    print(f"peak of a core: {peak.int8 / 1e9:.0f} GMAC/s int8, {peak.float32 / 1e9:.0f} float32")
    print(f"milliseconds, threads: {options.threads}, batch: {options.batch}\n")
    shapes = parse_input_shapes(options.input_shape)
    cases_by_title: dict[str, list[BenchmarkCase]] = {}
    report = {}
    with tempfile.TemporaryDirectory() as directory:
        for name in options.models:
            cases = cases_by_title.setdefault("model" if Path(name).suffix else name, [])
            cases += generate_cases(name, shapes, Path(directory))
        for title, cases in cases_by_title.items():
            results = []
            for case in cases:
                try:
                    results.append(compare_runtimes(case, peak, options))
                except lite.LiteError as error:  # Some models support only a batch size of 1.
                    print(f"skipped {case.name}: {error}")
            print_results(title, results)
            report[title] = [result._asdict() for result in results]
    if options.json:
        options.json.write_text(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
