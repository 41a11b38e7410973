"""Lowering and running `If`, `Loop` and `Scan`."""

import dataclasses
import io

import numpy as np
import onnx
import pytest

import lite
from lite.format import read_model
from lite.ir.verifier import verify_graph
from lite.runtime.trace import Tracer
from lite_converter import convert
from support.models.onnx_models import assert_close, convert_to_bytes, load_onnx, make_random_array
from support.models.onnx_text import assert_matches_onnx_runtime, parse_onnx_text

BRANCHES = parse_onnx_text(
    """g (bool c, float[n, 4] x) => (float[n, 4] y, float[n, 4] z) {
        r = Relu(x)
        y, z = If(c) <
            then_branch = a () => (float[n, 4] p, float[n, 4] q) {
                p = MatMul(r, w)
                q = Identity(x)
            },
            else_branch = b () => (float[n, 4] u, float[n, 4] v) {
                u = Neg(x)
                v = If(c) <
                    then_branch = d () => (float[n, 4] s) { s = Exp(r) },
                    else_branch = e () => (float[n, 4] t) { t = Add(u, r) }>
            }>
    }""",
    w=make_random_array((4, 4)),
)
SAMPLES = [
    {"c": c, "x": make_random_array((n, 4), n)}
    for c, n in ((True, 3), (False, 3), (False, 9), (True, 1))
]


def test_if_captures_outer_tensors_at_any_size(target):
    predictor = assert_matches_onnx_runtime(BRANCHES, target, *SAMPLES)
    assert {node.target for node in predictor.placement} == {target}


def test_compiled_if_runs_after_save_and_clone():
    stream = io.BytesIO()
    load_onnx(BRANCHES).executable.save(stream)
    predictor, reference = lite.load_compiled(stream.getvalue(), 2), load_onnx(BRANCHES, "numpy")
    for feeds in SAMPLES:
        assert_close(predictor.clone().run(feeds), reference.run(feeds))


def test_tracer_runs_subgraphs():
    graph, feeds = read_model(convert_to_bytes(BRANCHES)), SAMPLES[1]
    traced = dict(Tracer(graph).trace_values([np.array(feeds["c"]), feeds["x"]]))
    assert_close(
        [traced[value] for value in graph.outputs], load_onnx(BRANCHES, "numpy").run(feeds)
    )


def test_if_checks_guards_of_taken_branch_only(target):
    model = parse_onnx_text("""g (bool c, float[n] x) => (float[1] y) {
        y = If(c) <
            then_branch = a () => (float[1] p) { p = ReduceSum(x) },
            else_branch = b () => (float[1] q) {
                four = Constant<value = float[4] {1, 2, 3, 4}>()
                m = Mul(x, four)
                q = ReduceMax(m)
            }>
    }""")
    predictor = assert_matches_onnx_runtime(
        model,
        target,
        {"c": True, "x": make_random_array(3)},
        {"c": False, "x": make_random_array(4)},
    )
    with pytest.raises(lite.InputError, match="n must be 1 or 4, but axis 0 of input 'x' is 3"):
        predictor.run([np.array(False), make_random_array(3)])
    static_predictor = lite.load(convert_to_bytes(model, x="3"), target)
    assert_close(
        static_predictor.run([np.array(True), make_random_array(3)]),
        [make_random_array(3).sum(keepdims=True)],
    )
    with pytest.raises(lite.InputError, match="cannot run"):
        static_predictor.run([np.array(False), make_random_array(3)])


def test_if_requires_input_shape_for_branch_of_other_rank():
    model = parse_onnx_text("""g (float[2, n] x) => (float[] y) {
        n = Shape<start = 1>(x)
        one = Constant<value_ints = [1]>()
        c = Equal(n, one)
        y = If(c) <
            then_branch = a () => (float[] p) { p = Squeeze(x, one) },
            else_branch = b () => (float[] q) { q = Identity(x) }>
    }""")
    predictor = load_onnx(model, "numpy")
    assert predictor.run(make_random_array((2, 1)))[0].shape == (2,)
    with pytest.raises(lite.InputError):
        predictor.run(make_random_array((2, 3)))
    predictor = lite.load(convert_to_bytes(model, x="2,3"), "numpy")
    assert predictor.run(make_random_array((2, 3)))[0].shape == (2, 3)


