"""The UIO driver, on a regular file with the page layout of a UIO device."""

import mmap

import numpy as np
import pytest

from lite_targets.fpga import DeviceError, DeviceTimeoutError
from lite_targets.fpga.registers import IDENTITY, Register
from lite_targets.fpga.uio import open_uio

PAGE = mmap.PAGESIZE


def make_uio(directory, identity=IDENTITY, memory_address=0x3000_0000, offset=0):
    """Create a stub device in `directory`. Return `open_uio`'s arguments, registers and memory."""
    for index, attributes in enumerate(
        [(0x4000_0000, PAGE, offset), (memory_address, 2 * PAGE, 0)]
    ):
        (entry := directory / "sys" / "uio3" / "maps" / f"map{index}").mkdir(parents=True)
        for name, value in zip(("addr", "size", "offset"), attributes, strict=True):
            (entry / name).write_text(f"0x{value:016x}\n")
    pages = np.memmap(directory / "uio3", np.uint8, "w+", shape=3 * PAGE)
    registers = pages[offset:PAGE].view(np.uint32)
    registers[Register.IDENTITY] = identity
    (directory / "accelerator").symlink_to("uio3")
    return (directory / "accelerator", directory / "sys"), registers, pages[PAGE:]


@pytest.mark.parametrize("offset", [0, 256])
def test_driver_accesses_both_maps(tmp_path, offset):
    arguments, registers, memory = make_uio(tmp_path, offset=offset)
    device = open_uio(*arguments)
    assert device.capabilities().memory_bytes == 2 * PAGE
    assert not device.capabilities().is_simulation
    device.write(64, bytes(range(128)))
    assert bytes(memory[64:192]) == device.read(64, 128) == bytes(range(128))
    device.submit(128, 3)
    assert registers[: Register.FAULT].tolist() == [IDENTITY, 0x3000_0000, 2 * PAGE, 128, 3, 1]
    with pytest.raises(DeviceTimeoutError):
        device.wait(0.01)
    registers[[Register.CONTROL, Register.CYCLES]] = 0, 500
    device.wait(0.01)
    assert device.cycles == 500


def test_wait_raises_after_core_reset(tmp_path):
    arguments, registers, _ = make_uio(tmp_path)
    device = open_uio(*arguments)
    device.submit(0, 1)
    registers[1:] = 0
    with pytest.raises(DeviceError, match="SIZE register changed"):
        device.wait(1)
    device.reset()
    assert registers[Register.SIZE] == 2 * PAGE


@pytest.mark.parametrize(("address", "size"), [(8, 64), (0, 8), (2 * PAGE, 64), (-64, 64)])
def test_write_rejects_unaligned_or_out_of_range_transfer(tmp_path, address, size):
    with pytest.raises(DeviceError, match="unaligned or out of range"):
        open_uio(*make_uio(tmp_path)[0]).write(address, bytes(size))


def test_open_uio_locks_device(tmp_path):
    arguments = make_uio(tmp_path)[0]
    device = open_uio(*arguments)
    with pytest.raises(DeviceError, match="is in use"):
        open_uio(*arguments)
    del device
    open_uio(*arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"identity": 7}, "not the reference core"), ({"memory_address": 2**32}, "below 4 GiB")],
)
def test_open_uio_rejects_other_device_without_writes(tmp_path, options, message):
    arguments, registers, _ = make_uio(tmp_path, **options)
    with pytest.raises(DeviceError, match=message):
        open_uio(*arguments)
    assert not registers[1:].any()


def test_open_uio_checks_sysfs_before_opening(tmp_path):
    """Opening the directory for writing would raise a different error."""
    with pytest.raises(DeviceError, match=r"No such file .*map0"):
        open_uio(tmp_path, tmp_path)


def test_open_uio_names_missing_device(tmp_path):
    with pytest.raises(DeviceError, match=r"cannot open .*uio9 as a UIO device"):
        open_uio(tmp_path / "uio9", tmp_path)
