"""Transforms with arguments from data, determinants and n-grams, compared with ONNX Runtime."""

import numpy as np
import pytest

from support.models.onnx_models import make_random_array
from support.models.onnx_nodes import NodeCase, Variable, assert_cases_match_onnx_runtime


def make_variable(*shape):
    return Variable(make_random_array(shape))


def make_scalars(*values):
    return [Variable(np.int64(value)) for value in values]


def make_ngram_case(mode):
    tokens = Variable(np.random.default_rng(0).integers(0, 3, (4, 9)), {0: "batch", 1: "length"})
    return NodeCase(
        "TfIdfVectorizer",
        tokens,
        mode=mode,
        min_gram_length=1,
        max_gram_length=3,
        max_skip_count=4,
        pool_int64s=[2, 0, 0, 1, 2, 2, 1, 0, 2],
        ngram_counts=[0, 2, 6],
        ngram_indexes=[3, 0, 4, 1, 2],
        weights=[0.5, 2.0, 3.0, 0.1, 7.0],
    )


STEP, LENGTH, NEGATIVE_AXIS = make_scalars(3, 8, -3)
SINGULAR = np.array([[[0, 1, 2], [0, 3, 4], [0, 5, 7]], [[0, 1, 0], [0, 0, 1], [2, 0, 0]]], "f4")
CASES = [
    NodeCase("DFT", make_variable(2, 6, 5, 1), LENGTH, NEGATIVE_AXIS, onesided=1),
    NodeCase("DFT", make_variable(2, 6, 5, 2), None, *make_scalars(2), inverse=1),
    NodeCase("STFT", make_variable(2, 30, 1), STEP, make_variable(8)),
    NodeCase("STFT", make_variable(2, 30, 2), STEP, None, LENGTH, onesided=0),
    NodeCase("MelWeightMatrix", *make_scalars(40, 256, 16000), np.float32(20), np.float32(7600)),
    NodeCase("Det", make_variable(2, 3, 6, 6)),
    NodeCase("Det", make_variable(1, 1)),
    NodeCase("Det", Variable(SINGULAR)),
    *map(make_ngram_case, ("TF", "IDF", "TFIDF")),
]


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_operator_matches_onnx_runtime(case):
    assert_cases_match_onnx_runtime([case], "numpy")
