"""Real models as C libraries: the same bytes as Python on the same machine, and their size."""

import os
import subprocess

import numpy as np
import pytest
from PIL import Image

import lite
from benchmarks.corpus import SUITES
from lite.format import read_model
from lite.inputs.random_inputs import generate_sample_inputs
from lite.ir.spec import make_specs
from lite_targets.cpu.cross import compile_for_cpus
from support.harness.arm import require_arm_python
from support.harness.c_programs import VALGRIND, CProject, LibraryCase
from support.harness.requirements import require_corpus, require_program
from support.models.onnx_models import ROOT, assert_identical

SUITE_MODELS = [*SUITES["int8"], *SUITES["float"]]
KEYWORD_MODEL = "tflite/tiny_kws_int8.tflite"
DYNAMIC_MODEL = "onnx/ppocr_cls.onnx"
STATEFUL_MODEL = "tflite/tflm_dtln_noise_suppression.tflite"
DETECTOR = "tflite/support_ssd_mobilenet_v1_quant.tflite"
LOD_MODEL = "paddle/lac_seg"
SMALL_MODELS = [KEYWORD_MODEL, "tflite/tiny_resnet8_float.tflite", DYNAMIC_MODEL, STATEFUL_MODEL]
ARM_MODELS = [*SMALL_MODELS, DETECTOR]
if "EDGELITE_ALL_MODELS" in os.environ:
    ARM_MODELS = list(dict.fromkeys([*ARM_MODELS, *SUITE_MODELS]))
MAX_KEYWORD_PROGRAM_BYTES = 150_000

# On an emulated board, this writes the outputs of all steps to NAME.npz.
BOARD_SCRIPT = """
import sys, numpy, lite
for name in sys.argv[1:]:
    predictor, arrays = lite.load_compiled(f"{name}.litex"), numpy.load(f"{name}.steps.npz")
    steps = zip(*[iter(arrays.values())] * len(predictor.inputs))
    numpy.savez(f"{name}.npz", *(y for inputs in steps for y in predictor.run(inputs)))
"""


def make_case(name, converted):
    graph = read_model(converted(name))
    specs = make_specs(graph.inputs, {}, "inputs")
    if name == DYNAMIC_MODEL:
        shapes = [(1, 3, 48, 64), (2, 3, 32, 40)]
        steps = [generate_sample_inputs(specs, {"": shape}) for shape in shapes]
    elif name == DETECTOR:
        image = Image.open(require_corpus("images/face.jpg")).convert("RGB")
        steps = [[np.asarray(image.resize(specs[0].shape[2:0:-1]))[None]]]
    elif name == LOD_MODEL:
        words = lite.TensorLite.from_array(np.arange(19, dtype=np.int64)[:, None] * 97)
        words.lod = [[0, 4, 11, 19]]
        steps = [[words]]
    else:
        steps = [generate_sample_inputs(specs)] * (3 if name == STATEFUL_MODEL else 1)
    return LibraryCase(graph, steps)


def create_project(directory, core, names, converted):
    """Return a project that has a library for each of `names`, and the case of each library."""
    project = CProject(directory, core)
    cases = {f"model{index}": make_case(name, converted) for index, name in enumerate(names)}
    for library_name, case in cases.items():
        project.add_library(f"{library_name}.o", case.graph)
    return project, cases


@pytest.mark.parametrize(
    "name", [*SUITE_MODELS, DYNAMIC_MODEL, STATEFUL_MODEL, DETECTOR, LOD_MODEL]
)
def test_c_program_matches_python_on_host(name, converted, tmp_path):
    project, cases = create_project(tmp_path, "host", [name], converted)
    expected_steps = cases["model0"].compute_expected()
    for steps in project.replay(cases, project.build_program("replay.c"))["model0"]:
        for outputs, expected in zip(steps, expected_steps, strict=True):
            assert_identical(outputs, expected)
    if name == STATEFUL_MODEL:
        assert not np.array_equal(expected_steps[0][0], expected_steps[1][0])


@pytest.mark.parametrize("core", ["cortex-a7", "cortex-a53", "cortex-a76"])
def test_c_program_matches_python_on_arm(core, converted, tmp_path):
    project, cases = create_project(tmp_path, core, ARM_MODELS, converted)
    results = project.replay(cases, project.build_program("replay.c"), mode_count=1)
    for name, case in cases.items():
        (tmp_path / f"{name}.litex").write_bytes(compile_for_cpus(case.graph, [core]))
        np.savez(tmp_path / f"{name}.steps.npz", *(x for inputs in case.steps for x in inputs))
    command, environment = require_arm_python(core)
    subprocess.run(
        [*command, "-c", BOARD_SCRIPT, *cases], env=environment, cwd=tmp_path, check=True
    )
    for name, (steps,) in results.items():
        with np.load(tmp_path / f"{name}.npz") as expected:
            assert_identical([y for outputs in steps for y in outputs], list(expected.values()))


def test_c_programs_are_clean_under_valgrind_and_threads(converted, tmp_path):
    require_program("valgrind")
    project, cases = CProject(tmp_path), {}
    # Valgrind's CPU has no AVX-512.
    cpu_names = ["x86-64-v3"] if os.uname().machine == "x86_64" else ["host"]
    for index, name in enumerate([*SMALL_MODELS, DETECTOR]):
        cases[f"model{index}"] = case = make_case(name, converted)
        project.add_library(f"model{index}.o", case.graph, cpu_names)
    project.replay(cases, *VALGRIND, project.build_program("replay.c"))
    project.run_program(project.build_program("concurrent.c"))


def test_keyword_program_is_small(converted, tmp_path):
    project = CProject(tmp_path)
    project.add_library("model.o", read_model(converted(KEYWORD_MODEL)))
    program = project.build_program(ROOT / "examples/c/classify.c", "-O2", "-s")
    assert program.stat().st_size < MAX_KEYWORD_PROGRAM_BYTES
