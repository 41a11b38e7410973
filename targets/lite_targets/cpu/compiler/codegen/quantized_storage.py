"""Conversions between int8 and uint8 quantized values.

Kernels store the type that their CPU multiplies, whichever type the graph declares.
"""

from lite.dtypes import INT8, INT32, UINT8, Array, DType
from lite.ir.value import Value
from lite_targets.cpu.compiler.codegen.values import Reg


def convert_signedness(quantized: Array, source_dtype: DType, target_dtype: DType) -> Array:
    """Convert `quantized` from `source_dtype` to the range of `target_dtype`, as int32."""
    return quantized.astype(INT32) + 128 * (int(source_dtype == INT8) - int(target_dtype == INT8))


def emit_convert_signedness(quantized: Reg, dtype: DType) -> Reg:
    """Emit the conversion of `quantized` to the 8-bit `dtype`, which flips the sign bit."""
    return quantized if quantized.dtype == dtype else (quantized.view(UINT8) ^ 0x80).view(dtype)


def get_zero_points(value: Value, dtype: DType) -> Array:
    """Return the zero points of `value` when it is stored as `dtype`; one if all are equal."""
    assert value.quantization
    return collapse_uniform(convert_signedness(value.quantization.zero_point, value.dtype, dtype))


def collapse_uniform(values: Array) -> Array:
    """Return only the first of `values` if all are equal, else all of them."""
    return values[:1] if (values == values[0]).all() else values
