"""Host memory that is aligned for vector loads."""

import mmap
import sys
from contextlib import suppress

import numpy as np

from lite.dtypes import UINT8, Array
from lite.errors import MemoryLimitError

ALIGNMENT = 64
_HUGE_PAGE_BYTES = 2 << 20
_MADV_HUGEPAGE = 14  # A Python that was built with old headers lacks the constant.


def get_address(array: Array) -> int:
    """Return the address of the first element of `array`."""
    return array.ctypes.data


def allocate_aligned(size: int) -> Array:
    """Return `size` zeroed, aligned bytes, which stay allocated while any view of them exists."""
    # A last, partly used huge page may add an eighth to the size.
    huge_bytes = (
        (size + min(size // 8, _HUGE_PAGE_BYTES - 1)) // _HUGE_PAGE_BYTES * _HUGE_PAGE_BYTES
    )
    try:
        if huge_bytes > 0 and sys.platform == "linux":
            return _allocate_huge_pages(size, huge_bytes)
        return get_aligned_view(np.zeros(size + ALIGNMENT, UINT8))[:size]
    except (MemoryError, OSError, ValueError, OverflowError):
        raise MemoryLimitError(f"cannot allocate {size:,} bytes") from None


def _allocate_huge_pages(size: int, huge_bytes: int) -> Array:
    """Return `size` zeroed bytes, and request transparent huge pages for the first `huge_bytes`.

    They are three times as fast to fill. NumPy requests them too, but without aligning the array.
    """
    memory = mmap.mmap(-1, max(size, huge_bytes) + _HUGE_PAGE_BYTES, access=mmap.ACCESS_COPY)
    array = np.frombuffer(memory, UINT8)
    start = -get_address(array) % _HUGE_PAGE_BYTES
    with suppress(OSError):  # The kernel may have no transparent huge pages.
        memory.madvise(_MADV_HUGEPAGE, start, huge_bytes)
    return array[start : start + size]


def view_bytes(array: Array) -> Array:
    """Return the bytes of `array` in C order, which are a copy only if it is not contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(UINT8)


class ZeroPages:
    """`size` zeroed bytes in `array`, of which only the pages that are written take memory."""

    def __init__(self, size: int) -> None:
        try:
            self._memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
        except (OSError, OverflowError):
            raise MemoryLimitError(f"cannot allocate {size:,} bytes") from None
        self.array = np.frombuffer(self._memory, UINT8)

    def clear(self) -> None:
        """Set all bytes to zero. On Linux this also releases their memory."""
        if sys.platform == "linux":
            with suppress(OSError):  # Locked pages cannot be released.
                self._memory.madvise(mmap.MADV_DONTNEED)
                return
        self.array.fill(0)


def get_aligned_view(memory: Array) -> Array:
    """Return the bytes of `memory` from its first aligned address."""
    return memory[-get_address(memory) % ALIGNMENT :]
