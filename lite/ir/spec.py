"""`TensorSpec`: the description of a model input or output that callers see."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from lite.dtypes import DType
from lite.errors import MalformedModelError, OutOfRangeError
from lite.ir.quantization import Quantization
from lite.limits import MAX_ELEMENTS
from lite.records import FrozenRecord

if TYPE_CHECKING:
    from lite.ir.extent import Dim, Shape
    from lite.ir.value import Value


class TensorSpec(FrozenRecord):
    """An input or output. A dimension is an int, or an `Extent` that each run's inputs set."""

    name: str
    dtype: DType
    shape: Shape
    quantization: Quantization | None = None
    lod_level: int = 0
    alias: str | None = None
    """An alternative name, such as the one in a TFLite signature."""

    @staticmethod
    def from_value(value: Value, alias: str | None = None) -> TensorSpec:
        """Return the spec of `value`."""
        return TensorSpec(
            value.name, value.dtype, value.shape, value.quantization, value.lod_level, alias
        )

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(describe_dim, self.shape))}]"

    @property
    def is_static(self) -> bool:
        """Whether the shape has no dynamic dimension."""
        return all(isinstance(dim, int | np.integer) for dim in self.shape)

    def largest_shape(self, first_axis: int = MAX_ELEMENTS) -> tuple[int, ...] | None:
        """Return the upper bound of each dimension, or None if one is unbounded.

        `first_axis` replaces the first dimension if that is unbounded.
        """
        from lite.ir.extent import UNBOUNDED, get_bounds

        shape = [get_bounds(dim)[1] for dim in self.shape]
        if shape[:1] == [UNBOUNDED]:
            shape[0] = first_axis
        return None if UNBOUNDED in shape else tuple(shape)


def make_specs(
    values: Sequence[Value], metadata: Mapping[str, str], role: str
) -> tuple[TensorSpec, ...]:
    """Return the specs of `values`, with the aliases that `metadata` stores for `role`.

    `role` is `inputs` or `outputs`.
    """
    aliases = {}
    if "aliases" in metadata:
        import json  # Imported lazily: few models have aliases, and it takes a board several ms.

        try:
            aliases = {name: alias for alias, name in json.loads(metadata["aliases"])[role].items()}
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise MalformedModelError(f"the aliases of the model's {role} are corrupt") from error
    return tuple(TensorSpec.from_value(value, aliases.get(value.name)) for value in values)


def describe_dim(dim: Dim) -> str:
    """Return `dim` as text, with its range if it is a bounded symbol."""
    from lite.ir.extent import UNBOUNDED, Extent, find_broadcast_operands

    symbol = dim.symbol if isinstance(dim, Extent) else None
    if symbol and symbol.high != UNBOUNDED:
        return f"{symbol.name}={symbol.low}..{symbol.high}"
    if operands := find_broadcast_operands(dim):
        return f"broadcast({', '.join(map(describe_dim, operands))})"
    return str(dim)


def split_shape(text: str) -> list[str]:
    """Return the dimensions in `text`, as in `1,3,8,8`, `1x3x8x8` or `[1, 3, 8, 8]`."""
    dims = text.strip("[]() ").lower().replace("x", ",").removesuffix(",")
    return [dim.strip() for dim in dims.split(",")] if dims else []


def get_tensor_index(specs: Sequence[TensorSpec], key: int | str, role: str) -> int:
    """Return the index in `specs` of `key`, which is an index, a name or an alias."""
    names = [spec.name for spec in specs]
    if isinstance(key, str):
        for candidates in (names, [spec.alias for spec in specs]):
            if key in candidates:
                return candidates.index(key)
    if not isinstance(key, str) and 0 <= key < len(specs):
        return key
    raise OutOfRangeError(f"the model has no {role} {key!r}; its {role}s are {names}")
