"""Building small ONNX models for tests, running them, and comparing results."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import lite
from lite.format import serialize_model
from lite_converter.frontends.common.io_overrides import IoOverrides
from lite_converter.frontends.onnx import import_proto
from lite_converter.passes import optimize_graph

ROOT = Path(__file__).parents[3]
SHAPES_ONNX = ROOT / "examples" / "shapes" / "shapes.onnx"


def make_onnx_model(nodes, inputs, outputs=("y",), weights=None, opset=17):
    """Return a model of `nodes`. `inputs` maps names to arrays, or to shapes of float32."""
    infos = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        if isinstance(x, np.ndarray)
        else helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, x)
        for name, x in inputs.items()
    ]
    constants = [
        numpy_helper.from_array(np.asarray(x), name) for name, x in (weights or {}).items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph(nodes, "test", infos, results, constants)
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", opset)])


def make_onnx_node(op, inputs, outputs="y", **attributes):
    """Return a node of `op`. Spaces separate the names, and `_` is an absent input."""
    names = [name.strip("_") for name in inputs.split()]
    return helper.make_node(op, names, outputs.split(), **attributes)


def convert_to_bytes(model, **shapes):
    """Return the optimized `.lite` file of `model`, with the input `shapes` overridden."""
    return bytes(serialize_model(optimize_graph(import_proto(model, IoOverrides(shapes)))))


def load_onnx(model, target="cpu", **options):
    """Convert `model` and return its predictor on `target`."""
    return lite.load(convert_to_bytes(model), target, **options)


def make_small_cnn(shape=(1, 3, 8, 8), channels=8):
    """Return a model of a convolution, a ReLU and a depthwise convolution."""
    rng = np.random.default_rng(0)
    weights = {
        "w": rng.standard_normal((channels, 3, 3, 3), np.float32),
        "d": rng.standard_normal((channels, 1, 3, 3), np.float32),
    }
    nodes = [
        make_onnx_node("Conv", "x w", "c", pads=[1] * 4),
        make_onnx_node("Relu", "c", "r"),
        make_onnx_node("Conv", "r d", pads=[1] * 4, group=channels),
    ]
    return make_onnx_model(nodes, {"x": shape}, weights=weights)


def make_random_array(shape, seed=0):
    """Return standard normal float32 values of `shape`, determined by `seed`."""
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_close(results, expected, range_tolerance=1e-4):
    """Assert that `results` match `expected` within `range_tolerance` times each one's range."""
    assert [(x.dtype, x.shape) for x in results] == [(x.dtype, x.shape) for x in expected]
    for result, reference in zip(results, expected, strict=True):
        finite = reference[np.isfinite(reference)].astype(float)
        value_range = (np.ptp(finite) or np.abs(finite).max()) if finite.size else 0
        np.testing.assert_allclose(
            result.astype(float), reference, rtol=1e-6, atol=range_tolerance * value_range
        )


def assert_identical(results, expected):
    """Assert that `results` have the types, shapes and bytes of `expected`."""
    for result, reference in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, reference, strict=True)
        assert result.tobytes() == reference.tobytes()


def run_onnx_runtime(model, feeds):
    """Run `model` on `feeds` in ONNX Runtime, with graph optimizations disabled."""
    import onnxruntime  # Not installed in every test environment.

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
