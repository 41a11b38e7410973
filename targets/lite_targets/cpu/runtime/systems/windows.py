"""Windows on x86-64, through kernel32 and the CPUID instruction."""

import ctypes
import functools
import struct
import weakref
from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from lite.dtypes import UINT8, Array
from lite.system.memory import get_address
from lite.system.windows_api import call_kernel32, get_kernel32_address
from lite_targets.cpu.architectures.base import CpuidBit
from lite_targets.cpu.architectures.x86_64 import CPUID_CODE, OSXSAVE_BIT, X86_64, XGETBV_CODE
from lite_targets.cpu.runtime.frame import PoolSlot
from lite_targets.cpu.runtime.systems import win64_thunks
from lite_targets.cpu.runtime.systems.base import OperatingSystem, Processor

_MEM_COMMIT_AND_RESERVE, _MEM_RELEASE = 0x3000, 0x8000
_PAGE_READWRITE, _PAGE_EXECUTE_READ = 0x04, 0x20
_INFINITE, _MAX_SEMAPHORE_COUNT = 0xFFFFFFFF, 0x7FFFFFFF
_FIRST_EXTENDED_LEAF, _BRAND_LEAVES = 0x80000000, range(0x80000002, 0x80000005)
_RELATION_CACHE, _INSTRUCTION_CACHE = 2, 1
# Of SYSTEM_LOGICAL_PROCESSOR_INFORMATION: processor mask, relationship, cache level, size and type.
_PROCESSOR_INFORMATION = struct.Struct("<QI4xB3xII4x")
_MAX_PROCESSOR_RECORD_COUNT = 1024


class _Thunks(NamedTuple):
    """The addresses of the functions that all programs share."""

    call_system_v: int
    start_system_v: int
    sem_wait: int
    sem_post: int
    sched_yield: int
    cpuid: int
    xgetbv: int


class _CodePages:
    """A read-only, executable copy of `code` at `address`, which `release` unmaps."""

    def __init__(self, code: Array) -> None:
        size, old_protection = code.size, ctypes.c_uint32()
        address = call_kernel32("VirtualAlloc", 0, size, _MEM_COMMIT_AND_RESERVE, _PAGE_READWRITE)
        self.address = address
        self.release = weakref.finalize(
            self, call_kernel32, "VirtualFree", address, 0, _MEM_RELEASE
        )
        self.release.atexit = False  # A daemon thread may still be running the code.
        ctypes.memmove(address, get_address(code), size)
        protection_pointer = ctypes.byref(old_protection)
        call_kernel32("VirtualProtect", address, size, _PAGE_EXECUTE_READ, protection_pointer)
        call_kernel32("FlushInstructionCache", call_kernel32("GetCurrentProcess"), address, size)


