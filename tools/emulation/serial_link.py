"""A simulated serial link between two pseudo-terminals, and an agent process to attach to it."""

import collections
import contextlib
import os
import random
import select
import subprocess
import sys
import threading
import time
import tty
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

BITS_PER_BYTE = 10
CONSOLE_TEXT = (
    b"[  812.204113] usb 1-1.3: new high-speed USB device number 7 using dwc2\r\n",
    b"[ 2290.017352] hwmon hwmon1: Undervoltage detected!\r\n",
    b"\r\nDebian GNU/Linux 12 bench ttyS0\r\n\r\nbench login: ",
)
_FIFO_BYTES = 4096


class FaultInjector:
    """Flips, drops or repeats a byte, or inserts console text, each with probability `rate`.

    `faults` counts the injected faults by kind.
    """

    def __init__(self, rate: float, seed: int) -> None:
        self.faults: collections.Counter[str] = collections.Counter()
        self._rate, self._random = rate, random.Random(seed)
        self._fault_offset = self._draw_fault_offset()

    def __call__(self, data: bytes) -> bytes:
        """Return `data`, the next chunk of a byte stream, with faults injected."""
        corrupted = b""
        while self._fault_offset < len(data):
            byte = data[self._fault_offset : self._fault_offset + 1]
            faults = {
                "flip": bytes([byte[0] ^ 1 << self._random.randrange(8)]),
                "drop": b"",
                "repeat": byte * 2,
                "text": byte + self._random.choice(CONSOLE_TEXT),
            }
            fault = self._random.choice(list(faults))
            self.faults[fault] += 1
            corrupted += data[: self._fault_offset] + faults[fault]
            data, self._fault_offset = data[self._fault_offset + 1 :], self._draw_fault_offset()
        self._fault_offset -= len(data)
        return corrupted + data

    def _draw_fault_offset(self) -> int:
        """Return the random number of intact bytes before the next fault of any of the 4 kinds."""
        return int(self._random.expovariate(4 * self._rate))


class SimulatedSerialLink:
    """Two connected serial ports: the symbolic links `desktop` and `board` in `directory`.

    Each direction is limited to `baud` and delayed by `latency` seconds. The functions `to_board`
    and `to_desktop` transform the bytes in transit.
    """

    def __init__(self, directory: Path, baud: float = float("inf"), latency: float = 0.0) -> None:
        self.desktop, self.board = directory / "desktop", directory / "board"
        self.to_board: Callable[[bytes], bytes] = bytes
        self.to_desktop: Callable[[bytes], bytes] = bytes
        self.bytes_to_board = 0
        self._seconds_per_byte, self._latency = BITS_PER_BYTE / baud, latency
        self.connect()

    def connect(self) -> None:
        """Create both ports and start forwarding bytes between them."""
        self._is_connected = True
        self._terminals = (desktop_fd, _), (board_fd, _) = os.openpty(), os.openpty()
        for port, (master, slave) in zip((self.desktop, self.board), self._terminals, strict=True):
            tty.setraw(slave)
            os.set_blocking(master, False)
            port.symlink_to(os.ttyname(slave))
        self._threads = [
            threading.Thread(target=self._forward_bytes, args=direction, daemon=True)
            for direction in ((desktop_fd, board_fd, True), (board_fd, desktop_fd, False))
        ]
        for thread in self._threads:
            thread.start()

    def disconnect(self) -> None:
        """Stop forwarding and remove both ports, as unplugging a USB adapter does."""
        if self._is_connected:
            self._is_connected = False
            for thread in self._threads:
                thread.join()
            self.desktop.unlink()
            self.board.unlink()
            for descriptor in (*self._terminals[0], *self._terminals[1]):
                os.close(descriptor)

    def _forward_bytes(self, source_fd: int, sink_fd: int, is_to_board: bool) -> None:
        """Copy bytes from `source_fd` to `sink_fd` at the line rate until disconnected.

        Each chunk is queued with its arrival time. Reading pauses while more than `_FIFO_BYTES`
        await transmission, which blocks the writer as a UART driver does.
        """
        in_flight: collections.deque[tuple[float, bytes]] = collections.deque()
        idle_time = 0.0
        while self._is_connected:
            now = time.monotonic()
            while in_flight and in_flight[0][0] <= now:
                arrival_time, data = in_flight.popleft()
                with contextlib.suppress(BlockingIOError):
                    data = data[os.write(sink_fd, data) :]
                if data:
                    in_flight.appendleft((arrival_time, data))
                    break
            has_capacity = idle_time - now <= _FIFO_BYTES * self._seconds_per_byte
            timeout = min(max(in_flight[0][0] - now, 0.0005), 0.005) if in_flight else 0.05
            if select.select([source_fd] if has_capacity else [], [], [], timeout)[0]:
                data = os.read(source_fd, 512)
                self.bytes_to_board += len(data) * is_to_board
                idle_time = max(idle_time, time.monotonic()) + len(data) * self._seconds_per_byte
                data = (self.to_board if is_to_board else self.to_desktop)(data)
                in_flight.append((idle_time + self._latency, data))


@contextlib.contextmanager
def run_agent(
    port: Path,
    *options: str,
    python: Sequence[str] = (sys.executable,),
    environment: Mapping[str, str] | None = None,
) -> Iterator[subprocess.Popen[bytes]]:
    """Start `lite agent` with `options` on `port`, and yield the process once it is serving.

    `python` is the interpreter's command. The agent's cache directory is `port` plus `.cache`.
    """
    argv = [*python, "-m", "lite_tools", "agent", "--port", str(port), "--cache", f"{port}.cache"]
    with subprocess.Popen([*argv, *options], stderr=subprocess.PIPE, env=environment) as agent:
        try:
            assert agent.stderr
            if not any(line.startswith(b"serving") for line in agent.stderr):
                raise RuntimeError(f"the agent exited before serving {port}: {argv}")
            yield agent
        finally:
            agent.kill()
