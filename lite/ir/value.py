"""`Value`: a tensor in a graph."""

from __future__ import annotations

from dataclasses import dataclass, field

from lite.dtypes import FLOAT32, Array, DType
from lite.ir.extent import Dim, Extent, Shape, SymbolValues, evaluate_dim, product
from lite.ir.quantization import Quantization


@dataclass(eq=False)
class Value:
    """A tensor in a graph, compared by identity. It is a constant if it has `data`.

    A `persistent` value is state: it is initialized from `data` and is retained between runs.
    """

    name: str
    dtype: DType
    shape: Shape
    quantization: Quantization | None = None
    data: Array | None = field(default=None, repr=False)
    lod_level: int = 0
    persistent: bool = False

    @staticmethod
    def from_array(name: str, data: Array, quantization: Quantization | None = None) -> Value:
        """Return a constant called `name` whose stored elements are `data`."""
        return Value(name, data.dtype, data.shape, quantization, data)

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"

    @property
    def is_constant(self) -> bool:
        return self.data is not None and not self.persistent

    @property
    def is_static(self) -> bool:
        """Whether the shape has no dynamic dimension."""
        return not any(isinstance(dim, Extent) for dim in self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        """The element count."""
        return product(self.shape)

    @property
    def real_dtype(self) -> DType:
        """The element type that operators compute with: float32 for a quantized tensor."""
        return FLOAT32 if self.quantization else self.dtype

    def evaluate_shape(self, sizes: SymbolValues) -> tuple[int, ...]:
        """Return the shape when the dynamic dimensions have the values `sizes`."""
        return tuple(evaluate_dim(dim, sizes) for dim in self.shape)

    def has_same_encoding(self, other: Value) -> bool:
        """Return whether `other` has the same element type and quantization."""
        return self.dtype == other.dtype and self.quantization == other.quantization

    def dequantize(self, stored: Array) -> Array:
        """Return the real values of `stored`, which is unchanged if the tensor is not quantized."""
        return self.quantization.dequantize(stored) if self.quantization else stored

    def quantize(self, real: Array) -> Array:
        """Return `real` as stored elements, unchanged if the tensor is not quantized."""
        return self.quantization.quantize(real, self.dtype) if self.quantization else real

    def get_real_data(self) -> Array:
        """Return the dequantized `data` of a constant."""
        assert self.data is not None
        return self.dequantize(self.data)
