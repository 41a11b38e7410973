"""ONNX's searches with results of data-dependent size, against ONNX Runtime."""

import numpy as np
import pytest

from support.models.onnx_models import load_onnx
from support.models.onnx_text import assert_matches_onnx_runtime, parse_onnx_text

TARGETS = ["numpy", "cpu"]


@pytest.mark.parametrize("target", TARGETS)
def test_searches_match_onnx_runtime(target):
    outputs = "nonzero, rows, elements, u0, u1, u2, u3, v0, v1, v2, v3, w0, w1, w2, w3, top, ranks"
    model = parse_onnx_text(
        f"""g (float[n, 2, m] x, bool[c] keep, int64[1] k) => ({outputs}) {{
            nonzero = NonZero(x)
            rows = Compress<axis = -1>(x, keep)
            elements = Compress(x, keep)
            u0, u1, u2, u3 = Unique(x)
            v0, v1, v2, v3 = Unique<axis = 2>(x)
            w0, w1, w2, w3 = Unique<axis = 0, sorted = 0>(x)
            top, ranks = TopK(x, k)
        }}"""
    )
    rng = np.random.default_rng(0)
    samples = [
        {
            "x": rng.integers(0, high, shape).astype(np.float32),
            "keep": rng.random(length) < 0.3 * high - 0.3,
            "k": [k],
        }
        for shape, high, length, k in [
            ((9, 2, 1), 2, 1, 1),
            ((2, 2, 70), 3, 50, 9),
            ((3, 2, 4), 1, 4, 0),
            ((1, 2, 5), 4, 30, 5),
        ]
    ]
    assert_matches_onnx_runtime(model, target, *samples)


@pytest.mark.parametrize("target", TARGETS)
def test_scatter_mean_does_not_overflow(target):
    text = """g (int64[3] x, int64[4] i, int64[4] u) => (y) {
        y = ScatterElements<reduction = "mean">(x, i, u)
    }"""
    x, updates = [2**63 - 1, -(2**63), 7], [2**63 - 2, 2**63 - 9, -(2**63), -3]
    inputs = [np.array(array, np.int64) for array in (x, [0, 0, 1, 1], updates)]
    (result,) = load_onnx(parse_onnx_text(text, 29), target).run(inputs)
    assert result.tolist() == [(x[0] + sum(updates[:2])) // 3, (x[1] + sum(updates[2:])) // 3, 7]
