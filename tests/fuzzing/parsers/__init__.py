"""One module or package per fuzzed parser, discovered by name. Each implements `Parser`."""

import importlib
import pkgutil
from collections.abc import Iterable
from random import Random
from typing import Protocol, cast


class Parser(Protocol):
    """A fuzzer's interface. `SAMPLE_RUN_COUNT` optionally sets the number of mutants in tests."""

    def generate_seeds(self) -> Iterable[bytes]:
        """Return small valid inputs, which are the same on every call."""

    def mutate_input(self, data: bytes, random: Random) -> bytes:
        """Return a mutant of `data`, which is a seed or an earlier, possibly invalid, mutant."""

    def run_input(self, data: bytes) -> str | None:
        """Parse `data`, and raise `LiteError` to reject it. A result replaces `accepted`."""


def list_parser_names() -> list[str]:
    """Return the names that `import_parser` accepts."""
    return [module.name for module in pkgutil.iter_modules(__path__)]


def import_parser(name: str) -> Parser:
    """Import and return the fuzzer for the parser `name`."""
    return cast(Parser, importlib.import_module(f"{__name__}.{name}"))
