"""`Session`: the interface through which a predictor runs a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from lite.dtypes import Array
from lite.runtime.context import SessionContext

if TYPE_CHECKING:
    from lite.ir.extent import SymbolValues
    from lite.steps import ProfileUnit


class Session:
    """Runs a model in the memory of `context`. Call `resize`, then `bind_io`, then `run`.

    An output whose shape depends on data is not bound: `get_data_outputs` returns it after a run.
    """

    run: Callable[[], object]

    def __init__(self, context: SessionContext) -> None:
        self.context = context
        self.sizes: SymbolValues | None = None
        self.output_shapes: list[tuple[int, ...] | None] = []
        """The shape that the caller sees, or None if it depends on data."""
        self.data_output_indices: Sequence[int] = ()
        self.planned_bytes = 0

    def get_arena_bytes(self) -> int:
        """Return the most arena bytes that have been required since the last change of `sizes`."""
        return self.planned_bytes

    def measure_arena(self, sizes: SymbolValues) -> int:
        """Return the arena bytes that `sizes` alone require, without allocating them."""
        raise NotImplementedError

    def resize(self, sizes: SymbolValues) -> None:
        """Check the guards and prepare the arena for the dimension values `sizes`."""
        raise NotImplementedError

    def bind_io(self, inputs: Sequence[Array], outputs: Sequence[Array | None]) -> None:
        """Make the next runs read `inputs` and write `outputs`, which match `output_shapes`."""
        raise NotImplementedError

    def bind_restorably(self, inputs: list[Array], outputs: list[Array]) -> Callable[[], object]:
        """Return a function that restores the current `sizes`, and binds `inputs` and `outputs`."""
        sizes = self.sizes or {}

        def restore_binding() -> None:
            self.resize(sizes)
            self.bind_io(inputs, outputs)

        return restore_binding

    def detach_io(self) -> None:
        """Release every reference to the arrays of `bind_io`, so that they can be unmapped."""
        raise NotImplementedError

    def get_data_outputs(self) -> list[Array]:
        """Return the outputs at `data_output_indices`, which are valid until the next run."""
        return []

    def get_symbol_values(self) -> SymbolValues:
        """Return `sizes`, with the dimensions that the last run defined from data."""
        return self.sizes or {}

    def list_profile_units(self) -> Iterable[ProfileUnit]:
        """Return the units of one run, each of which must be run before the next is requested."""
        raise NotImplementedError

    def close(self) -> None:
        """Release the threads and the device resources."""
        raise NotImplementedError
