"""The operator registry, and the decorator that declares an operator in it."""

import dataclasses
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, dataclass_transform

import lite.ops
from lite.errors import InputError, UnsupportedError
from lite.ir.operator import Operator
from lite.system.discovery import import_submodules

T = TypeVar("T", bound=Operator)


class _OperatorRegistry(dict[str, type[Operator]]):
    """Imports the core operators at the first failed lookup, since a compiled model needs none."""

    def __missing__(self, name: str) -> type[Operator]:
        import_submodules(lite.ops.__name__)
        if name not in self:
            raise KeyError(name)
        return self[name]


OPERATORS = _OperatorRegistry()


def find_operator_type(name: str, version: int, subject: str) -> type[Operator]:
    """Return the operator `name`, or raise that `subject` needs `version` of it."""
    with suppress(KeyError):
        if version <= OPERATORS[name].version:
            return OPERATORS[name]
    raise UnsupportedError(
        f"{subject} needs version {version} of the operator {name!r}: "
        "import the module that declares it before loading, or upgrade edgelite"
    )


@dataclass_transform(frozen_default=True)
def operator(
    name: str,
    *,
    inputs: int | tuple[int, int] = 1,
    version: int = 1,
    registry: dict[str, type[Operator]] = OPERATORS,
) -> Callable[[type[T]], type[T]]:
    """Declare a subclass of `Operator` under the `name` that files store.

    `inputs` is the input count, or its minimum and maximum. A file that requires a higher `version`
    is rejected. The class becomes a frozen dataclass whose fields are its attributes.
    """

    def declare_operator(cls: type[T]) -> type[T]:
        if not cls.__module__.startswith(("lite.", "lite_targets.")):
            import_submodules(lite.ops.__name__)  # Detects a name collision with a core operator.
        existing = registry.get(name, cls)
        if (existing.__module__, existing.__qualname__) != (cls.__module__, cls.__qualname__):
            raise InputError(f"the operator {name!r} is already declared in {existing.__module__}")
        cls.op_name, cls.version = name, version
        cls.arity = (inputs, inputs) if isinstance(inputs, int) else inputs
        registry[name] = dataclasses.dataclass(frozen=True)(cls)
        return cls

    return declare_operator
