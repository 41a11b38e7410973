"""A model in a microcontroller's firmware, which is reached through its generated test server."""

from __future__ import annotations

import dataclasses
import math
import struct
import time
import weakref
from typing import Any

import numpy as np

from lite import InputError, UnsupportedError
from lite.dtypes import Array
from lite.inputs.random_inputs import find_accepted_inputs
from lite.ir.graph import Graph
from lite.runtime.io_binding import Tensors
from lite.runtime.loader import Threads
from lite_targets.cpu.board_protocol import CHUNK_BYTES, Command, compute_model_hash
from lite_tools.board.artifact import ModelArtifact
from lite_tools.board.connection import Connection
from lite_tools.board.remote import RemotePredictor
from lite_tools.timing import summarize_durations, time_calls
from lite_tools.wire.errors import BoardError
from lite_tools.wire.messages import Message, check_shape
from lite_tools.wire.reports import Benchmark
from lite_tools.wire.server_link import encode_request

_RUN_RESULT = struct.Struct("<II")
_COUNTER_PERIOD = 2**32
_STATE_OWNERS: weakref.WeakKeyDictionary[Connection, int] = weakref.WeakKeyDictionary()
"""The model ID that last loaded each firmware's only predictor."""


class FirmwarePredictor(RemotePredictor):
    """The firmware's model. It translates an agent's requests into those of the test server."""

    def clone(self) -> RemotePredictor:
        """Raise `UnsupportedError`, since firmware serves one predictor."""
        raise UnsupportedError("firmware serves one predictor, which cannot be cloned")

    def _load_model(self) -> None:
        self._check_state()
        firmware, file_hash = self._connection.firmware, compute_model_hash(self._artifact.blob)
        if firmware is None:
            raise BoardError(f"an agent has replaced the firmware on {self._connection.name}")
        if firmware.hash != file_hash:
            raise BoardError(
                f"the firmware holds another model: {firmware.name!r}, from a file whose SHA-256 "
                f"starts with {firmware.hash[:12]}, but this file's starts with {file_hash[:12]}. "
                "Compile this file with --test-server, and flash the firmware again"
            )
        self._set_server_seed(self._seed)
        self._call_server(Command.RESET_STATE)
        self._loaded_session = self._connection.session_count
        _STATE_OWNERS[self._connection] = self._model_id
        self.target, self.threads, self.advice = firmware.cpu, 1, None
        self.arena_bytes = firmware.arena_bytes
        self.placement = tuple(
            x._replace(target=firmware.cpu, reason="") for x in self._artifact.executable.placement
        )

    def _unload_model(self) -> None:
        self._is_closed = True

    def _call_agent(self, message: Message) -> Message:
        action = message.get_field("do", str)
        if action == "reset" or _STATE_OWNERS[self._connection] != self._model_id:
            self._load_model()
        if action == "run":
            self._write_inputs(message.decode_tensors())
            self._call_server(Command.RUN)
            return Message.from_arrays([*map(self._read_output, range(len(self.outputs)))])
        if action == "seed":
            self._set_server_seed(int(message.get_field("seed", str)))
        elif action == "bench":
            return Message({"benchmark": dataclasses.asdict(self._run_benchmark(message))})
        elif action != "reset":
            raise UnsupportedError(f"a test server has no request {action!r}")
        return Message({})

    def _call_server(self, command: Command, index: int = 0, **fields: Any) -> bytes:
        return self._connection.call_server(encode_request(command, index, **fields))

    def _set_server_seed(self, seed: int) -> None:
        self._call_server(Command.SET_SEED, data=(seed % 2**64).to_bytes(8, "little"))

    def _write_inputs(self, tensors: Tensors) -> None:
        """All inputs are resized first, because resizing one may move the others."""
        if any(getattr(tensor, "lod", None) for tensor in tensors):
            raise UnsupportedError("a test server accepts no input with a LoD")
        arrays = [np.asarray(tensor) for tensor in tensors]
        for index, (spec, array) in enumerate(zip(self.inputs, arrays, strict=True)):
            if not spec.is_static:
                self._call_server(Command.RESIZE_INPUT, index, data=np.int64(array.shape).tobytes())
        for index, contents in enumerate(array.tobytes() for array in arrays):
            for offset in range(0, len(contents), CHUNK_BYTES):
                chunk = contents[offset : offset + CHUNK_BYTES]
                self._call_server(Command.WRITE_INPUT, index, offset=offset, data=chunk)

    def _read_output(self, index: int) -> Array:
        spec = self.outputs[index]
        dims = self._call_sized(8 * len(spec.shape), Command.GET_OUTPUT_SHAPE, index)
        check_shape(shape := np.frombuffer(dims, "<u8").tolist())
        contents, byte_count = bytearray(), math.prod(shape) * spec.dtype.itemsize
        for offset in range(0, byte_count, CHUNK_BYTES):
            count = min(byte_count - offset, CHUNK_BYTES)
            contents += self._call_sized(
                count, Command.READ_OUTPUT, index, offset=offset, count=count
            )
        return np.frombuffer(contents, spec.dtype).reshape(shape)

    def _call_sized(self, byte_count: int, command: Command, index: int, **fields: Any) -> bytes:
        if len(result := self._call_server(command, index, **fields)) != byte_count:
            raise BoardError(
                f"the result of {command.name} must have {byte_count} bytes, got {len(result)}"
            )
        return result

    def _run_benchmark(self, request: Message) -> Benchmark:
        """Time runs by their cycles, or else by their round trips less that of an empty request."""
        inputs = request.decode_tensors()
        if not inputs:
            shapes = request.get_field("shapes", dict[str, list[int]])
            inputs = [
                *find_accepted_inputs(
                    self._time_run, self.inputs, [shapes], self._artifact.constraints
                )
            ]
        latency = min(time_calls(lambda: self._call_server(Command.PING), 0, 5))
        samples: list[tuple[float, int, int]] = []
        time_calls(lambda: samples.append(self._time_run(inputs)), request.fields["seconds"])
        self._call_server(Command.RESET_STATE)
        seconds, cycles, clocks = np.array(samples[1:]).T
        seconds, clock_hertz = np.maximum(seconds - latency, 0), int(clocks[-1])
        if has_cycles := bool(clock_hertz and cycles.all()):
            wrap_counts = np.maximum(np.rint((seconds * clock_hertz - cycles) / _COUNTER_PERIOD), 0)
            cycles = cycles + wrap_counts * _COUNTER_PERIOD
            seconds = cycles / clock_hertz
        return Benchmark(
            target=self.target,
            threads=self.threads,
            **summarize_durations(seconds.tolist()),
            arena_bytes=self.arena_bytes,
            peak_memory_bytes=self.arena_bytes,
            model_memory_bytes=self.arena_bytes,
            temperature_celsius=None,
            clock_hertz=clock_hertz or None,
            median_cycles=int(np.median(cycles)) if has_cycles else None,
        )

    def _time_run(self, inputs: Tensors) -> tuple[float, int, int]:
        """Write `inputs`, which a run may overwrite. Return its round trip, cycles and clock."""
        self._write_inputs(inputs)
        start = time.perf_counter()
        result = self._call_sized(_RUN_RESULT.size, Command.RUN, 0)
        cycles, clock_hertz = _RUN_RESULT.unpack(result)
        return time.perf_counter() - start, cycles, clock_hertz


def make_firmware_artifact(
    blob: Array, graph: Graph, target: str, threads: Threads, memory_limit: int | None
) -> ModelArtifact:
    """Return the description of `graph`, whose file `blob` the firmware was compiled from."""
    if target not in ("auto", "cpu") or threads not in (1, "auto") or memory_limit is not None:
        raise InputError(
            "the target, threads and memory_limit of firmware are fixed when it is compiled, "
            f"got {target!r}, {threads!r} and {memory_limit}"
        )
    return ModelArtifact.from_graph(blob, graph)
