"""`python wine_cli.py ARGUMENTS...` runs `lite ARGUMENTS...` in a Windows Python under Wine.

A serial read that times out succeeds on Windows, with fewer bytes. Wine 8 reports an error instead,
which this script hides from pyserial.
"""

import sys

from serial import win32

from lite_tools.cli import run_program

ERROR_TIMEOUT = 1460


def get_overlapped_result(*arguments):
    return original_function(*arguments) or win32.GetLastError() == ERROR_TIMEOUT


original_function, win32.GetOverlappedResult = win32.GetOverlappedResult, get_overlapped_result
sys.exit(run_program())
