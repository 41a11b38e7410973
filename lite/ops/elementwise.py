"""Operators whose output elements each depend only on the corresponding input elements."""

import math
from typing import Any, ClassVar

import numpy as np

from lite.dtypes import INT64, Array, DType
from lite.ir.math import FLOAT64_MATH, NUMPY_MATH, Math
from lite.ir.meta import InferMetaContext
from lite.ir.operator import Kernel, Node, Operator
from lite.ir.registry import operator


class Broadcasting(Operator):
    """An operator whose inputs have one type, of NumPy's `kinds`, and broadcast as in NumPy."""

    kinds: ClassVar[str] = "f"

    def infer_meta(self, ctx: InferMetaContext) -> None:
        dtype = ctx.common_dtype(ctx.inputs(), self.kinds)
        ctx.require(dtype != np.float16 or self.kinds != "f", "float16 inputs are not supported")
        ctx.output(0).share_meta(ctx.input(0), ctx.broadcast([x.shape for x in ctx.inputs()]))

    def permute_axes(self, order: tuple[int, ...]) -> Operator:
        return self


class ElementwiseExpression(Broadcasting):
    """An operator that every target derives from `evaluate_expression`."""

    takes_float16: ClassVar[bool] = False
    """Whether generated code passes float16 operands as they are, rather than as float32."""

    def evaluate_expression(self, m: Math, *inputs: Any, **unused: Any) -> Any:
        """Return the result for `inputs`, arrays or vectors, using the primitives of `m`."""
        raise NotImplementedError

    def specialize(self, node: Node) -> "ElementwiseExpression":
        """Return the expression to evaluate for the constants and the quantization of `node`."""
        return self

    def prepare_kernel(self, node: Node) -> Kernel:
        return Operator.prepare_kernel(self.specialize(node), node)

    def compute(self, *inputs: Array) -> Array:
        m = FLOAT64_MATH if inputs[0].dtype == np.float64 else NUMPY_MATH
        # NumPy 1 widens arithmetic between a Python float and a zero-dimensional array.
        result = self.evaluate_expression(m, *map(np.atleast_1d, inputs))
        return result if any(x.ndim for x in inputs) else result.reshape(())


class Elementwise(ElementwiseExpression):
    """A numeric expression whose result has the type of its inputs."""


class Arithmetic(Elementwise):
    """A numeric expression that accepts integers as well as floats."""

    kinds = "iuf"


@operator("convert")
class Convert(Elementwise):
    """The identity on real values: it quantizes, dequantizes, requantizes or copies."""

    kinds, takes_float16 = "biuf", True

    def evaluate_expression(self, m: Math, x: Any) -> Any:
        return x


@operator("add", inputs=2)
class Add(Arithmetic):
    def evaluate_expression(self, m: Math, a: Any, b: Any) -> Any:
        return a + b


@operator("subtract", inputs=2)
class Subtract(Arithmetic):
    def evaluate_expression(self, m: Math, a: Any, b: Any) -> Any:
        return a - b


@operator("multiply", inputs=2)
class Multiply(Arithmetic):
    def evaluate_expression(self, m: Math, a: Any, b: Any) -> Any:
        return a * b


@operator("divide", inputs=2)
class Divide(Arithmetic):
    """Division. Integer quotients are truncated toward zero, and are 0 for a zero divisor."""

    def evaluate_expression(self, m: Math, a: Any, b: Any) -> Any:
        return a / b if a.dtype.kind == "f" else m.divide_integers(a, b)


@operator("maximum", inputs=2)
class Maximum(Arithmetic):
    def evaluate_expression(self, m: Math, a: Any, b: Any) -> Any:
        return m.maximum(a, b)


@operator("minimum", inputs=2)
class Minimum(Arithmetic):
    def evaluate_expression(self, m: Math, a: Any, b: Any) -> Any:
        return m.minimum(a, b)


@operator("negate")
class Negate(Arithmetic):
    def evaluate_expression(self, m: Math, x: Any) -> Any:
        return -x


@operator("abs")
class Abs(Arithmetic):
    def evaluate_expression(self, m: Math, x: Any) -> Any:
        return abs(x)


@operator("clip")
class Clip(Elementwise):
    low: float = -math.inf
    high: float = math.inf

    def evaluate_expression(self, m: Math, x: Any) -> Any:
        return m.clip(x, self.low, self.high)


@operator("prelu", inputs=2)
class Prelu(Elementwise):
    def evaluate_expression(self, m: Math, x: Any, slope: Any) -> Any:
        return m.where(x < 0.0, x * slope, x)


