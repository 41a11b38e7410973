"""The interface of an operating system on which generated code runs.

The code is the same on every system, and follows the calling convention of Linux. A system with
another convention adapts each call into and out of it.
"""

from collections.abc import Callable, Mapping
from typing import Any

from lite.dtypes import Array
from lite.records import FrozenRecord


class Processor(FrozenRecord):
    """A processor, as this process sees it."""

    architecture: str
    features: set[str]
    model: str
    part_numbers: frozenset[int] = frozenset()
    """The part numbers of its Arm cores."""


class OperatingSystem:
    """A method raises `OSError` if the system refuses a resource."""

    def detect_processor(self) -> Processor:
        """Return the processor, with only the features that this system lets a process use."""
        raise NotImplementedError

    def read_cache_sizes(self) -> dict[int, int]:
        """Return the bytes of the first core's data caches by level, for the levels it knows."""
        raise NotImplementedError

    def map_code(self, code: Array) -> tuple[object, int]:
        """Return an object that owns a read-only, executable copy of `code`, and its address."""
        raise NotImplementedError

    def bind_function(self, address: int, *argument_types: Any) -> Callable[..., None]:
        """Return the generated function at `address`, which takes at most four arguments.

        Those beyond `argument_types` must be ctypes objects, which are cheaper to pass.
        """
        raise NotImplementedError

    def get_pool_functions(self) -> Mapping[int, int]:
        """Return the address of the function for each slot in `frame.POOL_FUNCTIONS`."""
        raise NotImplementedError

    def start_worker(self, routine: int, argument: int, semaphore: int) -> object:
        """Initialize the `semaphore`, start a thread at `routine(argument)` and return a handle.

        All three are addresses.
        """
        raise NotImplementedError

    def stop_worker(self, handle: Any, semaphore: int) -> None:
        """Post the `semaphore`, wait for the thread of `handle` to end, and free both."""
        raise NotImplementedError
