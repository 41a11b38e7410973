"""Composite functions, decomposed into elementwise core operators that the targets fuse."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from lite.dtypes import Array
from lite.errors import UnsupportedError
from lite.ir.extent import product
from lite.ir.operator import Operator
from lite.ir.value import Value
from lite.ops import elementwise as e
from lite.ops.functions import Power, Remainder
from lite.ops.logic import Compare, Where
from lite.ops.movement import invert_permutation
from lite.ops.reduction import Normalize
from lite_converter.building.builder import Builder, normalize_axis
from lite_converter.building.symbolic_shapes import is_known
from lite_converter.frontends.common.tensor_ops import (
    build_matmul,
    build_pad,
    build_reduce,
    slice_axis,
)

type Operand = Expression | Value | float

_MAX_LRN_WINDOW = 1025


@dataclass(frozen=True)
class Expression:
    """A value whose arithmetic operators add nodes to the builder `b`."""

    b: Builder
    value: Value

    def make_operand(self, other: Operand) -> Value:
        """Return `other` as a value. A Python number becomes a constant of this value's type."""
        if isinstance(other, Expression | Value):
            return other if isinstance(other, Value) else other.value
        return self.b.add_constant(other, self.value.real_dtype)

    def apply_op(self, op: Operator, *others: Operand) -> Expression:
        """Add a node of `op` on this value and `others`."""
        return Expression(self.b, self.b.add_op(op, self.value, *map(self.make_operand, others)))

    def reduce_axes(self, kind: str, axes: Iterable[int]) -> Expression:
        """Add a reduction of `kind` over `axes`, which keep a size of 1."""
        return Expression(self.b, build_reduce(self.b, kind, self.value, axes, keep=True))

    def __add__(self, other: Operand) -> Expression:
        return self.apply_op(e.Add(), other)

    def __sub__(self, other: Operand) -> Expression:
        return self.apply_op(e.Subtract(), other)

    def __mul__(self, other: Operand) -> Expression:
        return self if other == 1 else self.apply_op(e.Multiply(), other)

    def __truediv__(self, other: Operand) -> Expression:
        return self.apply_op(e.Divide(), other)

    def __rsub__(self, other: Operand) -> Expression:
        return Expression(self.b, self.make_operand(other)) - self

    def __rtruediv__(self, other: Operand) -> Expression:
        return Expression(self.b, self.make_operand(other)) / self

    def __neg__(self) -> Expression:
        return self.apply_op(e.Negate())

    def __abs__(self) -> Expression:
        return self.apply_op(e.Abs())


def build_gelu(b: Builder, value: Value, approximate: bool = False) -> Value:
    """Return GELU of `value`, in the tanh form if `approximate` and else in the erf form."""
    x = Expression(b, value)
    if approximate:
        # (1 + tanh(u)) / 2 equals sigmoid(2u), which avoids cancellation for negative u.
        logit = (x + x * x * x * 0.044715) * math.sqrt(8 / math.pi)
        return (x * logit.apply_op(e.Sigmoid())).value
    return (x * 0.5 * ((x * math.sqrt(0.5)).apply_op(e.Erf()) + 1.0)).value


def _build_log1p(x: Expression) -> Expression:
    """Return `log(1 + x)`, with a correction term for the rounding error of `1 + x`."""
    total = x + 1.0
    return total.apply_op(e.Log()) + (x - (total - 1.0)) / total


def build_softplus(b: Builder, value: Value) -> Value:
    """Return `log(1 + exp(value))` in a form that does not overflow."""
    x = Expression(b, value)
    return (x.apply_op(e.Clip(low=0.0)) + _build_log1p((-abs(x)).apply_op(e.Exp()))).value


def build_elu(b: Builder, value: Value, alpha: float = 1.0) -> Value:
    """Return `value` where it is positive, and `alpha * (exp(value) - 1)` elsewhere."""
    x = Expression(b, value)
    negative = x.apply_op(e.Clip(high=0.0)).apply_op(e.Exp()) - 1.0
    return (x.apply_op(e.Clip(low=0.0)) + negative * alpha).value


def _build_shifted_log_sum_exp(shifted: Expression, axes: Sequence[int]) -> Expression:
    """Return `log(sum(exp(shifted)))` over `axes`, where the maximum of `shifted` is 0.

    The terms that equal 1 are summed separately, so that the small terms are not absorbed.
    """
    exponentials = shifted.apply_op(e.Exp())
    ones = exponentials.apply_op(e.Round("down"))
    return _build_log1p(
        (ones.reduce_axes("sum", axes) - 1.0) + (exponentials - ones).reduce_axes("sum", axes)
    )


def build_log_softmax(b: Builder, value: Value, axis: int) -> Value:
    """Return the numerically stable logarithm of the softmax of `value` along `axis`."""
    x = Expression(b, value)
    shifted = x - x.reduce_axes("max", [axis])
    return (shifted - _build_shifted_log_sum_exp(shifted, [axis])).value


