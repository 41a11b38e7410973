"""The core's two AXI ports: registers on AXI4-Lite, and memory on AXI4."""

# Amaranth declares ports by annotations that are not types.
# mypy: disable-error-code="valid-type"

from amaranth import Module, Mux, Signal
from amaranth.lib.fifo import SyncFIFOBuffered
from amaranth.lib.wiring import Component, Flow, In, Member, Out, Signature

from lite_targets.fpga.registers import COLUMNS, SUM_WORDS, WORD_BYTES

WORD_BITS = 8 * WORD_BYTES
_WORD_SHIFT = WORD_BYTES.bit_length() - 1
# The limit of AXI3, as on a Zynq-7000. Aligned bursts of this length cross no 4 KiB boundary.
_MAX_BURST_LENGTH = 16
_READ_FIFO_DEPTH = 256
_INCREMENTING = 1
_OKAY = 0


def _make_channel(prefix: str, flow: Flow, **widths: int) -> dict[str, Member]:
    """Return the signals of the channel `prefix`, with directions as seen by the manager."""
    forward, backward = (Out, In) if flow is Out else (In, Out)
    payload = {prefix + name: forward(width) for name, width in widths.items()}
    return {**payload, f"{prefix}valid": forward(1), f"{prefix}ready": backward(1)}


LITE_BUS = Signature(
    _make_channel("aw", Out, addr=5)
    | _make_channel("w", Out, data=32, strb=4)
    | _make_channel("b", In, resp=2)
    | _make_channel("ar", Out, addr=5)
    | _make_channel("r", In, data=32, resp=2)
)
_ADDRESS = {"addr": 32, "len": 8, "size": 3, "burst": 2}
READ_BUS = Signature(
    _make_channel("ar", Out, **_ADDRESS) | _make_channel("r", In, data=WORD_BITS, resp=2, last=1)
)
WRITE_BUS = Signature(
    _make_channel("aw", Out, **_ADDRESS)
    | _make_channel("w", Out, data=WORD_BITS, strb=WORD_BYTES, last=1)
    | _make_channel("b", In, resp=2)
)


class RegisterPort(Component):
    """An AXI4-Lite subordinate for whole 32-bit registers. Reads return words of `values`."""

    bus: In(LITE_BUS)
    values: In(8 * 32)
    is_written: Out(1)
    index: Out(3)
    data: Out(32)

    def elaborate(self, platform: object) -> Module:
        m, bus = Module(), self.bus
        accept = Signal()
        m.d.comb += [bus.awready.eq(accept), bus.wready.eq(accept), bus.arready.eq(~bus.rvalid)]
        m.d.comb += [self.is_written.eq(accept), bus.bresp.eq(_OKAY), bus.rresp.eq(_OKAY)]
        m.d.sync += [
            accept.eq(bus.awvalid & bus.wvalid & ~bus.bvalid & ~accept),
            self.index.eq(bus.awaddr[2:]),
            self.data.eq(bus.wdata),
            bus.bvalid.eq(accept | (bus.bvalid & ~bus.bready)),
            bus.rvalid.eq(Mux(bus.rvalid, ~bus.rready, bus.arvalid)),
        ]
        with m.If(bus.arready):
            m.d.sync += bus.rdata.eq(self.values.word_select(bus.araddr[2:], 32))
        return m


