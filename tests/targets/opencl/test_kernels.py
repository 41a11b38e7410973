"""Generated OpenCL kernels against their NumPy references."""

import os
import subprocess
import sys

import numpy as np
import pytest

from lite import Executable, Predictor, UnsupportedError
from lite.dtypes import FLOAT32, INT8
from lite.ir.graph import Graph
from lite.ir.operator import make_node
from lite.ir.quantization import Quantization
from lite.ir.value import Value
from lite.ops.elementwise import Divide, Sqrt
from lite_targets.opencl import OpenClTarget
from support.cases.arithmetic import CONVS, RESIZES, SOFTMAXES, SUMS, SUMS_16_BIT
from support.harness.opencl import FAMILIES, MALI, check_case, override_properties
from support.harness.requirements import require_long_suite, require_program
from support.models.onnx_models import ROOT, assert_identical

SEED_COUNT = int(os.environ.get("EDGELITE_SEEDS", "2"))
REFERENCE_CASES = SUMS | SUMS_16_BIT | SOFTMAXES | CONVS | RESIZES


@pytest.mark.parametrize("family", FAMILIES)
def test_kernel_matches_reference(family):
    for seed in range(SEED_COUNT):
        check_case(family, seed, "buffers")


@pytest.mark.parametrize("family", FAMILIES)
def test_kernel_matches_reference_on_gpu_with_images(family):
    with override_properties(**MALI, has_unified_memory=False):
        for seed in range(SEED_COUNT, 2 * SEED_COUNT):
            check_case(family, seed, "auto")


@pytest.mark.parametrize("name", REFERENCE_CASES)
def test_kernel_matches_reference_on_long_sums_and_nonfinite_inputs(name, opencl):
    case = REFERENCE_CASES[name]()
    try:
        executable = OpenClTarget().compile(case.graph)
        results = Predictor(executable).run([case.array])
    except UnsupportedError as error:
        assert opencl.name.startswith("llvmpipe") and "loop iterations" in str(error)
        return
    assert {node.target for node in executable.placement} == {"opencl"}
    case.check_result(results[0])
    if case.is_exact:
        assert_identical(results, Predictor(Executable.from_graph(case.graph)).run([case.array]))


def test_kernels_pass_oclgrind_checks_on_small_device(tmp_path):
    require_long_suite()
    # Oclgrind 21.10 misinterprets optimized code that extends a Boolean vector.
    checks = ["--build-options", "-cl-opt-disable", "--data-races", "--log", tmp_path / "log"]
    limits = ["--max-wgsize", "16", "--local-mem-size", "1024", "--num-threads", "1"]
    # `blocks` has no kernel of its own, and its large images are slow to interpret.
    families = [family for family in FAMILIES if family != "blocks" or SEED_COUNT > 2]
    cases = [sys.executable, "-m", "support.harness.run_on_oclgrind", str(SEED_COUNT), *families]
    subprocess.run(
        [require_program("oclgrind"), *checks, *limits, *cases], cwd=ROOT / "tests", check=True
    )
    assert (tmp_path / "log").read_text() == ""


def test_divide_and_sqrt_are_exact_without_correct_rounding(opencl, monkeypatch):
    """The device's native results are perturbed, to simulate a GPU's rounding errors."""
    build_program = opencl.build_program

    def build_with_rounding_errors(source):
        assert " / v" in source and "sqrt(" in source
        return build_program(
            source.replace(" / v", " * 1.000001f / v").replace("sqrt(", "1.01f * sqrt(")
        )

    monkeypatch.setattr(opencl, "build_program", build_with_rounding_errors)
    rng, count = np.random.default_rng(0), 1 << 18
    a, b = rng.integers(70 << 23, 185 << 23, (2, count), np.int32).view(np.float32)
    a[:4], b[::2] = (0, np.inf, np.nan, 1), -b[::2]
    b[:4] = (1, 1, 1, 0)
    x, y = (Value(name, FLOAT32, (count,)) for name in "xy")
    quantized = Value("quantized", INT8, (1,), Quantization.from_scale(1))
    nodes = [make_node("quotient", Divide(), [x, y]), make_node("root", Sqrt(), [x])]
    with override_properties(has_correct_rounding=False):
        graph = Graph([x, y, quantized], [node.output for node in nodes], nodes)
        quotient, root = Predictor(OpenClTarget().compile(graph)).run([a, b, np.zeros(1, INT8)])
    with np.errstate(divide="ignore"):
        np.testing.assert_array_equal(quotient, a / b)
    np.testing.assert_array_equal(root, np.sqrt(a))
