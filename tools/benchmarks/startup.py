"""Measure startup time in new processes: `python -m benchmarks.startup [MODEL.tflite]`."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import lite
from benchmarks import corpus
from lite.inputs.random_inputs import generate_sample_inputs
from lite_tools.terminal import print_table

_ROUND_COUNT = 15
_REPORT_CODE = """
print(time.perf_counter() - start)
print(*(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
_RUN_CODE = "p.run(numpy.ones(p.inputs[0].shape, p.inputs[0].dtype))"
_LITERT_CODE = """
from ai_edge_litert.interpreter import Interpreter
i = Interpreter(sys.argv[1], num_threads=1)
i.allocate_tensors()
d = i.get_input_details()[0]
i.set_tensor(d["index"], numpy.ones(d["shape"], d["dtype"]))
i.invoke()
i.get_tensor(i.get_output_details()[0]["index"])
"""
# The setup code and the timed code of each program. Importing NumPy is not timed.
_PROGRAMS = {
    "NumPy alone": ("", ""),
    "import lite, load_compiled, run": (
        "",
        f"import lite; p = lite.load_compiled('m.litex'); {_RUN_CODE}",
    ),
    "import lite, load from the cache, run": (
        "",
        f"import lite; p = lite.load('m.lite'); {_RUN_CODE}",
    ),
    "load from the cache alone": ("import lite", "lite.load('m.lite')"),
    "import LiteRT, load, run": ("", _LITERT_CODE),
}


def time_command(*argv: str | Path) -> float:
    """Return the seconds that `lite` takes with `argv` in a new process."""
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "lite_tools", *argv], check=True, capture_output=True)
    return time.perf_counter() - start


def measure_program(setup_code: str, timed_code: str, source_path: Path) -> tuple[float, float]:
    """Return the seconds that `timed_code` takes in a new process, and its peak memory in MiB."""
    lines = ["import numpy, sys, time", setup_code, "start = time.perf_counter()", timed_code]
    script = "\n".join(lines) + _REPORT_CODE
    process = subprocess.run(
        [sys.executable, "-c", script, source_path], check=True, capture_output=True
    )
    seconds, kibibytes = map(float, process.stdout.split())
    return seconds, kibibytes / 1024


def print_command_times(source_path: Path) -> None:
    """Convert, compile and run `source_path` in the current directory, and print the times."""
    command_seconds = {
        "lite --help": time_command("--help"),
        "lite convert": time_command("convert", source_path, "-o", "m.lite"),
        "lite compile --for host": time_command(
            "compile", "m.lite", "--for", "host", "-o", "m.litex"
        ),
    }
    np.save("x.npy", generate_sample_inputs(lite.load("m.lite").inputs)[0])
    for command in ("run m.lite x.npy", "run --compiled m.litex x.npy"):
        times = [time_command(*command.split()) for _ in range(_ROUND_COUNT)]
        command_seconds[f"lite {command}"] = statistics.median(times)
    rows = [(name, f"{seconds:.2f}") for name, seconds in command_seconds.items()]
    print_table([(source_path.name, "seconds"), *rows], (1,))


def print_program_times(source_path: Path) -> None:
    """Print the time and peak memory of each of `_PROGRAMS` for the model at `source_path`."""
    programs = {
        name: (setup_code, timed_code)
        for name, (setup_code, timed_code) in _PROGRAMS.items()
        if source_path.suffix == ".tflite" or timed_code != _LITERT_CODE
    }
    _warm_up_round, *rounds = [
        [measure_program(*program, source_path) for program in programs.values()]
        for _ in range(_ROUND_COUNT + 1)
    ]
    rows = []
    for name, results in zip(programs, zip(*rounds, strict=True), strict=True):
        seconds, peak_mebibytes = map(statistics.median, zip(*results, strict=True))
        rows.append((name, f"{seconds * 1e3:.0f}", f"{peak_mebibytes:.1f}"))
    print_table([("", "ms", "peak MiB"), *rows], (1, 2))


def main() -> None:
    default = corpus.CORPUS_DIRECTORY / "tflite" / "coral_tf2_mobilenet_v2_1.0_224_ptq.tflite"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path, default=default)
    source_path = parser.parse_args().model.resolve()
    with tempfile.TemporaryDirectory() as directory:
        os.environ["EDGELITE_CACHE"] = os.fspath(Path(directory, "cache"))
        # Cache bytecode, as an installed package does.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.chdir(directory)
        print_command_times(source_path)
        print_program_times(source_path)


if __name__ == "__main__":
    main()
