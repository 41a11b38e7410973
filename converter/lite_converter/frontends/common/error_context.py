"""Errors that name the node or section of the source model that caused them."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from lite.errors import LiteError, MalformedModelError, UnsupportedError, add_error_context


def reject_unsupported_operators(uses: Iterable[tuple[str, str]]) -> None:
    """Raise one `UnsupportedError` for the (operator, node name) pairs in `uses`, if any."""
    nodes: defaultdict[str, list[str]] = defaultdict(list)
    for operator, name in uses:
        nodes[operator].append(name)
    if not nodes:
        return
    lines = [
        f"  {operator} (1 node: {names[0]})"
        if len(names) == 1
        else f"  {operator} ({len(names)} nodes, first: {names[0]})"
        for operator, names in sorted(nodes.items())
    ]
    subject = "1 operator that is" if len(lines) == 1 else f"{len(lines)} operators that are"
    hint = "Cut the graph around them with --inputs and --outputs."
    raise UnsupportedError("\n".join([f"the model needs {subject} not supported:", *lines, hint]))


@contextmanager
def add_node_context(description: str) -> Iterator[None]:
    """Prefix any `LiteError` with `description`, the source node or section being converted.

    Any other exception is a bug in the frontend: it keeps its type and its traceback.
    """
    with add_error_context(description):
        yield


@contextmanager
def translate_decode_errors(description: str, *error_types: type[Exception]) -> Iterator[None]:
    """Report a parser's failure to decode `description` as a `MalformedModelError`.

    `error_types` are what that parser raises, in addition to `struct.error` and `UnicodeError`.
    Enclose only the decoding, or a bug in the frontend is reported as a malformed file.
    """
    caught_types: tuple[type[Exception], ...] = (struct.error, UnicodeError, *error_types)
    try:
        yield
    except LiteError:
        raise
    except caught_types as error:
        raise MalformedModelError(f"{description} is malformed or truncated: {error}") from error
