"""Building recurrent layers. `lite.ops.recurrent` documents the operand shapes."""

from collections.abc import Sequence

from lite.dtypes import FLOAT32
from lite.errors import UnsupportedError
from lite.ir.value import Value
from lite.ops.elementwise import Add, Multiply
from lite.ops.linear import Dense
from lite.ops.recurrent import Gru, Recurrent
from lite_converter.building.builder import Builder
from lite_converter.frontends.common import tensor_ops


def build_recurrence(
    b: Builder,
    op: Recurrent,
    projected: Value,
    weights: Value,
    *,
    vectors: Value | None = None,
    states: Sequence[Value | None] = (),
    bounds: Value | None = None,
) -> list[Value]:
    """Add the recurrence `op` over `projected`; return the output sequences and final states.

    `vectors` and the initial `states` default to zero. `bounds` has the sequence lengths or
    offsets.
    """

    if not weights.is_static:
        raise UnsupportedError(f"the recurrent weights {weights} must have a static shape")

    def default_to_zeros(value: Value | None, row_count: int) -> Value:
        return value or b.add_zeros((row_count, weights.evaluate_shape({})[-1]), FLOAT32)

    initial_states = [default_to_zeros(state, 1) for state in states or [None] * op.state_count]
    inputs = [projected, weights, default_to_zeros(vectors, op.vector_count), *initial_states]
    return b.add_node(op, *inputs, *([bounds] if bounds else [])).outputs


def project_inputs(
    b: Builder, op: Recurrent, x: Value, weights: Value, biases: Sequence[Value] = ()
) -> tuple[Value, Value | None]:
    """Return the input projection of `x` by `weights`, and a GRU's recurrent candidate bias.

    `biases` is empty, or contains the input bias and the recurrent bias.
    """
    if not biases:
        return b.add_op(Dense(), x, weights, tensor_ops.build_zero_bias(b, weights)), None
    input_bias, recurrent_bias = biases
    candidate_bias = None
    if isinstance(op, Gru):
        # The reset gate may scale the candidate's recurrent bias, so that stays separate.
        by_gate, candidate_index = b.reshape(recurrent_bias, (3, -1)), op.order.index("c")
        candidate_bias = tensor_ops.build_strided_slice(
            b, by_gate, {0: (candidate_index, candidate_index + 1, 1)}
        )
        mask = b.add_constant([[gate != "c"] for gate in op.order], FLOAT32)
        recurrent_bias = b.reshape(b.add_op(Multiply(), by_gate, mask), (-1,))
    return b.add_op(
        Dense(), x, weights, b.add_op(Add(), input_bias, recurrent_bias)
    ), candidate_bias
