"""ONNX's `LSTM`, `GRU` and `RNN`. Each direction is a separate core operator."""

import math
from collections.abc import Callable

import onnx

from lite.dtypes import FLOAT32
from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.value import Value
from lite.ops.elementwise import Multiply
from lite.ops.movement import Gather
from lite.ops.recurrent import Gru, Lstm, Recurrent, Rnn
from lite_converter.building.builder import Builder
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.recurrent import build_recurrence, project_inputs
from lite_converter.frontends.onnx.context import OnnxNode, register_lowering
from lite_converter.frontends.onnx.contrib_signatures import register_contrib_lowering
from lite_converter.frontends.onnx.delegation import build_standard_op
from lite_converter.frontends.onnx.validation import check_attribute_types

_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_ACTIVATIONS = {"sigmoid": "sigmoid", "tanh": "tanh", "relu": "relu", "hardsigmoid": "hard_sigmoid"}
_HARD_SIGMOID_PARAMETERS = {"activation_alpha": 0.2, "activation_beta": 0.5}
_SWAP_TIME_AND_BATCH = (1, 0, 2)


@register_lowering("LSTM", "GRU", "RNN")
def _lower_recurrent(b: Builder, node: OnnxNode) -> list[Value]:
    return _build_layer(
        b, node, lambda index, direction: tensor_ops.select_index(b, node[index], 0, direction)
    )


@register_contrib_lowering(
    "DynamicQuantizeLSTM",
    input_count=12,
    ranks={**dict.fromkeys((0, 1, 2, 5, 6), (3,)), 3: (2,), 4: (1,), 7: (2,)}
    | dict.fromkeys(range(8, 12), (1, 2)),
)
def _lower_quantized_lstm(b: Builder, node: OnnxNode) -> list[Value]:
    """Lower an LSTM with 8-bit weights. Unlike ONNX Runtime, keep its inputs and state in float."""

    def select_weights(index: int, direction: int) -> Value:
        integers, scales, zero_points = (
            tensor_ops.select_index(b, node[i], 0, direction)
            for i in (index, 6 + 2 * index, 7 + 2 * index)
        )
        rows = b.transpose(integers, (1, 0))
        return build_standard_op(node, "DequantizeLinear", rows, scales, zero_points, axis=0)

    node.op_type = "LSTM"
    check_attribute_types(node, dict.fromkeys(_HARD_SIGMOID_PARAMETERS, onnx.AttributeProto.FLOATS))
    return _build_layer(b, node, select_weights)


def _build_layer(
    b: Builder, node: OnnxNode, select_weights: Callable[[int, int], Value]
) -> list[Value]:
    """Return the outputs of `node`. `select_weights` maps an input and a direction to a matrix."""
    ops, is_batch_first = _make_cells(node), node.get_choice("layout", 0, 1)
    if node[0].real_dtype != FLOAT32:
        raise UnsupportedError(f"the input must have float32 elements, got {node[0].real_dtype}")
    weights = [(select_weights(1, i), select_weights(2, i)) for i in range(len(ops))]
    hidden_size = weights[0][1].shape[-1]
    if (declared := node.get_attribute("hidden_size", hidden_size)) != hidden_size:
        raise MalformedModelError(
            f"hidden_size must match the weights' {hidden_size}, got {declared}"
        )
    has_coupled_gates = node.op_type == "LSTM" and node.get_attribute("input_forget", 0)
    direction_outputs = [
        _build_direction(b, node, op, i, weights[i], is_batch_first, has_coupled_gates)
        for i, op in enumerate(ops)
    ]
    sequences, *final_states = (
        tensor_ops.build_stack(b, parts, -2) for parts in zip(*direction_outputs, strict=True)
    )
    if is_batch_first:
        return [sequences, *final_states]
    return [
        b.transpose(sequences, (1, 2, 0, 3)),
        *(b.transpose(x, _SWAP_TIME_AND_BATCH) for x in final_states),
    ]


