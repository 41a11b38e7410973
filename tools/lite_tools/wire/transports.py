"""Byte transports: a serial port, a subprocess's standard streams, or two file descriptors."""

import contextlib
import os
import queue
import shlex
import threading
from collections.abc import Sequence
from subprocess import PIPE, Popen, TimeoutExpired
from typing import Any, TypeAlias

from lite.errors import InputError, require_extra
from lite_tools.terminal import escape_control_codes
from lite_tools.wire import diagnostics
from lite_tools.wire.errors import TransportError

with require_extra("board", "communicating with a board"):
    import serial

Port: TypeAlias = str | os.PathLike[str] | Sequence[str]
COMMAND_PREFIX = "exec:"
READ_BYTES = 1 << 16
_SHUTDOWN_TIMEOUT_SECONDS = 0.3
# A command that has closed its streams is exiting, which a loaded machine can delay.
_EXIT_TIMEOUT_SECONDS = 10.0


class Transport:
    """A bidirectional byte stream. Two threads do the I/O, so a stalled device blocks no caller."""

    def __init__(self) -> None:
        self._received: queue.Queue[bytes] = queue.Queue(256)
        self._unsent: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._failure: Exception | None = None
        self._is_open = True
        self._reader = threading.Thread(target=self._run_read_loop, daemon=True)
        self._writer = threading.Thread(target=self._run_write_loop, daemon=True)
        self._reader.start()
        self._writer.start()

    def read(self, timeout: float) -> bytes:
        """Return the bytes received, waiting up to `timeout` seconds for data or `wake_reader`."""
        try:
            first_chunk = self._received.get(timeout=0 if self._failure else timeout)
        except queue.Empty:
            if self._failure:
                raise TransportError(self._describe_failure(self._failure)) from self._failure
            return b""
        return first_chunk + b"".join(self._received.get() for _ in range(self._received.qsize()))

    def write(self, data: bytes) -> None:
        """Queue `data` for the writer thread."""
        if data:
            self._unsent.put(data)

    def wake_reader(self) -> None:
        """Make a blocked `read` return."""
        with contextlib.suppress(queue.Full):
            self._received.put_nowait(b"")

    def close(self) -> None:
        """Wait briefly for queued writes, stop the threads and release the device."""
        self._unsent.put(b"")
        self._writer.join(_SHUTDOWN_TIMEOUT_SECONDS)
        self._is_open = False
        with contextlib.suppress(TransportError):
            self.read(0)  # The reader thread may be blocked on the full queue.
        self._release_device()

    def abandon_descriptors(self) -> None:
        """In a forked child: release the inherited descriptors without affecting the parent.

        They would keep the port locked after the parent closes it. They are redirected, not
        closed, because the objects that own them close them when they are finalized.
        """
        with open(os.devnull, "r+b", buffering=0) as null:  # noqa: PTH123
            for descriptor in self._get_descriptors():
                os.dup2(null.fileno(), descriptor, inheritable=False)

    def _get_descriptors(self) -> list[int]:
        raise NotImplementedError

    def _run_read_loop(self) -> None:
        try:
            while self._is_open:
                if data := self._read_device():
                    self._received.put(data)
        except Exception as error:  # pyserial propagates termios and socket errors unwrapped.
            self._record_failure(error)

    def _run_write_loop(self) -> None:
        try:
            while (data := self._unsent.get()) and self._is_open:
                self._write_device(data)
        except Exception as error:
            self._record_failure(error)

    def _record_failure(self, error: Exception) -> None:
        self._failure = error
        self.wake_reader()

    def _read_device(self) -> bytes:
        raise NotImplementedError

    def _write_device(self, data: bytes) -> None:
        raise NotImplementedError

    def _describe_failure(self, failure: Exception) -> str:
        """Return the error message for `failure`, which the reader or writer thread caught."""
        raise NotImplementedError

    def _release_device(self) -> None:
        raise NotImplementedError


class SerialTransport(Transport):
    """A serial port or pyserial URL `name`, opened exclusively at the rate `baud`."""

    def __init__(self, name: str, baud: int) -> None:
        # A socket does not report how many bytes are buffered, so it is read with a short timeout.
        self._name, self._is_url = name, "://" in name
        read_timeout = 0.005 if self._is_url else 0.1
        try:
            self._port = serial.serial_for_url(name, baud, timeout=read_timeout, exclusive=True)
        except Exception as error:  # Each of pyserial's URL handlers raises different exceptions.
            raise TransportError(diagnostics.describe_open_error(name, error)) from error
        super().__init__()

    def _get_descriptors(self) -> list[int]:
        with contextlib.suppress(OSError):  # Some of pyserial's URL handlers expose none.
            return [self._port.fileno()]
        return []

    def _read_device(self) -> bytes:
        return self._port.read(READ_BYTES if self._is_url else self._port.in_waiting or 1)

    def _write_device(self, data: bytes) -> None:
        self._port.write(data)

    def _describe_failure(self, failure: Exception) -> str:
        return f"{self._name} was disconnected ({failure}): check the cable and the board's power"

    def _release_device(self) -> None:
        with contextlib.suppress(OSError):
            if not self._is_url:
                self._port.cancel_read()
                self._port.cancel_write()
            self._reader.join(_SHUTDOWN_TIMEOUT_SECONDS)
            self._writer.join(_SHUTDOWN_TIMEOUT_SECONDS)
            self._port.close()


