"""`RemotePredictor`: a model on a board, with the interface of `lite.Predictor`."""

from __future__ import annotations

import contextlib
import itertools
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Self

from lite import InputError, StateError, TensorLite, UnsupportedError
from lite.dtypes import Array
from lite.ir.extent import get_bounds
from lite.ir.random_state import encode_seed
from lite.ir.spec import TensorSpec
from lite.partition import FALLBACK_TARGET, Placement
from lite.runtime.io_binding import IoTensors, Tensors
from lite.runtime.loader import Threads
from lite.system.thread_count import resolve_thread_count
from lite_tools.board.artifact import ModelArtifact, bind_inputs
from lite_tools.board.upload import Uploader
from lite_tools.terminal import escape_control_codes
from lite_tools.timing import add_default_shapes
from lite_tools.wire.errors import BoardError, CrashError
from lite_tools.wire.messages import Message
from lite_tools.wire.reports import Benchmark

_MODEL_IDS = itertools.count()


class RemotePredictor:
    """A model that `Board.load` has loaded. If the board loses it, the next call reloads it."""

    def __init__(
        self,
        uploader: Uploader,
        artifact: ModelArtifact,
        threads: Threads,
        memory_limit: int | None,
    ) -> None:
        resolve_thread_count(threads)
        self._uploader, self._connection, self._artifact = uploader, uploader.connection, artifact
        self._threads, self._memory_limit = threads, memory_limit
        self._model_id, self._loaded_session = next(_MODEL_IDS), 0
        self._seed = 0
        self._is_closed = self._has_modified_state = False
        executable = artifact.executable
        self.inputs, self.outputs = executable.parameters, executable.results
        self.metadata: dict[str, str] = dict(executable.graph.metadata)
        self.is_stateful = executable.is_stateful
        self.rewind_count = 0
        """The number of calls that may have removed tokens from the attention cache."""
        self._tensors = IoTensors(self.inputs, self.outputs)
        self._connection.call_with_retry(self._load_model)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def run(self, inputs: Any = ()) -> list[Array]:
        """Return the outputs for `inputs`: an array, a sequence in order or a dict by name."""
        reply = self.send_request("run", bind_inputs(self._artifact.executable, inputs))
        results = reply.decode_arrays(len(self.outputs))
        for spec, result in zip(self.outputs, results, strict=True):
            sizes = zip(map(get_bounds, spec.shape), result.shape, strict=False)
            is_in_bounds = all(low <= size <= high for (low, high), size in sizes)
            if not is_in_bounds or (result.dtype, result.ndim) != (spec.dtype, len(spec.shape)):
                actual = TensorSpec("", result.dtype, result.shape)
                raise BoardError(
                    f"output {spec.name!r} must be {spec}, but the board returned {actual}"
                )
        return results

    def input_tensor(self, key: int | str) -> TensorLite:
        """Return the input tensor with the index, name or alias `key`, for `zero_copy_run`."""
        self._check_open()
        return self._tensors.get_input(key)

    def output_tensor(self, key: int | str) -> TensorLite:
        """Return the output tensor with the index, name or alias `key`, for `zero_copy_run`."""
        self._check_open()
        return self._tensors.get_output(key)

    def zero_copy_run(self) -> None:
        """Send the input tensors with their LoDs, and fill the output tensors."""
        self._check_open()
        self._tensors.check_inputs()
        inputs, outputs = self._tensors.inputs, self._tensors.outputs
        for tensor, array in zip(outputs, self.run(inputs), strict=True):
            tensor.resize(array.shape)
            tensor.mutable_data()[...] = array
        plan = self._artifact.executable.lod_plan
        plan.propagate_lods(plan.read_lods(inputs, [tensor.data for tensor in inputs]), outputs)

    def reset_state(self) -> None:
        """Restore the initial values of the model's persistent tensors."""

        def send_reset() -> None:
            self._has_modified_state = False
            self._send_request_locked("reset")

        self.rewind_count += 1
        self._connection.lock.call_or_defer(send_reset)

    def get_cache_length(self) -> int:
        """Return the number of tokens in the attention cache of a language or speech model."""
        return self.send_request("cache").get_field("length", int)

    def truncate_cache(self, length: int) -> None:
        """Keep only the first `length` tokens in the attention cache."""
        if not isinstance(length, numbers.Integral):
            raise InputError(f"length must be an integer, got {length!r}")
        self.rewind_count += 1
        self.send_request("cache", length=int(length))

    def set_seed(self, seed: int) -> None:
        """Restart the model's random numbers from `seed`, to which `reset_state` then returns."""
        encode_seed(seed)
        self.send_request("seed", seed=str(int(seed)))
        self._seed = int(seed)

    def bench(
        self,
        inputs: Any = None,
        *,
        seconds: float = 1.0,
        input_shapes: Mapping[str, Sequence[int]] | None = None,
    ) -> Benchmark:
        """Time the model for about `seconds`, and then reset its state.

        Without `inputs`, the board generates random inputs with the shapes `input_shapes`.
        """
        if not 0 <= seconds < math.inf:
            raise InputError(f"seconds must be finite and nonnegative, got {seconds}")
        input_shapes = add_default_shapes(self._artifact.executable, input_shapes or {})
        shapes = {name: [*map(int, shape)] for name, shape in input_shapes.items()}
        arrays = [] if inputs is None else bind_inputs(self._artifact.executable, inputs)
        with self._connection.lock.hold():
            self._has_modified_state = False
            self.rewind_count += 1
            constants, size_parameters = self._artifact.constraints
            reply = self._send_request_locked(
                "bench",
                arrays,
                seconds=seconds,
                shapes=shapes,
                switches=constants,
                size_parameters=size_parameters,
            )
        return reply.get_field("benchmark", Benchmark)

    def clone(self) -> RemotePredictor:
        """Return a predictor for the same model in another worker process, with its own state."""
        self._check_open()
        return RemotePredictor(self._uploader, self._artifact, self._threads, self._memory_limit)

    def close(self) -> None:
        """Terminate the model's worker process. An unreachable board is not an error."""
        self._connection.lock.call_or_defer(self._unload_model)

    def send_request(self, action: str, arrays: Tensors = (), **fields: Any) -> Message:
        """Send the request `action` with `arrays` and `fields` to the worker; return its reply."""
        with self._connection.lock.hold():
            return self._send_request_locked(action, arrays, **fields)

    def _send_request_locked(self, action: str, arrays: Tensors = (), **fields: Any) -> Message:
        self._check_open()
        message = Message.from_arrays(arrays, do=action, model=self._model_id, **fields)

        def load_and_call() -> Message:
            if self._loaded_session != self._connection.session_count:
                self._load_model()
            reply = self._call_agent(message)
            self._has_modified_state |= self.is_stateful and action in ("run", "probe")
            return reply

        return self._connection.call_with_retry_locked(load_and_call)

    def _unload_model(self) -> None:
        was_loaded = (
            self._connection.is_ready and self._loaded_session == self._connection.session_count
        )
        self._is_closed, self._loaded_session = True, 0
        if was_loaded:
            with contextlib.suppress(BoardError):
                self._connection.call_agent(Message({"do": "close", "model": self._model_id}))

    def _load_model(self) -> None:
        """Upload the artifact unless the board has it, and load it in the current session."""
        self._check_state()
        artifact = self._artifact
        request = {
            "do": "load",
            "model": self._model_id,
            "sha256": self._uploader.upload_file(artifact.blob, artifact.is_compiled),
            "compiled": artifact.is_compiled,
            "target": artifact.target,
            "threads": self._threads,
            "memory_limit": self._memory_limit,
            "seed": str(self._seed),
        }
        try:
            reply = self._call_agent(Message(request))
        except UnsupportedError as error:
            if artifact.fallback_hint and artifact.target == "cpu":
                raise UnsupportedError(f"{error}; or, {artifact.fallback_hint}") from None
            raise
        self._loaded_session = self._connection.session_count
        self.target: str = reply.get_field("target", str)
        self.threads: int = reply.get_field("threads", int)
        self.advice = artifact.fallback_hint if self.target == FALLBACK_TARGET else None
        macs = {
            escape_control_codes(node.name): node.macs for node in artifact.executable.placement
        }
        rows = reply.get_field("placement", list[tuple[str, str, str, str]])
        self.placement = tuple(
            Placement(name, op, target, self.advice or reason, macs.get(name, 0))
            for name, op, target, reason in rows
        )

    def _call_agent(self, message: Message) -> Message:
        try:
            reply = self._connection.call_agent(message)
        except CrashError:
            self._loaded_session = 0
            raise
        self.arena_bytes: int = reply.get_field("arena_bytes", int)
        return reply

    def _check_state(self) -> None:
        """Raise if loading the model again would discard the state of earlier runs."""
        if self._has_modified_state:
            raise BoardError(
                "the board has lost the model's state: call reset_state() and start the sequence "
                "again"
            )

    def _check_open(self) -> None:
        if self._is_closed:
            raise StateError("the predictor is closed")
