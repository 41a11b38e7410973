"""Running generated code on a thread pool."""

from pathlib import Path

import pytest

import lite
from lite.inputs.random_inputs import generate_sample_inputs
from lite_targets.cpu import CpuTarget
from support.cases.kernels import FAMILIES, make_case
from support.harness.waiting import wait_until
from support.models.onnx_models import (
    assert_identical,
    load_onnx,
    make_random_array,
    make_small_cnn,
)


@pytest.mark.parametrize("family", FAMILIES)
def test_kernel_results_are_independent_of_thread_count(family, monkeypatch):
    for threshold_name in ("_MIN_PARALLEL_VECTOR_OPS", "_MIN_PARALLEL_PROGRAM_VECTOR_OPS"):
        monkeypatch.setattr(f"lite_targets.cpu.compiler.program.dispatch.{threshold_name}", 0)
    for seed in range(100, 104):
        case = make_case(family, seed)
        executable = CpuTarget().compile(case.graph)
        expected = lite.Predictor(executable).run(case.inputs)
        for threads in (2, 3, 8):
            with lite.Predictor(executable, threads) as predictor:
                assert_identical(predictor.run(case.inputs), expected)


@pytest.mark.parametrize("name", ["mobilenet_v2", "mobilenet_v2_int8", "resnet18_int8"])
def test_model_results_are_independent_of_thread_count(name, converted):
    single_threaded = lite.load(converted(f"onnx/{name}.onnx"))
    inputs = generate_sample_inputs(single_threaded.inputs)
    for threads in (2, 3, 4, 8):
        with lite.Predictor(single_threaded.executable, threads) as predictor:
            for _ in range(3):
                assert_identical(predictor.run(inputs), single_threaded.run(inputs))


def test_thread_pool_sleeps_when_idle():
    def read_thread_states():
        stats = [
            (task / "stat").read_text() for task in set(task_directory.iterdir()) - existing_tasks
        ]
        return [stat.rpartition(")")[2].split()[0] for stat in stats]

    task_directory, shape = Path("/proc/self/task"), (1, 3, 128, 128)
    existing_tasks = set(task_directory.iterdir())
    with load_onnx(make_small_cnn(shape, channels=256), threads=4) as predictor:
        expected = predictor.run(make_random_array(shape))
        wait_until(lambda: read_thread_states() == ["S"] * 3)
        assert_identical(predictor.run(make_random_array(shape)), expected)
