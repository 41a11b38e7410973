import operator
import random

import pytest

from lite.ir.extent import evaluate_dim, get_bounds, make_dynamic_dim, maximum, minimum

OPERATIONS = [
    (operator.add, operator.add), (operator.sub, operator.sub), (operator.mul, operator.mul),
    (minimum, min), (maximum, max),
]  # fmt: skip


@pytest.mark.parametrize("seed", range(20))
def test_extent_evaluates_like_integers_within_bounds(seed):
    rng = random.Random(seed)
    sizes = {"a": rng.randint(0, 50), "b": rng.randint(3, 9)}
    expressions = [
        (make_dynamic_dim("a", 0, 50), sizes["a"]),
        (make_dynamic_dim("b", 3, 9), sizes["b"]),
        (2, 2),
        (-7, -7),
    ]
    for _ in range(40):
        (left, x), (right, y), divisor = (
            rng.choice(expressions),
            rng.choice(expressions[:4]),
            rng.randint(1, 6),
        )
        symbolic, concrete = rng.choice(OPERATIONS)
        expressions += [(symbolic(left, right), concrete(x, y)), (left // divisor, x // divisor)]
    for expression, value in expressions:
        low, high = get_bounds(expression)
        assert low <= evaluate_dim(expression, sizes) == value <= high


def test_equal_extents_compare_equal():
    height, width = make_dynamic_dim("h"), make_dynamic_dim("w")
    halve_size = lambda size: (size + 2 - 3) // 2 + 1  # noqa: E731
    assert halve_size(halve_size(height)) == (height + 3) // 4
    assert height * width * 6 // (width * 2) == 3 * height
    assert height + 1 - height == 1
