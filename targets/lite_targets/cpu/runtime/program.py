"""`Program`: machine code, with what its caller must know about it."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from lite.dtypes import Array
from lite.errors import UnsupportedError
from lite.records import FrozenRecord
from lite_targets.cpu.runtime import host
from lite_targets.cpu.runtime.executable_memory import ExecutableMemory

if TYPE_CHECKING:
    from lite.ir.extent import Dim

NO_FUNCTION = -1


class ErrorEntry(FrozenRecord):
    """The name of a class in `lite.errors`, and a message."""

    error_type: str
    message: str
    has_value: bool
    """Whether the message continues with ", but is" and the frame's error value."""


class SegmentGuard(FrozenRecord):
    """A guard of the segment `segment_index`, whose violation ends a run with `status`."""

    segment_index: int
    status: int
    expression: Dim
    is_equality: bool


class Program(FrozenRecord):
    """Position-independent machine code for `cpu`, which follows the ABI of `frame`."""

    cpu: str
    architecture: str
    features: tuple[str, ...]
    code: Array
    constants: Array
    constants_boundaries: tuple[int, ...]
    """The offsets that delimit the large blocks of `constants`, which a file stores once."""
    resize_offset: int
    run_offset: int
    worker_offset: int
    """It is `NO_FUNCTION` if the program is too small to use threads."""
    sets_status: bool
    """Whether a run may pause or fail."""
    slot_count: int
    input_symbols: tuple[str, ...]
    data_symbols: tuple[str, ...]
    output_dim_slots: tuple[int, ...]
    """The frame slot of each dynamic dimension of each output, in order."""
    errors: tuple[ErrorEntry, ...]
    guards: tuple[SegmentGuard, ...]
    profile_entries: tuple[tuple[int, int, int], ...]
    """For each stage group: the offsets of its function and address table, and its node count.

    The first is `NO_FUNCTION` where the run must be resumed instead.
    """
    node_names: tuple[str, ...]
    """The names of the nodes of all `profile_entries`, concatenated."""

    def obstacle(self) -> str | None:
        """Return the reason why this machine cannot run the code, or None."""
        if reason := host.get_unsupported_reason():
            return reason
        machine = host.detect_machine()
        if machine.architecture != self.architecture:
            return f"its {self.cpu} code is for {self.architecture}, not {machine.architecture}"
        if missing := [name for name in self.features if name not in machine.features]:
            return f"its {self.cpu} code needs {', '.join(missing)}, which this CPU lacks"
        return None

    def fitness(self) -> int:
        """Return the priority of this code among the variants that the machine can run."""
        return 2 * len(self.features) + (self.cpu == host.suggest_cpu_name())

    @functools.cached_property
    def mapped_code(self) -> ExecutableMemory:
        """`code` in executable memory, which all predictors share."""
        if reason := self.obstacle():
            raise UnsupportedError(f"this machine cannot run the model: {reason}")
        return ExecutableMemory(self.code, self.architecture)
