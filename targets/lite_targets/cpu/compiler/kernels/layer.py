"""Selecting the dot product for a layer, and scaling its accumulators."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from lite.dtypes import FLOAT32, INT32, UINT8, Array
from lite.ir.operator import Node
from lite_targets.codegen.epilogue import ScaledValue
from lite_targets.codegen.layer import LayerParameters
from lite_targets.cpu.compiler.codegen.epilogue import RegisterValue
from lite_targets.cpu.compiler.codegen.lanes import Lanes, Tile
from lite_targets.cpu.compiler.codegen.quantized_storage import (
    collapse_uniform,
    convert_signedness,
    get_zero_points,
)
from lite_targets.cpu.compiler.codegen.values import Reg, concat_vectors
from lite_targets.cpu.compiler.isa import Dot, Isa

# The depthwise kernel unrolls each window row. Wider windows use the contraction kernel's loops.
_MAX_DEPTHWISE_WIDTH = 128
_FLOAT_OFFSET = np.float32(2**23)


@dataclass(frozen=True)
class Layer(LayerParameters):
    """A convolution or a fully connected layer on the cpu target."""

    @staticmethod
    def from_node(node: Node, isa: Isa) -> Layer:
        """Prepare `node` for the byte type that `isa` multiplies."""
        layer = Layer.from_linear(node, isa.byte_dtype)
        return replace(layer, fill=collapse_uniform(layer.fill))

    @property
    def is_depthwise(self) -> bool:
        channels, _, width, depth = self.weights.shape
        return depth == 1 and channels == self.groups and width <= _MAX_DEPTHWISE_WIDTH

    def select_dot(self, isa: Isa, pixels: int = 1, offset: int = 0) -> Dot:
        """Select the dot product of `isa` for `pixels` positions and `weights + offset`."""
        if not self.is_integer:
            return isa.select_float_dot()
        weights = self.weights + offset if offset else self.weights
        if pixels > 1 and not self.is_depthwise:
            return isa.select_tile_dot(weights)
        return isa.select_integer_dot(weights, self.is_depthwise)

    def select_scaling(self, isa: Isa) -> Layer:
        """Return this layer with the fastest `emit_result`, and the `bias` that it requires."""
        limits = self.get_quantized_limits()
        if not isa.has_slow_int_conversion or not limits or self.fill.itemsize > 1:
            return self
        output = self.node.output
        is_rectified = (limits[0] >= get_zero_points(output, output.dtype)).all()
        max_sums = np.abs(self.bias / 1.0) + 128 * np.abs(self.weights, dtype=INT32).sum(
            (1, 2, 3), float
        )
        assert self.multiplier is not None
        has_finite_addends = ((self.multiplier >= 0) & (self.multiplier < 2.0**64)).all()
        if not (is_rectified and has_finite_addends and max_sums.max() < _FLOAT_OFFSET):
            return self
        return _OffsetLayer(**vars(self) | {"bias": self.bias + _FLOAT_OFFSET.view(INT32)})

    def emit_result(self, tile: Tile, lanes: Lanes, accumulators: Reg) -> RegisterValue:
        """Scale and clip the `accumulators` of `lanes`, and return the epilogue's input."""
        if self.multiplier is not None:
            multiplier = collapse_uniform(self.multiplier)
            accumulators = accumulators.astype(FLOAT32) * tile.load_per_channel(multiplier, lanes)
        return self.limit_result(accumulators)

    def limit_result(self, accumulators: Reg) -> RegisterValue:
        """Return the epilogue's input for `accumulators`, which have been scaled."""
        if limits := self.get_quantized_limits():
            dtype = self.node.output.dtype
            limit_dtype = UINT8 if dtype.itemsize == 1 else dtype
            low, high = (
                collapse_uniform(convert_signedness(x, dtype, limit_dtype)) for x in limits
            )
            return ScaledValue(accumulators, low, high, self.max_abs)
        return accumulators.emit.isa.clip(accumulators, self.op.low, self.op.high)


class _OffsetLayer(Layer):
    """A rectified integer layer whose accumulators need no conversion to float32.

    `bias` includes the bits of 2^23, so those of a sum in `[0, 2^23)` are the float `2^23 + sum`.
    A fused multiply-add that cancels the offset rounds `sum * multiplier` once, as the definition
    does. A negative sum gives a product between that and zero, which the lower limit replaces.
    """

    def emit_result(self, tile: Tile, lanes: Lanes, accumulators: Reg) -> RegisterValue:
        assert self.multiplier is not None
        multiplier = tile.load_per_channel(collapse_uniform(self.multiplier), lanes)
        addends = np.broadcast_to(self.multiplier * -_FLOAT_OFFSET, self.bias.shape)
        addend = _reload_per_channel(tile, addends, lanes)
        return self.limit_result(
            accumulators.view(FLOAT32).call_intrinsic("fma", multiplier, addend)
        )


def load_biases(isa: Isa, tile: Tile, bias: Array, lane_groups: Sequence[Lanes]) -> list[list[Reg]]:
    """Return the vectors of `bias` for each of `lane_groups`, as initial accumulators.

    On an out-of-order CPU with paired loads, reloading them is cheaper than copying registers.
    """
    is_reloaded = isa.can_pair_loads and len(lane_groups[0]) > isa.lanes and not isa.cpu.is_in_order
    load = _reload_per_channel if is_reloaded else Tile.load_per_channel
    return [load(tile, bias, lanes).split(isa.lanes) for lanes in lane_groups]


def _reload_per_channel(tile: Tile, values: Array, lanes: Lanes) -> Reg:
    """Load `values` for `lanes` into new registers, even if an earlier load is still live."""
    # LLVM would copy the vectors that repeat for several pixels, so each pixel is loaded apart.
    width = tile.emit.isa.lanes
    starts = np.flatnonzero(np.diff(lanes.pixel[::width], prepend=-1)) * width
    pieces = []
    for start, end in pairwise([*starts, len(lanes)]):
        tile.emit.invalidate_loads()
        pieces.append(tile.defer_constant_loads().load_per_channel(values, lanes[start:end]))
    return concat_vectors(pieces)
