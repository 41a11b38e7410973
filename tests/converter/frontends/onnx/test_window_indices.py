"""MaxPool's indices, MaxUnpool and Col2Im against ONNX Runtime."""

import numpy as np
import pytest

from support.models.onnx_models import make_random_array
from support.models.onnx_text import assert_matches_onnx_runtime, parse_onnx_text

POOLS = [
    ("2, 3, h, w", "kernel_shape = [3, 2], strides = [2, 1], pads = [1, 1, 2, 0], ceil_mode = 1"),
    ("2, 3, 9, 7", "kernel_shape = [3, 3], dilations = [2, 3], pads = [1, 2, 2, 1]"),
    ("2, 3, h, 7", 'kernel_shape = [2, 4], strides = [2, 3], auto_pad = "SAME_LOWER"'),
    ("2, 3, 9, 7", "kernel_shape = [2, 2], strides = [2, 2], storage_order = 1"),
    ("2, 3, h", "kernel_shape = [4], strides = [3], pads = [3, 1]"),
    ("2, 3, 9, 7, 4", "kernel_shape = [2, 3, 2], pads = [1, 0, 1, 0, 2, 1], storage_order = 1"),
]


@pytest.mark.parametrize(("shape", "attributes"), POOLS)
def test_max_pool_indices_select_first_maximum(shape, attributes):
    model = parse_onnx_text(f"g (float[{shape}] x) => (y, i) {{ y, i = MaxPool<{attributes}>(x) }}")
    x = np.round(make_random_array((2, 3, 9, 7, 4)[: shape.count(",") + 1])) - 5
    assert_matches_onnx_runtime(model, "numpy", {"x": x}, range_tolerance=0)


def test_max_unpool_restores_odd_input_shape():
    model = parse_onnx_text(
        """g (float[1, 3, h, w] x) => (y) {
            pooled, indices = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)
            shape = Shape(x)
            y = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(pooled, indices, shape)
        }"""
    )
    samples = [{"x": make_random_array((1, 3, *size))} for size in [(4, 6), (7, 21)]]
    assert_matches_onnx_runtime(model, "cpu", *samples)


def test_col2im_adds_overlapping_blocks():
    model = parse_onnx_text(
        """g (float[2, 12, 60] x, int64[2] size, int64[2] block) => (y, z) {
            y = Col2Im<strides = [2, 1], dilations = [1, 2], pads = [1, 0, 2, 3]>(x, size, block)
            z = Col2Im(x, fixed_size, fixed_block)
        }""",
        fixed_size=[4, 22],
        fixed_block=[2, 3],
    )
    x = make_random_array((2, 12, 60))
    samples = [
        {"x": x, "size": [9, 11], "block": [2, 3]},
        {"x": x, "size": [7, 12], "block": [4, 1]},
    ]
    assert_matches_onnx_runtime(model, "cpu", *samples)
