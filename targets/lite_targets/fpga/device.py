"""The interface that an accelerator implements. See `docs/guide/writing-a-device.md`."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from lite.errors import InputError, LiteError, MemoryLimitError
from lite.ir.extent import round_up

ALIGNMENT = 64
"""Every address, and the size of every allocation and transfer, is a multiple of this."""

COMMAND_FIELDS = {
    "inputs": ("<u4", "Address of the inputs: int8, `rows` by `depth`."),
    "weights": ("<u4", "Address of the weights: int8, `columns` by `depth`."),
    "sums": ("<u4", "Address of the result: int32, `rows` by `columns`."),
    "rows": ("<u2", "From 1 to `max_rows`."),
    "depth": ("<u2", "A multiple of `depth_step`, from that to `max_depth`."),
}
COMMAND = np.dtype([(name, dtype) for name, (dtype, _) in COMMAND_FIELDS.items()])
"""`sums = inputs @ weights.T`, exactly. Matrices are row-major and little-endian."""

_MAX_SIZE = 2**16 - 1


class DeviceError(LiteError):
    """A device reported a fault, or cannot be accessed."""


class DeviceTimeoutError(DeviceError, TimeoutError):
    """A device did not finish within the timeout."""


@dataclass(frozen=True)
class Capabilities:
    """The limits of a device. `columns` is the number of output channels per command."""

    name: str
    memory_bytes: int
    columns: int
    depth_step: int = 1
    max_depth: int = 4096
    max_rows: int = _MAX_SIZE
    ops: tuple[str, ...] = ("conv", "dense")
    is_simulation: bool = False

    def __post_init__(self) -> None:
        for name in ("columns", "depth_step", "max_depth", "max_rows"):
            if not 0 < (value := getattr(self, name)) <= _MAX_SIZE:
                raise InputError(
                    f"{name} of the device {self} must be in [1, {_MAX_SIZE}], got {value}"
                )
        if self.max_depth % self.depth_step:
            raise InputError(
                f"max_depth of the device {self} must be a multiple of depth_step "
                f"({self.depth_step}), got {self.max_depth}"
            )
        if not 0 < self.memory_bytes <= 2**32 or self.memory_bytes % ALIGNMENT:
            raise InputError(
                f"memory_bytes of the device {self} must be a multiple of {ALIGNMENT} "
                f"in (0, 4 GiB], got {self.memory_bytes:,}"
            )

    def __str__(self) -> str:
        return f"{self.name} (a simulation)" if self.is_simulation else self.name


class Device(Protocol):
    """An accelerator. Calls are serialized, and only `wait` or `reset` follows `submit`."""

    def capabilities(self) -> Capabilities: ...

    def allocate(self, size: int) -> int:
        """Return the address of `size` bytes of device memory, or raise `MemoryLimitError`."""

    def free(self, address: int) -> None: ...

    def write(self, address: int, data: bytes) -> None: ...

    def read(self, address: int, size: int) -> bytes: ...

    def submit(self, address: int, count: int) -> None:
        """Start the `count` commands that are in device memory at `address`."""

    def wait(self, timeout: float) -> None:
        """Wait up to `timeout` seconds for completion. Raises `DeviceError` or its subclass."""

    def reset(self) -> None:
        """Stop execution and clear any fault. Allocations and their contents are preserved."""


class Heap:
    """A first-fit allocator for a device whose addresses are `[0, size)`."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._ends: dict[int, int] = {}

    def allocate(self, size: int) -> int:
        allocated = sorted(self._ends.items())
        starts = [0, *(end for _, end in allocated)]
        stops = [*(start for start, _ in allocated), self._size]
        gaps = {start: stop - start for start, stop in zip(starts, stops, strict=True)}
        for start, gap in gaps.items():
            if size <= gap:
                self._ends[start] = start + align_size(size)
                return start
        raise MemoryLimitError(
            f"{size:,} bytes are required, but the largest free block has {max(gaps.values()):,} "
            f"({sum(gaps.values()):,} of {self._size:,} are free): close a model that uses it"
        )

    def free(self, address: int) -> None:
        del self._ends[address]


def align_size(size: int, step: int = ALIGNMENT) -> int:
    """Round `size` up to a multiple of `step`."""
    return round_up(size, step)