class Reader(Component):
    """Streams `word_count` words from `address`, reserving FIFO space for each burst first.

    It therefore never stalls the read channel, which could deadlock a single-port memory.
    """

    bus: Out(READ_BUS)
    start: In(1)
    address: In(32)
    word_count: In(26)
    is_idle: Out(1)
    data: Out(WORD_BITS)
    has_data: Out(1)
    pop: In(1)
    failed: Out(1)

    def elaborate(self, platform: object) -> Module:
        m, bus = Module(), self.bus
        m.submodules.fifo = fifo = SyncFIFOBuffered(width=WORD_BITS, depth=_READ_FIFO_DEPTH)
        position, remaining = Signal(32 - _WORD_SHIFT), Signal.like(self.word_count)
        length, reserved = Signal(range(_MAX_BURST_LENGTH + 1)), Signal(range(_READ_FIFO_DEPTH + 1))
        to_boundary = _MAX_BURST_LENGTH - (position & (_MAX_BURST_LENGTH - 1))
        with m.FSM():
            with m.State("idle"):
                m.d.comb += self.is_idle.eq(1)
                m.d.sync += [position.eq(self.address[_WORD_SHIFT:]), remaining.eq(self.word_count)]
                with m.If(self.start):
                    m.next = "size burst"
            with m.State("size burst"):
                m.d.sync += length.eq(Mux(remaining < to_boundary, remaining, to_boundary))
                with m.If(remaining == 0):
                    m.next = "idle"
                with m.Elif(reserved <= _READ_FIFO_DEPTH - _MAX_BURST_LENGTH):
                    m.next = "request"
            with m.State("request"):
                m.d.comb += bus.arvalid.eq(1)
                with m.If(bus.arready):
                    m.d.sync += [position.eq(position + length), remaining.eq(remaining - length)]
                    m.next = "size burst"
        requested = Mux(bus.arvalid & bus.arready, length, 0)
        m.d.sync += reserved.eq(reserved + requested - self.pop)
        m.d.sync += self.failed.eq(bus.rvalid & bus.rresp[1])
        m.d.comb += [
            bus.araddr.eq(position << _WORD_SHIFT),
            bus.arlen.eq(length - 1),
            bus.arsize.eq(_WORD_SHIFT),
            bus.arburst.eq(_INCREMENTING),
            bus.rready.eq(1),
            fifo.w_data.eq(bus.rdata),
            fifo.w_en.eq(bus.rvalid),
            fifo.r_en.eq(self.pop),
            self.data.eq(fifo.r_data),
            self.has_data.eq(fifo.r_rdy),
        ]
        return m


class Writer(Component):
    """Writes `rows` rows of sums from `address` on, with one burst per row.

    `reserve` claims a FIFO entry while `has_capacity`, and `push` later delivers the row.
    """

    bus: Out(WRITE_BUS)
    start: In(1)
    address: In(32)
    rows: In(16)
    is_idle: Out(1)
    has_capacity: Out(1)
    reserve: In(1)
    push: In(1)
    sums: In(32 * COLUMNS)
    failed: Out(1)

    def elaborate(self, platform: object) -> Module:
        m, bus = Module(), self.bus
        m.submodules.fifo = fifo = SyncFIFOBuffered(width=len(self.sums), depth=16)
        reserved, beat = Signal(range(fifo.depth + 1)), Signal(range(SUM_WORDS))
        pending_addresses, pending_responses = Signal.like(self.rows), Signal.like(self.rows)
        is_address_accepted = bus.awvalid & bus.awready
        m.d.sync += [
            reserved.eq(reserved + self.reserve - fifo.r_en),
            self.has_capacity.eq(reserved < fifo.depth - 2),
            pending_addresses.eq(pending_addresses + self.push - is_address_accepted),
            pending_responses.eq(pending_responses - bus.bvalid),
            self.failed.eq(bus.bvalid & bus.bresp[1]),
        ]
        with m.If(is_address_accepted):
            m.d.sync += bus.awaddr.eq(bus.awaddr + SUM_WORDS * WORD_BYTES)
        with m.If(bus.wvalid & bus.wready):
            m.d.sync += beat.eq(beat + 1)
        with m.If(self.start):
            m.d.sync += [bus.awaddr.eq(self.address), pending_responses.eq(self.rows)]
        m.d.comb += [
            fifo.w_data.eq(self.sums),
            fifo.w_en.eq(self.push),
            fifo.r_en.eq(bus.wvalid & bus.wready & bus.wlast),
            bus.awvalid.eq(pending_addresses != 0),
            bus.awlen.eq(SUM_WORDS - 1),
            bus.awsize.eq(_WORD_SHIFT),
            bus.awburst.eq(_INCREMENTING),
            bus.wvalid.eq(fifo.r_rdy),
            bus.wdata.eq(fifo.r_data.word_select(beat, WORD_BITS)),
            bus.wstrb.eq(-1),
            bus.wlast.eq(beat == SUM_WORDS - 1),
            bus.bready.eq(1),
            self.is_idle.eq(pending_responses == 0),
        ]
        return m
