"""The limits on a model's size. `docs/reference/security.md` documents them."""

import math
from collections.abc import Iterable

from lite.errors import MemoryLimitError, UnsupportedError

MAX_BYTES = 16 << 30
MAX_ELEMENTS = 2**31 - 1
MAX_RANK = 16
MAX_NODES = 65_535
MAX_NESTING = 16
"""The maximum nesting depth of subgraphs."""
MAX_ITERATIONS = 100_000
"""The maximum number of subgraph executions for one outermost control-flow node."""
MAX_SPACING = 1 << 20
"""The maximum stride, dilation or padding of a sliding window."""
MAX_CHANNELS = 1 << 20
"""The maximum channel count of an image that a sliding window reads."""


def check_byte_count(byte_count: int, subject: str) -> None:
    """Raise `MemoryLimitError`, naming `subject`, if `byte_count` exceeds `MAX_BYTES`."""
    if byte_count > MAX_BYTES:
        raise MemoryLimitError(
            f"{subject} would take {byte_count:,} bytes; the limit is {MAX_BYTES:,}"
        )


def check_element_count(shape: Iterable[int], subject: str) -> None:
    """Raise `MemoryLimitError`, naming `subject`, if `shape` exceeds `MAX_ELEMENTS`.

    An empty axis counts as 1, because the other axes still determine strides and loop bounds.
    """
    if (element_count := math.prod(size or 1 for size in shape)) > MAX_ELEMENTS:
        raise MemoryLimitError(
            f"{subject} would have {element_count:,} elements; the limit is {MAX_ELEMENTS:,}"
        )


def describe_iteration_limit() -> str:
    """Return the message for a loop that exceeds `MAX_ITERATIONS`."""
    return f"the loop has not ended within the limit of {MAX_ITERATIONS:,} iterations"


def check_node_count(node_count: int) -> None:
    """Raise `UnsupportedError` if `node_count` exceeds `MAX_NODES`."""
    if node_count > MAX_NODES:
        raise UnsupportedError(f"the model has {node_count:,} nodes; the limit is {MAX_NODES:,}")
