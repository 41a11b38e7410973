"""Calling consecutive stage groups, on the calling thread or on the frame's thread pool."""

import functools
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from lite.dtypes import BOOL
from lite.ir.extent import Dim, Extent, get_bounds, minimum
from lite_targets.cpu.compiler.codegen.driver import GroupCall
from lite_targets.cpu.compiler.codegen.emitter import Emitter
from lite_targets.cpu.compiler.codegen.module_builder import ModuleBuilder
from lite_targets.cpu.compiler.codegen.threads import (
    compile_dispatch,
    compile_run_epochs,
    compile_worker,
)
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg, emit_min
from lite_targets.cpu.compiler.planning.schedule import StageGroup
from lite_targets.cpu.runtime.frame import FRACTION_ONE, Slot

# Below this many vector operations, inter-core latency exceeds the gain from parallel execution.
_MIN_PARALLEL_VECTOR_OPS = 4_000
# A whole program with fewer is slower in parallel on cores that have no shared cache.
_MIN_PARALLEL_PROGRAM_VECTOR_OPS = 1_000_000


class Dispatcher:
    """Emits the calls of a program's `batches`, each a list of consecutive stage groups."""

    def __init__(
        self, module_builder: ModuleBuilder, batches: Sequence[Sequence[StageGroup]]
    ) -> None:
        self._module_builder, lanes = module_builder, module_builder.isa.lanes
        self.max_work = max(_MIN_PARALLEL_PROGRAM_VECTOR_OPS * lanes, 1)
        """Work is counted up to this many lane operations, so that it fits in a frame slot."""
        self._min_group_work = _MIN_PARALLEL_VECTOR_OPS * lanes
        self._min_batch_work = max(
            _MIN_PARALLEL_PROGRAM_VECTOR_OPS * lanes // max(len(batches), 1),
            16 * self._min_group_work,
        )
        self.is_parallel = any(map(self._can_be_parallel, batches))
        """Whether the program may use a thread pool, and then has a `worker` function."""

    def emit_work(self, emit: Emitter, groups: Sequence[StageGroup]) -> Reg:
        """Return the lane operations of `groups`, clamped to `max_work`."""
        counts = [self._clamp_work(group) for group in groups]
        static_work = sum(count for count in counts if not isinstance(count, Extent))
        total = emit.make_index(min(static_work, self.max_work))
        for count in dict.fromkeys(counts) if static_work < self.max_work else ():
            if isinstance(count, Extent):
                repeat_count = min(counts.count(count), 64)
                total = emit_min(total + emit.load_dim(count) * repeat_count, self.max_work)
        return total

    def emit_calls(
        self, emit: Emitter, groups: Sequence[StageGroup], calls: Sequence[GroupCall]
    ) -> None:
        """Emit the `calls` of `groups`, in parallel if there is a pool and enough work."""
        is_parallel = emit.make_literal(0, BOOL)
        if self._can_be_parallel(groups):
            pool_slot = emit.get_slot_address(Slot.THREAD_POOL)
            has_pool = pool_slot.load(emit.index_dtype).compare("!=", 0)
            is_parallel = has_pool & (self.emit_work(emit, groups) >= self._min_batch_work)
            run_phase, phase_count = self._compile_run_phase(groups, calls)
            with emit.emit_if(is_parallel):
                pool, phase_function = pool_slot.load_pointer(), Pointer(emit, run_phase)
                emit.call_function(self._dispatch, pool, phase_function, emit.frame, phase_count)
        with emit.emit_if(is_parallel ^ 1):
            for call in calls:
                call.emit_call(emit, 0, FRACTION_ONE, 0)

    @functools.cached_property
    def _dispatch(self) -> Any:
        run_epochs = compile_run_epochs(self._module_builder)
        compile_worker(self._module_builder, run_epochs)
        return compile_dispatch(self._module_builder, run_epochs)

    def _can_be_parallel(self, groups: Sequence[StageGroup]) -> bool:
        max_work = sum(get_bounds(group.work)[1] for group in groups)
        return self._module_builder.isa.cpu.has_threads and max_work >= self._min_batch_work

    def _clamp_work(self, group: StageGroup) -> Dim:
        return minimum(group.work, self.max_work)

    def _compile_run_phase(
        self, groups: Sequence[StageGroup], calls: Sequence[GroupCall]
    ) -> tuple[Any, int]:
        """Return a function that runs one work range of one phase, and the number of phases.

        It takes the frame, the work range, the thread ID and the phase index. The first work range
        includes all of any group that is too small to split, and such groups share a phase if
        adjacent.
        """
        emit = Emitter(self._module_builder, "run_phase", 1, 4)
        emit.set_context(emit.pointers[0])
        phase_index = emit.indices[3]
        phases: list[list[tuple[GroupCall, Dim]]] = []
        for is_serial, entries in groupby(
            zip(calls, map(self._clamp_work, groups), strict=True),
            lambda entry: get_bounds(entry[1])[1] < self._min_group_work,
        ):
            members = list(entries)
            phases += [members] if is_serial else [[member] for member in members]
        exit_block = emit.builder.append_basic_block()
        switch = emit.builder.switch(phase_index.ir, exit_block)
        for index, phase in enumerate(phases):
            switch.add_case(index, case_block := emit.builder.append_basic_block())
            emit.builder.position_at_end(case_block)
            for call, work in phase:
                self._emit_phase_call(emit, call, emit.load_dim(work))
            emit.builder.branch(exit_block)
        emit.builder.position_at_end(exit_block)
        return emit.finish_function(), len(phases)

    def _emit_phase_call(self, emit: Emitter, call: GroupCall, work: Index) -> None:
        work_begin, work_end, thread_id, _ = emit.indices
        if not isinstance(work, Reg) and work >= self._min_group_work:
            call.emit_call(emit, work_begin, work_end, thread_id)
            return
        is_parallel = emit.make_index(work) >= self._min_group_work
        with emit.emit_if(is_parallel | (work_begin <= 0)):
            call.emit_call(emit, work_begin, is_parallel.select(work_end, FRACTION_ONE), thread_id)
