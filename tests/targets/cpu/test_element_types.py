"""Elementwise and data movement operators on every element type, against the NumPy target."""

import numpy as np
import pytest

from lite import Predictor
from lite.format import serialize_model
from lite.ir.extent import make_dynamic_dim
from lite.ops.elementwise import Divide
from lite.ops.functions import Remainder
from lite_targets.cpu import CpuTarget
from lite_targets.cpu.cross import compile_for_cpus
from support.cases.element_types import (
    CASES,
    GraphBuilder,
    assert_same_outputs,
    make_dimension_case,
)
from support.harness.arm import EmulatedBoard
from support.harness.cpus import list_native_cpus
from support.harness.guard_pages import run_guarded
from support.harness.requirements import require_long_suite

# Like the other instruction sets, these run only in the long suite, which has the corpus.
EXTENDED_CASES = ("int8", "int16", "uint16", "uint32", "float16_functions", "reinterpretation")


def check_native_case(case, cpu):
    executable = CpuTarget(cpu).compile(case.graph)
    assert {node.reason for node in executable.placement} == {""}
    results = run_guarded(Predictor(executable), case.inputs)
    assert_same_outputs(case, results)


@pytest.mark.parametrize("name", [name for name in CASES if name != "dimensions"])
def test_host_operators_match_numpy(name):
    if name in EXTENDED_CASES:
        require_long_suite()
    check_native_case(CASES[name](), "host")


def test_portable_operators_match_numpy():
    require_long_suite()
    for make_case in CASES.values():
        check_native_case(make_case(), "portable")


@pytest.mark.parametrize(
    ("core", "cpu"),
    [
        ("cortex-a7", "cortex-a9"),
        ("cortex-a72", "cortex-a72"),
        ("cortex-a7", "arm1176jzf-s"),
        ("cortex-a7", None),
    ],
)
def test_arm_operators_match_host_numpy(core, cpu, tmp_path):
    """Without a `cpu`, the NumPy target runs on the oldest NumPy."""
    require_long_suite()
    board, suffix = EmulatedBoard(tmp_path, core), ".litex" if cpu else ".lite"
    cases = {name + suffix: make_case() for name, make_case in CASES.items()}
    for name, case in cases.items():
        contents = compile_for_cpus(case.graph, [cpu]) if cpu else serialize_model(case.graph)
        board.add_case(name, contents, case.inputs, None, False)
    for (name, case), results in zip(cases.items(), board.run_cases(), strict=True):
        print("comparing", name)
        assert_same_outputs(case, results)


@pytest.mark.parametrize("cpu", list_native_cpus()[:3])
def test_division_ignores_padding_lanes(cpu):
    builder, n = GraphBuilder(), make_dynamic_dim("n")
    for dtype in (np.int64, np.float64):
        values = np.array([0, -1, -(2**63), 2**32, 2**62], dtype)
        dividends = builder.add_input(np.stack([np.roll(values, i) for i in range(7)]), (n, 5))
        divisors = builder.add_input(values)
        for op in (Divide(), Remainder()):
            builder.add_op(op, dividends, divisors)
    check_native_case(builder.build_case(), cpu)


def test_dynamic_program_matches_numpy_at_any_size():
    predictor = Predictor(CpuTarget().compile(make_dimension_case().graph))
    for size in (1, 2, 7, 9):
        case = make_dimension_case(size)
        results = run_guarded(predictor, case.inputs)
        assert_same_outputs(case, results)
        expected = np.pad(case.inputs[0], [(7, size + 2), (1, 9)], "wrap")
        np.testing.assert_array_equal(results[0], expected)
