"""The options that `lite board` and `lite agent` share."""

import argparse

from lite_tools.commands.imports import add_import_option
from lite_tools.wire import DEFAULT_BAUD


def add_shared_options(parser: argparse.ArgumentParser) -> None:
    """Add `--baud` and `--import` to `parser`."""
    parser.add_argument(
        "--baud",
        type=int,
        default=DEFAULT_BAUD,
        help="the same at both ends (default: %(default)s)",
    )
    add_import_option(parser)
