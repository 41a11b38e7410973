"""Nodes in any order, as ONNX Runtime's float16 converter writes them."""

import random

import numpy as np
import onnx
import pytest

import lite
from lite_converter import convert
from support.models.onnx_models import (
    assert_close,
    convert_to_bytes,
    load_onnx,
    make_random_array,
    run_onnx_runtime,
)
from support.models.onnx_text import parse_onnx_text

NESTED = """g (float[3] x, bool flag) => (float[3] y) {
    a = Neg(x)
    b = local.f(a)
    c = If<
        then_branch = t() => (u) { s = Abs(b) u = Add(s, a) },
        else_branch = e() => (v) { s = Exp(a) v = Mul(s, b) }
    >(flag)
    y = Sub(c, x)
}
<domain: "local", opset_import: ["": 18]>
f (p) => (r) { q = Sigmoid(p) r = Mul(q, p) }"""


def shuffle_nodes(graph: onnx.GraphProto | onnx.FunctionProto, rng: random.Random) -> None:
    nodes = rng.sample(list(graph.node), len(graph.node))
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        if attribute.HasField("g"):
            shuffle_nodes(attribute.g, rng)
    del graph.node[:]
    graph.node.extend(nodes)


@pytest.mark.parametrize("seed", range(6))
def test_import_sorts_graphs_subgraphs_and_functions(seed: int) -> None:
    model, rng = parse_onnx_text(NESTED), random.Random(seed)
    for graph in (model.graph, *model.functions):
        shuffle_nodes(graph, rng)
    predictor = load_onnx(model, "numpy")
    for flag in (False, True):
        feeds = {"x": make_random_array(3), "flag": np.array(flag)}
        assert_close(predictor.run(feeds), run_onnx_runtime(parse_onnx_text(NESTED), feeds))


def test_import_ignores_subgraph_local_names_when_sorting() -> None:
    text = """g (float[3] x, bool flag) => (float[3] s) {
        c = If<then_branch = t() => (s) { s = Abs(x) },
               else_branch = e() => (v) { v = Exp(x) }>(flag)
        s = Neg(c)
    }"""
    x = make_random_array(3)
    assert_close(load_onnx(parse_onnx_text(text), "numpy").run([x, np.array(True)]), [-abs(x)])


def test_cut_of_unsorted_graph_infers_new_input_type(tmp_path) -> None:
    model = parse_onnx_text("g (float[3] x) => (float[3] y) { y = Abs(b) b = Exp(a) a = Neg(x) }")
    onnx.save(model, tmp_path / "m.onnx")
    convert(tmp_path / "m.onnx", tmp_path / "m.lite", inputs=["b"], check=False)
    assert_close(
        lite.load(tmp_path / "m.lite", "numpy").run(make_random_array(3)),
        [abs(make_random_array(3))],
    )


@pytest.mark.parametrize("body", ["y = Add(x, y)", "a = Neg(y) y = Add(x, a)"])
def test_import_rejects_cycle(body: str) -> None:
    with pytest.raises(lite.MalformedModelError, match=r"cycle: .*'y' ->"):
        convert_to_bytes(parse_onnx_text(f"g (float[3] x) => (float[3] y) {{ {body} }}"))
