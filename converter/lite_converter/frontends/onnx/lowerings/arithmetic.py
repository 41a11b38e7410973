"""ONNX's elementwise operators and casts."""

import functools
import math
from collections.abc import Callable

import numpy as np

from lite.dtypes import FLOAT32
from lite.errors import UnsupportedError
from lite.ir.operator import Operator
from lite.ir.value import Value
from lite.ops import elementwise as e
from lite.ops.functions import Function, Remainder
from lite.ops.logic import BitCast, Bitwise, Compare, Not, Shift, Where
from lite_converter.building.builder import Builder
from lite_converter.building.symbolic_shapes import is_known, is_symbolic
from lite_converter.frontends.common import expressions
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.onnx.context import OnnxNode, register_lowering
from lite_converter.frontends.onnx.tensors import (
    Accumulators,
    DeferredFloat16,
    Tensor,
    get_compute_type,
    get_element_type,
)

_TRIGONOMETRIC_FUNCTIONS = ("sin", "cos", "tan", "sinh", "cosh")
_DIRECT_OPERATORS: dict[str, Operator] = {
    "Abs": e.Abs(),
    "Add": e.Add(),
    "Ceil": e.Round("up"),
    "Div": e.Divide(),
    "Erf": e.Erf(),
    "Exp": e.Exp(),
    "Floor": e.Round("down"),
    "HardSwish": e.HardSwish(),
    "Mul": e.Multiply(),
    "Neg": e.Negate(),
    "PRelu": e.Prelu(),
    "Round": e.Round("even"),
    "Sigmoid": e.Sigmoid(),
    "Sqrt": e.Sqrt(),
    "Sub": e.Subtract(),
    "Tanh": e.Tanh(),
    **{name.title(): Function(name) for name in (*_TRIGONOMETRIC_FUNCTIONS, "expm1", "sign")},
    **{f"A{name}": Function(f"arc{name}") for name in (*_TRIGONOMETRIC_FUNCTIONS, "tanh")},
    "Log1p": Function("log1p"),
    "Equal": Compare("=="),
    "Greater": Compare(">"),
    "GreaterOrEqual": Compare(">="),
    "Less": Compare("<"),
    "LessOrEqual": Compare("<="),
    **{
        prefix + kind.title(): Bitwise(kind)
        for prefix in ("", "Bitwise")
        for kind in ("and", "or", "xor")
    },
    "BitwiseNot": Not(),
    "Not": Not(),
    "Where": Where(),
}
_VARIADIC_OPERATORS: dict[str, Operator] = {
    "Max": e.Maximum(),
    "Mean": e.Add(),
    "Min": e.Minimum(),
    "Sum": e.Add(),
}
_ELEMENTWISE_LOWERINGS: dict[str, Callable[[Builder, OnnxNode], Value]] = {
    "BitShift": lambda b, node: b.add_op(
        Shift(node.get_choice("direction", "LEFT", "RIGHT") == "LEFT"), *node.list_inputs()
    ),
    "Elu": lambda b, node: expressions.build_elu(b, node[0], node.get_attribute("alpha", 1.0)),
    "Gelu": lambda b, node: expressions.build_gelu(
        b, node[0], node.get_choice("approximate", "none", "tanh") == "tanh"
    ),
    "HardSigmoid": lambda b, node: b.add_op(
        e.HardSigmoid(node.get_attribute("alpha", 0.2), node.get_attribute("beta", 0.5)), node[0]
    ),
    "IsNaN": lambda b, node: b.add_op(Compare("!="), node[0], node[0]),
    "LeakyRelu": lambda b, node: (
        node.get_expression(0).apply_op(e.Prelu(), node.get_attribute("alpha", 0.01)).value
    ),
    "Mod": lambda b, node: b.add_op(
        Remainder(not node.get_choice("fmod", 0, 1)), *node.list_inputs()
    ),
    "Pow": lambda b, node: expressions.build_power(b, node[0], node[1]),
    "Reciprocal": lambda b, node: (1.0 / node.get_expression(0)).value,
    "Softplus": lambda b, node: expressions.build_softplus(b, node[0]),
}
ELEMENTWISE_OPERATORS = {
    *_DIRECT_OPERATORS,
    *_VARIADIC_OPERATORS,
    *_ELEMENTWISE_LOWERINGS,
    "Cast",
    "Clip",
    "IsInf",
    "Log",
    "Relu",
}
for _name, _lowering in _ELEMENTWISE_LOWERINGS.items():
    register_lowering(_name)(_lowering)


