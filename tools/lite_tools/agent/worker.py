"""The worker process of one model, which isolates the agent from its crashes and leaks.

The agent starts it, and exchanges messages with it over its standard streams.
"""

import contextlib
import dataclasses
import importlib
import os
import queue
import re
import resource
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import lite
from lite.dtypes import Array
from lite.inputs.constraints import InputConstraint, InputConstraints
from lite.inputs.random_inputs import find_accepted_inputs
from lite_tools.agent import sensors
from lite_tools.timing import benchmark_predictor
from lite_tools.wire.messages import Message, MessageParser, check_shape
from lite_tools.wire.reports import Benchmark
from lite_tools.wire.summaries import summarize_tensor


class Worker:
    """Handles the requests for one model."""

    _predictor: lite.Predictor

    def __init__(self) -> None:
        self._baseline_bytes = sensors.read_memory_bytes("self/status", "VmRSS") or 0
        self._probe_outputs: list[Array] = []

    def handle_request(self, request: Message) -> Message:
        """Return the reply to `request`, or an error reply if handling it raises."""
        try:
            return getattr(self, f"_handle_{request.fields['do']}")(request)
        except Exception as error:
            return Message.from_error(error)

    def _handle_load(self, request: Message) -> Message:
        path, threads = request.fields["path"], request.get_field("threads", int | str)
        memory_limit = request.get_field("memory_limit", int | None)
        if request.get_field("compiled", bool):
            self._predictor = lite.load_compiled(path, threads, memory_limit=memory_limit)
        else:
            target = request.get_field("target", str)
            self._predictor = lite.load(path, target, threads, memory_limit=memory_limit)
        self._predictor.set_seed(_read_seed(request))
        return self._make_reply(
            target=self._predictor.target,
            threads=self._predictor.threads,
            placement=[node[:4] for node in self._predictor.placement],
        )

    def _handle_run(self, request: Message) -> Message:
        return self._make_reply(self._predictor.run(request.decode_tensors()))

    def _handle_reset(self, request: Message) -> Message:
        self._predictor.reset_state()
        return self._make_reply()

    def _handle_cache(self, request: Message) -> Message:
        if (length := request.get_field("length", int | None)) is not None:
            self._predictor.truncate_cache(length)
        return self._make_reply(length=self._predictor.get_cache_length())

    def _handle_seed(self, request: Message) -> Message:
        self._predictor.set_seed(_read_seed(request))
        return self._make_reply()

    def _handle_bench(self, request: Message) -> Message:
        """Time the model on the inputs of `request`, or on random inputs if it has none."""
        predictor = self._predictor
        if predictor.executable.has_attention_cache:
            predictor.truncate_cache(0)
        inputs: Sequence[Any] = request.decode_tensors()
        if inputs:
            predictor.run(inputs)
        else:
            shapes = request.get_field("shapes", dict[str, list[int]])
            for shape in shapes.values():
                check_shape(shape)
            constraints = InputConstraints(
                request.get_field("switches", list[InputConstraint]),
                request.get_field("size_parameters", list[int] | None) or (),
            )
            inputs = find_accepted_inputs(predictor.run, predictor.inputs, [shapes], constraints)
        # Read before the timing, whose list of durations can use more memory than a small model.
        peak_bytes = sensors.read_memory_bytes("self/status", "VmHWM")
        benchmark = Benchmark(
            **benchmark_predictor(predictor, inputs, request.get_field("seconds", float)),
            peak_memory_bytes=peak_bytes,
            model_memory_bytes=peak_bytes and peak_bytes - self._baseline_bytes,
            temperature_celsius=sensors.read_temperature_celsius(),
            clock_hertz=sensors.read_clock_hertz(),
            throttling=sensors.read_throttling(),
        )
        predictor.reset_state()
        return self._make_reply(benchmark=dataclasses.asdict(benchmark))

    def _handle_probe(self, request: Message) -> Message:
        """Run the model, keep the outputs for `fetch` requests, and reply with their summaries."""
        self._probe_outputs = self._predictor.run(request.decode_tensors())
        return self._make_reply(
            [*map(summarize_tensor, self._probe_outputs, request.get_field("exact", list[bool]))]
        )

    def _handle_fetch(self, request: Message) -> Message:
        """Reply with one output of the last `probe` request."""
        if (index := request.get_field("index", int)) >= len(self._probe_outputs):
            raise lite.OutOfRangeError(
                f"the index must be below the {len(self._probe_outputs)} outputs "
                f"of the last probe, got {index}"
            )
        return self._make_reply([self._probe_outputs[index]])

    def _make_reply(self, arrays: Sequence[Array] = (), **fields: Any) -> Message:
        return Message.from_arrays(arrays, arena_bytes=self._predictor.arena_bytes, **fields)


def _read_seed(request: Message) -> int:
    """Return the seed in `request`, which is 0 if it is absent."""
    text = request.get_field("seed", str | None) or "0"
    if not re.fullmatch("[0-9]{1,20}", text):
        raise lite.InputError(f"seed must be 1 to 20 decimal digits, got {text[:40]!r}")
    return int(text)


def _read_requests(requests: "queue.SimpleQueue[Message]") -> None:
    """Queue the messages on standard input in `requests`.

    At the end of the input the process exits, even during a run, so it never outlives the agent.
    """
    parser = MessageParser()
    try:
        while received := os.read(0, 1 << 16):
            for request in parser.feed(received):
                requests.put(request)
    except MemoryError:
        os.write(2, b"the inputs do not fit in memory")
    finally:
        os._exit(1)


def main(modules: Sequence[str]) -> None:
    """Import `modules`, and then handle requests until standard input closes."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # An operator's standard output must not corrupt the reply stream.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):  # Make the OOM killer select this process, not the agent.
        Path("/proc/self/oom_score_adj").write_text("1000")
    for module in ("numpy.random", *modules):
        importlib.import_module(module)
    requests: queue.SimpleQueue[Message] = queue.SimpleQueue()
    threading.Thread(target=_read_requests, args=(requests,), daemon=True).start()
    worker = Worker()
    while request := requests.get():
        replies.write(worker.handle_request(request).encode())
        replies.flush()


if __name__ == "__main__":
    main(sys.argv[1:])
