"""The staging fast path for repeated runs on small inputs does not change any result."""

import numpy as np
import pytest

import lite
from support.models.onnx_models import load_onnx, make_onnx_model, make_onnx_node

A, B = np.float32([5, 7]), np.float32([1, 2])


@pytest.fixture
def predictor(target):
    return load_onnx(
        make_onnx_model([make_onnx_node("Sub", "a b")], {"a": ["n"], "b": ["n"]}), target
    )


def test_staged_run_accepts_alternating_input_forms(predictor):
    input_forms = [
        lambda a, b: [a, b],
        lambda a, b: (a, b),
        lambda a, b: {"a": a, "b": b},
        lambda a, b: {"b": b, "a": a},
        lambda a, b: [a, b.astype(np.float64)],
        lambda a, b: [a.tolist(), b],
    ]
    random, pairs = np.random.default_rng(0), []
    for _ in range(300):
        a, b = random.standard_normal((2, random.choice([2, 2, 2, 3])), np.float32)
        b = a if random.random() < 0.1 else b
        pairs.append((predictor.run(random.choice(input_forms)(a, b))[0], a - b))
    assert all(np.array_equal(*pair) for pair in pairs)


@pytest.mark.parametrize(
    "invalid", [[A], [A, B, B], [A, np.float32([1, 2, 3])], {"a": A, "c": B}, [A, np.int8([1, 2])]]
)
def test_staged_run_rejects_invalid_inputs(predictor, invalid):
    predictor.run({"a": A, "b": B} if isinstance(invalid, dict) else [A, B])
    with pytest.raises(lite.LiteError):
        predictor.run(invalid)


def test_staged_run_interleaves_with_zero_copy_run_and_close(predictor):
    assert predictor.run([A, B])[0].tolist() == [4, 5]
    for index, array in enumerate((B, A)):
        predictor.input_tensor(index).share_data_with(lite.TensorLite.from_array(array))
    predictor.zero_copy_run()
    assert predictor.run([A, B * 2])[0].tolist() == [3, 3]
    assert predictor.output_tensor(0).data.tolist() == [-4, -5]
    predictor.close()
    with pytest.raises(lite.StateError):
        predictor.run([A, B])


def test_staged_run_restores_shapes_after_arena_growth(target):
    nodes = [make_onnx_node("Sub", "a b", "d"), make_onnx_node("Concat", "d a d", axis=0)]
    predictor = load_onnx(make_onnx_model(nodes, {"a": ["n"], "b": ["n"]}), target)
    for size in [*range(1, 12), 100_000, *range(12, 0, -1)] * 2:
        a, b = np.arange(size, dtype=np.float32), np.ones(size, np.float32)
        assert np.array_equal(predictor.run([a, b])[0], np.concatenate([a - 1, a, a - 1]))
