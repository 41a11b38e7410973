"""Running Debian's ARM Python under QEMU, with this checkout on its import path."""

import fcntl
import os
import subprocess
from pathlib import Path

_INSTALL_SCRIPT = Path(__file__).resolve().with_name("arm-python.sh")
_SOURCE_DIRECTORIES = [_INSTALL_SCRIPT.parents[2] / name for name in ("", "targets", "tools")]
_CACHE_DIRECTORY = Path.home() / ".cache" / "edgelite-emulators"

# QEMU's name for each emulated core, and the matching value of `lite compile --for`.
CORES = {
    "cortex-a7": "cortex-a7",
    "cortex-a9": "cortex-a9",
    "cortex-a53": "cortex-a53",
    "cortex-a72": "cortex-a72",
    "cortex-a76": "cortex-a76",
    "max": "cortex-a710",
}


def get_architecture(core: str) -> str:
    """Return the architecture argument of `arm-python.sh` for `core`."""
    return "armhf" if core in ("cortex-a7", "cortex-a9") else "aarch64"


def install_system(core: str) -> Path:
    """Install the emulated system for `core` unless it is cached, and return its directory."""
    _CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    directory = _CACHE_DIRECTORY / get_architecture(core)
    with directory.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run(["sh", _INSTALL_SCRIPT, directory.name, directory], check=True)
    return directory


def get_python_command(core: str) -> tuple[list[str], dict[str, str]]:
    """Return the command and the environment variables that start Python on emulated `core`."""
    search_path = os.pathsep.join(map(str, _SOURCE_DIRECTORIES))
    environment = {**os.environ, "QEMU_CPU": core, "PYTHONPATH": search_path}
    return [str(install_system(core) / "python")], environment
