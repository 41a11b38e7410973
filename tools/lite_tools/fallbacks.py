"""Reporting the nodes of a model that the cpu target leaves to NumPy."""

from collections.abc import Iterable, Iterator

from lite.errors import require_extra
from lite.ir.graph import Graph
from lite.partition import Placement
from lite_tools.terminal import print_note

_MAX_LISTED_NAMES = 3


def report_numpy_nodes(graph: Graph) -> None:
    """Print a note for each reason why nodes of `graph` will run in NumPy on the cpu target."""
    with require_extra("jit", "compiling a model"):
        from lite_targets.cpu.compiler import place_nodes
    for line in describe_numpy_nodes(place_nodes(graph)):
        print_note(line)


def describe_numpy_nodes(placement: Iterable[Placement]) -> Iterator[str]:
    """Yield a line for each fallback reason in `placement`, with the nodes that it applies to."""
    names_by_reason: dict[str, list[str]] = {}
    for node in placement:
        if node.reason:
            names_by_reason.setdefault(node.reason, []).append(node.name)
    for reason, names in names_by_reason.items():
        subject = "1 node" if len(names) == 1 else f"{len(names)} nodes"
        listed = ", ".join(map(repr, names[:_MAX_LISTED_NAMES]))
        ellipsis = ", ..." if len(names) > _MAX_LISTED_NAMES else ""
        yield f"{subject} will run in NumPy ({listed}{ellipsis}): {reason}"
