"""The native searches, sorts, gathers and scatters against their NumPy definitions."""

import os

import numpy as np
import pytest

import lite
from lite.dtypes import FLOAT32, INT64
from lite.ir.extent import make_dynamic_dim
from lite.ir.value import Value
from lite.ops.indexing import ArgExtreme, GatherNd, Scatter
from lite.ops.movement import Gather
from lite.ops.resize import Resize
from lite_converter.building.builder import Builder
from lite_targets.cpu import CpuTarget
from lite_targets.cpu.compiler.program import dispatch
from support.cases.indexing import make_indexing_case
from support.harness.cpus import list_native_cpus
from support.harness.guard_pages import run_guarded
from support.models.onnx_models import assert_identical, make_random_array

SEED_COUNT = int(os.environ.get("EDGELITE_SEEDS", "2"))


def compile_natively(graph, cpu="host", threads=1):
    executable = CpuTarget(cpu).compile(graph)
    assert {node.reason for node in executable.placement} == {""}
    return lite.Predictor(executable, threads)


def assert_case_matches_numpy(seed, cpu, threads=1):
    print("seed", seed)
    graph, input_sets = make_indexing_case(seed)
    native = compile_natively(graph, cpu, threads)
    reference = lite.Predictor(lite.Executable.from_graph(graph))
    for inputs in input_sets:
        assert_identical(run_guarded(native, inputs), reference.run(inputs))


@pytest.mark.parametrize("cpu", list_native_cpus())
def test_indexing_matches_numpy(cpu):
    first_seed = list_native_cpus().index(cpu) * SEED_COUNT
    for seed in range(first_seed, first_seed + SEED_COUNT):
        assert_case_matches_numpy(seed, cpu)


def test_indexing_matches_numpy_on_three_threads(monkeypatch):
    for threshold_name in ("_MIN_PARALLEL_VECTOR_OPS", "_MIN_PARALLEL_PROGRAM_VECTOR_OPS"):
        monkeypatch.setattr(dispatch, threshold_name, 0)
    assert_case_matches_numpy(101, "host", threads=3)


@pytest.mark.parametrize("op", [Gather(), GatherNd(), Scatter("add")], ids=lambda op: op.op_name)
def test_index_out_of_range_raises_error(op):
    size, count = make_dynamic_dim("size"), make_dynamic_dim("count")
    values = [Value("table", FLOAT32, (size, 3)), Value("indices", INT64, (count,))]
    if isinstance(op, Scatter):
        values.insert(1, Value("updates", FLOAT32, (count, 3)))
    builder = Builder()
    predictor = compile_natively(builder.build_graph(values, [("y", builder.add_op(op, *values))]))

    def run_model(row_count, indices):
        arrays = {
            "table": np.ones((row_count, 3), FLOAT32),
            "updates": np.ones((len(indices), 3), FLOAT32),
            "indices": np.array(indices, INT64),
        }
        return predictor.run([arrays[value.name] for value in values])[0]

    for row_count, index in [(4, 4), (4, -5), (4, 2**32), (4, -(2**63)), (0, 0), (0, -1)]:
        with pytest.raises(lite.OutOfRangeError, match="outside an axis of size"):
            run_model(row_count, [index])
    assert run_model(0, []).shape == (0, 3)
    assert run_model(4, [-4, 3]).sum() == (18 if isinstance(op, Scatter) else 6)


@pytest.mark.parametrize("is_linear", [True, False])
def test_arg_max_of_resize_does_not_store_resized_tensor(is_linear):
    builder, x = Builder(), Value("x", FLOAT32, (1, 8, 8, 21))
    resized = builder.add_op(Resize((256, 256), (1, 1), (0, 0), (32, 32), is_linear), x)
    graph = builder.build_graph([x], [("y", builder.add_op(ArgExtreme(3), resized))])
    predictor, image = compile_natively(graph), make_random_array(x.shape)
    expected = lite.Predictor(lite.Executable.from_graph(graph)).run(image)
    assert_identical(predictor.run(image), expected)
    assert predictor.arena_bytes < resized.size * FLOAT32.itemsize // 8
