"""`lite targets`: listing the targets of this machine."""

import argparse

from lite.system.discovery import list_target_names
from lite.target import find_target
from lite_tools.terminal import print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add nothing: the command has no options."""


def run(arguments: argparse.Namespace) -> None:
    """Print each target's description, and the reason if it is unavailable."""
    rows = []
    for name in list_target_names():
        target = find_target(name)
        summary, *rest = target.describe().split("\n")
        unavailable_reason = target.obstacle()
        details = [*rest, *([f"not available: {unavailable_reason}"] if unavailable_reason else [])]
        rows += [(name, summary), *(("", detail) for detail in details)]
    print_table(rows)
