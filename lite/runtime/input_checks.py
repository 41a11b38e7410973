"""Ordering, converting and validating the inputs that a caller passes to `run`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lite.dtypes import Array
from lite.errors import InputError, MissingArgumentError
from lite.ir.spec import TensorSpec, get_tensor_index

if TYPE_CHECKING:
    from lite.ir.extent import Dim, Shape


def order_inputs(specs: Sequence[TensorSpec], inputs: Any) -> Sequence[Any]:
    """Return `inputs`, which is an array, a sequence or a mapping, as one item per spec."""
    if isinstance(inputs, Mapping):
        items = {get_tensor_index(specs, str(name), "input"): x for name, x in inputs.items()}
        if len(items) < len(inputs):
            raise InputError(f"{list(inputs)} names an input twice")
        if missing := [spec.name for index, spec in enumerate(specs) if index not in items]:
            raise MissingArgumentError(f"no value is given for the inputs {missing}")
        return [items[index] for index in range(len(specs))]
    is_sequence = isinstance(inputs, list | tuple)
    if not is_sequence or (len(specs) == 1 and _is_tensor_literal(specs[0], inputs)):
        inputs = [inputs]
    check_tensor_count(specs, inputs, "input")
    return inputs


def convert_inputs(specs: Sequence[TensorSpec], items: Sequence[Any]) -> list[Array]:
    """Return `items`, one per spec, as arrays of the element types of `specs`."""
    return [_convert_input(index, spec, items[index]) for index, spec in enumerate(specs)]


def arrange_inputs(specs: Sequence[TensorSpec], inputs: Any) -> list[Array]:
    """Apply `order_inputs` and `convert_inputs` to `inputs`."""
    return convert_inputs(specs, order_inputs(specs, inputs))


def check_tensor_count(specs: Sequence[TensorSpec], tensors: Sequence[object], role: str) -> None:
    """Raise unless there is one of `tensors` per spec. `role` is `input` or `output`."""
    if len(tensors) != len(specs):
        error_type = MissingArgumentError if len(tensors) < len(specs) else InputError
        names = [spec.name for spec in specs]
        raise error_type(
            f"the model has {len(specs)} {role}s, {names}, but {len(tensors)} are given"
        )


def make_mismatch_error(
    role: str, index: int, spec: TensorSpec, array: Array, hint: str = ""
) -> InputError:
    """Return the error for an `array` whose type or shape does not match `spec`."""
    actual = TensorSpec("", array.dtype, array.shape)
    return InputError(f"{role} {index} ({spec.name!r}) must be {spec}, but is {actual}{hint}")


def match_inputs(specs: Sequence[TensorSpec], arrays: Sequence[Array]) -> dict[str, int]:
    """Check `arrays` against `specs`, and return the value of each dynamic dimension by name."""
    sizes: dict[str, int] = {}
    for index, (spec, array) in enumerate(zip(specs, arrays, strict=True)):
        if array.dtype != spec.dtype:
            raise make_mismatch_error("input", index, spec, array)
        if not _is_compatible_shape(spec.shape, array.shape):
            hint = _get_shape_hint(spec.shape, array.shape)
            raise make_mismatch_error("input", index, spec, array, hint)
        for dim, size in zip(spec.shape, array.shape, strict=True):
            is_dynamic = dim != size  # A static dimension has already matched.
            if is_dynamic and sizes.setdefault(str(dim), size) != size:
                hint = f"; {dim} is already {sizes[str(dim)]}"
                raise make_mismatch_error("input", index, spec, array, hint)
    return sizes


def _is_compatible_shape(expected: Shape, actual: Sequence[int]) -> bool:
    def is_compatible_dim(dim: Dim, size: int) -> bool:
        symbol = getattr(dim, "symbol", None)
        return symbol.low <= size <= symbol.high if symbol else dim == size

    return len(expected) == len(actual) and all(map(is_compatible_dim, expected, actual))


def _get_shape_hint(expected: Shape, actual: tuple[int, ...]) -> str:
    """Return a hint if a batch axis or a transposition would make `actual` match `expected`."""
    if _is_compatible_shape(expected, (1, *actual)):
        return "; add the batch axis, as in x[None]"
    for order, layout in (((0, 3, 1, 2), "NCHW"), ((0, 2, 3, 1), "NHWC")):
        if len(actual) == 4 and _is_compatible_shape(expected, [actual[axis] for axis in order]):
            return f"; the model expects {layout}, as in x.transpose{order}"
    return ""


def _is_tensor_literal(spec: TensorSpec, inputs: Sequence[Any]) -> bool:
    """Return whether the list `inputs` is the only input itself, not a list that contains it."""
    depth, item = 0, inputs
    while isinstance(item, list | tuple) and item:
        depth, item = depth + 1, item[0]
    return len(inputs) != 1 or depth + np.ndim(item) == len(spec.shape)


def _convert_input(index: int, spec: TensorSpec, item: Any) -> Array:
    """Convert `item` to the element type of `spec` if that preserves its meaning.

    Pixels or quantized values of another type would represent other numbers, so they are rejected.
    """
    try:
        array = np.asarray(item)
    except ValueError as error:
        raise InputError(f"input {index} ({spec.name!r}) is not an array: {error}") from None
    if array.dtype == spec.dtype:
        return array
    is_literal = isinstance(item, list | tuple | int)
    actual_kind, expected_kind = array.dtype.kind, spec.dtype.kind
    if array.size == 0 and is_literal:
        return array.astype(spec.dtype)
    if expected_kind == "f" and (actual_kind == "f" or (actual_kind in "iu" and is_literal)):
        with np.errstate(over="ignore"):
            return array.astype(spec.dtype)
    is_convertible = is_literal or spec.dtype.itemsize >= 4 or array.dtype.name == spec.dtype.name
    if expected_kind in "iu" and actual_kind in "iu" and is_convertible:
        converted = array.astype(spec.dtype)
        if np.array_equal(converted, array):
            return converted
        raise make_mismatch_error("input", index, spec, array, ", with values that do not fit")
    hint = f"; it is quantized with {spec.quantization}" if spec.quantization else ""
    raise make_mismatch_error("input", index, spec, array, hint)
