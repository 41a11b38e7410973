"""The shape arithmetic that exporters emit, which must fold over dynamic dimensions."""

import numpy as np
import pytest

import lite
from support.models.onnx_models import load_onnx, make_random_array
from support.models.onnx_text import assert_matches_onnx_runtime, parse_onnx_text

INTEGER_CONSTANTS = {
    "zero": [0],
    "one": [1],
    "two": [2],
    "three": [3],
    "minus": [-1],
    "int_max": [2**63 - 1],
}
FLOAT_CONSTANTS = {
    "half": np.float32([0.5]),
    "divisor": np.float32([3]),
    "inexact": np.float32([0.7]),
}
CAST_TO_FLOAT, CAST_TO_INTEGER = "f = Cast<to = 1>(n)", "k = Cast<to = 7>(r)"


def make_model(body):
    text = f"g (float[n] x) => (float[] y) {{ n = Shape(x) {body} }}"
    return parse_onnx_text(text, **INTEGER_CONSTANTS, **FLOAT_CONSTANTS)


@pytest.mark.parametrize(
    "size",
    [
        "k = Sub(n, three)",
        "d = Sub(three, n) k = Div(d, two)",
        "k = Mod(n, three)",
        "d = Neg(n) k = Mod<fmod = 1>(d, three)",
        "k = Min(n, three)",
        "c = Greater(n, three) k = Where(c, two, minus)",
        "c = Equal(n, three) d = Not(c) k = Cast<to = 7>(d)",
        "s = Concat<axis = 0>(n, two) p = ReduceProd(s) k = Div(p, three)",
        f"{CAST_TO_FLOAT} r = Mul(f, half) {CAST_TO_INTEGER}",
        f"{CAST_TO_FLOAT} r = Mul(f, inexact) {CAST_TO_INTEGER}",
        f"{CAST_TO_FLOAT} q = Div(f, divisor) r = Ceil(q) {CAST_TO_INTEGER}",
        f"{CAST_TO_FLOAT} q = Sub(half, f) r = Floor(q) {CAST_TO_INTEGER}",
    ],
)
def test_slice_accepts_computed_dynamic_bound(size):
    samples = [{"x": make_random_array(n)} for n in range(1, 9)]
    for limits in ("zero, k", "k, int_max"):
        assert_matches_onnx_runtime(make_model(f"{size} y = Slice(x, {limits})"), "numpy", *samples)


@pytest.mark.parametrize(
    "body",
    [
        f"{CAST_TO_FLOAT} r = Sqrt(f) y = Div(x, r)",
        f"{CAST_TO_FLOAT} q = Div(f, divisor) y = Mul(x, q)",
        "s = Concat<axis = 0>(two, n) e = Equal(s, minus) w = Where(e, one, s) y = Expand(x, w)",
        "s = Concat<axis = 0>(n, n) o = ConstantOfShape(s) p = Add(o, x) y = Trilu(p, one)",
        "a = Squeeze(n) b = Squeeze(zero) c = Squeeze(minus) r = Range(a, b, c) y = Cast<to=1>(r)",
        "y = Tile(x, n)",
        "y, i = TopK(x, n)",
    ],
)
def test_operator_accepts_dynamic_dim_as_operand(body, target):
    assert_matches_onnx_runtime(
        make_model(body), target, {"x": make_random_array(5)}, {"x": make_random_array(2)}
    )


def test_import_makes_dim_static_if_weights_determine_it():
    model = parse_onnx_text(
        "g (float[n, c, t] x) => (float[] y) { y = Conv(x, w) }", w=make_random_array((2, 5, 3))
    )
    predictor = assert_matches_onnx_runtime(model, "cpu", {"x": make_random_array((2, 5, 9))})
    assert str(predictor.inputs[0]) == "float32[n,5,t]"
    assert {node.target for node in predictor.placement} == {"cpu"}


def test_conv_compiles_with_large_stride_and_dynamic_length():
    text = "g (float[1, 1, t] x) => (float[] y) { y = Conv<strides = [400]>(x, w) }"
    assert_matches_onnx_runtime(
        parse_onnx_text(text, w=make_random_array((2, 1, 800))),
        "cpu",
        {"x": make_random_array((1, 1, 4000))},
    )


@pytest.mark.parametrize("line", ["r = ConstantOfShape(n)", "r = Range(a, n, b)"])
def test_import_rejects_oversized_constant_before_allocation(line):
    text = f"g (float[1] x) => (float[] y) {{ {line} c = Cast<to = 1>(r) y = Add(c, x) }}"
    with pytest.raises(lite.LiteError, match="elements"):
        load_onnx(parse_onnx_text(text, n=[2**40], a=0, b=1), "numpy")
