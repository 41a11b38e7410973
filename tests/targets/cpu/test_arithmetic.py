"""Overflow, rounding and nonfinite values, on the NumPy and CPU targets."""

import hashlib
import os

import numpy as np
import pytest

from lite import Executable, Predictor
from lite.ir.quantization import Quantization
from lite.ops.reduction import Reduce, Softmax
from lite_targets.cpu import CpuTarget
from lite_targets.cpu.compiler.isa import select_isa
from lite_targets.cpu.cpus import CPUS
from support.cases.arithmetic import CONVS, NATIVE_CASES, make_graph
from support.cases.kernels import FAMILIES, make_case
from support.harness.cpus import list_native_cpus
from support.harness.guard_pages import run_guarded
from support.harness.stages import list_stages
from support.models.onnx_models import assert_close, assert_identical

SEED_COUNT = int(os.environ.get("EDGELITE_SEEDS", "2"))


def run_numpy(graph, array):
    """Return the outputs of `graph` for the input `array` on the NumPy target."""
    return Predictor(Executable.from_graph(graph)).run([array])


@pytest.mark.parametrize("name", NATIVE_CASES)
def test_numpy_and_cpu_match_reference(name):
    case = NATIVE_CASES[name]()
    expected = run_numpy(case.graph, case.array)
    case.check_result(expected[0])
    for cpu in list_native_cpus():
        print(cpu)
        executable = CpuTarget(cpu).compile(case.graph)
        assert {node.target for node in executable.placement} == {"cpu"}
        results = run_guarded(Predictor(executable, 2), [case.array])
        case.check_result(results[0])
        if case.is_exact:
            assert_identical(results, expected)


def test_conv_cases_cover_both_winograd_transforms():
    isa = select_isa(CPUS["x86-64-v3"])
    stages = [list_stages(make_conv_case().graph, isa)[-1] for make_conv_case in CONVS.values()]
    assert {(stage.name, stage.tile_rows) for stage in stages} == {("winograd", 2), ("winograd", 4)}


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32])
def test_integer_mean_does_not_wrap(dtype):
    array = np.full((2, 300), np.iinfo(dtype).max - 1, dtype)
    assert_identical(run_numpy(make_graph(Reduce("mean", (1,)), array), array), [array[:, :1]])


@pytest.mark.parametrize(
    ("length", "digest"),
    [(511, "a9b70ed08bbb464e"), (1001, "f0f44255c7b802be"), (2048, "c4934c66ef271f41")],
)
def test_softmax_keeps_format_1_results_for_short_rows(length, digest):
    quantized_values = (np.arange(length) ** 2 % 251).astype(np.uint8)[None]
    graph = make_graph(
        Softmax(), quantized_values, Quantization.from_scale(0.07), dynamic_axes=(1,)
    )
    for executable in (Executable.from_graph(graph), CpuTarget().compile(graph)):
        (result,) = Predictor(executable).run([quantized_values])
        assert hashlib.sha256(result).hexdigest()[:16] == digest


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("family", sorted(FAMILIES.keys() - {"crf_decode", "suppression"}))
def test_kernel_propagates_nonfinite_input_like_numpy(family, value):
    for seed in range(0, 3 * SEED_COUNT, 3):  # These cases are float32.
        print("seed", seed)
        case = make_case(family, seed)
        for array in case.inputs:
            if array.dtype.kind == "f":
                array.flat[np.random.default_rng(seed).integers(array.size)] = value
        results = Predictor(CpuTarget().compile(case.graph)).run(case.inputs)
        assert_close(results, case.compute_expected())
