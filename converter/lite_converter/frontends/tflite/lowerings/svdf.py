"""Lowering of SVDF, a low-rank layer that filters a history of its projected inputs."""

from lite.dtypes import FLOAT32
from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.value import Value
from lite.ops.linear import Dense
from lite.ops.movement import Concat
from lite_converter.building.builder import Builder
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.tflite.context import TfliteNode, register_lowering


@register_lowering("SVDF")
def _lower_svdf(builder: Builder, node: TfliteNode) -> Value:
    """Append each filter's feature to its history, and sum `Rank` filtered histories per unit."""
    x, feature_weights, time_weights, state = node[0], node[1], node[2], node[4]
    (filter_count, memory_size), rank = time_weights.evaluate_shape({}), node.get_option("Rank")
    if filter_count % rank:
        raise MalformedModelError(f"Rank must divide the {filter_count} filters, got {rank}")
    batch_size, declared_state = x.shape[0], node.get_declaration(4).value
    features = builder.add_op(
        Dense(), x, feature_weights, tensor_ops.build_zero_bias(builder, feature_weights)
    )
    if declared_state.quantization:
        features = builder.requantize(features, declared_state.dtype, declared_state.quantization)
    history = builder.reshape(state, (batch_size, filter_count, memory_size))
    older = [tensor_ops.slice_axis(builder, history, 2, 1, memory_size - 1)] * (memory_size > 1)
    history = builder.add_op(Concat(2), *older, tensor_ops.build_unsqueeze(builder, features, [2]))
    node.scope.write_variable(node.operation.inputs[4], builder.reshape(history, state.shape))
    terms = builder.reshape(
        (Expression(builder, history) * time_weights).value,
        (batch_size, filter_count // rank, rank * memory_size),
    )
    result = Expression(builder, tensor_ops.build_reduce(builder, "sum", terms, [2], keep=False))
    if not node.results[0].quantization:
        bias = node.get_optional(3)
        return node.apply_activation(builder, (result + bias if bias else result).value)
    return _finish_integer_layer(builder, node, result)


def _finish_integer_layer(builder: Builder, node: TfliteNode, sums: Expression) -> Value:
    """Add the bias in the accumulator's scale. The ReLU is only the output's saturation."""
    state, time_weights = (node.get_declaration(index).quantization for index in (4, 2))
    if (name := node.get_activation_name()) != "RELU" or not (state and time_weights):
        raise UnsupportedError(
            "an integer SVDF requires a quantized state, quantized time weights and the "
            f"activation RELU, got {node.get_declaration(4).value}, {node[2]} and {name}"
        )
    if not (bias := node.get_optional(3)):
        return sums.value
    scale = float(state.scale[0]) * float(time_weights.scale[0])
    return (sums + Expression(builder, builder.cast(bias, FLOAT32)) * scale).value
