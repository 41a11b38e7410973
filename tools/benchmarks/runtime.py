"""Measure the runtime's overhead: `python -m benchmarks.runtime [calls|threads|sizes|leaks]...`."""

import argparse
import gc
import resource
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import lite
from benchmarks.baselines import time_interleaved
from benchmarks.corpus import CORPUS_DIRECTORY
from lite.dtypes import FLOAT32, Array
from lite.format import serialize_model
from lite.inputs.random_inputs import generate_sample_inputs
from lite.ir.value import Value
from lite.ops.elementwise import Negate
from lite_converter.building.builder import Builder
from lite_converter.frontends import import_model
from lite_converter.frontends.common.io_overrides import IoOverrides
from lite_converter.passes import optimize_graph
from lite_tools.terminal import print_table

_SCALING_MODELS = (
    *("onnx/mobilenet_v2.onnx", "onnx/mobilenet_v2_int8.onnx", "onnx/resnet18_int8.onnx"),
    *("onnx/mobilenet_v3_small_int8.onnx", "tflite/tiny_vww_float.tflite"),
    *(f"tflite/tiny_{task}_int8.tflite" for task in ("vww", "resnet8", "kws", "ad")),
)
_DYNAMIC_MODEL = "onnx/ppocrv4_det.onnx"
_ENABLE_GC = "import gc; gc.enable()"
"""A `timeit` setup statement, since `timeit` disables garbage collection."""


def convert_model(name: str, **shapes: Any) -> bytearray:
    """Return the `.lite` contents of the corpus model `name`, with input `shapes` by name."""
    graph = import_model(CORPUS_DIRECTORY / name, IoOverrides(shapes))
    return serialize_model(optimize_graph(graph))


def format_resource_usage() -> str:
    """Describe this process's resident memory, open files and threads."""
    gc.collect()
    resident_bytes = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    file_count, thread_count = (len([*Path("/proc/self", x).iterdir()]) for x in ("fd", "task"))
    return f"{resident_bytes / 2**20:.1f} MiB, {file_count} files, {thread_count} threads"


def measure_call_overhead() -> None:
    """Print the latency of each entry point on a model that negates its input.

    On the large input, the latency of `zero_copy_run` is that of the kernel.
    """
    columns = [_time_entry_points(element_count) for element_count in (1, 1 << 20)]
    rows = [(name, *(f"{column[name] * 1e6:.2f}" for column in columns)) for name in columns[0]]
    print_table([("microseconds", "4 bytes", "4 MiB"), *rows], (1, 2))


