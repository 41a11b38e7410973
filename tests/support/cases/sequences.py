"""Kernel families for the operators that iterate over sequences."""

import numpy as np

from lite.dtypes import INT32
from lite.ir.value import Value
from lite.ops.movement import Concat
from lite.ops.recurrent import ACTIVATIONS, Gru, Lstm, Rnn
from lite.ops.sequences import CrfDecode, SequencePool
from lite_converter.frontends.common.recurrent import build_recurrence
from support.cases.case_builder import CaseBuilder

HIDDEN_SIZES = (1, 2, 3, 7, 16, 20, 33, 48, 70)


def add_sequence_inputs(case: CaseBuilder, channels):
    """Add a padded or packed batch, some of it empty; return it, its bounds and its size."""
    batch = case.make_extent(1, case.draw_option(3, 20))
    rows = case.make_extent(1, 9)
    count, max_length = Value("", INT32, (batch, rows)).evaluate_shape(case.sizes)
    lengths = case.random.integers(0, max_length + 1, count)
    if case.draw_option(True, False):
        x = case.add_input((batch, rows, channels))
        bounds = Value("lengths", INT32, (batch,))
    else:
        x = case.add_input((rows, channels))
        bounds = Value("offsets", INT32, (case.make_extent(2, case.draw_option(4, 20)),))
        batch = bounds.shape[0] - 1
        (count,) = bounds.evaluate_shape(case.sizes)
        lengths = [0, *np.sort(case.random.integers(0, max_length + 1, count - 2)), max_length]
    case.inputs.append(bounds)
    case.arrays[bounds] = np.array(lengths, INT32)
    return x, bounds, batch


def build_recurrent(case: CaseBuilder):
    case.is_quantized = False  # A cell accumulates floats, so its results are not bit-exact.
    units = case.draw_option(*HIDDEN_SIZES)
    flags = {name: case.draw_option(True, False) for name in ("resets_first", "update_keeps")}
    op = case.draw_option(Rnn(), Gru(**flags), Gru(**flags), Lstm(), Lstm(cell_clip=0.5))
    op = op.replace(
        order="".join(case.random.permutation(list(op.order))),
        activations=(*op.activations[:-1], case.draw_option(*ACTIVATIONS)),
        reverse=case.draw_option(True, False),
        clip=case.draw_option(np.inf, 1.5),
    )
    x, bounds, batch = add_sequence_inputs(case, len(op.order) * units)
    weights = case.make_constant((x.shape[-1], units))
    vectors = case.make_constant((op.vector_count, units))
    weights.data /= np.float32(units**0.5)
    states = [case.draw_option(None, case.make_constant((1, units))) for _ in range(op.state_count)]
    if case.draw_option(True, False) and batch in x.shape[:1]:
        states[0] = case.add_input((batch, units))
    bounds = case.draw_option(bounds, None) if x.rank == 3 else bounds
    results = build_recurrence(
        case.builder, op, x, weights, vectors=vectors, states=states, bounds=bounds
    )
    return case.builder.add_op(Concat(0), *(case.builder.reshape(y, (-1, units)) for y in results))


def build_sequence_pool(case: CaseBuilder):
    case.is_quantized = False
    x, bounds, _ = add_sequence_inputs(case, case.draw_option(*HIDDEN_SIZES))
    kind = case.draw_option("sum", "mean", "sqrt", "max", "first", "last")
    return case.add_epilogue(
        case.add_operator(SequencePool(kind, case.draw_option(0.0, -3.0)), x, bounds)
    )


def build_crf_decode(case: CaseBuilder):
    """Build a CRF decoder. Float scores are rounded to integers, so that many paths tie."""
    tag_count = case.draw_option(*HIDDEN_SIZES)
    x, bounds, _ = add_sequence_inputs(case, tag_count)
    transitions = case.make_constant((tag_count + 2, tag_count))
    if not case.is_quantized:
        case.arrays[x] = np.rint(case.arrays[x])
        transitions.data = np.rint(transitions.data)
    return case.builder.add_op(CrfDecode(), x, transitions, bounds)


FAMILIES = {
    "recurrent": build_recurrent,
    "sequence_pool": build_sequence_pool,
    "crf_decode": build_crf_decode,
}
