"""Class probabilities from those of pairs of classes, as LIBSVM computes them."""

from collections.abc import Sequence

import numpy as np

from lite.dtypes import BOOL, FLOAT32, INT64, Array
from lite.ir.value import Value
from lite.ops import elementwise as e
from lite.ops.control_flow import Loop
from lite.ops.logic import Compare, Where
from lite.ops.movement import Concat, Gather
from lite_converter.building.builder import Builder
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.common.subgraphs import (
    OpenSubgraph,
    close_subgraphs,
    make_placeholder,
)

_MIN_PROBABILITY = 1e-7
# LIBSVM's stopping rule for pairwise coupling, on which its probabilities depend.
_MAX_SWEEPS, _COUPLING_TOLERANCE = 100, 0.005


def build_class_probabilities(wins: Expression, pairs: Array, class_count: int) -> Expression:
    """Return class probabilities, from the probability `wins` of the first class in each pair.

    This is the second method of Wu, Lin and Weng (2004): coordinate descent on a quadratic form.
    """
    b, batch = wins.b, wins.value.shape[0]
    wins = wins.apply_op(e.Clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
    # `ratios[i, j]` is the probability that `i` wins against `j`, and 0 on the diagonal.
    columns = np.full((class_count, class_count), 2 * len(pairs))
    columns[*pairs.T], columns[*pairs.T[::-1]] = np.arange(2 * len(pairs)).reshape(2, -1)
    zeros = tensor_ops.build_expand(b, wins.make_operand(0), (batch, 1))
    outcomes = wins.apply_op(Concat(1), 1.0 - wins, zeros)
    ratios, losses = (outcomes.apply_op(Gather(1), b.add_constant(x)) for x in (columns, columns.T))
    identity = np.eye(class_count, dtype=FLOAT32)
    form = (losses * losses).reduce_axes("sum", [2]) * b.add_constant(identity) - ratios * losses
    state = [
        tensor_ops.build_expand(b, wins.make_operand(1 / class_count), (batch, class_count)),
        tensor_ops.build_expand(b, wins.make_operand(1), (batch, 1)),
        b.add_constant(identity[0]),
    ]
    diagonal = tensor_ops.build_reduce(b, "sum", (losses * losses).value, [2], keep=False)
    inputs = [b.add_constant(_MAX_SWEEPS * class_count, INT64), b.add_constant(True), *state]
    inner = b.create_nested()
    parameters = [make_placeholder(inner, value) for value in inputs]
    results = _build_descent_step(inner, form.value, diagonal, parameters[2:], class_count)
    (body,), captured = close_subgraphs(b, [OpenSubgraph(inner, parameters, results)])
    return Expression(b, b.add_op(Loop(body, len(state)), *inputs, *captured))


def _build_descent_step(
    b: Builder, form: Value, diagonal: Value, state: Sequence[Value], class_count: int
) -> list[Value]:
    """Return whether to continue, and `state` after one coordinate of descent on `form`.

    `state` has the probabilities, a 1 for each row that has not converged, and the one-hot
    coordinate. Convergence is tested at the first coordinate.
    """
    probabilities, is_active, coordinate = (Expression(b, value) for value in state)
    terms = Expression(b, tensor_ops.build_unsqueeze(b, state[0], [1])) * form
    gradient = Expression(b, tensor_ops.build_reduce(b, "sum", terms.value, [2], keep=False))
    residuals = (probabilities * gradient).reduce_axes("sum", [1]) - gradient
    error = abs(residuals).reduce_axes("max", [1])
    is_inaccurate = error.apply_op(Compare(">="), _COUPLING_TOLERANCE / class_count)
    leading, last = tensor_ops.build_split(b, state[2], 0, [class_count - 1, 1])
    is_first = b.cast(tensor_ops.slice_axis(b, state[2], 0, 0, 1), BOOL)
    is_active = Expression(
        b, b.add_op(Where(), is_first, b.cast(is_inaccurate.value, FLOAT32), is_active.value)
    )
    steps = residuals / diagonal * coordinate * is_active
    probabilities = (probabilities + steps) / (steps.reduce_axes("sum", [1]) + 1.0)
    active_count = tensor_ops.build_reduce(b, "sum", is_active.value, [0, 1], keep=False)
    next_coordinate = b.add_op(Concat(0), last, leading)
    return [b.cast(active_count, BOOL), probabilities.value, is_active.value, next_coordinate]
