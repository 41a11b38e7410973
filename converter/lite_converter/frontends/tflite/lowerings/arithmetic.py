"""Lowerings of the elementwise operators."""

import functools
import math
from collections.abc import Callable

import numpy as np

from lite.dtypes import FLOAT32
from lite.errors import MalformedModelError
from lite.ir.operator import Operator
from lite.ir.value import Value
from lite.ops import elementwise, logic
from lite.ops.functions import Function, Remainder
from lite_converter.building.builder import Builder
from lite_converter.frontends.common import expressions, tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.tflite.context import ACTIVATIONS, TfliteNode, register_lowering
from lite_converter.frontends.tflite.reinterpretation import reinterpret_quantization

_DIRECT_OPERATORS: dict[str, Operator] = {
    **ACTIVATIONS,
    "ABS": elementwise.Abs(),
    "BITWISE_XOR": logic.Bitwise("xor"),
    "CEIL": elementwise.Round("up"),
    "COS": Function("cos"),
    "EQUAL": logic.Compare("=="),
    "EXP": elementwise.Exp(),
    "FLOOR": elementwise.Round("down"),
    "FLOOR_MOD": Remainder(floored=True),
    "GREATER": logic.Compare(">"),
    "GREATER_EQUAL": logic.Compare(">="),
    "HARD_SWISH": elementwise.HardSwish(),
    "LESS": logic.Compare("<"),
    "LESS_EQUAL": logic.Compare("<="),
    "LOG": elementwise.Log(),
    "LOGICAL_AND": logic.Bitwise("and"),
    "LOGICAL_NOT": logic.Not(),
    "LOGICAL_OR": logic.Bitwise("or"),
    "LOGISTIC": elementwise.Sigmoid(),
    "MAXIMUM": elementwise.Maximum(),
    "MINIMUM": elementwise.Minimum(),
    "NEG": elementwise.Negate(),
    "NOT_EQUAL": logic.Compare("!="),
    "PRELU": elementwise.Prelu(),
    "ROUND": elementwise.Round("even"),
    "SELECT_V2": logic.Where(),
    "SIGN": Function("sign"),
    "SIN": Function("sin"),
    "SQRT": elementwise.Sqrt(),
    "STABLEHLO_ADD": elementwise.Add(),
    "STABLEHLO_AND": logic.Bitwise("and"),
    "STABLEHLO_MAXIMUM": elementwise.Maximum(),
    "STABLEHLO_MINIMUM": elementwise.Minimum(),
    "STABLEHLO_MULTIPLY": elementwise.Multiply(),
    "STABLEHLO_OR": logic.Bitwise("or"),
    "STABLEHLO_SHIFT_LEFT": logic.Shift(left=True),
}
_OPERATORS_WITH_ACTIVATION: dict[str, Operator] = {
    "ADD": elementwise.Add(),
    "DIV": elementwise.Divide(),
    "MUL": elementwise.Multiply(),
    "SUB": elementwise.Subtract(),
}


def _build_square(x: Expression) -> Expression:
    return x * x


def _build_squared_difference(x: Expression, y: Expression) -> Expression:
    return _build_square(x - y)


def _build_rsqrt(x: Expression) -> Expression:
    return 1.0 / x.apply_op(elementwise.Sqrt())


def _build_sum(*terms: Expression) -> Expression:
    return functools.reduce(Expression.__add__, terms)


def _build_sign_bit(x: Expression) -> Expression:
    """Return whether `x` is negative or -0.0, whose reciprocal is negative."""
    is_negative = x.apply_op(logic.Compare("<"), 0.0)
    return is_negative.apply_op(logic.Bitwise("or"), (1.0 / x).apply_op(logic.Compare("<"), 0.0))


def _build_atan2(y: Expression, x: Expression) -> Expression:
    """Return the angle of `(x, y)`, with the results of C's `atan2` for zeros and infinities."""
    select, height, width = logic.Where(), abs(y), abs(x)
    is_diagonal = height.apply_op(logic.Compare("=="), width)
    slope = is_diagonal.apply_op(select, height.apply_op(Function("sign")), height / width)
    angle = slope.apply_op(Function("arctan"))
    angle = _build_sign_bit(x).apply_op(select, math.pi - angle, angle)
    return _build_sign_bit(y).apply_op(select, -angle, angle)


_EXPRESSION_BUILDERS: dict[str, Callable[..., Expression]] = {
    "ADD_N": _build_sum,
    "ATAN2": _build_atan2,
    "FLOOR_DIV": expressions.build_floor_divide,
    "RSQRT": _build_rsqrt,
    "SQUARE": _build_square,
    "SQUARED_DIFFERENCE": _build_squared_difference,
}


@register_lowering(*_DIRECT_OPERATORS)
def _lower_direct_operator(builder: Builder, node: TfliteNode) -> Value:
    """Lower an operator that corresponds to a single core operator."""
    return builder.add_op(_DIRECT_OPERATORS[node.kind], *node.list_inputs())


@register_lowering(*_OPERATORS_WITH_ACTIVATION)
def _lower_with_activation(builder: Builder, node: TfliteNode) -> Value:
    return node.apply_activation(
        builder, builder.add_op(_OPERATORS_WITH_ACTIVATION[node.kind], *node.list_inputs())
    )


@register_lowering(*_EXPRESSION_BUILDERS)
def _lower_expression(builder: Builder, node: TfliteNode) -> Value:
    return _EXPRESSION_BUILDERS[node.kind](
        *(Expression(builder, value) for value in node.list_inputs())
    ).value


