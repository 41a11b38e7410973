"""Comparisons, selection, and boolean and bitwise operations."""

import operator as operations
from typing import Any

from lite.dtypes import BOOL, DType
from lite.ir.math import Math
from lite.ir.meta import InferMetaContext
from lite.ir.registry import operator
from lite.ops.elementwise import ElementwiseExpression

_ORDERINGS = {"<": operations.lt, "<=": operations.le, ">": operations.gt, ">=": operations.ge}
_BITWISE = {"and": operations.and_, "or": operations.or_, "xor": operations.xor}


@operator("compare", inputs=2)
class Compare(ElementwiseExpression):
    """An elementwise comparison. `relation` is `==`, `!=`, `<`, `<=`, `>` or `>=`."""

    kinds = "biuf"
    relation: str

    def infer_meta(self, ctx: InferMetaContext) -> None:
        ctx.require(
            self.relation in ("==", "!=", *_ORDERINGS), f"the relation {self.relation!r} is unknown"
        )
        super().infer_meta(ctx)
        ctx.output(0).dtype = BOOL

    def evaluate_expression(self, m: Math, a: Any, b: Any) -> Any:
        if self.relation in _ORDERINGS:
            return _ORDERINGS[self.relation](a, b)
        return m.equal(a, b) if self.relation == "==" else m.equal(a, b) ^ True


@operator("where", inputs=3)
class Where(ElementwiseExpression):
    """The second input where the first is true, and the third elsewhere."""

    takes_float16 = True

    def infer_meta(self, ctx: InferMetaContext) -> None:
        ctx.common_dtype(ctx.inputs(0, 1), "b")
        ctx.common_dtype(ctx.inputs(1))
        ctx.output(0).share_meta(ctx.input(1), ctx.broadcast([x.shape for x in ctx.inputs()]))

    def evaluate_expression(self, m: Math, condition: Any, a: Any, b: Any) -> Any:
        return m.where(condition, a, b)


@operator("bitwise", inputs=2)
class Bitwise(ElementwiseExpression):
    """The operation `kind`, which is `and`, `or` or `xor`, on booleans or on integers' bits."""

    kinds = "biu"
    kind: str

    def infer_meta(self, ctx: InferMetaContext) -> None:
        ctx.require(self.kind in _BITWISE, f"kind must be and, or or xor, got {self.kind!r}")
        super().infer_meta(ctx)

    def evaluate_expression(self, m: Math, a: Any, b: Any) -> Any:
        return _BITWISE[self.kind](a, b)


@operator("not")
class Not(ElementwiseExpression):
    """Inverts a boolean, or each bit of an integer."""

    kinds = "biu"

    def evaluate_expression(self, m: Math, x: Any) -> Any:
        return x ^ ~x.dtype.type(0)


@operator("shift", inputs=2)
class Shift(ElementwiseExpression):
    """Shifts by a number of bits. A count that is negative or too large shifts all bits out."""

    kinds = "iu"
    left: bool

    def evaluate_expression(self, m: Math, x: Any, bit_count: Any) -> Any:
        max_count = 8 * x.dtype.itemsize - 1
        is_valid = bit_count.view(f"u{x.dtype.itemsize}") <= max_count
        bit_count = m.where(is_valid, bit_count, max_count)
        shifted = x << bit_count if self.left else x >> bit_count
        return shifted if x.dtype.kind == "i" and not self.left else m.where(is_valid, shifted, 0)


@operator("bit_cast")
class BitCast(ElementwiseExpression):
    """Reinterprets the bits as `dtype`, which has the same width."""

    kinds, takes_float16 = "biuf", True
    dtype: DType

    def infer_meta(self, ctx: InferMetaContext) -> None:
        ctx.require(
            ctx.input(0).dtype.itemsize == self.dtype.itemsize,
            f"{ctx.input(0).dtype} and {self.dtype} must have the same width",
        )
        super().infer_meta(ctx)
        ctx.output(0).dtype = self.dtype

    def evaluate_expression(self, m: Math, x: Any) -> Any:
        if self.dtype == BOOL:
            return m.equal(x, 0) ^ True
        return x.astype(self.dtype) if x.dtype == BOOL else x.view(self.dtype)
