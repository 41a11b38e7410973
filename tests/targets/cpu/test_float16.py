"""Precision fp16: its selection of nodes, its results, its overflows and its interfaces."""

import json

import numpy as np
import pytest

import lite
from emulation.float16 import EmulatedFloat16Target
from lite.dtypes import FLOAT32
from lite.errors import OutOfRangeError
from lite.format import serialize_model
from lite.ops import elementwise as e
from lite.ops.linear import Conv
from lite.ops.reduction import MaxPool, Softmax
from lite_targets.cpu.compiler.isa import select_isa
from lite_targets.cpu.compiler.library import compile_library
from lite_targets.cpu.compiler.planning.float16 import InfinityToNan, convert_to_float16
from lite_targets.cpu.compiler.planning.precision import select_float16_nodes
from lite_targets.cpu.compiler.planning.weight_budget import WeightBudget
from lite_targets.cpu.cpus import CPUS
from lite_targets.cpu.cross import compile_for_cpus, find_library_cpus
from lite_targets.cpu.runtime import host
from support.cases.float16 import (
    NetworkBuilder,
    make_layer_case,
    make_operator_case,
    make_overflow_graph,
    make_winograd_case,
)
from support.harness.arm import EmulatedBoard
from support.harness.boards import run_lite_command
from support.harness.c_programs import CProject, LibraryCase
from support.harness.guard_pages import run_guarded
from support.harness.requirements import require_condition, require_long_suite
from support.harness.stages import list_stages

_SHAPE = (1, 4, 4, 3)
_X = np.random.default_rng(0).standard_normal(_SHAPE).astype(FLOAT32)


def load_emulated(graph, **options):
    require_condition(host.detect_machine().can_run(CPUS["x86-64-v3"]), "a CPU with AVX2")
    return lite.load(serialize_model(graph), EmulatedFloat16Target(), **options)


def assert_float16_close(results, graph, inputs):
    """Assert that `results` differ from NumPy's float32 ones by float16 rounding errors."""
    expected_results = lite.Predictor(lite.Executable.from_graph(graph)).run(inputs)
    for actual, expected in zip(results, expected_results, strict=True):
        assert (actual.dtype, actual.shape) == (FLOAT32, expected.shape)
        assert 1e-5 < np.abs(actual - expected).max() / np.abs(expected).max() < 1e-2


def list_float16_flags(graph):
    selected = select_float16_nodes(graph)
    return [node in selected for node in graph.nodes if not isinstance(node.op, e.Convert)]


@pytest.mark.parametrize("seed", range(6))
def test_float16_layers_match_numpy(seed):
    if seed > 0:
        require_long_suite()
    graph, inputs = make_layer_case(seed)
    assert list_float16_flags(graph) == [False, *[True] * 6, False]
    assert_float16_close(run_guarded(load_emulated(graph), inputs), graph, inputs)


@pytest.mark.parametrize("spare_bytes", [0, 1 << 20])
def test_float16_winograd_recomputes_patches_that_overflow(spare_bytes, monkeypatch):
    monkeypatch.setenv("EDGELITE_CACHE", "")
    monkeypatch.setattr(WeightBudget, "from_graph", lambda *_: WeightBudget(spare_bytes))
    graph, (x,) = make_winograd_case()
    stages = list_stages(convert_to_float16(graph), select_isa(EmulatedFloat16Target().find_cpu()))
    assert [stage.tile_rows for stage in stages if stage.name == "winograd"] == [2]
    predictor = load_emulated(graph)
    # The input transform adds four pixels of the constant image, which exceeds the float16 range.
    for inputs in ([x], [np.full_like(x, 8000)]):
        assert_float16_close(run_guarded(predictor, inputs), graph, inputs)
    with pytest.raises(OutOfRangeError):
        predictor.run(x * 1e5)


def test_float16_operators_match_numpy_and_keep_profile_names():
    graph, inputs = make_operator_case()
    predictor = load_emulated(graph, profile=True)
    assert_float16_close(predictor.run(inputs), graph, inputs)
    names = [x.name for counter in predictor.executable.performance_data() for x in counter.nodes]
    assert sorted(names) == sorted(node.name for node in graph.nodes)


@pytest.mark.parametrize(
    "op",
    [
        *(e.Clip(0.0, 6.0), e.HardSigmoid(), e.Sigmoid(), e.Tanh(), e.HardSwish(), e.Abs()),
        MaxPool((4, 4), (1, 1), (1, 1), (0, 0, 0, 0)),
    ],
    ids=lambda op: op.op_name,
)
def test_float16_overflow_fails_only_that_run(op):
    predictor = load_emulated(make_overflow_graph(op))
    expected = predictor.run(_X)[0].copy()
    for magnitude in (300, -300, 1e6):  # The last one overflows before the float16 layer.
        x = _X.copy()
        x[0, 3, 3] *= magnitude
        with pytest.raises(OutOfRangeError, match=r"exceeded 65504.*precision fp32"):
            predictor.run(x)
    np.testing.assert_array_equal(predictor.run(_X)[0], expected)


