"""Calling the Windows API. Only the functions of this module need Windows, not its import."""

import ctypes
import functools
from typing import Any

_windows_ctypes: Any = ctypes  # Its type stubs omit these functions on other systems.
_POINTER_FUNCTIONS = ("CreateSemaphoreW", "CreateThread", "GetCurrentProcess", "VirtualAlloc")
_FUNCTIONS_WITH_ZERO_RESULT = ("GetNamedSecurityInfoW", "LocalFree", "WaitForSingleObject")


def call_function(library_name: str, name: str, *arguments: Any) -> int:
    """Call the function `name`, and raise `OSError` if its result means that it failed.

    An integer argument is passed with the width of a pointer.
    """
    function = _load_function(library_name, name)
    result = function(*(ctypes.c_void_p(x) if isinstance(x, int) else x for x in arguments))
    if bool(result) == (name in _FUNCTIONS_WITH_ZERO_RESULT):
        error_code = result if result and result > 0 else _windows_ctypes.get_last_error()
        reason = _windows_ctypes.FormatError(error_code).rstrip(".")
        raise _windows_ctypes.WinError(error_code, f"{name}: {reason}")
    return result


call_kernel32 = functools.partial(call_function, "kernel32")


def get_kernel32_address(name: str) -> int:
    """Return the address of the function `name` of kernel32."""
    return ctypes.cast(_load_function("kernel32", name), ctypes.c_void_p).value or 0


def read_affinity_mask() -> int:
    """Return this process's affinity mask, which is 0 if it spans several processor groups."""
    process_mask, system_mask = ctypes.c_size_t(), ctypes.c_size_t()
    pointers = map(ctypes.byref, (process_mask, system_mask))
    call_kernel32("GetProcessAffinityMask", call_kernel32("GetCurrentProcess"), *pointers)
    return process_mask.value


@functools.cache
def _load_function(library_name: str, name: str) -> Any:
    function = _windows_ctypes.WinDLL(library_name, use_last_error=True)[name]
    function.restype = ctypes.c_void_p if name in _POINTER_FUNCTIONS else ctypes.c_int
    return function
