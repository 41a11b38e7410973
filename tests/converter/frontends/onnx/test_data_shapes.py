"""Operators whose shape arguments come from data, compared with ONNX Runtime."""

import itertools

import numpy as np
import pytest

import lite
from support.models.onnx_models import load_onnx, make_random_array
from support.models.onnx_text import assert_matches_onnx_runtime, parse_onnx_text

INT64_MAX = 2**63 - 1
CONSTANTS = {"zero": [0], "one": [1], "two": [2], "minus": [-1], "end": [INT64_MAX]}


def make_model(inputs, outputs, body, **constants):
    used = {name: array for name, array in CONSTANTS.items() if name in body}
    return parse_onnx_text(f"g ({inputs}) => ({outputs}) {{ {body} }}", 19, **used, **constants)


def test_slice_accepts_bounds_and_steps_from_data(target):
    model = make_model(
        "float[n, 3] x, int64[1] s, int64[1] e, int64[1] k",
        "unit, strided, backward, tail, any",
        """unit = Slice(x, s, e, zero) strided = Slice(x, s, e, zero, two)
        backward = Slice(x, s, e, zero, minus) tail = Slice(x, s, end, one)
        any = Slice(x, s, e, zero, k)""",
    )
    bounds = (-INT64_MAX - 1, -7, -2, 0, 3, 9)
    samples = [
        {"x": make_random_array((n, 3)), "s": [start], "e": [stop], "k": [step]}
        for n, start, stop, step in itertools.product((1, 6), bounds, bounds, (-2, 3))
    ]
    predictor = assert_matches_onnx_runtime(model, target, *samples)
    assert predictor.outputs[0].shape[1] == 3
    with pytest.raises(lite.InputError, match="step must not be 0"):
        predictor.run(samples[0] | {"k": [0]})


def test_reshape_resolves_zero_and_minus_one_from_data(target):
    model = make_model("float[n, 3, 4] x, int64[3] s", "y", "y = Reshape(x, s)")
    x = make_random_array((2, 3, 4))
    shapes = ([4, 3, 2], [0, -1, 2], [-1, 0, 0], [1, 1, -1])
    samples = [{"x": x, "s": shape} for shape in shapes] + [{"x": x[:0], "s": [0, 7, 2]}]
    predictor = assert_matches_onnx_runtime(model, target, *samples)
    for shape in ([5, 3, 2], [-1, -1, 2], [-2, 3, 4], [5, -1, 1]):
        with pytest.raises(lite.InputError):
            predictor.run({"x": x, "s": shape})


def test_reshape_infers_only_size_from_data_statically():
    model = make_model(
        "float[3, 4] x, int64[1] k", "y", "s = Concat<axis = 0>(two, k) y = Reshape(x, s)"
    )
    x = make_random_array((3, 4))
    predictor = assert_matches_onnx_runtime(model, "numpy", {"x": x, "k": [6]}, {"x": x, "k": [-1]})
    assert predictor.outputs[0].shape == (2, 6)
    with pytest.raises(lite.InputError, match="element count"):
        predictor.run({"x": x, "k": [5]})


def test_shape_vector_keeps_known_elements_and_shares_symbols():
    model = make_model(
        "float[n, 2, 1] x, int64[1] k",
        "expanded, filled, reshaped",
        """head = Shape<end = 2>(x) s = Concat<axis = 0>(head, k) filled = ConstantOfShape(s)
        t = Concat<axis = 0>(head, k) e = Equal(t, minus) w = Where(e, one, t)
        expanded = Expand(x, w) u = Concat<axis = 0>(minus, two, k) reshaped = Reshape(filled, u)
        """,
    )
    predictor = assert_matches_onnx_runtime(
        model, "numpy", {"x": make_random_array((3, 2, 1)), "k": [4]}
    )
    for spec in predictor.outputs[:2]:
        assert spec.shape[:2] == predictor.inputs[0].shape[:2]
    assert predictor.outputs[2].shape[1] == 2
    twice = "a = Add(k, one) y = ConstantOfShape(a) b = Add(k, one) z = ConstantOfShape(b)"
    first, second = load_onnx(make_model("int64[2] k", "y, z", twice), "numpy").outputs
    assert first.shape == second.shape


def test_inexact_float_arithmetic_on_shape_keeps_static_sizes(target):
    model = make_model(
        "float[10, n] x",
        "y",
        """s = Shape(x) f = Cast<to = 1>(s) r = Mul(f, scale) d = Floor(r) k = Cast<to = 7>(d)
        y = Slice(x, origin, k)""",
        scale=np.float32([0.7, 0.7]),
        origin=[0, 0],
    )
    samples = [{"x": make_random_array((10, n))} for n in (0, 1, 10, 30, 90)]
    assert assert_matches_onnx_runtime(model, target, *samples).outputs[0].shape[0] == 7


