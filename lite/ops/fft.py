"""The discrete Fourier transform. The last axis holds the real and any imaginary part."""

from typing import Any

import numpy as np

from lite.dtypes import Array
from lite.ir.extent import Dim
from lite.ir.meta import InferMetaContext
from lite.ir.operator import Node, Operator
from lite.ir.registry import operator


@operator("fourier")
class Dft(Operator):
    """Transforms `length` samples along `axis`. `one_sided` keeps half of the spectrum."""

    axis: int
    length: Dim
    inverse: bool = False
    one_sided: bool = False

    def infer_meta(self, ctx: InferMetaContext) -> None:
        x = ctx.input(0)
        ctx.common_dtype([x], "f")
        ctx.require(0 <= self.axis < x.rank - 1, f"axis {self.axis} cannot be transformed")
        is_real = self.one_sided and not self.inverse
        ctx.require(
            x.shape[-1] in (1, 2 - is_real),
            f"the last axis must have size {'1' if is_real else '1 or 2'}, got {x.shape[-1]}",
        )
        ctx.at_least(self.length, 1, "the length")
        shape = [*x.shape[:-1], 1 if self.one_sided and self.inverse else 2]
        shape[self.axis] = self.length // 2 + 1 if is_real else self.length
        ctx.output(0).share_meta(x, shape)

    def compute(self, x: Array) -> Array:
        signal: Any = x[..., 0] if x.shape[-1] == 1 else x[..., 0] + 1j * x[..., 1]
        transform = getattr(np.fft, "i" * self.inverse + "r" * self.one_sided + "fft")
        result = transform(signal, self.length, self.axis)
        parts = [result.real, result.imag] if np.iscomplexobj(result) else [result]
        return np.stack(parts, -1).astype(x.dtype)

    def has_float_sum(self, node: Node) -> bool:
        return True
