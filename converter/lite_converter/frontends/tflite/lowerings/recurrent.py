"""Lowerings of the recurrent layers, whose states are variable tensors."""

import math
from collections.abc import Sequence

import numpy as np

from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.quantization import Quantization
from lite.ir.value import Value
from lite.ops.elementwise import Add, Negate
from lite.ops.linear import Dense
from lite.ops.movement import Concat
from lite.ops.recurrent import ACTIVATIONS as CELL_ACTIVATIONS
from lite.ops.recurrent import Lstm, Rnn
from lite_converter.building.builder import Builder
from lite_converter.frontends.common.recurrent import build_recurrence
from lite_converter.frontends.common.tensor_ops import build_matmul
from lite_converter.frontends.tflite.context import TfliteNode, register_lowering
from lite_converter.frontends.tflite.lowerings.lstm_loop import LstmCell
from lite_converter.frontends.tflite.validation import OperandSpec, check_operand

_ACTIVATIONS = {"NONE": "identity", "RELU": "relu", "RELU6": "relu6", "TANH": "tanh"}
# The offset of each group of LSTM inputs from the first weight tensor of its direction.
_RECURRENT_WEIGHTS_OFFSET, _PEEPHOLES_OFFSET, _BIASES_OFFSET, _PROJECTION_OFFSET = 4, 8, 11, 15
_INPUTS_PER_DIRECTION = 17
# An integer LSTM stores gate pre-activations in Q3.12 fixed point, which saturates at this limit.
_INTEGER_GATE_LIMIT = 8.0


def _get_activation(node: TfliteNode) -> str:
    """Return the core recurrent operators' name for the fused activation of `node`."""
    if (name := node.get_activation_name()) not in _ACTIVATIONS:
        raise UnsupportedError(f"the activation must be one of {list(_ACTIVATIONS)}, got {name}")
    return _ACTIVATIONS[name]


def _transpose_if_time_major(builder: Builder, node: TfliteNode, x: Value) -> Value:
    """Convert `x` from the sequence layout of `node` to batch-major, or back."""
    return builder.transpose(x, (1, 0, 2)) if node.get_option("TimeMajor") else x


def _build_input_sequences(builder: Builder, node: TfliteNode) -> Value:
    """Return the batch-major input of `node`. A single cell has a sequence of length 1."""
    x = node[0]
    if "SEQUENCE" in node.kind:
        return _transpose_if_time_major(builder, node, x)
    return builder.reshape(x, (x.shape[0], 1, -1))


def _restore_output_layout(builder: Builder, node: TfliteNode, y: Value) -> Value:
    """Convert the batch-major sequences `y` to the output layout of `node`."""
    if "SEQUENCE" in node.kind:
        return _transpose_if_time_major(builder, node, y)
    return builder.reshape(y, y.shape[::2])


def _concat_gates(
    builder: Builder, node: TfliteNode, first_index: int, rank: int, gate_count: int = 4
) -> Value:
    """Concatenate the `gate_count` inputs of `rank` that start at input `first_index`.

    Quantized gates keep their scales as per-channel scales, so that the layer stays integer.
    """
    gates = {
        i: node[i]
        for i in range(first_index, first_index + gate_count)
        if i > first_index or node.get_optional(i)
    }
    for index, gate in gates.items():
        check_operand(index, gate, OperandSpec(rank, rank, is_real=True, is_filter=True))
    if len({gate.shape for gate in gates.values()}) > 1:
        shapes = ", ".join(map(str, gates.values()))
        raise MalformedModelError(f"inputs {list(gates)} must have one shape, got {shapes}")
    gate_tensors = [node[first_index + gate] for gate in range(1, gate_count)]
    # A coupled input gate is 1 - forget gate, and 1 - sigmoid(x) = sigmoid(-x).
    gate_tensors.insert(
        0, node.get_optional(first_index) or builder.add_op(Negate(), gate_tensors[0])
    )
    quantizations = [x.quantization for x in gate_tensors if x.is_constant and x.quantization]
    if len(quantizations) < gate_count or any(quantization.axis for quantization in quantizations):
        return builder.add_op(Concat(0), *gate_tensors)
    scales, zero_points = (
        np.concatenate(
            [
                np.broadcast_to(getattr(q, field), gate_tensors[0].evaluate_shape({})[0])
                for q in quantizations
            ]
        )
        for field in ("scale", "zero_point")
    )
    quantized_values = np.concatenate([x.data for x in gate_tensors if x.data is not None])
    return Value.from_array(
        gate_tensors[0].name, quantized_values, Quantization.from_scale(scales, zero_points, 0)
    )


def _stack_peepholes(builder: Builder, node: TfliteNode, first_index: int) -> Value | None:
    """Return the three peephole vectors from input `first_index` as a matrix, if there are any."""
    if not node.get_optional(first_index + 1):
        return None
    return builder.reshape(_concat_gates(builder, node, first_index, rank=1, gate_count=3), (3, -1))


