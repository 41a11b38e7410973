"""Operators that combine many elements into one: pools, reductions and softmax."""

import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from lite.dtypes import FLOAT32, INT32, Array, DType
from lite.ir.extent import Dim
from lite.ir.math import NUMPY_MATH
from lite.ir.meta import InferMetaContext
from lite.ir.operator import Kernel, Node, Operator
from lite.ir.ordered_sum import sum_in_order
from lite.ir.registry import operator
from lite.ir.wide_sum import WideSum
from lite.ir.window import Window

# Beyond this many terms, the rounding errors of a float32 accumulator can exceed 0.1% of the sum.
_MAX_FLOAT32_TERMS = 2**16


def get_max_term_count(dtype: DType) -> int:
    """Return how many floats or quantized values of `dtype` a 32-bit accumulator can sum."""
    if dtype.kind == "f":
        return _MAX_FLOAT32_TERMS
    return (2**31 - 1) // (256**dtype.itemsize - 1)


def _sum_floats(x: Array, axes: tuple[int, ...]) -> Array:
    """Sum over `axes`, which stay with size 1."""
    is_long = math.prod(x.shape[axis] for axis in axes) > _MAX_FLOAT32_TERMS
    return x.sum(axes, np.float64 if is_long else None, keepdims=True).astype(x.dtype, copy=False)


