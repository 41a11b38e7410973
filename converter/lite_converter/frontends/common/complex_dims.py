"""Replacing long dimension expressions by symbols, so that no model exceeds their limits."""

from lite.ir.extent import Dim, Extent, maximum
from lite.ir.value import Value
from lite_converter.building.builder import Builder
from lite_converter.building.symbolic_shapes import (
    is_symbolic,
    is_too_complex,
    make_symbolic_value,
    map_elements,
)


def bind_complex_dims(b: Builder, value: Value) -> Value:
    """Return `value` with a symbol for each dimension whose expression is too complex."""
    if not any(map(is_too_complex, value.shape)):
        return value
    return b.reshape(value, [b.bind_dim(x) if is_too_complex(x) else x for x in value.shape])


def bind_all_dims(b: Builder, value: Value) -> Value:
    """Return `value` with symbols for all expressions in its shape and its integer elements."""

    def bind_signed_dim(dim: Dim) -> Dim:
        if not isinstance(dim, Extent) or dim.symbol:
            return dim
        return b.bind_dim(maximum(dim, 0)) - b.bind_dim(maximum(-dim, 0))

    if value.data is not None and is_symbolic(value) and value.dtype.kind == "i":
        elements = map_elements(bind_signed_dim, value.data)
        return make_symbolic_value(value.name, elements, value.dtype)
    return b.reshape(value, [b.bind_dim(dim) for dim in value.shape])