def build_log_sum_exp(x: Expression, axes: Sequence[int]) -> Expression:
    """Return the numerically stable `log(sum(exp(x)))` over `axes`, which keep a size of 1."""
    max_value = x.reduce_axes("max", axes)
    is_finite = abs(max_value).apply_op(Compare("<"), math.inf)
    return is_finite.apply_op(
        Where(), _build_shifted_log_sum_exp(x - max_value, axes) + max_value, max_value
    )


def build_power(b: Builder, x: Value, exponent: Value) -> Value:
    """Return `x ** exponent`. Common constant exponents are strength-reduced."""
    if is_known(exponent) and exponent.size == 1 and exponent.rank <= x.rank:
        constant_exponent = exponent.get_real_data().item()
        if constant_exponent in (1, 2, 3, 4):
            return functools.reduce(
                functools.partial(b.add_op, e.Multiply()), [x] * int(constant_exponent)
            )
        if x.real_dtype.kind == "f" and constant_exponent in (0.5, -0.5, -1, -2):
            return (
                b.add_op(e.Sqrt(), x)
                if constant_exponent > 0
                else (
                    1.0 / Expression(b, build_power(b, x, b.add_constant(-constant_exponent)))
                ).value
            )
    if x.real_dtype.kind != "f" and exponent.real_dtype.kind == "f":
        return b.cast(b.add_op(Power(), b.cast(x, float), b.cast(exponent, float)), x.real_dtype)
    return b.add_op(Power(), x, b.cast(exponent, x.real_dtype))


def build_normalization(
    b: Builder, x: Value, axes: Iterable[int], epsilon: float, subtract_mean: bool = True
) -> Value:
    """Return the layer, instance or RMS normalization of `x` over `axes`, without scale or bias."""
    reduced_axes = sorted({normalize_axis(axis, x.rank) for axis in axes})
    kept_axes = [axis for axis in range(x.rank) if axis not in reduced_axes]
    transposed = b.transpose(x, kept_axes + reduced_axes)
    rows = b.reshape(
        transposed,
        (*transposed.shape[: len(kept_axes)], product(transposed.shape[len(kept_axes) :])),
    )
    result = b.reshape(b.add_op(Normalize(epsilon, subtract_mean), rows), transposed.shape)
    return b.transpose(result, invert_permutation(kept_axes + reduced_axes))


def build_squared_distances(b: Builder, x: Value, points: Value) -> Value:
    """Return the squared distance between each row of `x` and each row of `points`."""
    # Moving the origin to the points' mean limits the cancellation in the expanded square.
    origin = Expression(b, points).reduce_axes("mean", [0])
    left, right = Expression(b, x) - origin, Expression(b, points) - origin
    products = build_matmul(b, left.value, b.transpose((right * -2.0).value, (1, 0)))
    norms = build_reduce(b, "sum", (right * right).value, [1], keep=False)
    total = Expression(b, products) + norms + (left * left).reduce_axes("sum", [1])
    return total.apply_op(e.Clip(low=0.0)).value


def build_floor_divide(x: Expression, y: Operand) -> Expression:
    """Return `x // y`, rounded toward negative infinity."""
    if x.value.real_dtype.kind == "f":
        return (x / y).apply_op(e.Round("down"))
    dtype = x.value.dtype
    if dtype.kind == "i" and dtype.itemsize < 8 and x.make_operand(y).dtype == dtype:
        # `x - x % y` may overflow `dtype`, so compute it at twice the width.
        wide_dtype = np.dtype(f"i{2 * dtype.itemsize}")
        x, y = (
            Expression(x.b, x.b.cast(x.value, wide_dtype)),
            x.b.cast(x.make_operand(y), wide_dtype),
        )
    return Expression(
        x.b, x.b.cast(((x - x.apply_op(Remainder(floored=True), y)) / y).value, dtype)
    )


def build_local_response_norm(
    x: Expression, axis: int, size: int, bias: float, alpha: float, beta: float
) -> Value:
    """Return `x / (bias + alpha * s) ** beta`, where `s` sums `size` squares along `axis`."""
    b, rank, channels = x.b, x.value.rank, x.value.shape[axis]
    if not 0 < size <= _MAX_LRN_WINDOW:
        raise UnsupportedError(f"the window size must be in [1, {_MAX_LRN_WINDOW}], got {size}")
    before, after = (
        tuple(pad_size * (other == axis) for other in range(rank))
        for pad_size in ((size - 1) // 2, size // 2)
    )
    squares = build_pad(b, (x * x).value, before, after)
    first, *others = (
        Expression(b, slice_axis(b, squares, axis, offset, channels)) for offset in range(size)
    )
    base = sum(others, first) * alpha + bias
    return (x * (base.apply_op(e.Log()) * -beta).apply_op(e.Exp())).value


def compute_dft_basis(length: int, bin_count: int, sample_count: int) -> Array:
    """Return the DFT matrix of `length` for real input, as `[bin, real or imaginary, sample]`."""
    angles = (
        np.outer(np.arange(bin_count), np.arange(sample_count)) % length * (-2 * np.pi / length)
    )
    return np.stack([np.cos(angles), np.sin(angles)], 1)
