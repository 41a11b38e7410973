"""Keeping the names of a model's nodes through the passes that replace them."""

import dataclasses
from collections.abc import Iterable

from lite.ir.operator import Node


@dataclasses.dataclass(eq=False)
class MergedNode(Node):
    """A node that a profile reports under `source_names`, the nodes that it replaces."""

    source_names: tuple[str, ...] = ()


def list_source_names(nodes: Iterable[Node]) -> list[str]:
    """Return the names of the model's nodes that `nodes` compute."""
    groups = (x.source_names if isinstance(x, MergedNode) else (x.name,) for x in nodes)
    return [name for group in groups for name in group]
