"""The agent and `lite board` in one thread, with an in-memory transport and a fake clock."""

import argparse
import contextlib
import functools
import io
import itertools
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

from lite import LiteError
from lite.ops.elementwise import Negate
from lite.ops.reduction import Softmax
from lite_tools import timing
from lite_tools.agent import sensors, server, service
from lite_tools.agent.store import Store
from lite_tools.agent.worker import Worker
from lite_tools.board import connection, remote
from lite_tools.commands import board
from lite_tools.wire.errors import TransportError
from lite_tools.wire.frames import VERSION, Frame, FrameKind, Side
from lite_tools.wire.messages import Message, MessageParser
from lite_tools.wire.transports import Transport
from support.harness.boards import make_chain_model, make_running_total_model

COMMANDS = [
    "info",
    "run {}/total.lite {}/x.npy --target numpy",
    "run {}/plain.lite {}/x.npy --target numpy --json",
    "bench {}/plain.lite --target numpy --input-shape 4",
    "verify {}/plain.lite --target numpy --reference {}/other.lite",
]
SESSION_ID = 7


class MemoryTransport(Transport):
    """A transport whose reads return `traffic`, one frame or inter-frame gap at a time."""

    def __init__(self, traffic: bytes = b"") -> None:
        self.pending_chunks: list[bytes] = re.findall(rb"\0*[^\0]+\0?", traffic)
        self.written = b""
        self.on_write: Callable[[bytes], object] = len

    def read(self, timeout: float) -> bytes:
        if not self.pending_chunks:
            raise TransportError("no replayed traffic is left to read")
        return self.pending_chunks.pop(0)

    def write(self, data: bytes) -> None:
        if data:
            self.written += data
            self.on_write(data)

    def close(self) -> None:
        """Do nothing, so that a reconnection continues with the remaining traffic."""


class InlineWorker:
    """A stub for the transport to a worker process, which handles requests in this process."""

    def __init__(self) -> None:
        self._worker = Worker()

    def write(self, data: bytes) -> None:
        (request,) = MessageParser().feed(data)
        self._reply = self._worker.handle_request(request)

    def read(self, timeout: float) -> bytes:
        return self._reply.encode()

    def close(self) -> None:
        del self._worker


class InlineService(service.Service):
    """A service that handles each request synchronously, with an `InlineWorker`."""

    def __init__(self, settings: service.Settings, wake: Callable[[], None]) -> None:
        super().__init__(settings, wake)
        self.requests: Any = SimpleNamespace(put=self._handle_immediately)

    def _serve(self) -> None:
        """Return at once, since no request is ever queued for the service thread."""

    def _handle_immediately(self, request: Message) -> None:
        if not self._has_ended:
            self.replies.put(self.handle_request(request))

    def _start_worker(self) -> Any:
        return InlineWorker()


def record_traffic(command_line: str) -> tuple[bytes, bytes]:
    """Run `command_line` against an agent, and return the bytes that agent and desktop receive."""
    desktop_transport, agent_transport = MemoryTransport(), MemoryTransport()
    with _open_agent(agent_transport) as (agent, _):
        desktop_transport.on_write, agent_transport.on_write = (
            agent._process_bytes,
            desktop_transport.pending_chunks.append,
        )
        _run_command(command_line, desktop_transport)
    return desktop_transport.written, agent_transport.written


def replay_to_agent(traffic: bytes) -> str:
    """Replay `traffic` to an agent, and return whether it was `accepted` or `rejected`."""
    with (
        _open_agent(MemoryTransport(traffic)) as (agent, errors),
        contextlib.suppress(TransportError),
    ):
        agent.serve()
    return "rejected" if errors else "accepted"


def replay_to_desktop(command_line: str, traffic: bytes) -> str:
    """Run `command_line` with `traffic` as the agent's bytes, and assert printable output."""
    output = io.StringIO()
    try:
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
            _run_command(command_line, MemoryTransport(traffic))
    except LiteError as error:
        output.write(str(error))
        raise
    finally:
        assert output.getvalue().replace("\n", "").isprintable(), ascii(output.getvalue())
    return "accepted"


@contextlib.contextmanager
def _open_agent(transport: Transport) -> Iterator[tuple[server.Agent, list[Exception]]]:
    """Yield an agent on `transport`, and the list of errors that it replies with.

    The real agent turns any exception into a reply. Here, unexpected ones propagate as findings.
    """
    errors: list[Exception] = []
    original_from_error = Message.from_error

    def make_error_reply(error: Exception) -> Message:
        if not isinstance(error, LiteError | MemoryError):
            raise error
        errors.append(error)
        return original_from_error(error)

    # This clock doubles on each call, so that a benchmark of any duration ends quickly.
    accelerating_clock = SimpleNamespace(
        perf_counter=(2.0**n for n in itertools.count(-9)).__next__
    )
    with (
        tempfile.TemporaryDirectory() as directory,
        mock.patch.multiple(server, Service=InlineService, time=_make_fake_clock()),
        mock.patch.object(timing, "time", accelerating_clock),
        mock.patch.object(sensors, "read_memory_bytes", lambda *_: 1 << 20),
        mock.patch.object(sensors, "_read_max_integer", lambda _: 50_000),
        mock.patch.object(Message, "from_error", make_error_reply),
    ):
        yield server.Agent(transport, service.Settings(Store(Path(directory), 1 << 20))), errors


def _run_command(command_line: str, transport: Transport) -> None:
    """Run `lite board` with `command_line` on `transport`, with deterministic IDs and time."""
    stubs: dict[str, Any] = {
        "open_transport": lambda *_: transport,
        "time": _make_fake_clock(),
        "_make_hello_frame": lambda: Frame(Side.DESKTOP, FrameKind.HELLO, SESSION_ID, VERSION),
    }
    with (
        mock.patch.multiple(connection, **stubs),
        mock.patch.object(remote, "_MODEL_IDS", itertools.count()),
    ):
        board.run(_parse_arguments(command_line))


def _make_fake_clock() -> SimpleNamespace:
    """Return a stub for `time` that advances 10 ms on each query and never sleeps."""
    return SimpleNamespace(monotonic=itertools.count(1, 0.01).__next__, sleep=int)


@functools.cache
def _parse_arguments(command_line: str) -> argparse.Namespace:
    board.add_arguments(parser := argparse.ArgumentParser())
    argv = [argument.format(_write_input_files().name) for argument in command_line.split()]
    return parser.parse_args([*argv, "--port", "list", "--timeout", "0.5"])


@functools.cache
def _write_input_files() -> tempfile.TemporaryDirectory[str]:
    """Return a temporary directory with the models and the input that `COMMANDS` name."""
    directory = tempfile.TemporaryDirectory()
    models = {
        "total": make_running_total_model(),
        "plain": make_chain_model(Negate(), Softmax()),
        "other": make_chain_model(Softmax(), Softmax()),
    }
    for name, contents in models.items():
        Path(directory.name, f"{name}.lite").write_bytes(contents)
    np.save(Path(directory.name, "x.npy"), np.arange(4, dtype=np.float32))
    return directory
