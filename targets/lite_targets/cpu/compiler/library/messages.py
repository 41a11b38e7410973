"""Failing with a status and a message, without `printf`."""

from collections.abc import Callable

import numpy as np

from lite.errors import LiteError, MissingArgumentError
from lite_targets.cpu.compiler.codegen.loops import emit_while
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg, emit_min
from lite_targets.cpu.compiler.library import interface
from lite_targets.cpu.compiler.library.builder import (
    PREDICTOR_TYPE,
    LibraryEmitter,
    check_predictor,
    exported,
    get_status,
    routine,
)
from lite_targets.cpu.compiler.library.function_emitter import Record
from lite_targets.cpu.compiler.library.tables import ERROR_INFO, VALUE_MARK, VARIANT_INFO
from lite_targets.cpu.runtime.frame import Slot

_POWERS_OF_TEN = np.array([10**exponent for exponent in reversed(range(20))], np.uint64)
_MAX_VALUE_COUNT = 2
_VALUE_TYPES = ["int64_t"] * _MAX_VALUE_COUNT


def fail_if(
    emit: LibraryEmitter,
    condition: Reg,
    error_type: type[LiteError],
    message: str,
    *values: Index,
    tensor_index: Index | None = None,
) -> None:
    """If `condition` is true, return the status of `error_type`, and store `message`.

    Each `{}` in it is replaced by one of `values`. `tensor_index` is the tensor that it is about.
    """
    with emit.emit_if(condition):
        subject = emit.get_constant(
            0 if tensor_index is None else emit.get_tensor_info(tensor_index).subject
        )
        template, *operands = make_message_operands(emit, message, *values)
        status = get_status(error_type)
        emit.emit_return(_report_error(emit, status, subject, template, *operands))


def require_pointers(emit: LibraryEmitter, **pointers: Pointer) -> None:
    """Fail if one of `pointers`, which are named as in the header, is NULL."""
    for name, pointer in pointers.items():
        fail_if(emit, emit.is_null(pointer), MissingArgumentError, f"{name} must not be NULL")


def make_message_operands(
    emit: LibraryEmitter, message: str, *values: Index
) -> list[Pointer | Index]:
    """Return the last operands of `format_message`."""
    template = emit.get_text(message.replace("{}", VALUE_MARK))
    return [template, *values, *[0] * (_MAX_VALUE_COUNT - len(values))]


def emit_program_error(emit: LibraryEmitter, prefix: str = "") -> None:
    """Fail with `prefix` and the program's error if the frame's status is one."""
    if any(variant.program.module_builder.errors for variant in emit.model.variants):
        with emit.emit_if(emit.load_slot(Slot.STATUS) > 0):
            errors = emit.get_table(ERROR_INFO, Record(VARIANT_INFO, emit.predictor.variant).errors)
            error = errors[emit.load_slot(Slot.STATUS) - 1]
            value = emit.load("int64_t", emit.get_slot_address(Slot.ERROR_VALUE))
            operands = (emit.get_text(prefix), emit.get_constant(error.message), value, 0)
            emit.emit_return(_report_error(emit, error.status, *operands))


@routine(PREDICTOR_TYPE, "lite_status", "const char *", "const char *", *_VALUE_TYPES)
def _report_error(
    emit: LibraryEmitter, status: Reg, subject: Pointer, template: Pointer, *values: Reg
) -> None:
    buffer = emit.predictor.address + emit.plan.message_offset
    format_message(emit, buffer, emit.plan.message_bytes, subject, template, *values)
    emit.emit_return(status)


@routine("char *", "size_t", "const char *", "const char *", *_VALUE_TYPES)
def format_message(
    emit: LibraryEmitter,
    buffer: Pointer,
    capacity: Reg,
    subject: Pointer,
    template: Pointer,
    first_value: Reg,
    second_value: Reg,
) -> None:
    """Write `subject` and the expansion of `template` to `buffer`, truncated to `capacity`."""
    emit.return_if(emit.is_null(buffer) | capacity.compare("==", 0))
    length_address, value_address = emit.allocate_stack(8), emit.allocate_stack(8)
    emit.store("size_t", length_address, 0)
    value_address.store(first_value)

    def append(character: Index) -> None:
        length = emit.load("size_t", length_address)
        emit.store("uint8_t", buffer + length, character)
        emit.store("size_t", length_address, emit_min(length + 1, capacity - 1))

    for text in (subject, template):
        position = [emit.make_index(0)]
        with emit_while(emit, lambda: (text + position[0]).load(np.uint8) > 0, position):  # noqa: B023
            character = (text + position[0]).load(np.uint8)
            is_mark = character.compare("==", ord(VALUE_MARK) if text is template else 0)
            with emit.emit_if(is_mark ^ 1):
                append(character)
            if text is template:
                with emit.emit_if(is_mark):
                    _emit_decimal(emit, value_address.load(np.int64), append)
                    value_address.store(second_value)
            position[0] += 1
    append(0)


def _emit_decimal(emit: LibraryEmitter, value: Reg, append: Callable[[Index], None]) -> None:
    """Append the digits of `value`. They come from subtractions, as some CPUs cannot divide."""
    with emit.emit_if(value < 0):
        append(ord("-"))
    powers = emit.get_constant(emit.tables.pool.add_array(_POWERS_OF_TEN))
    magnitude = abs(value).view(np.uint64)
    remainder = [magnitude]
    for index in emit.emit_range(0, _POWERS_OF_TEN.size, remainder):
        power = powers.add_offset(index, 8).load(np.uint64)
        state = [remainder[0], emit.make_index(ord("0"))]
        with emit_while(emit, lambda: state[0] >= power, state):  # noqa: B023
            state[:] = state[0] - power, state[1] + 1
        with emit.emit_if((magnitude >= power) | power.compare("==", 1)):
            append(state[1])
        remainder[0] = state[0]


@exported
def get_error_message(emit: LibraryEmitter) -> None:
    emit.return_if(check_predictor(emit) > 0, emit.get_text(interface.INVALID_PREDICTOR_MESSAGE))
    emit.emit_return(emit.predictor.address + emit.plan.message_offset)


@exported
def get_status_name(emit: LibraryEmitter, status: Reg) -> None:
    names = emit.tables.pool.add_texts([*interface.STATUS_NAMES, interface.UNKNOWN_STATUS_NAME])
    index = emit_min(status.view(np.uint32), len(interface.STATUS_NAMES)).astype(emit.index_dtype)
    emit.emit_return(emit.get_constant(emit.load_table_entry(names, index)))
