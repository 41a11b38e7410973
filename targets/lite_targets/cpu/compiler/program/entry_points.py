"""A program's entry points, `resize` and `run`, which `runtime.frame` specifies.

`run` keeps nothing in registers from one instruction to the next, so it resumes with one jump.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np

from lite import limits
from lite.dtypes import BOOL
from lite.errors import InputError, UnsupportedError
from lite.ir.extent import Extent
from lite.ir.scopes import describe_symbol_range
from lite_targets.cpu.compiler.codegen import ir
from lite_targets.cpu.compiler.codegen.addresses import BufferAddresses
from lite_targets.cpu.compiler.codegen.driver import GroupCall, StageGroupCompiler
from lite_targets.cpu.compiler.codegen.module_builder import ModuleBuilder
from lite_targets.cpu.compiler.codegen.values import Pointer, Reg, emit_max, emit_min
from lite_targets.cpu.compiler.planning import instructions as ins
from lite_targets.cpu.compiler.planning.layout import Layout
from lite_targets.cpu.compiler.planning.schedule import StageGroup
from lite_targets.cpu.compiler.planning.views import Buffer, View
from lite_targets.cpu.compiler.program.dispatch import Dispatcher
from lite_targets.cpu.compiler.program.frame_emitter import FrameEmitter
from lite_targets.cpu.compiler.program.segments import SegmentCompiler
from lite_targets.cpu.runtime.frame import Slot, Status
from lite_targets.progress import report_progress

# A loop pauses at least this often, however little work its body has.
_MAX_ITERATIONS_PER_PAUSE = 1024

_Item: TypeAlias = list[StageGroup] | ins.Instruction


class ProgramCompiler:
    """Compiles `items`. `output_views` has the view of each output, by its frame slot.

    If a view is in the arena, `run` stores its offset in that slot.
    """

    def __init__(
        self,
        module_builder: ModuleBuilder,
        items: Sequence[StageGroup | ins.Instruction],
        output_views: dict[int, View],
        overwritten_inputs: Sequence[Buffer],
    ) -> None:
        self._module_builder, self._output_views = module_builder, output_views
        self._items: list[_Item] = []
        for is_group, members in groupby(items, lambda item: isinstance(item, StageGroup)):
            run: list[Any] = list(members)
            self._items += [run] if is_group else run
        self.dispatcher = Dispatcher(
            module_builder, [x for x in self._items if isinstance(x, list)]
        )
        self.layout = Layout(items, self.dispatcher.is_parallel, overwritten_inputs)
        self._addresses = BufferAddresses(module_builder, self.layout)
        self._group_compiler = StageGroupCompiler(module_builder, self._addresses)
        self.segments = SegmentCompiler(module_builder, self.layout, self._addresses)
        self._has_control = any(isinstance(item, ins.EnterNode) for item in items)
        self.profile_units: list[tuple[GroupCall | None, list[str]]] = []
        """A stage group's call, or None to resume `run`, and the names of its nodes."""
        self._group_count = sum(isinstance(item, StageGroup) for item in items)
        self._finished_group_count = 0
        self.sets_status = False
        self.output_dim_slots: dict[Extent, int] = {}
        # Both are created now, so that no kernel takes their names.
        self._resize_emitter = FrameEmitter(module_builder, "resize")
        self._emit = FrameEmitter(module_builder, "run", 1, 1)
        self._label_blocks: defaultdict[ins.Label, Any] = defaultdict(self._append_block)
        self._segment_blocks: dict[ins.Segment, tuple[Any, Any]] = {}
        self._node_depth, self._control_node_names = 0, list[str]()
        self._iteration_slot, self._work_slot = (
            module_builder.allocate_slots(self._has_control) for _ in range(2)
        )

    def compile_entry_points(self) -> None:
        """Add `run` and `resize` to the module."""
        emit, (first_segment, *items) = self._emit, self._items
        assert isinstance(first_segment, ins.Segment)
        emit.store_slot(Slot.STATUS, Status.OK)
        if self._has_control:
            start_block = self._append_block()
            self._resume_switch = emit.builder.switch(emit.indices[0].ir, start_block)
            emit.builder.position_at_end(start_block)
        self.segments.open_segment(first_segment)
        self._load_output_dims(is_in_workspace=False)
        for item in items:
            self._emit_item(item)
        self._load_output_dims(is_in_workspace=True)
        self._add_resume_unit()
        self.sets_status = self._has_control or bool(self._module_builder.errors)
        self.segments.build_dim_tables()
        last_block = emit.builder.block
        for segment, (block, next_block) in self._segment_blocks.items():
            emit.builder.position_at_end(block)
            self._emit_segment(segment)
            emit.builder.branch(next_block)
        emit.builder.position_at_end(last_block)
        emit.finish_function(exported=True)
        self._compile_resize(first_segment)

    def _compile_resize(self, first_segment: ins.Segment) -> None:
        emit = self._resize_emitter
        emit.store_slot(Slot.STATUS, Status.OK)
        emit.store_slot(Slot.REQUIRED_BYTES, self.layout.fixed_bytes)
        self.segments.emit_segment(emit, first_segment)
        emit.store_slot(Slot.PEAK_BYTES, emit.load_slot(Slot.REQUIRED_BYTES))
        emit.finish_function(exported=True)

    def _load_output_dims(self, is_in_workspace: bool) -> None:
        """Make the current segment evaluate the shapes of the outputs of one kind."""
        emit = self._emit
        for slot, view in self._output_views.items():
            if view.buffer.is_in_workspace == is_in_workspace:
                self.output_dim_slots |= {
                    dim: self._module_builder.get_dim_slot(dim)
                    for dim in view.shape
                    if isinstance(dim, Extent)
                }
                if is_in_workspace:
                    emit.store_slot(slot, self._addresses.emit_arena_offset(emit, view.buffer))

    def _emit_item(self, item: _Item) -> None:
        emit, builder = self._emit, self._emit.builder
        match item:
            case list():
                self._emit_groups(item)
            case ins.Segment():
                # Its code is emitted last, when the dimensions that it must evaluate are known.
                blocks = self._segment_blocks[item] = (self._append_block(), self._append_block())
                builder.branch(blocks[0])
                builder.position_at_end(blocks[1])
                self.segments.open_segment(item)
            case ins.ReadSymbols(symbols, vector, description):
                address, stride = self._emit_address(vector), emit.load_dim(vector.strides[0])
                values = [address.add_offset(x, stride).load(np.int64) for x in range(len(symbols))]
                self._emit_assignment(symbols, values, description)
            case ins.AssignSymbols(symbols, dims, description):
                values = [emit.make_index(emit.load_dim(dim)).astype(np.int64) for dim in dims]
                self._emit_assignment(symbols, values, description)
            case ins.Label():
                builder.branch(self._label_blocks[item])
                builder.position_at_end(self._label_blocks[item])
            case ins.Jump(label, unless):
                is_true = self._emit_address(unless).load(BOOL) if unless else None
                self._emit_jump(
                    label, emit.make_literal(1, BOOL) if is_true is None else is_true ^ 1
                )
            case ins.Fail(error_type, message):
                status = self._module_builder.add_error(error_type, message)
                emit.fail_if(emit.make_literal(1, BOOL), status)
            case ins.CheckStatus():
                emit.return_on_error()
            case ins.EnterNode(names):
                if self._node_depth == 0:
                    self._control_node_names += names
                    emit.store_slot(self._iteration_slot, 0)
                self._node_depth += 1
            case ins.LeaveNode():
                self._node_depth -= 1
            case ins.CountIteration():
                count = emit.load_slot(self._iteration_slot) + 1
                message = limits.describe_iteration_limit()
                status = self._module_builder.add_error(UnsupportedError, message)
                emit.fail_if(count > limits.MAX_ITERATIONS, status)
                emit.store_slot(self._iteration_slot, count)
            case ins.TestLoop():
                self._emit_loop_test(item)
            case ins.CheckIterationCount(counter, length, message):
                count = self._emit_address(counter).load(np.int64)
                status = self._module_builder.add_error(InputError, message, has_value=True)
                expected_count = emit.make_index(emit.load_dim(length)).astype(np.int64)
                emit.fail_if(count.compare("!=", expected_count), status, count)

    def _compile_group(self, group: StageGroup) -> GroupCall:
        call = self._group_compiler.compile_group(group)
        self._finished_group_count += 1
        phase = f"kernels for {self._module_builder.isa.cpu.name}"
        report_progress(phase, self._finished_group_count, self._group_count)
        return call

    def _emit_groups(self, groups: list[StageGroup]) -> None:
        emit, calls = self._emit, [*map(self._compile_group, groups)]
        if self._node_depth:
            self.dispatcher.emit_calls(emit, groups, calls)
            self._add_work(self.dispatcher.emit_work(emit, groups))
            return
        self._add_resume_unit()
        self.profile_units += [
            (call, [name for stage in group.stages for name in stage.nodes])
            for call, group in zip(calls, groups, strict=True)
        ]
        end_block = self._append_block()
        if self._has_control:
            self._emit_pause(emit.load_slot(Slot.IS_STEPPING) > 0, Status.STEPPED, end_block)
        self.dispatcher.emit_calls(emit, groups, calls)
        emit.builder.branch(end_block)
        emit.builder.position_at_end(end_block)

    def _add_resume_unit(self) -> None:
        if self._has_control:
            self.profile_units.append((None, self._control_node_names))
            self._control_node_names = []

    def _add_work(self, work: Reg) -> None:
        total = self._emit.load_slot(self._work_slot) + work
        self._emit.store_slot(self._work_slot, emit_min(total, self.dispatcher.max_work))

    def _emit_segment(self, segment: ins.Segment) -> None:
        emit = self._emit
        self.segments.emit_segment(emit, segment)
        if self.segments.has_placement(segment):
            is_full = emit.load_slot(Slot.REQUIRED_BYTES) > emit.load_slot(Slot.ARENA_CAPACITY)
            self._emit_pause(is_full, Status.NEEDS_ARENA)
            sizes = map(emit.load_slot, (Slot.PEAK_BYTES, Slot.REQUIRED_BYTES))
            emit.store_slot(Slot.PEAK_BYTES, emit_max(*sizes))

    def _emit_assignment(
        self, symbols: Sequence[Extent], values: Sequence[Reg], description: str
    ) -> None:
        """Store the int64 `values` in the slots of `symbols`, after checking their ranges."""
        emit = self._emit
        for dim, value in zip(symbols, values, strict=True):
            assert dim.symbol
            message = describe_symbol_range(dim.symbol, description)
            status = self._module_builder.add_error(InputError, message, has_value=True)
            emit.fail_if((value < dim.symbol.low) | (value > dim.symbol.high), status, value)
            emit.store_slot(self._module_builder.get_dim_slot(dim), value.astype(emit.index_dtype))

    def _emit_loop_test(self, test: ins.TestLoop) -> None:
        emit, count = self._emit, self._emit.make_literal(0, np.int64)
        if test.is_repeat:
            max_work = self.dispatcher.max_work
            self._add_work(emit.make_index(-(-max_work // _MAX_ITERATIONS_PER_PAUSE)))
            is_due = emit.load_slot(self._work_slot) >= max_work
            emit.store_slot(self._work_slot, is_due.select(0, emit.load_slot(self._work_slot)))
            self._emit_pause(is_due, Status.PAUSED)
            count = self._emit_address(test.counter).load(np.int64) + 1
        self._emit_address(test.counter).store(count)
        continues = self._emit_address(test.condition).load(BOOL)
        continues &= count < self._emit_address(test.trip_count).load(np.int64)
        if test.length is not None:
            continues &= count < emit.make_index(emit.load_dim(test.length)).astype(np.int64)
        self._emit_jump(test.label, continues if test.is_repeat else continues ^ 1)

    def _emit_jump(self, label: ins.Label, condition: Reg) -> None:
        next_block = self._append_block()
        self._emit.builder.cbranch(condition.ir, self._label_blocks[label], next_block)
        self._emit.builder.position_at_end(next_block)

    def _emit_pause(self, condition: Reg, status: int, resume_block: Any = None) -> None:
        """If `condition` is true, return `status`. The run resumes at `resume_block`, or here."""
        emit, next_block = self._emit, self._append_block()
        resume_point = len(self._resume_switch.cases) + 1
        self._resume_switch.add_case(resume_point, resume_block or next_block)
        with emit.builder.if_then(condition.ir, ir.UNLIKELY):
            emit.store_slot(Slot.RESUME_POINT, resume_point)
            emit.store_slot(Slot.STATUS, status)
            emit.builder.ret_void()
        emit.builder.branch(next_block)
        emit.builder.position_at_end(next_block)

    def _emit_address(self, view: View) -> Pointer:
        return self._addresses.emit_address(self._emit, view.buffer) + self._emit.load_dim(
            view.offset
        )

    def _append_block(self) -> Any:
        return self._emit.function.append_basic_block()
