"""Accessing the reference core through Linux userspace I/O (UIO), as on a Zynq."""

import fcntl
import mmap
from pathlib import Path

from lite.system.files import PathLike
from lite_targets.fpga.device import DeviceError
from lite_targets.fpga.driver import MappedDevice


def open_uio(path: PathLike, sysfs: PathLike = "/sys/class/uio") -> MappedDevice:
    """Open and lock the device `path`. Map 0 is the registers, and map 1 the reserved memory."""
    maps = Path(sysfs, Path(path).resolve().name, "maps")
    try:
        # Opening some devices has side effects, so check first that sysfs lists this one as UIO.
        regions = [_read_map_attributes(maps / f"map{index}") for index in range(2)]
        with Path(path).open("r+b", buffering=0) as file:
            # The mappings keep the descriptor, and so the lock, until they are unmapped.
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # UIO selects a map by the page at which it is mapped, and maps whole pages.
            registers, memory = (
                memoryview(mmap.mmap(file.fileno(), size, offset=index * mmap.PAGESIZE))[offset:]
                for index, (_, size, offset) in enumerate(regions)
            )
    except BlockingIOError:
        raise DeviceError(f"{path} is in use: another process has locked it") from None
    except OSError as error:
        raise DeviceError(f"cannot open {path} as a UIO device with two maps: {error}") from error
    address, _, offset = regions[1]
    return MappedDevice(str(path), registers.cast("I"), memory, address + offset)


def _read_map_attributes(directory: Path) -> list[int]:
    """Return the address, size and page offset of the map with the sysfs `directory`."""
    return [int((directory / name).read_text(), 16) for name in ("addr", "size", "offset")]
