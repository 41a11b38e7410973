"""Running functions in a forked process, which may have resource limits or be killed."""

import ctypes
import multiprocessing
import resource
import signal
import sys
from functools import partial

FORK = multiprocessing.get_context("fork")
_LINUX_CAPABILITY_VERSION_3 = 0x20080522


class ChildProcess:
    """A forked process that calls each of `functions` in order."""

    def __init__(self, *functions):
        self._receiver, sender = FORK.Pipe(duplex=False)
        self._process = FORK.Process(
            target=lambda: sender.send([function() for function in functions][-1])
        )
        self._process.start()
        sender.close()

    def get_result(self):
        """Return the last function's result, or the exit code if the process died.

        The exit code for a signal is the negated signal number.
        """
        try:
            return self._receiver.recv()
        except EOFError:
            self._process.join()
            return self._process.exitcode
        finally:
            self._process.join()


def get_error_in_child(error_type, function, *arguments):
    """Call `function` in a forked child, and return the message of its `error_type`, or None."""

    def catch_error():
        try:
            function(*arguments)
        except error_type as error:
            return str(error)

    return ChildProcess(catch_error).get_result()


def fill_disk(max_file_bytes=500, signal_handler=signal.SIG_IGN):
    """Simulate a full disk by limiting each file that this process writes to `max_file_bytes`.

    A larger write fails if `signal_handler` is `SIG_IGN`, and kills the process if it is `SIG_DFL`.
    """
    sys.dont_write_bytecode = True  # Python would keep a truncated `.pyc` file.
    signal.signal(signal.SIGXFSZ, signal_handler)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))


terminate_during_write = partial(fill_disk, signal_handler=signal.SIG_DFL)


def drop_root_capabilities():
    """Clear this process's capabilities, so that file permissions apply even to root."""
    header = (ctypes.c_uint32 * 2)(_LINUX_CAPABILITY_VERSION_3, 0)
    assert ctypes.CDLL(None).capset(header, (ctypes.c_uint32 * 6)()) == 0