@register_lowering(*_DIRECT_OPERATORS)
def _lower_direct(b: Builder, node: OnnxNode) -> Value:
    return b.add_op(_DIRECT_OPERATORS[node.op_type], *node.list_inputs())


@register_lowering(*_VARIADIC_OPERATORS)
def _lower_variadic(b: Builder, node: OnnxNode) -> Value:
    total = functools.reduce(
        functools.partial(b.add_op, _VARIADIC_OPERATORS[node.op_type]), node.list_inputs()
    )
    return (Expression(b, total) / len(node.tensors)).value if node.op_type == "Mean" else total


@register_lowering("Relu")
def _lower_relu(b: Builder, node: OnnxNode) -> Value:
    x = node.get_expression(0)
    is_float = x.value.real_dtype.kind == "f"
    return (x.apply_op(e.Clip(low=0.0)) if is_float else x.apply_op(e.Maximum(), 0)).value


@register_lowering("Clip")
def _lower_clip(b: Builder, node: OnnxNode) -> Value:
    x, limits = node[0], [node.get_optional(1), node.get_optional(2)]
    are_known = all(bound is None or is_known(bound) for bound in limits)
    if x.real_dtype.kind == "f" and are_known and not is_symbolic(x):
        low, high = node.get_float(1, "min", -math.inf), node.get_float(2, "max", math.inf)
        return b.add_op(e.Clip(min(low, high), high), x)
    for op, limit, name in zip((e.Maximum(), e.Minimum()), limits, ("min", "max"), strict=True):
        bound = limit or node.get_attribute(name, None)
        x = x if bound is None else Expression(b, x).apply_op(op, bound).value
    return x


@register_lowering("IsInf")
def _lower_is_inf(b: Builder, node: OnnxNode) -> Value:
    negative, positive = (
        node.get_expression(0).apply_op(
            Compare("=="), infinity if node.get_attribute(f"detect_{name}", 1) else math.nan
        )
        for name, infinity in (("negative", -math.inf), ("positive", math.inf))
    )
    return negative.apply_op(Bitwise("or"), positive).value


@register_lowering("Cast", "CastLike")
def _lower_cast(b: Builder, node: OnnxNode) -> Tensor:
    dtype = (
        get_element_type(node.get_attribute("to")) if node.op_type == "Cast" else node[1].real_dtype
    )
    # These attributes apply only to 8-bit floats, which are unsupported.
    node.get_attribute("saturate", 1)
    node.get_attribute("round_mode", "")
    operand = node.tensors[0]
    if isinstance(operand, Accumulators) and dtype == FLOAT32:
        return operand.real
    x = b.cast(node[0], np.float16) if isinstance(operand, DeferredFloat16) else node[0]
    if dtype == np.float16 and x.real_dtype == FLOAT32 and not x.is_constant:
        return DeferredFloat16(x)
    return b.cast(b.cast(x, dtype), get_compute_type(dtype))


@register_lowering("BitCast")
def _lower_bit_cast(b: Builder, node: OnnxNode) -> Value:
    x, dtype = node[0], get_element_type(node.get_attribute("to"))
    if x.real_dtype.itemsize != dtype.itemsize or dtype == np.float16:
        raise UnsupportedError(
            f"cannot reinterpret {x.real_dtype} as {dtype}: the item sizes must match, "
            "and float16 is computed as float32"
        )
    return b.add_op(BitCast(dtype), x)
