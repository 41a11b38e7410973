"""The test server, through which `lite board` calls a predictor's functions over a serial line.

It answers one request at a time and has no timer: the desktop repeats a request until it is
answered. Its only memory is one frame on the stack.
"""

import json
from typing import Any

import numpy as np

from lite.errors import MissingArgumentError, OutOfRangeError
from lite.version import __version__
from lite_targets.cpu import board_protocol as protocol
from lite_targets.cpu.board_protocol import Command, FrameKind
from lite_targets.cpu.compiler.codegen import ir
from lite_targets.cpu.compiler.codegen.loops import emit_while
from lite_targets.cpu.compiler.codegen.values import Index, Pointer, Reg
from lite_targets.cpu.compiler.library.builder import (
    PREDICTOR_TYPE,
    LibraryBuilder,
    LibraryEmitter,
    check_predictor,
    routine,
)
from lite_targets.cpu.compiler.library.function_emitter import Operand, Record
from lite_targets.cpu.compiler.library.interface import TENSOR
from lite_targets.cpu.compiler.library.messages import fail_if
from lite_targets.cpu.compiler.library.server_frames import FRAME, receive_frame, send_frame
from lite_targets.cpu.compiler.library.structs import Field, Struct

_MAX_NAME_LENGTH = 48
# The debug registers of ARMv7-M and ARMv8-M Mainline.
_DEMCR, _DEMCR_TRCENA = 0xE000EDFC, 1 << 24
_DWT_CTRL, _DWT_CTRL_CYCCNTENA = 0xE0001000, 1
_DWT_LAR, _DWT_LAR_KEY = 0xE0001FB0, 0xC5ACCE55
_DWT_CYCCNT = 0xE0001004
_CPUS_WITHOUT_CYCLE_COUNTER = ("cortex-m0", "cortex-m23")

_REQUEST = Struct(
    "The payload of a REQUEST.",
    command="int32_t",
    index="int32_t",
    offset="int32_t",
    count="int32_t",
    data=Field("uint8_t", length=protocol.CHUNK_BYTES),
)
_SERVER = Struct(
    "The state of the server.",
    session="int32_t",
    clock_hertz="int32_t",
    run_number=Field("int32_t", "The request number of the last run, or 0."),
    run_status="lite_status",
    run_cycles="int32_t",
    result_bytes=Field("intptr_t", "The size of the current reply, without its status."),
)


def declare_server(library_name: str) -> str:
    """Return the header's declaration of the server of the library `library_name`."""
    return (
        "\n/* Serve `lite board` until `read_byte`, which waits for a byte, returns a negative\n"
        "   value. `clock_hertz` is the core's clock, or 0 not to use the cycle counter. */\n"
        f"lite_status {library_name}_serve(\n"
        "    lite_predictor *predictor, int (*read_byte)(void),\n"
        "    void (*write_bytes)(const uint8_t *bytes, size_t byte_count), uint32_t clock_hertz);"
    )


def generate_server(library: LibraryBuilder, model_hash: str) -> None:
    """Add the function `NAME_serve` to `library`, whose other functions have been generated."""
    symbol = f"{library.model.name}_serve"
    emit = LibraryEmitter(
        library, symbol, [PREDICTOR_TYPE, "void *", "void *", "int32_t"], "lite_status"
    )
    read_byte, write_bytes, clock_hertz = emit.arguments
    check_predictor.call_checked(emit)
    is_missing = emit.is_null(read_byte) | emit.is_null(write_bytes)
    fail_if(emit, is_missing, MissingArgumentError, "read_byte and write_bytes must not be NULL")
    frame, server = _allocate_record(emit, FRAME), _allocate_record(emit, _SERVER)
    server.session, server.clock_hertz, server.run_number = 0, clock_hertz, 0

    def send(kind: FrameKind, payload_bytes: Index) -> None:
        send_frame(emit, frame.address, write_bytes, kind, payload_bytes)

    with emit_while(emit, lambda: emit.make_literal(True, bool), []):
        payload_bytes = receive_frame(emit, frame.address, read_byte)
        emit.return_if(payload_bytes < 0)
        kind, is_known = frame.kind, frame.session.compare("==", server.session)
        with emit.emit_if(kind.compare("==", FrameKind.HELLO)):
            server.session, server.run_number, frame.number = frame.session, 0, protocol.VERSION
            description = _describe_firmware(library, model_hash)
            _copy_bytes(emit, frame.payload, emit.get_text(description), len(description))
            send(FrameKind.WELCOME, len(description))
        is_request = kind.compare("==", FrameKind.REQUEST)
        with emit.emit_if(is_request & (is_known ^ 1)):
            frame.number = 0
            send(FrameKind.RESET, 0)
        with emit.emit_if(is_request & is_known):
            server.result_bytes = 0
            status = _execute_request(emit, frame.address, server.address, payload_bytes)
            emit.store("lite_status", frame.payload, status)
            with emit.emit_if(status > 0):
                server.result_bytes = _emit_message_copy(emit, _get_result_address(frame))
            send(FrameKind.REPLY, server.result_bytes + protocol.REPLY_HEADER_BYTES)
    emit.finish_function(exported=True)
    library.exported_names.append(symbol)


