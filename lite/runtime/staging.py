"""Staging buffers: for small tensors, a copy is faster than validating and binding an array."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from lite.dtypes import Array
from lite.runtime.session import Session
from lite.system.memory import allocate_aligned

MAX_STAGED_BYTES = 32 * 1024
"""The total size of the inputs and outputs up to which they are staged."""
MAX_STAGINGS = 8
"""The number of input shapes whose buffers a predictor retains."""

SingleInput: TypeAlias = tuple[Any, Any, Any, Any, list[Array]]
"""The only input's shape, dtype and buffer; the output if there is only one; and all outputs.

A plain tuple unpacks faster than a `NamedTuple`.
"""
NO_SINGLE_INPUT: SingleInput = (None, None, None, None, [])


class Staging:
    """Buffers for one set of input shapes, bound to `session`. `restore` binds them again."""

    __slots__ = ("inputs", "outputs", "restore", "single_input")

    def __init__(self, session: Session, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        self.inputs, self.outputs = [*map(_copy_aligned, inputs)], [*map(_copy_aligned, outputs)]
        self.restore = session.bind_restorably(self.inputs, self.outputs)
        self.single_input: SingleInput = NO_SINGLE_INPUT
        if len(inputs) == 1:
            buffer, output = self.inputs[0], self.outputs[0] if len(outputs) == 1 else None
            self.single_input = (buffer.shape, buffer.dtype, buffer, output, self.outputs)


def _copy_aligned(array: Array) -> Array:
    copy = allocate_aligned(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
