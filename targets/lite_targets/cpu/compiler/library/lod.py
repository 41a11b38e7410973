"""LoDs. Each level is a hidden int32 input of the program, as in `lite.runtime.lod_plan`."""

import numpy as np

from lite.errors import OutOfRangeError
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg
from lite_targets.cpu.compiler.library.builder import PREDICTOR_TYPE, LibraryEmitter, routine
from lite_targets.cpu.compiler.library.memory import emit_input_reservation
from lite_targets.cpu.compiler.library.memory_plan import Readiness
from lite_targets.cpu.compiler.library.messages import fail_if
from lite_targets.cpu.compiler.library.model import SINGLE_SEQUENCE_OFFSET_COUNT
from lite_targets.cpu.compiler.library.shapes import set_input_shape


def get_level_index(emit: LibraryEmitter, index: Reg, level: Reg) -> Reg:
    """Return the tensor with `level` of the LoD of the tensor `index`, or fail if it has none."""
    info = emit.get_tensor_info(index)
    message, values = "level must be less than {}, but is {}", (info.lod_level, level)
    fail_if(emit, level >= info.lod_level, OutOfRangeError, message, *values, tensor_index=index)
    return info.first_lod_index + level


def load_first_dim(emit: LibraryEmitter, index: Index) -> Reg:
    address = emit.get_dim_address(emit.get_tensor_info(index).first_axis)
    return address.load(np.int64).astype(emit.index_dtype)


@routine(PREDICTOR_TYPE, "intptr_t", "const int32_t *", "size_t")
def store_offsets(emit: LibraryEmitter, level_index: Reg, offsets: Pointer, count: Reg) -> None:
    """Copy `offsets` to the tensor `level_index`. If it is NULL, the level is one sequence."""
    state, has_offsets = emit.get_tensor(level_index).state, emit.is_nonnull(offsets)
    dims = emit.allocate_stack(8)
    emit.store("int64_t", dims, has_offsets.select(count, SINGLE_SEQUENCE_OFFSET_COUNT))
    set_input_shape.call_checked(emit, level_index, dims)
    emit.predictor.readiness = Readiness.NOTHING
    with emit.emit_if(has_offsets):
        # If this fails, the level is invalid until the caller sets it again.
        state.has_offsets = True
        emit_input_reservation(emit, level_index)
        # The caller may pass the result of `get_output_lod`, which `memcpy` would not allow.
        for position in emit.emit_range(0, count):
            offset = offsets.add_offset(position, 4).load(np.int32)
            state.own_data.add_offset(position, 4).store(offset)
    state.has_offsets = has_offsets


def emit_lod_checks(emit: LibraryEmitter) -> None:
    """Write the levels that the caller has not set, and validate all, as `check_lod` does."""
    for index in emit.emit_range(0, len(emit.model.inputs)):
        info = emit.get_tensor_info(index)
        for level in emit.emit_range(0, info.lod_level):
            level_index, is_last = info.first_lod_index + level, level + 1 >= info.lod_level
            state, count = emit.get_tensor(level_index).state, load_first_dim(emit, level_index)
            end = load_first_dim(emit, is_last.select(index, level_index + 1))
            end, offsets = is_last.select(end, end - 1), state.own_data
            with emit.emit_if(state.has_offsets <= 0):
                emit.store("int32_t", offsets, 0)
                emit.store("int32_t", offsets + 4, end)
            scan = [emit.make_index(0), count <= 0]
            for position in emit.emit_range(0, count, scan):
                offset = emit.load("int32_t", offsets.add_offset(position, 4))
                is_invalid = (offset < scan[0]) | ((position <= 0) & (offset > 0))
                scan[:] = offset, scan[1] | is_invalid
            is_invalid = scan[1] | scan[0].compare("!=", end)
            message = "level {} of the LoD must rise from 0 to {}"
            fail_if(emit, is_invalid, OutOfRangeError, message, level, end, tensor_index=index)
