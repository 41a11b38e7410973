"""Starting a child process so that Ctrl-C reaches this process, and only this one."""

import subprocess
import sys
from typing import Any


def get_signal_isolation_options() -> dict[str, Any]:
    """Return the `Popen` options for a child that does not receive the terminal's signals."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NO_WINDOW}  # It gets its own, hidden console.
    return {"start_new_session": True}
