"""C structures, from one declaration of which come both their text and their layout."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from lite.dtypes import DType
from lite.ir.extent import round_up

_TYPE_ALIASES = {"lite_status": "int32_t", "lite_dtype": "int32_t", "float": "float32_t"}


class Field(NamedTuple):
    """A member or a parameter. If `length` is not 0, it is an array of that many elements."""

    c_type: str
    comment: str = ""
    length: int = 0


def is_pointer_type(c_type: str) -> bool:
    return c_type.endswith("*")


def get_scalar_dtype(c_type: str, pointer_bytes: int) -> DType:
    """Return the NumPy type that has the representation of `c_type`."""
    if is_pointer_type(c_type) or c_type in ("size_t", "intptr_t"):
        return np.dtype(f"{'i' if c_type == 'intptr_t' else 'u'}{pointer_bytes}")
    return np.dtype(_TYPE_ALIASES.get(c_type, c_type).removesuffix("_t"))


def format_declaration(c_type: str, name: str) -> str:
    """Return the declaration of `name`, as in `int32_t count` and `void *data`."""
    return c_type + name if is_pointer_type(c_type) else f"{c_type} {name}"


class Struct:
    """A structure whose members are naturally aligned, as in every supported C ABI."""

    def __init__(self, comment: str, **fields: Field | str) -> None:
        self.comment = comment
        self.fields: Mapping[str, Field] = {
            name: Field(field) if isinstance(field, str) else field
            for name, field in fields.items()
        }

    def get_dtype(self, pointer_bytes: int) -> DType:
        """Return the structured type that has this layout on a CPU with `pointer_bytes`."""
        formats, offsets, size, alignment = list[object](), [], 0, 1
        for field in self.fields.values():
            dtype = get_scalar_dtype(field.c_type, pointer_bytes)
            formats.append((dtype, field.length) if field.length else dtype)
            offsets.append(round_up(size, dtype.itemsize))
            size = offsets[-1] + dtype.itemsize * max(field.length, 1)
            alignment = max(alignment, dtype.itemsize)
        layout = {"formats": formats, "offsets": offsets, "itemsize": round_up(size, alignment)}
        return np.dtype({"names": list(self.fields), **layout})  # type: ignore[call-overload]