@pytest.mark.parametrize(("name", "dtype"), [("int64", np.int64), ("float", np.float32)])
def test_range_accepts_arguments_from_data(name, dtype, target):
    model = make_model(
        f"{name} a, {name} b, {name} c",
        "y, z",
        "y = Range(a, b, c) z = Range(first, b, step)",
        first=dtype(0),
        step=dtype(1),
    )
    triples = [(1, 8, 2), (8, -1, -3), (3, 3, 1), (5, 2, 1), (-4.5, 2.25, 1.5)]
    samples = [dict(zip("abc", np.array(triple).astype(dtype), strict=True)) for triple in triples]
    predictor = assert_matches_onnx_runtime(model, target, *samples)
    with pytest.raises(lite.InputError, match="step must not be 0"):
        predictor.run([np.array(x, dtype) for x in (1, 2, 0)])


def test_pad_accepts_padding_from_data(target):
    model = make_model(
        "float[n, 4] x, int64[4] p, int64[4] q, float v",
        "constant, edge, reflected",
        """constant = Pad(x, p, v) edge = Pad<mode = "edge">(x, p)
        reflected = Pad<mode = "reflect">(x, q)""",
    )
    samples = [
        {"x": make_random_array((5, 4)), "p": pads, "q": np.abs(pads), "v": np.float32(2)}
        for pads in ([1, 2, 3, 0], [0, 0, 0, 0], [-1, 2, 1, -2])
    ]
    assert_matches_onnx_runtime(model, target, *samples)


def test_pad_crops_padding_of_other_end(target):
    model = make_model(
        "float[3] x, int64[2] p",
        "y, z",
        "y = Pad(x, p, v) z = Pad(x, q, v)",
        q=[2, -4],
        v=np.float32(7),
    )
    samples = [{"x": make_random_array(3), "p": pads} for pads in ([-4, 2], [3, -5], [-1, -2])]
    assert_matches_onnx_runtime(model, target, *samples)


def test_repeated_node_defines_one_symbol():
    body = "a = NonZero(x) b = NonZero(x) y = Add(a, b)"
    (spec,) = load_onnx(make_model("float[5] x", "y", body), "numpy").outputs
    assert spec.shape[1].symbol.high == 5


def test_sizes_of_tile_split_expand_and_one_hot_come_from_data(target):
    model = make_model(
        "float[3, 1] x, int64[2] k, int64[2] s, int64[1] depth",
        "tiled, head, tail, expanded, hot",
        """tiled = Tile(x, k) head, tail = Split(x, k) expanded = Expand(x, s)
        hot = OneHot(k, depth, values)""",
        values=np.float32([-1, 1]),
    )
    samples = [
        {"x": make_random_array((3, 1)), "k": counts, "s": shape, "depth": [depth]}
        for counts, shape, depth in (([1, 2], [3, 4], 5), ([3, 0], [1, 0], 1))
    ]
    predictor = assert_matches_onnx_runtime(model, target, *samples)
    for invalid in ({"k": [2, 2]}, {"k": [4, -1]}, {"s": [2, 4]}):
        with pytest.raises(lite.InputError):
            predictor.run(samples[0] | invalid)


def test_axes_come_from_data():
    model = make_model(
        "float[n, 3, 4] x, int64[1] a",
        "reduced, inserted, restored, sliced, padded",
        """reduced = ReduceSum<keepdims = 0>(x, a) inserted = Unsqueeze(x, a)
        restored = Squeeze(inserted, a) sliced = Slice(x, one, minus, a) padded = Pad(x, p, , a)""",
        p=[2, -1],
    )
    samples = [{"x": make_random_array((5, 3, 4)), "a": [axis]} for axis in (0, 1, -1)]
    predictor = assert_matches_onnx_runtime(model, "numpy", *samples)
    with pytest.raises(lite.LiteError):
        predictor.run(samples[0] | {"a": [4]})


def test_complex_dimension_is_bound_to_symbol():
    steps = "".join(
        f"""n{i} = Shape(x{i}) h{i} = Sub(two, n{i}) q{i} = Div(h{i}, two)
        s{i} = Slice(x{i}, q{i}, minus) x{i + 1} = Concat<axis = 0>(s{i}, x0)"""
        for i in range(8)
    )
    samples = [{"x0": make_random_array(n)} for n in (1, 2, 9)]
    assert_matches_onnx_runtime(make_model("float[n] x0", "x8", steps), "numpy", *samples)
