"""State that starts as zeros, and the length of an attention cache."""

import pickle
import sys

import numpy as np
import pytest

import lite
from lite.dtypes import FLOAT32
from lite.format import container, read_model, schema_generated, serialize_model
from lite.ir.extent import make_dynamic_dim
from lite.ir.value import Value
from lite.ops.attention import Attention
from lite.system.memory import ZeroPages
from lite_converter.building.builder import Builder
from lite_converter.frontends.common.kv_cache import DecoderState
from support.models.onnx_models import convert_to_bytes, make_small_cnn

CAPACITY, WIDTH = 1 << 14, 16
CACHE_BYTES = 2 * CAPACITY * WIDTH * 4
HEADS = np.random.default_rng(0).normal(size=(1, 6, 1, WIDTH)).astype(np.float32)


@pytest.fixture(scope="module")
def contents():
    """A model that returns the causal self-attention of all its inputs so far."""
    b, count = Builder(), make_dynamic_dim("token_count", 1, CAPACITY)
    heads, state = Value("heads", FLOAT32, (1, count, 1, WIDTH)), DecoderState(b, CAPACITY, FLOAT32)
    result = state.build_self_attention(Attention(scale=0.25, is_causal=True), *[heads] * 3)
    state.advance(count)
    return bytes(serialize_model(b.build_graph([heads], [("result", result)])))


@pytest.fixture
def predictor(contents, target):
    return lite.load(contents, target)


def assert_continues(run, start, end):
    """Assert that `run` of the positions `[start, end)` attends to exactly the earlier ones."""
    x = HEADS[0, :end, 0]
    weights = np.tril(np.exp(0.25 * x @ x.T))
    expected = (weights / weights.sum(1, keepdims=True) @ x)[start:]
    (result,) = run(HEADS[:, start:end].copy())
    np.testing.assert_allclose(result[0, :, 0], expected, atol=1e-5)


def get_format_version(contents):
    return schema_generated.Model.GetRootAs(contents, 4).Version()


def test_zero_state_takes_no_space_and_requires_format_2(contents, monkeypatch):
    assert len(contents) < 10_000
    assert len(lite.load(contents).executable.serialize()) < CACHE_BYTES // 10
    assert get_format_version(contents) == 2
    assert get_format_version(convert_to_bytes(make_small_cnn())) == 1
    monkeypatch.setattr(container, "VERSION", 1)
    with pytest.raises(lite.UnsupportedError, match=r"has format 2 .* upgrade edgelite"):
        read_model(contents)


def test_truncate_cache_and_reset_state_rewind_the_sequence(predictor):
    assert predictor.get_cache_length() == 0
    assert_continues(predictor.run, 0, 3)
    predictor.run(-HEADS)
    assert predictor.get_cache_length() == 9
    predictor.truncate_cache(np.int64(3))
    assert_continues(predictor.run, 3, 6)
    predictor.reset_state()
    assert predictor.get_cache_length() == 0
    assert_continues(predictor.run, 0, 2)


def test_truncate_cache_rejects_invalid_length(predictor):
    assert_continues(predictor.run, 0, 2)
    for length in (-1, 3, 2**70):
        with pytest.raises(lite.OutOfRangeError, match=rf"in \[0, 2\], got {length}"):
            predictor.truncate_cache(length)
    with pytest.raises(lite.InputError, match=r"length must be an integer, got 1\.0"):
        predictor.truncate_cache(1.0)
    assert_continues(predictor.run, 2, 4)
    predictor.close()
    with pytest.raises(lite.StateError, match="closed"):
        predictor.get_cache_length()


def test_get_cache_length_rejects_model_without_cache():
    with pytest.raises(lite.UnsupportedError, match="no attention cache"):
        lite.load(convert_to_bytes(make_small_cnn()), "numpy").get_cache_length()


def test_clone_and_pickled_copy_start_with_empty_cache(predictor):
    assert_continues(predictor.run, 0, 2)
    for copy in (predictor.clone(), pickle.loads(pickle.dumps(predictor))):
        assert copy.get_cache_length() == 0
        copy.run(-HEADS)
        copy.reset_state()
        assert_continues(copy.run, 0, 5)
    assert_continues(predictor.run, 2, 4)


def test_executable_call_has_separate_cache(predictor):
    def call_executable(heads):
        predictor.executable.call(outputs := [np.empty_like(heads)], [heads])
        return outputs

    predictor.run(-HEADS)
    assert_continues(call_executable, 0, 2)
    assert_continues(call_executable, 2, 3)
    assert predictor.get_cache_length() == 6
    predictor.reset_state()
    assert_continues(call_executable, 0, 4)


def test_memory_limit_includes_cache(contents, target):
    with pytest.raises(lite.MemoryLimitError, match="memory_limit"):
        lite.load(contents, target, memory_limit=CACHE_BYTES - 1).run(HEADS)
    assert_continues(lite.load(contents, target, memory_limit=2 * CACHE_BYTES).run, 0, 6)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot fork")
def test_forked_child_has_private_copy_of_cache(predictor):
    from support.harness.child_process import ChildProcess

    assert_continues(predictor.run, 0, 2)
    child = ChildProcess(
        lambda: assert_continues(predictor.run, 2, 4),
        predictor.reset_state,
        lambda: predictor.run(-HEADS),
        predictor.get_cache_length,
    )
    assert child.get_result() == 6
    assert_continues(predictor.run, 2, 5)


@pytest.mark.parametrize("platform", [sys.platform, "win32"])
def test_zero_pages_clear_restores_zeros(platform, monkeypatch):
    pages = ZeroPages(10_001)
    pages.array[::100] = 1
    monkeypatch.setattr(sys, "platform", platform)
    pages.clear()
    assert pages.array.size == 10_001 and not pages.array.any()
