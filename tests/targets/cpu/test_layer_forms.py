"""Every valid form of a layer has native code, which agrees with the NumPy target."""

import os

import pytest

from lite import Predictor
from lite_targets.cpu import CpuTarget
from support.cases.layer_forms import FORMS, assert_forms_match, make_form_case
from support.harness.guard_pages import run_guarded

SEED_COUNT = int(os.environ.get("EDGELITE_SEEDS", "1"))


@pytest.mark.parametrize("family", FORMS)
def test_layer_form_is_native_and_matches_numpy(family):
    for seed in range(SEED_COUNT):
        print("seed", seed)
        case = make_form_case(family, seed, node_count=6)
        executable = CpuTarget("portable" if seed % 2 else "host").compile(case.graph)
        assert {node.reason for node in executable.placement} == {""}
        results = run_guarded(Predictor(executable), case.inputs)
        assert_forms_match(case.graph, results, case.compute_expected())
