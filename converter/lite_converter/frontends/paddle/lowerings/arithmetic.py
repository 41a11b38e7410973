"""Lowerings of elementwise operators and activations."""

import functools

import numpy as np

from lite.dtypes import FLOAT32
from lite.errors import MalformedModelError
from lite.ir.operator import Operator
from lite.ir.value import Value
from lite.ops import elementwise
from lite.ops.functions import Function, Remainder
from lite.ops.logic import Bitwise, Compare, Not, Where
from lite_converter.building.builder import Builder
from lite_converter.building.symbolic_shapes import is_known
from lite_converter.frontends.common import expressions
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.paddle.context import PaddleNode, convert_number, register_lowering
from lite_converter.frontends.paddle.lowerings.normalization import reshape_per_channel

_UNARY_OPERATORS: dict[str, Operator] = {
    "relu": elementwise.Clip(0.0),
    "sigmoid": elementwise.Sigmoid(),
    "tanh": elementwise.Tanh(),
    "exp": elementwise.Exp(),
    "log": elementwise.Log(),
    "sqrt": elementwise.Sqrt(),
    "abs": elementwise.Abs(),
    "erf": elementwise.Erf(),
    "floor": elementwise.Round("down"),
    "ceil": elementwise.Round("up"),
    "sin": Function("sin"),
    "cos": Function("cos"),
}
# Each key is the operator's name in a ProgramDesc, followed by its name in PIR.
_BINARY_OPERATORS: dict[str, Operator] = {
    "elementwise_add add": elementwise.Add(),
    "elementwise_sub subtract": elementwise.Subtract(),
    "elementwise_mul multiply": elementwise.Multiply(),
    "elementwise_div divide": elementwise.Divide(),
    "elementwise_max maximum": elementwise.Maximum(),
    "elementwise_min minimum": elementwise.Minimum(),
    "elementwise_mod remainder": Remainder(floored=True),
    "equal equal": Compare("=="),
    "not_equal not_equal": Compare("!="),
    "less_than less_than": Compare("<"),
    "less_equal less_equal": Compare("<="),
    "greater_than greater_than": Compare(">"),
    "greater_equal greater_equal": Compare(">="),
}
# Paddle returns x above `threshold`. At or above this value, softplus(x) equals x in float32.
_LINEAR_SOFTPLUS_THRESHOLD = 20


@register_lowering(" ".join(_UNARY_OPERATORS))
def _lower_unary(builder: Builder, node: PaddleNode) -> Value:
    x = node.get_input("X", "iuf")
    if x.real_dtype.kind != "f" and node.kind in ("floor", "ceil"):
        return x
    if x.real_dtype.kind != "f" and node.kind in ("exp", "log"):
        x = builder.cast(x, FLOAT32)
    return builder.add_op(_UNARY_OPERATORS[node.kind], x)


@register_lowering("logical_not")
def _lower_logical_not(builder: Builder, node: PaddleNode) -> Value:
    return builder.add_op(Not(), builder.cast(node["X"], bool))


@register_lowering("logical_and logical_or", inputs="X Y")
def _lower_logical_binary(builder: Builder, node: PaddleNode) -> Value:
    """Lower AND or OR on operands of any type, in which nonzero elements are true."""
    truth_values = (builder.cast(value, bool) for value in _align_operands(builder, node, "biuf"))
    return builder.add_op(Bitwise(node.kind.removeprefix("logical_")), *truth_values)


def _align_operands(builder: Builder, node: PaddleNode, kinds: str = "iuf") -> list[Value]:
    """Return the inputs `X` and `Y`, with dtype kinds in `kinds`, reshaped for NumPy broadcasting.

    The attribute `axis` is the axis of the higher-rank operand at which the axes of the other
    start. If it is negative, their last axes are aligned.
    """
    operands = [node.get_input(slot, kinds) for slot in ("X", "Y")]
    axis = node.get_integer("axis", -1)
    rank = max(value.rank for value in operands)
    if axis < 0:
        return operands
    return [
        builder.reshape(operand, (*operand.shape, *[1] * (rank - axis - operand.rank)))
        if operand.rank < rank
        else operand
        for operand in operands
    ]


