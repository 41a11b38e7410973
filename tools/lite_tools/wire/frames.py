"""COBS-encoded frames with a CRC-32, which can share a serial console with other output."""

import struct
import zlib
from typing import NamedTuple

from lite.errors import require_extra
from lite_targets.cpu.board_protocol import VERSION, FrameKind, Side

with require_extra("board", "communicating with a board"):
    from cobs import cobs

__all__ = ["MAX_PAYLOAD_BYTES", "VERSION", "Frame", "FrameDecoder", "FrameKind", "Side"]

MAX_PAYLOAD_BYTES = 512
_MAX_ENCODED_BYTES = 2 * MAX_PAYLOAD_BYTES
_HEADER = struct.Struct("<BII")
_CHECKSUM = struct.Struct("<I")
_DELIMITER = b"\0"


class Frame(NamedTuple):
    """One frame. The meaning of `sequence_number` and `payload` depends on `kind`."""

    side: Side
    kind: int
    session: int
    sequence_number: int = 0
    payload: bytes = b""

    def encode(self) -> bytes:
        """Return the encoded frame. A leading delimiter separates it from earlier console text."""
        body = (
            _HEADER.pack(self.side | self.kind, self.session, self.sequence_number) + self.payload
        )
        return _DELIMITER + cobs.encode(body + _CHECKSUM.pack(zlib.crc32(body))) + _DELIMITER


class FrameDecoder:
    """Extracts frames from a byte stream, and discards everything else."""

    def __init__(self) -> None:
        self._incomplete = b""

    def feed(self, received: bytes) -> list[Frame]:
        """Append the bytes `received`, and return the valid frames that they complete."""
        *segments, rest = (self._incomplete + received).split(_DELIMITER)
        self._incomplete = rest[: _MAX_ENCODED_BYTES + 1]
        return [frame for segment in segments if (frame := _decode_frame(segment))]


def _decode_frame(segment: bytes) -> Frame | None:
    """Return the frame in `segment`, the bytes between two delimiters, or None if it is corrupt."""
    if not _HEADER.size + _CHECKSUM.size < len(segment) <= _MAX_ENCODED_BYTES:
        return None
    try:
        decoded = cobs.decode(segment)
    except cobs.DecodeError:
        return None
    body, checksum = decoded[: -_CHECKSUM.size], decoded[-_CHECKSUM.size :]
    if checksum != _CHECKSUM.pack(zlib.crc32(body)):
        return None
    tag, session, sequence_number = _HEADER.unpack_from(body)
    return Frame(Side(tag & Side.AGENT), tag & 0x7F, session, sequence_number, body[_HEADER.size :])
