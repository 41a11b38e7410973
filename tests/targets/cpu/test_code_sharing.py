"""Equal stages share their code, and compiling in parallel does not change it."""

import numpy as np
import pytest

from lite import Predictor, UnsupportedError
from lite.dtypes import FLOAT32
from lite.ir.extent import make_dynamic_dim
from lite.ir.quantization import Quantization
from lite.ir.value import Value
from lite.ops import elementwise as e
from lite.ops.functions import Power
from lite_converter.building.builder import Builder
from lite_targets.cpu import CpuTarget, llvm_pool
from lite_targets.cpu.compiler import compile_graph, compile_variants, generate_code
from lite_targets.cpu.compiler.codegen import module_builder
from lite_targets.cpu.compiler.codegen.stage_cache import StageCache
from lite_targets.cpu.compiler.generate import generate_module
from lite_targets.cpu.compiler.kernels.stage import Stage
from lite_targets.cpu.compiler.output.llvm import UnitCompiler
from lite_targets.cpu.cpus import CPUS
from support.cases.kernels import FAMILIES, make_case
from support.models.onnx_models import assert_identical

X86 = CPUS["x86-64-v3"]


def make_similar_branches(seed, branch_count=150):
    """Return a graph of short branches, many of which differ in at most one detail."""
    random, builder = np.random.default_rng(seed), Builder()

    def draw_option(*options):
        return options[random.integers(len(options))]

    shape = (draw_option(3, make_dynamic_dim("row_count")), 4)
    encodings = [(FLOAT32, None)] * 3 + [
        (np.dtype(np.int8), Quantization.from_scale(scale, zero_point))
        for scale, zero_point in ((0.5, 0), (0.5, 1), (0.25, 0))
    ]
    inputs = [Value(f"x{i}", dtype, shape, q) for i, (dtype, q) in enumerate(encodings)]
    outputs = []
    for index in range(branch_count):
        x, y = draw_option(*inputs), draw_option(*inputs[:2])
        number = draw_option(0.0, -0.0, 2.0)
        constant = builder.add_constant(np.full(draw_option(1, 4), number), FLOAT32)
        op, *operands = draw_option(
            (e.Clip(number), x),
            (e.Subtract(), x, y),
            (e.Add(), x, constant),
            (Power(), y, constant),
        )
        outputs.append((f"y{index}", builder.add_op(op, *operands)))
    return builder.build_graph(inputs, outputs)


def make_repeated_layers(layer_count):
    """Return a graph of `layer_count` equal layers with a dynamic row count."""
    builder = Builder()
    x = graph_input = Value("x", FLOAT32, (make_dynamic_dim("row_count"), 8, 8))
    for _ in range(layer_count):
        x = builder.add_op(e.Add(), builder.transpose(builder.add_op(e.Tanh(), x), [0, 2, 1]), x)
    return builder.build_graph([graph_input], [("y", x)])


@pytest.fixture
def verified_hits(monkeypatch):
    """Also emits each stage that the cache matches, and lists those whose results are identical."""
    compile_stage, emit_stage = StageCache.compile_stage, StageCache._emit_stage
    hits, misses = [], []

    def emit_and_record(cache, stage, objects):
        misses.append(stage)
        return emit_stage(cache, stage, objects)

    def compile_and_verify(cache, stage):
        miss_count, builder = len(misses), cache._module_builder
        function, offset = compile_stage(cache, stage)
        if len(misses) == miss_count:
            loaded_dims = builder.loaded_dims.copy()
            expected_function, expected_offset = stage.compile_function(builder)
            assert function is expected_function
            assert offset == expected_offset  # The pool stores equal constants once.
            assert builder.loaded_dims == loaded_dims
            hits.append(stage)
        return function, offset

    monkeypatch.setattr(StageCache, "compile_stage", compile_and_verify)
    monkeypatch.setattr(StageCache, "_emit_stage", emit_and_record)
    return hits


@pytest.mark.parametrize("seed", range(2))
def test_stage_cache_distinguishes_similar_stages(seed, verified_hits):
    generate_module(make_similar_branches(seed), X86)
    assert len(verified_hits) > 30


def test_stage_cache_matches_only_equal_kernels_across_graphs(verified_hits, monkeypatch):
    compile_stage = StageCache.compile_stage

    def compile_after_twin(cache, stage):
        """Compile the corresponding stage of a separately built graph first."""
        if twins:
            compile_stage(cache, twins.pop(0))
        else:
            stages.append(stage)
        return compile_stage(cache, stage)

    monkeypatch.setattr(StageCache, "compile_stage", compile_after_twin)
    for family in FAMILIES:
        stages, twins = [], []
        generate_module(make_case(family, 3).graph, X86)
        twins = stages
        generate_module(make_case(family, 3).graph, X86)
    assert {stage.name for stage in verified_hits} >= {"attention", "matmul", "pointwise"}


def test_repeated_layers_add_no_kernel_or_driver(monkeypatch):
    compile_function, emitted = Stage.compile_function, []
    monkeypatch.setattr(
        Stage, "compile_function", lambda *args: emitted.append(args) or compile_function(*args)
    )
    counts = []
    for layer_count in (4, 40):
        emitted.clear()
        module = generate_module(make_repeated_layers(layer_count), X86).module_builder.module
        counts.append((len(emitted), len(module.definitions)))
    assert counts[0] == counts[1]


def test_code_is_independent_of_worker_count_and_other_cpus(monkeypatch):
    monkeypatch.setattr(module_builder, "_MIN_UNIT_LINES", 50)
    graph, cpus = make_case("pool", 1).graph, [X86, CPUS["cortex-a53"], CPUS["cortex-a7"]]
    monkeypatch.setattr(llvm_pool, "count_fast_cores", lambda: 3)
    parallel = [bytes(x.serialize()) for x in compile_variants(graph, cpus)]
    monkeypatch.setattr(llvm_pool, "count_fast_cores", lambda: 1)
    assert parallel == [bytes(compile_graph(graph, cpu).serialize()) for cpu in cpus]


def test_units_of_single_functions_link_to_correct_program(monkeypatch):
    monkeypatch.setattr(module_builder, "_MIN_UNIT_LINES", 1)
    case = make_case("blocks", 1)
    results = Predictor(CpuTarget().compile(case.graph)).run(case.inputs)
    assert_identical(results, case.compute_expected())


def test_llvm_error_in_one_unit_stops_all_workers():
    with pytest.raises(UnsupportedError, match="expected top-level"), llvm_pool.LlvmPool() as pool:
        compiler = UnitCompiler(pool, X86)
        compiler.submit_unit("not IR")
        generate_code(make_repeated_layers(2), X86, (), compiler.submit_unit)
        compiler.collect_object()
    assert pool._workers and all(worker.poll() is not None for worker in pool._workers)
