"""Attention over a cache that grows across runs, and weights that two nodes share."""

from itertools import pairwise

import numpy as np
import pytest

import lite
from lite.dtypes import FLOAT32, INT64, UINT8
from lite.format import serialize_model
from lite.ir.extent import make_dynamic_dim
from lite.ir.value import Value
from lite.ops.attention import Attention
from lite.ops.block_dense import BlockDense, BlockGather
from lite.ops.linear import Dense
from lite.ops.movement import Gather
from lite_converter.building.builder import Builder
from lite_converter.frontends.common.kv_cache import DecoderState

CAPACITY, HEAD_COUNTS, WIDTH = 320, (6, 2, 2), 24
RANDOM = np.random.default_rng(0)
HEADS = [RANDOM.standard_normal((1, CAPACITY, count, WIDTH), FLOAT32) for count in HEAD_COUNTS]


def build_decoder(cache_dtype="f4", window=0):
    b, length = Builder(), make_dynamic_dim("n")
    heads = [Value(f"x{i}", FLOAT32, (1, length, x, WIDTH)) for i, x in enumerate(HEAD_COUNTS)]
    state = DecoderState(b, CAPACITY, np.dtype(cache_dtype))
    result = state.build_self_attention(Attention(0.2, True, window), *heads)
    state.advance(length)
    return b.build_graph(heads, [("y", result)])


def compute_expected(window=0):
    """Return causal attention on `HEADS` by its definition, in float64."""
    queries, keys, values = (x[0].astype(float).repeat(6 // x.shape[2], 1) for x in HEADS)
    weights = np.exp(0.2 * np.einsum("qhc,khc->hqk", queries, keys))
    weights = np.triu(np.tril(weights), 1 - (window or CAPACITY))
    return np.einsum("hqk,khc->qhc", weights / weights.sum(2, keepdims=True), values)[None]


def run_range(predictor, start, end):
    return predictor.run([x[:, start:end] for x in HEADS])[0]


@pytest.mark.parametrize(
    ("cache_dtype", "window", "tolerance"), [("f4", 0, 1e-5), ("f2", 70, 3e-3), ("i1", 0, 3e-2)]
)
def test_cached_attention_matches_definition_across_runs(target, cache_dtype, window, tolerance):
    predictor = lite.load(serialize_model(build_decoder(cache_dtype, window)), target, threads=2)
    bounds = [0, 1, 2, 17, 17, 18, 290, 291, 319, CAPACITY]
    results = [run_range(predictor, *pair) for pair in pairwise(bounds)]
    np.testing.assert_allclose(np.hstack(results), compute_expected(window), atol=tolerance)


def test_cached_attention_overflow_raises_and_keeps_cache(target):
    predictor = lite.load(serialize_model(build_decoder()), target)
    run_range(predictor, 0, 300)
    with pytest.raises(lite.OutOfRangeError, match="capacity of 320 positions"):
        run_range(predictor, 0, 21)
    np.testing.assert_allclose(
        run_range(predictor, 300, 320), compute_expected()[:, 300:], atol=1e-5
    )


def test_cached_attention_ignores_truncated_nonfinite_positions(target):
    predictor = lite.load(serialize_model(build_decoder()), target)
    run_range(predictor, 0, 5)
    predictor.run([np.full_like(x[:, :40], np.nan) for x in HEADS])
    predictor.truncate_cache(5)
    results = [run_range(predictor, 5, 6), run_range(predictor, 6, 9)]
    np.testing.assert_allclose(np.hstack(results), compute_expected()[:, 5:9], atol=1e-5)


def test_load_rejects_cache_with_second_use():
    graph = build_decoder()
    node = next(node for node in graph.nodes if node.op.op_name == "cached_attention")
    b = Builder()
    b.copy(node.inputs[3])
    graph.nodes += b.nodes
    with pytest.raises(lite.MalformedModelError, match="state with no other use"):
        lite.load(serialize_model(graph), "numpy")


@pytest.mark.parametrize("is_quantized", [False, True])
def test_tied_embedding_is_compiled_once(is_quantized):
    b, token = Builder(), Value("token", INT64, (1,))
    bias = b.add_zeros((4096,), FLOAT32)
    if is_quantized:
        packed = RANDOM.integers(0, 256, (4096, 8, 16), UINT8)
        weights = [*map(b.add_constant, (packed, np.ones((4096, 8), "f2"), np.uint8([[8]])))]
        row = b.add_op(BlockGather(), token, *weights)
        logits = b.add_op(BlockDense(4, True), row, *weights, bias)
    else:
        table = b.add_constant(RANDOM.standard_normal((4096, 40), FLOAT32))
        logits = b.add_op(Dense(), b.add_op(Gather(wraps=False), table, token), table, bias)
    contents = serialize_model(b.build_graph([token], [("logits", logits)]))
    predictor = lite.load(contents)
    assert len(predictor.executable.serialize()) < 1.1 * len(contents)
    (expected,) = lite.load(contents, "numpy").run(np.int64([4095]))
    np.testing.assert_allclose(predictor.run(np.int64([4095]))[0], expected, rtol=1e-4, atol=1e-2)
    with pytest.raises(lite.OutOfRangeError):
        predictor.run(np.int64([4096]))