class Pool(Operator):
    """A reduction over a sliding window of an NHWC image."""

    kernel: tuple[Dim, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[Dim, ...]

    @property
    def window(self) -> Window:
        return Window(self.kernel, self.strides, self.dilations, self.pads)

    def infer_meta(self, ctx: InferMetaContext) -> None:
        x = ctx.input(0)
        ctx.common_dtype([x], "iuf")
        ctx.output(0).share_meta(x, (*self.window.infer_output_shape(ctx, x.shape), x.shape[-1]))


@operator("max_pool")
class MaxPool(Pool):
    """The maximum over each window. Padding is ignored."""

    kernel: tuple[Dim, ...]
    strides: tuple[int, ...] = (1, 1)
    dilations: tuple[int, ...] = (1, 1)
    pads: tuple[Dim, ...] = (0, 0, 0, 0)

    def compute(self, x: Array) -> Array:
        lowest, _ = get_value_range(x.dtype)
        return functools.reduce(np.maximum, self.window.iterate_taps(x, lowest))

    def prepare_kernel(self, node: Node) -> Kernel:
        source = node.inputs[0]
        if source.quantization and source.quantization.axis not in (None, 3):
            return super().prepare_kernel(node)
        if source.has_same_encoding(node.output):
            return lambda x: [self.compute(x)]
        return lambda x: [node.output.quantize(source.dequantize(self.compute(x)))]


@operator("average_pool")
class AveragePool(Pool):
    """The mean over each window. Padding is zero, and only `counted_pads` count in the divisor."""

    kernel: tuple[Dim, ...]
    strides: tuple[int, ...] = (1, 1)
    dilations: tuple[int, ...] = (1, 1)
    pads: tuple[Dim, ...] = (0, 0, 0, 0)
    counted_pads: tuple[Dim, ...] = (0, 0, 0, 0)

    def infer_meta(self, ctx: InferMetaContext) -> None:
        super().infer_meta(ctx)
        ctx.common_dtype(ctx.inputs(), "f")
        ctx.require(
            len(self.counted_pads) == 4, f"counted_pads must have 4 values, got {self.counted_pads}"
        )
        for pad, counted in zip(self.pads, self.counted_pads, strict=True):
            ctx.at_least(counted, 0, "counted padding")
            ctx.at_least(pad, counted, "padding")

    def prepare_kernel(self, node: Node) -> Kernel:
        def sum_windows(x: Array, dtype: DType) -> Array:
            return self.window.extract_patches(x).sum((3, 4), dtype)

        def run_kernel(x: Array) -> list[Array]:
            term_count: Any = math.prod(self.kernel)
            sums = _sum_to_real(node, x, sum_windows, (1, 2), term_count)
            top, left, bottom, right = counted = self.counted_pads
            mask_shape: Any = (1, top + x.shape[1] + bottom, left + x.shape[2] + right, 1)
            uncounted_pads = tuple(pad - part for pad, part in zip(self.pads, counted, strict=True))
            counts = (
                self.window._replace(pads=uncounted_pads)
                .extract_patches(np.ones(mask_shape, INT32))
                .sum((3, 4))
            )
            return [node.output.quantize(sums / np.maximum(counts, 1).astype(sums.dtype))]

        return run_kernel

    def has_float_sum(self, node: Node) -> bool:
        return node.inputs[0].dtype.kind == "f"


def _sum_to_real(
    node: Node,
    stored: Array,
    sum_terms: Callable[[Array, DType], Array],
    axes: tuple[int, ...],
    term_count: int,
) -> Array:
    """Return the real sums that `sum_terms` takes over `axes` of `stored`, the input of `node`.

    Quantized values with a common scale are summed as integers, so that the order has no effect.
    """
    source = node.inputs[0]
    quantization = source.quantization
    if quantization is None or quantization.axis in axes:
        real = source.dequantize(stored)
        dtype = np.dtype(np.float64) if term_count > _MAX_FLOAT32_TERMS else real.dtype
        return sum_terms(real, dtype).astype(real.dtype, copy=False)
    dtype = np.dtype(np.int64) if term_count > get_max_term_count(stored.dtype) else INT32
    sums = sum_terms(quantization.subtract_zero_point(stored, dtype), dtype)
    return sums.astype(FLOAT32) * quantization.reshape_to_axis(quantization.scale, sums.ndim)


@operator("reduce", version=2)
class Reduce(Operator):
    """The `mean`, `sum`, `max`, `min` or `prod` over `axes`, which are kept with size 1.

    If `is_reproducible`, a float32 sum or mean adds its terms in a fixed order.
    """

    kind: str
    axes: tuple[int, ...]
    is_reproducible: bool = False
    added_attributes = ("is_reproducible",)

    def infer_meta(self, ctx: InferMetaContext) -> None:
        x = ctx.input(0)
        ctx.common_dtype([x], "iuf")
        ctx.require(
            self.kind in ("mean", "sum", "max", "min", "prod"),
            f"the reduction {self.kind!r} is unknown",
        )
        ctx.require(
            list(self.axes) == [axis for axis in range(x.rank) if axis in self.axes],
            f"axes must be increasing and below {x.rank}, got {self.axes}",
        )
        ctx.output(0).share_meta(x, [1 if a in self.axes else d for a, d in enumerate(x.shape)])

    def has_ordered_sum(self, node: Node) -> bool:
        """Return whether `node` sums floats by `sum_in_order`."""
        is_sum = self.kind in ("mean", "sum")
        return self.is_reproducible and is_sum and node.inputs[0].dtype == FLOAT32

    def compute(self, x: Array) -> Array:
        if self.kind == "prod":
            return x.prod(self.axes, x.dtype, keepdims=True)
        lowest, highest = get_value_range(x.dtype)
        if self.kind == "max":
            return x.max(self.axes, keepdims=True, initial=lowest)
        return x.min(self.axes, keepdims=True, initial=highest)

    def prepare_kernel(self, node: Node) -> Kernel:
        if self.kind not in ("mean", "sum"):
            return super().prepare_kernel(node)

        def sum_axes(x: Array, dtype: DType) -> Array:
            return x.sum(self.axes, dtype, keepdims=True)

        def run_kernel(x: Array) -> list[Array]:
            count = math.prod(x.shape[axis] for axis in self.axes)
            if node.inputs[0].real_dtype.kind != "f":
                # A sum of plain integers wraps in their type. Their mean always fits it.
                if self.kind == "sum":
                    return [sum_axes(x, x.dtype)]
                return [(sum_axes(x, np.dtype(np.float64)) / count).astype(x.dtype)]
            if self.has_ordered_sum(node):
                real = sum_in_order(x, self.axes)
            else:
                real = _sum_to_real(node, x, sum_axes, self.axes, count)
            return [
                node.output.quantize(real / real.dtype.type(count) if self.kind == "mean" else real)
            ]

        return run_kernel

    def permute_axes(self, order: tuple[int, ...]) -> Operator:
        return self.replace(axes=tuple(sorted(map(order.index, self.axes))))

    def has_float_sum(self, node: Node) -> bool:
        is_exact = self.kind in ("max", "min") or self.has_ordered_sum(node)
        return node.inputs[0].dtype.kind == "f" and not is_exact


def get_value_range(dtype: DType) -> tuple[float, float]:
    """Return the identities of the maximum and of the minimum in `dtype`."""
    if dtype.kind == "f":
        return -np.inf, np.inf
    return np.iinfo(dtype).min, np.iinfo(dtype).max


@operator("softmax")
class Softmax(Operator):
    """The softmax along `axis`.

    For a quantized input, or if `is_reproducible`, the exponentials are summed in fixed point,
    which is bit-exact on every target. Those below half the fixed-point resolution become zero.
    """

    MAX_SHORT_LENGTH: ClassVar[int] = 2048
    """The powers of a longer axis have 30 fractional bits, and are summed by `WIDE_SUM`."""
    WIDE_SUM: ClassVar[WideSum] = WideSum(30)

    axis: int = -1
    is_reproducible: bool = False

    def infer_meta(self, ctx: InferMetaContext) -> None:
        ctx.common_dtype(ctx.inputs(), "f")
        ctx.require(
            ctx.input(0).dtype == FLOAT32 or not self.is_reproducible,
            "a reproducible softmax requires float32",
        )
        ctx.axis(self.axis, ctx.input(0).rank)
        ctx.output(0).share_meta(ctx.input(0))

    def has_integer_sum(self, node: Node) -> bool:
        """Return whether `node` sums its exponentials in fixed point."""
        return self.is_reproducible or node.inputs[0].quantization is not None

    def compute(self, x: Array) -> Array:
        powers = np.exp(self._subtract_maximum(x))
        return powers / _sum_floats(powers, (self.axis,))

    @staticmethod
    def get_fixed_point_scale(length: int) -> float:
        """Return the fixed-point value of 1.0. For a short axis, `length` of them fit an int32."""
        if length > Softmax.MAX_SHORT_LENGTH:
            return 2.0**30
        return 2.0 ** min(22, 31 - length.bit_length())

    @staticmethod
    def get_shift(maximum: Any) -> Any:
        """Return `maximum`, or NaN if it is infinite: an integer sum cannot propagate a NaN."""
        return maximum + (maximum - maximum)

    def prepare_kernel(self, node: Node) -> Kernel:
        if not self.has_integer_sum(node):
            return super().prepare_kernel(node)

        def run_kernel(stored: Array) -> list[Array]:
            length = stored.shape[self.axis]
            powers = NUMPY_MATH.exp(self._subtract_maximum(node.inputs[0].dequantize(stored)))
            # On 32-bit ARM, `np.rint` of NumPy 1.24 misrounds values from 2**22 to 2**23.
            fixed_point = NUMPY_MATH.round_nonnegative(powers * self.get_fixed_point_scale(length))
            integer_sum = fixed_point.astype(INT32).sum(self.axis, np.int64, keepdims=True)
            if length > self.MAX_SHORT_LENGTH:
                total = self.WIDE_SUM.convert_to_float(self.WIDE_SUM.add([0, 0], [0, integer_sum]))
            else:
                total = integer_sum.astype(FLOAT32)
            return [node.output.quantize(fixed_point * (1.0 / total))]

        return run_kernel

    def permute_axes(self, order: tuple[int, ...]) -> Operator:
        return self.replace(axis=order.index(self.axis % len(order)))

    def _subtract_maximum(self, x: Array) -> Array:
        return x - self.get_shift(x.max(self.axis, keepdims=True, initial=-np.inf))

    def has_float_sum(self, node: Node) -> bool:
        return not self.has_integer_sum(node)


@operator("normalize", version=2)
class Normalize(Operator):
    """Layer normalization over the last axis if `centred`, or else RMS normalization.

    It has no gain or shift. If `is_reproducible`, its sums add their terms in a fixed order.
    """

    epsilon: float = 1e-5
    centred: bool = True
    is_reproducible: bool = False
    added_attributes = ("is_reproducible",)

    def infer_meta(self, ctx: InferMetaContext) -> None:
        ctx.common_dtype(ctx.inputs(), "f")
        ctx.require(
            ctx.input(0).dtype == FLOAT32 or not self.is_reproducible,
            f"is_reproducible requires float32, got {ctx.input(0).dtype}",
        )
        ctx.axis(-1, ctx.input(0).rank)
        ctx.output(0).share_meta(ctx.input(0))

    def compute(self, x: Array) -> Array:
        sum_axes = sum_in_order if self.is_reproducible else _sum_floats
        length, axes = float(x.shape[-1]), (x.ndim - 1,)
        x = x - sum_axes(x, axes) / length if self.centred else x
        deviation = NUMPY_MATH.sqrt(sum_axes(x * x, axes) / length + self.epsilon)
        return x * (1.0 / deviation) if self.is_reproducible else x / deviation

    def has_float_sum(self, node: Node) -> bool:
        return not self.is_reproducible


@operator("accumulate")
class CumulativeReduce(Operator):
    """The cumulative `sum` or `prod` along `axis`."""

    kind: str
    axis: int

    def infer_meta(self, ctx: InferMetaContext) -> None:
        ctx.require(self.kind in ("sum", "prod"), f"kind must be sum or prod, got {self.kind!r}")
        ctx.common_dtype(ctx.inputs(), "iuf")
        ctx.axis(self.axis, ctx.input(0).rank)
        ctx.output(0).share_meta(ctx.input(0))

    def compute(self, x: Array) -> Array:
        return x.cumsum(self.axis, x.dtype) if self.kind == "sum" else x.cumprod(self.axis, x.dtype)

    def has_float_sum(self, node: Node) -> bool:
        return node.has_float_output