def _build_lstm(
    builder: Builder,
    node: TfliteNode,
    first_index: int,
    state_index: int,
    reverse: bool = False,
    gains: Sequence[Value | None] = (None,) * 4,
) -> Value:
    """Build one direction, with weights at input `first_index` and states at `state_index`.

    `gains` has each gate's layer normalization coefficients.
    """
    hidden, cell = node[state_index], node[state_index + 1]
    cell_limit, activation = node.get_option("CellClip") or math.inf, _get_activation(node)
    gate_limit = math.inf
    if quantization := node.get_declaration(state_index + 1).quantization:
        cell_limit = min(cell_limit, float(quantization.scale[0]) * np.iinfo(np.int16).max)
        gate_limit = _INTEGER_GATE_LIMIT
    weights, recurrent_weights = (
        _concat_gates(builder, node, first_index + offset, rank=2)
        for offset in (0, _RECURRENT_WEIGHTS_OFFSET)
    )
    bias = _concat_gates(builder, node, first_index + _BIASES_OFFSET, rank=1)
    x = _build_input_sequences(builder, node)
    projection = node.get_optional(first_index + _PROJECTION_OFFSET)
    projection_limit = node.get_option("ProjClip") or math.inf
    states = [
        builder.reshape(hidden, (-1, recurrent_weights.shape[1])),
        builder.reshape(cell, (-1, recurrent_weights.shape[0] // 4)),
    ]
    if projection or any(gains):
        if quantization:
            raise UnsupportedError(
                "an LSTM with a projection or layer normalization must have a float cell state, "
                f"got {node.get_declaration(state_index + 1).value}"
            )
        peephole_index = first_index + _PEEPHOLES_OFFSET
        input_peephole, forget_peephole, output_peephole = map(
            node.get_optional, range(peephole_index, peephole_index + 3)
        )
        projection_bias = node.get_optional(first_index + _PROJECTION_OFFSET + 1)
        lstm_cell = LstmCell(
            recurrent_weights,
            bias,
            (input_peephole, forget_peephole, None, output_peephole),
            gains,
            node.get_optional(first_index) is None,
            CELL_ACTIVATIONS[activation],
            cell_limit,
            (projection, projection_bias) if projection else None,
            projection_limit,
        )
        projected = build_matmul(builder, x, builder.transpose(weights, (1, 0)))
        y, *final_states = lstm_cell.build_sequence(builder, projected, states, reverse)
    else:
        y, *final_states = build_recurrence(
            builder,
            Lstm("ifco", ("sigmoid", activation, activation), reverse, gate_limit, cell_limit),
            builder.add_op(Dense(-gate_limit, gate_limit), x, weights, bias),
            recurrent_weights,
            vectors=_stack_peepholes(builder, node, first_index + _PEEPHOLES_OFFSET),
            states=states,
        )
    for index, final_state in enumerate(final_states, state_index):
        node.scope.write_variable(
            node.operation.inputs[index], builder.reshape(final_state, node[index].shape)
        )
    return _restore_output_layout(builder, node, y)


@register_lowering("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def _lower_unidirectional_lstm(builder: Builder, node: TfliteNode) -> Value:
    state_index = 1 + _INPUTS_PER_DIRECTION
    if len(node.tensors) <= state_index:
        raise UnsupportedError(
            "the basic LSTM kernel is not supported: "
            f"expected more than {state_index} inputs, got {len(node.tensors)}"
        )
    gains = [node.get_optional(state_index + 2 + gate) for gate in range(4)]
    return _build_lstm(builder, node, 1, state_index, gains=gains)


@register_lowering("BIDIRECTIONAL_SEQUENCE_LSTM")
def _lower_bidirectional_lstm(builder: Builder, node: TfliteNode) -> Sequence[Value]:
    state_index = 1 + 2 * _INPUTS_PER_DIRECTION
    if any(x is not None and x.size != 0 for x in node.tensors[state_index + 4 :]):
        raise UnsupportedError(f"auxiliary LSTM inputs (from {state_index + 4}) are not supported")
    outputs = [
        _build_lstm(builder, node, 1, state_index),
        _build_lstm(builder, node, 1 + _INPUTS_PER_DIRECTION, state_index + 2, reverse=True),
    ]
    return [builder.add_op(Concat(2), *outputs)] if node.get_option("MergeOutputs") else outputs


def _build_rnn(
    builder: Builder, node: TfliteNode, first_index: int, projected: Value, reverse: bool = False
) -> Value:
    """Build one direction on the `projected` input, with its weights at input `first_index`."""
    op = Rnn(activations=(_get_activation(node),), reverse=reverse)
    y, final_state = build_recurrence(
        builder, op, projected, node[first_index + 1], states=[node[first_index + 3]]
    )
    node.scope.write_variable(node.operation.inputs[first_index + 3], final_state)
    return _restore_output_layout(builder, node, y)


@register_lowering("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def _lower_rnn(builder: Builder, node: TfliteNode) -> Value:
    projected = builder.add_op(Dense(), _build_input_sequences(builder, node), node[1], node[3])
    return _build_rnn(builder, node, 1, projected)


@register_lowering("BIDIRECTIONAL_SEQUENCE_RNN")
def _lower_bidirectional_rnn(builder: Builder, node: TfliteNode) -> Sequence[Value]:
    """Lower both directions. An auxiliary input without weights is the backward direction's."""
    x, auxiliary = _build_input_sequences(builder, node), node.get_optional(9)
    if auxiliary and not (node.get_optional(11) or node.get_option("TimeMajor")):
        raise UnsupportedError(
            "an auxiliary input without weights requires TimeMajor, as LiteRT ignores it otherwise"
        )
    auxiliary = auxiliary and _transpose_if_time_major(builder, node, auxiliary)
    outputs = []
    for direction, first_index in enumerate((1, 5)):
        auxiliary_weights = node.get_optional(10 + direction)
        source = auxiliary if auxiliary and direction and not auxiliary_weights else x
        projected = builder.add_op(Dense(), source, node[first_index], node[first_index + 2])
        if auxiliary and auxiliary_weights:
            weights = builder.transpose(auxiliary_weights, (1, 0))
            projected = builder.add_op(Add(), projected, build_matmul(builder, auxiliary, weights))
        outputs.append(_build_rnn(builder, node, first_index, projected, reverse=bool(direction)))
    return [builder.add_op(Concat(2), *outputs)] if node.get_option("MergeOutputs") else outputs
