"""Each kernel family on each native instruction set, against the NumPy target."""

import os

import numpy as np
import pytest

from lite import Predictor
from lite.dtypes import FLOAT32
from lite.ir.value import Value
from lite.ops.reduction import Normalize
from lite_converter.building.builder import Builder
from lite_targets.cpu import CpuTarget
from support.cases.kernels import FAMILIES, make_case
from support.harness.cpus import list_native_cpus
from support.harness.guard_pages import run_guarded
from support.models.onnx_models import assert_close, assert_identical

SEED_COUNT = int(os.environ.get("EDGELITE_SEEDS", "3"))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("cpu", list_native_cpus())
def test_kernel_matches_numpy(cpu, family):
    first_seed = list_native_cpus().index(cpu) * SEED_COUNT
    for seed in range(first_seed, first_seed + SEED_COUNT * (2 if cpu == "host" else 1)):
        print("seed", seed)
        case = make_case(family, seed)
        executable = CpuTarget(cpu).compile(case.graph)
        assert {node.reason for node in executable.placement} == {""}
        assert_matches = assert_identical if case.is_exact else assert_close
        assert_matches(run_guarded(Predictor(executable), case.inputs), case.compute_expected())


@pytest.mark.parametrize("cpu", list_native_cpus())
def test_normalize_returns_zero_if_squares_overflow(cpu):
    builder, x = Builder(), Value("x", FLOAT32, (3, 40))
    graph = builder.build_graph([x], [("y", builder.add_op(Normalize(centred=False), x))])
    (result,) = Predictor(CpuTarget(cpu).compile(graph)).run(np.full(x.shape, 1e30, FLOAT32))
    assert not result.any()
