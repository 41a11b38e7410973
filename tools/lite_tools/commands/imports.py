"""`--import`, for models with custom operators."""

import argparse
import importlib
from collections.abc import Sequence

from lite import InputError


def add_import_option(parser: argparse.ArgumentParser) -> None:
    """Add `--import` to `parser`. The module names are stored as `modules`."""
    parser.add_argument(
        "--import", action="append", default=[], dest="modules", metavar="MODULE",
        help="a module that declares custom operators",
    )  # fmt: skip


def import_modules(names: Sequence[str]) -> list[str]:
    """Import the modules `names`, and return the paths of their files."""
    modules = []
    for name in names:
        try:
            modules.append(importlib.import_module(name))
        except (ImportError, ValueError, TypeError) as error:
            raise InputError(f"cannot import {name!r} ({error}): is it on PYTHONPATH?") from error
    return [path for module in modules if (path := getattr(module, "__file__", None))]
