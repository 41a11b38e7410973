"""Mapping machine code. The memory is never writable and executable at the same time."""

from collections.abc import Callable
from typing import Any

from lite.dtypes import Array
from lite.errors import UnsupportedError
from lite_targets.cpu.architectures import ARCHITECTURES
from lite_targets.cpu.runtime.systems import require_operating_system


class ExecutableMemory:
    """An executable copy of `code` at `address`, which is mapped for this object's lifetime."""

    def __init__(self, code: Array, architecture: str) -> None:
        self._system = require_operating_system()
        try:
            self._memory, self.address = self._system.map_code(code)
        except OSError as error:
            raise UnsupportedError(
                f"this system forbids generated code ({error.strerror}); use the numpy target"
            ) from error
        ARCHITECTURES[architecture].flush_instruction_cache(self.address, self.address + code.size)

    def bind_function(self, offset: int, *argument_types: Any) -> Callable[..., None]:
        """Return the function at `offset`. Arguments beyond `argument_types` are ctypes objects."""
        return self._system.bind_function(self.address + offset, *argument_types)
