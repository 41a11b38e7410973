"""The exported functions that find, describe, resize and bind a predictor's tensors."""

import numpy as np

from lite.errors import InputError, MissingArgumentError, OutOfRangeError, UnsupportedError
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg, emit_min
from lite_targets.cpu.compiler.library import lod
from lite_targets.cpu.compiler.library.builder import (
    PREDICTOR_TYPE,
    LibraryEmitter,
    exported,
    routine,
)
from lite_targets.cpu.compiler.library.function_emitter import Record
from lite_targets.cpu.compiler.library.interface import TENSOR
from lite_targets.cpu.compiler.library.memory import emit_input_reservation
from lite_targets.cpu.compiler.library.memory_plan import Readiness
from lite_targets.cpu.compiler.library.messages import fail_if, require_pointers
from lite_targets.cpu.compiler.library.model_functions import describe_tensor, is_equal_text
from lite_targets.cpu.compiler.library.running import (
    SMALL_BUFFER_MESSAGE,
    attach_tensor,
    prepare_shapes,
)
from lite_targets.cpu.compiler.library.shapes import set_input_shape
from lite_targets.cpu.compiler.library.tables import TensorKind


def _get_index_range(emit: LibraryEmitter, role: str) -> range:
    model = emit.model
    return (
        range(len(model.inputs))
        if role == "input"
        else range(model.first_output, len(model.tensors))
    )


def _resolve_index(emit: LibraryEmitter, role: str, index: Reg) -> Reg:
    """Return the tensor that is the `role` with the caller's `index`, or fail if there is none."""
    indices = _get_index_range(emit, role)
    message = f"the {role} index must be less than {len(indices)}, but is {{}}"
    fail_if(emit, index >= len(indices), OutOfRangeError, message, index)
    return index.view(emit.index_dtype) + indices.start


def _emit_search(emit: LibraryEmitter, role: str, name: Pointer, result: Pointer) -> None:
    require_pointers(emit, name=name, index=result)
    indices = _get_index_range(emit, role)
    specs = emit.model.tensors[indices.start : indices.stop]
    for member in ("name", "alias") if any(spec.alias for spec in specs) else ("name",):
        for index in emit.emit_range(indices.start, indices.stop):
            candidate = emit.get_constant(getattr(emit.get_tensor_info(index), member))
            with emit.emit_if(is_equal_text(emit, candidate, name) > 0):
                emit.store("size_t", result, index - indices.start)
                emit.emit_return(None)
    message = f"the model has no {role} of that name; its {role}s are {[x.name for x in specs]}"
    fail_if(emit, emit.make_literal(True, bool), OutOfRangeError, message.replace("{}", "{ }"))


@exported
def find_input(emit: LibraryEmitter, name: Pointer, index: Pointer) -> None:
    _emit_search(emit, "input", name, index)


@exported
def find_output(emit: LibraryEmitter, name: Pointer, index: Pointer) -> None:
    _emit_search(emit, "output", name, index)


@routine(PREDICTOR_TYPE, "intptr_t", "lite_tensor *")
def _get_tensor(emit: LibraryEmitter, index: Reg, address: Pointer) -> None:
    attach_tensor.call_checked(emit, index)
    describe_tensor(emit, index, address)
    (info, state), tensor = emit.get_tensor(index), Record(TENSOR, address)
    tensor.data, tensor.byte_count = state.data, state.byte_count
    if emit.model.is_dynamic:
        rank = [emit.make_index(0)]
        for axis in emit.emit_range(0, info.rank, rank):
            size = emit.get_dim_address(info.first_axis + axis).load(np.int64)
            is_dynamic = emit.get_axis_info(info.first_axis + axis).is_dynamic > 0
            emit.store("int64_t", tensor.dims.add_offset(axis, 8), 0)
            with emit.emit_if(
                ((info.is_squeezed > 0) & is_dynamic & size.compare("==", 1)) ^ 1, rank
            ):
                tensor.dims.add_offset(rank[0], 8).store(size)
                rank[0] += 1
        tensor.rank = rank[0]


@exported
def get_input(emit: LibraryEmitter, index: Reg, tensor: Pointer) -> None:
    require_pointers(emit, tensor=tensor)
    index = _resolve_index(emit, "input", index)
    emit_input_reservation(emit, index)
    emit.emit_return(_get_tensor(emit, index, tensor))


@exported
def get_output(emit: LibraryEmitter, index: Reg, tensor: Pointer) -> None:
    require_pointers(emit, tensor=tensor)
    index = _resolve_index(emit, "output", index)
    if emit.model.has_dynamic_inputs:
        with emit.emit_if(emit.get_tensor_info(index).kind > TensorKind.STATIC):
            prepare_shapes.call_checked(emit)
    emit.emit_return(_get_tensor(emit, index, tensor))


@exported
def resize_input(emit: LibraryEmitter, index: Reg, dims: Pointer, rank: Reg) -> None:
    index = _resolve_index(emit, "input", index)
    expected_rank, message = emit.get_tensor_info(index).rank, "rank must be {}, but is {}"
    is_different = rank.compare("!=", expected_rank)
    fail_if(emit, is_different, InputError, message, expected_rank, rank, tensor_index=index)
    with emit.emit_if(rank > 0):
        require_pointers(emit, dims=dims)
    emit.emit_return(set_input_shape(emit, index, dims))


