"""The agent's event loop. It only handles frames, so it responds while a model is running."""

import contextlib
import time

from lite_tools.agent.service import Service, Settings
from lite_tools.wire.errors import BoardError
from lite_tools.wire.frames import VERSION, Frame, FrameDecoder, FrameKind, Side
from lite_tools.wire.link import POLL_SECONDS, Link
from lite_tools.wire.messages import MessageParser
from lite_tools.wire.transports import Transport

_IDLE_SECONDS = 1.0
_CTRL_C = b"\x03"
_BEACON = Frame(Side.AGENT, FrameKind.RESET, 0).encode()


class Agent:
    """Serves one desktop at a time: a HELLO ends the previous session and unloads its models."""

    def __init__(self, transport: Transport, settings: Settings) -> None:
        self._transport, self._settings = transport, settings
        self._decoder = FrameDecoder()
        self._session: tuple[Link, MessageParser, Service] | None = None
        self._last_reset = (0, "")
        self._last_frame_time = self._last_beacon_time = 0.0

    def serve(self, is_terminal: bool = False) -> None:
        """Handle frames until the transport raises `TransportError`.

        If `is_terminal`, a Ctrl-C outside a session ends the loop too.
        """
        with contextlib.closing(self._transport), contextlib.ExitStack() as cleanup:
            cleanup.callback(self._end_session)
            while True:
                received = self._transport.read(POLL_SECONDS)
                if is_terminal and received == _CTRL_C and not self._session:
                    return
                self._process_bytes(received)

    def _process_bytes(self, received: bytes) -> None:
        """Handle the frames in the bytes `received`, and transmit pending replies."""
        now = time.monotonic()
        frames = self._decoder.feed(received)
        try:
            for frame in frames:
                if frame.side == Side.DESKTOP:
                    self._last_frame_time = now
                    self._handle_frame(frame)
            self._transmit_replies(now)
        except (BoardError, MemoryError) as error:
            self._end_session(str(error) or "the board is out of memory")
        # At a wrong baud rate the beacon arrives corrupted, so the desktop can diagnose the cause.
        is_beacon_due = now - max(self._last_frame_time, self._last_beacon_time) > _IDLE_SECONDS
        if received and not frames and is_beacon_due:
            self._transport.write(_BEACON)
            self._last_beacon_time = now

    def _handle_frame(self, frame: Frame) -> None:
        """Start, end or continue the session of `frame`. An unknown session gets a RESET."""
        is_current_session = self._session is not None and self._session[0].session == frame.session
        if frame.kind == FrameKind.HELLO:
            if frame.sequence_number == VERSION and not is_current_session:
                self._end_session()
                service = Service(self._settings, self._transport.wake_reader)
                self._session = Link(Side.AGENT, frame.session), MessageParser(), service
            self._transport.write(
                Frame(Side.AGENT, FrameKind.WELCOME, frame.session, VERSION).encode()
            )
        elif frame.kind == FrameKind.RESET:
            if is_current_session:
                self._end_session()
        elif self._session and is_current_session:
            link, parser, service = self._session
            for request in parser.feed(link.receive(frame)):
                service.requests.put(request)
        else:
            session, reason = self._last_reset
            payload = reason.encode() if session == frame.session else b""
            self._transport.write(
                Frame(Side.AGENT, FrameKind.RESET, frame.session, 0, payload).encode()
            )

    def _transmit_replies(self, now: float) -> None:
        if self._session:
            link, _, service = self._session
            while not service.replies.empty():
                link.send(service.replies.get().encode())
            is_peer_active = now - self._last_frame_time < _IDLE_SECONDS
            self._transport.write(link.transmit(now, poll=is_peer_active and not link.is_idle))

    def _end_session(self, reason: str = "") -> None:
        """End the current session, if any. `reason` is sent in reply to its later frames."""
        if self._session:
            link, _, service = self._session
            self._session, self._last_reset = None, (link.session, reason)
            service.stop()
