"""The interface that a target implements, and target lookup by name."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lite.errors import UnsupportedError
from lite.format import read_model
from lite.runtime.executable import Executable
from lite.system.discovery import create_target
from lite.system.files import ModelSource
from lite.tensor.storage import Allocator

if TYPE_CHECKING:
    from lite.ir.graph import Graph
    from lite.precision import Precision


class Target(Allocator):
    """A back end that compiles graphs to executables."""

    name: str

    def obstacle(self) -> str | None:
        """Return the reason why the target is unavailable on this machine, or None."""
        return None

    def describe(self) -> str:
        """Return a description of the device that the target would use on this machine."""
        raise NotImplementedError

    def select_precision(self, precision: Precision) -> Target:
        """Return a target like this one that computes in `precision`, which is not `fp32`."""
        raise UnsupportedError(f"precision {precision} requires the cpu target, got {self.name}")

    def compile(self, graph: Graph) -> Executable:
        """Return the executable for `graph`."""
        raise NotImplementedError

    def load(self, source: ModelSource) -> Executable:
        """Compile `source`, a `.lite` path or buffer. A target with a cache overrides this."""
        return self.compile(read_model(source))


def find_target(name: str) -> Target:
    """Return the target called `name`. `NAME:DEVICE` selects a device of a built-in target."""
    return create_target(name)
