"""The parameters of a convolution or a fully connected layer, prepared for kernels."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lite.dtypes import FLOAT32, INT32, Array, DType
from lite.ir.operator import Node
from lite.ir.window import Window
from lite.ops.linear import Conv, Linear
from lite_targets.codegen.range_analysis import compute_integer_layer_bound


@dataclass(frozen=True)
class LayerParameters:
    """A layer as `bias + sum(x * weights)`. A fully connected layer is a 1x1 convolution.

    In an integer layer `x` is the quantized input as it is stored: its zero point is folded into
    `bias`, and the int32 accumulator is scaled by `multiplier`.
    """

    node: Node
    op: Linear
    window: Window
    groups: int
    weights: Array
    """The filters, as `[out, height, width, in / groups]`."""
    bias: Array
    fill: Array
    """The value of `x` that represents zero, per input channel or per tensor."""
    multiplier: Array | None = None
    max_abs: float = math.inf
    """A bound on the magnitude of the scaled accumulator."""

    @classmethod
    def from_weights(cls, node: Node, op: Linear, weights: Array, bias: Array) -> Self:
        """Return a float layer for `node`, with the geometry of `op` and `weights`."""
        window, groups = (
            (op.get_window(weights.shape), op.groups) if isinstance(op, Conv) else (Window(), 1)
        )
        channels, *taps, depth = weights.shape
        filters = weights.reshape(channels, *(taps or (1, 1)), depth)
        return cls(node, op, window, groups, filters, bias, np.zeros(1, FLOAT32))

    @classmethod
    def from_linear(cls, node: Node, input_dtype: DType) -> Self:
        """Prepare the `Linear` `node`. An integer layer reads its input as `input_dtype`."""
        op, (x, weights, bias) = node.op, node.inputs
        assert isinstance(op, Linear)
        if not op.is_integer(node):
            return cls.from_weights(node, op, weights.get_real_data(), bias.get_real_data())
        assert x.quantization
        form = op.compute_integer_form(node)
        sign_offset = np.iinfo(input_dtype).min - np.iinfo(x.dtype).min
        zero_points = x.quantization.zero_point.astype(INT32) + sign_offset
        folded_bias = form.bias - op.compute_channel_sums(form.weights, zero_points)
        return replace(
            cls.from_weights(node, op, form.weights, folded_bias.astype(INT32)),
            fill=zero_points.astype(input_dtype),
            multiplier=form.multiplier,
            max_abs=compute_integer_layer_bound(form),
        )

    @property
    def is_integer(self) -> bool:
        return self.multiplier is not None

    def get_quantized_limits(self) -> tuple[Array, Array] | None:
        """Return the quantized clip limits, or None if the layer's result is a real value."""
        output = self.node.output
        is_requantized = self.is_integer and output.quantization
        return self.op.get_quantized_limits(output) if is_requantized else None
