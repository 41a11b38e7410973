"""`Predictor`: an executable with its own arena and its own input and output tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from lite.dtypes import Array
from lite.errors import InputError, OutOfRangeError, StateError, UnsupportedError, add_error_context
from lite.ir.spec import TensorSpec
from lite.runtime.executable import Executable
from lite.runtime.input_checks import match_inputs
from lite.runtime.session import Session
from lite.runtime.staging import MAX_STAGED_BYTES, MAX_STAGINGS, NO_SINGLE_INPUT, Staging
from lite.system.locks import CallLock

if TYPE_CHECKING:
    from lite.ir.value import Value
    from lite.placement import Placement
    from lite.runtime.io_binding import IoTensors
    from lite.tensor.tensor import TensorLite, TensorVersion

_ndarray = np.ndarray


class Predictor:
    """Runs a model. Calls from several threads are serialized; clones run concurrently."""

    def __init__(
        self,
        executable: Executable,
        threads: int = 1,
        arena: Any = None,
        memory_limit: int | None = None,
    ) -> None:
        self._lock = CallLock("the predictor")
        self.inputs: tuple[TensorSpec, ...] = executable.parameters
        self.outputs: tuple[TensorSpec, ...] = executable.results
        self.target: str = executable.target
        self._closed_placement: tuple[Placement, ...] = ()
        self.metadata: dict[str, str] = dict(executable.variant.metadata)
        self.threads, self._memory_limit = threads, memory_limit
        self.rewind_count = 0
        """The number of calls that may have removed tokens from the attention cache."""
        self._cache_length: Value | None = None
        session = executable.create_session(threads, arena, memory_limit)
        self._resources: tuple[Executable, Session] | None = (executable, session)
        self._tensors: IoTensors | None = None
        self._call: Callable[[], object]
        # The session is bound either to `_tensors`, at `_tensor_version`, or to staging buffers.
        self._tensor_version: object = None
        self._latest_version: TensorVersion
        self._staged_single = NO_SINGLE_INPUT
        self._bound_staging: Staging | None = None
        self._stagings: dict[tuple[tuple[int, ...], ...], Staging] = {}
        self._unstaged_shapes: object = None
        """The input shapes for which the session was last resized, if they are not staged."""
        if all(spec.is_static for spec in executable.graph_inputs):
            session.resize({})

    def __enter__(self) -> Predictor:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, (self.executable, self.threads, None, self._memory_limit)

    @property
    def executable(self) -> Executable:
        return self._get_resources()[0]

    @property
    def placement(self) -> tuple[Placement, ...]:
        resources = self._resources
        return resources[0].placement if resources else self._closed_placement

    @property
    def arena_bytes(self) -> int:
        """The arena size for the current shapes, excluding inputs and outputs."""
        return self._get_resources()[1].get_arena_bytes()

    def run(self, inputs: Any = ()) -> list[Array]:
        """Run on an array, a sequence in input order or a dict by name, and return new arrays."""
        # `CallLock.hold` is inlined here and in `zero_copy_run`: it takes as long as a small model.
        lock = self._lock
        with lock.mutex:
            if lock.is_held:
                raise lock.create_reentry_error()
            try:
                lock.is_held = True
                shape, dtype, buffer, result, results = self._staged_single
                array = inputs[0] if type(inputs) is list and len(inputs) == 1 else inputs
                if type(array) is _ndarray and array.dtype is dtype and array.shape == shape:
                    buffer[...] = array
                    self._call()
                    return [*map(_ndarray.copy, results)] if result is None else [result.copy()]
                return self._try_run_validated(inputs) or self._bind_and_run(inputs)
            finally:
                lock.is_held = False
                if lock.deferred:
                    lock.run_deferred()

    def input_tensor(self, key: int | str) -> TensorLite:
        """Return the tensor that `zero_copy_run` reads for the input index or name `key`."""
        return self._get_tensors().get_input(key)

    def output_tensor(self, key: int | str) -> TensorLite:
        """Return the tensor that `zero_copy_run` writes for the output index or name `key`."""
        return self._get_tensors().get_output(key)

    def zero_copy_run(self) -> None:
        """Run in the predictor's own tensors, without copying or allocating."""
        lock = self._lock
        with lock.mutex:
            if lock.is_held:
                raise lock.create_reentry_error()
            try:
                lock.is_held = True
                version = self._tensor_version
                if version is None or version is not self._latest_version.token:
                    self._bind_tensors()
                self._call()
            finally:
                lock.is_held = False
                if lock.deferred:
                    lock.run_deferred()

    def reset_state(self) -> None:
        """Restore the initial values of the persistent tensors, those of `executable.call` too."""
        executable, session = self._get_resources()
        self.rewind_count += 1
        self._lock.call_or_defer(session.context.reset_state)
        executable.reset_state()

    def get_cache_length(self) -> int:
        """Return the number of tokens in the attention cache of a language or speech model."""
        return int(self._get_cache_length_state())

    def truncate_cache(self, length: int) -> None:
        """Keep only the first `length` tokens in the attention cache."""
        if not isinstance(length, int | np.integer):
            raise InputError(f"length must be an integer, got {length!r}")
        with self._lock.hold():
            state = self._get_cache_length_state()
            if not 0 <= length <= int(state):
                raise OutOfRangeError(f"length must be in [0, {state}], got {length}")
            self.rewind_count += 1
            state[...] = length

    def _get_cache_length_state(self) -> Array:
        executable, session = self._get_resources()
        if self._cache_length is None:
            from lite.ir.state import is_cache_length

            state_values = executable.variant.state_values
            self._cache_length = next(filter(is_cache_length, state_values), None)
        if self._cache_length is None:
            raise UnsupportedError("the model has no attention cache")
        return session.context.get_data(self._cache_length)

    def set_seed(self, seed: int) -> None:
        """Restart the model's random numbers from `seed`, to which `reset_state` then returns."""
        from lite.ir.random_state import encode_seed, is_random_state

        (executable, session), data = self._get_resources(), encode_seed(seed)
        for value in filter(is_random_state, executable.variant.state_values):
            self._lock.call_or_defer(partial(session.context.set_initial_state, value, data))

    def clone(self, arena: Any = None) -> Predictor:
        """Return a predictor with the same code and weights, and its own `arena` and state."""
        return Predictor(self.executable.clone(), self.threads, arena, self._memory_limit)

    def close(self) -> None:
        """Release the arena and the threads. Arrays that were returned remain valid.

        From a signal handler that interrupts a run, it takes effect when that run returns.
        """
        self._lock.call_or_defer(self._release_resources)

    def _release_resources(self) -> None:
        if self._resources:
            executable, session = self._invalidate_binding()
            self._closed_placement, self._resources = executable.placement, None
            session.close()
        self._tensors, self._stagings = None, {}
        self._call = object  # The previous function references the arena.

    def _get_resources(self) -> tuple[Executable, Session]:
        if self._resources is None:
            raise StateError("the predictor is closed")
        return self._resources

    def _get_tensors(self) -> IoTensors:
        """Return the tensors of `zero_copy_run`, which are created at their first use."""
        if tensors := self._tensors:
            return tensors
        from lite.runtime.io_binding import IoTensors

        with self._lock.mutex:
            self._get_resources()
            tensors = self._tensors = self._tensors or IoTensors(self.inputs, self.outputs)
        return tensors

    def _invalidate_binding(self) -> tuple[Executable, Session]:
        """Disable both fast paths before the session is rebound, and return the resources."""
        self._tensor_version = self._bound_staging = self._unstaged_shapes = None
        self._staged_single = NO_SINGLE_INPUT
        return self._get_resources()

    def _select_call(self, executable: Executable, session: Session) -> None:
        is_profiled = executable.profile is not None
        self._call = (lambda: executable.run_session(session)) if is_profiled else session.run

    def _try_run_validated(self, inputs: Any) -> list[Array] | None:
        """Run if `inputs` are arrays like those of an earlier run, or else return None."""
        input_type = type(inputs)
        if input_type is _ndarray:
            inputs = (inputs,)
        elif input_type is dict and len(inputs) == len(self.inputs):
            inputs = [inputs.get(spec.name) for spec in self.inputs]
        elif input_type not in (list, tuple) or len(inputs) != len(self.inputs):
            return None
        for array, spec in zip(inputs, self.inputs, strict=False):
            if type(array) is not _ndarray or array.dtype is not spec.dtype:
                return None
        shapes = tuple([array.shape for array in inputs])
        if shapes == self._unstaged_shapes:
            return self._run_unstaged(inputs)
        if (staging := self._stagings.get(shapes)) is None:
            return None
        for buffer, array in zip(staging.inputs, inputs, strict=False):
            buffer[...] = array
        return self._run_staged(staging)

    def _run_staged(self, staging: Staging) -> list[Array]:
        if staging is not self._bound_staging:
            executable, session = self._invalidate_binding()
            staging.restore()
            self._select_call(executable, session)
            self._bound_staging, self._staged_single = staging, staging.single_input
        self._call()
        return [*map(_ndarray.copy, staging.outputs)]

    def _bind_and_run(self, inputs: Any) -> list[Array]:
        """Validate `inputs` and run. Small ones get staging buffers, which later runs reuse."""
        executable, session = self._invalidate_binding()
        arrays = executable.make_graph_inputs(inputs)
        session.resize(match_inputs(executable.graph_inputs, arrays))
        self._select_call(executable, session)
        shapes = tuple([array.shape for array in arrays])
        if executable.has_lod_offsets:  # The values of offsets are validated in every run.
            return self._run_unstaged(arrays)
        results = self._allocate_results(session)
        if (
            session.data_output_indices
            or sum(array.nbytes for array in (*arrays, *results)) > MAX_STAGED_BYTES
        ):
            self._unstaged_shapes = shapes
            return self._run_unstaged(arrays, results)
        if len(self._stagings) == MAX_STAGINGS:
            del self._stagings[next(iter(self._stagings))]
        self._stagings[shapes] = Staging(session, arrays, results)
        return self._run_staged(self._stagings[shapes])

    def _allocate_results(self, session: Session) -> list[Any]:
        """Return an array for each output, or None where its shape depends on data."""
        try:
            return [
                None if shape is None else np.empty(shape, spec.dtype)
                for spec, shape in zip(self.outputs, session.output_shapes, strict=False)
            ]
        except MemoryError:
            with add_error_context("the outputs"):
                raise

    def _run_unstaged(self, arrays: Sequence[Array], results: Any = None) -> list[Array]:
        """Run in `arrays`, for whose shapes the session has been resized, and in `results`."""
        session = self._get_resources()[1]
        results = results or self._allocate_results(session)
        try:
            session.bind_io([*map(_make_contiguous, arrays)], results)
            self._call()
        finally:
            session.detach_io()
        if session.data_output_indices:
            data_outputs = zip(session.data_output_indices, session.get_data_outputs(), strict=True)
            for index, result in data_outputs:
                results[index] = result.copy()
        return results

    def _bind_tensors(self) -> None:
        """Validate the predictor's own tensors, and bind the session to them."""
        executable, session = self._invalidate_binding()
        tensors = self._get_tensors()
        self._latest_version, tensor_version = tensors.version, tensors.version.token
        tensors.check_inputs()
        executable.bind_tensors(session, tensors.outputs, tensors.inputs)
        self._select_call(executable, session)
        if session.data_output_indices:
            run_model, outputs = self._call, tensors.outputs

            def run_and_store() -> None:
                run_model()
                executable.store_data_outputs(session, outputs)

            self._call = run_and_store
        self._tensor_version = tensor_version


def _make_contiguous(array: Array) -> Array:
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()
