"""Less common numeric functions.

Float32 results are the same on every target. In NumPy, float64 uses the platform's library.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lite.dtypes import FLOAT16, FLOAT32, Array
from lite.ir.elementary import exponentials, trigonometry
from lite.ir.elementary.powers import compute_power, multiply_repeatedly
from lite.ir.math import Math, copy_sign
from lite.ir.meta import InferMetaContext
from lite.ir.operator import Node
from lite.ir.registry import operator
from lite.ops.elementwise import ElementwiseExpression

# Float32 is multiplied in float64. Each float64 multiplication adds a rounding error.
_MAX_FACTOR_COUNT, _MAX_FLOAT64_FACTOR_COUNT = 16, 3


def _compute_sign(m: Math, x: Any) -> Any:
    sign = m.where(x > 0, 1, abs(x))
    return sign if x.dtype.kind == "u" else m.where(x < 0, -1, sign)


FUNCTIONS: dict[str, Callable[[Math, Any], Any]] = {
    **{x: functools.partial(trigonometry.compute_circular, name=x) for x in ("sin", "cos", "tan")},
    "arcsin": trigonometry.compute_arcsin,
    "arccos": trigonometry.compute_arccos,
    "arctan": trigonometry.compute_arctan,
    "sinh": exponentials.compute_sinh,
    "cosh": exponentials.compute_cosh,
    "arcsinh": exponentials.compute_arcsinh,
    "arccosh": exponentials.compute_arccosh,
    "arctanh": exponentials.compute_arctanh,
    "expm1": exponentials.compute_expm1,
    "log1p": exponentials.compute_log1p,
    "sign": _compute_sign,
}


@operator("function")
class Function(ElementwiseExpression):
    """The NumPy function `name`, one of `FUNCTIONS`. Only `sign` accepts integers."""

    kinds = "iuf"
    name: str

    def infer_meta(self, ctx: InferMetaContext) -> None:
        ctx.require(self.name in FUNCTIONS, f"the function {self.name!r} is unknown")
        ctx.common_dtype(ctx.inputs(), self.kinds if self.name == "sign" else "f")
        super().infer_meta(ctx)

    def specialize(self, node: Node) -> ElementwiseExpression:
        is_quantized = node.inputs[0].quantization or node.output.quantization
        return _CorrectlyRoundedFunction(self.name) if is_quantized else self

    def compute(self, *inputs: Array) -> Array:
        if inputs[0].dtype == np.float64:
            return getattr(np, self.name)(inputs[0])
        return _compute_widened(super().compute, inputs)

    def evaluate_expression(self, m: Math, x: Any) -> Any:
        return FUNCTIONS[self.name](m, x)


@dataclass(frozen=True)
class _CorrectlyRoundedFunction(ElementwiseExpression):
    """A function of float32 that is computed in float64, which defines its quantized results."""

    name: str

    def evaluate_expression(self, m: Math, x: Any) -> Any:
        return FUNCTIONS[self.name](m, x.astype(np.float64)).astype(FLOAT32)


@operator("power", inputs=2)
class Power(ElementwiseExpression):
    """Exponentiation. An integer to a negative power is truncated toward zero."""

    kinds = "iuf"

    def specialize(self, node: Node) -> ElementwiseExpression:
        x, exponent = node.inputs
        if not exponent.is_constant or exponent.size != 1 or x.shape != node.output.shape:
            return self
        power = _ConstantPower(exponent.get_real_data().item())
        count = power.factor_count
        if x.dtype == np.float64:
            is_accurate = 0 < count <= _MAX_FLOAT64_FACTOR_COUNT or count == -1
        else:
            is_accurate = (
                0 < (abs(count) if x.real_dtype == FLOAT32 else count) <= _MAX_FACTOR_COUNT
            )
        return power if is_accurate and count % 1 == 0 and x.dtype != FLOAT16 else self

    def compute(self, *inputs: Array) -> Array:
        if inputs[0].dtype == np.float64:
            return np.power(inputs[0], inputs[1])
        return _compute_widened(super().compute, inputs)

    def evaluate_expression(self, m: Math, x: Any, exponent: Any) -> Any:
        if x.dtype.kind == "f":
            return compute_power(m, x, exponent)
        result = m.raise_integers(x, abs(exponent).view(f"u{x.dtype.itemsize}"))
        return m.where((exponent >= 0) | m.equal(abs(x), 1), result, 0)


@dataclass(frozen=True)
class _ConstantPower(ElementwiseExpression):
    """A power whose `exponent` is a small integer, or half of one."""

    exponent: float

    @property
    def factor_count(self) -> float:
        """The signed number of factors, which are square roots unless `exponent` is integral."""
        return self.exponent * 2 if self.exponent % 1 else self.exponent

    def evaluate_expression(self, m: Math, x: Any, exponent: Any) -> Any:
        is_rounded_once = self.exponent in (0.5, 1, 2, -1)
        factor = x.astype(np.float64) if x.dtype == FLOAT32 and not is_rounded_once else x
        if self.exponent % 1:  # Unlike the square root, the power of -0 or -infinity is positive.
            factor = abs(m.sqrt(m.where(factor <= -math.inf, math.inf, factor)))
        result = multiply_repeatedly(factor, abs(int(self.factor_count)))
        return (1.0 / result if self.exponent < 0 else result).astype(x.dtype)


def _compute_widened(compute: Callable[..., Array], inputs: tuple[Array, ...]) -> Array:
    """Return `compute(*inputs)`, with float16 computed in float32."""
    if inputs[0].dtype != FLOAT16:
        return compute(*inputs)
    return compute(*(x.astype(FLOAT32) for x in inputs)).astype(FLOAT16)


@operator("remainder", inputs=2)
class Remainder(ElementwiseExpression):
    """The remainder, with the divisor's sign if `floored`, as in Python, or else as in C."""

    kinds = "iuf"
    floored: bool = True

    def evaluate_expression(self, m: Math, a: Any, b: Any) -> Any:
        remainder = m.fmod(a, b)
        if not self.floored or a.dtype.kind == "u":
            return remainder
        has_opposite_sign = ((remainder < 0) & (b > 0)) | ((remainder > 0) & (b < 0))
        remainder = m.where(has_opposite_sign, remainder + b, remainder)
        return copy_sign(abs(remainder), b) if a.dtype.kind == "f" else remainder
