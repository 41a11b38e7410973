"""The reference core's exported Verilog, simulated by Verilator and used through the driver."""

import ctypes
import mmap
import subprocess
import weakref
from pathlib import Path

from lite_targets.fpga.__main__ import main
from lite_targets.fpga.core import MODULE
from lite_targets.fpga.driver import MappedDevice
from lite_targets.fpga.software import MEMORY_LATENCY
from support.harness.requirements import require_program

BUS_ADDRESS = 0x3000_0000


class MemoryConditions(ctypes.Structure):
    """The simulated memory's behavior, and the number of AXI violations that it has detected."""

    _names = ("latency", "stall_percent", "fails_reads", "fails_writes", "is_hung", "violations")
    _fields_ = tuple((name, ctypes.c_uint32) for name in _names)


def build_library(directory):
    """Compile the core and its testbench in `directory`, and load the shared library."""
    verilator, *_ = map(require_program, ("verilator", "g++", "make"))
    assert main(["verilog", "-o", str(directory / "core.v")]) == 0
    options = f"--cc --exe --build -Wno-fatal -Wno-lint --top-module {MODULE} -o core.so"
    flags = ["-CFLAGS", "-fPIC", "-LDFLAGS", "-shared", "-MAKEFLAGS", "OPT_FAST=-O1 OPT_GLOBAL=-O0"]
    harness = Path(__file__).with_name("core_harness.cpp")
    subprocess.run(
        [verilator, *options.split(), *flags, "core.v", harness], cwd=directory, check=True
    )
    library = ctypes.CDLL(str(directory / "obj_dir" / "core.so"))
    library.open_testbench.restype, library.read_register.restype = ctypes.c_void_p, ctypes.c_uint32
    return library


class VerilatedCore:
    """The registers of one simulated core, with a driver for them in `device`."""

    def __init__(self, library, memory_bytes=1 << 20):
        self.conditions = MemoryConditions(MEMORY_LATENCY)
        self._library, self.memory = library, mmap.mmap(-1, memory_bytes)
        start = (ctypes.c_uint8 * memory_bytes).from_buffer(self.memory)
        handle = library.open_testbench(
            start, memory_bytes, BUS_ADDRESS, ctypes.byref(self.conditions)
        )
        self._handle = ctypes.c_void_p(handle)
        weakref.finalize(self, library.close_testbench, self._handle)
        self.device = MappedDevice("Verilator", self, self.memory, BUS_ADDRESS, is_simulation=True)

    def __getitem__(self, index):
        return self._library.read_register(self._handle, 4 * index)

    def __setitem__(self, index, value):
        self._library.write_register(self._handle, 4 * index, value)
