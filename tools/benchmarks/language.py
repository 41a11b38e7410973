"""Time a language model beside llama.cpp: `python -m benchmarks.language MODEL_DIRECTORY F16.gguf`.

MODEL_DIRECTORY is a Hugging Face checkpoint, and the GGUF file is the result of llama.cpp's
`convert_hf_to_gguf.py --outtype f16` for it. It needs Linux, and `llama-cpp-python` built with
`CMAKE_ARGS=-DGGML_NATIVE=ON`. The part `cost` measures converting, compiling and loading. The part
`speed` alternates between the engines in each round, and reports medians. llama.cpp is called
through its C API, and its figure is the faster of flash attention on and off.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.conversion_cost import measure_command
from benchmarks.language_engines import EdgeliteEngine, Engine, LlamaEngine, quantize_gguf
from benchmarks.roofline import compile_memory_read
from lite.format import read_model
from lite.ir.state import is_zero_state
from lite_targets.cpu.cross import find_library_cpus
from lite_tools.terminal import print_table

BASELINE_FORMATS = {"int4": "Q4_0", "dynamic": "Q8_0"}
_PREFILL_LENGTH, _DECODED_COUNT = 128, 16
# The number of cached tokens before each case, in decreasing order, so that one fill suffices.
_CASES = {"decode after 1,024": 1024, "decode after 128": 128, "prefill of 128": 0}
_READ_BYTES, _STREAM_COUNTS = 128 << 20, (1, 4, 8)
_IDLE_SECONDS = 0.03
"""The time for the previous engine's threads to stop spinning."""

_STARTUP_SCRIPT = """
import re, sys, time, numpy, lite
def read_kilobytes(name):
    return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
baseline, start = read_kilobytes("VmRSS"), time.perf_counter()
predictor = lite.load_compiled(sys.argv[1])
predictor.run(numpy.ones((1, 1), numpy.int64))
print(time.perf_counter() - start, (read_kilobytes("VmHWM") - baseline) * 1024)
"""


def build_model(source: Path, directory: Path, mode: str, should_report: bool) -> None:
    """Convert and compile `source` into `directory`, and print the costs if `should_report`."""
    path, compiled_path = directory / f"{mode}.lite", directory / f"{mode}.litex"
    commands = {
        path: ("convert", str(source), "--quantize", mode),
        compiled_path: ("compile", str(path), "--for", "host"),
    }
    rows = list[tuple[str, float, float, str]]()
    for output_path, arguments in commands.items():
        if should_report or not output_path.exists():
            with tempfile.TemporaryDirectory() as cache_directory:
                os.environ["EDGELITE_CACHE"] = cache_directory
                cost = measure_command(*arguments, "-o", str(output_path))
            size = f"{output_path.stat().st_size / 1e6:.1f} MB file"
            rows.append((arguments[0], cost.wall_seconds, cost.peak_bytes, size))
    if should_report:
        command = [sys.executable, "-c", _STARTUP_SCRIPT, str(compiled_path)]
        runs = [[*map(float, subprocess.check_output(command).split())] for _ in range(3)]
        seconds, peak_bytes = np.median(runs, axis=0)
        ratio = f"{peak_bytes / compiled_path.stat().st_size:.2f}x the file, without NumPy"
        rows.append(("load_compiled to logits", seconds, peak_bytes, ratio))
        print_table(
            (
                [mode, name, f"{x:.3f} s", f"{peak / 2**20:.0f} MiB", note]
                for name, x, peak, note in rows
            ),
            (2, 3),
        )


def count_read_bytes(path: Path) -> tuple[int, float]:
    """Return the bytes that a token reads: of the weights, and of the cache for each position."""
    graph = read_model(path)
    nodes = [node for node in graph.nodes if "gather" not in node.op.op_name]
    sizes = {x: x.data.nbytes for node in nodes for x in node.inputs if x.data is not None}
    cache_bytes = sum(size for value, size in sizes.items() if is_zero_state(value))
    return sum(sizes.values()) - cache_bytes, cache_bytes / int(graph.metadata["context_length"])


def compile_readers(thread_count: int) -> list[list[Callable[[], object]]]:
    """Return a function for each thread that reads memory, for each number of streams."""
    (cpu,) = find_library_cpus(["host"])
    return [
        [compile_memory_read(cpu, _READ_BYTES, stream_count) for _ in range(thread_count)]
        for stream_count in _STREAM_COUNTS
    ]