class Windows(OperatingSystem):
    """The semaphore slot of a thread contains a handle."""

    def detect_processor(self) -> Processor:
        xgetbv = ctypes.CFUNCTYPE(ctypes.c_uint32)(self._thunks.xgetbv)
        saved_state = xgetbv() if self._has_cpuid_bit(OSXSAVE_BIT) else 0
        features = {
            name
            for name, cpuid_bit in X86_64.cpuid_bits.items()
            if self._has_cpuid_bit(cpuid_bit) and not cpuid_bit.state_mask & ~saved_state
        }
        brand = b"".join(struct.pack("<4I", *self._read_cpuid(leaf)) for leaf in _BRAND_LEAVES)
        return Processor(X86_64.name, features, brand.strip(b"\0 ").decode(errors="replace"))

    def read_cache_sizes(self) -> dict[int, int]:
        size = ctypes.c_uint32(_MAX_PROCESSOR_RECORD_COUNT * _PROCESSOR_INFORMATION.size)
        records = ctypes.create_string_buffer(size.value)
        try:
            call_kernel32("GetLogicalProcessorInformation", records, ctypes.byref(size))
        except OSError:
            return {}
        return {
            level: byte_count
            for mask, relation, level, byte_count, cache_type in _PROCESSOR_INFORMATION.iter_unpack(
                records.raw[: size.value]
            )
            if mask & 1 and relation == _RELATION_CACHE and cache_type != _INSTRUCTION_CACHE
        }

    def map_code(self, code: Array) -> tuple[object, int]:
        pages = _CodePages(code)
        return pages, pages.address

    def bind_function(self, address: int, *argument_types: Any) -> Callable[..., None]:
        declared_types = (ctypes.c_void_p, *argument_types) if argument_types else ()
        thunk = ctypes.CFUNCTYPE(None, *declared_types)(self._thunks.call_system_v)
        return functools.partial(thunk, ctypes.c_void_p(address))

    def get_pool_functions(self) -> Mapping[int, int]:
        return {
            PoolSlot.SEM_WAIT: self._thunks.sem_wait,
            PoolSlot.SEM_POST: self._thunks.sem_post,
            PoolSlot.SCHED_YIELD: self._thunks.sched_yield,
        }

    def start_worker(self, routine: int, argument: int, semaphore: int) -> object:
        semaphore_handle = call_kernel32("CreateSemaphoreW", 0, 0, _MAX_SEMAPHORE_COUNT, 0)
        ctypes.c_void_p.from_address(semaphore).value = semaphore_handle
        pair = (ctypes.c_void_p * 2)(routine, argument)
        try:
            thread = call_kernel32("CreateThread", 0, 0, self._thunks.start_system_v, pair, 0, 0)
        except OSError:
            call_kernel32("CloseHandle", semaphore_handle)
            raise
        return thread, pair  # The thread reads `pair` after this returns.

    def stop_worker(self, handle: Any, semaphore: int) -> None:
        (thread, _), semaphore_handle = handle, ctypes.c_void_p.from_address(semaphore)
        call_kernel32("ReleaseSemaphore", semaphore_handle, 1, 0)
        call_kernel32("WaitForSingleObject", thread, _INFINITE)
        call_kernel32("CloseHandle", thread)
        # A run on another thread may still post the semaphore, and handles are reused.
        closing_handle, semaphore_handle.value = semaphore_handle.value, None
        call_kernel32("CloseHandle", closing_handle)

    @functools.cached_property
    def _thunks(self) -> _Thunks:
        def encode_call(name: str, value: int | None = None) -> bytes:
            return win64_thunks.encode_windows_call(get_kernel32_address(name), value)

        functions = [
            win64_thunks.CALL_SYSTEM_V,
            win64_thunks.START_SYSTEM_V,
            encode_call("WaitForSingleObject", _INFINITE),
            encode_call("ReleaseSemaphore", 1),
            encode_call("SwitchToThread"),
            CPUID_CODE,
            XGETBV_CODE,  # It is valid in both calling conventions.
        ]
        pages = _CodePages(np.frombuffer(b"".join(functions), UINT8))
        pages.release.detach()
        return _Thunks(*accumulate(map(len, functions[:-1]), initial=pages.address))

    def _read_cpuid(self, leaf: int, subleaf: int = 0) -> list[int]:
        """Return EAX, EBX, ECX and EDX, which are zero for a leaf that the processor lacks."""
        first_leaf, registers = leaf & _FIRST_EXTENDED_LEAF, (ctypes.c_uint32 * 4)()
        if leaf == first_leaf or leaf <= self._read_cpuid(first_leaf)[0]:
            argument_types = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
            self.bind_function(self._thunks.cpuid, *argument_types)(registers, leaf, subleaf)
        return list(registers)

    def _has_cpuid_bit(self, cpuid_bit: CpuidBit) -> bool:
        registers = self._read_cpuid(cpuid_bit.leaf, cpuid_bit.subleaf)
        return bool(registers[cpuid_bit.register] >> cpuid_bit.bit & 1)
