"""Graphs whose shapes depend on data, each with a NumPy function that gives its outputs."""

import numpy as np

from lite.dtypes import BOOL, FLOAT32, INT64
from lite.ir.control_flow import DefinedDim
from lite.ir.extent import make_dynamic_dim
from lite.ir.value import Value
from lite.ops.control_flow import If, Loop
from lite.ops.elementwise import Add, Multiply
from lite.ops.movement import Concat, Slice
from lite_converter.building.builder import Builder
from lite_converter.frontends.common.subgraphs import OpenSubgraph, close_subgraphs

WIDTH = 5


def _make_inputs():
    """Return `x`, with a dynamic number of rows, and two integers and a boolean."""
    return [
        Value("x", FLOAT32, (make_dynamic_dim("rows"), WIDTH)),
        Value("m", INT64, ()),
        Value("n", INT64, ()),
        Value("flag", BOOL, ()),
    ]


def _take_rows(b, x, count, high=1000):
    (row_count,) = b.read_dims(count, "the row count", high=high)
    return b.add_op(Slice((0, 0), (row_count, WIDTH), (1, 1)), x)


def _scale(b, x, factor):
    return b.add_op(Multiply(), x, b.add_constant(factor, FLOAT32))


def _add_branches(b, flag, build_then, build_otherwise):
    """Add an `If` with one result, whose row count depends on the branch."""
    builders = [b.create_nested(), b.create_nested()]
    subgraphs = [
        OpenSubgraph(inner, [], [build(inner)])
        for inner, build in zip(builders, (build_then, build_otherwise), strict=True)
    ]
    graphs, captured = close_subgraphs(b, subgraphs)
    return b.add_op(If(*graphs, (DefinedDim(0, 0, b.create_symbol()),)), flag, *captured)


def _add_growing_loop(b, trip_count, initial, build_next):
    """Add a `Loop` that carries a tensor whose row count changes."""
    inner, row_count = b.create_nested(), b.create_symbol()
    inputs = [Value("i", INT64, ()), Value("c", BOOL, ()), Value("s", FLOAT32, (row_count, WIDTH))]
    outputs = [inputs[1], build_next(inner, inputs[0], inputs[2])]
    (body,), captured = close_subgraphs(b, [OpenSubgraph(inner, inputs, outputs)])
    op = Loop(body, 1, defined_dims=(DefinedDim(0, 0, row_count),))
    return b.add_op(op, trip_count, b.add_constant(True), initial, *captured)


def _build_slices(b, x, m, n, flag):
    doubled = _scale(b, x, 2)  # Its only consumer's size is defined later.
    joined = b.add_op(Concat(0), doubled, _scale(b, _take_rows(b, x, m), 3))
    return [joined, _scale(b, _take_rows(b, joined, n), 0.5), _scale(b, x, 4)]


def _compute_slices(x, m, n, flag):
    joined = np.concatenate([x * 2, x[:m] * 3])
    return [joined, joined[:n] * 0.5, x * 4]


def _build_branches(b, x, m, n, flag):
    doubled = _scale(b, x, 2)
    result = _add_branches(
        b,
        flag,
        lambda inner: _scale(inner, _take_rows(inner, doubled, m), 3),
        lambda inner: inner.add_op(Concat(0), x, _scale(inner, doubled, 5)),
    )
    return [b.add_op(Concat(0), _scale(b, result, 7), doubled)]


def _compute_branches(x, m, n, flag):
    result = (x * 2)[:m] * 3 if flag else np.concatenate([x, x * 2 * 5])
    return [np.concatenate([result * 7, x * 2])]


def _build_growth(b, x, m, n, flag):
    doubled = _scale(b, x, 2)

    def build_next(inner, iteration, state):
        rows = _add_branches(
            inner,
            flag,
            lambda branch: _take_rows(branch, doubled, m),
            lambda branch: _take_rows(branch, _scale(branch, state, -1), iteration),
        )
        return inner.add_op(Concat(0), _scale(inner, state, 0.5), rows)

    return [_scale(b, _add_growing_loop(b, n, x, build_next), 4), doubled]


def _compute_growth(x, m, n, flag):
    state = x
    for iteration in range(n):
        state = np.concatenate([state * 0.5, (x * 2)[:m] if flag else -state[:iteration]])
    return [state * 4, x * 2]


def _build_stack(b, x, m, n, flag):
    (length,) = b.read_dims(n, "the trip count", high=1000)
    head, inner = _take_rows(b, x, m), b.create_nested()
    inputs = [Value("i", INT64, ()), Value("c", BOOL, ()), Value("s", FLOAT32, head.shape)]
    total = inner.add_op(Add(), inputs[2], _scale(inner, head, 2))
    outputs = [inputs[1], total, _scale(inner, inputs[2], 4)]
    (body,), captured = close_subgraphs(b, [OpenSubgraph(inner, inputs, outputs)])
    return b.add_node(Loop(body, 1, length), n, b.add_constant(True), head, *captured).outputs


def _compute_stack(x, m, n, flag):
    state, rows = x[:m], np.zeros((n, m, WIDTH), np.float32)
    for iteration in range(n):
        rows[iteration], state = state * 4, state + x[:m] * 2
    return [state, rows]


CASES = {
    "slices": (_build_slices, _compute_slices),
    "branches": (_build_branches, _compute_branches),
    "growth": (_build_growth, _compute_growth),
    "stack": (_build_stack, _compute_stack),
}


def build_case(name):
    """Return the graph of the case `name`, and the function of its inputs that it computes."""
    (build, compute), b, inputs = CASES[name], Builder(), _make_inputs()
    outputs = build(b, *inputs)
    return b.build_graph(inputs, [(f"y{i}", y) for i, y in enumerate(outputs)]), compute


def make_case_inputs(seed):
    """Return valid inputs for any case."""
    random = np.random.default_rng(seed)
    row_count = int(random.integers(1, 40))
    m, n = random.integers(0, row_count + 1, 2) * (random.random(2) < 0.8)
    x = random.standard_normal((row_count, WIDTH), np.float32)
    return [x, np.array(m), np.array(n), np.array(random.random() < 0.5)]
