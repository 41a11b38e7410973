"""Operands and results of kernels that only compare and move elements.

Such a kernel works on the stored elements of a quantized tensor wherever that gives the same
result as working on the real values.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from lite.dtypes import DType
from lite.ir.quantization import Quantization
from lite.ir.value import Value
from lite_targets.cpu.compiler.lowering.context import Lowering
from lite_targets.cpu.compiler.lowering.dense import assign_dense_view, require_dense_view
from lite_targets.cpu.compiler.planning.views import Buffer, View


class Encoding(NamedTuple):
    """A graph's `dtype` and `quantization`, and the type that the elements have in memory."""

    dtype: DType
    quantization: Quantization | None
    storage_dtype: DType

    @staticmethod
    def from_real_value(value: Value) -> "Encoding":
        return Encoding(value.real_dtype, None, value.real_dtype)

    def make_value(self) -> Value:
        """Return a placeholder with this encoding, as the copies of `Lowering` take it."""
        return Value("", self.dtype, (), self.quantization)


def has_one_scale(value: Value) -> bool:
    return value.quantization is not None and value.quantization.axis is None


def get_ordered_view(lowering: Lowering, value: Value) -> tuple[View, Encoding]:
    """Return a view of `value` whose elements have the order of its real values."""
    view = lowering.buffers.get_source_view(value)
    if view.dtype == value.real_dtype:
        return view, Encoding.from_real_value(value)
    if has_one_scale(value):
        return view, Encoding(value.dtype, value.quantization, view.dtype)
    return require_dense_view(lowering, value), Encoding.from_real_value(value)


def require_contiguous(lowering: Lowering, view: View, encoding: Encoding) -> View:
    """Return `view` if it is contiguous and stored as `encoding` says, or else a copy that is."""
    if view.is_contiguous and view.dtype == encoding.storage_dtype:
        return view
    dense, value = Buffer(encoding.storage_dtype, view.shape).make_view(), encoding.make_value()
    lowering.add_copy(value, view, value, dense, is_named=False)
    return dense


@contextmanager
def define_result(lowering: Lowering, value: Value, encoding: Encoding) -> Iterator[View]:
    """Yield a contiguous view, to which the block's stages write `value` in `encoding`."""
    written, destination = encoding.make_value(), lowering.buffers.get_destination_view(value)
    if value.has_same_encoding(written) and destination.dtype == encoding.storage_dtype:
        yield assign_dense_view(lowering, value)
        return
    view = Buffer(encoding.storage_dtype, value.shape).make_view()
    yield view
    lowering.bind_view(value, written, view)