@routine(PREDICTOR_TYPE, "intptr_t", "void *", "size_t")
def _bind_tensor(emit: LibraryEmitter, index: Reg, data: Pointer, byte_count: Reg) -> None:
    (info, state), is_unbinding = emit.get_tensor(index), emit.is_null(data)
    with emit.emit_if(byte_count > 0):
        require_pointers(emit, data=data)
    if emit.model.data_indices:
        is_from_data = info.kind.compare("==", TensorKind.FROM_DATA)
        message = "it cannot be bound, because its shape depends on data"
        fail_if(emit, is_from_data, UnsupportedError, message, tensor_index=index)
    is_misaligned = (emit.to_integer(data) & (info.item_bytes - 1)) > 0
    message = "data must be aligned to {} bytes"
    fail_if(emit, is_misaligned, InputError, message, info.item_bytes, tensor_index=index)
    # The size of a dynamic output is not current, and is checked later.
    has_size = (index < emit.model.first_output) | info.kind.compare("==", TensorKind.STATIC)
    is_small = has_size & (is_unbinding ^ 1) & (byte_count < state.byte_count)
    sizes = (state.byte_count, byte_count)
    fail_if(emit, is_small, InputError, SMALL_BUFFER_MESSAGE, *sizes, tensor_index=index)
    state.bound_data, state.bound_bytes = data, byte_count
    needs_memory = is_unbinding & (state.has_own_data <= 0)
    readiness = needs_memory.select(Readiness.NOTHING, Readiness.SHAPES)
    emit.predictor.readiness = emit_min(emit.predictor.readiness, readiness)


@exported
def bind_input(emit: LibraryEmitter, index: Reg, data: Pointer, byte_count: Reg) -> None:
    emit.emit_return(_bind_tensor(emit, _resolve_index(emit, "input", index), data, byte_count))


@exported
def bind_output(emit: LibraryEmitter, index: Reg, data: Pointer, byte_count: Reg) -> None:
    emit.emit_return(_bind_tensor(emit, _resolve_index(emit, "output", index), data, byte_count))


@exported
def set_frame(
    emit: LibraryEmitter, index: Reg, pixels: Pointer, height: Reg, width: Reg, row_stride: Reg
) -> None:
    """Bind contiguous `pixels`. Padded rows are copied, since kernels have constant strides."""
    require_pointers(emit, pixels=pixels)
    index = _resolve_index(emit, "input", index)
    info, state = emit.get_tensor(index)
    message = "it is not a uint8 image with its channels last; convert with --pixel-input"
    fail_if(emit, info.is_image <= 0, UnsupportedError, message, tensor_index=index)
    if not any(map(emit.model.is_image, range(len(emit.model.inputs)))):
        return
    channel_count = emit.get_axis_info(info.first_axis + info.rank - 1).low
    row_bytes, message = width * channel_count, "row_stride_bytes must be at least {}, but is {}"
    # A negative stride, as of a bottom-up image, has wrapped around.
    is_invalid = (row_stride < row_bytes) | (row_stride.view(emit.index_dtype) < 0)
    fail_if(emit, is_invalid, InputError, message, row_bytes, row_stride, tensor_index=index)
    dims = emit.allocate_stack(4 * 8)
    shape: list[Index] = [1, height, width, channel_count]
    for axis, size in enumerate(shape):
        emit.store("int64_t", dims + 8 * axis, size)
    set_input_shape.call_checked(emit, index, dims.add_offset(4 - info.rank, 8))
    with emit.emit_if(row_stride.compare("==", row_bytes)):
        emit.emit_return(_bind_tensor(emit, index, pixels, state.byte_count))
    _bind_tensor(emit, index, None, 0)
    emit_input_reservation(emit, index)
    for row in emit.emit_range(0, height):
        destination = state.own_data.add_offset(row, row_bytes)
        emit.call_import("memcpy", destination, pixels.add_offset(row, row_stride), row_bytes)


@exported
def set_input_lod(
    emit: LibraryEmitter, index: Reg, level: Reg, offsets: Pointer, count: Reg
) -> None:
    level_index = lod.get_level_index(emit, _resolve_index(emit, "input", index), level)
    if emit.model.offset_indices:
        is_missing = emit.is_null(offsets) & (count > 0)
        fail_if(emit, is_missing, MissingArgumentError, "offsets must not be NULL")
        emit.emit_return(lod.store_offsets(emit, level_index, offsets, count))


@exported
def get_output_lod(
    emit: LibraryEmitter, index: Reg, level: Reg, offsets: Pointer, count: Pointer
) -> None:
    level_index = lod.get_level_index(emit, _resolve_index(emit, "output", index), level)
    if emit.model.offset_indices:
        require_pointers(emit, offsets=offsets, offset_count=count)
        prepare_shapes.call_checked(emit)
        emit.store("const int32_t *", offsets, emit.get_tensor(level_index).state.own_data)
        emit.store("size_t", count, lod.load_first_dim(emit, level_index))
