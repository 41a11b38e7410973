"""The layout of a predictor's memory, and the arena size that its starting shapes require.

In order: `PREDICTOR`, each tensor's `TENSOR_STATE`, the dimensions, the error message, the frame,
the state tensors and the static inputs and outputs. All of those have fixed offsets. They are
followed by the thread pool, the dynamic inputs, the dynamic outputs and the workspace, which is
what the program calls its arena. On the heap, each of the last three is a separate allocation.
"""

import math
from collections.abc import Callable

import numpy as np

from lite.errors import MemoryLimitError
from lite.ir.extent import Dim, evaluate_dim, get_bounds, round_up, substitute_symbols
from lite.ir.spec import TensorSpec
from lite.limits import MAX_BYTES
from lite.system.memory import ALIGNMENT
from lite.system.thread_count import MAX_THREADS
from lite_targets.cpu.compiler.generate import GeneratedModule
from lite_targets.cpu.compiler.library.model import LibraryModel
from lite_targets.cpu.compiler.library.structs import Field, Struct
from lite_targets.cpu.compiler.planning.layout_size import is_bound_rigorous, make_size_bound
from lite_targets.cpu.compiler.planning.views import estimate_dim
from lite_targets.cpu.runtime.frame import PoolSlot, ThreadSlot

_MIN_MESSAGE_BYTES, _MAX_MESSAGE_BYTES = 192, 1024
# Upper bounds of data-defined sizes are useless if they add more than this to the estimates.
_MAX_BOUND_EXCESS_BYTES = 64 << 20

PREDICTOR = Struct(
    "The start of a predictor's memory.",
    model=Field("void *", "The descriptor, or NULL once the predictor is destroyed."),
    allocation=Field("void *", "The heap block that contains this, or NULL in a caller's arena."),
    limit=Field("intptr_t", "The most bytes that may be used, including those for alignment."),
    is_limited=Field("intptr_t", "Whether the caller has set `limit`."),
    readiness=Field("intptr_t", "A value of `Readiness`."),
    thread_count=Field("intptr_t", "The number of threads that exist, with the caller's."),
    process_id=Field("intptr_t", "The process that has the threads."),
    dynamic_offset=Field("intptr_t", "The end of the thread pool."),
    cleared_bytes=Field("intptr_t", "The prefix of a caller's arena that has been initialized."),
    variant=Field("void *", "The selected program's `VARIANT_INFO`."),
    resize="void *",
    run="void *",
    has_seed="intptr_t",
    seed="int64_t",
)
TENSOR_STATE = Struct(
    "The memory of a tensor. The one after the last output describes the workspace.",
    data=Field("void *", "The address that runs use: `bound_data` or `own_data`."),
    byte_count="intptr_t",
    bound_data=Field("void *", "The caller's buffer, if any."),
    bound_bytes="size_t",
    own_data="void *",
    has_own_data=Field("intptr_t", "Whether `own_data` has been reserved for the current shape."),
    offset=Field("intptr_t", "That of `own_data` in an arena. It is also computed for the heap."),
    allocation=Field("void *", "The heap block that contains `own_data`."),
    capacity=Field("intptr_t", "The size of `own_data`."),
    has_offsets=Field("intptr_t", "Whether the caller has set this level of a LoD."),
)


class Readiness:
    """What a predictor has validated. Each level includes the previous ones."""

    NOTHING, SHAPES, BUFFERS = range(3)


