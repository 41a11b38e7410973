"""Symbolic shape arithmetic: folding operators over small tensors of dynamic dimensions.

A symbolic tensor is a constant whose `data` contains Python objects: a `Dim` for an integer, a
`Dim` that is 0 or 1 for a boolean, and a `Ratio` for a float.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lite.dtypes import Array
from lite.ir.extent import ComplexityError, Dim, Extent, get_bounds, maximum, minimum
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops import elementwise
from lite.ops.functions import Remainder
from lite.ops.logic import Bitwise, Compare, Not, Where
from lite.ops.movement import DataMovement, Gather
from lite.ops.reduction import Reduce

_MAX_ELEMENTS = 256
# Up to this denominator, the float32 product of a dimension and a fraction is exact.
_MAX_DENOMINATOR = 256
# One operator multiplies the length of an expression by up to about 10.
_MAX_TEXT_LENGTH, _MAX_DEGREE = 1500, 40


@dataclass(frozen=True)
class Ratio:
    """A symbolic float: the exact quotient `numerator / denominator`."""

    numerator: Dim
    denominator: int = 1


class _InexactError(Exception):
    """The result has no exact symbolic expression, so it must be computed at run time."""


def is_symbolic(value: Value) -> bool:
    """Return whether the elements of `value` are expressions of dynamic dimensions."""
    return value.data is not None and value.data.dtype == object


def is_known(value: Value) -> bool:
    """Return whether `value` is a constant with numeric, not symbolic, elements."""
    return value.is_constant and not is_symbolic(value)


def make_symbolic_value(name: str, elements: Any, dtype: Any = np.int64) -> Value:
    """Return a tensor of `elements`, which is an ordinary constant if none of them is dynamic."""
    array, dtype = np.array(elements, object), np.dtype(dtype)
    if any(isinstance(getattr(x, "numerator", x), Extent) for x in array.flat):
        return Value(name, dtype, array.shape, data=array)
    if dtype.kind == "f":
        array = map_elements(lambda x: x.numerator / x.denominator, array)
    return Value.from_array(name, array.astype(dtype))


def is_negative(dim: Dim) -> Dim:
    """Return an expression that is 1 if `dim` is negative, and 0 otherwise."""
    return minimum(maximum(-dim, 0), 1)


def fold_symbolic(node: Node) -> Value | None:
    """Return the output of `node`, whose inputs are constant or symbolic, or None if inexact."""
    values = (*node.inputs, *node.outputs)
    if any(v.quantization or v.size > _MAX_ELEMENTS for v in values):  # type: ignore[operator]
        return None
    try:
        return make_symbolic_value(node.output.name, _evaluate_node(node), node.output.dtype)
    except _InexactError, ComplexityError:
        return None


def fold_element(node: Node, operands: Sequence[Dim | Ratio | float]) -> Dim | Ratio | None:
    """Apply the elementwise `node` to one element of each input, or return None if inexact."""
    try:
        return _evaluate_element(
            node, *(_convert_to_ratio(x) if isinstance(x, float) else x for x in operands)
        )
    except _InexactError, ComplexityError:
        return None


def is_too_complex(dim: Dim) -> bool:
    """Return whether further arithmetic on `dim` may exceed the limits of an expression."""
    return isinstance(dim, Extent) and (
        len(str(dim)) > _MAX_TEXT_LENGTH or dim.degree > _MAX_DEGREE
    )


def map_elements(function: Callable[..., Any], *arrays: Array) -> Array:
    """Return the object array of `function` on the broadcast elements of `arrays`."""
    return np.array(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _get_symbolic_elements(value: Value) -> Array:
    assert value.data is not None
    if is_symbolic(value):
        return value.data
    return map_elements(
        _convert_to_ratio if value.dtype.kind == "f" else int, value.data.astype(object)
    )


def _convert_to_ratio(number: float) -> Ratio:
    if not (number * _MAX_DENOMINATOR).is_integer() or abs(number) > 2**24:
        raise _InexactError
    return Ratio(*number.as_integer_ratio())


def _evaluate_node(node: Node) -> Any:
    """Return the symbolic elements of the output of `node`, or raise `_InexactError`."""
    op, arrays = node.op, [_get_symbolic_elements(value) for value in node.inputs]
    if isinstance(op, DataMovement):
        return op.compute(*arrays)
    if isinstance(op, Gather):
        if is_symbolic(node.inputs[1]):
            raise _InexactError
        return op.compute(arrays[0], node.inputs[1].get_real_data())
    kind = node.inputs[-1].dtype.kind
    if isinstance(op, Reduce) and op.kind in _REDUCTIONS and kind == "i":
        combine: Any = np.frompyfunc(_REDUCTIONS[op.kind], 2, 1)
        reduce_axis = functools.partial(combine.reduce, keepdims=True)
        return functools.reduce(reduce_axis, op.axes, arrays[0])
    return map_elements(functools.partial(_evaluate_element, node), *arrays)


def _evaluate_element(node: Node, *operands: Any) -> Dim | Ratio:
    """Apply the elementwise `node` to one element of each input, or raise `_InexactError`."""
    kind = node.inputs[-1].dtype.kind
    if kind == "u" or node.output.dtype.kind == "u":
        raise _InexactError
    result = (_evaluate_float_op if kind == "f" else _evaluate_integer_op)(node, *operands)
    if is_too_complex(result.numerator if isinstance(result, Ratio) else result):
        raise _InexactError
    return result


_REDUCTIONS = {"sum": operator.add, "prod": operator.mul, "max": maximum, "min": minimum}
_INTEGER_OPS: dict[type, Callable[..., Dim]] = {
    elementwise.Add: operator.add,
    elementwise.Subtract: operator.sub,
    elementwise.Multiply: operator.mul,
    elementwise.Negate: operator.neg,
    elementwise.Maximum: maximum,
    elementwise.Minimum: minimum,
    elementwise.Abs: lambda x: maximum(x, -x),
    Where: lambda condition, a, b: b + condition * (a - b),
}


def _evaluate_integer_op(node: Node, *operands: Any) -> Dim | Ratio:
    """Apply the elementwise `node` to one integer or boolean element of each input."""
    (a, *_), b, output_dtype = operands, operands[-1], node.output.dtype
    match node.op:
        case op if type(op) in _INTEGER_OPS:
            return _INTEGER_OPS[type(op)](*operands)
        case elementwise.Cast() if output_dtype.kind == "b":
            return compare_dims("!=", a, 0)
        case elementwise.Cast() if output_dtype.itemsize >= 4:
            return Ratio(a) if output_dtype.kind == "f" else a
        case elementwise.Divide():
            return _divide_truncating(a, b)
        case Remainder(floored=floored):
            return a - b * (a // b if floored else _divide_truncating(a, b))
        case Compare(relation=relation):
            return compare_dims(relation, a, b)
        case Not() if output_dtype.kind == "b":
            return 1 - a
        case Bitwise(kind=kind) if output_dtype.kind == "b":
            return {"and": a * b, "or": maximum(a, b), "xor": a + b - 2 * a * b}[kind]
    raise _InexactError


def _evaluate_float_op(node: Node, *operands: Any) -> Dim | Ratio:
    """Apply the elementwise `node` to one `Ratio` of each input: `a / m` and `b / n`."""
    if isinstance(node.op, Where):
        raise _InexactError
    (a, m), (b, n) = ((x.numerator, x.denominator) for x in (operands[0], operands[-1]))
    match node.op:
        case elementwise.Add():
            return Ratio(a * n + b * m, m * n)
        case elementwise.Subtract():
            return Ratio(a * n - b * m, m * n)
        # Only power-of-two denominators are exact in float32; other products may be rounded.
        case elementwise.Multiply() if (m * n).bit_count() == 1:
            return Ratio(a * b, m * n)
        case elementwise.Divide() if isinstance(b, int) and b > 0 and m.bit_count() == 1:
            return Ratio(a * n, m * b)
        case elementwise.Negate():
            return Ratio(-a, m)
        case elementwise.Round(mode="down"):
            return Ratio(a // m)
        case elementwise.Round(mode="up"):
            return Ratio((a + m - 1) // m)
        case elementwise.Cast(dtype=dtype) if dtype.itemsize >= 4:
            return Ratio(a, m) if dtype.kind == "f" else _divide_truncating(a, m)
    raise _InexactError


def _divide_truncating(a: Dim, b: Dim) -> Dim:
    """Return `a / b` rounded toward zero. `b` must be positive."""
    if get_bounds(b)[0] < 0 or b == 0:
        raise _InexactError
    quotient = a // b
    return quotient if quotient * b == a else maximum(a, 0) // b - maximum(-a, 0) // b


def compare_dims(relation: str, a: Dim, b: Dim) -> Dim:
    """Return an expression that is 1 if `relation` holds between `a` and `b`, and 0 otherwise."""
    less, greater = is_negative(a - b), is_negative(b - a)
    strict_results = {"<": less, ">": greater, "!=": less + greater}
    return (strict_results | {">=": 1 - less, "<=": 1 - greater, "==": 1 - less - greater})[
        relation
    ]
