"""Converting an operator to and from the attribute values that a file stores.

A file stores scalars and flat lists. An attribute that is a tuple of `NamedTuple` records is
stored as one list per field, named `attribute.field`, which is also the fastest form to read.
"""

import dataclasses
import functools
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from lite.dtypes import Array
from lite.errors import MalformedModelError
from lite.ir.operator import Operator

Scalar: TypeAlias = bool | int | float
"""An attribute that retains whichever of these types its value has."""

_get_type_hints: Callable[[Any], dict[str, Any]] = functools.cache(typing.get_type_hints)


def flatten_attributes(op: Operator) -> dict[str, Any]:
    """Return the attributes of `op` by name, with each tuple of records split into columns."""
    flattened: dict[str, Any] = {}
    for name, value in op.get_attributes().items():
        if value.__class__ is tuple and value and (fields := getattr(value[0], "_fields", None)):
            columns = zip(fields, zip(*value, strict=True), strict=True)
            flattened |= {f"{name}.{field}": column for field, column in columns}
        else:
            flattened[name] = value
    return flattened


def instantiate_operator(op_type: type[Operator], attributes: Mapping[str, Any]) -> Operator:
    """Return an instance of `op_type`, after checking the names and types of `attributes`."""
    hints = _get_type_hints(op_type)
    fields = {field.name: field for field in dataclasses.fields(op_type)}  # type: ignore[arg-type]
    arguments = dict(attributes)
    for name in {key.partition(".")[0] for key in attributes if "." in key} & fields.keys():
        arguments[name] = _pop_records(arguments, name, hints[name])
    for name, value in arguments.items():
        if name not in fields:
            raise MalformedModelError(f"{op_type.op_name} has the unknown attribute {name!r}")
        if not _is_instance(value, hint := hints[name]):
            expected = hint.__name__ if isinstance(hint, type) else hint
            raise MalformedModelError(
                f"the attribute {name!r} of {op_type.op_name} has the wrong type: "
                f"expected {expected}, got {type(value).__name__}"
            )
    for name, field in fields.items():
        if name not in arguments and field.default is field.default_factory is dataclasses.MISSING:
            raise MalformedModelError(f"{op_type.op_name} lacks the attribute {name!r}")
    return op_type(**arguments)


def _pop_records(attributes: dict[str, Any], name: str, hint: Any) -> tuple[Any, ...] | None:
    """Remove the columns of `name` from `attributes`, and return their records, or None."""
    record_type, *_ = typing.get_args(hint) or (None,)
    field_names = getattr(record_type, "_fields", ())
    columns = [attributes.pop(f"{name}.{field}", None) for field in field_names]
    if not columns or not all(isinstance(column, tuple) for column in columns):
        return None
    return tuple(map(typing.cast(Any, record_type), *columns))


def _is_instance(value: Any, hint: Any) -> bool:
    """Return whether `value` conforms to the type annotation `hint`."""
    origin = typing.get_origin(hint) or hint
    if origin in (tuple, list):
        item_hint = typing.get_args(hint)[0]
        if not isinstance(value, tuple):
            return False
        # Checking one item of each type keeps long lists cheap.
        representatives = dict(zip(map(type, value), value, strict=True)).values()
        return all(_is_instance(item, item_hint) for item in representatives)
    if origin in (types.UnionType, typing.Union):
        return any(_is_instance(value, option) for option in typing.get_args(hint))
    if origin is bool:  # ONNX has no boolean attributes, and stores 0 or 1.
        return isinstance(value, int) and value in (0, 1)
    if origin is int:
        return isinstance(value, int) and not isinstance(value, bool)
    accepted = {Array: np.ndarray, float: (int, float)}.get(origin, origin)
    return isinstance(accepted, type | tuple) and isinstance(value, accepted)
