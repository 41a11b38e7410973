"""The driver for the reference core, which uses memory-mapped registers and memory."""

from time import monotonic, sleep
from typing import Any, Protocol

import numpy as np

from lite.dtypes import Array
from lite_targets.fpga.device import (
    ALIGNMENT,
    Capabilities,
    DeviceError,
    DeviceTimeoutError,
    Heap,
)
from lite_targets.fpga.registers import (
    BASE_ALIGNMENT,
    COLUMNS,
    IDENTITY,
    MAX_DEPTH,
    WORD_BYTES,
    Fault,
    Register,
)

# The longest command takes 34 million cycles.
_STOP_TIMEOUT_SECONDS = 2.0


class Registers(Protocol):
    """32-bit words by index, such as a `memoryview` of the mapped page."""

    def __getitem__(self, index: int, /) -> int: ...

    def __setitem__(self, index: int, value: int, /) -> None: ...


class MappedDevice(Heap):
    """Drives a core that accesses `memory` at `bus_address`. `cycles` is the total of all runs."""

    def __init__(
        self,
        name: str,
        registers: Registers,
        memory: Any,
        bus_address: int = 0,
        *,
        is_simulation: bool = False,
    ) -> None:
        size = len(memory) // ALIGNMENT * ALIGNMENT
        super().__init__(size)
        if (identity := registers[Register.IDENTITY]) != IDENTITY:
            raise DeviceError(
                f"{name} is not the reference core: "
                f"IDENTITY must be 0x{IDENTITY:08X}, got 0x{identity:08X}"
            )
        if bus_address % BASE_ALIGNMENT or bus_address + size > 2**32:
            raise DeviceError(
                f"the memory of {name}, at 0x{bus_address:X}, must start at a multiple of "
                f"{BASE_ALIGNMENT} and lie below 4 GiB"
            )
        self._capabilities = Capabilities(
            name, size, COLUMNS, WORD_BYTES, MAX_DEPTH, is_simulation=is_simulation
        )
        self._registers, self._bus_address = registers, bus_address
        self._words = np.frombuffer(memory, np.uint64, size // WORD_BYTES)
        self.cycles = 0
        self.reset()

    def capabilities(self) -> Capabilities:
        return self._capabilities

    def write(self, address: int, data: bytes) -> None:
        _copy_words(self._get_words(address, len(data)), np.frombuffer(data, np.uint64))

    def read(self, address: int, size: int) -> bytes:
        source = self._get_words(address, size)
        words = np.empty_like(source)
        _copy_words(words, source)
        return words.tobytes()

    def submit(self, address: int, count: int) -> None:
        self._registers[Register.COMMANDS] = address
        self._registers[Register.COUNT] = count
        self._registers[Register.CONTROL] = 1

    def wait(self, timeout: float) -> None:
        self._wait_until_idle(timeout, "finish")
        if self._registers[Register.SIZE] != self._size:
            raise DeviceError("the core's SIZE register changed: it was reset or reconfigured")
        self.cycles += self._registers[Register.CYCLES]
        if code := self._registers[Register.FAULT]:
            descriptions = {fault.value: fault.description for fault in Fault}
            raise DeviceError(descriptions.get(code, f"the core reports the unknown fault {code}"))

    def reset(self) -> None:
        self._registers[Register.CONTROL] = 0
        self._wait_until_idle(_STOP_TIMEOUT_SECONDS, "stop")
        self._registers[Register.BASE] = self._bus_address
        self._registers[Register.SIZE] = self._size

    def _wait_until_idle(self, timeout: float, action: str) -> None:
        """Poll for up to `timeout` seconds. `action` is the verb in the error message."""
        deadline = monotonic() + timeout
        while True:
            # Reading the clock first avoids a false timeout if the process is suspended.
            has_expired = monotonic() > deadline
            if not self._registers[Register.CONTROL]:
                return
            if has_expired:
                raise DeviceTimeoutError(f"the core did not {action} within {timeout:g} s")
            sleep(0)

    def _get_words(self, address: int, size: int) -> Array:
        """Return a view of `size` bytes at `address`, after checking alignment and bounds."""
        if address % ALIGNMENT or size % ALIGNMENT or not 0 <= address <= self._size - size:
            raise DeviceError(f"{size:,} bytes at 0x{address:X} are unaligned or out of range")
        return self._words[address // WORD_BYTES : (address + size) // WORD_BYTES]


def _copy_words(destination: Array, source: Array) -> None:
    """Copy with a stride: the unaligned accesses of `memcpy` fault in uncached ARM memory."""
    destination[0::2], destination[1::2] = source[0::2], source[1::2]
