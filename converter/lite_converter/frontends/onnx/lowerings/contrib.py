"""The fused layers and activations that ONNX Runtime's optimizer writes."""

from onnx import AttributeProto

from lite.errors import MalformedModelError
from lite.ir.value import Value
from lite.ops import elementwise as e
from lite_converter.building.builder import Builder, check_length
from lite_converter.frontends.common import expressions, tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.onnx.context import OnnxNode
from lite_converter.frontends.onnx.contrib_signatures import get_tensors, register_contrib_lowering
from lite_converter.frontends.onnx.delegation import build_standard_op, lower_as
from lite_converter.frontends.onnx.tensors import Tensor
from lite_converter.frontends.onnx.validation import check_attribute_types

_ACTIVATION_PARAMETERS = {
    **dict.fromkeys(["Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"], ()),
    **dict.fromkeys(["Elu", "LeakyRelu", "ThresholdedRelu"], ("alpha",)),
    "Clip": ("min", "max"),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}
_STANDARDIZED_OPSETS = {"GatherND": 11, "GridSample": 16, "Range": 11, "Trilu": 14}


@register_contrib_lowering(*_STANDARDIZED_OPSETS, input_count=None)
def _lower_standardized(b: Builder, node: OnnxNode) -> list[Tensor]:
    """Lower an operator that ONNX adopted unchanged."""
    tensors = list(node.tensors)
    if node.op_type == "Range" and len(tensors) == 2:
        tensors.append(node.get_expression(0).make_operand(1))
    return lower_as(node, node.op_type, tensors, opset=_STANDARDIZED_OPSETS[node.op_type])


def _apply_activation(node: OnnxNode, name: str, x: Value, parameters: dict[str, float]) -> Value:
    """Return the standard activation `name` of `x`, with the attributes in `parameters`."""
    b, operand = node.scope.builder, Expression(node.scope.builder, x)
    if name == "Softsign":
        return (operand / (abs(operand) + 1.0)).value
    if name == "ThresholdedRelu":
        is_above = build_standard_op(node, "Greater", x, operand.make_operand(parameters["alpha"]))
        return build_standard_op(node, "Where", is_above, x, operand.make_operand(0))
    if name == "Selu":
        elu = expressions.build_elu(b, x, parameters["alpha"])
        return (Expression(b, elu) * parameters["gamma"]).value
    return build_standard_op(node, name, x, **parameters) if name else x


@register_contrib_lowering("FusedConv", input_count=4)
def _lower_fused_conv(b: Builder, node: OnnxNode) -> Value:
    activation = node.get_choice("activation", "", *_ACTIVATION_PARAMETERS)
    names = _ACTIVATION_PARAMETERS.get(activation, ())
    values = node.get_attribute("activation_params", ())[: len(names)]
    check_length("activation_params", values, len(names))
    result = build_standard_op(node, "Conv", *get_tensors(node, 0, 1, 2))
    if residual := node.get_optional(3):
        result = b.add_op(e.Add(), result, residual)
    return _apply_activation(node, activation, result, dict(zip(names, values, strict=True)))


@register_contrib_lowering("FusedGemm", input_count=3)
def _lower_fused_gemm(b: Builder, node: OnnxNode) -> Value:
    activation = node.get_choice("activation", "", *_ACTIVATION_PARAMETERS)
    names = {name: f"activation_{name}" for name in _ACTIVATION_PARAMETERS.get(activation, ())}
    check_attribute_types(node, dict.fromkeys(names.values(), AttributeProto.FLOAT))
    parameters = {name: node.get_attribute(attribute) for name, attribute in names.items()}
    result = build_standard_op(node, "Gemm", *get_tensors(node, 0, 1, 2))
    return _apply_activation(node, activation, result, parameters)


@register_contrib_lowering("FusedMatMul", "TransposeMatMul", input_count=2)
def _lower_fused_matmul(b: Builder, node: OnnxNode) -> Value:
    factors = []
    for x, suffix in ((node[0], "A"), (node[1], "B")):
        if node.get_attribute(f"transBatch{suffix}", 0):
            if x.rank < 3:
                raise MalformedModelError(f"transBatch{suffix} requires at least 3 axes, got {x}")
            x = b.transpose(x, (*range(1, x.rank - 1), 0, x.rank - 1))
        factors.append(tensor_ops.transpose_matrices(b, x, node.get_attribute(f"trans{suffix}", 0)))
    product = Expression(b, tensor_ops.build_matmul(b, *factors))
    return (product * node.get_attribute("alpha", 1.0)).value


@register_contrib_lowering("Gelu", "BiasGelu", "FastGelu", input_count=2)
def _lower_gelu(b: Builder, node: OnnxNode) -> Value:
    bias = node.get_optional(1)
    x = b.add_op(e.Add(), node[0], bias) if bias else node[0]
    return expressions.build_gelu(b, x, approximate=node.op_type == "FastGelu")


@register_contrib_lowering("QuickGelu", input_count=1)
def _lower_quick_gelu(b: Builder, node: OnnxNode) -> Value:
    x = node.get_expression(0)
    return (x * (x * node.get_attribute("alpha", 1.702)).apply_op(e.Sigmoid())).value


@register_contrib_lowering("CDist", input_count=2, ranks={0: (2,), 1: (2,)})
def _lower_pairwise_distances(b: Builder, node: OnnxNode) -> Value:
    distances = expressions.build_squared_distances(b, node[0], node[1])
    is_squared = node.get_choice("metric", "sqeuclidean", "euclidean") == "sqeuclidean"
    return distances if is_squared else b.add_op(e.Sqrt(), distances)