def _describe_firmware(library: LibraryBuilder, model_hash: str) -> str:
    description = {
        "name": library.model.name[:_MAX_NAME_LENGTH],
        "hash": model_hash,
        "cpu": library.model.variants[-1].cpu.name,
        "release": __version__,
        "arena_bytes": library.plan.arena_bytes,
    }
    text = json.dumps(description, separators=(",", ":"))
    assert len(text) <= protocol.SERVER_PAYLOAD_BYTES
    return text


def _allocate_record(emit: LibraryEmitter, struct: Struct) -> Record:
    return Record(struct, emit.allocate_stack(struct.get_dtype(emit.model.pointer_bytes).itemsize))


def _get_result_address(frame: Record) -> Pointer:
    return frame.payload + protocol.REPLY_HEADER_BYTES


def _emit_message_copy(emit: LibraryEmitter, destination: Pointer) -> Reg:
    """Copy what fits of the predictor's error message, and return its length."""
    message, length = emit.predictor.address + emit.plan.message_offset, [emit.make_index(0)]

    def has_next_byte() -> Reg:
        is_text = emit.load("uint8_t", message + length[0]) > 0
        return is_text & (length[0] < protocol.SERVER_PAYLOAD_BYTES - protocol.REPLY_HEADER_BYTES)

    with emit_while(emit, has_next_byte, length):
        length[0] += 1
    _copy_bytes(emit, destination, message, length[0])
    return length[0]


@routine("void *", "void *", "intptr_t")
def _copy_bytes(emit: LibraryEmitter, destination: Pointer, source: Pointer, count: Reg) -> None:
    for index in emit.emit_range(0, count):
        (destination + index).store((source + index).load(np.uint8))


def _call_exported(emit: LibraryEmitter, name: str, *operands: Operand) -> Any:
    function = emit.module_builder.module.globals[f"{emit.model.name}_{name}"]
    return emit.call(function, emit.predictor.address, *operands)


