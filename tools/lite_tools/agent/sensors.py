"""A board's properties and sensors, read from Linux. A reading that is unavailable is None."""

import platform
from pathlib import Path

import numpy as np

from lite import __version__
from lite.system.files import read_system_file
from lite.system.thread_count import get_allowed_cores
from lite_targets.cpu.runtime import host
from lite_tools.agent import firmware
from lite_tools.wire.reports import BoardInfo

ROOT = Path("/")
# On a Jetson Nano or Xavier this zone has no sensor, and reads as a constant.
_CONSTANT_ZONE_TYPE = "PMIC-Die"
# A Jetson Orin's powered-down zones read as -256 degrees, if they do not fail with EAGAIN.
_MIN_VALID_MILLIDEGREES = -100_000


def read_board_info(allows_compiled: bool, cache_bytes: int) -> BoardInfo:
    """Return this board's description, with the agent's `allows_compiled` and `cache_bytes`."""
    machine = host.detect_machine()
    return BoardInfo(
        host_name=platform.node(),
        board=read_board_name(),
        processor=machine.model,
        architecture=machine.architecture,
        features=sorted(machine.features),
        cpu=host.suggest_cpu_name(),
        cores=len(get_allowed_cores()),
        memory_bytes=read_memory_bytes("meminfo", "MemTotal"),
        available_bytes=read_memory_bytes("meminfo", "MemAvailable"),
        temperature_celsius=read_temperature_celsius(),
        clock_hertz=read_clock_hertz(),
        release=__version__,
        python=platform.python_version(),
        numpy=np.__version__,
        allows_compiled=allows_compiled,
        cache_bytes=cache_bytes,
        throttling=read_throttling(),
    )


def read_board_name(root: Path = ROOT) -> str | None:
    """Return the model name in the device tree under `root`."""
    return read_system_file(f"{root}/sys/firmware/devicetree/base/model").rstrip("\0") or None


def read_temperature_celsius(root: Path = ROOT) -> float | None:
    """Return the highest temperature of the thermal zones under `root` with a working sensor."""
    zones = root.glob("sys/class/thermal/thermal_zone*")
    max_millidegrees = _read_max_integer(
        [zone / "temp" for zone in zones if read_system_file(f"{zone}/type") != _CONSTANT_ZONE_TYPE]
    )
    return (
        None
        if max_millidegrees is None or max_millidegrees < _MIN_VALID_MILLIDEGREES
        else max_millidegrees / 1000
    )


def read_clock_hertz(root: Path = ROOT) -> int | None:
    """Return the current frequency of the fastest core that this process may use."""
    if measured := firmware.read_clock_hertz():
        return measured
    cpu_directory = root / "sys/devices/system/cpu"
    max_kilohertz = _read_max_integer(
        [cpu_directory / f"cpu{n}/cpufreq/scaling_cur_freq" for n in get_allowed_cores()]
    )
    return None if max_kilohertz is None else max_kilohertz * 1000


def read_throttling(root: Path = ROOT) -> list[str] | None:
    """Return the firmware's throttling conditions: empty if none, None if unknown."""
    if (conditions := firmware.read_throttling()) is not None:
        return conditions
    # Any user can read this alarm, but a clear one does not rule out thermal throttling.
    for monitor in root.glob("sys/class/hwmon/hwmon*"):
        name, alarm = (
            read_system_file(f"{monitor}/{file}") for file in ("name", "in0_lcrit_alarm")
        )
        if (name, alarm) == ("rpi_volt", "1"):
            return [firmware.UNDER_VOLTAGE]
    return None


def read_memory_bytes(file: str, field: str, root: Path = ROOT) -> int | None:
    """Return the value of `field` in `/proc/<file>`, such as `meminfo`, in bytes."""
    for line in read_system_file(f"{root}/proc/{file}").splitlines():
        if line.startswith(f"{field}:"):
            return int(line.split()[1]) * 1024
    return None


def _read_max_integer(paths: list[Path]) -> int | None:
    """Return the largest integer that the files `paths` contain, or None if there is none."""
    texts = [read_system_file(str(path)) for path in paths]
    return max((int(text) for text in texts if text.removeprefix("-").isdecimal()), default=None)
