"""Control flow whose shapes vary, and sequences, compared with ONNX Runtime."""

import numpy as np
import pytest

import lite
from support.models.onnx_models import load_onnx, make_random_array
from support.models.onnx_text import assert_matches_onnx_runtime, parse_onnx_text

CONSTANTS = {
    "zero": [0], "one": [1], "first": 0, "second": 1, "last": -1, "pair": 2, "always": True,
    "limit": np.float32(20),
}  # fmt: skip


def make_model(inputs, outputs, body, opset=18, **constants):
    used = {name: array for name, array in CONSTANTS.items() if name in body}
    return parse_onnx_text(f"g ({inputs}) => ({outputs}) {{ {body} }}", opset, **used, **constants)


def test_if_returns_branches_of_different_sizes(target):
    model = make_model(
        "bool c, float[n, 3] x, int64[1] k",
        "y, z, total",
        """y, z = If(c) <
            then_branch = a () => (p, q) { p = Concat<axis = 0>(x, x) q = Neg(p) },
            else_branch = b () => (u, v) { u = Slice(x, zero, k) v = Relu(u) }>
        total = Add(y, z)""",
    )
    samples = [
        {"c": c, "x": make_random_array((n, 3)), "k": [k]}
        for c, n, k in ((True, 2, 0), (False, 5, 3), (False, 5, 0), (True, 7, 1))
    ]
    y, z, _ = assert_matches_onnx_runtime(model, target, *samples).outputs
    assert y.shape == z.shape
    assert y.shape[1] == 3


def test_if_selects_size_by_input_dimension():
    model = make_model(
        "float[n] x",
        "y",
        """n = Size(x) c = Less(n, pair)
        y = If(c) <then_branch = a () => (p) { p = Concat<axis = 0>(x, x) },
                   else_branch = b () => (q) { q = Identity(x) }>""",
    )
    assert_matches_onnx_runtime(model, "numpy", *({"x": make_random_array(n)} for n in (1, 2, 5)))


def test_if_rejects_ranks_that_data_selects():
    body = """y = If(c) <then_branch = a () => (p) { p = Unsqueeze(x, zero) },
                         else_branch = b () => (q) { q = Identity(x) }>"""
    with pytest.raises(lite.UnsupportedError, match="equal ranks"):
        load_onnx(make_model("bool c, float[2] x", "y", body))


def test_loop_grows_state_and_stacks_until_condition_fails(target):
    model = make_model(
        "int64 count, float[n, 2] x",
        "grown, delayed, float[m] sums, float[m, 1, 2] heads",
        """grown, delayed, sums, heads = Loop(count, always, x, x) <body = b
            (int64 i, bool c, float[r, 2] v, float[s, 2] w) => (more, longer, old, sum, head) {
                head = ReduceMax(v, zero) longer = Concat<axis = 0>(v, head) old = Identity(v)
                sum = ReduceSum<keepdims = 0>(longer) more = Less(sum, limit)
            }>""",
    )
    samples = [
        {"count": count, "x": np.abs(make_random_array((n, 2)))}
        for count, n in ((100, 1), (3, 2), (100, 40), (1, 3))
    ]
    predictor = assert_matches_onnx_runtime(model, target, *samples)
    assert predictor.outputs[0].shape[1] == 2
    shapes = [y.shape for y in predictor.run(samples[-1] | {"count": 0})]
    assert shapes == [(3, 2), (3, 2), (0,), (0, 1, 2)]


def test_loop_stacks_rows_for_trip_count_from_data(target):
    model = make_model(
        "int64 count, bool go, float[4] x, int64[1] k",
        "y, float[m, 4] rows, float[m, w] heads",
        """y, rows, heads = Loop(count, go, x) <body = b (int64 i, bool c, float[4] v)
            => (bool more, float[4] next, float[4] row, float[w] head) {
                more = Identity(c) next = Add(v, x) row = Neg(v) head = Slice(v, zero, k)
            }>""",
    )
    samples = [{"count": n, "go": True, "x": make_random_array(4), "k": [n]} for n in (3, 1, 9)]
    predictor = assert_matches_onnx_runtime(model, target, *samples)
    for change in ({"go": False}, {"count": -2}):
        assert predictor.run(samples[0] | change)[1].shape == (0, 4)


def test_scan_iterates_over_batch_in_opset_8():
    model = make_model(
        "float[n, 2] h, float[n, 3, 2] x",
        "y, z",
        """y, z = Scan("", h, x) <num_scan_inputs = 1, directions = [1],
            body = b (float[2] s, float[2] e) => (float[2] t, float[2] o) {
                t = Sub(e, s) o = Mul(t, e)
            }>""",
        opset=8,
    )
    feeds = {"h": make_random_array((2, 2)), "x": make_random_array((2, 3, 2))}
    assert_matches_onnx_runtime(model, "numpy", feeds)


