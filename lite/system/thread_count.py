"""Choosing the thread count."""

import math
import os
import sys

from lite.errors import InputError
from lite.system.files import read_system_file

MAX_THREADS = 64
# The LITTLE cores of a big.LITTLE chip have under 70% of the capacity of the big cores.
_MIN_FAST_CAPACITY_FRACTION = 0.7


def resolve_thread_count(threads: object) -> int:
    """Return the thread count for `threads`, which is an integer or `auto`."""
    if threads == "auto":
        return min(count_fast_cores(), MAX_THREADS)
    if type(threads) is not int or not 1 <= threads <= MAX_THREADS:
        raise InputError(f"threads must be 'auto' or from 1 to {MAX_THREADS}, not {threads!r}")
    return threads


def get_allowed_cores() -> set[int]:
    """Return the indices of the cores in this process's affinity mask."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    if sys.platform == "win32":
        from lite.system.windows_api import read_affinity_mask

        if mask := read_affinity_mask():
            return {core for core in range(mask.bit_length()) if mask >> core & 1}
    return set(range(os.cpu_count() or 1))


def count_fast_cores(sysfs: str = "/sys") -> int:
    """Return the number of fast allowed cores, capped by the cgroup CPU quota under `sysfs`."""
    directories = [f"{sysfs}/devices/system/cpu/cpu{core}" for core in get_allowed_cores()]
    core_count = len(directories)
    for file_name in ("cpu_capacity", "cpufreq/cpuinfo_max_freq"):
        speeds = [
            number
            for directory in directories
            for number in _read_integers(f"{directory}/{file_name}")
        ]
        if len(speeds) == len(directories):
            core_count = sum(speed >= _MIN_FAST_CAPACITY_FRACTION * max(speeds) for speed in speeds)
            break
    match _read_integers(f"{sysfs}/fs/cgroup/cpu.max"):
        case [quota, period]:
            return min(core_count, math.ceil(quota / period))
    return core_count


def _read_integers(path: str) -> list[int]:
    return [int(token) for token in read_system_file(path).split() if token.isdigit()]
