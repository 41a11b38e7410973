"""The shapes of tensors: checking those of inputs, and exchanging sizes with the program."""

from collections.abc import Iterator

import numpy as np

from lite.errors import InputError, MemoryLimitError
from lite.limits import MAX_ELEMENTS
from lite.system.memory import ALIGNMENT
from lite_targets.cpu.compiler.codegen.values import Pointer, Reg, emit_max
from lite_targets.cpu.compiler.library.builder import PREDICTOR_TYPE, LibraryEmitter, routine
from lite_targets.cpu.compiler.library.function_emitter import Record
from lite_targets.cpu.compiler.library.memory_plan import Readiness
from lite_targets.cpu.compiler.library.messages import fail_if
from lite_targets.cpu.compiler.library.tables import VARIANT_INFO, TensorKind
from lite_targets.cpu.runtime.frame import Slot


def _load_size(dims: Pointer, axis: Reg) -> Reg:
    return dims.add_offset(axis, 8).load(np.int64)


def _iterate_dynamic_axes(emit: LibraryEmitter, info: Record) -> Iterator[tuple[Pointer, Reg]]:
    """Loop over the dynamic axes of `info`, and yield the address and the frame slot of each."""
    slots = Record(VARIANT_INFO, emit.predictor.variant).axis_slots
    for axis_index in emit.emit_range(info.first_axis, info.first_axis + info.rank):
        slot = emit.load_table_entry(slots, axis_index)
        with emit.emit_if(slot > 0):
            yield emit.get_dim_address(axis_index), slot


@routine(PREDICTOR_TYPE, "intptr_t", "const int64_t *")
def _set_byte_count(emit: LibraryEmitter, index: Reg, dims: Pointer) -> None:
    """Set the size of the tensor `index` for the shape `dims`, if that is within the limits."""
    info, state = emit.get_tensor(index)
    # As in `check_element_count`, an empty axis counts as 1 for the limit.
    counts = [emit.make_literal(1, np.int64), info.item_bytes.astype(np.int64)]
    for axis in emit.emit_range(0, info.rank, counts):
        size = _load_size(dims, axis)
        counts[:] = counts[0] * emit_max(size, 1), counts[1] * size
        is_excessive = (size.view(np.uint64) > MAX_ELEMENTS) | (counts[0] > MAX_ELEMENTS)
        message = f"the element count must be at most {MAX_ELEMENTS}"
        fail_if(emit, is_excessive, MemoryLimitError, message, tensor_index=index)
    max_bytes = emit.plan.max_bytes - ALIGNMENT
    message = f"the size must be at most {max_bytes} bytes, but is {{}}"
    fail_if(emit, counts[1] > max_bytes, MemoryLimitError, message, counts[1], tensor_index=index)
    state.byte_count = counts[1]


@routine(PREDICTOR_TYPE, "intptr_t", "const int64_t *")
def set_input_shape(emit: LibraryEmitter, index: Reg, dims: Pointer) -> None:
    """Give the input `index` the shape `dims`, which has its rank. An error changes nothing."""
    info, state = emit.get_tensor(index)
    is_changed = [emit.make_literal(False, bool)]
    for axis in emit.emit_range(0, info.rank, is_changed):
        size, bounds = _load_size(dims, axis), emit.get_axis_info(info.first_axis + axis)
        is_invalid = (size < bounds.low.astype(np.int64)) | (size > bounds.high.astype(np.int64))
        message = "axis {} cannot have the size {}"
        fail_if(emit, is_invalid, InputError, message, axis, size, tensor_index=index)
        is_changed[0] |= size.compare("!=", _load_size(emit.get_dim_address(info.first_axis), axis))
    if emit.model.has_dynamic_inputs:
        with emit.emit_if(is_changed[0]):
            _set_byte_count.call_checked(emit, index, dims)
            emit.call_import("memcpy", emit.get_dim_address(info.first_axis), dims, info.rank * 8)
            state.has_own_data, emit.predictor.readiness = False, Readiness.NOTHING


def emit_input_symbols(emit: LibraryEmitter) -> None:
    """Store the inputs' sizes in the frame, and fail if two axes of one symbol differ."""
    for index in emit.emit_range(0, emit.model.first_output):
        for address, slot in _iterate_dynamic_axes(emit, emit.get_tensor_info(index)):
            emit.store_slot(slot, address.load(np.int64))
    for index in emit.emit_range(0, emit.model.first_output):
        for address, slot in _iterate_dynamic_axes(emit, emit.get_tensor_info(index)):
            size, other_size = address.load(np.int64), emit.load_slot(slot).astype(np.int64)
            message = "a dimension is {}, but another axis with the same name is {}"
            is_different = size.compare("!=", other_size)
            fail_if(emit, is_different, InputError, message, size, other_size, tensor_index=index)


@routine(PREDICTOR_TYPE, "intptr_t")
def read_output_shapes(emit: LibraryEmitter, known_kind: Reg) -> None:
    """Update the outputs of `known_kind` from the frame.

    Unless it is `FROM_DATA`, the outputs of that kind become empty.
    """
    for index in emit.emit_range(emit.model.first_output, len(emit.model.tensors)):
        info, state = emit.get_tensor(index)
        is_known = info.kind.compare("==", known_kind)
        is_from_data = info.kind.compare("==", TensorKind.FROM_DATA)
        with emit.emit_if(is_known | is_from_data):
            for address, slot in _iterate_dynamic_axes(emit, info):
                emit.store("int64_t", address, is_known.select(emit.load_slot(slot), 0))
            _set_byte_count.call_checked(emit, index, emit.get_dim_address(info.first_axis))
        with emit.emit_if(is_from_data):
            state.data = None
            with emit.emit_if(is_known):
                arena = emit.get_slot_address(Slot.ARENA).load_pointer()
                state.data = arena + emit.load_slot(info.slot)
