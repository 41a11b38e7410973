"""A reliable byte stream in each direction over lossy frames (selective repeat), without I/O.

A transport never reorders bytes. Each transmission, including a retransmission, gets an increasing
ID, and an ACK reports the latest ID received. So a frame is lost exactly when an ACK reports its ID
or a later one without acknowledging its data. There is no retransmission timer, and the link needs
to know neither the bandwidth nor the latency.
"""

import struct
from dataclasses import dataclass

from lite_tools.wire.errors import BoardError
from lite_tools.wire.frames import MAX_PAYLOAD_BYTES, Frame, FrameKind, Side

WINDOW_FRAMES = 128
MAX_ATTEMPTS = 40
POLL_SECONDS = 0.1
_SEQUENCE = struct.Struct("<I")
_SEGMENT_BYTES = MAX_PAYLOAD_BYTES - _SEQUENCE.size


@dataclass
class _PendingFrame:
    """A DATA frame that the peer has not acknowledged."""

    payload: bytes
    transmission_id: int = 0
    """The ID of its latest transmission, or 0 before the first."""
    attempt_count: int = 0


class Link:
    """The sliding-window state of one `side` of the session with the ID `session`."""

    def __init__(self, side: Side, session: int) -> None:
        self.side, self.session = side, session
        self._unsent = bytearray()
        self._pending: dict[int, _PendingFrame] = {}
        self._next_sequence = self._last_sent_id = self._last_acknowledged_id = 0
        self._sent_at = 0.0
        self._reorder_buffer: dict[int, bytes] = {}
        self._expected_sequence = self._last_received_id = 0
        self._is_ack_due = False

    @property
    def is_idle(self) -> bool:
        """Whether the peer has acknowledged everything that was sent."""
        return not (self._unsent or self._pending)

    def send(self, data: bytes) -> None:
        """Queue `data` for the next `transmit`."""
        self._unsent += data

    def receive(self, frame: Frame) -> bytes:
        """Process `frame`, which belongs to this session, and return the new in-order bytes."""
        if frame.kind in (FrameKind.DATA, FrameKind.POLL):
            self._last_received_id = max(self._last_received_id, frame.sequence_number)
            self._is_ack_due = True
        if len(frame.payload) < _SEQUENCE.size:
            return b""
        (sequence,), data = _SEQUENCE.unpack_from(frame.payload), frame.payload[_SEQUENCE.size :]
        if frame.kind == FrameKind.ACK:
            self._handle_ack(frame.sequence_number, sequence, int.from_bytes(data, "little"))
        elif (
            frame.kind == FrameKind.DATA and 0 <= sequence - self._expected_sequence < WINDOW_FRAMES
        ):
            self._reorder_buffer[sequence] = data
        segments = []
        while self._expected_sequence in self._reorder_buffer:
            segments.append(self._reorder_buffer.pop(self._expected_sequence))
            self._expected_sequence += 1
        return b"".join(segments)

    def transmit(self, now: float, poll: bool) -> bytes:
        """Return the encoded frames to write at the time `now`.

        If `poll` is set and nothing was sent for `POLL_SECONDS`, a POLL frame requests an ACK.
        """
        frames = [self._make_ack_frame()] if self._is_ack_due else []
        window_end = next(iter(self._pending), self._next_sequence) + WINDOW_FRAMES
        while self._unsent and self._next_sequence < window_end:
            self._pending[self._next_sequence] = _PendingFrame(
                _SEQUENCE.pack(self._next_sequence) + self._unsent[:_SEGMENT_BYTES]
            )
            del self._unsent[:_SEGMENT_BYTES]
            self._next_sequence += 1
        for pending in self._pending.values():
            if pending.transmission_id <= self._last_acknowledged_id:
                if pending.attempt_count == MAX_ATTEMPTS:
                    raise BoardError(
                        f"the same frame was lost or corrupted {MAX_ATTEMPTS} times: lower the "
                        "baud rate, and check that the line carries 8 data bits, with XON/XOFF off"
                    )
                frames.append(self._make_numbered_frame(FrameKind.DATA, pending.payload, now))
                pending.transmission_id = self._last_sent_id
                pending.attempt_count += 1
        if poll and now - self._sent_at >= POLL_SECONDS:
            frames.append(self._make_numbered_frame(FrameKind.POLL, b"", now))
        return b"".join(frame.encode() for frame in frames)

    def _make_numbered_frame(self, kind: FrameKind, payload: bytes, now: float) -> Frame:
        """Return a frame of `kind` with the next transmission ID."""
        self._last_sent_id, self._sent_at = self._last_sent_id + 1, now
        return Frame(self.side, kind, self.session, self._last_sent_id, payload)

    def _make_ack_frame(self) -> Frame:
        """Return an ACK with the first missing sequence number and a bitmap of later frames."""
        self._is_ack_due = False
        received_mask = sum(
            1 << (sequence - self._expected_sequence) for sequence in self._reorder_buffer
        )
        bitmap = received_mask.to_bytes((received_mask.bit_length() + 7) // 8, "little")
        payload = _SEQUENCE.pack(self._expected_sequence) + bitmap
        return Frame(self.side, FrameKind.ACK, self.session, self._last_received_id, payload)

    def _handle_ack(self, transmission_id: int, first_missing: int, received_mask: int) -> None:
        """Drop the pending frames that precede `first_missing` or are set in `received_mask`."""
        self._last_acknowledged_id = max(self._last_acknowledged_id, transmission_id)
        self._pending = {
            sequence: pending
            for sequence, pending in self._pending.items()
            if sequence >= first_missing and not received_mask >> (sequence - first_missing) & 1
        }
