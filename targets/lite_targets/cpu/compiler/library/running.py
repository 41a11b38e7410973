"""Validating a predictor's shapes and buffers after a change, and calling its program."""

from lite.errors import InputError
from lite.system.memory import ALIGNMENT
from lite_targets.cpu.compiler.codegen.loops import emit_while
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg, emit_max, emit_min
from lite_targets.cpu.compiler.library import memory
from lite_targets.cpu.compiler.library.builder import (
    PREDICTOR_TYPE,
    LibraryEmitter,
    exported,
    routine,
)
from lite_targets.cpu.compiler.library.lod import emit_lod_checks
from lite_targets.cpu.compiler.library.memory_plan import Readiness
from lite_targets.cpu.compiler.library.messages import emit_program_error, fail_if, require_pointers
from lite_targets.cpu.compiler.library.shapes import emit_input_symbols, read_output_shapes
from lite_targets.cpu.compiler.library.tables import TensorKind
from lite_targets.cpu.runtime.frame import Slot, Status

SMALL_BUFFER_MESSAGE = "the caller's buffer must have at least {} bytes, but has {}"


@routine(PREDICTOR_TYPE)
def prepare_shapes(emit: LibraryEmitter) -> None:
    """Reach `Readiness.SHAPES`: resize the program, and reserve the memory of all tensors."""
    model, predictor = emit.model, emit.predictor
    emit.return_if(predictor.readiness >= Readiness.SHAPES)
    if model.has_dynamic_inputs:
        emit_input_symbols(emit)
        for index in emit.emit_range(0, model.first_output):
            memory.emit_input_reservation(emit, index)
    if model.offset_indices:
        emit_lod_checks(emit)
    emit.call_indirect(predictor.resize, "void", ["void *"], emit.frame)
    emit_program_error(emit, "the model cannot run with these input shapes: ")
    if model.is_dynamic:
        read_output_shapes.call_checked(emit, TensorKind.FROM_INPUTS)
    offset = memory.emit_output_reservations(emit)
    _emit_workspace_reservation(emit, offset, emit.load_slot(Slot.REQUIRED_BYTES), 0)
    predictor.readiness = Readiness.SHAPES


def _emit_workspace_reservation(
    emit: LibraryEmitter, offset: Reg, byte_count: Reg, preserved_bytes: Index
) -> None:
    index = len(emit.model.tensors)
    memory.reserve_memory.call_checked(emit, index, offset, byte_count, preserved_bytes)
    workspace = emit.get_tensor(index).state
    workspace.data, workspace.byte_count = workspace.own_data, workspace.capacity
    emit.store_slot(Slot.ARENA, workspace.own_data)
    emit.store_slot(Slot.ARENA_CAPACITY, workspace.capacity)


@routine(PREDICTOR_TYPE, "intptr_t")
def attach_tensor(emit: LibraryEmitter, index: Reg) -> None:
    """Select the memory of the tensor `index`, unless its shape depends on data."""
    info, state = emit.get_tensor(index)
    emit.return_if(info.kind.compare("==", TensorKind.FROM_DATA))
    is_bound, sizes = emit.is_nonnull(state.bound_data), (state.byte_count, state.bound_bytes)
    is_small = is_bound & (state.bound_bytes < state.byte_count)
    fail_if(emit, is_small, InputError, SMALL_BUFFER_MESSAGE, *sizes, tensor_index=index)
    state.data = emit.select_address(is_bound, state.bound_data, state.own_data)
    emit.store_slot(info.slot, state.data)


@routine(PREDICTOR_TYPE)
def _prepare_buffers(emit: LibraryEmitter) -> None:
    """Reach `Readiness.BUFFERS`: attach all tensors, and check that no writable one overlaps."""
    prepare_shapes.call_checked(emit)
    tensor_count = len(emit.model.tensors)
    for index in emit.emit_range(0, tensor_count):
        attach_tensor.call_checked(emit, index)
    for index in emit.emit_range(0, tensor_count):
        state = emit.get_tensor(index).state
        with emit.emit_if(emit.is_nonnull(state.bound_data)):
            start = emit.to_integer(state.data)
            first_index = (index < emit.model.first_output).select(emit.model.first_output, 0)
            for other_index in emit.emit_range(first_index, tensor_count + 1):
                other = emit.get_tensor(other_index).state
                other_start = emit.to_integer(other.data)
                end = emit_min(start + state.byte_count, other_start + other.byte_count)
                overlaps = (emit_max(start, other_start) < end) & index.compare("!=", other_index)
                message = "the caller's buffer overlaps another tensor or the workspace"
                fail_if(emit, overlaps, InputError, message, tensor_index=index)
    emit.predictor.readiness = Readiness.BUFFERS


def _emit_program_call(emit: LibraryEmitter, resume_point: Index) -> None:
    emit.call_indirect(emit.predictor.run, "void", ["void *", "intptr_t"], emit.frame, resume_point)


def _emit_workspace_growth(emit: LibraryEmitter) -> None:
    """The capacity doubles where the limit allows, so that repeated growth takes linear time."""
    workspace = emit.get_tensor(len(emit.model.tensors)).state
    capacity = workspace.capacity
    available_bytes = (emit.predictor.limit - ALIGNMENT - workspace.offset) & -ALIGNMENT
    doubled_bytes = capacity + emit_min(capacity, available_bytes - capacity)
    byte_count = emit_max(emit.load_slot(Slot.REQUIRED_BYTES), doubled_bytes)
    _emit_workspace_reservation(emit, workspace.offset, byte_count, capacity)


@exported
def run(emit: LibraryEmitter) -> None:
    model = emit.model
    if model.data_indices:
        read_output_shapes.call_checked(emit, -1)
    with emit.emit_if(emit.predictor.readiness < Readiness.BUFFERS):
        _prepare_buffers.call_checked(emit)
    _emit_program_call(emit, 0)
    if any(variant.program.sets_status for variant in model.variants):
        with emit_while(emit, lambda: emit.load_slot(Slot.STATUS) < Status.OK, []):
            with emit.emit_if(emit.load_slot(Slot.STATUS).compare("==", Status.NEEDS_ARENA)):
                _emit_workspace_growth(emit)
            _emit_program_call(emit, emit.load_slot(Slot.RESUME_POINT))
        emit_program_error(emit)
    if model.data_indices:
        read_output_shapes.call_checked(emit, TensorKind.FROM_DATA)


@exported
def get_arena_bytes(emit: LibraryEmitter, byte_count: Pointer) -> None:
    require_pointers(emit, byte_count=byte_count)
    prepare_shapes.call_checked(emit)
    offset = emit.get_tensor(len(emit.model.tensors)).state.offset
    peak_bytes = memory.align_size(emit.load_slot(Slot.PEAK_BYTES)).astype(emit.index_dtype)
    emit.store("size_t", byte_count, offset + peak_bytes + ALIGNMENT)