@pytest.mark.parametrize(("gain", "check_count"), [(1.0, 0), (5000.0, 1)])
def test_range_analysis_removes_overflow_checks(gain, check_count):
    builder = NetworkBuilder(0, _SHAPE, 8)
    bounded = builder.add_conv(builder.x, 8, low=0.0, high=6.0)
    graph = builder.finish_graph(builder.add_conv(bounded, 8, gain=gain, low=0.0))
    ops = [node.op for node in convert_to_float16(graph).nodes]
    assert ops.count(InfinityToNan()) == check_count


def test_inputs_and_outputs_may_exceed_float16_range():
    builder = NetworkBuilder(0, _SHAPE, 8)
    inner = builder.add_conv(builder.add_conv(builder.x, 8, gain=1e-6), 8)
    graph = builder.build_graph([builder.x], [("y", builder.add_conv(inner, 4, gain=1e6))])
    assert_float16_close(load_emulated(graph).run(_X * 1e6), graph, [_X * 1e6])


@pytest.mark.parametrize(
    ("gain", "op", "is_selected"),
    [
        (1.0, e.Abs(), True),
        (1e6, e.Abs(), False),
        (1e-7, e.Abs(), False),
        (1.0, Softmax(3), False),
        (1.0, e.Exp(), False),
    ],
)
def test_selection_excludes_logits_and_extreme_weights(gain, op, is_selected):
    builder = NetworkBuilder(0, _SHAPE, 8)
    total = builder.add_conv(builder.first, 8, gain=gain)
    graph = builder.finish_graph(builder.add_op(op, builder.add_op(e.Multiply(), total, total)))
    assert isinstance(graph.nodes[1].op, Conv)
    assert list_float16_flags(graph) == [False, is_selected, False, False, False]


@pytest.mark.parametrize("cpu", ["cortex-a76", "cortex-a55"])
def test_float16_code_matches_numpy_on_arm(cpu, tmp_path):
    cases = [make_layer_case(0)]
    if cpu != "cortex-a76":
        require_long_suite()
        cases += [make_layer_case(1), make_operator_case(), make_winograd_case()]
    board = EmulatedBoard(tmp_path, "cortex-a76")
    for index, (graph, inputs) in enumerate(cases):
        contents = compile_for_cpus(graph, [cpu], "fp16")
        board.add_case(f"{index}.litex", contents, inputs, None, False)
    for case, results in zip(cases, board.run_cases(), strict=True):
        assert_float16_close(results, *case)


def test_float16_library_runs_on_arm(tmp_path):
    require_long_suite()
    project, (graph, inputs) = CProject(tmp_path, "cortex-a76"), make_layer_case(2)
    cpus = find_library_cpus(["raspberry-pi-5"], precision="fp16")
    library = compile_library(graph, cpus, "model")
    (tmp_path / "model.o").write_bytes(b"".join(library.serialize("model.o")))
    (tmp_path / "model.h").write_text(library.header)
    project.register_library("model.o")
    cases = {"model": LibraryCase(graph, [inputs])}
    for (results,) in project.replay(cases, project.build_program("replay.c"))["model"]:
        assert_float16_close(results, graph, inputs)


def test_load_refuses_unavailable_precision_despite_cached_float32_code():
    model = serialize_model(make_overflow_graph(e.Abs()))
    with pytest.raises(lite.UnsupportedError, match="fp16 requires the cpu target, got numpy"):
        lite.load(model, "numpy", precision="fp16")
    with pytest.raises(lite.InputError, match="must be fp32 or fp16, got 'half'"):
        lite.load(model, precision="half")
    lite.load(model).close()
    if "asimddp" not in host.detect_machine().features:
        with pytest.raises(lite.UnsupportedError, match=r"fp16 requires .* ARMv8\.2"):
            lite.load(model, precision="fp16")


def test_commands_report_or_refuse_precision(tmp_path, capsys):
    graph, path, output = make_overflow_graph(e.Abs()), tmp_path / "m.lite", tmp_path / "m.litex"
    path.write_bytes(serialize_model(graph))

    def run_command(*argv):
        return run_lite_command(capsys, *argv, "--precision", "fp16")

    status, _, stderr = run_command("compile", path, "--for=rock-5,raspberry-pi-4", "-o", output)
    assert (status, "got cortex-a72:" in stderr, output.exists()) == (1, True, False)
    status, stdout, _ = run_command("compile", path, "--for=rock-5", "-o", output)
    assert (status, "1 of 3 layers compute in float16" in stdout) == (0, True)
    status, _, stderr = run_command("bench", output, "--compiled")
    assert (status, "give it to `lite compile`" in stderr) == (1, True)
    report = json.loads(run_command("inspect", path, "--json", "--target=numpy")[1])
    assert report["fp16_layers"]["float16"] == [graph.nodes[1].name]
