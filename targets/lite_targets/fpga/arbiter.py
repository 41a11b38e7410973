"""Serializing access to a device, and resetting it after a failure."""

import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from lite.errors import LiteError
from lite.system.forking import check_owner_process
from lite.system.locks import CallLock
from lite_targets.fpga.device import Device, DeviceError


class DeviceArbiter:
    """The lock and the error state that all predictors on a device share.

    It has no reference to the device, so that the device can be garbage-collected.
    """

    def __init__(self, is_simulation: bool) -> None:
        self._is_simulation = is_simulation
        self._lock = CallLock("the FPGA device")
        self._owner_pid = os.getpid()
        self._needs_reset = False
        self._pending_frees: list[int] = []

    @contextmanager
    def acquire_device(self, device: Device) -> Iterator[None]:
        """Lock `device` for this thread, and reset it first if the previous access failed."""
        if not self._is_simulation:  # Both processes would use the same device memory.
            check_owner_process(self._owner_pid, "the FPGA device")
        with self._lock.hold():
            try:
                if self._needs_reset:
                    device.reset()
                self._needs_reset = True
                while self._pending_frees:
                    device.free(self._pending_frees.pop())
                yield
                self._needs_reset = False
            except (LiteError, OSError) as error:
                error_type = type(error) if isinstance(error, LiteError) else DeviceError
                raise error_type(f"the device {device.capabilities()}: {error}") from error

    def free_on_collection(self, owner: object, address: int) -> None:
        """Free `address` at the first `acquire_device` after `owner` is garbage-collected.

        The finalizer cannot free it directly, since it may run while the device is in use.
        """
        weakref.finalize(owner, self._pending_frees.append, address)


_ARBITERS: dict[int, DeviceArbiter] = {}


def get_arbiter(device: Device) -> DeviceArbiter:
    """Return the arbiter of `device`, creating it on first use."""
    arbiter = DeviceArbiter(device.capabilities().is_simulation)
    if _ARBITERS.setdefault(id(device), arbiter) is arbiter:
        weakref.finalize(device, _ARBITERS.pop, id(device))
    return _ARBITERS[id(device)]
