"""The instructions that, in one list with the stages, make up a program.

Control flow is lowered to labels and jumps, so that the lifetimes of all buffers are intervals of
that list, and a run can be resumed at any instruction.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from lite.errors import LiteError
from lite.ir.extent import UNBOUNDED, Dim, Extent, make_dynamic_dim
from lite.ir.meta import Guard
from lite_targets.cpu.compiler.planning.views import Buffer, View

ITERATION_INDEX = make_dynamic_dim("", 0, UNBOUNDED + 1)
"""The row of a stacked result. No symbol of a model has this range, so none equals it."""


class Instruction:
    """An item of a program that is not a stage."""

    @property
    def views(self) -> list[View]:
        """The views among the fields, whose buffers must be placed and live at this instruction."""
        fields = [x if isinstance(x, list) else [x] for x in vars(self).values()]
        return [item for items in fields for item in items if isinstance(item, View)]

    @property
    def buffers(self) -> list[Buffer]:
        return [view.buffer for view in self.views]


@dataclass(eq=False)
class Segment(Instruction):
    """Checks `guards`, and evaluates the dimensions and places the buffers of the next items.

    Those are the buffers that are first used before the next segment, and the ones of `placed`,
    whose previous contents are dead. Every label that joins two paths is followed by a segment.
    """

    guards: Sequence[Guard] = ()
    placed: list[View] = field(default_factory=list)


@dataclass(eq=False)
class Use(Instruction):
    """Makes the buffers of `used` live."""

    used: list[View]


@dataclass(eq=False)
class Release(Instruction):
    """Declares that the buffers of `released` are not placed on this path."""

    released: list[View]


@dataclass(eq=False)
class ReadSymbols(Instruction):
    """Sets `symbols` to the elements of the int64 `vector`, which `description` names."""

    symbols: Sequence[Extent]
    vector: View
    description: str


@dataclass(eq=False)
class AssignSymbols(Instruction):
    """Sets `symbols` to `dims`, simultaneously. `description` names them."""

    symbols: Sequence[Extent]
    dims: Sequence[Dim]
    description: str


class Label(Instruction):
    """The target of a jump."""


@dataclass(eq=False)
class Jump(Instruction):
    """Continues at `label`, unless the boolean `unless` is true."""

    label: Label
    unless: View | None = None


@dataclass(eq=False)
class Fail(Instruction):
    """Ends the run with an error."""

    error_type: type[LiteError]
    message: str


class CheckStatus(Instruction):
    """Ends the run if a kernel has reported an error."""


@dataclass(eq=False)
class EnterNode(Instruction):
    """Starts the instructions of a control node. A profile attributes them to `names`."""

    names: list[str]


class LeaveNode(Instruction):
    """Ends the instructions of the innermost `EnterNode`."""


class CountIteration(Instruction):
    """Counts one execution of a subgraph against the limit of the outermost node."""


@dataclass(eq=False)
class TestLoop(Instruction):
    """Advances `counter`, and jumps to `label` if the loop's continuation equals `is_repeat`.

    Before the first iteration, `is_repeat` is false and the counter is set to 0. The loop continues
    while `condition` is true and the counter is below `trip_count` and `length`, if there is one.
    """

    label: Label
    is_repeat: bool
    counter: View
    trip_count: View
    condition: View
    length: Dim | None


@dataclass(eq=False)
class CheckIterationCount(Instruction):
    """Ends the run with `message` unless `counter` equals `length`."""

    counter: View
    length: Dim
    message: str
