"""`Placement`: where one node of a model runs."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from lite.ir.extent import Dim


class Placement(NamedTuple):
    """The target that runs a node, and the `reason` if that is not the requested target."""

    name: str
    op: str
    target: str
    reason: str = ""
    macs: Dim = 0