def _time_entry_points(element_count: int) -> dict[str, float]:
    """Return the seconds per call of each entry point, for an input of `element_count` floats."""
    builder, x = Builder(), Value("x", FLOAT32, (element_count,))
    graph = optimize_graph(builder.build_graph([x], [("y", builder.add_op(Negate(), x))]))
    predictor, ones = lite.load(serialize_model(graph)), np.ones(element_count, FLOAT32)
    predictor.input_tensor(0).mutable_data()[...] = ones
    runners: dict[str, Callable[[], object]] = {
        "zero_copy_run()": predictor.zero_copy_run,
        "run(x)": partial(predictor.run, ones),
        "Executable.call": partial(predictor.executable.call, [ones.copy()], [ones]),
    }
    call_count = max(5000 // element_count, 20)
    return {
        name: statistics.median(timeit.repeat(runner, number=call_count, repeat=15)) / call_count
        for name, runner in runners.items()
    }


def measure_thread_scaling() -> None:
    """Print the speedup from worker threads and from clones, and the CPU usage when idle."""
    rows: list[tuple[str, ...]] = [("speedup", "ms on 1 thread", "2 threads", "4", "8", "2 clones")]
    for name in _SCALING_MODELS:
        predictor = lite.load(convert_model(name))
        (x,) = generate_sample_inputs(predictor.inputs)
        runners = {
            str(thread_count): partial(lite.Predictor(predictor.executable, thread_count).run, x)
            for thread_count in (1, 2, 4, 8)
        }
        serial_seconds, *parallel_seconds = time_interleaved(runners, 7).values()
        cells = [f"{serial_seconds / seconds:.2f}" for seconds in parallel_seconds]
        if serial_seconds > 1e-4:
            cells.append(f"{_measure_clone_speedup(predictor, x, int(0.05 / serial_seconds)):.2f}")
        else:
            cells.append("")
        rows.append((Path(name).stem, f"{serial_seconds * 1e3:.4f}", *cells))
    print_table(rows, range(1, 6))
    time.sleep(0.1)
    start = time.process_time()
    time.sleep(0.5)
    idle_milliseconds = (time.process_time() - start) / 0.5 * 1e3
    print(f"idle, with worker threads: {idle_milliseconds:.2f} ms of CPU per second")


def _measure_clone_speedup(predictor: lite.Predictor, x: Array, run_count: int) -> float:
    """Return the speedup of running two clones of `predictor` concurrently on input `x`."""

    def run_repeatedly(clone: lite.Predictor) -> None:
        for _ in range(run_count):
            clone.run(x)

    clones = [predictor.clone(), predictor.clone()]
    with ThreadPoolExecutor(2) as pool:
        runners = {
            "serial": lambda: [*map(run_repeatedly, clones)],
            "parallel": lambda: [*pool.map(run_repeatedly, clones)],
        }
        seconds = time_interleaved(runners, 2)
    return seconds["serial"] / seconds["parallel"]


def measure_dynamic_shapes() -> None:
    """Print the latency with static and dynamic shapes, and the cost of a new input shape."""
    dynamic_predictor = lite.load(convert_model(_DYNAMIC_MODEL))
    rows = [("size", "static, ms", "dynamic, ms", "ratio")]
    for height, width in ((32, 32), (64, 96), (160, 224), (320, 320), (480, 640)):
        x = np.zeros((1, 3, height, width), FLOAT32)
        runners = {
            "static": partial(lite.load(convert_model(_DYNAMIC_MODEL, x=x.shape)).run, x),
            "dynamic": partial(dynamic_predictor.run, x),
        }
        static, dynamic = (seconds * 1e3 for seconds in time_interleaved(runners, 5).values())
        ratio = dynamic / static
        rows.append((f"{height}x{width}", f"{static:.3f}", f"{dynamic:.3f}", f"{ratio:.2f}"))
    print_table(rows, (1, 2, 3))
    overheads = []
    for row, column in np.ndindex(4, 5):
        x = np.zeros((1, 3, 32 * (row + 1), 32 * (column + 1)), FLOAT32)
        cold, *warm = timeit.repeat(partial(dynamic_predictor.run, x), number=1, repeat=4)
        overheads.append((cold - min(warm)) * 1e3)
    print(f"a new shape adds {statistics.median(overheads):.2f} ms (at most {max(overheads):.2f})")
    images = [np.zeros((1, 3, 32, width), FLOAT32) for width in (32, 64)]
    orders = {"grouped": [images[0]] * 50 + [images[1]] * 50, "alternating": images * 50}
    runners = {
        name: lambda order=order: [*map(dynamic_predictor.run, order)]  # type: ignore[misc]
        for name, order in orders.items()
    }
    grouped, alternating = time_interleaved(runners, 15).values()
    print(f"32x32 and 32x64: alternating takes {alternating / grouped:.3f}x as long as grouped")


def measure_leaks() -> None:
    """Print the resource usage before and after many runs, loads and input shapes."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.lite")
        path.write_bytes(convert_model("tflite/tiny_kws_int8.tflite"))
        predictor = lite.load(path)
        (x,) = generate_sample_inputs(predictor.inputs)

        def load_and_run_model() -> None:
            with lite.load(path, threads=2) as temporary_predictor:
                temporary_predictor.run(x)

        for name, call_count, workload in (
            ("runs", 100_000, lambda: predictor.run(x)),
            ("loads", 1000, load_and_run_model),
        ):
            timeit.timeit(workload, _ENABLE_GC, number=300)  # Warm up the allocators.
            initial_usage = format_resource_usage()
            timeit.timeit(workload, _ENABLE_GC, number=call_count)
            print(f"{call_count:,} {name}: from {initial_usage} to {format_resource_usage()}")
    dynamic_predictor = lite.load(convert_model(_DYNAMIC_MODEL))
    shapes = sorted(
        ((n, 3, 32 * h, 32 * w) for n, h, w in np.ndindex(5, 61, 61) if 0 < n * h * w <= 130),
        key=np.prod,
    )
    for index, shape in enumerate([shapes[-1], *shapes[:1000]]):
        dynamic_predictor.run(np.zeros(shape, FLOAT32))
        if index % 500 == 0:
            print(f"after the largest shape and {index:,} others: {format_resource_usage()}")


_BENCHMARKS = {
    "calls": measure_call_overhead,
    "threads": measure_thread_scaling,
    "sizes": measure_dynamic_shapes,
    "leaks": measure_leaks,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="*", choices=_BENCHMARKS, help="default: all")
    for name in parser.parse_args().benchmarks or _BENCHMARKS:
        _BENCHMARKS[name]()
        print()


if __name__ == "__main__":
    main()
