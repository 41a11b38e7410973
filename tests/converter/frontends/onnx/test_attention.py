"""Attention operators with a past must reach the cpu target's fused kernel."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import lite
from lite.format import read_model
from lite_targets.cpu.compiler.planning.attention_fusion import fuse_attention
from support.models.onnx_models import (
    assert_close,
    convert_to_bytes,
    make_onnx_model,
    make_onnx_node,
    make_random_array,
)

HEADS = {"q": ("b", "n", 32), "k": ("b", "n", 16), "v": ("b", "n", 16)}
PAST = dict.fromkeys(["past_k", "past_v"], ("b", 2, "past", 8))
OUTPUTS = ["y", "present_k", "present_v"]


def assert_fused(model_bytes):
    names = [node.op.op_name for node in fuse_attention(read_model(model_bytes)).nodes]
    assert (names.count("attention"), names.count("softmax")) == (1, 0)


@pytest.mark.parametrize(
    ("opset", "is_causal", "has_mask", "target"),
    [(23, 1, False, "numpy"), (23, 0, True, "numpy"), (24, 1, True, "cpu")],
)
def test_standard_attention_is_fused_and_matches_reference(opset, is_causal, has_mask, target):
    node = make_onnx_node(
        "Attention",
        f"q k v {'mask' if has_mask else '_'} past_k past_v",
        " ".join(OUTPUTS),
        q_num_heads=4,
        kv_num_heads=2,
        is_causal=is_causal,
    )
    shapes = HEADS | PAST | ({"mask": ("masks", 1, "n", "total")} if has_mask else {})
    model = make_onnx_model([node], shapes, OUTPUTS, opset=opset)
    assert_fused(model_bytes := convert_to_bytes(model))
    predictor = lite.load(model_bytes, target)
    for count, past_count, mask_count in ((5, 0, 2), (1, 20, 1), (3, 18, 2)):
        total_count = count + past_count - (opset >= 24)
        sizes = {"b": 2, "n": count, "past": past_count, "masks": mask_count, "total": total_count}
        feeds = {
            name: make_random_array([sizes.get(dim, dim) for dim in shape], seed)
            for seed, (name, shape) in enumerate(shapes.items())
        }
        if has_mask:
            feeds["mask"][0, 0, 0] = -np.inf
        assert_close(predictor.run(feeds), ReferenceEvaluator(model).run(None, feeds))


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        (
            "GroupQueryAttention",
            "q k v past_k past_v last total",
            {"num_heads": 4, "kv_num_heads": 2},
        ),
        ("MultiHeadAttention", "k k v _ _ _ past_k past_v", {"num_heads": 2, "unidirectional": 1}),
    ],
)
def test_onnx_runtime_attention_is_fused(op_type, inputs, attributes):
    node = make_onnx_node(op_type, inputs, " ".join(OUTPUTS), domain="com.microsoft", **attributes)
    lengths = {"last": np.zeros(1, np.int32), "total": np.zeros((), np.int32)}
    shapes = {name: (1, *shape[1:]) for name, shape in (HEADS | PAST).items()}
    model = make_onnx_model([node], shapes | lengths, OUTPUTS)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    assert_fused(convert_to_bytes(model))
