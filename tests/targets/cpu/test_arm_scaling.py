"""Rectified int8 layers on out-of-order AArch64 are exact without a conversion to float32."""

import numpy as np
import pytest

from benchmarks import loops
from lite.dtypes import FLOAT32, INT8
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.quantization import Quantization
from lite.ir.value import Value
from lite.ops.linear import Conv
from lite_targets.cpu.compiler.generate import generate_module
from lite_targets.cpu.cpus import CPUS
from lite_targets.cpu.cross import compile_for_cpus
from support.cases.kernels import Case
from support.harness.arm import EmulatedBoard

CHANNEL_COUNT = 24


def make_scaling_case(bias_magnitude, zero_point, low, groups=1):
    """Return a layer whose channels have exact ties, near ties and sums of either sign."""
    rng, unit = np.random.default_rng(0), Quantization.from_scale(1.0)
    x = Value("x", INT8, (1, 9, 9, CHANNEL_COUNT), unit)
    y = Value("y", INT8, (1, 7, 7, CHANNEL_COUNT), Quantization.from_scale(1.0, zero_point))
    tie_scales = np.resize([0.5, 0.1, 1 / 6, 0.3], CHANNEL_COUNT // 2)
    scales = np.r_[tie_scales, rng.uniform(20, 200, len(tie_scales)) / bias_magnitude]
    scales = scales.astype(FLOAT32)
    integers = rng.integers(-1, 2, (CHANNEL_COUNT, 3, 3, CHANNEL_COUNT // groups), INT8)
    weights = Value.from_array("w", integers, Quantization(scales, np.zeros(len(scales), INT8), 0))
    sums = np.r_[np.zeros(len(tie_scales)), np.resize([1, 1, -1], len(tie_scales))] * bias_magnitude
    bias = Value.from_array("b", (sums * scales).astype(FLOAT32))
    node = Node("conv", Conv(groups=groups, low=low), [x, weights, bias], [y])
    return Case(Graph([x], [y], [node]), [rng.integers(-128, 128, x.shape, INT8)], True)


# The arguments of `make_scaling_case`, and whether the layer needs a conversion.
LAYERS = [
    ((1000, -128, -np.inf), False),
    ((2**23 - 30_000, -128, -np.inf), False),
    ((1000, 5, 0.0), False),
    ((1000, 5, 0.0, CHANNEL_COUNT), False),
    ((2**23 + 30_000, -128, -np.inf), True),
    ((1000, -127, -np.inf), True),
]


@pytest.mark.parametrize(("arguments", "expects_conversion"), LAYERS)
def test_only_rectified_bounded_sums_skip_conversion(arguments, expects_conversion):
    module = generate_module(make_scaling_case(*arguments).graph, CPUS["cortex-a76"])
    assert ("sitofp" in str(module.module_builder.module)) == expects_conversion


@pytest.mark.parametrize(("core", "cpu"), [("cortex-a76", "cortex-a76"), ("max", "cortex-a710")])
def test_arm_scaling_matches_numpy(core, cpu, tmp_path):
    board = EmulatedBoard(tmp_path, core)
    for index, (arguments, _) in enumerate(LAYERS):
        case = make_scaling_case(*arguments)
        contents = compile_for_cpus(case.graph, [cpu])
        board.add_case(f"{index}.litex", contents, case.inputs, case.compute_expected(), True)
    board.run_and_compare()


def test_matrix_multiplication_loop_has_no_spills():
    loop = loops.find_hottest_loop(loops.make_pointwise_layer(True), CPUS["cortex-a710"])
    assert sum("smmla" in line for line in loop) > 0.65 * len(loop)
    assert not any("[sp" in line for line in loop)
