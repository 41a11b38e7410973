"""Generated code and the NumPy target in an emulated ARM Python, against the host's results."""

import os
import subprocess
from pathlib import Path

import pytest

import lite
from benchmarks.corpus import SUITES
from emulation.emulator import CORES
from lite.format import read_model, serialize_model
from lite.inputs.random_inputs import generate_sample_inputs
from lite_targets.cpu.cross import compile_for_cpus
from support.cases import data_shapes
from support.cases.arithmetic import NATIVE_CASES
from support.cases.indexing import make_indexing_case
from support.cases.kernels import FAMILIES, make_case
from support.cases.layer_forms import FORMS, assert_forms_match, make_form_case
from support.harness.arm import EmulatedBoard
from support.harness.requirements import require_long_suite

SEED_COUNT = int(os.environ.get("EDGELITE_SEEDS", "3"))
# The emulated cortex-a7 also runs the scalar code of an ARMv6 Pi.
MACHINES = [*CORES.items(), ("cortex-a7", "arm1176jzf-s")]
SMALL_MODELS = [
    name for suite in SUITES.values() for name in suite if "kws" in name or "vww" in name
]
MODELS = (
    [*SUITES["int8"], *SUITES["float"]] if "EDGELITE_ALL_MODELS" in os.environ else SMALL_MODELS
)


@pytest.mark.parametrize(("core", "cpu"), MACHINES)
def test_arm_kernels_match_host_numpy(core, cpu, tmp_path):
    if cpu not in ("cortex-a7", "cortex-a76"):
        require_long_suite()
    board, first_seed = EmulatedBoard(tmp_path, core), MACHINES.index((core, cpu)) * SEED_COUNT
    for family in FAMILIES:
        for seed in range(first_seed, first_seed + SEED_COUNT):
            case = make_case(family, seed)
            case_data = (case.inputs, case.compute_expected(), case.is_exact)
            board.add_case(f"{family}{seed}.litex", compile_for_cpus(case.graph, [cpu]), *case_data)
            board.add_case(f"{family}{seed}numpy.lite", serialize_model(case.graph), *case_data)
    board.run_and_compare()


@pytest.mark.parametrize("core", ["cortex-a7", "cortex-a72"])
def test_arm_indexing_matches_host_numpy(core, tmp_path):
    board = EmulatedBoard(tmp_path, core)
    for seed in range(max(SEED_COUNT - 1, 1)):
        graph, (inputs, *_) = make_indexing_case(seed)
        expected = lite.Predictor(lite.Executable.from_graph(graph)).run(inputs)
        board.add_case(f"{seed}.litex", compile_for_cpus(graph, [core]), inputs, expected, True)
        board.add_case(f"{seed}numpy.lite", serialize_model(graph), inputs, expected, True)
    board.run_and_compare()


def test_arm_layer_forms_match_host_numpy(tmp_path):
    cpu = "cortex-a7"  # Its 64-bit arithmetic must not become library calls.
    board = EmulatedBoard(tmp_path, cpu)
    cases = [make_form_case(family, 1, node_count=SEED_COUNT) for family in FORMS]
    for family, case in zip(FORMS, cases, strict=True):
        contents = compile_for_cpus(case.graph, [cpu])
        board.add_case(f"{family}.litex", contents, case.inputs, None, False)
    for case, results in zip(cases, board.run_cases(), strict=True):
        assert_forms_match(case.graph, results, case.compute_expected())


@pytest.mark.parametrize(
    ("core", "cpu"),
    [("cortex-a7", "cortex-a7"), ("cortex-a72", "cortex-a72"), ("cortex-a7", "arm1176jzf-s")],
)
def test_arm_long_sums_and_nonfinite_inputs_match_host(core, cpu, tmp_path):
    require_long_suite()
    board = EmulatedBoard(tmp_path, core)
    for name, make_arithmetic_case in NATIVE_CASES.items():
        case = make_arithmetic_case()
        expected = lite.Predictor(lite.Executable.from_graph(case.graph)).run([case.array])
        case_data = ([case.array], expected, case.is_exact)
        board.add_case(f"{name}.litex", compile_for_cpus(case.graph, [cpu]), *case_data)
        # The oldest NumPy, whose default integer has 32 bits.
        if cpu == "cortex-a7":
            board.add_case(f"{name}_numpy.lite", serialize_model(case.graph), *case_data)
    board.run_and_compare()


@pytest.mark.parametrize(("core", "cpu"), MACHINES)
def test_arm_models_match_host(core, cpu, converted, tmp_path):
    board = EmulatedBoard(tmp_path, core)
    for index, name in enumerate(MODELS):
        path, is_int8 = converted(name), name in SUITES["int8"]
        host_predictor, label = lite.load(path), f"{index}{Path(name).stem[:10]}"
        inputs = generate_sample_inputs(host_predictor.inputs)
        case_data = (inputs, host_predictor.run(inputs), is_int8)
        board.add_case(f"{label}.litex", compile_for_cpus(read_model(path), [cpu]), *case_data)
        if is_int8:
            board.add_case(f"{label}numpy.lite", path.read_bytes(), *case_data)
    board.run_and_compare()


@pytest.mark.parametrize(("core", "cpu"), [("cortex-a53", "cortex-a53"), MACHINES[-1]])
def test_arm_programs_define_shapes_from_data(core, cpu, tmp_path):
    board = EmulatedBoard(tmp_path, core)
    for name in data_shapes.CASES:
        graph, compute = data_shapes.build_case(name)
        contents = compile_for_cpus(graph, [cpu])
        for seed in range(4):
            inputs = data_shapes.make_case_inputs(seed)
            board.add_case(f"{name}{seed}.litex", contents, inputs, compute(*inputs), True)
    board.run_and_compare()


def test_raspberry_pi_5_program_runs_with_16_kb_pages(tmp_path):
    board, case = EmulatedBoard(tmp_path, "cortex-a76"), make_case("softmax", 1)
    command, environment = board.python
    environment["QEMU_PAGESIZE"] = "16384"
    page_size_command = [*command, "-c", "import mmap; print(mmap.PAGESIZE)"]
    assert int(subprocess.check_output(page_size_command, env=environment)) == 16384
    contents = compile_for_cpus(case.graph, ["raspberry-pi-5"])
    board.add_case("model.litex", contents, case.inputs, case.compute_expected(), case.is_exact)
    board.run_and_compare()
