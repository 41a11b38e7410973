"""Attention in the forms that TFLite's exporters write must reach the cpu target's fused kernel."""

import numpy as np
import pytest

from lite_targets.cpu.compiler.planning.attention_fusion import fuse_attention
from support.models.tflite_builder import TfliteBuilder

LENGTH, HEAD_COUNT, WIDTH = 20, 4, 8


def build_attention(form):
    builder = TfliteBuilder()

    def add_heads(count, order=(0, 2, 1, 3)):
        x = builder.add_random_input(1, LENGTH, count, WIDTH)
        if count != HEAD_COUNT:
            x = builder.add_op("RESHAPE", x, np.int32([LENGTH, count, 1, WIDTH]))
            x = builder.add_op("BROADCAST_TO", x, np.int32([LENGTH, count, 2, WIDTH]))
            x = builder.add_op("RESHAPE", x, np.int32([1, LENGTH, HEAD_COUNT, WIDTH]))
        return builder.add_op("TRANSPOSE", x, np.int32(order))

    key_head_count = HEAD_COUNT // 2 if form == "grouped" else HEAD_COUNT
    queries = builder.add_op("MUL", add_heads(HEAD_COUNT), np.float32([WIDTH**-0.5]))
    keys = add_heads(key_head_count, (0, 2, 1, 3) if form == "adjoint" else (0, 2, 3, 1))
    scores = builder.add_op("BATCH_MATMUL", queries, keys, adjY=form == "adjoint")
    if form == "select":
        scores = builder.add_op(
            "SELECT_V2", np.tri(LENGTH, dtype=bool), scores, np.float32([-3e38])
        )
    else:
        scores = builder.add_op("ADD", scores, builder.add_random_input(1, 1, 1, LENGTH))
    weights = builder.add_op("SOFTMAX", scores, beta=0.5 if form == "beta" else 1.0)
    return builder.set_outputs([builder.add_op("BATCH_MATMUL", weights, add_heads(key_head_count))])


@pytest.mark.parametrize("form", ["adjoint", "select", "beta", "grouped"])
def test_attention_is_fused_and_matches_litert(form):
    builder = build_attention(form)
    graph = fuse_attention(builder.load_predictor("numpy").executable.graph)
    assert [node.op.op_name for node in graph.nodes].count("attention") == 1
    builder.assert_matches_litert("cpu")
