"""Two links connected by a serial line that is simulated in virtual time."""

import collections
import random

import pytest

from emulation.serial_link import BITS_PER_BYTE, FaultInjector
from lite_tools.board import BoardError
from lite_tools.wire.frames import Frame, FrameDecoder, FrameKind, Side
from lite_tools.wire.link import Link

TICK_SECONDS = 0.002


class Endpoint:
    """One side's link, which sends `contents`. `corrupt` is applied to the bytes it transmits."""

    def __init__(self, side, contents, corrupt):
        self.link, self.decoder, self.corrupt = Link(side, 1), FrameDecoder(), corrupt
        self.received, self.in_flight, self.busy_until = b"", collections.deque(), 0.0
        self.link.send(contents)

    def advance_time(self, peer, now, baud, latency):
        while self.in_flight and self.in_flight[0][0] <= now:
            for frame in self.decoder.feed(self.in_flight.popleft()[1]):
                self.received += self.link.receive(frame)
        sent = self.link.transmit(now, poll=not self.link.is_idle)
        for start in range(0, len(sent), 256):
            chunk = sent[start : start + 256]
            self.busy_until = max(self.busy_until, now) + len(chunk) * BITS_PER_BYTE / baud
            peer.in_flight.append((self.busy_until + latency, self.corrupt(chunk)))


def simulate_transfer(to_agent, to_desktop, baud=3_000_000, latency=0.016, corrupt=bytes):
    """Transfer `to_agent` and `to_desktop`, and return the seconds until both are acknowledged."""
    desktop = Endpoint(Side.DESKTOP, to_agent, corrupt)
    agent = Endpoint(Side.AGENT, to_desktop, corrupt)
    for tick in range(50_000):
        desktop.advance_time(agent, tick * TICK_SECONDS, baud, latency)
        agent.advance_time(desktop, tick * TICK_SECONDS, baud, latency)
        if desktop.link.is_idle and agent.link.is_idle:
            assert (agent.received, desktop.received) == (to_agent, to_desktop)
            return tick * TICK_SECONDS
    raise AssertionError("the transfer hangs")


@pytest.mark.parametrize("baud", [9600, 115_200, 3_000_000])
def test_link_saturates_bandwidth(baud):
    seconds = 3
    contents = random.Random(0).randbytes(seconds * baud // BITS_PER_BYTE)
    assert seconds / simulate_transfer(contents, b"", baud) >= 0.9


@pytest.mark.parametrize("seed", range(20))
def test_link_delivers_in_order_despite_corruption(seed):
    generator = random.Random(seed)
    to_agent, to_desktop = (
        generator.randbytes(generator.choice([1, 508, 509, 90_000])) for _ in range(2)
    )
    fault_injector = FaultInjector(generator.choice([1e-4, 4e-4]), seed)
    assert (
        simulate_transfer(
            to_agent,
            to_desktop + bytes(3000),
            latency=generator.uniform(0, 0.3),
            corrupt=fault_injector,
        )
        > 0
    )


def test_link_ignores_duplicate_frames():
    sender, receiver = Link(Side.DESKTOP, 1), Link(Side.AGENT, 1)
    sender.send(contents := random.Random(0).randbytes(2000))
    frames = FrameDecoder().feed(sender.transmit(0, poll=False))
    assert b"".join(map(receiver.receive, [*frames[1:], *frames, *frames])) == contents


def test_link_raises_when_xoff_is_dropped():
    with pytest.raises(BoardError, match="XON/XOFF"):
        simulate_transfer(b"\x13" * 100, b"", corrupt=lambda data: data.replace(b"\x13", b""))


def test_decoder_rejects_single_bit_errors():
    frame = Frame(Side.AGENT, FrameKind.DATA, 7, 9, b"\0\0some\0bytes")
    encoded = frame.encode()
    for bit in range(8 * len(encoded)):
        corrupted = bytearray(encoded)
        corrupted[bit // 8] ^= 1 << bit % 8
        assert FrameDecoder().feed(bytes(corrupted) + encoded) in ([frame], [frame, frame])


def test_decoder_skips_console_text():
    frame, decoder = Frame(Side.AGENT, FrameKind.POLL, 1), FrameDecoder()
    assert decoder.feed(b"login: " * 10_000) == []
    assert [x for byte in frame.encode() for x in decoder.feed(bytes([byte]))] == [frame]
