"""C programs that link several small models: their results, and each function's errors."""

import itertools

import pytest

from support.harness.c_programs import VALGRIND, CProject
from support.harness.requirements import require_long_suite, require_program
from support.models.library_models import make_library_cases
from support.models.onnx_models import assert_close, assert_identical

# The results of these do not depend on the order of a float sum.
EXACT_CASES = ("quantized", "total", "pair", "growth", "nonzero", "pooling", "noise")


@pytest.fixture(scope="module")
def cases():
    return make_library_cases()


@pytest.fixture(scope="module")
def expected_results(cases):
    return {name: case.compute_expected() for name, case in cases.items()}


def create_project(directory, core, cases):
    """Return a project that has the libraries of `cases`, in all three file formats."""
    project = CProject(directory, core)
    for (name, case), suffix in zip(cases.items(), itertools.cycle(("o", "so", "a"))):
        project.add_library(f"{name}.{suffix}", case.graph)
    return project


def check_results(results, expected_results, exact_names):
    for name, modes in results.items():
        for steps in modes:
            for outputs, expected in zip(steps, expected_results[name], strict=True):
                (assert_identical if name in exact_names else assert_close)(outputs, expected)


def test_libraries_pass_c_programs_on_host(cases, expected_results, tmp_path):
    """This is one test, since each worker process would compile the libraries again."""
    project = create_project(tmp_path, "host", cases)
    headers = {name: (tmp_path / f"{name}.h").read_text().split() for name in cases}
    assert [name for name in cases if "suffice," in headers[name]] == ["growth"]
    replay, interface = map(project.build_program, ("replay.c", "interface.c"))
    check_results(project.replay(cases, replay), expected_results, cases)
    project.run_program(project.build_program("interface.c", compiler=("g++",)), "fork")
    project.run_program(project.build_program("concurrent.c"))
    require_program("valgrind")
    project.run_program(*VALGRIND, interface)
    check_results(project.replay(cases, *VALGRIND, replay), expected_results, EXACT_CASES)


@pytest.mark.parametrize("core", ["cortex-a7", "cortex-a53", "cortex-a76"])
def test_libraries_pass_c_programs_on_arm(core, cases, expected_results, tmp_path):
    if core != "cortex-a7":
        require_long_suite()
    project = create_project(tmp_path, core, cases)
    project.run_program(project.build_program("interface.c"))
    results = project.replay(cases, project.build_program("replay.c"))
    check_results(results, expected_results, EXACT_CASES)
