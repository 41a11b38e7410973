"""Base classes that give a lowering access to the inputs and attributes of a source node."""

from collections.abc import Sized
from typing import Any

from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.value import Value

REQUIRED: Any = object()
"""The `default` of an attribute that must be present."""


class Operands:
    """The inputs of a source node by index, of which any may be absent."""

    tensors: Sized

    def get_optional(self, index: int) -> Value | None:
        """Return input `index`, or None if it is absent."""
        raise NotImplementedError

    def __getitem__(self, index: int) -> Value:
        if (value := self.get_optional(index)) is None:
            raise MalformedModelError(f"input {index} is missing")
        return value

    def list_inputs(self) -> list[Value]:
        """Return all inputs, none of which may be absent."""
        return [self[index] for index in range(len(self.tensors))]


class Attributes:
    """The attributes of a source node by name."""

    def get_attribute(self, name: str, /, default: Any = REQUIRED) -> Any:
        """Return the attribute `name`, or `default` if it is absent."""
        raise NotImplementedError

    def get_choice(self, name: str, *supported_values: Any) -> Any:
        """Return the attribute `name`, one of `supported_values`, whose first is the default."""
        if (value := self.get_attribute(name, supported_values[0])) not in supported_values:
            raise UnsupportedError(
                f"{name.split()[0]}={value!r} is not supported: "
                f"expected one of {list(supported_values)}"
            )
        return value
