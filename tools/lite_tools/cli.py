"""The `lite` command: dispatching to a subcommand and reporting errors."""

import argparse
import gc
import importlib
import io
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

from lite_tools.terminal import escape_control_codes

# Each is a module of `lite_tools.commands` with `add_arguments(parser)` and `run(arguments)`.
# Only the selected one is imported, which reduces the startup time on a slow board.
COMMANDS = {
    "convert": "turn a model into a .lite file, quantizing it if asked",
    "compile": "generate machine code or a C library for named CPUs or boards",
    "run": "run a model on arrays or an image",
    "transcribe": "turn speech into text with a Whisper model",
    "generate": "continue a prompt, or chat, with a language model",
    "eval": "measure the accuracy of classifiers or detectors on labeled images",
    "bench": "time a model",
    "inspect": "describe a model",
    "targets": "show what this machine can run models on",
    "board": "run, time or verify a model on a board over a serial line",
    "agent": "serve a desktop's `lite board` commands, on the board",
}

_LIST_OPTIONS = ("--mean", "--std", "--input-shape")
_NUMBER_LIST = re.compile(r"[\[(]?-?\.?[0-9][-+0-9.,/eE]*[\])]?")


class _IntermixedParser(argparse.ArgumentParser):
    """Accepts options between positional arguments, as in `lite run MODEL --threads 2 INPUT`."""

    _is_parsing = False

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        # argparse cannot intermix subcommands, and before Python 3.12 it calls back into this.
        if self._subparsers or self._is_parsing:
            return super().parse_known_args(args, namespace)
        self._is_parsing = True
        return self.parse_known_intermixed_args(args, namespace)

    def error(self, message: str) -> NoReturn:
        """Exit with `message`, escaped because it may quote the name of an untrusted file."""
        super().error(escape_control_codes(message))


def _parse_command_name(argv: list[str]) -> str | None:
    """Return the subcommand in `argv`, or None for `--version`.

    `lite --help` exits here, before any slow import.
    """
    parser = _IntermixedParser(prog="lite", description="Convert and run neural networks.")
    parser.add_argument("--version", action="store_true", help="show the release and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    arguments = parser.parse_args(argv[:1])
    if not (arguments.version or arguments.command):
        parser.error(f"choose a command: {', '.join(COMMANDS)}")
    return arguments.command


def parse_command(name: str, argv: list[str]) -> argparse.Namespace:
    """Parse `argv` for the subcommand `name`. The result's `run` is that subcommand's function."""
    command, summary = importlib.import_module(f"lite_tools.commands.{name}"), COMMANDS[name]
    parser = _IntermixedParser(
        prog=f"lite {name}", description=f"{summary[0].upper()}{summary[1:]}."
    )
    command.add_arguments(parser)
    return parser.parse_args(_join_number_lists(argv), argparse.Namespace(run=command.run))


def _join_number_lists(argv: list[str]) -> list[str]:
    """Return `argv` with `--mean 1 2 3` rewritten as `--mean=1,2,3`.

    With argparse's `nargs="+"`, such an option would also consume a file name that follows it.
    """
    joined: list[str] = []
    for argument in argv:
        option, equals, _ = joined[-1].partition("=") if joined else ("", "", "")
        if option in _LIST_OPTIONS and _NUMBER_LIST.fullmatch(argument):
            joined[-1] = joined[-1].removesuffix(",") + ("," if equals else "=") + argument
        else:
            joined.append(argument)
    return joined


def _run_command(name: str, arguments: argparse.Namespace) -> int | None:
    """Import the `--import` modules, run the subcommand, and return its exit status."""
    from lite.system.files import check_output_path
    from lite_tools.commands.imports import import_modules

    module_paths = import_modules(getattr(arguments, "modules", ()))
    for option in ("output", "report"):
        check_output_path(getattr(arguments, option, None), module_paths)
    # `convert` draws its own bars, and the agent's terminal may be the serial line.
    if name in ("convert", "agent") or not (sys.stderr and sys.stderr.isatty()):
        return arguments.run(arguments)
    from lite_tools.compile_progress import show_compile_progress

    with show_compile_progress():
        return arguments.run(arguments)


def _report_error(error: Exception) -> int:
    """Print `error` to standard error, and return the exit status."""
    lines = (str(error) or "out of memory").split("\n")
    print("error:", "\n".join(map(escape_control_codes, lines)), file=sys.stderr)
    return 1


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, by default the process's, and return the exit status."""
    argv = list(sys.argv[1:] if argv is None else argv)
    name = _parse_command_name(argv)
    from lite import LiteError, __version__

    if isinstance(sys.stdout, io.TextIOWrapper):
        # A board's locale may be unable to encode the characters of a label.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = (
            _run_command(name, parse_command(name, argv[1:]))
            if name
            else print(f"edgelite {__version__}")
        )
        sys.stdout.flush()
    except (LiteError, MemoryError) as error:
        return _report_error(error)
    except OSError as error:
        # If standard output failed, Python would flush it and fail again at exit.
        with suppress(OSError):
            sys.stdout.close()
        return 1 if isinstance(error, BrokenPipeError) else _report_error(error)
    except KeyboardInterrupt:
        return 130
    return status or 0


def run_program() -> int:
    """Run `main` in a process that exits afterwards."""
    status = main()
    gc.freeze()  # Collecting every module at exit would take a fifth of a short run.
    return status
