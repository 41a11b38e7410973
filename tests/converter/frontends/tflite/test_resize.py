"""Tests of the pixels that a nearest-neighbor resize selects."""

import numpy as np
import pytest

from support.models.onnx_models import assert_identical
from support.models.tflite_builder import FLOAT, TensorType, TfliteBuilder

INT8 = TensorType(np.int8, 0.02, 3)
OPTIONS = [{"alignCorners": False}, {"alignCorners": True}, {"halfPixelCenters": True}]


def build_resizes(input_sizes, output_sizes, options, like=FLOAT):
    """Return a model that resizes one input to each height and width in `output_sizes`."""
    builder = TfliteBuilder()
    x = builder.add_random_input(1, *input_sizes, 2, like=like)
    return builder.set_outputs(
        [
            builder.add_op("RESIZE_NEAREST_NEIGHBOR", x, sizes, out=like, **options)
            for sizes in output_sizes
        ]
    )


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("input_sizes", [(14, 26), (2, 62), (1, 30)])
def test_static_sizes_match_litert(input_sizes, options):
    builder = build_resizes(input_sizes, [[size, size] for size in range(1, 100)], options)
    arrays = builder.input_arrays
    assert_identical(builder.load_predictor().run(arrays), builder.make_reference().run(arrays))


@pytest.mark.parametrize("options", OPTIONS)
def test_dynamic_sizes_match_litert(options, target):
    builder = build_resizes((14, 26), [[46, 22], [23, 83], [47, 1]], options)
    predictor = builder.load_predictor(target, {"t0": (1, "?", "?", 2)})
    for size in range(1, 64):
        arrays = [builder.make_random_array(1, size, size, 2)]
        assert_identical(predictor.run(arrays), builder.make_reference().run(arrays))


@pytest.mark.parametrize("options", OPTIONS)
def test_exact_positions_use_one_resize_node(options):
    graph = build_resizes((13, 20), [[26, 60]], options).load_predictor().executable.graph
    assert [node.op.op_name for node in graph.nodes] == ["resize"]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("sizes", [[46, 26], [23, 22], [28, 39], [47, 83], [14, 1000]])
def test_int8_resize_matches_reference_kernel(sizes, options, target):
    builder = build_resizes((14, 26), [sizes], options, INT8)
    expected = builder.make_reference().run(builder.input_arrays)
    assert_identical(builder.load_predictor(target).run(builder.input_arrays), expected)
