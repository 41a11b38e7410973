"""The operations that kernels need from an instruction set, in portable vector code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from lite.dtypes import INT16, INT32, UINT8, Array, DType
from lite.ir.math import ROUNDING_BIAS
from lite_targets.cpu.architectures import ARCHITECTURES
from lite_targets.cpu.compiler.codegen.values import Pointer, Reg, emit_max, emit_min
from lite_targets.cpu.compiler.isa.chain_dot import ChainDot
from lite_targets.cpu.compiler.isa.dot import Dot, WideningDot
from lite_targets.cpu.compiler.isa.math import VectorMath
from lite_targets.cpu.compiler.isa.properties import IsaProperties
from lite_targets.cpu.cpus import Cpu

_ROUNDING_BIAS_BITS = int(np.float32(ROUNDING_BIAS).view(np.int32))
_MAX_SCALED_MAGNITUDE = 32_000.0

ChannelBroadcast: TypeAlias = Callable[[Array], Reg]
"""Loads each lane's entry of an array that has one entry per channel, or one for all."""


class Isa(IsaProperties, VectorMath):
    """The portable instruction set. A subclass overrides what its CPUs can do faster."""

    def get_function_attributes(self) -> list[str]:
        """Return the LLVM attributes of every generated function."""
        tuning = [f'"tune-cpu"="{self.cpu.tune_cpu}"'] if self.cpu.tune_cpu else []
        required = ARCHITECTURES[self.cpu.architecture].function_attributes
        # A refined estimate of 1 / sqrt(x) is NaN at zero and at infinity.
        return [*required, *tuning, '"reciprocal-estimates"="none"']

    def select_float_dot(self) -> Dot:
        """Return the dot product for float32 sources and weights."""
        return Dot(self)

    def select_integer_dot(self, weights: Array, depthwise: bool) -> Dot:
        """Return the fastest exact dot product for `weights`, whose zero point is subtracted.

        If `depthwise`, each lane has its own source.
        """
        return WideningDot(self)

    def select_tile_dot(self, weights: Array) -> Dot:
        """Like `select_integer_dot`, for a tile of many pixels that uses only `multiply_tile`."""
        return self.select_integer_dot(weights, depthwise=False)

    def list_chain_dots(self) -> list[ChainDot]:
        """Return the dot products that are faster than `select_tile_dot` for suitable weights."""
        return []

    def select_int16_dot(self) -> Dot:
        """Return the dot product for 16-bit sources and weights. Its accumulators wrap around."""
        return WideningDot(self, has_int16_sources=True)

    def clamp(self, x: Reg, low: Any, high: Any) -> Reg:
        """Limit `x` to `[low, high]`. Unlike `clip`, this maps NaN to `low`."""
        x = (x > low).select(x, low)
        return (x < high).select(x, high)

    def clamp_non_nan(self, x: Reg, low: Any, high: Any) -> Reg:
        """Like `clamp`, for an `x` that cannot be NaN."""
        return self.clamp(x, low, high)

    def quantize(
        self,
        scaled: Reg,
        max_abs: float,
        zero_points: Array,
        dtype: DType,
        broadcast_channels: ChannelBroadcast,
    ) -> tuple[Reg, Array]:
        """Round `scaled` to nearest even, add `zero_points`, and saturate to the 8-bit `dtype`.

        `scaled` fills up to four registers, and `max_abs` bounds its magnitude or is infinite. NaN
        becomes the minimum of `dtype`. Returns the bytes, and the lane of `scaled` that each came
        from.
        """
        limits = np.iinfo(dtype)
        biased = self.clamp_to_int16_range(scaled, max_abs) + ROUNDING_BIAS
        rounded = biased.view(INT32) + broadcast_channels(zero_points - _ROUNDING_BIAS_BITS)
        saturated = emit_min(emit_max(rounded, limits.min), limits.max)
        return saturated.astype(dtype), np.arange(scaled.lanes)

    def clamp_to_int16_range(self, scaled: Reg, max_abs: float) -> Reg:
        """Clamp `scaled`, unless `max_abs` is small, so that adding a zero point fits 16 bits."""
        if max_abs < _MAX_SCALED_MAGNITUDE:
            return scaled
        return self.clamp(scaled, -_MAX_SCALED_MAGNITUDE, _MAX_SCALED_MAGNITUDE)

    def prepare_transpose(self, x: Reg) -> Reg:
        """Return `x` in the form from which LLVM compiles a transposing shuffle best."""
        return x

    def pack_lookup_table(self, table: Array) -> Array:
        """Return the 256 bytes of `table` in the form that `emit_lookup` reads."""
        return table

    def emit_lookup(self, indices: Reg, table: Pointer) -> Reg:
        """Return the entries of the packed `table` at the uint8 `indices`, if `has_lookup`."""
        raise NotImplementedError

    def emit_spin_hint(self, emit: Any) -> None:
        """Emit the instruction, if there is one, that marks a spin-wait loop."""


_IsaT = TypeVar("_IsaT", bound=Isa)
_ISAS_BY_FEATURE: dict[str, type[Isa]] = {}


def register_isa(feature: str) -> Callable[[type[_IsaT]], type[_IsaT]]:
    """Return a class decorator that registers an `Isa` for the CPUs that have `feature`."""

    def register_class(isa_class: type[_IsaT]) -> type[_IsaT]:
        _ISAS_BY_FEATURE[feature] = isa_class
        return isa_class

    return register_class


def select_isa(cpu: Cpu) -> Isa:
    """Return the `Isa` of the last feature of `cpu` that has one, or else the portable `Isa`."""
    isa_classes = filter(None, map(_ISAS_BY_FEATURE.get, reversed(cpu.features)))
    return next(isa_classes, Isa)(cpu)


def _make_zip_indices(lane_count: int, is_high: bool, block_lanes: int) -> list[int]:
    """Return a mask that interleaves two vectors' low or high half of each `block_lanes`."""
    half = block_lanes // 2
    return [
        start + is_high * half + lane + operand_index * lane_count
        for start in range(0, lane_count, block_lanes)
        for lane in range(half)
        for operand_index in (0, 1)
    ]


def zip_vectors(a: Reg, b: Reg, dtype: Any) -> list[Reg]:
    """Interleave the `dtype` elements of `a` and `b` per 128 bits: low halves, then high ones."""
    a, b = a.view(dtype), b.view(dtype)
    block_lanes = 16 // a.dtype.itemsize
    return [
        a.shuffle(_make_zip_indices(a.lanes, is_high, block_lanes), b) for is_high in (False, True)
    ]


def transpose_bytes(rows: Sequence[Reg]) -> list[Reg]:
    """Transpose four byte vectors `rows` into four whose 32-bit lanes have a byte of each."""
    pairs = zip(
        zip_vectors(rows[0], rows[1], UINT8), zip_vectors(rows[2], rows[3], UINT8), strict=True
    )
    return [quad.view(UINT8) for upper, lower in pairs for quad in zip_vectors(upper, lower, INT16)]
