"""What generated code needs from each operating system, one module each."""

import functools
import sys

from lite_targets.cpu.runtime.systems.base import OperatingSystem


@functools.cache
def get_operating_system() -> OperatingSystem | None:
    """Return this process's operating system, or None if generated code does not run on it."""
    platform: str = sys.platform
    if platform == "linux":
        from lite_targets.cpu.runtime.systems.linux import Linux

        return Linux()
    if platform == "win32" and "(AMD64)" in sys.version:
        from lite_targets.cpu.runtime.systems.windows import Windows

        return Windows()
    return None


def require_operating_system() -> OperatingSystem:
    """Return this process's operating system, which the caller knows to be supported."""
    system = get_operating_system()
    assert system, sys.platform
    return system