def _make_cells(node: OnnxNode) -> list[Recurrent]:
    """Return the core operator for each direction of `node`."""
    cell: Recurrent = Lstm("iofc") if node.op_type == "LSTM" else Rnn()
    if node.op_type == "GRU":
        cell = Gru("urc", resets_first=not node.get_attribute("linear_before_reset", 0))
    directions = _DIRECTIONS[node.get_choice("direction", *_DIRECTIONS)]
    activation_count = len(cell.activations)
    activations = [name.lower() for name in node.get_attribute("activations", ())]
    if unknown := [name for name in activations if name not in _ACTIVATIONS]:
        raise UnsupportedError(f"the activations {unknown} are not supported")
    for name, supported_value in _HARD_SIGMOID_PARAMETERS.items():
        values = node.get_attribute(name, ())[: activations.count("hardsigmoid")]
        if not all(math.isclose(value, supported_value, rel_tol=1e-6) for value in values):
            raise UnsupportedError(f"{name}={values} is not supported: expected {supported_value}")
    names = tuple(_ACTIVATIONS[name] for name in activations) or cell.activations * 2
    clip = node.get_attribute("clip", math.inf)
    return [
        cell.replace(
            activations=names[i * activation_count : (i + 1) * activation_count],
            reverse=reverse,
            clip=clip,
        )
        for i, reverse in enumerate(directions)
    ]


def _build_direction(
    b: Builder,
    node: OnnxNode,
    op: Recurrent,
    index: int,
    weights: tuple[Value, Value],
    is_batch_first: bool,
    has_coupled_gates: bool,
) -> list[Value]:
    """Add the recurrence `op` for direction `index`; return its sequences and final states."""

    def select_direction(value: Value, axis: int = 0) -> Value:
        return tensor_ops.select_index(b, value, axis, index)

    def apply_coupling(value: Value) -> Value:
        return _couple_forget_gate(b, op, value, 4) if has_coupled_gates else value

    bias_pair = node.get_optional(3)
    bias_pair = bias_pair and b.reshape(select_direction(bias_pair), (2, -1))
    biases = (
        [apply_coupling(tensor_ops.select_index(b, bias_pair, 0, i)) for i in (0, 1)]
        if bias_pair
        else []
    )
    projected, vectors = project_inputs(b, op, node[0], apply_coupling(weights[0]), biases)
    if peepholes := node.get_optional(7):
        vectors = b.reshape(select_direction(peepholes), (3, -1))
        vectors = _couple_forget_gate(b, op, vectors, 3) if has_coupled_gates else vectors
        vectors = b.add_op(Gather(), vectors, b.add_constant([0, 2, 1]))
    states = [node.get_optional(5 + i) for i in range(op.state_count)]
    return build_recurrence(
        b,
        op,
        projected if is_batch_first else b.transpose(projected, _SWAP_TIME_AND_BATCH),
        apply_coupling(weights[1]),
        vectors=vectors,
        states=[state and select_direction(state, int(is_batch_first)) for state in states],
        bounds=node.get_optional(4),
    )


def _couple_forget_gate(b: Builder, op: Recurrent, value: Value, gate_count: int) -> Value:
    """Return the parameters in `value` with the forget gate set to the negated input gate.

    That implements `f = 1 - i`, since `sigmoid(-x) = 1 - sigmoid(x)`.
    """
    if "sigmoid" not in op.activations[0]:
        raise UnsupportedError(f"input_forget with {op.activations[0]} gates is not supported")
    rows = b.add_op(
        Gather(), b.reshape(value, (gate_count, -1)), b.add_constant([0, 1, 0, 3][:gate_count])
    )
    signs = b.add_constant([[1], [1], [-1], [1]][:gate_count], FLOAT32)
    return b.reshape(b.add_op(Multiply(), rows, signs), value.shape)
