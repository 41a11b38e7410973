"""`python foreign_system.py ARGUMENTS...` runs `lite ARGUMENTS...` as if on macOS.

edgelite's modules import a standard library without the features that macOS lacks. Other packages
import the real one, since they have a build for each platform.
"""

import builtins
import re
import sys
import types

LINUX_ONLY_ATTRIBUTES = re.compile(
    "sched_.*|posix_f.*|memfd_.*|pipe2|O_(DIRECT|TMPFILE|PATH)|MAP_POPULATE|MADV_HUGE.*"
)


def import_for_platform(name, globals=None, *args, **kwargs):
    """Import `name` like `__import__`, hiding from edgelite what macOS lacks."""
    module = original_import(name, globals, *args, **kwargs)
    if not re.match(r"lite(_\w+)?\b", (globals or {}).get("__name__", "")):
        return module
    if name not in ("os", "mmap", "sys"):
        return module
    members = {
        key: value
        for key, value in vars(module).items()
        if not LINUX_ONLY_ATTRIBUTES.fullmatch(key)
    }
    return types.SimpleNamespace(**members | ({"platform": "darwin"} if name == "sys" else {}))


def hide_linux_files(event, arguments):
    """An audit hook that makes opening a file in `/proc` or `/sys` fail."""
    if event == "open" and str(arguments[0]).startswith(("/proc/", "/sys/")):
        raise FileNotFoundError(arguments[0])


original_import, builtins.__import__ = builtins.__import__, import_for_platform
sys.addaudithook(hide_linux_files)
sys.exit(original_import("lite_tools.cli").cli.main(sys.argv[1:]))