def _lower_binary(op: Operator, builder: Builder, node: PaddleNode) -> Value:
    return builder.add_op(
        op, *_align_operands(builder, node, "biuf" if isinstance(op, Compare) else "iuf")
    )


for _kinds, _op in _BINARY_OPERATORS.items():
    _program_desc_kind, _pir_kind = _kinds.split()
    register_lowering(_program_desc_kind, _pir_kind, inputs="X Y")(
        functools.partial(_lower_binary, _op)
    )


@register_lowering("elementwise_floordiv", pir="floor_divide", inputs="X Y")
def _lower_floor_divide(builder: Builder, node: PaddleNode) -> Value:
    x, y = _align_operands(builder, node)
    if x.real_dtype == np.float16:
        quotient = expressions.build_floor_divide(
            Expression(builder, builder.cast(x, FLOAT32)), builder.cast(y, FLOAT32)
        )
        return builder.cast(quotient.value, np.float16)
    return expressions.build_floor_divide(Expression(builder, x), y).value


@register_lowering("elementwise_pow", inputs="X Y")
def _lower_elementwise_power(builder: Builder, node: PaddleNode) -> Value:
    return expressions.build_power(builder, *_align_operands(builder, node))


@register_lowering("pow square rsqrt reciprocal")
def _lower_power(builder: Builder, node: PaddleNode) -> Value:
    fixed_exponents = {"square": 2, "rsqrt": -0.5, "reciprocal": -1}
    exponent = fixed_exponents.get(node.kind) or node.get_number("FactorTensor factor y", 1)
    x = node.get_input("X", "iuf" if node.kind in ("pow", "square") else "f")
    return expressions.build_power(
        builder, x, builder.add_constant(convert_number(exponent, x.real_dtype))
    )


@register_lowering("sum", pir="add_n")
def _lower_add_n(builder: Builder, node: PaddleNode) -> Value:
    return functools.reduce(
        functools.partial(builder.add_op, elementwise.Add()), node.list_required_inputs("X")
    )


@register_lowering("scale", inputs="X ScaleTensor")
def _lower_scale(builder: Builder, node: PaddleNode) -> Value:
    x = Expression(builder, node.get_input("X", "iuf"))
    scale_tensor = node.get_optional("ScaleTensor")
    dtype = x.value.real_dtype
    node.ignore_fields("scale")
    factor: Value | float
    if scale_tensor and not is_known(scale_tensor):
        factor = builder.cast(builder.reshape(scale_tensor, ()), dtype)
    else:
        factor = convert_number(node.get_number("ScaleTensor scale", 1.0), dtype).item()
    bias = convert_number(node.get_number("bias", 0.0), dtype).item()
    is_bias_after_scale = node.get_bool("bias_after_scale", True)
    if bias == 0:
        return (x * factor).value
    return (x * factor + bias if is_bias_after_scale else (x + bias) * factor).value


@register_lowering("dropout", inputs="X Seed dropout_prob")
def _lower_dropout(builder: Builder, node: PaddleNode) -> Value:
    node.ignore_fields("Seed")
    node.get_choice("is_test", True)
    mode = node.get_choice("dropout_implementation mode", "downgrade_in_infer", "upscale_in_train")
    keep_probability = 1 - node.get_number("dropout_prob p", 0.5)
    x = node.get_input("X", "f")
    return x if mode == "upscale_in_train" else (Expression(builder, x) * keep_probability).value


@register_lowering("cast")
def _lower_cast(builder: Builder, node: PaddleNode) -> Value:
    node.ignore_fields("in_dtype")  # Redundant with the dtype of the input.
    return builder.cast(node["X"], node.get_dtype("out_dtype dtype"))


@register_lowering("where", inputs="Condition X Y")
def _lower_where(builder: Builder, node: PaddleNode) -> Value:
    return builder.add_op(Where(), node["Condition"], node["X"], node["Y"])


