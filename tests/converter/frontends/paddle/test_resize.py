"""Resizes whose result in Paddle differs from that of exact positions."""

import numpy as np
import pytest

import lite
from lite_converter import convert
from support.models.onnx_models import assert_close, make_random_array
from support.models.paddle_files import make_op, save_model


def load_resize(directory, target, method, shape, **attributes):
    layer = make_op(
        f"{method}_interp_v2", "X=x", interp_method=method, align_corners=False, **attributes
    )
    convert(save_model(directory, [layer], {"x": shape}), directory / "m.lite")
    return lite.load(directory / "m.lite", target)


@pytest.mark.parametrize("shape", [(1, 1, 14, 26), (1, 1, -1, -1)])
def test_nearest_resize_follows_float32_positions(shape, target, tmp_path):
    x = make_random_array((1, 1, 14, 26))
    rows, columns = (
        (np.arange(size, dtype=np.float32) * (np.float32(dim) / np.float32(size))).astype(int)
        for dim, size in ((14, 46), (26, 22))
    )
    assert (rows[23], columns[11]) == (6, 12)  # The exact positions are 7 and 13.
    predictor = load_resize(tmp_path, target, "nearest", shape, out_h=46, out_w=22)
    assert_close(predictor.run(x), [x[:, :, rows][..., columns]], 0)


@pytest.mark.parametrize("scale", [0.5, 2.0, 3.0])
def test_nearest_resize_by_exact_scale_uses_resize_operator(scale, tmp_path):
    predictor = load_resize(tmp_path, "numpy", "nearest", (1, 2, -1, -1), scale=[scale, scale])
    operator_names = {node.op.op_name for node in predictor.executable.graph.nodes}
    assert "resize" in operator_names
    assert "gather" not in operator_names


@pytest.mark.parametrize("method", ["nearest", "bilinear"])
def test_resize_copies_input_only_if_both_sizes_are_unchanged(method, target, tmp_path):
    predictor = load_resize(tmp_path, target, method, (1, 1, -1, -1), scale=[1.2, 1.2])
    x = make_random_array((1, 1, 4, 4))
    assert_close(predictor.run(x), [x], 0)
    ramp = np.broadcast_to(np.arange(4, dtype=np.float32), (1, 1, 5, 4))
    positions = np.arange(4, dtype=np.float32) / 1.2
    expected = np.floor(positions) if method == "nearest" else positions
    assert_close(predictor.run(ramp), [np.broadcast_to(expected, (1, 1, 6, 4))])
