"""Measuring and printing a model's latency."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lite import Executable, Predictor
from lite.inputs.frame_layout import SAMPLE_FRAME_SIZE, FrameLayout
from lite.inputs.frames import Frame
from lite.inputs.random_inputs import InputShapes
from lite_tools.terminal import format_byte_count, format_duration, print_line


def time_calls(
    function: Callable[[], object], seconds: float, min_call_count: int = 3
) -> list[float]:
    """Call `function` repeatedly for about `seconds`, and return the duration of each call.

    One warm-up call precedes them, and at least `min_call_count` calls are timed.
    """
    function()
    durations: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(durations) < min_call_count:
        function()
        durations.append(time.perf_counter() - start)
    return durations


def summarize_durations(durations: Sequence[float]) -> dict[str, Any]:
    """Return the count and the statistics of `durations`, under the keys of a timing report."""
    return {
        "runs": len(durations),
        "median_seconds": statistics.median(durations),
        "min_seconds": min(durations),
        "p90_seconds": sorted(durations)[len(durations) * 9 // 10],
    }


def add_default_shapes(executable: Executable, shapes: InputShapes) -> InputShapes:
    """Return `shapes`, with a default for a first input whose upper bound is far above its use.

    That is one token for a decoder, and a VGA frame for a model with `--pixel-input`.
    """
    if "" in shapes:
        return shapes
    if executable.has_attention_cache:
        return {executable.parameters[0].name: [1, 1], **shapes}
    if layout := FrameLayout.from_metadata(executable.variant.metadata):
        frame = Frame(np.zeros((*SAMPLE_FRAME_SIZE, 3), np.uint8))
        frame = frame.convert_format(layout.pixel_format, layout.color_space)
        return {executable.parameters[0].name: layout.get_input_arrays(frame)[0].shape, **shapes}
    return shapes


def benchmark_predictor(
    predictor: Predictor, inputs: Sequence[Any], seconds: float
) -> dict[str, Any]:
    """Run `predictor` on `inputs` for about `seconds`, and return latency and arena statistics.

    A decoder starts each run with an empty cache, which would otherwise overflow.
    """
    run_inputs = inputs[0] if len(inputs) == 1 else inputs

    def run_decoder() -> None:
        predictor.truncate_cache(0)
        predictor.run(run_inputs)

    is_decoder = predictor.executable.has_attention_cache
    durations = time_calls(
        run_decoder if is_decoder else lambda: predictor.run(run_inputs), seconds
    )
    return {
        "target": predictor.target,
        "threads": predictor.threads,
        **summarize_durations(durations),
        "arena_bytes": predictor.arena_bytes,
    }


def print_timing_report(report: Mapping[str, Any]) -> None:
    """Print `report`, a result of `benchmark_predictor`."""
    median, minimum, p90 = (
        format_duration(report[f"{key}_seconds"]) for key in ("median", "min", "p90")
    )
    print_line(f"{median} a run (median of {report['runs']}; fastest {minimum}, 90% within {p90})")
    arena = format_byte_count(report["arena_bytes"])
    print_line(f"target {report['target']}, threads {report['threads']}, arena {arena}")
