"""The test server's framing: COBS and CRC-32 as in `lite_tools.wire.frames`, in one buffer."""

import numpy as np

from lite_targets.cpu.board_protocol import SERVER_PAYLOAD_BYTES, Side
from lite_targets.cpu.compiler.codegen.loops import emit_while
from lite_targets.cpu.compiler.codegen.values import Pointer, Reg
from lite_targets.cpu.compiler.library.builder import LibraryEmitter, routine
from lite_targets.cpu.compiler.library.function_emitter import Record
from lite_targets.cpu.compiler.library.structs import Field, Struct

_HEADER_BYTES, _CHECKSUM_BYTES = 9, 4
_MAX_DECODED_BYTES = _HEADER_BYTES + SERVER_PAYLOAD_BYTES + _CHECKSUM_BYTES
_CRC_POLYNOMIAL = 0xEDB88320
_CRC_RESIDUE = 0x2144DF1C
"""The CRC-32 of any bytes that end with their own CRC-32."""

FRAME = Struct(
    "A frame, which is contiguous from `delimiter` on. The payload is aligned for int64.",
    padding=Field("uint8_t", length=5),
    delimiter="uint8_t",
    first_code=Field("uint8_t", "The first byte of the COBS encoding."),
    kind="uint8_t",
    session="int32_t",
    number="int32_t",
    payload=Field("uint8_t", length=SERVER_PAYLOAD_BYTES + _CHECKSUM_BYTES + 1),
)


def _get_decoded_address(frame: Record) -> Pointer:
    return frame.payload + -_HEADER_BYTES


@routine("void *", "intptr_t", result_type="int32_t")
def _compute_crc(emit: LibraryEmitter, data: Pointer, byte_count: Reg) -> None:
    """Return zlib's CRC-32. It is computed bit by bit, since a table would take 1 KiB."""
    crc = [emit.make_literal(0xFFFFFFFF, np.uint32)]
    for index in emit.emit_range(0, byte_count, crc):
        crc[0] ^= (data + index).load(np.uint8).astype(np.uint32)
        for _ in emit.emit_range(0, 8, crc):
            crc[0] = (crc[0] >> 1) ^ (-(crc[0] & 1) & _CRC_POLYNOMIAL)
    emit.emit_return(crc[0] ^ 0xFFFFFFFF)


@routine("void *", "intptr_t", result_type="int32_t")
def _decode_frame(emit: LibraryEmitter, address: Pointer, byte_count: Reg) -> None:
    """Decode the `byte_count` bytes after the first code. Return the payload's size, or -1."""
    frame = Record(FRAME, address)
    is_short = byte_count < _HEADER_BYTES + _CHECKSUM_BYTES
    emit.return_if(is_short | (byte_count > _MAX_DECODED_BYTES), -1)
    data, position = _get_decoded_address(frame), [frame.first_code - 1]
    with emit_while(emit, lambda: position[0] < byte_count, position):
        distance = emit.load("uint8_t", data + position[0])
        emit.store("uint8_t", data + position[0], 0)
        position[0] += distance
    is_corrupt = _compute_crc(emit, data, byte_count).compare("!=", _CRC_RESIDUE)
    emit.return_if(is_corrupt | (position[0] > byte_count), -1)
    emit.emit_return(byte_count - (_HEADER_BYTES + _CHECKSUM_BYTES))


@routine("void *", "void *", result_type="int32_t")
def receive_frame(emit: LibraryEmitter, address: Pointer, read_byte: Pointer) -> None:
    """Wait for a valid frame from the desktop. Return its payload's size, or -1 if input ends."""
    frame, length = Record(FRAME, address), [emit.make_index(0)]
    with emit_while(emit, lambda: emit.make_literal(True, bool), length):
        byte = emit.call_indirect(read_byte, "int32_t", [])
        emit.return_if(byte < 0, -1)
        byte &= 0xFF
        with emit.emit_if(byte.compare("==", 0)):
            payload_bytes = _decode_frame(emit, address, length[0] - 1)
            with emit.emit_if(payload_bytes >= 0):
                emit.return_if(frame.kind < Side.AGENT, payload_bytes)
        # An oversized frame stops one byte above the limit, so that it is rejected.
        has_capacity = length[0] <= _MAX_DECODED_BYTES + 1
        with emit.emit_if(has_capacity):
            emit.store("uint8_t", _get_decoded_address(frame) + (length[0] - 1), byte)
        length[0] = (byte > 0).select(has_capacity.select(length[0] + 1, length[0]), 0)


@routine("void *", "void *", "intptr_t", "intptr_t")
def send_frame(
    emit: LibraryEmitter, address: Pointer, write_bytes: Pointer, kind: Reg, payload_bytes: Reg
) -> None:
    """Encode the frame at `address` as one of `kind`, and pass it to `write_bytes`."""
    frame = Record(FRAME, address)
    frame.kind = kind | Side.AGENT
    data = _get_decoded_address(frame)
    crc = _compute_crc(emit, data, payload_bytes + _HEADER_BYTES)
    for index in emit.emit_range(0, _CHECKSUM_BYTES):
        shift = (index * 8).astype(np.int32)
        emit.store("uint8_t", frame.payload + (payload_bytes + index), crc >> shift)
    byte_count = payload_bytes + (_HEADER_BYTES + _CHECKSUM_BYTES)
    emit.store("uint8_t", data + byte_count, 0)
    # Each zero, and the byte before the data, becomes the distance to the next zero.
    previous = [emit.make_index(-1)]
    for index in emit.emit_range(0, byte_count + 1, previous):
        with emit.emit_if(emit.load("uint8_t", data + index).compare("==", 0), previous):
            emit.store("uint8_t", data + previous[0], index - previous[0])
            previous[0] = index
    frame.delimiter = 0
    emit.call_indirect(write_bytes, "void", ["void *", "size_t"], data + -2, byte_count + 3)
