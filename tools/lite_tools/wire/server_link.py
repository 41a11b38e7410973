"""Requests to a microcontroller's test server, one at a time (stop and wait), without I/O."""

import json
import struct

from lite.errors import LiteError
from lite_targets.cpu.board_protocol import (
    REPLY_HEADER_BYTES,
    SERVER_PAYLOAD_BYTES,
    STATUS_ERRORS,
    Command,
)
from lite_tools.terminal import escape_control_codes
from lite_tools.wire.errors import BoardError
from lite_tools.wire.fields import parse_field
from lite_tools.wire.frames import Frame, FrameKind, Side
from lite_tools.wire.reports import FirmwareInfo

_REQUEST_HEADER = struct.Struct("<IIII")
_LATENCY_SECONDS = 0.04
_MAX_BACKOFF = 4
# At 10 bits a byte, with the framing of a request and of its reply.
_ROUND_TRIP_BITS = 10 * (SERVER_PAYLOAD_BYTES + 48)


def encode_request(
    command: Command, index: int = 0, offset: int = 0, count: int = 0, data: bytes = b""
) -> bytes:
    """Return the payload of a REQUEST frame."""
    return _REQUEST_HEADER.pack(command, index, offset, count) + data


def parse_firmware_info(payload: bytes) -> FirmwareInfo:
    """Return the description in the `payload` of a test server's WELCOME."""
    try:
        fields = json.loads(payload)
    except ValueError:
        fields = None
    return parse_field(fields, FirmwareInfo, "firmware")


def parse_reply(payload: bytes) -> bytes:
    """Return the result in the `payload` of a REPLY frame, or raise the error that it reports."""
    status = int.from_bytes(payload[:REPLY_HEADER_BYTES], "little")
    if status:
        error_types: dict[int, type[LiteError]] = dict(enumerate(STATUS_ERRORS, start=1))
        message = escape_control_codes(payload[REPLY_HEADER_BYTES:].decode(errors="replace"))
        raise error_types.get(status, BoardError)(f"on the board: {message}")
    return payload[REPLY_HEADER_BYTES:]


class PendingRequest:
    """The request `number` of `session`, which is repeated until its reply arrives."""

    def __init__(self, session: int, number: int, payload: bytes, baud: int) -> None:
        self._frame = Frame(Side.DESKTOP, FrameKind.REQUEST, session, number, payload)
        self._retry_seconds = _LATENCY_SECONDS + _ROUND_TRIP_BITS / baud
        self._attempt_count, self._due_time = 0, 0.0

    def transmit(self, now: float) -> bytes:
        """Return the bytes to write at the time `now`."""
        if now < self._due_time:
            return b""
        self._attempt_count += 1
        self._due_time = now + self._retry_seconds * min(self._attempt_count, _MAX_BACKOFF)
        return self._frame.encode()

    def is_answered_by(self, frame: Frame) -> bool:
        """Return whether `frame` is the reply, and not a repeated one to an earlier request."""
        request = self._frame
        return frame[:4] == (Side.AGENT, FrameKind.REPLY, request.session, request.sequence_number)
