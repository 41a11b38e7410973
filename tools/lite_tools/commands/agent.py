"""`lite agent`: serving a desktop's requests on a board."""

import argparse
import contextlib
import os
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from lite import InputError, UnsupportedError
from lite_targets.cache import get_cache_home, make_fallback_cache_home
from lite_tools.agent.server import Agent
from lite_tools.agent.service import Settings
from lite_tools.commands.board_options import add_shared_options
from lite_tools.terminal import escape_control_codes
from lite_tools.wire.errors import TransportError
from lite_tools.wire.transports import PipeTransport, open_transport

_REOPEN_SECONDS = 0.25


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group(required=True)
    group.add_argument("--port", help="the serial port, such as /dev/ttyAMA0 or /dev/ttyGS0")
    group.add_argument("--stdio", action="store_true", help="serve on the standard streams")
    add_shared_options(parser)
    parser.add_argument(
        "--allow-compiled", action="store_true",
        help="accept machine code, which lets the peer run any program as this user",
    )  # fmt: skip
    parser.add_argument(
        "--cache", type=Path, metavar="DIRECTORY", help="(default: ~/.cache/edgelite-agent)"
    )
    parser.add_argument(
        "--cache-size", type=int, default=256, metavar="MB",
        help="the capacity of the cache (default: %(default)s)",
    )  # fmt: skip


def run(arguments: argparse.Namespace) -> None:
    """Serve on the port or standard streams that `arguments` select."""
    if sys.platform != "linux":
        raise UnsupportedError(f"the agent runs only on Linux, not on {sys.platform}")
    if arguments.cache_size <= 0:
        raise InputError(f"--cache-size must be positive, got {arguments.cache_size}")
    from lite_tools.agent.store import Store  # Imported after the check: it needs fcntl.

    cache_directory = arguments.cache or Path(
        make_fallback_cache_home() or get_cache_home(), "edgelite-agent"
    )
    store = Store(cache_directory, arguments.cache_size * 1_000_000)
    settings = Settings(store, arguments.allow_compiled, tuple(arguments.modules))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    if arguments.stdio:
        with _enter_raw_mode(), contextlib.suppress(TransportError):
            Agent(PipeTransport(0, 1), settings).serve(os.isatty(0))
    else:
        _serve_port(arguments.port, arguments.baud, settings)


def _serve_port(name: str, baud: int, settings: Settings) -> None:
    """Serve on the port `name`, and reopen it whenever it disappears, as a USB port does."""
    transport = open_transport(name, baud)
    while True:
        print(escape_control_codes(f"serving on {name} at {baud} baud"), file=sys.stderr)
        try:
            Agent(transport, settings).serve()
        except TransportError as error:
            print(escape_control_codes(str(error)), file=sys.stderr)
        while True:
            time.sleep(_REOPEN_SECONDS)
            with contextlib.suppress(TransportError):
                transport = open_transport(name, baud)
                break


@contextlib.contextmanager
def _enter_raw_mode() -> Iterator[None]:
    """Put standard input in raw mode for the duration of the context, if it is a terminal.

    `ssh -t` and some `adb shell` versions allocate a terminal, which would echo and translate
    bytes.
    """
    import termios
    import tty

    with contextlib.ExitStack() as cleanup:
        if os.isatty(0):
            cleanup.enter_context(contextlib.suppress(termios.error))
            cleanup.callback(termios.tcsetattr, 0, termios.TCSAFLUSH, termios.tcgetattr(0))
            tty.setraw(0)
        yield
