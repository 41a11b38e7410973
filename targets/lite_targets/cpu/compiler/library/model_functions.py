"""The exported functions that describe a model. They need no predictor, and have no messages."""

import numpy as np

from lite.errors import MissingArgumentError, OutOfRangeError
from lite.limits import MAX_RANK
from lite_targets.cpu.compiler.codegen.loops import emit_while
from lite_targets.cpu.compiler.codegen.values import Pointer, Reg
from lite_targets.cpu.compiler.library.builder import LibraryEmitter, exported, get_status, routine
from lite_targets.cpu.compiler.library.cpu_detection import select_variant
from lite_targets.cpu.compiler.library.function_emitter import Record
from lite_targets.cpu.compiler.library.interface import MODEL_INFO, TENSOR
from lite_targets.cpu.compiler.library.tables import VARIANT_INFO


def _check_pointers(emit: LibraryEmitter, *pointers: Pointer) -> None:
    for pointer in pointers:
        emit.return_if(emit.is_null(pointer), get_status(MissingArgumentError))


def _check_index(emit: LibraryEmitter, index: Reg, count: int) -> None:
    emit.return_if(index >= count, get_status(OutOfRangeError))


def _store_text(emit: LibraryEmitter, destination: Pointer, table: int, index: Reg) -> None:
    emit.store("const char *", destination, emit.get_constant(emit.load_table_entry(table, index)))


@routine("const char *", "const char *", result_type="int32_t")
def is_equal_text(emit: LibraryEmitter, left: Pointer, right: Pointer) -> None:
    position = [emit.make_index(0)]

    def is_equal_byte() -> Reg:
        return (
            (left + position[0]).load(np.uint8).compare("==", (right + position[0]).load(np.uint8))
        )

    with emit_while(emit, is_equal_byte, position):
        emit.return_if((left + position[0]).load(np.uint8).compare("==", 0), True)
        position[0] += 1


@routine("intptr_t", "lite_tensor *")
def describe_tensor(emit: LibraryEmitter, index: Reg, address: Pointer) -> None:
    """Write the constant properties of the tensor `index` to the `lite_tensor` at `address`."""
    info, tensor = emit.get_tensor_info(index), Record(TENSOR, address)
    tensor.name, tensor.dtype = emit.get_constant(info.name), info.dtype
    tensor.data, tensor.byte_count = None, (info.kind > 0).select(0, info.byte_count)
    tensor.rank, tensor.lod_level = info.rank, info.lod_level
    for axis in emit.emit_range(0, MAX_RANK):
        size = [emit.make_index(0)]
        with emit.emit_if(axis < info.rank, size):
            axis_info = emit.get_axis_info(info.first_axis + axis)
            size[0] = (axis_info.is_dynamic > 0).select(-1, axis_info.starting_size)
        emit.store("int64_t", tensor.dims.add_offset(axis, 8), size[0])
    tensor.scale = tensor.zero_point = tensor.scales = tensor.zero_points = None
    tensor.scale_count, tensor.quantized_axis = info.scale_count, info.quantized_axis
    with emit.emit_if(info.scale_count > 0):
        tensor.scales, tensor.zero_points = map(emit.get_constant, (info.scales, info.zero_points))
    with emit.emit_if(info.scale_count.compare("==", 1)):
        tensor.scale = tensor.scales.load(np.float32)
        tensor.zero_point = tensor.zero_points.load(np.int32)


@exported
def get_model_info(emit: LibraryEmitter, address: Pointer) -> None:
    _check_pointers(emit, address)
    model, info = emit.model, Record(MODEL_INFO, address)
    info.name, info.cpu_name = emit.get_text(model.name), None
    variant_index = select_variant(emit).astype(emit.index_dtype)
    with emit.emit_if(variant_index >= 0):
        variant = emit.get_table(VARIANT_INFO, emit.tables.variants)[variant_index]
        info.cpu_name = emit.get_constant(variant.cpu_name)
    info.input_count, info.output_count = len(model.inputs), len(model.outputs)
    info.label_count, info.metadata_count = len(model.labels), len(model.graph.metadata)
    info.arena_bytes = emit.plan.arena_bytes
    info.arena_bytes_per_thread = emit.plan.arena_bytes_per_thread


@exported
def get_input_spec(emit: LibraryEmitter, index: Reg, tensor: Pointer) -> None:
    _check_pointers(emit, tensor)
    _check_index(emit, index, len(emit.model.inputs))
    describe_tensor(emit, index, tensor)


@exported
def get_output_spec(emit: LibraryEmitter, index: Reg, tensor: Pointer) -> None:
    _check_pointers(emit, tensor)
    _check_index(emit, index, len(emit.model.outputs))
    describe_tensor(emit, index + emit.model.first_output, tensor)


@exported
def get_label(emit: LibraryEmitter, index: Reg, label: Pointer) -> None:
    _check_pointers(emit, label)
    _check_index(emit, index, len(emit.model.labels))
    _store_text(emit, label, emit.tables.labels, index)


@exported
def get_metadata(emit: LibraryEmitter, index: Reg, key: Pointer, value: Pointer) -> None:
    _check_pointers(emit, key, value)
    _check_index(emit, index, len(emit.model.graph.metadata))
    _store_text(emit, key, emit.tables.metadata_keys, index)
    _store_text(emit, value, emit.tables.metadata_values, index)


@exported
def find_metadata(emit: LibraryEmitter, key: Pointer, value: Pointer) -> None:
    _check_pointers(emit, key, value)
    for index in emit.emit_range(0, len(emit.model.graph.metadata)):
        stored_key = emit.get_constant(emit.load_table_entry(emit.tables.metadata_keys, index))
        with emit.emit_if(is_equal_text(emit, stored_key, key) > 0):
            _store_text(emit, value, emit.tables.metadata_values, index)
            emit.emit_return(None)
    emit.emit_return(get_status(OutOfRangeError))
