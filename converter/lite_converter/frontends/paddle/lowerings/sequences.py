"""Lowerings of embeddings, recurrent layers and operators on LoD sequences."""

from lite.dtypes import INT32
from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.extent import product
from lite.ir.value import Value
from lite.ops.elementwise import Add, Multiply
from lite.ops.logic import Compare
from lite.ops.movement import Concat, Gather
from lite.ops.recurrent import Gru, Lstm, Recurrent, Rnn
from lite.ops.sequences import CrfDecode, SequencePool
from lite_converter.building.builder import Builder
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.common.recurrent import build_recurrence, project_inputs
from lite_converter.frontends.paddle.context import Lod, PaddleNode, register_lowering
from lite_converter.frontends.paddle.program import Operation

_CELLS: dict[str, Recurrent] = {
    "RNN_TANH": Rnn(),
    "RNN_RELU": Rnn(activations=("relu",)),
    "LSTM": Lstm("ifco"),
    "GRU": Gru("ruc"),
}
_POOL_KINDS = {
    "AVERAGE": "mean", "SUM": "sum", "SQRT": "sqrt", "MAX": "max", "FIRST": "first", "LAST": "last",
}  # fmt: skip


def is_lod_consumer(operation: Operation) -> bool:
    """Return whether `operation` requires an input with a LoD."""
    kind = operation.kind.removeprefix("pd_op.")
    # `Length` is operand 3 in PIR.
    has_lengths = {"Length", 3} & set(operation.inputs)
    return kind in ("gru", "lstm", "sequence_pool") or (kind == "crf_decoding" and not has_lengths)


def _get_lod(node: PaddleNode, slot: str) -> Lod:
    """Return the LoD of the input `slot`, which must have at least one level."""
    lod = node.state.lods.get(node[slot])
    if lod is None or not lod.levels:
        raise UnsupportedError(f"the input {slot} must have the LoD of one of the model's inputs")
    return lod


def _slice_rows(builder: Builder, x: Value, start: int, end: int) -> Value:
    return tensor_ops.build_strided_slice(builder, x, {0: (start, end, 1)})


def _get_lengths(builder: Builder, node: PaddleNode, slot: str) -> Value | None:
    """Return the sequence lengths in the input `slot` as an int32 vector, or None if absent."""
    lengths = node.get_optional(slot)
    return lengths and builder.reshape(builder.cast(lengths, INT32), (-1,))


@register_lowering("lookup_table lookup_table_v2", pir="embedding", inputs="Ids W")
def _lower_embedding(builder: Builder, node: PaddleNode) -> Value:
    # These attributes affect only training.
    node.ignore_fields(
        "is_sparse sparse is_distributed remote_prefetch grad_inplace trainer_id slot"
    )
    node.ignore_fields("epmap table_names height_sections entry entry_config table_class")
    ids, table = node["Ids"], node.get_input("W", min_rank=1)
    padding_index = node.get_integer("padding_idx", -1)
    if node.kind == "lookup_table":
        ids = tensor_ops.build_squeeze(builder, ids, [-1])
    if padding_index != -1:
        rows = Expression(builder, tensor_ops.build_axis_indices(builder, table.shape, 0))
        row_mask = builder.cast(rows.apply_op(Compare("!="), padding_index).value, table.real_dtype)
        table = builder.add_op(Multiply(), table, row_mask)
    return builder.add_op(Gather(wraps=False), table, ids)


def _get_activation(node: PaddleNode, name: str, default: str) -> str:
    return node.get_choice(name, default, "sigmoid", "tanh", "relu", "identity")


@register_lowering(
    "gru",
    inputs="Input H0 Weight Bias",
    outputs="BatchGate BatchResetHiddenPrev BatchHidden Hidden",
)
def _lower_gru(builder: Builder, node: PaddleNode) -> dict[str, Value]:
    op = Gru(
        "urc",
        (
            _get_activation(node, "gate_activation", "sigmoid"),
            _get_activation(node, "activation", "tanh"),
        ),
        reverse=node.get_bool("is_reverse", False),
        resets_first=True,
        update_keeps=node.get_bool("origin_mode", False),
    )
    # Despite its shape, the weight is a matrix [H, 2 * H] and then one [H, H].
    x, (weight, (hidden_size, _)) = node["Input"], node.get_weights("Weight", 2)
    flat = builder.reshape(weight, (3, hidden_size, hidden_size))
    gates, candidate = (
        builder.reshape(_slice_rows(builder, flat, *ends), (hidden_size, -1))
        for ends in ((0, 2), (2, 3))
    )
    weights = builder.transpose(builder.add_op(Concat(1), gates, candidate), (1, 0))
    if bias := node.get_optional("Bias"):
        x = builder.add_op(Add(), x, builder.reshape(bias, (-1,)))
    offsets = _get_lod(node, "Input").levels[-1]
    states = [node.get_optional("H0")]
    return {"Hidden": build_recurrence(builder, op, x, weights, states=states, bounds=offsets)[0]}


