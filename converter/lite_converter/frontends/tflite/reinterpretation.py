"""Reinterpretation of stored integers under another quantization, and explicit rescaling."""

import dataclasses

import numpy as np

from lite.dtypes import FLOAT32, DType
from lite.errors import MalformedModelError
from lite.ir.quantization import Quantization
from lite.ir.value import Value
from lite.ops.elementwise import Clip, Reinterpret, Round
from lite_converter.building.builder import Builder
from lite_converter.building.symbolic_shapes import is_known
from lite_converter.frontends.common.expressions import Expression

_MAX_FLOAT32_BELOW_INT32_MAX = 2**31 - 128


def check_scale_count(value: Value, quantization: Quantization | None) -> None:
    """Raise `MalformedModelError` unless `quantization` has one scale per channel of `value`.

    The shapes in a file may be stale, so declared scales may not match a computed tensor.
    """
    if quantization and (axis := quantization.axis) is not None:
        count = quantization.scale.size
        if value.shape[axis : axis + 1] != (count,):
            raise MalformedModelError(
                f"{value} must have size {count} along axis {axis}, to match its scale count"
            )


def reinterpret_quantization(
    builder: Builder, value: Value, quantization: Quantization | None
) -> Value:
    """Return the stored integers of `value` under `quantization`, or plain if that is None."""
    if value.quantization == quantization:
        return value
    check_scale_count(value, quantization)
    result = dataclasses.replace(value, quantization=quantization)
    if is_known(value):
        return result
    return builder.add_node(Reinterpret(result.real_dtype), value, like=result).output


def copy_stored_values(builder: Builder, value: Value, destination: Value) -> Value:
    """Return the value of `destination` after LiteRT has copied the bytes of `value` to it."""
    is_same_type = value.dtype == destination.dtype
    if is_same_type:
        return reinterpret_quantization(builder, value, destination.quantization)
    return value


def emit_dequantize(builder: Builder, integers: Value, quantization: Quantization) -> Value:
    """Dequantize plain `integers` in float arithmetic, which accepts any scale and integer type."""
    scale, zero_point = _add_quantization_constants(builder, integers, quantization)
    return ((Expression(builder, builder.cast(integers, FLOAT32)) - zero_point) * scale).value


def emit_quantize(builder: Builder, real: Value, dtype: DType, quantization: Quantization) -> Value:
    """Quantize `real` to plain integers of `dtype` in float arithmetic, with saturation."""
    scale, zero_point = _add_quantization_constants(builder, real, quantization)
    limits = np.iinfo(dtype)
    saturate = Clip(float(limits.min), float(min(limits.max, _MAX_FLOAT32_BELOW_INT32_MAX)))
    rounded = (Expression(builder, real) / scale).apply_op(Round("even")) + zero_point
    return builder.cast(rounded.apply_op(saturate).value, dtype)


def _add_quantization_constants(
    builder: Builder, value: Value, quantization: Quantization
) -> list[Value]:
    """Return the scale and the zero point as constants that broadcast against `value`."""
    check_scale_count(value, quantization)
    return [
        builder.add_constant(quantization.reshape_to_axis(array, value.rank), FLOAT32)
        for array in (quantization.scale, quantization.zero_point)
    ]
