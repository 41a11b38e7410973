"""A model with layers before and after a selection, for the targets that Python drives."""

import numpy as np

from support.models.onnx_models import make_random_array
from support.models.onnx_text import parse_onnx_text

_TEXT = """g (float[24,32] x, bool[24] mask) => (float[?,32] y, float[?,32] z) {
    [first] h = MatMul(x, u)
    rows = Compress<axis = 0>(h, mask)
    [second] m = MatMul(rows, v)
    y = Relu(m)
    count = Constant<value_int = 2>()
    z = Loop(count, , y) <body = step (int64 i, bool c, float[?,32] s) => (bool d, float[?,32] t) {
        d = Identity(c)
        [third] p = MatMul(s, u)
        t = Concat<axis = 0>(s, p)
    }>
}"""


def make_row_selector():
    weights = {name: make_random_array((32, 32), seed) / 6 for seed, name in enumerate("uv")}
    return parse_onnx_text(_TEXT, **weights)


def list_row_selector_inputs():
    """Return inputs that select different numbers of rows, including none and all."""
    return [
        [make_random_array((24, 32), seed), np.arange(24) < count]
        for seed, count in enumerate((5, 0, 24, 1, 5, 17))
    ]