@register_lowering("lstm", inputs="Input H0 C0 Weight Bias", outputs="Hidden")
def _lower_lstm(builder: Builder, node: PaddleNode) -> Value:
    """Lower an LSTM on LoD sequences. `Bias` has 4 gate biases, then optionally 3 peepholes."""
    default_activations = {"gate": "sigmoid", "candidate": "tanh", "cell": "tanh"}
    activations = tuple(
        _get_activation(node, f"{role}_activation", x) for role, x in default_activations.items()
    )
    op = Lstm("cifo", activations, node.get_bool("is_reverse", False))
    weight, (hidden_size, _) = node.get_weights("Weight", 2)
    biases = builder.reshape(node["Bias"], (-1, hidden_size))
    return build_recurrence(
        builder,
        op,
        builder.add_op(
            Add(), node["Input"], builder.reshape(_slice_rows(builder, biases, 0, 4), (-1,))
        ),
        builder.transpose(weight, (1, 0)),
        vectors=_slice_rows(builder, biases, 4, 7)
        if node.get_bool("use_peepholes", True)
        else None,
        states=[node.get_optional("H0"), node.get_optional("C0")],
        bounds=_get_lod(node, "Input").levels[-1],
    )[0]


@register_lowering(
    "rnn",
    inputs="Input PreState WeightList SequenceLength DropoutState",
    outputs="Out DropoutState State",
)
def _lower_rnn(builder: Builder, node: PaddleNode) -> dict[str, Value | list[Value]]:
    """Lower stacked recurrent layers on an input of shape `[steps, batch, features]`.

    `WeightList` contains the input and recurrent matrices of every cell, optionally followed by
    their biases in the same order.
    """
    # Dropout affects only training, and the weight shapes determine the sizes.
    node.ignore_fields("dropout_prob DropoutState input_size hidden_size")
    cell = _CELLS[node.get_choice("mode", *_CELLS)]
    direction_count = 1 + node.get_bool("is_bidirec", False)
    parameters = node.list_inputs("WeightList")
    cell_count = direction_count * node.get_integer("num_layers", 1, minimum=1)
    if len(parameters) not in (2 * cell_count, 4 * cell_count):
        raise MalformedModelError(
            f"WeightList must have {2 * cell_count} or {4 * cell_count} tensors "
            f"for {cell_count} cells, got {len(parameters)}"
        )
    for index, matrix in enumerate(parameters[: 2 * cell_count]):
        if matrix.rank != 2 or not matrix.is_static:
            raise MalformedModelError(f"WeightList[{index}] must be a static matrix, got {matrix}")
    for state in node.list_inputs("PreState"):
        if state.rank != 3:
            raise MalformedModelError(f"each PreState must have 3 axes, got {state}")
    x = builder.transpose(node.get_input("Input", "f", min_rank=3, max_rank=3), (1, 0, 2))
    lengths = _get_lengths(builder, node, "SequenceLength")
    final_states = []
    for first_index in range(0, cell_count, direction_count):
        sequences = []
        for index in range(first_index, first_index + direction_count):
            op = cell.replace(reverse=index > first_index)
            input_weights, weights, *biases = (
                parameters[parameter_index]
                for start in range(2 * index, len(parameters), 2 * cell_count)
                for parameter_index in (start, start + 1)
            )
            projected, vectors = project_inputs(builder, op, x, input_weights, biases)
            states = [
                tensor_ops.select_index(builder, state, 0, index)
                for state in node.list_inputs("PreState")
            ]
            y, *cell_states = build_recurrence(
                builder, op, projected, weights, vectors=vectors, states=states, bounds=lengths
            )
            sequences.append(y)
            final_states.append([builder.expand_to_rank(state, 3) for state in cell_states])
        x = builder.add_op(Concat(2), *sequences)
    stacked = [builder.add_op(Concat(0), *states) for states in zip(*final_states, strict=True)]
    return {"Out": builder.transpose(x, (1, 0, 2)), "State": stacked}


@register_lowering("lod_reset", inputs="X Y")
def _lower_lod_reset(builder: Builder, node: PaddleNode) -> Value:
    node.get_choice("append", False)
    node.ignore_fields("target_lod")  # The LoD of `Y` takes precedence.
    x, lod = node["X"], _get_lod(node, "Y")
    result = builder.copy(builder.reshape(x, (node["Y"].shape[0], *x.shape[1:])))
    node.state.lods[result] = lod
    return result


@register_lowering("sequence_pool")
def _lower_sequence_pool(builder: Builder, node: PaddleNode) -> Value:
    x, (input_name, levels) = node["X"], _get_lod(node, "X")
    op = SequencePool(
        _POOL_KINDS[node.get_choice("pooltype", *_POOL_KINDS)], node.get_float("pad_value", 0.0)
    )
    pooled = builder.add_op(op, builder.reshape(x, (x.shape[0], product(x.shape[1:]))), levels[-1])
    result = builder.reshape(pooled, (pooled.shape[0], *x.shape[1:]))
    node.state.lods[result] = Lod(input_name, levels[:-1])
    return result


@register_lowering("crf_decoding", inputs="Emission Transition Label Length", outputs="ViterbiPath")
def _lower_crf_decoding(builder: Builder, node: PaddleNode) -> Value:
    lengths = _get_lengths(builder, node, "Length")
    bounds = lengths or _get_lod(node, "Emission").levels[-1]
    tags = builder.add_op(CrfDecode(), node["Emission"], node["Transition"], bounds)
    return tags if lengths else tensor_ops.build_unsqueeze(builder, tags, [1])