def test_loop_terminates_on_trip_count_or_condition(target):
    model = parse_onnx_text("""g (int64 count, bool go, float[n] x) => (float[n] y, int64 last) {
        zero = Constant<value_int = -1>()
        y, last = Loop(count, go, x, zero) <body = b (int64 i, bool c, float[n] v, int64 j)
            => (bool more, float[n] w, int64 k) {
                w = Add(v, x)
                k = Identity(i)
                peak = ReduceMax<keepdims = 0>(w)
                limit = Constant<value_float = 10.0>()
                more = Less(peak, limit)
            }>
    }""")
    x = np.float32([1, 2, -3])
    runs = [(100, True), (2, True), (0, True), (5, False)]
    assert_matches_onnx_runtime(
        model, target, *({"count": count, "go": go, "x": x} for count, go in runs)
    )


def test_loop_stacks_scan_outputs_with_dynamic_trip_count(target):
    model = parse_onnx_text("""g (float[n, 3] x) => (float[3] total, float[n, 3] sums) {
        n = Shape<end = 1>(x)
        count = Squeeze(n)
        go = Constant<value = bool {1}>()
        start = Constant<value = float[3] {0, 0, 0}>()
        total, sums = Loop(count, go, start) <body = b (int64 i, bool c, float[3] v)
            => (bool more, float[3] w, float[3] row) {
                more = Identity(c)
                taken = Gather(x, i)
                w = Add(v, taken)
                row = Tanh(w)
            }>
    }""")
    assert_matches_onnx_runtime(
        model, target, {"x": make_random_array((5, 3))}, {"x": make_random_array((1, 3))}
    )


def test_scan_applies_axes_and_directions(target):
    model = parse_onnx_text("""g (float[2] h, float[2, n] x) => (float[2] last, float[2, n] y) {
        last, y = Scan(h, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [-1],
            scan_input_directions = [1], scan_output_directions = [1],
            body = b (float[2] s, float[2] e) => (float[2] t, float[2] o) {
                t = Sub(e, s)
                o = Mul(t, e)
            }>
    }""")
    assert_matches_onnx_runtime(
        model,
        target,
        *({"h": make_random_array(2), "x": make_random_array((2, n))} for n in (4, 7)),
    )


def test_verifier_rejects_corrupt_subgraph():
    def make_corrupt_graph(corrupt_node):
        graph = read_model(convert_to_bytes(BRANCHES))
        corrupt_node(next(node for node in graph.nodes if node.op.op_name == "if"))
        return graph

    def change_shape(node):
        node.op.then.nodes[0].outputs[0].shape = (7, 7)

    def alias_branches(node):
        node.op = dataclasses.replace(node.op, otherwise=node.op.then)

    for corrupt_node in (
        change_shape,
        alias_branches,
        lambda node: node.op.then.nodes.clear(),
        lambda n: n.inputs.pop(),
    ):
        with pytest.raises(lite.MalformedModelError):
            verify_graph(make_corrupt_graph(corrupt_node))


def test_if_preserves_quantization_of_captured_tensors(target):
    model = parse_onnx_text(
        """g (bool c, int8[6] x, float[6] f) => (int8[6] y) {
            quantized = QuantizeLinear(f, s, z)
            real = DequantizeLinear(quantized, s, z)
            r = If(c) <
                then_branch = a () => (float[6] p) { p = DequantizeLinear(x, s, z) },
                else_branch = b () => (float[6] q) {
                    d = DequantizeLinear(quantized, s)
                    q = Add(d, real)
                }>
            y = QuantizeLinear(r, s, z)
        }""",
        s=np.float32(0.25),
        z=np.int8(3),
    )
    x = np.arange(-3, 3, dtype=np.int8)
    assert_matches_onnx_runtime(
        model, target, *({"c": c, "x": x, "f": make_random_array(6)} for c in (True, False))
    )


@pytest.mark.parametrize("mode", ["int8", "fp16", "dynamic"])
def test_convert_quantizes_model_with_branches(tmp_path, mode):
    onnx.save(BRANCHES, tmp_path / "m.onnx")
    np.savez(tmp_path / "data.npz", c=np.arange(16) % 2 == 0, x=make_random_array((16, 3, 4)))
    convert(
        tmp_path / "m.onnx", tmp_path / "m.lite", quantize=mode, calibration=tmp_path / "data.npz"
    )
    results = lite.load(tmp_path / "m.lite", "numpy").run(SAMPLES[0])
    assert_close(results, load_onnx(BRANCHES, "numpy").run(SAMPLES[0]), 0.05)
