"""Access to the C library of Linux, for CPU detection, executable memory and threads."""

import ctypes
import functools
from typing import Any


@functools.cache
def load_libc() -> Any:
    """Return the C library that this process has already loaded."""
    return ctypes.CDLL(None, use_errno=True)


def get_function_address(name: str) -> int:
    """Return the address of the C library function `name`."""
    return ctypes.cast(getattr(load_libc(), name), ctypes.c_void_p).value or 0


def get_auxiliary_value(key: int) -> int:
    """Return the entry `key` of this process's ELF auxiliary vector, or 0 if it has none."""
    getauxval = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", load_libc()))
    return getauxval(key)
