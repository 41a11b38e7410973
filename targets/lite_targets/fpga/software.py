"""A register-level simulator of the reference core, used through the real driver."""

import numpy as np
from numpy.typing import DTypeLike

from lite.dtypes import UINT8, Array
from lite_targets.fpga.device import ALIGNMENT, COMMAND
from lite_targets.fpga.driver import MappedDevice
from lite_targets.fpga.registers import (
    COLUMNS,
    IDENTITY,
    MAX_DEPTH,
    SUM_WORDS,
    WORD_BYTES,
    Fault,
    Register,
)

MEMORY_LATENCY = 20
"""The modeled memory latency in cycles. After it, memory transfers one word per cycle."""

# A command incurs the latency three times: for its fetch, its operands and its last write.
_COMMAND_CYCLES = 3 * MEMORY_LATENCY + 26


class SoftwareDevice(MappedDevice):
    """The driver on a `SoftwareCore`. `cycles` estimates the hardware's cycle count."""

    def __init__(self, memory_bytes: int = 64 << 20) -> None:
        memory = np.zeros(memory_bytes, UINT8)
        super().__init__("software", SoftwareCore(memory), memory, is_simulation=True)


class SoftwareCore:
    """The simulated registers. Commands run synchronously, so `CONTROL` never reads as busy."""

    def __init__(self, memory: Array) -> None:
        self._memory = memory
        self._values: dict[int, int] = {**dict.fromkeys(Register, 0), Register.IDENTITY: IDENTITY}

    def __getitem__(self, index: int) -> int:
        return self._values[index]

    def __setitem__(self, index: int, value: int) -> None:
        if index != Register.CONTROL:
            self._values[index] = value
        elif value:
            self._values[Register.CYCLES] = 0
            self._values[Register.FAULT] = self._run_commands() or 0

    def _run_commands(self) -> Fault | None:
        for index in range(self[Register.COUNT]):
            start = self[Register.COMMANDS] + index * COMMAND.itemsize
            if start % COMMAND.itemsize:
                return Fault.COMMAND
            if start + COMMAND.itemsize > self[Register.SIZE]:
                return Fault.RANGE
            if fault := self._run_command(*self._get_matrix(start, (1,), COMMAND).item()):
                return fault
        return None

    def _run_command(
        self, inputs: int, weights: int, sums: int, rows: int, depth: int
    ) -> Fault | None:
        """Execute one command and add its cycles. Return its fault, or None."""
        is_unaligned = (inputs | weights | sums) % ALIGNMENT or depth % WORD_BYTES
        if is_unaligned or not rows or not 0 < depth <= MAX_DEPTH:
            return Fault.COMMAND
        ends = (inputs + rows * depth, weights + COLUMNS * depth, sums + rows * COLUMNS * 4)
        if max(ends) > self[Register.SIZE]:
            return Fault.RANGE
        # float64 represents these sums exactly, and unlike integer types it uses BLAS.
        left = self._get_matrix(inputs, (rows, depth), np.int8).astype(np.float64)
        right = self._get_matrix(weights, (COLUMNS, depth), np.int8).astype(np.float64)
        self._get_matrix(sums, (rows, COLUMNS), "<i4")[...] = left @ right.T
        word_count = depth // WORD_BYTES
        streaming_cycles = COLUMNS * word_count + rows * max(word_count, SUM_WORDS)
        self._values[Register.CYCLES] += _COMMAND_CYCLES + streaming_cycles
        return None

    def _get_matrix(self, address: int, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return np.ndarray(shape, dtype, self._memory, address)
