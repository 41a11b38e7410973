"""Time `lite compile` in new processes: `python -m benchmarks.compile_time [MODEL ...]`.

A model is a `.lite` file or anything that `lite convert` accepts; the default is both suites.
`--baseline CHECKOUT` also times another checkout, in interleaved rounds.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks import corpus
from lite_tools.terminal import print_table

_PACKAGE_DIRECTORIES = (".", "targets", "converter", "tools")


class Cost(NamedTuple):
    """`cpu_seconds` includes LLVM's processes. `peak_mebibytes` is that of the largest process."""

    seconds: float
    cpu_seconds: float
    peak_mebibytes: float


def measure_compilation(checkout: Path, model_path: Path, cpu_name: str, directory: Path) -> Cost:
    """Run the `lite compile` of `checkout` in `directory`, which also caches its bytecode."""
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(str(checkout / name) for name in _PACKAGE_DIRECTORIES),
        "PYTHONPYCACHEPREFIX": str(directory),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    arguments = ["compile", str(model_path), "--for", cpu_name, "-o", "model.litex"]
    command, start = [sys.executable, "-m", "lite_tools", *arguments], time.perf_counter()
    process = subprocess.Popen(command, cwd=directory, env=environment, stdout=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    seconds = time.perf_counter() - start
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--baseline", type=Path, metavar="CHECKOUT")
    parser.add_argument("--for", dest="cpu_name", default="host")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    names = [name for suite in corpus.SUITES.values() for name in suite]
    sources = arguments.models or [corpus.CORPUS_DIRECTORY / name for name in names]
    checkouts = [x.resolve() for x in (Path(__file__).parents[2], arguments.baseline) if x]
    header = ["model", "s", "CPU s", "peak MiB"]
    rows = [header + ["baseline s", "CPU s", "peak MiB", "speedup"] * (len(checkouts) - 1)]
    with tempfile.TemporaryDirectory() as directory:
        for index, source in enumerate(sources):
            path = source.resolve() if source.suffix == ".lite" else Path(directory, "model.lite")
            if source.suffix != ".lite":
                # A child inherits this process's peak memory, so the converter runs separately.
                command = ["-m", "lite_tools", "convert", "--no-check", source, "-o", path]
                subprocess.run([sys.executable, *command], check=True, capture_output=True)
            # The first model has an extra round, which fills the bytecode cache.
            rounds = [
                [
                    measure_compilation(x, path, arguments.cpu_name, Path(directory))
                    for x in checkouts
                ]
                for _ in range(arguments.rounds + (index == 0))
            ][-arguments.rounds :]
            costs = [
                Cost(*map(statistics.median, zip(*samples, strict=True)))
                for samples in zip(*rounds, strict=True)
            ]
            speedups = [f"{x.seconds / costs[0].seconds:.1f}x" for x in costs[1:]]
            rows.append([source.name, *(f"{x:.2f}" for cost in costs for x in cost), *speedups])
    print_table(rows, range(1, len(rows[0])))


if __name__ == "__main__":
    main()
