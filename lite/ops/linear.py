"""Contractions: convolution, fully connected layers and matrix products."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lite.dtypes import FLOAT32, INT32, Array
from lite.ir.extent import Dim, Shape, get_bounds, product
from lite.ir.math import NUMPY_MATH, Math
from lite.ir.meta import InferMetaContext
from lite.ir.operator import Kernel, Node, Operator
from lite.ir.quantization import MAX_SCALE, MIN_SCALE, Quantization
from lite.ir.registry import operator
from lite.ir.symmetric_int8 import MAX_INTEGER, MIN_MAGNITUDE, compute_scale
from lite.ir.value import Value
from lite.ir.window import Window


@dataclass(frozen=True)
class IntegerForm:
    """A layer as `float32(sum((x - zero_point) * weights) + bias) * multiplier`.

    The accumulator is an int32. The product is in units of the output's scale if the output is
    quantized, and is the real value otherwise.
    """

    weights: Array
    bias: Array
    multiplier: Array


class Linear(Operator):
    """A layer on an input, weights with the output channel first, and a bias.

    The result is clipped to `[low, high]`. With `on_steps`, the input's scales are folded into the
    weights of an integer layer, which then multiply `quantized - zero_point`. That lets a layer
    that sums across channels read a per-channel input.
    """

    low: float
    high: float
    on_steps: bool

    def contract(self, x: Array, weights: Array) -> Array:
        """Return the sums of products of `x` and `weights`, without the bias."""
        raise NotImplementedError

    def compute(self, x: Array, weights: Array, bias: Array) -> Array:
        total = self.contract(x, weights)
        total += bias
        return NUMPY_MATH.clip(total, self.low, self.high)

    def count_macs(self, node: Node) -> Dim:
        return node.output.size * product(node.inputs[1].shape[1:])

    def has_cross_channel_terms(self, node: Node) -> bool:
        """Return whether an output channel of `node` reads several input channels."""
        return node.inputs[1].shape[-1] != 1

    def is_integer(self, node: Node) -> bool:
        """Return whether `node` accumulates integers. If not, its inputs are dequantized."""
        x, weights, bias = node.inputs
        return (
            x.quantization is not None
            and weights.quantization is not None
            and weights.is_constant
            and weights.size != 0
            and bias.is_constant
            and x.dtype.itemsize == weights.dtype.itemsize == 1
            and weights.quantization.axis in (None, 0)
            and (
                x.quantization.axis is None
                or self.on_steps
                or not self.has_cross_channel_terms(node)
            )
            and all(_has_channel_scales(value) for value in (x, node.output))
        )

    def get_accumulator_scale(self, node: Node) -> Array:
        """Return the real value of one unit of each channel's accumulator, in float64."""
        x, weights = node.inputs[0].quantization, node.inputs[1].quantization
        assert x and weights
        channels = len(node.inputs[2].get_real_data())
        input_scale = np.ones(1) if self.on_steps else x.scale.astype(np.float64)
        return np.repeat(input_scale, channels // input_scale.size) * weights.scale

    @staticmethod
    def compute_channel_sums(weights: Array, input_values: Array) -> Array:
        """Return each output channel's sum for the constant `input_values`, one or per channel."""
        taps = weights.reshape(len(weights), -1, weights.shape[-1])
        rows = taps.sum(1, np.result_type(input_values, np.int64))
        if input_values.size == 1:
            return rows.sum(1) * input_values.item()
        grouped = input_values.reshape(-1, 1, weights.shape[-1])
        return (rows.reshape(len(grouped), -1, rows.shape[1]) * grouped).sum(2).ravel()

    def compute_integer_form(self, node: Node) -> IntegerForm:
        """Return the int16 weights, int32 bias and float32 multiplier of the integer `node`."""
        _, weights, bias = node.inputs
        assert weights.quantization and weights.data is not None and bias.data is not None
        scale = self.get_accumulator_scale(node)
        if bias.quantization and np.allclose(bias.quantization.scale, scale, rtol=1e-6, atol=0):
            scaled_bias = bias.quantization.subtract_zero_point(bias.data, np.dtype(np.float64))
        else:
            scaled_bias = np.nan_to_num(np.rint(bias.get_real_data() / scale)).clip(
                -(2.0**99), 2.0**99
            )
        shifted_weights = weights.quantization.subtract_zero_point(weights.data, np.dtype(np.int16))
        # Halve a channel's weights and bias, and double its scale, until int32 cannot overflow.
        rows = shifted_weights.reshape(len(scale), -1)
        while (
            can_overflow := np.abs(scaled_bias) + 255 * np.abs(rows).sum(1, np.int64) >= 2**31
        ).any():
            rows[can_overflow], scaled_bias[can_overflow] = (
                np.rint(rows[can_overflow] / 2),
                np.rint(scaled_bias[can_overflow] / 2),
            )
            scale[can_overflow] *= 2
        if node.output.quantization:
            scale = scale / node.output.quantization.scale
        multiplier = np.clip(scale, MIN_SCALE, MAX_SCALE).astype(FLOAT32)
        return IntegerForm(
            rows.reshape(shifted_weights.shape), scaled_bias.astype(INT32), multiplier
        )

    def get_quantized_limits(self, output: Value) -> tuple[Array, Array]:
        """Return `low` and `high` quantized like `output`, per channel or per tensor."""
        shape = (1,) * output.rank
        low, high = (output.quantize(np.full(shape, x, FLOAT32)) for x in (self.low, self.high))
        return low.ravel(), high.ravel()

    def make_requantizer(self, node: Node, form: IntegerForm) -> Callable[[Array], Array]:
        """Return the function from accumulators, which it overwrites, to the stored output."""
        output = node.output
        low, high = self.get_quantized_limits(output)

        def requantize(accumulators: Array) -> Array:
            accumulators += form.bias
            scaled = accumulators.astype(FLOAT32)
            scaled *= form.multiplier
            if not output.quantization:
                return NUMPY_MATH.clip(scaled, self.low, self.high)
            quantized = output.quantization.round_scaled(scaled, output.dtype)
            return np.minimum(np.maximum(quantized, low, out=quantized), high, out=quantized)

        return requantize

    def prepare_kernel(self, node: Node) -> Kernel:
        if not self.is_integer(node):
            return super().prepare_kernel(node)
        form, quantization = self.compute_integer_form(node), node.inputs[0].quantization
        assert quantization
        # BLAS adds integers exactly, in any order, while every partial sum fits the mantissa.
        max_abs_sum = 255 * int(
            np.abs(form.weights).reshape(len(form.bias), -1).sum(1).max(initial=0)
        )
        exact_dtype = FLOAT32 if max_abs_sum < 2**24 else np.dtype(np.float64)
        weights, requantize = form.weights.astype(exact_dtype), self.make_requantizer(node, form)
        return lambda x, *constants: [
            requantize(
                self.contract(quantization.subtract_zero_point(x, exact_dtype), weights).astype(
                    INT32
                )
            )
        ]

    def _infer_channels(self, ctx: InferMetaContext, rank: int, groups: int = 1) -> Dim:
        x, weights, bias = ctx.inputs()
        ctx.common_dtype(ctx.inputs(), "f")
        ctx.require(
            x.rank and weights.rank == rank,
            f"the weights must have {rank} axes, got {weights.rank}",
        )
        ctx.require(
            bias.shape == weights.shape[:1],
            f"the bias must have shape {weights.shape[:1]}, got {bias.shape}",
        )
        ctx.require(
            groups > 0 and weights.shape[0] % groups == 0,
            f"groups must divide the {weights.shape[0]} output channels, got {groups}",
        )
        ctx.require(self.low <= self.high, f"low ({self.low}) must not exceed high ({self.high})")
        ctx.same(x.shape[-1], weights.shape[-1] * groups, "the input's and the weights' channels")
        return weights.shape[0]

    def has_float_sum(self, node: Node) -> bool:
        return not self.is_integer(node)


def _has_channel_scales(value: Value) -> bool:
    """Return whether any per-axis quantization of `value` is along its last axis."""
    return value.quantization is None or value.quantization.axis in (None, value.rank - 1)


@operator("conv", inputs=3)
class Conv(Linear):
    """2-D convolution of an NHWC image with weights `[out, height, width, in / groups]`."""

    strides: tuple[int, ...] = (1, 1)
    dilations: tuple[int, ...] = (1, 1)
    pads: tuple[Dim, ...] = (0, 0, 0, 0)
    groups: int = 1
    low: float = -math.inf
    high: float = math.inf
    on_steps: bool = False

    def get_window(self, weights: Shape) -> Window:
        return Window(weights[1:3], self.strides, self.dilations, self.pads)

    def infer_meta(self, ctx: InferMetaContext) -> None:
        channels = self._infer_channels(ctx, 4, self.groups)
        for count in (channels, ctx.input(1).shape[-1]):
            ctx.at_least(count, 1, "the number of channels")
        positions = self.get_window(ctx.input(1).shape).infer_output_shape(ctx, ctx.input(0).shape)
        ctx.output(0).share_meta(ctx.input(0), (*positions, channels))

    def contract(self, x: Array, weights: Array) -> Array:
        patches = self.get_window(weights.shape).extract_patches(x)
        positions, channels = patches.shape[:3], len(weights)
        if self.groups == channels == x.shape[-1]:
            taps = np.ascontiguousarray(weights[..., 0].transpose(1, 2, 0))
            return np.einsum("nyxijc,ijc->nyxc", patches, taps)
        depth = weights[0].size
        grouped = patches.reshape(*patches.shape[:-1], self.groups, weights.shape[-1])
        rows = np.moveaxis(grouped, -2, 0).reshape(self.groups, math.prod(positions), depth)
        accumulators = rows @ weights.reshape(self.groups, -1, depth).transpose(0, 2, 1)
        return accumulators.transpose(1, 0, 2).reshape(*positions, channels)


@operator("dense", inputs=3)
class Dense(Linear):
    """A fully connected layer over the last axis, with weights `[out, in]`."""

    low: float = -math.inf
    high: float = math.inf
    on_steps: bool = False

    def infer_meta(self, ctx: InferMetaContext) -> None:
        channels = self._infer_channels(ctx, 2)
        ctx.output(0).share_meta(ctx.input(0), (*ctx.input(0).shape[:-1], channels))

    def contract(self, x: Array, weights: Array) -> Array:
        rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
        return (rows @ weights.T).reshape(*x.shape[:-1], len(weights))


@operator("matmul", inputs=2, version=2)
class MatMul(Operator):
    """The product of two batches of matrices, whose leading axes broadcast.

    The sums are exact in int32 if both inputs have 8 bits and one scale, or else if
    `quantizes_inputs`, which rounds each left row to 15 bits and each right column to 8. A float32
    product that `is_reproducible` adds its rounded products in order.
    """

    is_reproducible: bool = False
    quantizes_inputs: bool = False
    added_attributes = ("is_reproducible", "quantizes_inputs")

    @property
    def is_rounding(self) -> bool:  # type: ignore[override]
        return self.quantizes_inputs

    def infer_meta(self, ctx: InferMetaContext) -> None:
        a, b = ctx.inputs()
        ctx.common_dtype([a, b], "iuf")
        ctx.require(
            a.dtype == FLOAT32 or not (self.is_reproducible or self.quantizes_inputs),
            f"is_reproducible and quantizes_inputs require float32, got {a.dtype}",
        )
        ctx.require(
            min(a.rank, b.rank) >= 2, f"both inputs need at least 2 axes, got {a.rank} and {b.rank}"
        )
        ctx.same(a.shape[-1], b.shape[-2], "the inner sizes")
        batch_shape = ctx.broadcast([a.shape[:-2], b.shape[:-2]])
        ctx.output(0).share_meta(a, (*batch_shape, a.shape[-2], b.shape[-1]))

    def get_static_quantizations(self, node: Node) -> list[Quantization]:
        """Return the inputs' quantizations if `node` multiplies their stored integers, else []."""
        quantizations = [
            x.quantization
            for x in node.inputs
            if x.quantization and x.quantization.axis is None and x.dtype.itemsize == 1
        ]
        can_overflow = get_bounds(node.inputs[0].shape[-1])[1] * 255**2 >= 2**31
        return quantizations if len(quantizations) == 2 and not can_overflow else []

    def is_integer(self, node: Node) -> bool:
        """Return whether `node` computes a real product from int32 sums."""
        return self.quantizes_inputs or bool(self.get_static_quantizations(node))

    @staticmethod
    def get_row_limit(math: Math, depth: Any) -> Any:
        """Return the largest magnitude of a rounded left row, for the float32 `depth`.

        It is below 2**14, and small enough that no sum can overflow.
        """
        return 2.0**23 / math.maximum(depth, 513.0)

    def compute(self, a: Array, b: Array) -> Array:
        if self.quantizes_inputs:
            limit = self.get_row_limit(NUMPY_MATH, np.full(1, a.shape[-1], FLOAT32))
            return _multiply_integers(
                _quantize_axis(a, -1, limit), _quantize_axis(b, -2, np.float32(MAX_INTEGER))
            )
        if not self.is_reproducible:
            return a @ b
        total = a[..., :0] @ b[..., :0, :]
        for index in range(a.shape[-1]):
            total += a[..., index, None] * b[..., None, index, :]
        return total

    def prepare_kernel(self, node: Node) -> Kernel:
        if not (quantizations := self.get_static_quantizations(node)):
            return super().prepare_kernel(node)

        def run_kernel(*stored: Array) -> list[Array]:
            left, right = (
                (quantization.subtract_zero_point(x, FLOAT32), quantization.scale)
                for quantization, x in zip(quantizations, stored, strict=True)
            )
            return [node.output.quantize(_multiply_integers(left, right))]

        return run_kernel

    def count_macs(self, node: Node) -> Dim:
        return node.output.size * node.inputs[0].shape[-1]

    def has_float_sum(self, node: Node) -> bool:
        return not (self.is_reproducible or self.is_integer(node)) and super().has_float_sum(node)


def _quantize_axis(x: Array, axis: int, limit: Any) -> tuple[Array, Array]:
    """Return integers up to `limit`, and a scale for each vector of `x` along `axis`."""
    magnitudes = np.abs(x).max(axis, keepdims=True, initial=MIN_MAGNITUDE)
    return NUMPY_MATH.round_small(x * (limit / magnitudes)), compute_scale(magnitudes, limit)


def _multiply_integers(left: tuple[Array, Array], right: tuple[Array, Array]) -> Array:
    """Return the real product of two operands, each of which is its integers and its scales."""
    sums = np.matmul(left[0], right[0], dtype=np.float64) + 0.0  # An integer zero has no sign.
    return sums.astype(FLOAT32) * left[1] * right[1]