@routine(PREDICTOR_TYPE, "void *", "void *", "intptr_t")
def _execute_request(
    emit: LibraryEmitter, frame_address: Pointer, server_address: Pointer, payload_bytes: Reg
) -> None:
    """Execute the request in the frame, and replace it with its result. Return its status."""
    frame, server = Record(FRAME, frame_address), Record(_SERVER, server_address)
    request, result = Record(_REQUEST, frame.payload), _get_result_address(frame)
    data_bytes = payload_bytes - protocol.REQUEST_HEADER_BYTES
    command, index, offset, count = request.command, request.index, request.offset, request.count
    is_invalid = (data_bytes < 0) | (offset < 0) | (count < 0) | (count > protocol.CHUNK_BYTES)
    is_invalid |= (command < 0) | (command > max(Command))
    message = "the command {} or its size is invalid"
    fail_if(emit, is_invalid, OutOfRangeError, message, command)

    def handle_commands(*commands: Command) -> Any:
        return emit.emit_if((command >= min(commands)) & (command <= max(commands)))

    with handle_commands(Command.RESIZE_INPUT):
        emit.emit_return(_call_exported(emit, "resize_input", index, request.data, data_bytes // 8))
    with handle_commands(Command.RESET_STATE):
        emit.emit_return(_call_exported(emit, "reset_state"))
    with handle_commands(Command.SET_SEED):
        emit.emit_return(_call_exported(emit, "set_seed", request.data.load(np.uint64)))
    with handle_commands(Command.RUN):
        # A repeated request must not advance the model's state again.
        with emit.emit_if(frame.number.compare("!=", server.run_number)):
            server.run_number = frame.number
            _emit_timed_run(emit, server)
        emit.store("int32_t", result, server.run_cycles)
        emit.store("int32_t", result + 4, server.clock_hertz)
        server.result_bytes = 8
        emit.emit_return(server.run_status)
    with handle_commands(Command.PING):
        emit.emit_return(None)
    is_write = command.compare("==", Command.WRITE_INPUT)
    _transfer_tensor.call_checked(
        emit, frame_address, server_address, is_write.select(data_bytes, count)
    )


@routine(PREDICTOR_TYPE, "void *", "void *", "intptr_t")
def _transfer_tensor(
    emit: LibraryEmitter, frame_address: Pointer, server_address: Pointer, count: Reg
) -> None:
    """Write `count` bytes of an input, or read that many bytes or the shape of an output."""
    frame, server = Record(FRAME, frame_address), Record(_SERVER, server_address)
    request, result = Record(_REQUEST, frame.payload), _get_result_address(frame)
    tensor, command, offset = _allocate_record(emit, TENSOR), request.command, request.offset
    is_write = command.compare("==", Command.WRITE_INPUT)
    for name, condition in (("get_input", is_write), ("get_output", is_write ^ 1)):
        with emit.emit_if(condition):
            status = _call_exported(emit, name, request.index, tensor.address)
            emit.return_if(status > 0, status)
    with emit.emit_if(command.compare("==", Command.GET_OUTPUT_SHAPE)):
        server.result_bytes = tensor.rank * 8
        _copy_bytes(emit, result, tensor.dims, server.result_bytes)
        emit.emit_return(None)
    byte_count = tensor.byte_count.view(emit.index_dtype)
    message, values = "{} bytes at offset {} exceed the tensor's {}", (count, offset, byte_count)
    fail_if(emit, count > byte_count - offset, OutOfRangeError, message, *values)
    with emit.emit_if(is_write):
        _copy_bytes(emit, tensor.data + offset, request.data, count)
        emit.emit_return(None)
    _copy_bytes(emit, result, tensor.data + offset, count)
    server.result_bytes = count


def _emit_timed_run(emit: LibraryEmitter, server: Record) -> None:
    """Run the model. Its cycle count is 0 if the counter is absent, stopped or not to be used."""
    cpu_name = emit.model.variants[-1].cpu.name
    if not cpu_name.startswith("cortex-m") or cpu_name.startswith(_CPUS_WITHOUT_CYCLE_COUNTER):
        server.run_status, server.run_cycles = _call_exported(emit, "run"), 0
        return
    start = _read_cycle_counter(emit, server.clock_hertz)
    server.run_status = _call_exported(emit, "run")
    server.run_cycles = _read_cycle_counter(emit, server.clock_hertz) - start


@routine("int32_t", result_type="int32_t")
def _read_cycle_counter(emit: LibraryEmitter, clock_hertz: Reg) -> None:
    """Enable the counter and return its value, or return 0 if `clock_hertz` is 0."""

    def get_register(address: int) -> Pointer:
        emit.invalidate_loads()
        literal = emit.make_literal(address, np.uint32)
        return Pointer(emit, emit.builder.inttoptr(literal.ir, ir.POINTER))

    emit.return_if(clock_hertz.compare("==", 0))
    get_register(_DEMCR).store(get_register(_DEMCR).load(np.uint32) | _DEMCR_TRCENA)
    # Only a Cortex-M7 has this lock. Other cores ignore the write.
    get_register(_DWT_LAR).store(emit.make_literal(_DWT_LAR_KEY, np.uint32))
    get_register(_DWT_CTRL).store(get_register(_DWT_CTRL).load(np.uint32) | _DWT_CTRL_CYCCNTENA)
    emit.emit_return(get_register(_DWT_CYCCNT).load(np.int32))