class MemoryPlan:
    """The fixed offsets in a predictor of `model`."""

    def __init__(self, model: LibraryModel) -> None:
        self._model, pointer_bytes = model, model.pointer_bytes
        programs = [variant.program for variant in model.variants]
        self.max_bytes = min(MAX_BYTES, np.iinfo(f"i{pointer_bytes}").max)
        self.fixed_bytes = PREDICTOR.get_dtype(pointer_bytes).itemsize
        state_bytes = TENSOR_STATE.get_dtype(pointer_bytes).itemsize
        self.tensor_states_offset = self._allocate((len(model.tensors) + 1) * state_bytes)
        axis_count = sum(len(spec.shape) for spec in model.tensors)
        self.dims_offset = self._allocate(8 * axis_count)
        texts = [error.message for x in programs for error in x.module_builder.errors]
        texts += [f"{spec.name}{spec}" for spec in model.tensors]
        text_bytes = max(len(text.encode(errors="replace")) for text in texts)
        self.message_bytes = min(_MIN_MESSAGE_BYTES + text_bytes, _MAX_MESSAGE_BYTES)
        self.message_offset = self._allocate(self.message_bytes)
        slot_count = max(program.module_builder.slot_count for program in programs)
        self.frame_offset = self._allocate(slot_count * pointer_bytes)
        self.state_offsets = [
            self._allocate(self.count_bytes(TensorSpec.from_value(x)), ALIGNMENT)
            for x in model.states
        ]
        # Only a microcontroller has these. Its workspace directly follows the fixed part.
        self.input_offsets = programs[0].layout.input_offsets
        offsets = [
            self._allocate(self.count_bytes(spec), ALIGNMENT)
            if spec.is_static and index not in self.input_offsets
            else 0
            for index, spec in enumerate(model.tensors)
        ]
        self.fixed_bytes = round_up(self.fixed_bytes, ALIGNMENT)
        self.tensor_offsets = [
            self.fixed_bytes + self.input_offsets[index] if index in self.input_offsets else offset
            for index, offset in enumerate(offsets)
        ]
        self.pool_header_bytes = PoolSlot.FIRST_THREAD * pointer_bytes
        self.thread_state_bytes = ThreadSlot.COUNT * pointer_bytes
        self.is_sufficient = True
        """Whether `arena_bytes` is enough for any data."""
        sizes = [self._measure_variant(program) for program in programs]
        self.arena_bytes, self.arena_bytes_per_thread = map(max, zip(*sizes, strict=True))
        if self.arena_bytes > self.max_bytes:
            raise MemoryLimitError(
                f"a predictor would take {self.arena_bytes:,} bytes; "
                f"the limit is {self.max_bytes:,}"
            )

    def count_bytes(self, spec: TensorSpec) -> int:
        """Return the size of the tensor `spec`, which has no size from data, in a new predictor."""
        sizes = self._model.get_starting_sizes() if not spec.is_static else {}
        shape = (max(evaluate_dim(dim, sizes), 0) for dim in spec.shape)
        return math.prod(shape) * spec.dtype.itemsize

    def _allocate(self, byte_count: int, alignment: int = 8) -> int:
        offset = round_up(self.fixed_bytes, alignment)
        self.fixed_bytes = offset + byte_count
        return offset

    def _measure_variant(self, program: GeneratedModule) -> tuple[int, int]:
        """Return the arena size for one thread, and the most that each further thread adds."""
        model = self._model
        tensor_bytes = sum(
            round_up(self.count_bytes(spec), ALIGNMENT)
            for index, spec in enumerate(model.tensors)
            if not spec.is_static and index not in model.data_indices
        )
        get_workspace_bytes = self._select_workspace_bound(program)
        workspace_bytes, bytes_per_thread = get_workspace_bytes(1), 0
        for thread_count in range(2, MAX_THREADS + 1) if program.is_parallel else ():
            pool_bytes = self.pool_header_bytes + thread_count * self.thread_state_bytes
            added_bytes = pool_bytes + get_workspace_bytes(thread_count) - workspace_bytes
            bytes_per_thread = max(bytes_per_thread, -(-added_bytes // (thread_count - 1)))
        return ALIGNMENT + self.fixed_bytes + tensor_bytes + workspace_bytes, bytes_per_thread

    def _select_workspace_bound(self, program: GeneratedModule) -> Callable[[int], int]:
        sizes = self._model.get_starting_sizes()
        values = {symbol: sizes[symbol.name] for symbol in program.input_symbols}

        def get_upper_bound(dim: Dim) -> int:
            return get_bounds(substitute_symbols(dim, values))[1]

        def get_estimate(dim: Dim) -> int:
            return estimate_dim(substitute_symbols(dim, values))

        bound = make_size_bound(program.layout, get_upper_bound)
        if not program.data_symbols:
            return bound
        estimate = make_size_bound(program.layout, get_estimate)
        is_useful = bound(1) <= estimate(1) + _MAX_BOUND_EXCESS_BYTES
        self.is_sufficient &= is_useful and is_bound_rigorous(program.layout)
        return bound if is_useful else estimate
