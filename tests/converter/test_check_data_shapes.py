"""The source check on models with selections, shapes from data and random numbers."""

import numpy as np
import onnx
import pytest

import lite
import lite_converter.check
from lite.ops.box_selection import SelectBoxes
from lite.ops.elementwise import Abs, Add, Round, Sqrt, Subtract
from lite.ops.indexing import TopK
from lite.ops.logic import Compare
from lite_converter.check import check_against_source, frameworks
from lite_converter.frontends import SourceModel
from lite_converter.frontends.common.io_overrides import IoOverrides
from lite_converter.passes import optimize_graph
from support.models.onnx_models import make_random_array
from support.models.onnx_text import parse_onnx_text

THRESHOLD = """g (float[40,6] x) => (float[?,6] y) {
    axes = Constant<value_ints = [1]>()
    limit = Constant<value_float = LIMIT>()
    scores = ReduceMean<keepdims = 0>(x, axes)
    is_kept = Greater(scores, limit)
    [selection] rows = Compress<axis = 0>(x, is_kept)
    y = MatMul(rows, w)
}"""
TIED_TOP_K = """g (float[40,6] x) => (float[9,6] y) {
    axes = Constant<value_ints = [1]>()
    k = Constant<value_ints = [9]>()
    whole = Round(x)
    scores = ReduceSum<keepdims = 0>(whole, axes)
    [ranking] top, order = TopK(scores, k)
    rows = Gather(x, order)
    y = MatMul(rows, w)
}"""
SUPPRESSION = """g (float[1,60,4] boxes, float[1,2,60] scores) => (int64[?,3] y) {
    limit = Constant<value_ints = [30]>()
    overlap = Constant<value_floats = [0.3]>()
    y = NonMaxSuppression(boxes, scores, limit, overlap)
}"""
NOISE = """g (float[900,6] x) => (float[900,6] y) {
    [noise] n = RandomNormalLike<scale = 2.0>(x)
    [product] m = MatMul(n, w)
    y = Add(m, x)
}"""
DURATIONS = """g (int64[1,n] ids, int64[1] length, float[1] speed) => (float[?] y) {
    zero = Constant<value_int = 0>()
    one = Constant<value_int = 1>()
    count = Squeeze(length)
    steps = Range(zero, count, one)
    positions = Cast<to = 1>(steps)
    rows = Gather(w, ids)
    axes = Constant<value_ints = [2]>()
    widths = ReduceL1<keepdims = 0>(rows, axes)
    shifted = Add(widths, positions)
    scaled = Div(shifted, speed)
    durations = Ceil(scaled)
    total = ReduceSum<keepdims = 0>(durations)
    start = Constant<value_float = 0.0>()
    step = Constant<value_float = 1.0>()
    frames = Range(start, total, step)
    y = Sqrt(frames)
}"""


@pytest.fixture
def check_text(tmp_path, monkeypatch):
    """Checks a model in ONNX's text syntax, after `edit_op` has replaced each operator."""
    monkeypatch.setattr(lite_converter.check, "run_framework", frameworks.record_traces)

    def check_model(text, edit_op=lambda op: op):
        onnx.save(parse_onnx_text(text, w=make_random_array((6, 6))), tmp_path / "m.onnx")
        source = SourceModel(tmp_path / "m.onnx")
        graph = optimize_graph(source.take_graph(IoOverrides()))
        for node in graph.nodes:
            node.op = edit_op(node.op)
        return check_against_source(source, graph, IoOverrides())

    return check_model


def replace_attributes(op_type, **attributes):
    return lambda op: op.replace(**attributes) if isinstance(op, op_type) else op


@pytest.mark.parametrize("limit", ["0.5", "100.0"])
def test_check_accepts_shapes_from_data(check_text, limit):
    assert check_text(THRESHOLD.replace("LIMIT", limit)).agrees


def test_check_rejects_wrong_comparison_before_empty_selection(check_text):
    with pytest.raises(lite.UnsupportedError, match="first at layer 'is_kept'"):
        check_text(THRESHOLD.replace("LIMIT", "100.0"), replace_attributes(Compare, relation="<"))


def test_check_rejects_wrong_selection_count(check_text):
    assert check_text(SUPPRESSION).agrees
    with pytest.raises(lite.UnsupportedError, match=r"expected int64\[\d+, 3\], got int64"):
        check_text(SUPPRESSION, replace_attributes(SelectBoxes, candidate_limit=5))


def test_check_accepts_other_order_of_tied_top_k(check_text, monkeypatch):
    def compute_reversed_ties(op, x):
        order = np.argsort(x, kind="stable")[::-1][: op.count]
        return x[order], order

    monkeypatch.setattr(TopK, "compute", compute_reversed_ties)
    assert check_text(TIED_TOP_K).agrees


def test_check_rejects_wrong_top_k(check_text):
    with pytest.raises(lite.UnsupportedError, match="first at layer 'ranking'"):
        check_text(TIED_TOP_K, replace_attributes(TopK, largest=False))


def replace_operator(op_type, replacement):
    return lambda op: replacement if isinstance(op, op_type) else op


def test_check_continues_from_random_numbers_of_framework(check_text):
    assert check_text(NOISE).agrees
    with pytest.raises(lite.UnsupportedError, match="first at output 'y'"):
        check_text(NOISE.replace("Add(m", "Sub(m"), replace_operator(Subtract, Add()))


def test_check_rejects_wrong_distribution(check_text):
    with pytest.raises(lite.UnsupportedError, match="'noise': the mean deviation of its random"):
        check_text(NOISE, replace_operator(Sqrt, Abs()))


def test_check_generates_valid_lengths_and_scales(check_text):
    assert check_text(DURATIONS).agrees
    with pytest.raises(lite.UnsupportedError, match="first at layer 'durations'"):
        check_text(DURATIONS, replace_attributes(Round, mode="down"))
