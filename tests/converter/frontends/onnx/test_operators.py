"""Operators whose ONNX node tests pass as run-time inputs what the converter needs constant."""

import copy
import re

import numpy as np
import pytest
from onnx import numpy_helper

import lite
from support.harness.onnx_suite import load_node_cases
from support.models.onnx_models import assert_close, load_onnx, make_random_array
from support.models.onnx_text import assert_matches_onnx_runtime, parse_onnx_text

WEIGHTS = {
    **{"zero": [0], "one": [1], "two": [2], "axis": 1, "step": 2, "depth": 5, "ends": [1, -1]},
    **{"pads": [0, 1, 2, 0, 2, -1], "sizes": [1, 5], "three": [3, 3]},
    **{
        "levels": np.float32([-1, 4]),
        "window": make_random_array(4),
        "gain": make_random_array(3),
        "fill": np.float32(7),
    },
    "volume": make_random_array((4, 2, 2, 1, 2)),
    **{"cube": [1, 2, 3, 3, 2], "signal": [2, 18, 1]},
}
GRAPH_BODIES = [
    "y = CumSum<exclusive = 1, reverse = 1>(x, axis)",
    "y, i = TopK<axis = 1, largest = 0>(x, two)",
    "a = ArgMax<axis = 1>(x) y = OneHot<axis = 1>(a, depth, levels)",
    "y = Pad(x, pads, fill)",
    "m = ReduceMax<keepdims = 0>(x) y = Pad(x, pads, m)",
    "a, y = Split<axis = 1>(x, sizes)",
    "y = ReduceLogSumExp<keepdims = 0>(x, ends)",
    "y = ReduceProd(x, one)",
    "a = Abs(x) y = ReduceLogSum(a, zero)",
    "y = CenterCropPad<axes = [0, 1]>(x, three)",
    "s = Reshape(x, signal) y = STFT(s, step, window)",
    "s = Reshape(x, signal) y = DFT<onesided = 1>(s, depth)",
    "c = Reshape(x, cube) y = Conv<pads = [1, 0, 1, 0, 0, 1], strides = [2, 1, 1]>(c, volume)",
    'y = Einsum<equation = "abc,dbc,c->da">(x, x, gain)',
    "y = com.microsoft.FastGelu(x, gain)",
    "y = com.microsoft.BiasGelu(x, gain)",
    "y = com.microsoft.SkipLayerNormalization<epsilon = 0.01>(x, x, gain, gain, gain)",
]


@pytest.mark.parametrize("body", GRAPH_BODIES)
def test_operator_matches_onnx_runtime(body):
    model = parse_onnx_text(f"g (float[2, 6, 3] x) => (float[] y) {{ {body} }}", **WEIGHTS)
    assert_matches_onnx_runtime(model, "numpy", {"x": make_random_array((2, 6, 3))})


def test_filtered_resize_passes_node_suite_with_constant_sizes():
    cases = [c for c in load_node_cases() if re.match("test_resize.*(cubic|antialias)", c.name)]
    # For align_corners the suite divides by the output's length before it is rounded down.
    cases = [c for c in cases if c.name != "test_resize_downsample_scales_cubic_align_corners"]
    assert len(cases) > 10
    for case in cases:
        model, ((x, *constants), expected) = copy.deepcopy(case.model), case.data_sets[0]
        names = [info.name for info in model.graph.input[1:]]
        model.graph.initializer.extend(map(numpy_helper.from_array, constants, names, strict=True))
        assert_close(load_onnx(model, "numpy").run(x), expected)


def test_reduce_restricts_dynamic_axes_to_declared_shape(target):
    line = "{ y = ReduceSum<keepdims = 0>(x, axes) }"
    model = parse_onnx_text(f"g (float[2, 2, 3] x, int64[1] axes) => (float[2, 3] y) {line}")
    x = make_random_array((2, 2, 3))
    predictor = assert_matches_onnx_runtime(
        model, target, *({"x": x, "axes": [axis]} for axis in (0, 1, -3))
    )
    for axis in (2, 3):
        with pytest.raises(lite.OutOfRangeError):
            predictor.run([x, np.array([axis])])


def test_pad_reflects_more_than_once(target):
    text = 'g (float[3, 2] x) => (float[] y) { y = Pad<mode = "reflect">(x, pads) }'
    x = make_random_array((3, 2))
    (y,) = load_onnx(parse_onnx_text(text, pads=[1, 2, 0, 5]), target).run(x)
    np.testing.assert_array_equal(y, np.pad(x, [(1, 0), (2, 5)], "reflect"))


@pytest.mark.parametrize(("step", "start", "stop"), [(2**62, 1, 9), (-(2**63), 3, -9)])
def test_slice_accepts_step_larger_than_axis(step, start, stop):
    text = "g (float[5] x) => (float[] y) { y = Slice(x, start, stop, , step) }"
    model = parse_onnx_text(text, start=[start], stop=[stop], step=[step])
    x = make_random_array(5)
    assert load_onnx(model, "numpy").run(x)[0].tolist() == [x[start]]


def test_conv_3d_rejects_empty_kernel():
    text = "g (float[1, 1, 2, 2, 2] x) => (float[] y) { y = Conv(x, w) }"
    with pytest.raises(lite.MalformedModelError, match="must be non-empty"):
        load_onnx(parse_onnx_text(text, w=make_random_array((1, 1, 0, 1, 1))), "numpy")
