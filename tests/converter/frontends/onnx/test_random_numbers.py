"""Random operators: their distributions, their seed, and their equality across targets."""

import functools
import math

import numpy as np
import pytest

import lite
from lite.ops.random import Threefry
from support.models.onnx_models import assert_identical, convert_to_bytes, load_onnx
from support.models.onnx_text import parse_onnx_text

COUNT = 20_000
PROBABILITIES = np.float32([0, 0.1, 0.6, 0.3])
with np.errstate(divide="ignore"):
    INPUTS = [np.tile(np.float32([0, 0.2, 1]), (COUNT, 1)), np.log(PROBABILITIES)[None] + 5]

DISTRIBUTIONS = f"""
test (float[n, 3] p, float[1, 4] logits) => (normal, uniform, wide, first, second, coin, classes) {{
    normal = RandomNormalLike <mean = 3.0, scale = 0.5> (p)
    uniform = RandomUniformLike <low = -1.0, high = 3.0> (p)
    wide = RandomUniform <shape = [{COUNT}], dtype = 11> ()
    first = RandomNormal <shape = [2, 3], seed = 1.5> ()
    second = RandomNormal <shape = [2, 3], seed = 1.5> ()
    coin = Bernoulli <dtype = 9> (p)
    classes = Multinomial <sample_size = {COUNT}> (logits)
}}"""

NESTED_LOOPS = """
test (bool condition) => (y) <int64 count = {3}> {
    y = Loop (count, "") <body = outer (int64 i, bool c) => (bool c2, rows) {
        c2 = Identity (c)
        rows = Loop (count, "") <body = inner (int64 j, bool d) => (bool d2, row) {
            d2 = Identity (d)
            row = If (condition) <
                then_branch = a () => (u) { u = RandomUniform <shape = [4]> () },
                else_branch = b () => (v) { v = RandomNormal <shape = [4]> () }
            >
        }>
    }>
}"""


@functools.cache
def convert_distributions():
    return convert_to_bytes(parse_onnx_text(DISTRIBUTIONS))


def assert_uniform(samples):
    """Assert that `samples` pass the Kolmogorov-Smirnov test for `[0, 1]` at a level of 0.001."""
    distance = np.abs(np.sort(samples, None) - np.linspace(0, 1, samples.size)).max()
    assert distance < 1.95 / math.sqrt(samples.size)


def test_threefry_returns_published_vectors():
    """The vectors are the known-answer tests of the Random123 library."""
    keys, counters, expected = (
        np.array(words, np.uint32).view(np.int64)
        for words in (
            [0, 0, 0xFFFFFFFF, 0xFFFFFFFF, 0x13198A2E, 0x03707344],
            [0, 0, 0xFFFFFFFF, 0xFFFFFFFF, 0x243F6A88, 0x85A308D3],
            [0x6B200159, 0x99BA4EFE, 0x1CB996FC, 0xBB002BE7, 0xC4923A9C, 0x483DF7A0],
        )
    )
    np.testing.assert_array_equal(Threefry().compute(keys, counters), expected, strict=True)


def test_random_operators_follow_their_distributions():
    predictor = lite.load(convert_distributions(), "numpy")
    normal, uniform, wide, first, second, coin, classes = predictor.run(INPUTS)
    assert_uniform((np.vectorize(math.erf)((normal - 3) / 0.5 / math.sqrt(2)) + 1) / 2)
    assert_uniform((uniform + 1) / 4)
    assert_uniform(wide)
    assert (wide.dtype, coin.dtype, classes.dtype) == (np.float64, np.bool_, np.int32)
    assert (wide != wide.astype(np.float32)).all()
    assert_identical([first], [second])
    assert abs(np.corrcoef(normal.ravel(), uniform.ravel())[0, 1]) < 0.02
    np.testing.assert_allclose(coin.mean(0), [0, 0.2, 1], rtol=0.04)
    np.testing.assert_allclose(np.bincount(classes[0]) / COUNT, PROBABILITIES, rtol=0.06)


def test_random_operators_return_same_bits_on_cpu_and_numpy():
    native, reference = (lite.load(convert_distributions(), name) for name in ("cpu", "numpy"))
    for predictor in (native, reference):
        predictor.set_seed(2**64 - 1)
    for _ in range(2):
        assert_identical(native.run(INPUTS), reference.run(INPUTS))


def test_seed_determines_sequence_of_runs(target):
    model = parse_onnx_text("test (float[5] x) => (y) { y = RandomUniformLike (x) }")
    predictor, x = load_onnx(model, target), np.zeros(5, np.float32)

    def run_twice(predictor):
        return np.stack([predictor.run(x)[0] for _ in range(2)])

    default = run_twice(predictor)
    predictor.set_seed(7)
    seeded = run_twice(predictor)
    assert np.unique([default, seeded]).size == 20
    predictor.reset_state()
    assert_identical([run_twice(predictor), run_twice(predictor.clone())], [seeded, default])
    predictor.set_seed(0)
    assert_identical([run_twice(predictor)], [default])
    for seed in (-1, 2**64, 1.5):
        with pytest.raises(lite.InputError, match="seed must be an integer"):
            predictor.set_seed(seed)


def test_random_numbers_differ_between_iterations_and_branches():
    contents = convert_to_bytes(parse_onnx_text(NESTED_LOOPS))
    native, reference = (
        [predictor.run(np.array(condition))[0] for condition in (True, False, True)]
        for predictor in (lite.load(contents, name) for name in ("cpu", "numpy"))
    )
    assert_identical(native, reference)
    assert np.unique(native).size == 3 * 3 * 3 * 4


def test_unused_random_operator_adds_no_state():
    model = parse_onnx_text("test (float[5] x) => (y) { z = RandomNormalLike (x) y = Abs (x) }")
    assert not load_onnx(model, "numpy").executable.is_stateful


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("RandomNormal <shape = [-1, -2]> ()", "negative size"),
        ("RandomUniformLike <dtype = 6> (x)", "must be a float type"),
        ("Multinomial (x)", "must be a float matrix"),
    ],
)
def test_random_operator_rejects_invalid_arguments(call, message):
    with pytest.raises(lite.LiteError, match=message):
        convert_to_bytes(parse_onnx_text(f"test (float[5] x) => (y) {{ y = {call} }}"))
