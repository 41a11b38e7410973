"""`Executable`: a model that is compiled for a target, shared by any number of predictors."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, BinaryIO

from lite.dtypes import Array
from lite.format.litex import load_variant
from lite.ir.spec import TensorSpec, get_tensor_index
from lite.runtime.context import SessionContext
from lite.runtime.input_checks import arrange_inputs, check_tensor_count, match_inputs
from lite.runtime.session import Session
from lite.system.files import ModelSource, PathLike, open_atomic_write
from lite.system.locks import CallLock

if TYPE_CHECKING:
    from lite.ir.graph import Graph
    from lite.ir.meta import Guard
    from lite.placement import Placement
    from lite.runtime.io_binding import Tensors
    from lite.runtime.lod_plan import LodPlan
    from lite.runtime.profile import PerformanceCounter, Profile
    from lite.runtime.variant import Variant


class Executable:
    """A compiled model: its code and weights, and a session of its own for `call`."""

    preferred_pipeline_depth = 2

    def __init__(
        self, target: str, graph: Graph, placement: Sequence[Placement], guards: Sequence[Guard]
    ) -> None:
        """`graph` is the model with the partitions of `target` replaced by delegates."""
        from lite.runtime.variant import Variant

        self._initialize(Variant.from_graph(target, graph, placement, guards))

    def _initialize(self, variant: Variant) -> None:
        self._lock = CallLock("the executable")
        self.variant, self.target = variant, variant.target
        self.graph_inputs, self.parameters = variant.graph_inputs, variant.parameters
        self.results = variant.results
        self.has_lod_offsets = len(self.graph_inputs) > len(self.parameters)
        self.threads = 1
        self.profile: Profile | None = None
        self._kernels: dict[Any, Any] = {}
        self._session: Session | None = None

    @staticmethod
    def from_graph(graph: Graph, reason: str = "") -> Executable:
        """Return an executable that runs `graph` in NumPy, with `reason` in its placement."""
        from lite.ir.verifier import verify_graph
        from lite.partition import FALLBACK_TARGET, make_placement

        placement = [make_placement(node, FALLBACK_TARGET, reason) for node in graph.nodes]
        return Executable(FALLBACK_TARGET, graph, placement, verify_graph(graph))

    @staticmethod
    def from_variant(variant: Variant) -> Executable:
        """Return the executable that `variant` stores."""
        executable = Executable.__new__(Executable)
        executable._initialize(variant)
        return executable

    @staticmethod
    def from_file(source: ModelSource, is_mapped: bool = False) -> Executable:
        """Return the best executable for this machine in `source`, a `.litex` path or buffer."""
        variant = load_variant(source, is_mapped)
        if not variant.session_factory:
            variant.graph  # noqa: B018 (Decoding it reports an undeclared operator now.)
        return Executable.from_variant(variant)

    def __reduce__(self) -> tuple[Any, ...]:
        return Executable.from_file, (b"".join(self.encode_chunks()),)

    @property
    def graph(self) -> Graph:
        return self.variant.graph

    @property
    def placement(self) -> tuple[Placement, ...]:
        return self.variant.placement

    @property
    def guards(self) -> tuple[Guard, ...]:
        return self.variant.guards

    @cached_property
    def lod_plan(self) -> LodPlan:
        from lite.runtime.lod_plan import LodPlan

        return LodPlan.from_specs(self.graph_inputs, self.results, self.variant.metadata)

    @property
    def is_stateful(self) -> bool:
        """Whether the model has tensors that persist between runs."""
        return bool(self.variant.state_values)

    @property
    def has_attention_cache(self) -> bool:
        """Whether the model is a decoder, whose first input is the tokens to append."""
        from lite.ir.state import is_cache_length

        return any(map(is_cache_length, self.variant.state_values))

    def validate(self, outputs: Tensors, inputs: Tensors) -> None:
        """Raise unless the counts, types, shapes and LoDs of the tensors match the model."""
        from lite.runtime.io_binding import check_tensor_lod

        with self._hold_session(outputs, inputs):
            for index, tensor in enumerate(inputs):
                check_tensor_lod(index, self.parameters[index], tensor)

    def call(self, outputs: Tensors, inputs: Tensors) -> None:
        """Compute `outputs` from `inputs` in place, with the checks that memory safety requires."""
        with self._hold_session(outputs, inputs) as session:
            self.run_session(session)
            self.store_data_outputs(session, outputs)

    def call_with_validate(self, outputs: Tensors, inputs: Tensors) -> None:
        """Call `validate` and then `call`."""
        self.validate(outputs, inputs)
        self.call(outputs, inputs)

    def reset_state(self) -> None:
        """Restore the initial values of the tensors that persist between calls of `call`."""
        if self._session:
            self._lock.call_or_defer(self._session.context.reset_state)

    def clone(self) -> Executable:
        """Return an executable with the same code and weights, and separate state for `call`.

        A stateless model returns this executable.
        """
        if not self.is_stateful:
            return self
        clone = Executable.from_variant(self.variant)
        clone.threads, clone.profile, clone._kernels = self.threads, self.profile, self._kernels
        return clone

    def create_input_tensor(
        self, index: int | str, memory: Any = None, *, pipeline_depth: int | None = None
    ) -> Any:
        """Return a tensor for the input `index`, or `pipeline_depth` of them, over `memory`."""
        spec = self.parameters[get_tensor_index(self.parameters, index, "input")]
        return _allocate_tensors(spec, memory, pipeline_depth)

    def create_output_tensor(
        self, index: int | str, memory: Any = None, *, pipeline_depth: int | None = None
    ) -> Any:
        """Like `create_input_tensor`, for the output `index`."""
        spec = self.results[get_tensor_index(self.results, index, "output")]
        return _allocate_tensors(spec, memory, pipeline_depth)

    def create_session(
        self, threads: int = 1, arena: Any = None, memory_limit: int | None = None
    ) -> Session:
        """Return a new session, with its own arena and state."""
        variant = self.variant
        context = SessionContext(
            lambda: variant.graph.inputs, self._kernels, threads, arena, memory_limit
        )
        if variant.session_factory:
            return variant.session_factory.create_session(variant, context)
        from lite.partition import is_control_node

        if any(map(is_control_node, self.graph.nodes)):
            from lite.runtime.interpreter import InterpretedSession

            return InterpretedSession(self.graph, self.guards, context)
        from lite.runtime.planned_session import PlannedSession

        return PlannedSession(self.graph, self.guards, context)

    def make_graph_inputs(self, inputs: Any) -> list[Array]:
        """Return `inputs`, as passed to `run`, as one array for each of `graph_inputs`."""
        if self.has_lod_offsets:
            return self.lod_plan.make_graph_inputs(inputs)
        return arrange_inputs(self.graph_inputs, inputs)

    def bind_tensors(self, session: Session, outputs: Tensors, inputs: Tensors) -> None:
        """Make `session` run in `inputs` and `outputs`, resizing the dynamic outputs."""
        import lite.runtime.io_binding as io_binding

        arrays = [
            io_binding.get_host_array("input", index, tensor) for index, tensor in enumerate(inputs)
        ]
        if self.has_lod_offsets:
            from lite.runtime.lod_plan import flatten_lods

            lods = self.lod_plan.read_lods(inputs, arrays)
            self.lod_plan.propagate_lods(lods, outputs)
            arrays += flatten_lods(lods)
        session.resize(match_inputs(self.graph_inputs, arrays))
        results = io_binding.prepare_output_arrays(
            self.results, session.output_shapes, outputs, arrays
        )
        session.bind_io(arrays, results)

    def run_session(self, session: Session) -> None:
        """Run `session` once, unit by unit if profiling is on."""
        if self.profile:
            self.profile.run_units(session.list_profile_units(), session.get_symbol_values)
        else:
            session.run()

    def store_data_outputs(self, session: Session, outputs: Tensors) -> None:
        """Copy the results of `session` whose shapes depend on data to their `outputs`."""
        if not session.data_output_indices:
            return
        from lite.runtime.io_binding import prepare_output_array

        results = zip(session.data_output_indices, session.get_data_outputs(), strict=True)
        for index, result in results:
            array = prepare_output_array(index, self.results[index], result.shape, outputs[index])
            array[...] = result

    def performance_data(self) -> list[PerformanceCounter]:
        """Return the time per node over all runs. It is empty unless loaded with `profile=True`."""
        return self.profile.copy_counters() if self.profile else []

    def encode_chunks(self) -> Iterator[bytes | memoryview]:
        """Return the consecutive chunks of a `.litex` file that contains only this executable."""
        from lite.format.litex_writer import encode_variants

        return encode_variants([self.variant])

    def serialize(self) -> bytearray:
        """Return the bytes of a `.litex` file that contains only this executable."""
        return bytearray().join(self.encode_chunks())

    def save(self, destination: PathLike | BinaryIO) -> None:
        """Write a `.litex` file to `destination`, a path or a binary stream."""
        chunks = self.encode_chunks()
        if isinstance(destination, str | os.PathLike):
            with open_atomic_write(destination) as stream:
                stream.writelines(chunks)
        else:
            for chunk in chunks:
                destination.write(chunk)

    @contextmanager
    def _hold_session(self, outputs: Tensors, inputs: Tensors) -> Iterator[Session]:
        """Lock the session and bind `inputs` and `outputs`, for the duration of the block."""
        check_tensor_count(self.parameters, inputs, "input")
        check_tensor_count(self.results, outputs, "output")
        with self._lock.hold():
            session = self._session = self._session or self.create_session(self.threads)
            try:
                self.bind_tensors(session, outputs, inputs)
                yield session
            finally:
                session.detach_io()


def _allocate_tensors(spec: TensorSpec, memory: Any, pipeline_depth: int | None) -> Any:
    from lite.runtime.io_binding import allocate_tensors

    return allocate_tensors(spec, memory, pipeline_depth)