class PipeTransport(Transport):
    """A transport over two file descriptors, which the caller owns and closes."""

    def __init__(self, read_descriptor: int, write_descriptor: int) -> None:
        self._read_descriptor, self._write_descriptor = read_descriptor, write_descriptor
        super().__init__()

    def _get_descriptors(self) -> list[int]:
        return [self._read_descriptor, self._write_descriptor]

    def _read_device(self) -> bytes:
        if not (data := os.read(self._read_descriptor, READ_BYTES)):
            raise EOFError
        return data

    def _write_device(self, data: bytes) -> None:
        while data:
            data = data[os.write(self._write_descriptor, data) :]

    def _describe_failure(self, failure: Exception) -> str:
        return "the standard streams are closed"

    def _release_device(self) -> None:
        """Do nothing: the caller closes the descriptors."""


class SubprocessTransport(PipeTransport):
    """The standard streams of the command `argv`. `options` are passed to `subprocess.Popen`."""

    def __init__(self, argv: Sequence[str], **options: Any) -> None:
        self._name = shlex.join(argv)
        try:
            self._process = Popen(argv, 0, stdin=PIPE, stdout=PIPE, stderr=PIPE, **options)
        except OSError as error:
            raise TransportError(f"cannot start {argv[0]}: {error.strerror}") from error
        assert self._process.stdout and self._process.stdin
        self._stdout, self._stdin = self._process.stdout, self._process.stdin
        self._stderr_tail = b""
        self._stderr_reader = threading.Thread(target=self._collect_stderr, daemon=True)
        self._stderr_reader.start()
        super().__init__(self._stdout.fileno(), self._stdin.fileno())

    def stop(self, timeout: float = _SHUTDOWN_TIMEOUT_SECONDS) -> tuple[int, list[str]]:
        """Kill the process unless it exits within `timeout` seconds.

        Returns its exit status and the last lines of its standard error.
        """
        with contextlib.suppress(TimeoutExpired):
            self._process.wait(timeout)
        self._process.kill()
        status = self._process.wait()
        self._stderr_reader.join(timeout)
        lines = self._stderr_tail.decode(errors="replace").strip().splitlines()
        return status, [*map(escape_control_codes, lines[-5:])]

    def _collect_stderr(self) -> None:
        assert self._process.stderr
        with self._process.stderr as stream:
            while data := stream.read(READ_BYTES):
                self._stderr_tail = (self._stderr_tail + data)[-1000:]

    def _describe_failure(self, failure: Exception) -> str:
        status, stderr_lines = self.stop(_EXIT_TIMEOUT_SECONDS)
        return "\n  ".join([f"`{self._name}` ended with status {status}", *stderr_lines])

    def _release_device(self) -> None:
        if not self._writer.is_alive():
            self._stdin.close()
        self.stop()
        for thread, stream in ((self._writer, self._stdin), (self._reader, self._stdout)):
            thread.join(_SHUTDOWN_TIMEOUT_SECONDS)
            stream.close()


def get_port_name(port: Port) -> str:
    """Return `port` as a string. An argument list becomes `exec:COMMAND`."""
    if isinstance(port, str | os.PathLike):
        return os.fspath(port)
    return COMMAND_PREFIX + shlex.join(map(os.fspath, port))


def open_transport(name: str, baud: int) -> Transport:
    """Open the port `name`: a device or URL at the rate `baud`, or `exec:COMMAND`."""
    if baud <= 0:
        raise InputError(f"the baud rate must be positive, got {baud}")
    if not name.startswith(COMMAND_PREFIX):
        return SerialTransport(name, baud)
    try:
        argv = shlex.split(name.removeprefix(COMMAND_PREFIX))
    except ValueError as error:
        raise InputError(f"cannot parse the command in {name!r}: {error}") from None
    if not argv:
        raise InputError(
            f"the port {name!r} needs a command, "
            f"as in '{COMMAND_PREFIX}ssh HOST lite agent --stdio'"
        )
    return SubprocessTransport(argv)
