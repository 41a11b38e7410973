"""The accuracy of the cheaper formulas that the epilogue of a float layer may use."""

import numpy as np
import pytest

from lite import Predictor
from lite.dtypes import FLOAT32
from lite.ir.math import FLOAT64_MATH
from lite.ir.value import Value
from lite.ops.elementwise import Erf, Tanh
from lite.ops.linear import Conv
from lite_converter.building.builder import Builder
from lite_targets.cpu import CpuTarget


@pytest.mark.parametrize("cpu", ["host", "portable"])
@pytest.mark.parametrize("op", [Erf(), Tanh()])
def test_fused_activation_has_small_relative_error_and_saturates(op, cpu):
    magnitudes = np.r_[np.linspace(0, 12, 4000), np.geomspace(1e-30, 3e38, 998), np.inf, np.nan]
    data = np.r_[magnitudes, -magnitudes].astype(FLOAT32).reshape(1, 1, -1, 1)
    builder, x = Builder(), Value("x", FLOAT32, data.shape)
    weights, bias = np.ones((24, 1, 1, 1), FLOAT32), np.zeros(24, FLOAT32)
    copies = builder.add_op(Conv(), x, *map(builder.add_constant, (weights, bias)))
    graph = builder.build_graph([x], [("y", builder.add_op(op, copies))])
    (actual,) = Predictor(CpuTarget(cpu).compile(graph)).run([data])
    data = np.broadcast_to(data, actual.shape)
    expected = op.evaluate_expression(FLOAT64_MATH, data.astype(np.float64))
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=0)
    np.testing.assert_array_equal(actual[abs(data) > 9], np.sign(data[abs(data) > 9]))
