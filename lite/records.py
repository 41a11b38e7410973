"""Frozen dataclasses that are cheap to declare, for the modules that a compiled model imports.

`dataclass` and `NamedTuple` compile methods for each class, which would take a third of the time
to a compiled model's first result. `FrozenRecord` has one generic implementation of each method.
"""

from collections.abc import Iterator
from typing import Any, ClassVar, Self, dataclass_transform


class _DataclassFields:
    """Creates `__dataclass_fields__` at its first use, by a function such as `replace`."""

    def __get__(self, instance: object, record_type: Any) -> Any:
        import dataclasses

        equivalent = dataclasses.make_dataclass(record_type.__name__, record_type.__match_args__)
        record_type.__dataclass_fields__ = vars(equivalent)["__dataclass_fields__"]
        return record_type.__dataclass_fields__


@dataclass_transform(frozen_default=True)
class FrozenRecord:
    """A subclass is like a `dataclass(frozen=True)`, and the functions of `dataclasses` accept it.

    Each annotation declares a field, and a class attribute is its default.
    """

    __match_args__: ClassVar[tuple[str, ...]] = ()
    _field_names: ClassVar[frozenset[str]]
    _required_names: ClassVar[frozenset[str]]

    def __init_subclass__(cls) -> None:
        names = (*cls.__match_args__, *cls.__annotations__)
        cls._field_names = frozenset(names)
        cls._required_names = frozenset(name for name in names if not hasattr(cls, name))
        cls.__match_args__, cls.__dataclass_fields__ = names, _DataclassFields()  # type: ignore[misc, attr-defined]

    def __init__(self, *values: Any, **named_values: Any) -> None:
        fields = self.__dict__
        fields.update(zip(self.__match_args__, values, strict=False), **named_values)
        is_each_stored = len(fields) == len(values) + len(named_values)
        if not (is_each_stored and self._required_names <= fields.keys() <= self._field_names):
            raise TypeError(
                f"{type(self).__name__} has the fields {self.__match_args__}, got "
                f"{len(values)} positional arguments and the keywords {tuple(named_values)}"
            )

    def __setattr__(self, name: str, value: object = None) -> None:
        raise AttributeError(f"cannot modify the field {name!r} of a {type(self).__name__}")

    __delattr__ = __setattr__

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and self._get_values() == other._get_values()

    def __hash__(self) -> int:
        return hash(self._get_values())

    def __repr__(self) -> str:
        fields = (f"{name}={getattr(self, name)!r}" for name in self.__match_args__)
        return f"{type(self).__name__}({', '.join(fields)})"

    def __iter__(self) -> Iterator[Any]:
        return iter(self._get_values())

    def replace(self, **changes: Any) -> Self:
        """Return a copy in which the fields in `changes` have new values."""
        return type(self)(**{name: getattr(self, name) for name in self.__match_args__} | changes)

    __replace__ = replace

    def _get_values(self) -> tuple[Any, ...]:
        return tuple([getattr(self, name) for name in self.__match_args__])
