"""Integer keys whose signed order is that of a tensor's elements, for searching and sorting.

They give one kernel for all element types. Floats are compared by their bits, so no float16
arithmetic is needed, and CPUs that flush denormals to zero still order them.
"""

from typing import NamedTuple

import numpy as np

from lite.dtypes import INT32, INT64, DType
from lite_targets.cpu.compiler.codegen.values import EmitterProtocol, Index, Pointer, Reg


class SortOrder(NamedTuple):
    """An order of the elements of `dtype`. Zeros of both signs are equal, as are all NaNs."""

    dtype: DType
    is_descending: bool = False
    is_nan_first: bool = False

    @property
    def key_dtype(self) -> DType:
        return INT64 if self.dtype.itemsize == 8 else INT32

    def load_keys(self, pointer: Pointer, lanes: int = 0) -> Reg:
        """Load `lanes` elements and return their keys. The first in this order has the lowest."""
        is_float = self.dtype.kind == "f"
        return self.emit_keys(
            pointer.load(f"i{self.dtype.itemsize}" if is_float else self.dtype, lanes)
        )

    def emit_keys(self, elements: Reg) -> Reg:
        """Return the keys of `elements`. Floats may be given as their bits."""
        limits, size = np.iinfo(self.key_dtype), self.dtype.itemsize
        if self.dtype.kind == "f":
            bits = elements.view(f"i{size}").astype(self.key_dtype)
            sign, magnitude = bits >> (limits.bits - 1), bits & np.iinfo(f"i{size}").max
            keys = sign - (magnitude ^ sign) if self.is_descending else (magnitude ^ sign) - sign
            is_nan = magnitude > int(np.array(np.inf, self.dtype).view(f"i{size}"))
            return is_nan.select(limits.min if self.is_nan_first else limits.max, keys)
        keys = elements.astype(self.key_dtype)
        if self.dtype.kind == "u" and size == self.key_dtype.itemsize:
            keys ^= limits.min
        return keys ^ -1 if self.is_descending else keys


def emit_int32(emitter: EmitterProtocol, index: Index) -> Reg:
    """Return `index` as an int32 scalar. No tensor has more elements than that can count."""
    return emitter.make_index(index).astype(INT32)
