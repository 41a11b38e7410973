"""The reference core, in Amaranth. Only this package needs the `fpga` extra."""

from amaranth import ClockDomain, Module, Signal
from amaranth.back.verilog import convert

from lite_targets.fpga.core.sequencer import Core

MODULE = "edgelite_core"


def generate_verilog() -> str:
    """Return the core as one Verilog module, with the port names from which tools infer AXI."""
    m = Module()
    m.submodules.core = core = Core()
    m.domains.sync = domain = ClockDomain()
    reset = Signal()
    m.d.comb += domain.rst.eq(~reset)
    ports = [("aclk", domain.clk, None), ("aresetn", reset, None)]
    for role, bus in [("s", core.port.bus), ("m", core.reader.bus), ("m", core.writer.bus)]:
        ports += [
            (f"{role}_axi_{name}", getattr(bus, name), None) for name in bus.signature.members
        ]
    return convert(m, name=MODULE, ports=ports, emit_src=False)
