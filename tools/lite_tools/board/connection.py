"""The desktop's side of a session: the handshake, requests and replies, and reconnection."""

import collections
import contextlib
import os
import secrets
import string
import time
import weakref
from collections.abc import Callable
from typing import TypeVar

from lite.errors import InputError, StateError, UnsupportedError
from lite.system.forking import check_owner_process
from lite.system.locks import CallLock
from lite_tools.terminal import escape_control_codes
from lite_tools.wire import diagnostics
from lite_tools.wire.errors import BoardError, RestartError, TransportError
from lite_tools.wire.frames import VERSION, Frame, FrameDecoder, FrameKind, Side
from lite_tools.wire.link import POLL_SECONDS, Link
from lite_tools.wire.messages import Message, MessageParser
from lite_tools.wire.reports import FirmwareInfo
from lite_tools.wire.server_link import PendingRequest, parse_firmware_info, parse_reply
from lite_tools.wire.transports import SubprocessTransport, Transport, open_transport

T = TypeVar("T")
DEFAULT_TIMEOUT = 10.0
_MAX_ATTEMPTS = 3
_RETRY_SECONDS = 0.25
_DIAGNOSTIC_BYTES = 4096
_LETTERS = string.ascii_letters.encode()


class Connection:
    """A connection to the agent on the port `name`, which is opened on first use.

    `timeout` limits the time without a frame from the agent, not the duration of a request.
    """

    def __init__(self, name: str, baud: int, timeout: float) -> None:
        if not timeout > 0:
            raise InputError(f"the timeout must be a positive number of seconds, got {timeout}")
        self.name, self._baud, self._timeout = name, baud, timeout
        self.lock = CallLock("the board")
        self._owner_pid = os.getpid()
        self._is_closed = False
        self.session_count = 0
        """The number of sessions started. Models loaded in an earlier one are lost."""
        self.firmware: FirmwareInfo | None = None
        """What the last handshake reported, if it was with a test server and not an agent."""
        self._server_request_count = 0
        self._transport: Transport | None = None
        self._link: Link | None = None
        self._last_activity_time = 0.0
        self._pending_reply_count = 0
        self._decoder, self._parser = FrameDecoder(), MessageParser()
        self._replies: collections.deque[Message] = collections.deque()
        _CONNECTIONS.add(self)

    @property
    def is_ready(self) -> bool:
        """Whether a session is open, with no reply pending for an abandoned request."""
        return self._link is not None and not self._pending_reply_count

    def call_with_retry(self, action: Callable[[], T]) -> T:
        """Call `action` in a session, and retry it after an agent restart or a disconnect."""
        with self.lock.hold():
            return self.call_with_retry_locked(action)

    def call_with_retry_locked(self, action: Callable[[], T]) -> T:
        """Do the same as `call_with_retry`, for a caller that holds `lock`."""
        if self._is_closed:
            raise StateError("the board is closed")
        check_owner_process(self._owner_pid, f"the board on {self.name}")
        self._last_activity_time, failure_count = time.monotonic(), 0
        while True:
            if not self.is_ready:
                self._start_session(is_recovery=failure_count > 0)
            try:
                return action()
            except (TransportError, RestartError):
                if (failure_count := failure_count + 1) == _MAX_ATTEMPTS:
                    raise

    def call_agent(self, request: Message) -> Message:
        """Send `request`, and return its reply."""
        self.send(request)
        return self.receive()

    def call_server(self, payload: bytes) -> bytes:
        """Send the request `payload` to a test server, and return its result or raise its error."""
        assert self._link and self._transport
        self._server_request_count += 1
        session, self._last_activity_time = self._link.session, time.monotonic()
        request = PendingRequest(session, self._server_request_count, payload, self._baud)
        while not self._is_timed_out():
            self._transport.write(request.transmit(time.monotonic()))
            for frame in self._decoder.feed(self._read_transport()):
                if frame[:3] == (Side.AGENT, FrameKind.RESET, session):
                    self._link = None
                    raise RestartError(f"the firmware on {self.name} keeps restarting")
                if request.is_answered_by(frame):
                    return parse_reply(frame.payload)
        self._close_transport()
        raise BoardError(
            f"the firmware on {self.name} has not responded for {self._timeout:g} s: check its "
            "power, cable and stack size, or raise --timeout if one run takes that long"
        )

    def send(self, request: Message) -> None:
        """Queue `request` without waiting for its reply."""
        assert self._link
        self._pending_reply_count += 1
        self._link.send(request.encode())

    def receive(self) -> Message:
        """Return the reply to the oldest pending request, or raise the error that it reports.

        After an error, the replies to all later requests are discarded, so that the session and its
        models remain usable.
        """
        reply = self._wait_for_reply()
        while "error" in reply.fields and self._pending_reply_count:
            self._wait_for_reply()
        return reply.check_error()

    def close(self) -> None:
        """End the session and close the transport. In a re-entrant call, this is deferred."""
        self.lock.call_or_defer(self._end_session)

    def abandon_transport(self) -> None:
        """In a forked child, release the transport without affecting the parent's session."""
        transport, self._transport, self._link = self._transport, None, None
        if transport:
            transport.abandon_descriptors()

    def _end_session(self) -> None:
        if self._transport and self._link:
            self._transport.write(Frame(Side.DESKTOP, FrameKind.RESET, self._link.session).encode())
        self._is_closed = True
        self._close_transport()

    def _wait_for_reply(self) -> Message:
        """Exchange frames until a reply is complete, and return it."""
        assert self._link and self._transport
        self._last_activity_time = time.monotonic()
        self._transport.write(self._link.transmit(self._last_activity_time, poll=False))
        while not self._replies:
            for frame in self._decoder.feed(self._read_transport()):
                if (frame.side, frame.session) == (Side.AGENT, self._link.session):
                    self._handle_frame(self._link, frame)
            self._transport.write(self._link.transmit(time.monotonic(), poll=not self._replies))
            if self._is_timed_out():
                self._close_transport()
                raise BoardError(
                    f"the board on {self.name} has not responded for {self._timeout:g} s: "
                    "check its power and cable, and that `lite agent` still runs"
                )
        self._pending_reply_count -= 1
        return self._replies.popleft()

    def _handle_frame(self, link: Link, frame: Frame) -> None:
        self._last_activity_time = time.monotonic()
        if frame.kind == FrameKind.RESET and frame.payload:
            reason = escape_control_codes(frame.payload.decode(errors="replace"))
            raise BoardError(f"the agent aborted the session: {reason}")
        if frame.kind == FrameKind.RESET:
            raise RestartError(f"the agent on {self.name} keeps restarting: see its log")
        self._replies += self._parser.feed(link.receive(frame))
        if len(self._replies) > self._pending_reply_count:
            raise BoardError(
                f"the agent sent {len(self._replies)} replies "
                f"to {self._pending_reply_count} pending requests"
            )

    def _read_transport(self) -> bytes:
        assert self._transport
        start = time.monotonic()
        try:
            received = self._transport.read(POLL_SECONDS / 2)
        except TransportError:
            self._close_transport()
            raise
        # Time that this process spent suspended does not count toward the timeout.
        self._last_activity_time += max(time.monotonic() - start - POLL_SECONDS, 0)
        return received

    def _is_timed_out(self) -> bool:
        return time.monotonic() - self._last_activity_time > self._timeout

    def _close_transport(self) -> None:
        transport, self._transport, self._link = self._transport, None, None
        if transport:
            transport.close()

    def _start_session(self, is_recovery: bool) -> None:
        """Start a new session. If `is_recovery`, retry opening the port until the timeout."""
        self._link = None
        while True:
            with contextlib.ExitStack() as cleanup:
                cleanup.callback(self._close_transport)
                try:
                    self._transport = self._transport or open_transport(self.name, self._baud)
                    session = self._perform_handshake(self._transport)
                except TransportError as error:
                    if not is_recovery:
                        raise
                    if self._is_timed_out():
                        raise TransportError(
                            f"cannot reconnect to the board within {self._timeout:g} s: {error}"
                        ) from error
                else:
                    cleanup.pop_all()
                    break
            time.sleep(_RETRY_SECONDS)
        self._link = Link(Side.DESKTOP, session)
        self._parser = MessageParser()
        self._pending_reply_count = 0
        self._replies.clear()
        self.session_count += 1

    def _perform_handshake(self, transport: Transport) -> int:
        """Send HELLO over `transport` until a WELCOME arrives, and return the session ID."""
        hello, recent_bytes, last_hello_time = _make_hello_frame(), b"", 0.0
        while not self._is_timed_out():
            if time.monotonic() - last_hello_time >= _RETRY_SECONDS:
                transport.write(hello.encode())
                last_hello_time = time.monotonic()
            received = self._read_transport()
            recent_bytes = (recent_bytes + received)[-_DIAGNOSTIC_BYTES:]
            for frame in self._decoder.feed(received):
                if frame[:3] == (Side.AGENT, FrameKind.WELCOME, hello.session):
                    _check_version(frame.sequence_number)
                    self.firmware = parse_firmware_info(frame.payload) if frame.payload else None
                    return hello.session
                # The WELCOME may be queued behind data of the previous session.
                if frame[:2] == (Side.AGENT, FrameKind.DATA):
                    self._last_activity_time = time.monotonic()
        has_baud_rate = not (
            isinstance(transport, SubprocessTransport) or self.name.startswith("socket:")
        )
        baud = self._baud if has_baud_rate else None
        raise BoardError(
            diagnostics.describe_handshake_timeout(
                self.name, baud, recent_bytes, hello.session.to_bytes(4, "little")
            )
        )


_CONNECTIONS: weakref.WeakSet[Connection] = weakref.WeakSet()


def _abandon_transports() -> None:
    for connection in _CONNECTIONS:
        connection.abandon_transport()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_transports)


def _make_hello_frame() -> Frame:
    """Return a HELLO frame whose session ID and checksum are alphanumeric.

    A shell may be reading the port in place of an agent, and must receive no line end.
    """
    while True:
        session = int.from_bytes(bytes(secrets.choice(_LETTERS) for _ in range(4)), "little")
        hello = Frame(Side.DESKTOP, FrameKind.HELLO, session, VERSION)
        if hello.encode()[-5:-1].isalnum():
            return hello


def _check_version(agent_version: int) -> None:
    if agent_version != VERSION:
        outdated_side = "board" if agent_version < VERSION else "desktop"
        raise UnsupportedError(
            f"the agent uses protocol version {agent_version}, but this desktop uses {VERSION}: "
            f"upgrade edgelite on the {outdated_side}"
        )