def test_sequence_of_constant_length_supports_each_operator():
    model = make_model(
        "float[5, n] x, int64 i, bool c",
        "head, chosen, length, joined, stacked, branch",
        """parts = SplitToSequence(x, pair) rows = SplitToSequence<keepdims = 0>(x)
        head = SequenceAt(parts, last) chosen = SequenceAt(parts, i)
        longer = SequenceInsert(parts, x, second) shorter = SequenceErase(longer, first)
        length = SequenceLength(shorter) joined = ConcatFromSequence<axis = -2>(shorter)
        mapped = SequenceMap(rows, rows, head) <body = b (float[n] p, float[n] q, float[1, n] r)
            => (float[1, n] s) { t = Mul(p, q) s = Add(t, r) }>
        fewer = SequenceErase(mapped) stacked = ConcatFromSequence<axis = -1, new_axis = 1>(fewer)
        picked = If(c) <then_branch = t () => (u) { u = SequenceConstruct(x, head) },
            else_branch = e () => (v) {
                none = SequenceEmpty() single = SequenceInsert(none, head)
                v = SequenceInsert(single, joined)
            }>
        branch = SequenceAt(picked, second)""",
    )
    samples = [{"x": make_random_array((5, 3)), "i": i, "c": i > 0} for i in (0, 2, -2)]
    predictor = assert_matches_onnx_runtime(model, "numpy", *samples)
    with pytest.raises(lite.OutOfRangeError):
        predictor.run(samples[0] | {"i": 3})


def test_sequence_from_dynamic_axis_is_indexed_and_concatenated():
    model = make_model(
        "float[2, n] x, int64[m] sizes, int64 i",
        "column, chunk, part, length, joined, stacked",
        """columns = SplitToSequence<axis = 1>(x) chunks = SplitToSequence<axis = 1>(x, pair)
        parts = SplitToSequence<axis = 1>(x, sizes) column = SequenceAt(columns, i)
        chunk = SequenceAt(chunks, last) more = SequenceInsert(parts, x) part = SequenceAt(more, i)
        length = SequenceLength(chunks) joined = ConcatFromSequence<axis = 0>(columns)
        stacked = ConcatFromSequence<axis = 1, new_axis = 1>(columns)""",
    )
    samples = [
        {"x": make_random_array((2, sum(sizes))), "sizes": sizes, "i": i}
        for sizes, i in (([1, 4], 1), ([2, 0, 2], 1), ([3], -1))
    ]
    assert_matches_onnx_runtime(model, "numpy", *samples)


def test_loop_appends_to_sequences(target):
    model = make_model(
        "float[n, 3] x, int64[n] repeats",
        "stacked, repeated, item",
        """count = Size(repeats) empty = SequenceEmpty() start = SequenceConstruct(x)
        rows, runs = Loop(count, always, empty, start) <body = b (int64 i, bool c, p, q)
            => (bool more, u, v) {
                more = Identity(c) row = Gather(x, i) u = SequenceInsert(p, row)
                index = Unsqueeze(i, zero) k = Gather(repeats, index) s = Concat<axis = 0>(k, one)
                run = Expand(row, s) v = SequenceInsert(q, run)
            }>
        stacked = ConcatFromSequence<axis = 1, new_axis = 1>(rows)
        repeated = ConcatFromSequence<axis = 0>(runs) item = SequenceAt(runs, last)""",
    )
    samples = [
        {"x": make_random_array((len(repeats), 3)), "repeats": repeats}
        for repeats in ([2, 0, 3], [1])
    ]
    assert_matches_onnx_runtime(model, target, *samples)


def test_optional_is_resolved_statically():
    model = make_model(
        "float[2] x",
        "y, has_element, is_filled",
        """filled = Optional(x) y = OptionalGetElement(filled)
        is_filled = OptionalHasElement(filled)
        empty = Optional<type = float[2]>() has_element = OptionalHasElement(empty)""",
    )
    assert_matches_onnx_runtime(model, "numpy", {"x": make_random_array(2)})


@pytest.mark.parametrize(
    ("body", "error_type", "cause"),
    [
        ("y = Identity(s)", lite.UnsupportedError, "expected a tensor, got a sequence"),
        ("y = Relu(s)", lite.MalformedModelError, "cannot be a sequence"),
        ("y = SequenceAt(s, pair)", lite.MalformedModelError, r"must be in \[-1, 0\], got 2"),
        (
            """t = Loop(pair, always, s) <body = b (int64 i, bool c, p) => (bool d, q) {
                d = Identity(c) e = SequenceAt(p, last) q = SequenceInsert(p, e) }>
            y = SequenceAt(t, last)""",
            lite.UnsupportedError,
            "may only append",
        ),
    ],
)
def test_import_rejects_invalid_use_of_sequence(body, error_type, cause):
    with pytest.raises(error_type, match=cause):
        load_onnx(make_model("float[2] x", "y", f"s = SequenceConstruct(x) {body}"))
