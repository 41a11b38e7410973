"""The approximations of activation functions after integer layers."""

import numpy as np

import lite
from lite.dtypes import FLOAT32, INT8
from lite.format import serialize_model
from lite.ir.quantization import Quantization
from lite.ir.value import Value
from lite.ops.elementwise import CoarseSilu, Multiply, Sigmoid
from lite.ops.linear import Dense
from lite_converter.building.builder import Builder
from lite_converter.quantize.activations import approximate_activations


def test_coarse_silu_is_within_its_bound_and_identical_on_targets():
    large = np.geomspace(40, 1e38, 100)
    x = np.concatenate([np.linspace(-40, 40, 8001), large, -large]).astype(FLOAT32)
    b, source = Builder(), Value("x", FLOAT32, x.shape)
    contents = serialize_model(b.build_graph([source], [("y", b.add_op(CoarseSilu(), source))]))
    actual, native = (lite.load(contents, target).run(x)[0] for target in ("numpy", "cpu"))
    expected = x * (1 + np.tanh(x.astype(float) / 2)) / 2
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=0.002)
    assert native.tobytes() == actual.tobytes()


def test_approximate_activations_replaces_silu_only_after_integer_layers():
    b, quantization = Builder(), Quantization.from_scale(0.1)
    inputs = [Value("integers", INT8, (1, 4), quantization), Value("floats", FLOAT32, (1, 4))]
    weights, outputs = Value.from_array("w", np.eye(4, dtype=INT8), quantization), []
    for x in inputs:
        y = b.add_op(Dense(), x, weights, b.add_zeros((4,), FLOAT32))
        outputs.append((f"{x.name}_silu", b.add_op(Multiply(), b.add_op(Sigmoid(), y), y)))
    graph = approximate_activations(b.build_graph(inputs, outputs))
    names = [node.op.op_name for node in graph.nodes]
    assert names[:5] == ["dense", "coarse_silu", "dense", "sigmoid", "multiply"]
