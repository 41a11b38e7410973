"""Error bounds of LiteRT's fixed-point kernels that can be many steps from the real result."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from lite.dtypes import INT16, Array
from lite.ir.operator import Operator
from lite.ir.value import Value
from lite.ops.elementwise import Exp
from lite.ops.reduction import Reduce
from lite.ops.resize import Resize

_POSITION_DIVISOR = 1 << 10
_TABLE_INTERVAL_COUNT = 512


def compute_kernel_error(
    op: Operator, inputs: Sequence[Value], result: Value, operands: list[Array]
) -> Array | None:
    """Return how far LiteRT's `result` of `op` may be from the real one, or None if it is close.

    `operands` are the real values of `inputs`, and the error is in real units too.
    """
    if not (inputs and inputs[0].quantization):
        return None
    if isinstance(op, Resize) and op.is_linear:
        return _compute_resize_error(op, operands[0])
    if isinstance(op, Exp) and inputs[0].dtype == INT16:
        return _compute_exp_error(inputs[0], result, operands[0])
    if isinstance(op, Reduce) and op.kind == "prod":
        return _compute_product_error(op, inputs[0], result, operands[0])
    return None


def _compute_resize_error(op: Resize, image: Array) -> Array:
    """Return the effect of rounding the step between positions to 10 fractional bits."""
    slopes = tuple(
        (_POSITION_DIVISOR * 2 * slope + divisor) // (2 * divisor)
        for slope, divisor in zip(op.slopes, op.divisors, strict=True)
    )
    offsets = tuple(
        0 if offset == 0 else slope // 2 - _POSITION_DIVISOR // 2
        for slope, offset in zip(slopes, op.offsets, strict=True)
    )
    divisors = (_POSITION_DIVISOR,) * 2
    rounded = dataclasses.replace(op, slopes=slopes, offsets=offsets, divisors=divisors)
    return np.abs(rounded.compute(image) - op.compute(image))


def _compute_exp_error(source: Value, result: Value, x: Array) -> Array:
    """Return the error of a linearly interpolated table of `exp` over the range of `source`.

    Each entry is lowered by half of its interval's error at the midpoint, and then saturated.
    """
    points = np.linspace(*_compute_real_range(source), 2 * _TABLE_INTERVAL_COUNT + 1)
    samples, output_range = np.exp(points), _compute_real_range(result)
    table = samples[::2].copy()
    table[:-1] -= ((table[:-1] + table[1:]) / 2 - samples[1::2]) / 2
    interpolated = np.interp(x, points[::2], table.clip(*output_range))
    return np.abs(interpolated - np.exp(x).clip(*output_range))


def _compute_real_range(value: Value) -> tuple[float, float]:
    limits = np.iinfo(value.dtype)
    ends = [
        value.dequantize(np.full([1] * value.rank, x, value.dtype))
        for x in (limits.min, limits.max)
    ]
    return float(ends[0].min()), float(ends[1].max())


def _compute_product_error(op: Reduce, source: Value, result: Value, x: Array) -> Array:
    """Return the bound for rounding each partial product, which the later factors amplify.

    The first factor has the scale of `source`. Each other one of the `n` factors multiplies that
    scale by the `n`-th root of the scale of `result`.
    """
    assert source.quantization
    assert result.quantization
    kept_shape = [1 if axis in op.axes else size for axis, size in enumerate(x.shape)]
    factors = np.moveaxis(np.abs(x), op.axes, range(len(op.axes))).reshape(-1, *kept_shape)
    step, error = source.quantization.scale.max(), np.zeros(kept_shape)
    for factor in factors[1:]:
        step = step * result.quantization.scale.max() ** (1 / len(factors))
        error = error * factor + step / 2
    return error