@register_lowering("clip brelu", pir="clip hardtanh", inputs="X Min Max")
def _lower_clip(builder: Builder, node: PaddleNode) -> Value:
    x = node.get_input("X", "iuf")
    low, high = node.get_number("Min min t_min"), node.get_number("Max max t_max")
    if not low <= high:
        raise MalformedModelError(f"min must not exceed max, got {low} and {high}")
    if x.real_dtype.kind == "f":
        return builder.add_op(elementwise.Clip(float(low), float(high)), x)
    limits = np.iinfo(x.dtype)
    low, high = (int(min(max(bound, limits.min), limits.max)) for bound in (low, high))
    return (
        Expression(builder, x)
        .apply_op(elementwise.Maximum(), low)
        .apply_op(elementwise.Minimum(), high)
        .value
    )


@register_lowering("relu6")
def _lower_relu6(builder: Builder, node: PaddleNode) -> Value:
    return builder.add_op(elementwise.Clip(0.0, node.get_float("threshold", 6.0)), node["X"])


@register_lowering("leaky_relu")
def _lower_leaky_relu(builder: Builder, node: PaddleNode) -> Value:
    x = Expression(builder, node.get_input("X", "f"))
    return x.apply_op(elementwise.Prelu(), node.get_float("alpha negative_slope", 0.02)).value


@register_lowering("prelu", inputs="X Alpha")
def _lower_prelu(builder: Builder, node: PaddleNode) -> Value:
    x, slopes = node["X"], node["Alpha"]
    node.is_channels_last()  # Validates and consumes the layout attribute in every mode.
    if node.get_choice("mode", "all", "channel", "element") == "element":
        return builder.add_op(elementwise.Prelu(), x, builder.reshape(slopes, x.shape[1:]))
    return builder.add_op(
        elementwise.Prelu(),
        x,
        reshape_per_channel(builder, node, slopes) if x.rank else builder.reshape(slopes, ()),
    )


@register_lowering("hard_sigmoid", pir="hardsigmoid")
def _lower_hard_sigmoid(builder: Builder, node: PaddleNode) -> Value:
    slope, offset = node.get_float("slope", 0.2), node.get_float("offset", 0.5)
    return builder.add_op(elementwise.HardSigmoid(slope, offset), node["X"])


@register_lowering("hard_swish", pir="hardswish")
def _lower_hard_swish(builder: Builder, node: PaddleNode) -> Value:
    for name, value in (("threshold", 6), ("scale", 6), ("offset", 3)):
        node.get_choice(name, value)
    return builder.add_op(elementwise.HardSwish(), node["X"])


@register_lowering("swish silu")
def _lower_swish(builder: Builder, node: PaddleNode) -> Value:
    x = Expression(builder, node.get_input("X", "f"))
    return (x * (x * node.get_float("beta", 1.0)).apply_op(elementwise.Sigmoid())).value


@register_lowering("gelu")
def _lower_gelu(builder: Builder, node: PaddleNode) -> Value:
    return expressions.build_gelu(
        builder, node.get_input("X", "f"), node.get_bool("approximate", False)
    )


@register_lowering("elu")
def _lower_elu(builder: Builder, node: PaddleNode) -> Value:
    return expressions.build_elu(builder, node.get_input("X", "f"), node.get_float("alpha", 1.0))


@register_lowering("softplus mish")
def _lower_softplus(builder: Builder, node: PaddleNode) -> Value:
    x, beta = Expression(builder, node.get_input("X", "f")), node.get_float("beta", 1.0)
    if beta == 0:
        raise MalformedModelError("beta must not be 0")
    softplus = Expression(builder, expressions.build_softplus(builder, (x * beta).value)) * (
        1 / beta
    )
    if (threshold := node.get_float("threshold lambda", 20)) < _LINEAR_SOFTPLUS_THRESHOLD:
        softplus = (x * beta).apply_op(Compare(">"), threshold).apply_op(Where(), x, softplus)
    return (x * softplus.apply_op(elementwise.Tanh()) if node.kind == "mish" else softplus).value
