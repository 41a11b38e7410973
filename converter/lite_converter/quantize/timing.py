"""Measuring a model's latency for the summary. The output file never depends on it."""

import time
from collections.abc import Sequence

from lite.dtypes import Array
from lite.errors import LiteError
from lite.runtime.predictor import Predictor

_ROUND_COUNT, _ROUND_SECONDS = 3, 0.02


def measure_latency(predictor: Predictor, inputs: Sequence[Array]) -> float | None:
    """Return the seconds per run on `inputs`, or None if it cannot run, and close `predictor`.

    The thread's CPU time is used, so that other processes do not affect the result.
    """
    with predictor:
        try:
            return min(_measure_mean_latency(predictor, inputs) for _ in range(_ROUND_COUNT))
        except LiteError:  # A model with state may reject repeated runs.
            return None


def _measure_mean_latency(predictor: Predictor, inputs: Sequence[Array]) -> float:
    arguments = inputs[0] if len(inputs) == 1 else list(inputs)
    run_count, start = 0, time.thread_time()
    while (elapsed := time.thread_time() - start) < _ROUND_SECONDS:
        predictor.run(arguments)
        run_count += 1
    return elapsed / run_count
