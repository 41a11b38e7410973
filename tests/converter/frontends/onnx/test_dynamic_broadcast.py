"""Inputs that ONNX Runtime accepts although their declared shapes suggest otherwise."""

import itertools

import numpy as np
import onnx
import pytest

import lite
from lite.format import read_model
from lite.ops.movement import Broadcast
from lite_converter import convert
from support.models.onnx_models import (
    assert_close,
    convert_to_bytes,
    make_onnx_model,
    make_onnx_node,
    make_random_array,
    run_onnx_runtime,
)
from support.models.onnx_text import assert_matches_onnx_runtime, parse_onnx_text


def make_feeds(**shapes):
    return {
        name: make_random_array(shape, seed) for seed, (name, shape) in enumerate(shapes.items())
    }


def list_dynamic_broadcasts(model):
    nodes = read_model(convert_to_bytes(model)).nodes
    return [x for x in nodes if isinstance(x.op, Broadcast) and x.op.repeats_dynamic_axes]


def test_dynamic_one_broadcasts_on_every_axis(target):
    model = parse_onnx_text(
        """g (float[n, h, w] a, float[n, h, w] b) => (sum, chosen, expanded) {
            r = Relu(a) sum = Add(r, b) less = Less(a, b) chosen = Where(less, sum, a)
            s = Shape(b) expanded = Expand(a, s)
        }"""
    )
    shapes = list(itertools.product((1, 2), (1, 5), (1, 37)))
    samples = [make_feeds(a=a, b=b) for a, b in itertools.product(shapes, shapes)]
    samples += [make_feeds(a=(0, 1, 3), b=(1, 0, 3)), make_feeds(a=(1, 2, 0), b=(3, 2, 1))]
    predictor = assert_matches_onnx_runtime(model, target, *samples)
    assert {node.target for node in predictor.placement} == {target}
    assert (
        str(predictor.outputs[0])
        == "float32[broadcast(n, b.0),broadcast(h, b.1),broadcast(w, b.2)]"
    )
    with pytest.raises(lite.InputError, match="cannot run with a=\\[2, 5, 3\\], b=\\[2, 5, 4\\]"):
        predictor.run(make_feeds(a=(2, 5, 3), b=(2, 5, 4)))


def test_dynamic_one_broadcasts_in_layers_and_against_constant(target):
    model = parse_onnx_text(
        """g (float[n, 3, 4] a, float[m, 4, 3] b, float[k, 2, h, w] image, float[k, c, 1, 1] bias)
            => (product, shifted) {
            product = MatMul(a, b) features = Conv(image, weights) shifted = Add(features, bias)
        }""",
        weights=make_random_array((8, 2, 3, 3)),
    )
    samples = [
        make_feeds(a=(n, 3, 4), b=(m, 4, 3), image=(n, 2, 5, 9), bias=(m, channels, 1, 1))
        for n, m, channels in ((3, 3, 8), (1, 3, 1), (3, 1, 8))
    ]
    predictor = assert_matches_onnx_runtime(model, target, *samples)
    with pytest.raises(lite.InputError, match="c must be 1 or 8, but axis 1 of input 'bias' is 2"):
        predictor.run(samples[0] | make_feeds(bias=(3, 2, 1, 1)))


def test_axes_of_one_name_are_equal_only_where_operator_requires():
    model = parse_onnx_text(
        "g (float[n, t] a, float[n, t] b) => (y) { y = Concat<axis = 1>(a, b) }"
    )
    predictor = assert_matches_onnx_runtime(model, "numpy", make_feeds(a=(2, 3), b=(2, 5)))
    assert [str(spec) for spec in predictor.inputs] == ["float32[n,t]", "float32[n,b.1]"]


def test_skip_connection_needs_no_broadcast():
    model = parse_onnx_text(
        """g (float[1, 1, h, w] x) => (y) {
            p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x) u = Resize(p, , scales)
            y = Add(u, x)
        }""",
        scales=np.float32([1, 1, 2, 2]),
    )
    assert not list_dynamic_broadcasts(model)


def test_attention_layers_share_cache_length_and_broadcast_only_mask():
    layer = """k{0} = Concat<axis = 0>(key{0}, x{0}) v{0} = Concat<axis = 0>(value{0}, x{0})
        t{0} = Transpose(k{0}) s{0} = MatMul(x{0}, t{0}) m{0} = Add(s{0}, mask)
        p{0} = Softmax(m{0}) x{1} = MatMul(p{0}, v{0})"""
    caches = [f"{kind}{index}" for index in range(3) for kind in ("key", "value")]
    inputs = ", ".join(f"float[past, 4] {name}" for name in caches)
    body = " ".join(layer.format(index, index + 1) for index in range(3))
    model = parse_onnx_text(f"g (float[s, 4] x0, float[s] mask, {inputs}) => (x3) {{ {body} }}")
    samples = [
        make_feeds(x0=(2, 4), mask=length, **dict.fromkeys(caches, (5, 4))) for length in (7, 1)
    ]
    predictor = assert_matches_onnx_runtime(model, "numpy", *samples)
    assert len({spec.shape for spec in predictor.inputs[2:]}) == 1
    assert [node.inputs[0].name for node in list_dynamic_broadcasts(model)] == ["mask"]


def test_broadcast_of_many_inputs_stays_short():
    names = [f"x{index}" for index in range(40)]
    model = make_onnx_model([make_onnx_node("Sum", " ".join(names))], dict.fromkeys(names, ("n",)))
    feeds = make_feeds(**{name: 3 if index % 7 == 3 else 1 for index, name in enumerate(names)})
    (spec,) = assert_matches_onnx_runtime(model, "numpy", feeds).outputs
    assert len(str(spec)) < 1000


def test_input_with_default_is_constant_unless_requested(tmp_path):
    model = parse_onnx_text(
        "g (float[2] x, float[2] gain) => (float[2] y) { y = Mul(x, gain) }",
        gain=np.float32([2, 3]),
    )
    onnx.save(model, tmp_path / "m.onnx")
    for inputs, names in (((), ["x"]), (["x", "gain"], ["x", "gain"]), (["gain"], ["gain", "x"])):
        convert(tmp_path / "m.onnx", tmp_path / "m.lite", inputs=inputs, check=len(inputs) == 1)
        predictor, feeds = (
            lite.load(tmp_path / "m.lite", "numpy"),
            make_feeds(**dict.fromkeys(names, 2)),
        )
        assert [spec.name for spec in predictor.inputs] == names
        assert_close(predictor.run(feeds), run_onnx_runtime(model, feeds))
