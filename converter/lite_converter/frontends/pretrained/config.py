"""Typed access to the settings of a checkpoint, which come from an untrusted file."""

import json
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lite.errors import MalformedModelError, UnsupportedError
from lite_converter.frontends.common.error_context import translate_decode_errors

_MAX_SIZE = 2**30 - 1


@dataclass(frozen=True)
class Config:
    """The settings `values`, from the file or section `name`. Null equals an absent key.

    A getter without a `default` requires its key.
    """

    name: str
    values: Mapping[str, Any]

    @staticmethod
    def from_json(name: str, text: str) -> Config:
        """Parse `text`, which must be a JSON object."""
        with translate_decode_errors(name, ValueError, RecursionError):
            values = json.loads(text)
        if not isinstance(values, dict):
            raise MalformedModelError(f"{name} must be a JSON object, got {reprlib.repr(values)}")
        return Config(name, values)

    def __contains__(self, key: str) -> bool:
        return self.values.get(key) is not None

    def with_defaults(self, **defaults: Any) -> Config:
        """Return these settings, with `defaults` for the keys that do not occur, even as null."""
        return Config(self.name, {**defaults, **self.values})

    def get_value[T](self, key: str, value_type: type[T], default: T | None = None) -> T:
        """Return the value of `key`, which must be of `value_type`. An int is also a float."""
        value: Any = self.values[key] if key in self else default
        if value_type is float and type(value) is int and abs(value) < 2**64:
            value = float(value)
        self.require(type(value) is value_type, key, f"of type {value_type.__name__}")
        return value

    def get_size(self, key: str, default: int | None = None) -> int:
        """Return the positive integer `key`."""
        size = self.get_value(key, int, default)
        self.require(0 < size <= _MAX_SIZE, key, f"in [1, {_MAX_SIZE}]")
        return size

    def get_number(self, key: str, default: float | None = None) -> float:
        """Return the positive number `key`."""
        number = self.get_value(key, float, default)
        self.require(1e-30 <= number <= 1e30, key, "in [1e-30, 1e30]")
        return number

    def get_list[T](self, key: str, item_type: type[T]) -> list[T]:
        """Return the list `key` of `item_type`. It may be a single item, or absent if empty."""
        value = self.values[key] if key in self else []
        items = value if isinstance(value, list) else [value]
        self.require(
            all(type(x) is item_type for x in items), key, f"a list of {item_type.__name__}"
        )
        return items

    def get_section(self, key: str) -> Config:
        """Return the nested settings `key`, which are empty if it is absent."""
        return Config(f"{self.name}: {key}", self.get_value(key, dict, {}))

    def select_prefix(self, prefix: str) -> Config:
        """Return the settings whose keys start with `prefix`, without it."""
        items = {k.removeprefix(prefix): x for k, x in self.values.items() if k.startswith(prefix)}
        return Config(f"{self.name}: {prefix.rstrip('.')}", items)

    def get_choice[T](self, key: str, *supported: T) -> T:
        """Return the value of `key`, which must be one of `supported`. The first is the default."""
        value = self.values[key] if key in self else supported[0]
        if value not in supported:
            raise UnsupportedError(
                f"{self.name}: {key} is {reprlib.repr(value)}, which is not supported: "
                f"expected {' or '.join(map(json.dumps, supported))}"
            )
        return value

    def require(self, condition: bool, key: str, expected: str) -> None:
        """Raise `MalformedModelError` unless `condition`, which states that `key` is `expected`."""
        if not condition:
            actual = reprlib.repr(self.values[key]) if key in self else "no value"
            raise MalformedModelError(f"{self.name}: {key} must be {expected}, got {actual}")
