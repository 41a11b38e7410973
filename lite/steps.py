"""The interface between the runtime and a target's compiled partitions."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from lite.dtypes import Array
from lite.ir.extent import SymbolValues
from lite.ir.operator import Node, Operator
from lite.system.discovery import import_built_in_target


class ProfileUnit(NamedTuple):
    """A part of a step that can be timed alone, with the names of the nodes that it computes."""

    nodes: tuple[str, ...]
    run: Callable[[], object]


class Step(Protocol):
    """The executor of one node in one predictor. One thread uses it at a time.

    A step that retains attached arrays should also define `detach(slot)`, which releases one. The
    slot is attached again before the next run.
    """

    def resize(self, sizes: SymbolValues) -> int:
        """Accept `sizes` for the dynamic dimensions, and return the required workspace bytes."""

    def bind(self, workspace: Array) -> Callable[[], object]:
        """Accept `workspace`, and return the function that runs the step."""

    def attach(self, slot: int, array: Array) -> None:
        """Use the contiguous, aligned `array` for `slot`. Slots number inputs, then outputs."""

    def parts(self) -> list[ProfileUnit]:
        """Return the units that together run the step, for profiling."""

    def close(self) -> None:
        """Release the step's resources."""


class Delegate(Operator):
    """A partition that a target has compiled. A `.lite` file cannot contain one."""

    def start(self, node: Node, threads: int, owner: object) -> Step:
        """Return a step that runs `node` on `threads` threads, for the predictor `owner`."""
        raise NotImplementedError

    def obstacle(self) -> str | None:
        """Return the reason why this machine cannot run the partition, or None."""
        return None

    def fitness(self) -> int:
        """Return a priority. The loader selects the runnable variant with the highest one."""
        return 0


class _DelegateRegistry(dict[str, type[Operator]]):
    """Imports a built-in target at the first lookup of its delegate, named `TARGET_KIND`."""

    def __missing__(self, name: str) -> type[Operator]:
        import_built_in_target(name.partition("_")[0])
        if name not in self:
            raise KeyError(name)
        return self[name]


DELEGATES = _DelegateRegistry()
"""The registry of the operators that only a `.litex` file may contain."""
