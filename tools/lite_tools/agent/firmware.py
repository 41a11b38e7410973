"""Readings from a Raspberry Pi's firmware, which throttles without notifying the kernel."""

import re
import subprocess

UNDER_VOLTAGE = "under-voltage"
# Bits 0 to 3 of `get_throttled`. Bits 16 to 19 record the same conditions since boot.
_CONDITIONS = (UNDER_VOLTAGE, "frequency cap", "throttled", "soft temperature limit")
_HISTORY_SHIFT = 16
_TIMEOUT_SECONDS = 30


def read_throttling() -> list[str] | None:
    """Return the throttling conditions. One that has ended since boot has the prefix `past`."""
    flags = _query_number("get_throttled")
    if flags is None:
        return None
    return [
        name if flags >> bit & 1 else f"past {name}"
        for bit, name in enumerate(_CONDITIONS)
        if (flags | flags >> _HISTORY_SHIFT) >> bit & 1
    ]


def read_clock_hertz() -> int | None:
    """Return the ARM clock frequency that the firmware measures, or None if it is unavailable."""
    return _query_number("measure_clock", "arm")


def _query_number(*arguments: str) -> int | None:
    """Return the number that `vcgencmd` prints for `arguments`.

    Returns None if the program is missing or fails, as it does for a user outside the group
    `video`.
    """
    try:
        output = subprocess.check_output(
            ["vcgencmd", *arguments],
            stdin=subprocess.DEVNULL,  # The agent's standard input may be the transport.
            stderr=subprocess.DEVNULL,
            timeout=_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    match = re.fullmatch(rb"(?:throttled|frequency\(\d+\))=(0x[\da-fA-F]+|[1-9]\d*)\s*", output)
    return int(match[1], 0) if match else None
