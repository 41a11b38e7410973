"""Evaluating fused elementwise nodes on a kernel's result while it is still in registers.

A quantized intermediate is scaled, clamped, rounded and dequantized with the same operations, in
the same order, as in `lite.ir.quantization`. Fusion therefore does not change any output byte.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, Protocol, Self, TypeVar

from lite.dtypes import FLOAT32, INT32, Array
from lite.ir.math import Math
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops.elementwise import ElementwiseExpression
from lite_targets.codegen.range_analysis import compute_elementwise_bound


class _SupportsMultiply(Protocol):
    def __mul__(self, other: Self, /) -> Self: ...


Vector = TypeVar("Vector", bound=_SupportsMultiply)


@dataclass(frozen=True)
class ScaledValue(Generic[Vector]):
    """A vector in units of its quantization scale, before it is clamped and rounded."""

    vector: Vector
    low: Array
    high: Array
    """The clamp limits, as quantized values of the type that `get_zero_points` uses."""
    max_abs: float = math.inf


class EpilogueEmitter(ABC, Generic[Vector]):
    """Emits an epilogue for one vector. A target supplies the loads, the clamp and the store."""

    def __init__(self, target_math: Math) -> None:
        self.math = target_math
        self.results: dict[Value, Vector | ScaledValue[Vector]] = {}
        """The values that are computed in registers, before they are quantized."""
        self._operands: dict[Value, Vector] = {}
        self._bounds: dict[Value, float] = {}

    @abstractmethod
    def load_real(self, value: Value) -> Vector:
        """Load and dequantize `value`, which is not in `results`."""

    @abstractmethod
    def load_per_channel(self, constants: Array) -> Vector:
        """Load `constants`, which has one element per channel or one per tensor."""

    @abstractmethod
    def get_zero_points(self, value: Value) -> Array:
        """Return the zero points of `value`, for the integer type that limits are given in."""

    @abstractmethod
    def get_type_limits(self, value: Value) -> tuple[Array, Array]:
        """Return the minimum and the maximum of that integer type."""

    @abstractmethod
    def emit_clamp(self, x: Vector, low: Vector, high: Vector, is_finite: bool) -> Vector:
        """Clamp `x` to `[low, high]`. NaN, which `is_finite` rules out, becomes `low`."""

    def emit_node(self, node: Node) -> None:
        """Evaluate the elementwise `node`, and add its output to `results`."""
        for value in node.inputs:
            if value not in self._operands:
                self._operands[value] = self._emit_operand(value)
        operands = [self._operands[value] for value in node.inputs]
        self.results[node.output] = self.emit_expression(node, operands)
        self._bounds[node.output] = compute_elementwise_bound(node.op, node.inputs, self._bounds)

    def emit_expression(self, node: Node, operands: list[Vector]) -> Vector:
        """Return the result of the elementwise `node` for the real values `operands`."""
        assert isinstance(node.op, ElementwiseExpression)
        return node.op.specialize(node).evaluate_expression(self.math, *operands)

    def emit_scaled(self, value: Value) -> ScaledValue[Vector]:
        """Return the result for `value` in units of its quantization scale."""
        assert value.quantization
        if isinstance(result := self.results[value], ScaledValue):
            return result
        inverse_scale = value.quantization.inverse_scale
        max_abs = self._bounds.get(value, math.inf) * float(inverse_scale.max())
        scaled = result * self.load_per_channel(inverse_scale)
        return ScaledValue(scaled, *self.get_type_limits(value), max_abs)

    def emit_rounded(self, value: Value) -> Vector:
        """Return the quantized result for `value` minus its zero point, as float32."""
        scaled, zero_points = self.emit_scaled(value), self.get_zero_points(value)
        low, high = (
            self.load_per_channel((limit.astype(INT32) - zero_points).astype(FLOAT32))
            for limit in (scaled.low, scaled.high)
        )
        clamped = self.emit_clamp(scaled.vector, low, high, scaled.max_abs < math.inf)
        return self.math.round_small(clamped)

    def _emit_operand(self, value: Value) -> Vector:
        """Return the real value that a consumer would load if `value` had been stored."""
        if value not in self.results:
            return self.load_real(value)
        if value.quantization:
            return self.emit_rounded(value) * self.load_per_channel(value.quantization.scale)
        result = self.results[value]
        assert not isinstance(result, ScaledValue)
        return result
