"""Error messages that diagnose why a board is unreachable, each with a hint."""

import errno
import re
import shlex
import sys
from pathlib import Path

_START_AGENT_HINT = "start `lite agent --port PORT` on the board"
_STOP_LOGIN_HINT = (
    "stop the login on that line (`systemctl mask --now serial-getty@TTY`) and " + _START_AGENT_HINT
)
_PROMPT = re.compile(rb"login:|[Pp]assword:|[#$>] $")
_TEXT_BYTES = bytes([*b"\a\b\t\n\r\x1b", *range(0x20, 0x7F)])


def describe_open_error(name: str, error: Exception) -> str:
    """Return the message for `error`, which was raised when opening the port `name`."""
    error_code = getattr(error, "errno", None)
    # Windows opens a port for one program at a time, and pyserial passes on only the message.
    if error_code in (errno.EBUSY, errno.EAGAIN) or "PermissionError(13" in str(error):
        hint = f" (`fuser -v {shlex.quote(name)}` names it)" if sys.platform == "linux" else ""
        return (
            f"{name} is busy: close the terminal program or the other `lite` command "
            f"that has it open{hint}"
        )
    if error_code in (errno.EACCES, errno.EPERM) and sys.platform == "linux":
        return (
            f"you have no permission to open {name}: join its group "
            f"(`sudo usermod -aG {_get_device_group(name)} $USER`), then log in again"
        )
    if error_code == errno.ENOENT or "FileNotFoundError(2" in str(error):
        from serial.tools.list_ports import comports

        available_ports = ", ".join(sorted(port.device for port in comports())) or "none"
        hint = f"; to run a command, write {shlex.quote(f'exec:{name}')}" if " " in name else ""
        return (
            f"there is no port {name}: check the cable (serial ports here: {available_ports}){hint}"
        )
    return f"cannot open {name}: {error}"


def describe_handshake_timeout(
    name: str, baud: int | None, received: bytes, session_bytes: bytes
) -> str:
    """Return the message for a handshake on the port `name` that timed out.

    `received` is what arrived in response to HELLO frames that contain `session_bytes`. `baud` is
    None if the transport sets no baud rate.
    """
    prefix = f"no agent answers on {name}"
    if _PROMPT.search(received):
        return f"{prefix}, but a login or shell prompt does: {_STOP_LOGIN_HINT}"
    if session_bytes in received:
        return f"{prefix}, but the line echoes, as a login or a shell does: {_STOP_LOGIN_HINT}"
    if len(received.translate(None, _TEXT_BYTES)) > len(received) / 4:
        rate_hint = (
            f"is probably not {baud}" if baud else "of the serial line behind it may be wrong"
        )
        return (
            f"{prefix}, and what arrives is garbled: the baud rate {rate_hint}. "
            "Give the same --baud at both ends"
        )
    if lines := received.decode(errors="replace").strip().splitlines():
        return f"{prefix}, which prints {lines[-1][-80:]!r}: {_START_AGENT_HINT}"
    if baud is None:
        return f"{prefix}: see that it leads to `lite agent`; if it starts slowly, raise --timeout"
    return (
        f"{prefix}, and the line is silent: {_START_AGENT_HINT}, "
        "and check the power, the ground wire and that TX goes to RX"
    )


def _get_device_group(name: str) -> str:
    """Return the group of the device `name`, or `dialout` if that is root or unknown."""
    try:
        group = Path(name).group()
    except (OSError, KeyError):
        return "dialout"
    return "dialout" if group == "root" else group
