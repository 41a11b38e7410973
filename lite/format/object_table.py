"""Decoding the objects that describe a compiled model. `litex_writer` encodes them.

A table lists each object after those that it refers to, as a kind and a tuple of arguments. An
argument is a scalar, a tuple of arguments, or a list that contains the index of an earlier object.
"""

import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from lite.dtypes import Array
from lite.errors import UnsupportedError

Entry: TypeAlias = tuple[str, tuple[Any, ...]]


class StoredObject:
    """Has the attributes in `field_indices`, and decodes each from `table` at its first use.

    A field requires all earlier entries, so those that the first run reads are stored first.
    `blocks` has the bytes of the arrays. If it is empty, each array and long text is None.
    """

    def __init__(
        self, field_indices: Mapping[str, int], table: Sequence[Entry], blocks: Sequence[Array]
    ) -> None:
        self._field_indices, self._table, self._blocks = field_indices, table, blocks
        self._objects: dict[int, Any] = {}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._field_indices:
            raise AttributeError(name)
        last_index = self._field_indices[name]
        for index in range(len(self._objects), last_index + 1):
            kind, arguments = self._table[index]
            try:
                decoded = self._create_object(kind, self._resolve(arguments))
            except (TypeError, ModuleNotFoundError) as error:
                raise UnsupportedError(
                    f"the file's {kind!r} does not match this installation ({error}): "
                    "run `lite compile` again"
                ) from error
            self._objects.setdefault(index, decoded)  # Concurrent threads all use the first one.
        setattr(self, name, self._objects[last_index])
        return self._objects[last_index]

    def _resolve(self, argument: Any) -> Any:
        if type(argument) is tuple:
            return tuple(map(self._resolve, argument))
        return self._objects[argument[0]] if type(argument) is list else argument

    def _create_object(self, kind: str, arguments: tuple[Any, ...]) -> Any:
        if kind in ("array", "text") and not self._blocks:
            return None
        if kind == "array":
            block_index, dtype, shape, strides = arguments
            return np.ndarray(shape, dtype, self._blocks[block_index], 0, strides)
        return (_CONSTRUCTORS.get(kind) or _import_record_type(kind))(*arguments)


@functools.cache
def _import_record_type(kind: str) -> Any:
    """Return the class `MODULE:NAME`, which is a dataclass, a named tuple or a `FrozenRecord`."""
    module_name, _, class_name = kind.partition(":")
    record_type = getattr(importlib.import_module(module_name), class_name, None)
    if not hasattr(record_type, "__match_args__"):
        raise TypeError("there is no such record type")
    return record_type


def _create_extent(*terms: Any) -> Any:
    from lite.ir.extent import Extent

    return Extent({term[1:]: term[0] for term in terms})


def _create_operator(name: str, version: int, attributes: tuple[tuple[str, Any], ...]) -> Any:
    from lite.ir.attributes import instantiate_operator
    from lite.ir.registry import find_operator_type
    from lite.steps import DELEGATES

    try:
        delegate_type = DELEGATES[name]
    except KeyError:
        return instantiate_operator(find_operator_type(name, version, "a node"), dict(attributes))
    return delegate_type(**dict(attributes))


_CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    "value": lambda value: value,
    "list": lambda *items: list(items),
    "dict": lambda *pairs: dict(pairs),
    "text": lambda array: str(array.data, "utf-8", "surrogatepass"),
    "dtype": np.dtype,
    "extent": _create_extent,
    "operator": _create_operator,
}