@register_lowering("LEAKY_RELU")
def _lower_leaky_relu(builder: Builder, node: TfliteNode) -> Value:
    return builder.add_op(
        elementwise.Prelu(), node[0], builder.add_constant(node.get_option("Alpha"), FLOAT32)
    )


@register_lowering("ELU")
def _lower_elu(builder: Builder, node: TfliteNode) -> Value:
    return expressions.build_elu(builder, node[0])


@register_lowering("GELU")
def _lower_gelu(builder: Builder, node: TfliteNode) -> Value:
    return expressions.build_gelu(builder, node[0], node.get_option("Approximate"))


@register_lowering("POW")
def _lower_pow(builder: Builder, node: TfliteNode) -> Value:
    return expressions.build_power(builder, node[0], node[1])


@register_lowering("SELECT")
def _lower_select(builder: Builder, node: TfliteNode) -> Value:
    """Lower SELECT, whose condition broadcasts from the leading axes to select whole rows."""
    condition, if_true, if_false = node.list_inputs()
    aligned = builder.reshape(condition, condition.shape + (1,) * (if_true.rank - condition.rank))
    return builder.add_op(logic.Where(), aligned, if_true, if_false)


@register_lowering("QUANTIZE", "DEQUANTIZE")
def _lower_quantization(builder: Builder, node: TfliteNode) -> Value:
    """Lower QUANTIZE or DEQUANTIZE to a cast: the scope converts it to the declared type."""
    is_quantized = node.declared_outputs[0].quantization
    if is_quantized:
        return builder.cast(node[0], FLOAT32)
    return node.cast_to_output_dtype(builder, node[0])


@register_lowering("FAKE_QUANT")
def _lower_fake_quant(builder: Builder, node: TfliteNode) -> Value:
    """Round to `2 ** NumBits` levels, in a range that is shifted so that 0 is one of them."""
    low, high, bit_count = map(node.get_option, ("Min", "Max", "NumBits"))
    if not (-math.inf < low <= 0 <= high < math.inf and low < high and 2 <= bit_count <= 16):
        raise MalformedModelError(
            "Min and Max must be a finite range that contains 0, and NumBits must be in [2, 16], "
            f"got {low}, {high} and {bit_count}"
        )
    max_level = np.float32(2**bit_count - 1)
    scale = (np.float32(high) - np.float32(low)) / max_level
    zero_point = np.float32(np.floor(float(min(-np.float32(low) / scale, max_level)) + 0.5))
    low, high = float(-zero_point * scale), float((max_level - zero_point) * scale)
    clipped = Expression(builder, node[0]).apply_op(elementwise.Clip(low, high))
    scaled = (clipped - low) * float(1 / scale)
    # Ties round up. Doubling the fraction is exact, unlike adding 0.5.
    whole = scaled.apply_op(elementwise.Round("down"))
    levels = whole + ((scaled - whole) * 2.0).apply_op(elementwise.Round("down"))
    return (levels * float(scale) + low).value


@register_lowering("DENSIFY")
def _lower_densify(builder: Builder, node: TfliteNode) -> Value:
    """Lower DENSIFY to the identity, because sparse tensors are densified when they are decoded."""
    return node[0]


@register_lowering("CAST")
def _lower_cast(builder: Builder, node: TfliteNode) -> Value:
    """Lower CAST, which converts the stored integers and ignores their quantization."""
    x, declared = node[0], node.results[0]
    if node.get_declaration(0).value.dtype.kind != "f":
        x = reinterpret_quantization(builder, x, None)
    x = x if x.dtype == declared.dtype else builder.add_op(elementwise.Cast(declared.dtype), x)
    return reinterpret_quantization(builder, x, declared.quantization)


@register_lowering("RIGHT_SHIFT")
def _lower_right_shift(builder: Builder, node: TfliteNode) -> Value:
    """Lower RIGHT_SHIFT, clamping the shift count to the bit width as LiteRT does."""
    max_shift = 8 * node[0].dtype.itemsize - 1
    shift = (
        Expression(builder, node[1])
        .apply_op(elementwise.Maximum(), 0)
        .apply_op(elementwise.Minimum(), max_shift)
    )
    return builder.add_op(logic.Shift(left=False), node[0], shift.value)


@register_lowering("BITCAST")
def _lower_bitcast(builder: Builder, node: TfliteNode) -> Value:
    """Lower BITCAST. The last axis of the narrower type has the little-endian parts of a word."""
    x, declared = reinterpret_quantization(builder, node[0], None), node.results[0]
    narrow, wide = sorted((x.dtype.itemsize, declared.dtype.itemsize))
    if narrow != wide:
        is_split, word_dtype = x.dtype.itemsize == wide, np.dtype(f"i{wide}")
        shifts = builder.add_constant(range(0, 8 * wide, 8 * narrow), word_dtype)
        x = builder.add_op(logic.BitCast(word_dtype if is_split else np.dtype(f"u{narrow}")), x)
        if is_split:
            parts = builder.add_op(
                logic.Shift(left=False), builder.reshape(x, (*x.shape, 1)), shifts
            )
            x = builder.cast(parts, f"i{narrow}")
        else:
            x = builder.reshape(x, (*x.shape[:-1], wide // narrow))
            parts = builder.add_op(logic.Shift(left=True), builder.cast(x, word_dtype), shifts)
            x = tensor_ops.build_reduce(builder, "sum", parts, [-1], keep=False)
    result = builder.add_op(logic.BitCast(declared.dtype), x)
    return reinterpret_quantization(builder, result, declared.quantization)
