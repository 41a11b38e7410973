"""Reading a board's sensors from a simulated sysfs and firmware."""

import builtins
import os
from functools import partial

import pytest

from lite.system import files
from lite.system.thread_count import get_allowed_cores
from lite_tools.agent import sensors
from support.harness.boards import write_vcgencmd

FREQUENCY = f"sys/devices/system/cpu/cpu{min(get_allowed_cores())}/cpufreq/scaling_cur_freq"
READERS = (sensors.read_board_name, sensors.read_temperature_celsius, sensors.read_clock_hertz)


@pytest.fixture(autouse=True)
def empty_search_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))


def write_files(root, texts):
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def write_zones(root, zones):
    for index, (zone_type, millidegrees) in enumerate(zones.items()):
        directory = root / f"sys/class/thermal/thermal_zone{index}"
        write_files(directory, {"type": f"{zone_type}\n", "temp": f"{millidegrees}\n"})


def test_sensors_read_sysfs(tmp_path):
    texts = {
        "sys/firmware/devicetree/base/model": "Raspberry Pi 4 Model B Rev 1.4\0",
        "sys/class/thermal/thermal_zone0/temp": "-4500\n",
        "sys/class/thermal/thermal_zone1/temp": "61337\n",
        "sys/class/thermal/thermal_zone2/temp": "",
        FREQUENCY: "1500000\n",
        "proc/meminfo": "MemTotal:        3884 kB\nMemFree: 1 kB\n",
    }
    write_files(tmp_path, texts)
    assert [read(tmp_path) for read in READERS] == ["Raspberry Pi 4 Model B Rev 1.4", 61.337, 1.5e9]
    assert sensors.read_memory_bytes("meminfo", "MemTotal", tmp_path) == 3884 * 1024


def test_sensors_return_none_without_sysfs(tmp_path):
    assert [read(tmp_path) for read in READERS] == [None] * 3
    assert sensors.read_memory_bytes("meminfo", "MemTotal", tmp_path) is None


@pytest.mark.parametrize(
    ("zones", "expected"),
    [
        ({"CPU-therm": 41_500, "GPU-therm": 39_000, "PMIC-Die": 100_000}, 41.5),
        ({"CPU-therm": 100_000, "PMIC-Die": 100_000}, 100),
        ({"PMIC-Die": 100_000}, None),
        ({"gpu-thermal": -256_000}, None),
        ({"cpu-thermal": -20_000, "gpu-thermal": -256_000}, -20),
    ],
)
def test_temperature_ignores_zones_without_working_sensor(tmp_path, zones, expected):
    write_zones(tmp_path, zones)
    assert sensors.read_temperature_celsius(tmp_path) == expected


def test_temperature_ignores_zone_failing_with_eagain(tmp_path, monkeypatch):
    """An empty, non-blocking FIFO that is open for writing fails as a sleeping zone does."""
    write_zones(tmp_path, {"cv0-thermal": 0, "cpu-thermal": 47_400})
    (path := tmp_path / "sys/class/thermal/thermal_zone0/temp").unlink()
    os.mkfifo(path)
    open_nonblocking = partial(
        builtins.open, opener=lambda name, _: os.open(name, os.O_RDWR | os.O_NONBLOCK)
    )
    monkeypatch.setattr(files, "open", open_nonblocking, raising=False)
    assert sensors.read_temperature_celsius(tmp_path) == 47.4


def test_read_system_file_replaces_invalid_utf8(tmp_path):
    (tmp_path / "model").write_bytes(b"board \xff\n")
    assert files.read_system_file(f"{tmp_path}/model") == "board \ufffd"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (0x0, []),
        (0x50005, ["under-voltage", "throttled"]),
        (0x20002, ["frequency cap"]),
        (0x90008, ["past under-voltage", "soft temperature limit"]),
    ],
)
def test_sensors_prefer_firmware_clock_and_throttling(tmp_path, flags, expected):
    write_files(tmp_path, {FREQUENCY: "1500000\n"})
    write_vcgencmd(tmp_path, flags, clock_hertz=600_117_184)
    assert sensors.read_throttling(tmp_path) == expected
    assert sensors.read_clock_hertz(tmp_path) == 600_117_184


@pytest.mark.parametrize(
    "script", [None, "echo VCHI initialization failed; exit 255", "echo error=1"]
)
@pytest.mark.parametrize(
    ("monitor", "alarm", "expected"),
    [("rpi_volt", "1", ["under-voltage"]), ("rpi_volt", "0", None), ("ina3221", "1", None)],
)
def test_throttling_uses_voltage_alarm_without_vcgencmd(tmp_path, script, monitor, alarm, expected):
    write_files(tmp_path, {FREQUENCY: "1500000\n"})
    write_files(tmp_path / "sys/class/hwmon/hwmon1", {"name": monitor, "in0_lcrit_alarm": alarm})
    if script:
        write_files(tmp_path, {"vcgencmd": f"#!/bin/sh\n{script}\n"})
        (tmp_path / "vcgencmd").chmod(0o755)
    assert sensors.read_throttling(tmp_path) == expected
    assert sensors.read_clock_hertz(tmp_path) == 1.5e9
