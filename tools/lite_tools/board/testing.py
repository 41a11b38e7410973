"""`BoardUnderTest`: the value of the `board` fixture."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from lite.format import ModelSource
from lite_tools.board.client import Board
from lite_tools.board.remote import RemotePredictor
from lite_tools.board.verification_result import Verification
from lite_tools.terminal import escape_control_codes, format_byte_count, format_duration
from lite_tools.wire.reports import Benchmark, describe_throttling

_LATENCY_FIELDS = (
    "median_seconds",
    "min_seconds",
    "p90_seconds",
    "temperature_celsius",
    "clock_hertz",
    "median_cycles",
)
_MEMORY_FIELDS = ("peak_memory_bytes", "model_memory_bytes", "arena_bytes")


class BoardUnderTest:
    """Assertions on `board` for one test. Measurements are appended to the JUnit `properties`."""

    def __init__(self, board: Board, properties: list[tuple[str, object]]) -> None:
        self._board, self._properties = board, properties
        self._predictors = contextlib.ExitStack()
        self.port, self.info, self.verify = board.port, board.info, board.verify
        info = board.info()
        self._record_properties(
            port=board.port, board=info.board or info.host_name or None, cpu=info.cpu
        )

    def load(self, *arguments: Any, **options: Any) -> RemotePredictor:
        """Call `Board.load`, and close the predictor at the end of the test."""
        return self._predictors.enter_context(self._board.load(*arguments, **options))

    def load_compiled(self, *arguments: Any, **options: Any) -> RemotePredictor:
        """Call `Board.load_compiled`, and close the predictor at the end of the test."""
        return self._predictors.enter_context(self._board.load_compiled(*arguments, **options))

    def assert_same_outputs(
        self, model: ModelSource, inputs: Any = None, **options: Any
    ) -> Verification:
        """Assert that `Board.verify` passes for `model`, `inputs` and `options`."""
        __tracebackhide__ = True
        result = self.verify(model, inputs, **options)
        max_difference = max(output.largest or 0.0 for output in result.outputs)
        layer = result.layer and result.layer.name
        self._record_properties(
            target=result.target, largest_difference=max_difference, first_differing_layer=layer
        )
        if not result:
            raise AssertionError("\n".join(map(escape_control_codes, result.format_lines())))
        return result

    def assert_latency(
        self, model: ModelSource | RemotePredictor, *, milliseconds: float, **options: Any
    ) -> Benchmark:
        """Assert that the median latency is at most `milliseconds`. `options` go to `bench`."""
        __tracebackhide__ = True
        benchmark, hint = self._run_benchmark(model, _LATENCY_FIELDS, **options)
        throttling = describe_throttling(benchmark.throttling)
        self._record_properties(throttling=throttling)
        if benchmark.throttling:
            hint += f" (throttling: {throttling})"
        if not benchmark.median_seconds * 1e3 <= milliseconds:
            median = format_duration(benchmark.median_seconds)
            raise AssertionError(
                f"the median latency is {median}, but {milliseconds:g} ms is allowed{hint}"
            )
        return benchmark

    def assert_memory(
        self, model: ModelSource | RemotePredictor, *, megabytes: float, **options: Any
    ) -> Benchmark:
        """Assert that the worker's peak memory, with Python and NumPy, is at most `megabytes`."""
        __tracebackhide__ = True
        benchmark, hint = self._run_benchmark(model, _MEMORY_FIELDS, **{"seconds": 0, **options})
        if benchmark.peak_memory_bytes is None:
            raise AssertionError("the board does not report the peak memory of a process")
        if not benchmark.peak_memory_bytes <= megabytes * 1e6:
            peak_text = format_byte_count(benchmark.peak_memory_bytes)
            raise AssertionError(
                f"the peak memory is {peak_text}, but {megabytes:g} MB is allowed{hint}"
            )
        return benchmark

    def close(self) -> None:
        """Close the predictors that the test has loaded."""
        self._predictors.close()

    def _run_benchmark(
        self,
        model: ModelSource | RemotePredictor,
        field_names: Sequence[str],
        inputs: Any = None,
        seconds: float = 1.0,
        input_shapes: Mapping[str, Sequence[int]] | None = None,
    ) -> tuple[Benchmark, str]:
        """Benchmark `model` and record `field_names`. Return the result and a failure hint."""
        predictor = model if isinstance(model, RemotePredictor) else self.load(model)
        benchmark = predictor.bench(inputs, seconds=seconds, input_shapes=input_shapes)
        if predictor is not model:
            predictor.close()
        self._record_properties(
            **{name: getattr(benchmark, name) for name in ("target", "threads", *field_names)}
        )
        advice = predictor.advice
        return benchmark, f" (it ran in NumPy; {advice})" if advice else ""

    def _record_properties(self, **properties: object) -> None:
        entries = [(f"lite_{name}", x) for name, x in properties.items() if x is not None]
        self._properties += [pair for pair in entries if pair not in self._properties]
