"""Measuring the time and peak memory of `lite convert` in a subprocess."""

import os
import sys
import time
from pathlib import Path
from typing import NamedTuple


class ConversionCost(NamedTuple):
    """The resource usage of one conversion. `peak_bytes` is that of its largest process."""

    wall_seconds: float
    cpu_seconds: float
    peak_bytes: int


def measure_conversion(source_path: Path, output_path: Path, *options: str) -> ConversionCost:
    """Run `lite convert` on `source_path` with `options`, and return its resource usage."""
    return measure_command("convert", str(source_path), "-o", str(output_path), *options)


def measure_command(*arguments: str) -> ConversionCost:
    """Run `lite` with `arguments`, and return its resource usage.

    A child process inherits its parent's peak memory, so the caller must not have loaded a model.
    """
    start = time.perf_counter()
    pid = os.spawnv(os.P_NOWAIT, sys.executable, [sys.executable, "-m", "lite_tools", *arguments])
    _, status, usage = os.wait4(pid, 0)
    if exit_code := os.waitstatus_to_exitcode(status):
        raise SystemExit(f"lite {' '.join(arguments)} failed with exit code {exit_code}")
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return ConversionCost(time.perf_counter() - start, cpu_seconds, usage.ru_maxrss * 1024)
