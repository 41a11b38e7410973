"""Validating the JSON fields of a received message against their expected types."""

import dataclasses
import reprlib
from types import UnionType
from typing import Any, get_args, get_origin

from lite_tools.terminal import escape_control_codes
from lite_tools.wire.errors import BoardError

_MAX_NUMBER = 2**63


def parse_field(value: Any, expected_type: Any, name: str) -> Any:
    """Return the JSON `value` of the field `name` as an `expected_type`, or raise `BoardError`.

    `expected_type` is a scalar type, a dataclass, or a union, list, tuple or dict of those. An
    `int` must be nonnegative and a `float` finite. A `str` has its control codes escaped.
    """
    origin, type_arguments = get_origin(expected_type), get_args(expected_type)
    if origin is UnionType:
        return parse_field(
            value, type(value) if type(value) in type_arguments[1:] else type_arguments[0], name
        )
    if origin is list and type(value) is list:
        return [parse_field(item, type_arguments[0], name) for item in value]
    if origin is tuple and type(value) is list and len(value) == len(type_arguments):
        return tuple(parse_field(*pair, name) for pair in zip(value, type_arguments, strict=True))
    if origin is dict and type(value) is dict:
        return {key: parse_field(item, type_arguments[1], name) for key, item in value.items()}
    if (
        isinstance(expected_type, type)
        and dataclasses.is_dataclass(expected_type)
        and type(value) is dict
    ):
        members = dataclasses.fields(expected_type)
        return expected_type(
            *(parse_field(value.get(member.name), member.type, member.name) for member in members)
        )
    if not _is_valid_scalar(value, expected_type):
        raise BoardError(
            f"the field {name!r} of a message is missing or invalid: "
            f"expected {expected_type.__name__}, got {reprlib.repr(value)}"
        )
    return escape_control_codes(value) if expected_type is str else value


def _is_valid_scalar(value: Any, expected_type: Any) -> bool:
    if expected_type is float:
        return type(value) in (int, float) and abs(value) < _MAX_NUMBER
    return type(value) is expected_type and (expected_type is not int or 0 <= value < _MAX_NUMBER)