def measure_bandwidth(readers: Sequence[Callable[[], object]]) -> float:
    """Return the bytes per second of `readers`, each on its own thread."""
    with ThreadPoolExecutor(len(readers)) as pool:
        start = time.perf_counter()
        list(pool.map(lambda read: [read() for _ in range(4)], readers))
        return 4 * len(readers) * _READ_BYTES / (time.perf_counter() - start)


def measure_rate(engine: Engine, token_ids: list[int], cached_count: int) -> float:
    """Return the tokens per second of decoding after `cached_count` tokens, or of a prefill."""
    time.sleep(_IDLE_SECONDS)
    engine.truncate_cache(cached_count)
    engine.run(token_ids[:1])  # This wakes the threads, and evicts the previous engine's data.
    engine.truncate_cache(cached_count)
    decoded_ids = token_ids[:_DECODED_COUNT]
    batches = [[x] for x in decoded_ids] if cached_count else [token_ids[:_PREFILL_LENGTH]]
    start = time.perf_counter()
    for batch in batches:
        engine.run(batch)
    return sum(map(len, batches)) / (time.perf_counter() - start)


def compare_speed(arguments: argparse.Namespace, directory: Path, mode: str) -> None:
    """Print the rates of `mode` and of its baseline, for each case and number of threads."""
    baseline_format, max_threads = BASELINE_FORMATS[mode], max(arguments.threads)
    gguf_path = quantize_gguf(arguments.gguf, directory, baseline_format)
    cases = {name: count for name, count in _CASES.items() if count in arguments.lengths}
    token_ids = np.random.default_rng(0).integers(100, 20_000, max(_CASES.values())).tolist()
    predictors = {x: EdgeliteEngine(directory / f"{mode}.litex", x) for x in arguments.threads}
    baselines = [LlamaEngine(gguf_path, max_threads, has_flash) for has_flash in (False, True)]
    for engine in list[Engine]([*predictors.values(), *baselines]):
        engine.run(token_ids[: max(cases.values()) or 1])
    weight_bytes, position_bytes = count_read_bytes(directory / f"{mode}.lite")
    readers = compile_readers(max_threads)
    rows = [[mode, "threads", "tokens/s", baseline_format, "speedup", "read GB/s", "of that"]]
    for name, cached_count in cases.items():
        for thread_count, predictor in predictors.items():
            for baseline in baselines:
                baseline.set_thread_count(thread_count)
            samples = defaultdict[object, list[float]](list)
            for _ in range(arguments.rounds):
                for engine in list[Engine]([predictor, *baselines]):
                    samples[engine].append(measure_rate(engine, token_ids, cached_count))
                for index, functions in enumerate(readers):
                    samples[index].append(measure_bandwidth(functions[:thread_count]))
            medians = {key: statistics.median(values) for key, values in samples.items()}
            rate, baseline_rate = medians[predictor], max(medians[x] for x in baselines)
            bandwidth = max(medians[index] for index in range(len(readers)))
            fraction = rate * (weight_bytes + position_bytes * cached_count) / bandwidth
            row = [name, str(thread_count), f"{rate:.0f}", f"{baseline_rate:.0f}"]
            row += [f"{rate / baseline_rate:.2f}x", f"{bandwidth / 1e9:.1f}"]
            rows.append([*row, f"{fraction:.0%}" if cached_count else ""])
    print_table(rows, range(1, 7))
    print(
        f"a token reads {weight_bytes / 1e6:.1f} MB and {position_bytes / 1e3:.1f} kB per position;"
        f" the {baseline_format} file has {gguf_path.stat().st_size / 1e6:.1f} MB\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, metavar="MODEL_DIRECTORY")
    parser.add_argument("gguf", type=Path, metavar="F16.gguf")
    parser.add_argument("--parts", nargs="+", choices=["cost", "speed"], default=["cost", "speed"])
    parser.add_argument("--modes", nargs="+", choices=BASELINE_FORMATS, default=[*BASELINE_FORMATS])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument(
        "--lengths", type=int, nargs="+", choices=_CASES.values(), default=[*_CASES.values()],
        help="decode after this many tokens; 0 is the prefill",
    )  # fmt: skip
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--directory", type=Path, help="keep the models here; only the part `cost` replaces them"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = arguments.directory or Path(temporary_directory)
        directory.mkdir(exist_ok=True)
        for mode in arguments.modes:
            build_model(arguments.source, directory, mode, "cost" in arguments.parts)
        for mode in arguments.modes if "speed" in arguments.parts else ():
            compare_speed(arguments, directory, mode)


if __name__ == "__main__":
    main()
