"""`Resize` with run-time sizes, scales and regions, compared with ONNX Runtime."""

import numpy as np
import pytest

import lite
from support.models.onnx_models import load_onnx, make_random_array
from support.models.onnx_text import assert_matches_onnx_runtime, parse_onnx_text

MODES = """
g (float[1, 2, h, w] x, {} argument) => (nearest, linear, cubic, antialiased) {{
    {}
    nearest = Resize<coordinate_transformation_mode = "half_pixel_symmetric">({inputs})
    linear = Resize<mode = "linear">({inputs})
    cubic = Resize<mode = "cubic", exclude_outside = 1,
        coordinate_transformation_mode = "align_corners">({inputs})
    antialiased = Resize<mode = "linear", antialias = 1>({inputs})
}}"""

SCALES = MODES.format(
    "float[2]",
    "ones = Constant<value_floats = [1.0, 1.0]>() scales = Concat<axis = 0>(ones, argument)",
    inputs='x, "", scales',
)
SIZES = MODES.format(
    "int64[2]",
    "leading = Shape<end = 2>(x) sizes = Concat<axis = 0>(leading, argument)",
    inputs='x, "", "", sizes',
)


def make_sample(height, width, argument):
    return {"x": make_random_array((1, 2, height, width)), "argument": argument}


def test_resize_accepts_scales_from_data(target):
    cases = [(9, 27, [0.6, 7 / 3]), (20, 3, [0.05, 1]), (1, 14, [100, 0.5])]
    samples = [make_sample(height, width, np.float32(x)) for height, width, x in cases]
    predictor = assert_matches_onnx_runtime(parse_onnx_text(SCALES, 19), target, *samples)
    assert {spec.shape[:2] for spec in predictor.outputs} == {(1, 2)}
    for scale in (0, 0.01, -1, np.nan, np.inf):
        with pytest.raises(lite.LiteError, match="scale"):
            predictor.run(make_sample(4, 4, np.float32([scale, 1])))


def test_resize_accepts_sizes_from_data():
    cases = [(9, 27, [14, 5]), (20, 3, [1, 3]), (1, 14, [6, 40])]
    samples = [make_sample(height, width, np.int64(x)) for height, width, x in cases]
    assert_matches_onnx_runtime(parse_onnx_text(SIZES, 19), "numpy", *samples)


def test_resize_rounds_dynamic_size_in_float32():
    text = 'g (float[1, 2, h, w] x) => (y) { y = Resize(x, "", scales) }'
    model = parse_onnx_text(text, scales=np.float32([1, 1, 7 / 3, 0.7]))
    samples = [{"x": make_random_array((1, 2, size, size))} for size in (3, 10, 27, 30)]
    assert_matches_onnx_runtime(model, "numpy", *samples)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize_crops_region_from_data(mode):
    text = f"""g (float[1, 2, h, w] x, float[4] argument) => (y) {{
        y = Resize<mode = "{mode}", coordinate_transformation_mode = "tf_crop_and_resize",
            axes = [2, 3], extrapolation_value = 7.0>(x, argument, "", sizes)
    }}"""
    regions = [[0.2, 0.1, 0.9, 0.7], [-0.3, 0.5, 0.6, 1.4], [0.9, 0.9, 0.1, 0.2]]
    samples = [make_sample(9, 12, np.float32(region)) for region in regions]
    assert_matches_onnx_runtime(parse_onnx_text(text, sizes=np.int64([5, 17])), "numpy", *samples)


@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_ceil"])
def test_tf_half_pixel_mode_keeps_unchanged_axis(rounding):
    text = f"""g (float[1, 2, h, 6] x) => (y) {{
        y = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn",
            nearest_mode = "{rounding}">(x, empty, empty, sizes)
    }}"""
    model = parse_onnx_text(text, 11, empty=np.float32([]), sizes=np.int64([1, 2, 5, 6]))
    samples = [{"x": make_random_array((1, 2, height, 6))} for height in (4, 5, 11)]
    assert_matches_onnx_runtime(model, "numpy", *samples)


def test_resize_kernel_copies_integers_with_dynamic_channels():
    text = """g (int32[1, c, 3, w] x) => (y) {
        y = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, "", s)
    }"""
    x = np.arange(70 * 3 * 5, dtype=np.int32).reshape(1, 70, 3, 5) * 2**20 + 1
    predictor = load_onnx(parse_onnx_text(text, s=np.float32([1, 1, 2, 3])))
    assert {node.target for node in predictor.placement} == {"cpu"}
    np.testing.assert_array_equal(predictor.run(x)[0], x.repeat(2, 2).repeat(3, 3))
