"""The kernels for AVX-512 and VNNI, emulated with AVX2, against the NumPy target."""

import os

import pytest

from lite import Predictor
from support.cases.kernels import FAMILIES, make_case
from support.harness.avx512 import emulate_cpu
from support.harness.guard_pages import run_guarded
from support.harness.requirements import require_long_suite
from support.models.onnx_models import assert_close, assert_identical

SEED_COUNT = int(os.environ.get("EDGELITE_SEEDS", "2"))
CPU_NAMES = ("znver4", "alderlake", "x86-64-v4")


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("cpu", CPU_NAMES)
def test_emulated_kernel_matches_numpy(cpu, family, monkeypatch):
    require_long_suite()
    compile_graph, first_seed = emulate_cpu(monkeypatch, cpu), CPU_NAMES.index(cpu) * SEED_COUNT
    for seed in range(first_seed, first_seed + SEED_COUNT):
        print("seed", seed)
        case = make_case(family, seed)
        results = run_guarded(Predictor(compile_graph(case.graph)), case.inputs)
        (assert_identical if case.is_exact else assert_close)(results, case.compute_expected())
