"""`GridSample`, `RoiAlign` and `DeformConv`, compared with ONNX Runtime."""

import itertools

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import lite
from support.models.onnx_models import (
    assert_close,
    load_onnx,
    make_onnx_model,
    make_onnx_node,
    make_random_array,
)
from support.models.onnx_text import assert_matches_onnx_runtime


def make_variants(op_type, inputs, feeds, **options):
    """Return a model with a node of `op_type` for each combination of the attribute `options`."""
    nodes = [
        make_onnx_node(op_type, inputs, f"y{index}", **dict(zip(options, values, strict=True)))
        for index, values in enumerate(itertools.product(*options.values()))
    ]
    return make_onnx_model(nodes, feeds, [node.output[0] for node in nodes], opset=20)


def assert_native(predictor, target):
    assert {node.target for node in predictor.placement} == {target}


@pytest.mark.parametrize(
    ("image_shape", "grid_shape", "modes"),
    [
        ((2, 19, 5, 7), (2, 3, 8, 2), ["nearest", "linear", "cubic"]),
        ((1, 2, 4, 1, 3), (1, 2, 3, 2, 3), ["linear"]),
    ],
)
def test_grid_sample_matches_onnx_runtime(image_shape, grid_shape, modes, target):
    feeds = {"x": make_random_array(image_shape), "grid": make_random_array(grid_shape, 1) * 1.5}
    feeds["grid"][0, 0] = np.round(feeds["grid"][0, 0] * 2) / 2  # Ties of the nearest mode.
    padding_modes = ["zeros", "border", "reflection"]
    model = make_variants(
        "GridSample", "x grid", feeds, mode=modes, padding_mode=padding_modes, align_corners=[0, 1]
    )
    assert_native(assert_matches_onnx_runtime(model, target, feeds), target)


def test_grid_sample_accepts_dynamic_sizes(target):
    shapes = {"x": ("n", 3, "h", "w"), "grid": ("n", "rows", "columns", 2)}
    model = make_variants("GridSample", "x grid", shapes, padding_mode=["zeros", "reflection"])
    samples = [
        {"x": make_random_array((n, 3, h, w)), "grid": make_random_array((n, rows, columns, 2))}
        for n, h, w, rows, columns in [(1, 1, 1, 1, 1), (2, 9, 4, 3, 31), (1, 2, 30, 0, 5)]
    ]
    assert_native(assert_matches_onnx_runtime(model, target, *samples), target)


def test_grid_sample_ignores_nonfinite_pixels_and_points_outside_image(target):
    grid = np.float32([[[[np.nan, 0], [np.inf, 0], [0, -1e30], [3, 3]]]])
    feeds = {"x": np.full((1, 2, 3, 3), np.inf, np.float32), "grid": grid}
    model = make_variants("GridSample", "x grid", feeds, mode=["nearest", "linear", "cubic"])
    for result in load_onnx(model, target).run(feeds):
        np.testing.assert_array_equal(result, np.zeros((1, 2, 1, 4)))


def make_regions(count, batch_size):
    """Return boxes and batch indices. Some boxes are inverted, tiny, or outside the image."""
    random = np.random.default_rng(count)
    starts = random.uniform(-6, 24, (count, 2))
    boxes = np.hstack([starts, starts + random.uniform(-1, 4, (count, 2)) ** 3 / 2])
    return {"boxes": boxes.astype(np.float32), "batch": random.integers(0, batch_size, count)}


def make_roi_align(**options):
    feeds = {"x": (2, 70, 11, 13), "boxes": ("regions", 4), "batch": np.zeros(1, np.int64)}
    sizes = {"output_height": [3], "output_width": [2], "spatial_scale": [0.5]}
    model = make_variants("RoiAlign", "x boxes batch", feeds, **sizes, **options)
    model.graph.input[2].type.tensor_type.shape.dim[0].dim_param = "regions"
    return model


def test_roi_align_matches_onnx_runtime(target):
    model = make_roi_align(
        mode=["avg", "max"],
        sampling_ratio=[0, 2],
        coordinate_transformation_mode=["half_pixel", "output_half_pixel"],
    )
    samples = [{"x": make_random_array((2, 70, 11, 13)), **make_regions(n, 2)} for n in (40, 0, 1)]
    assert_native(assert_matches_onnx_runtime(model, target, *samples), target)


def test_roi_align_rejects_invalid_regions(target):
    predictor = load_onnx(make_roi_align(), target)
    feeds = {"x": make_random_array((2, 70, 11, 13)), **make_regions(1, 2)}
    for index in (-1, 2, 2**40):
        with pytest.raises(lite.LiteError, match="index"):
            predictor.run(feeds | {"batch": np.int64([index])})
    with pytest.raises(lite.LiteError, match="too large"):
        predictor.run(feeds | {"boxes": np.float32([[0, 0, 1e30, 4]])})


@pytest.mark.parametrize(("groups", "offset_groups", "has_mask"), [(1, 1, True), (2, 3, False)])
def test_deform_conv_matches_onnx_reference(groups, offset_groups, has_mask, target):
    shapes = {"x": (2, 6, 5, 6), "offset": (2, offset_groups * 12, 2, 3)}
    shapes |= {"mask": (2, offset_groups * 6, 2, 3)} if has_mask else {}
    feeds = {name: make_random_array(shape) for name, shape in shapes.items()}
    weights = {"w": make_random_array((2, 6 // groups, 3, 2)), "bias": make_random_array(2)}
    node = make_onnx_node(
        "DeformConv", "x w offset bias" + " mask" * has_mask, group=groups,
        offset_group=offset_groups, strides=[2, 1], dilations=[1, 4], pads=[1, 0, 0, 1],
    )  # fmt: skip
    model = make_onnx_model([node], feeds, weights=weights, opset=22)
    predictor = load_onnx(model, target)
    assert_native(predictor, target)
    assert_close(predictor.run(feeds), ReferenceEvaluator(model).run(None, feeds), 1e-5)
