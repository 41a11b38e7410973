"""The primitives of elementwise expressions, as LLVM instructions for every element type."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lite.dtypes import BOOL, FLOAT16, FLOAT32, Array
from lite.ir.elementary import exponentials
from lite.ir.math import ROUNDING_BIAS, Math, evaluate_polynomial
from lite_targets.cpu.compiler.codegen import ir
from lite_targets.cpu.compiler.codegen.division import emit_truncating_divide
from lite_targets.cpu.compiler.codegen.float_remainder import emit_float_remainder
from lite_targets.cpu.compiler.codegen.loops import emit_while
from lite_targets.cpu.compiler.codegen.values import Reg, concat_vectors, emit_max, emit_min

_POWER_BIAS = ROUNDING_BIAS + 127  # Rounds to the exponent field of a power of two.
_SIGMOID_DOMAIN = (-88.0, 40.0)
# A minimax fit of exp(r) by (r * r + b * r + c) / (r * r - b * r + c), for |r| <= ln(2) / 2.
_EXP_LINEAR_TERM, _EXP_CONSTANT_TERM = 6.0150238, 12.030123


class _OddRational(NamedTuple):
    """`x * numerator(x * x) / denominator(x * x)`, a fit that reaches 1 at about `limit`."""

    limit: float
    numerator: tuple[float, ...]
    denominator: tuple[float, ...]


# Minimax fits with a relative error below 3e-7. Coefficients start with the constant term.
_ERF_RATIONAL = _OddRational(
    3.8,
    (69557.4811, 17837.4265, 3933.02863, 460.125466, 16.7351126),
    (61643.7247, 36355.5361, 9441.6224, 1383.33412, 115.935274, 1.0),
)
_TANH_RATIONAL = _OddRational(
    8.5,
    (4351826.79, 560563.144, 12634.8292, 47.5176774),
    (4351827.85, 2011164.25, 102789.912, 1009.452, 1.0),
)


class VectorMath(Math):
    """`Math` on registers. An `Isa` may override the methods that are specific to float32."""

    def maximum(self, a: Reg, b: Any) -> Reg:
        if not a.is_float:
            return emit_max(a, b)
        return (
            self.emit_float32_maximum(a, b)
            if a.dtype == FLOAT32
            else _emit_extremum("maximum", a, b)
        )

    def minimum(self, a: Reg, b: Any) -> Reg:
        if not a.is_float:
            return emit_min(a, b)
        return (
            self.emit_float32_minimum(a, b)
            if a.dtype == FLOAT32
            else _emit_extremum("minimum", a, b)
        )

    def emit_float32_maximum(self, a: Reg, b: Any) -> Reg:
        return _emit_extremum("maximum", a, b)

    def emit_float32_minimum(self, a: Reg, b: Any) -> Reg:
        return _emit_extremum("minimum", a, b)

    def emit_float16_operation(self, name: str, *operands: Reg) -> Reg:
        """Emit LLVM's instruction or intrinsic `name`. It requires `has_float16_arithmetic`."""
        first, builder = operands[0], operands[0].emit.builder
        half_type = ir.make_vector_type(ir.HALF, first.lanes)
        arguments = [builder.bitcast(x.ir, half_type) for x in operands]
        if name.startswith("fcmp"):
            return Reg(first.emit, builder.compare(name, *arguments), BOOL, first.lanes)
        if name in ("fadd", "fsub", "fmul"):
            result = builder.binary(name, *arguments)
        else:
            result = builder.call_intrinsic(
                f"llvm.{name}.{first.type_suffix}", half_type, arguments
            )
        return first.coerce_operand(builder.bitcast(result, first.ir.type))

    def where(self, condition: Reg, a: Any, b: Any) -> Reg:
        return condition.select(a, b)

    def sqrt(self, x: Reg) -> Reg:
        return x.call_intrinsic("sqrt")

    def divide_integers(self, a: Reg, b: Reg) -> Reg:
        return emit_truncating_divide(a, b)

    def fmod(self, a: Reg, b: Reg) -> Reg:
        if a.is_float:
            return emit_float_remainder(a.astype(np.float64), b.astype(np.float64)).astype(a.dtype)
        return b.compare("==", 0).select(0, a - emit_truncating_divide(a, b) * b)

    def raise_integers(self, x: Reg, exponent: Reg) -> Reg:
        carry = [x.coerce_operand(1), x, exponent]
        with emit_while(x.emit, lambda: (carry[2] > 0).reduce_any(), carry):
            result, square, bits = carry
            carry[:] = ((bits & 1) > 0).select(result * square, result), square * square, bits >> 1
        return carry[0]

    def take(self, table: Array, indices: Reg) -> Reg:
        address = indices.emit.add_global_table(table)
        offsets = indices.astype(indices.emit.index_dtype) * table.itemsize
        addresses = [address + offsets.extract_lane(lane) for lane in range(indices.lanes)]
        return concat_vectors([x.load(table.dtype, 1) for x in addresses])

    def replace_rare(
        self, condition: Reg, result: Reg, name: str, function: Callable[..., Reg], x: Reg
    ) -> Reg:
        carry = [result]
        with x.emit.emit_if(condition.reduce_any(), carry, is_rare=True):
            replacement = x.emit.call_outlined(name, functools.partial(function, self), x)
            carry[0] = condition.select(replacement, result)
        return carry[0]

    def exp(self, x: Reg) -> Reg:
        return super().exp(x) if x.dtype == FLOAT32 else exponentials.compute_exp(self, x)

    def log(self, x: Reg) -> Reg:
        return super().log(x) if x.dtype == FLOAT32 else exponentials.compute_log(self, x)

    def sigmoid(self, x: Reg) -> Reg:
        """Where rounding is free, use a rational `exp`, which shares the sigmoid's division.

        That has two thirds of the latency, and a relative error below 1e-6 for `x > -10`.
        """
        if x.emit.is_exact or x.dtype != FLOAT32:
            return super().sigmoid(x)
        bounded = self.clip(x, *_SIGMOID_DOMAIN)
        biased = bounded * -math.log2(math.e) + _POWER_BIAS
        remainder = (biased - _POWER_BIAS) * math.log(2) + bounded
        even_terms = remainder * remainder + _EXP_CONSTANT_TERM
        numerator, denominator = (
            remainder.call_intrinsic("fmuladd", sign * _EXP_LINEAR_TERM, even_terms)
            for sign in (1, -1)
        )
        power = (biased.view(np.int32) << 23).view(FLOAT32)
        return numerator / (denominator * power + numerator)

    def tanh(self, x: Reg) -> Reg:
        if x.dtype != FLOAT32:
            return exponentials.compute_tanh(self, x)
        return super().tanh(x) if x.emit.is_exact else self._emit_rational(_TANH_RATIONAL, x)

    def erf(self, x: Reg) -> Reg:
        if x.dtype != FLOAT32:
            return exponentials.compute_erf(self, x)
        return super().erf(x) if x.emit.is_exact else self._emit_rational(_ERF_RATIONAL, x)

    def _emit_rational(self, fit: _OddRational, x: Reg) -> Reg:
        """Evaluate `fit`. Past its limit the quotient is linear in `x`, so it saturates at 1."""
        square = self.minimum(x * x, fit.limit**2)
        numerator = x * evaluate_polynomial(fit.numerator, square)
        return self.clip(numerator / evaluate_polynomial(fit.denominator, square), -1.0, 1.0)


def _emit_extremum(name: str, a: Reg, b: Any) -> Reg:
    """Emit the IEEE `minimum` or `maximum`, as `name` selects. A constant `b` must not be NaN."""
    is_maximum = name == "maximum"
    if not isinstance(b, Reg) and a.dtype != FLOAT16:
        return (a < b if is_maximum else a > b).select(b, a)
    if a.dtype.itemsize <= a.emit.index_dtype.itemsize and a.emit.isa.has_fpu:
        return a.call_intrinsic(name, b)
    # LLVM aborts on the float64 intrinsic for 32-bit ARM, and calls libm without an FPU.
    a_bits, b_bits = (x.view(f"i{a.dtype.itemsize}") for x in (a, b))
    tie = (a_bits & b_bits if is_maximum else a_bits | b_bits).view(a.dtype)
    is_b_selected = (a < b if is_maximum else a > b) | (b.compare("==", b) ^ True)
    return is_b_selected.select(b, a.compare("==", b).select(tie, a))
