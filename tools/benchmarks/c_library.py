"""Compare C libraries with Python: `python -m benchmarks.c_library [MODEL ...]`. It needs gcc."""

import argparse
import statistics
import subprocess
import tempfile
from pathlib import Path

import lite
from benchmarks import corpus
from lite.format import read_model
from lite.inputs.random_inputs import generate_sample_inputs
from lite_converter import convert
from lite_targets.cpu.compiler.library import compile_library
from lite_targets.cpu.cross import find_library_cpus
from lite_tools.terminal import format_byte_count, format_duration, print_table
from lite_tools.timing import time_calls

_SOURCE_PATH = Path(__file__).with_name("time_library.c")
_COLUMNS = (
    *("model", "zero_copy_run", "lite_run", "speedup"),
    *("first result - warm run", "private memory", "stripped program"),
)


def build_program(model_path: Path) -> Path:
    """Return a stripped build of `time_library.c` for this machine, next to `model_path`."""
    directory = model_path.parent
    library = compile_library(read_model(model_path), find_library_cpus(["host"]), "model")
    (directory / "model.h").write_text(library.header)
    (directory / "model.o").write_bytes(b"".join(library.serialize("model.o")))
    argv = ["gcc", "-O2", "-s", "-I.", str(_SOURCE_PATH), "model.o", "-pthread", "-o", "program"]
    subprocess.run(argv, cwd=directory, check=True)
    return directory / "program"


def measure_model(name: str, directory: Path, round_count: int, seconds: float) -> list[str]:
    """Return the row of the corpus model `name`: medians of interleaved rounds, on one thread."""
    model_path, input_path = directory / "model.lite", directory / "input.bin"
    convert(corpus.CORPUS_DIRECTORY / name, model_path, check=False)
    program, predictor = build_program(model_path), lite.load(model_path, "cpu", threads=1)
    (array,), tensor = generate_sample_inputs(predictor.inputs), predictor.input_tensor(0)
    input_path.write_bytes(array.tobytes())
    tensor.resize(array.shape)
    tensor.mutable_data()[...] = array
    rounds = []
    for _ in range(round_count):
        python_seconds = statistics.median(time_calls(predictor.zero_copy_run, seconds))
        report = subprocess.check_output([program, input_path, str(seconds)])
        first_seconds, c_seconds, kibibytes = map(float, report.split())
        rounds.append((python_seconds, c_seconds, first_seconds - c_seconds, kibibytes))
    python_seconds, c_seconds, extra_seconds, kibibytes = map(
        statistics.median, zip(*rounds, strict=True)
    )
    return [
        *(Path(name).stem, format_duration(python_seconds), format_duration(c_seconds)),
        *(f"{python_seconds / c_seconds:.2f}", f"{1000 * extra_seconds:.2f} ms"),
        *(f"{kibibytes / 1024:.2f} MiB", format_byte_count(program.stat().st_size)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="paths in the corpus; by default both suites")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=0.2, help="the duration of a round")
    arguments = parser.parse_args()
    names = arguments.models or [name for suite in corpus.SUITES.values() for name in suite]
    with tempfile.TemporaryDirectory() as directory:
        rows = [
            measure_model(x, Path(directory), arguments.rounds, arguments.seconds) for x in names
        ]
    print_table([_COLUMNS, *rows])


if __name__ == "__main__":
    main()
