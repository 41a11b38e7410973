import io
import itertools
from types import SimpleNamespace

import numpy as np
import pytest

import lite
from support.models.onnx_models import (
    assert_identical,
    convert_to_bytes,
    load_onnx,
    make_random_array,
    make_small_cnn,
)

SHAPE, RESULT = (1, 3, 8, 8), (1, 8, 8, 8)


@pytest.fixture
def predictor(target):
    return load_onnx(make_small_cnn(), target)


def test_executable_supports_static_dynamic_and_bounded_dims(target):
    executable = lite.load(convert_to_bytes(make_small_cnn(), x="?,3,4..16,8"), target).executable
    assert str(executable.parameters[0]) == "float32[x.0,3,x.2=4..16,8]"
    assert executable.results[0].shape[2] == executable.parameters[0].shape[2]
    output = executable.create_output_tensor(0)
    executable.call_with_validate([output], [make_random_array((2, 3, 16, 8))])
    assert output.dims == (2, 8, 16, 8)
    with pytest.raises(lite.InputError, match=r"input 0 .*4\.\.16.* is float32\[2,3,17,8\]"):
        executable.validate([output], [make_random_array((2, 3, 17, 8))])


@pytest.mark.parametrize("method", ["validate", "call", "call_with_validate"])
@pytest.mark.parametrize(
    ("outputs", "inputs", "message"),
    [
        ([make_random_array(RESULT)], [], "1 inputs"),
        ([make_random_array(RESULT)] * 2, [make_random_array(SHAPE)], "1 outputs"),
        (
            [make_random_array(RESULT)],
            [np.zeros(SHAPE, np.int8)],
            r"input 0 \('x'\) must be float32.* is int8",
        ),
        (
            [make_random_array(RESULT)],
            [make_random_array((1, 3, 8, 7))],
            r"input 0 .*\[1,3,8,8\].*\[1,3,8,7\]",
        ),
        (
            [make_random_array((1, 8, 8, 7))],
            [make_random_array(SHAPE)],
            r"output 0 .*\[1,8,8,8\].*\[1,8,8,7\]",
        ),
        (
            [np.broadcast_to(make_random_array(RESULT), RESULT)],
            [make_random_array(SHAPE)],
            "read-only",
        ),
        ([make_random_array(RESULT)], [make_random_array(SHAPE)[..., ::-1]], "contiguous"),
    ],
)
def test_call_rejects_mismatched_tensors(method, outputs, inputs, message):
    with pytest.raises(lite.LiteError, match=message):
        getattr(load_onnx(make_small_cnn(), "numpy").executable, method)(outputs, inputs)


def test_call_writes_caller_outputs_and_rejects_overlap(predictor):
    executable, x, y = predictor.executable, make_random_array(SHAPE), np.zeros(RESULT, np.float32)
    executable.call([executable.create_output_tensor(0, y)], [executable.create_input_tensor(0, x)])
    assert_identical([y], predictor.run(x))
    with pytest.raises(lite.InputError, match="overlaps"):
        executable.call([y], [y.ravel()[: x.size].reshape(SHAPE)])


def test_create_tensor_returns_pipeline_depth_tensors(predictor):
    executable = predictor.executable
    depth = executable.preferred_pipeline_depth
    frames = [make_random_array(SHAPE, seed) for seed in range(depth)]
    inputs = executable.create_input_tensor("x", frames, pipeline_depth=depth)
    outputs = executable.create_output_tensor(0, pipeline_depth=depth)
    for output, tensor in zip(outputs, inputs, strict=True):
        executable.call([output], [tensor])
    assert depth == 2
    assert_identical([output.data for output in outputs], [predictor.run(x)[0] for x in frames])


def test_performance_data_counts_every_node(target, monkeypatch):
    clock = SimpleNamespace(perf_counter=itertools.count().__next__)
    monkeypatch.setattr("lite.runtime.profile.time", clock)
    predictor = load_onnx(make_small_cnn(), target, profile=True)
    for _ in range(3):
        predictor.run(make_random_array(SHAPE))
    counters = predictor.executable.performance_data()
    assert {node for counter in counters for node in counter.nodes} == set(predictor.placement)
    assert sum(counter.total_macs for counter in counters) == 3 * 8 * 64 * (27 + 9)
    for counter in counters:
        assert counter.call_count == 3
        assert counter.mean_seconds == counter.total_seconds / 3 == 1


def test_save_writes_to_path_or_stream(predictor, tmp_path):
    path, stream, x = tmp_path / "model.litex", io.BytesIO(), make_random_array(SHAPE)
    predictor.executable.save(path)
    predictor.executable.save(stream)
    for source in (path, stream.getvalue()):
        loaded = lite.load_compiled(source)
        assert (loaded.target, loaded.placement) == (predictor.target, predictor.placement)
        assert_identical(loaded.run(x), predictor.run(x))