@operator("hard_sigmoid")
class HardSigmoid(Elementwise):
    slope: float = 1 / 6
    offset: float = 0.5

    def evaluate_expression(self, m: Math, x: Any) -> Any:
        return m.clip(x * self.slope + self.offset, 0.0, 1.0)


@operator("hard_swish")
class HardSwish(Elementwise):
    def evaluate_expression(self, m: Math, x: Any) -> Any:
        return x * HardSigmoid().evaluate_expression(m, x)


@operator("sigmoid")
class Sigmoid(Elementwise):
    def evaluate_expression(self, m: Math, x: Any) -> Any:
        return m.sigmoid(x)


@operator("coarse_silu")
class CoarseSilu(Elementwise):
    """`x * sigmoid(x)` to within 0.002, plus 1e-5 of the result, in a third of the operations."""

    def evaluate_expression(self, m: Math, x: Any) -> Any:
        distance = m.minimum(x - 16.375938, 0.0)
        power = distance * distance * 0.0019201981 + 0.48520824  # A minimax fit of exp(-x / 16).
        for _ in range(4):
            power = power * power
        return x / (power + 1.0)


@operator("tanh")
class Tanh(Elementwise):
    def evaluate_expression(self, m: Math, x: Any) -> Any:
        return m.tanh(x)


@operator("exp")
class Exp(Elementwise):
    def evaluate_expression(self, m: Math, x: Any) -> Any:
        return m.exp(x)


@operator("sqrt")
class Sqrt(Elementwise):
    def evaluate_expression(self, m: Math, x: Any) -> Any:
        return m.sqrt(x)


@operator("log")
class Log(Elementwise):
    def evaluate_expression(self, m: Math, x: Any) -> Any:
        return m.log(x)


@operator("erf", version=2)
class Erf(Elementwise):
    """The error function. If `is_approximate`, it is faster, with an error of up to 3e-4."""

    is_approximate: bool = False
    added_attributes = ("is_approximate",)

    def evaluate_expression(self, m: Math, x: Any) -> Any:
        return m.approximate_erf(x) if self.is_approximate else m.erf(x)


@operator("round")
class Round(Elementwise):
    """Rounds to an integer. `mode` is `even` (nearest, ties to even), `down` or `up`."""

    is_rounding = True
    mode: str = "even"

    def infer_meta(self, ctx: InferMetaContext) -> None:
        ctx.require(
            self.mode in ("even", "down", "up"), f"mode must be even, down or up, got {self.mode!r}"
        )
        super().infer_meta(ctx)

    def evaluate_expression(self, m: Math, x: Any) -> Any:
        rounded = m.rint(x)
        if self.mode == "down":
            return m.where(rounded > x, rounded - 1.0, rounded)
        return m.where(rounded < x, rounded + 1.0, rounded) if self.mode == "up" else rounded


@operator("cast")
class Cast(ElementwiseExpression):
    """Converts to `dtype`. Floats are truncated toward zero, and integers wrap around."""

    dtype: DType

    def infer_meta(self, ctx: InferMetaContext) -> None:
        ctx.output(0).share_meta(ctx.input(0))
        ctx.output(0).dtype = self.dtype

    def evaluate_expression(self, m: Math, x: Any) -> Any:
        if self.dtype.kind == "b":
            return m.equal(x, 0) ^ True
        if x.dtype.kind == "f" and self.dtype.kind in "iu":
            x = _truncate_float(m, x.astype(np.float32) if x.dtype == np.float16 else x, self.dtype)
        return x.astype(self.dtype)


def _truncate_float(m: Math, x: Any, dtype: DType) -> Any:
    """Truncate `x` to the smaller of int32 and int64 that contains the integer `dtype`.

    NaN and values out of that range become its minimum, as in the source frameworks on x86.
    """
    if dtype == np.uint64:
        is_high = x >= 2.0**63
        low_bits = _truncate_float(m, m.where(is_high, x - 2.0**63, x), INT64).view(np.uint64)
        return m.where(is_high, low_bits ^ 2**63, low_bits)
    signed_dtype = np.promote_types(dtype, np.int32)
    limit = -float(np.iinfo(signed_dtype).min)
    return m.where(abs(x) < limit, x, -limit).astype(signed_dtype)


@operator("reinterpret")
class Reinterpret(Broadcasting):
    """Retains the stored integers, and changes whether or how they are quantized."""

    dtype: DType

    def infer_meta(self, ctx: InferMetaContext) -> None:
        Cast(self.dtype).infer_meta(ctx)

    def prepare_kernel(self, node: Node) -> Kernel:
        cast = Cast(node.output.dtype)
        return lambda x: [x if x.dtype == cast.dtype else cast.compute(x)]
