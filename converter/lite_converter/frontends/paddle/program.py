"""The format-independent representation of a Paddle program, read from a ProgramDesc or PIR."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lite.dtypes import DType
from lite.errors import UnsupportedError

type Slots = Mapping[Any, Sequence[str]]
"""Variable names by slot. The key is the slot's name in a ProgramDesc, and its index in PIR."""

_DTYPE_NAMES = {
    0: "bool", 1: "int16", 2: "int32", 3: "int64", 4: "float16", 5: "float32", 6: "float64",
    20: "uint8", 21: "int8",
}  # fmt: skip


def decode_element_type(element: int | str) -> DType:
    """Return the dtype for `element`, which is a ProgramDesc type code or a dtype name."""
    name = _DTYPE_NAMES.get(element) if isinstance(element, int) else element
    if name not in _DTYPE_NAMES.values():
        supported = list(_DTYPE_NAMES.values())
        raise UnsupportedError(
            f"the element type must be one of {supported}, got Paddle's type {element}"
        )
    return np.dtype(name)


@dataclass(frozen=True)
class Variable:
    """The declared type of a dense tensor. A dynamic dimension in `shape` is negative."""

    element: int | str
    shape: tuple[int, ...]
    lod_level: int = 0


@dataclass(frozen=True)
class Operation:
    """One operator instance. In PIR, `kind` has a dialect prefix, as in `pd_op.conv2d`."""

    kind: str
    inputs: Slots
    outputs: Slots
    attributes: Mapping[str, Any]

    def list_input_names(self) -> list[str]:
        """Return the variable names in all input slots."""
        return [name for names in self.inputs.values() for name in names]

    def list_output_names(self) -> list[str]:
        """Return the variable names in all output slots."""
        return [name for names in self.outputs.values() for name in names]


@dataclass(frozen=True)
class Program:
    """The declarations and the operations of a model's main block.

    `parameters` names the variables in the weight files, in storage order. `paddle_major_version`
    is the version that wrote the file, or 0 if it is not recorded.
    """

    variables: Mapping[str, Variable]
    parameters: Sequence[str]
    inputs: Sequence[str]
    outputs: Sequence[str]
    operations: Sequence[Operation]
    paddle_major_version: int
