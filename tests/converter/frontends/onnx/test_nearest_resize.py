"""Tests of the pixels that a nearest-neighbor `Resize` selects."""

import itertools

import numpy as np
import pytest

from support.models.onnx_models import (
    assert_identical,
    load_onnx,
    make_onnx_model,
    make_onnx_node,
    make_random_array,
    run_onnx_runtime,
)

COORDINATES = ["asymmetric", "align_corners", "half_pixel", "pytorch_half_pixel"]
ROUNDINGS = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]


def make_resizes(shape, sizes, scales, coordinates, rounding):
    """Return a model that resizes its input to each of `sizes`, and by each of `scales`."""
    weights = {f"size{x}": np.int64([1, 1, x, x]) for x in sizes}
    weights |= {f"scale{x}": np.float32([1, 1, x, x]) for x in scales}
    nodes = [
        make_onnx_node(
            "Resize",
            f"x _ _ {name}" if name.startswith("size") else f"x _ {name}",
            f"y{name}",
            coordinate_transformation_mode=coordinates,
            nearest_mode=rounding,
        )
        for name in weights
    ]
    return make_onnx_model(nodes, {"x": shape}, [f"y{name}" for name in weights], weights, 19)


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("coordinates", [*COORDINATES, "half_pixel_symmetric"])
@pytest.mark.parametrize("shape", [(1, 1, 14, 26), (1, 1, 30, 62)])
def test_static_sizes_match_onnx_runtime(shape, coordinates, rounding):
    feeds = {"x": make_random_array(shape)}
    model = make_resizes(shape, range(1, 80), [0.3, 0.6, 1.1, 1.2, 7 / 3], coordinates, rounding)
    assert_identical(load_onnx(model, "numpy").run(feeds), run_onnx_runtime(model, feeds))


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize(
    ("coordinates", "target"),
    [*itertools.product(COORDINATES, ["numpy", "cpu"]), ("half_pixel_symmetric", "numpy")],
)
def test_dynamic_sizes_match_onnx_runtime(coordinates, rounding, target):
    model = make_resizes((1, 1, "height", "width"), [19, 46], [0.6, 1.2, 3], coordinates, rounding)
    predictor = load_onnx(model, target)
    for size in range(10, 64):
        feeds = {"x": make_random_array((1, 1, size, size + 1))}
        assert_identical(predictor.run(feeds), run_onnx_runtime(model, feeds))


@pytest.mark.parametrize("shape", [(1, 1, 8, 10), (1, 1, "height", "width")])
def test_exact_scales_use_resize_nodes(shape):
    model = make_resizes(shape, [], [0.5, 2, 3], "asymmetric", "floor")
    names = [node.op.op_name for node in load_onnx(model, "numpy").executable.graph.nodes]
    assert (names.count("resize"), names.count("gather")) == (3, 0)
