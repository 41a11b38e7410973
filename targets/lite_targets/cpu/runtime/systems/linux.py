"""Linux, through its C library and the files of /proc and /sys."""

import ctypes
import mmap
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from lite.dtypes import Array
from lite.system.files import read_system_file
from lite_targets.cpu.architectures import ARCHITECTURES
from lite_targets.cpu.architectures.base import KIB, Architecture, CpuInfo
from lite_targets.cpu.runtime.frame import POOL_FUNCTIONS
from lite_targets.cpu.runtime.libc import get_function_address, load_libc
from lite_targets.cpu.runtime.systems.base import OperatingSystem, Processor


class Linux(OperatingSystem):
    def detect_processor(self) -> Processor:
        name = _get_process_architecture(os.uname().machine, 8 if sys.maxsize > 2**32 else 4)
        architecture = ARCHITECTURES.get(name) or Architecture()
        cpu_info = _read_cpu_info()
        return Processor(
            name,
            architecture.detect_features(cpu_info),
            architecture.get_model_name(cpu_info),
            frozenset(int(text, 16) for text in cpu_info.get("CPU part", ())),
        )

    def read_cache_sizes(self) -> dict[int, int]:
        sizes = {}
        for index in range(3):
            directory = f"/sys/devices/system/cpu/cpu0/cache/index{index}"
            level, cache_type, size = (
                read_system_file(f"{directory}/{name}") for name in ("level", "type", "size")
            )
            if size and level.isdigit() and cache_type != "Instruction":
                sizes[int(level)] = int(size.removesuffix("K")) * KIB
        return sizes

    def map_code(self, code: Array) -> tuple[object, int]:
        memory = mmap.mmap(-1, code.size, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE)
        memory.write(code.data)
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        start, size = ctypes.c_void_p(address), ctypes.c_size_t(code.size)
        if load_libc().mprotect(start, size, mmap.PROT_READ | mmap.PROT_EXEC):
            error_code = ctypes.get_errno()
            raise OSError(error_code, f"mprotect: {os.strerror(error_code)}")
        return memory, address

    def bind_function(self, address: int, *argument_types: Any) -> Callable[..., None]:
        return ctypes.CFUNCTYPE(None, *argument_types)(address)

    def get_pool_functions(self) -> Mapping[int, int]:
        return {slot: get_function_address(name) for slot, name in POOL_FUNCTIONS.items()}

    def start_worker(self, routine: int, argument: int, semaphore: int) -> object:
        libc, handle = load_libc(), ctypes.c_void_p()
        libc.sem_init(ctypes.c_void_p(semaphore), 0, 0)
        pointers = map(ctypes.c_void_p, (routine, argument))
        if error_code := libc.pthread_create(ctypes.byref(handle), None, *pointers):
            raise OSError(error_code, os.strerror(error_code))
        return handle

    def stop_worker(self, handle: Any, semaphore: int) -> None:
        load_libc().sem_post(ctypes.c_void_p(semaphore))
        load_libc().pthread_join(handle, None)


def _get_process_architecture(kernel_architecture: str, pointer_bytes: int) -> str:
    """Return the architecture of a process, which may have narrower pointers than the kernel."""
    for architecture in ARCHITECTURES.values():
        is_compatible = kernel_architecture.startswith(architecture.kernel_prefixes)
        if is_compatible and architecture.cpus[0].pointer_bytes == pointer_bytes:
            return architecture.name
    return "i386" if kernel_architecture == "x86_64" else kernel_architecture


def _read_cpu_info() -> CpuInfo:
    fields: dict[str, list[str]] = {}
    for line in read_system_file("/proc/cpuinfo").splitlines():
        name, _, value = line.partition(":")
        fields.setdefault(name.strip(), []).append(value.strip())
    return fields
