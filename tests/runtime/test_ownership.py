"""The caller's memory is released when a call returns, and clones share no state."""

import gc
import mmap

import numpy as np
import pytest
from onnx import parser

import lite
from support.harness.boards import make_running_total_model
from support.models.onnx_models import (
    assert_identical,
    load_onnx,
    make_onnx_model,
    make_onnx_node,
    make_random_array,
)

SIZE = 1 << 14
ONES = np.ones(4, np.float32)
NEGATE = make_onnx_model([make_onnx_node("Neg", "x")], {"x": (SIZE,)})
BRANCH = parser.parse_model(f"""
    <ir_version: 9, opset_import: ["": 17]>
    branch (float[{SIZE}] x) => (float[{SIZE}] y) {{
        largest = ReduceMax<keepdims = 0>(x)
        condition = Cast<to = 9>(largest)
        y = If(condition) <
            then_branch = negate () => (float[{SIZE}] a) {{ a = Neg(x) }},
            else_branch = rectify () => (float[{SIZE}] b) {{ b = Relu(x) }}
        >
    }}""")


@pytest.fixture(autouse=True)
def disable_cycle_collection():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("model", [NEGATE, BRANCH], ids=["plain", "subgraph"])
@pytest.mark.parametrize("method", ["run", "call", "validate"])
def test_call_releases_mapped_tensors(target, model, method):
    predictor = load_onnx(model, target)
    for seed in range(2):
        with mmap.mmap(-1, 8 * SIZE) as memory:  # Closing raises while any view is alive.
            x, y = np.frombuffer(memory, np.float32).reshape(2, SIZE)
            x[...] = make_random_array(SIZE, seed)
            if method == "run":
                (y,) = predictor.run(x)
            else:
                getattr(predictor.executable, method)([y], [x])
            assert np.array_equal(y, -x) == (method != "validate")
            del x, y


def test_run_releases_a_mapped_input_after_an_error(target):
    inputs, weights = {"i": np.zeros(SIZE, np.int64)}, {"table": make_random_array((4, 2))}
    predictor = load_onnx(
        make_onnx_model([make_onnx_node("Gather", "table i")], inputs, weights=weights), target
    )
    with mmap.mmap(-1, 8 * SIZE) as memory:
        memory[0] = 9
        with pytest.raises(lite.OutOfRangeError):
            predictor.run(np.frombuffer(memory, np.int64))
    assert memory.closed


@pytest.mark.parametrize("model", [NEGATE, BRANCH], ids=["plain", "subgraph"])
def test_close_releases_the_mapped_arena_and_shared_tensors(target, model):
    with mmap.mmap(-1, 64 * SIZE) as arena, mmap.mmap(-1, 4 * SIZE) as frame:
        predictor = load_onnx(model, target, arena=arena)
        predictor.input_tensor(0).share_data_with(lite.TensorLite((SIZE,), memory=frame))
        predictor.zero_copy_run()
        predictor.close()
    assert arena.closed and frame.closed


def call_with_ones(executable):
    output = np.empty_like(ONES)
    executable.call_with_validate([output], [ONES])
    return output[0]


def test_executable_call_has_separate_state_for_each_clone(target):
    first = lite.load(make_running_total_model(), target, profile=True)
    assert call_with_ones(first.executable) == 1
    second = first.clone()
    assert [call_with_ones(each.executable) for each in (second, first, second)] == [1, 2, 2]
    assert second.executable.graph is first.executable.graph
    assert first.executable.performance_data()[0].call_count == 4
    assert_identical(first.run(ONES), [ONES])


def test_reset_state_resets_executable_call_of_that_predictor_only(target):
    first = lite.load(make_running_total_model(), target)
    executables = [first.executable, first.clone().executable]
    assert [*map(call_with_ones, executables)] == [1, 1]
    first.reset_state()
    assert [*map(call_with_ones, executables)] == [1, 2]
    executables[1].reset_state()
    assert [*map(call_with_ones, executables)] == [2, 1]
