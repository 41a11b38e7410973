"""The optimization passes, on graphs imported from ONNX."""

import numpy as np
import pytest

from support.models.onnx_models import (
    assert_close,
    load_onnx,
    make_onnx_model,
    make_onnx_node,
    make_random_array,
    run_onnx_runtime,
)

WEIGHTS = {
    "w": make_random_array((4, 4, 3, 3)),
    **{name: make_random_array(4, seed) for seed, name in enumerate(("gain", "shift", "mean"))},
    "variance": np.abs(make_random_array(4)) + 1,
    "pads": np.int64([0, 0, 1, 2, 0, 0, 1, 0]),
    "two": np.float32(2),
}
CONV = make_onnx_node("Conv", "x w", "c", pads=[1] * 4)


@pytest.mark.parametrize(
    ("nodes", "outputs", "expected_ops"),
    [
        (
            [
                CONV,
                make_onnx_node("BatchNormalization", "c gain shift mean variance", "n"),
                make_onnx_node("Relu", "n"),
            ],
            "y",
            "conv",
        ),
        (
            [CONV, make_onnx_node("Pad", "c pads", "p"), make_onnx_node("Conv", "p w")],
            "y",
            "conv conv",
        ),
        ([CONV, make_onnx_node("Add", "two two", "k"), make_onnx_node("Div", "c k")], "y", "conv"),
        (
            [CONV, make_onnx_node("Relu", "c", "r"), make_onnx_node("Mul", "r two")],
            "y",
            "conv multiply",
        ),
        ([CONV, make_onnx_node("Sub", "two c")], "y", "conv subtract"),
        ([CONV, make_onnx_node("Relu", "c")], "y c", "conv clip"),
        (
            [CONV, make_onnx_node("Concat", "c c", "j", axis=2), make_onnx_node("Conv", "j w")],
            "y",
            "conv concat conv",
        ),
    ],
)
def test_optimize_graph_folds_only_eligible_nodes(nodes, outputs, expected_ops):
    x = make_random_array((1, 4, 5, 6))
    model = make_onnx_model(nodes, {"x": x}, outputs.split(), WEIGHTS)
    predictor = load_onnx(model, "numpy")
    ops = [node.op for node in predictor.placement]
    assert [op for op in ops if op != "transpose"] == expected_ops.split()
    assert ops.count("transpose") == 1 + len(predictor.outputs)
    assert_close(predictor.run(x), run_onnx_runtime(model, {"x": x}))


def test_sink_reshapes_cancels_reshapes_between_1d_convolutions():
    x, weights = (
        make_random_array((1, 4, 9)),
        {"w": make_random_array((4, 4, 3)), "gain": make_random_array((4, 1))},
    )
    nodes = [
        make_onnx_node("Conv", "x w", "a", pads=[1, 1]),
        make_onnx_node("Mul", "a gain", "b"),
        make_onnx_node("Relu", "b", "c"),
        make_onnx_node("Conv", "c w", "d", pads=[1, 1]),
        make_onnx_node("Add", "d c", "e"),
        make_onnx_node("Conv", "e w"),
    ]
    model = make_onnx_model(nodes, {"x": x}, ["y"], weights)
    predictor = load_onnx(model, "numpy")
    assert [node.op for node in predictor.placement][2:-2] == ["conv", "conv", "add", "conv"]
    assert_close(predictor.run(x), run_onnx_runtime(model, {"x": x}))


def test_sink_transposes_keeps_residual_stream_in_layout_of_its_layers():
    x, weights = make_random_array((1, 4, 9)), {"w": make_random_array((4, 4))}
    nodes = [
        make_onnx_node("Transpose", "x", "t", perm=[0, 2, 1]),
        make_onnx_node("MatMul", "t w", "a"),
        make_onnx_node("Add", "a t", "b"),
        make_onnx_node("MatMul", "b w"),
    ]
    model = make_onnx_model(nodes, {"x": x}, ["y"], weights)
    predictor = load_onnx(model, "numpy")
    assert [node.op for node in predictor.placement] == ["transpose", "dense", "add", "dense"]
    assert_close(predictor.run(x), run_onnx_runtime(model, {"x": x}))


def test_sink_transposes_cancels_transposes_between_tokens_and_images():
    x = make_random_array((2, 12, 4))
    weights = {
        "w": make_random_array((4, 4, 3, 3)),
        "image_shape": np.array([2, 4, 3, 4]),
        "token_shape": np.array([2, 4, 12]),
    }
    nodes = [
        make_onnx_node("Transpose", "x", "a", perm=[0, 2, 1]),
        make_onnx_node("Reshape", "a image_shape", "b"),
        make_onnx_node("Conv", "b w", "c", pads=[1, 1, 1, 1]),
        make_onnx_node("Reshape", "c token_shape", "d"),
        make_onnx_node("Tanh", "d", "e"),
        make_onnx_node("Transpose", "e", perm=[0, 2, 1]),
    ]
    model = make_onnx_model(nodes, {"x": x}, ["y"], weights)
    predictor = load_onnx(model, "numpy")
    assert [node.op for node in predictor.placement][:4] == ["reshape", "conv", "tanh", "reshape"]
    assert_close(predictor.run(x), run_onnx_runtime(model, {"x": x}))
