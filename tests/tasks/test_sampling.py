"""The samplers draw from the distribution that a full sort gives."""

import numpy as np
import pytest

import lite
from lite.tasks.sampling import Sampler, SamplingOptions

DRAW_COUNT = 800


def compute_probabilities(logits, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0):
    order = np.argsort(-logits)
    weights = np.exp((logits[order].astype(float) - logits.max()) / temperature)
    weights[top_k or len(weights) :] = 0
    weights[weights.cumsum() - weights >= top_p * weights.sum()] = 0
    weights[weights < min_p] = 0
    return (weights / weights.sum())[order.argsort()]


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 1.5},
        {"top_k": 5},
        {"top_k": 2000, "temperature": 4},
        {"top_p": 0.6},
        {"top_p": 0.05, "temperature": 3},
        {"top_p": 0.5, "temperature": 20},
        {"top_p": 0.999, "temperature": 0.7},
        {"min_p": 0.1},
        {"temperature": 2, "top_k": 40, "top_p": 0.7, "min_p": 0.2},
    ],
    ids=str,
)
def test_sampler_matches_reference_distribution(options):
    logits = np.random.default_rng(0).normal(0, 3, 3000).astype(np.float32)
    logits[-1], logits[::7] = logits.max() + 0.5, -np.inf
    expected = compute_probabilities(logits, **options)
    sampler = Sampler(SamplingOptions(**options), [], seed=0)
    token_ids = [sampler.select_token(logits.copy()) for _ in range(DRAW_COUNT)]
    assert expected[token_ids].all()
    assert {*np.flatnonzero(expected > 0.02)} <= {*token_ids}
    errors = np.bincount(token_ids, minlength=logits.size) / DRAW_COUNT - expected
    # This is the bound of a Kolmogorov-Smirnov test at the 0.1% level.
    assert abs(errors[np.argsort(logits)].cumsum()).max() < 1.95 / DRAW_COUNT**0.5


@pytest.mark.parametrize(
    "options", [{}, {"top_k": 1}, {"top_p": 0}, {"min_p": 1}, {"temperature": 1e-30}], ids=str
)
def test_sampler_is_greedy_at_extreme_options(options):
    logits = np.float32([-3e38, 1.9, 2.1, 2.0])
    assert Sampler(SamplingOptions(**options), []).select_token(logits) == 2


def test_repetition_penalty_applies_once_to_prompt_and_generated_tokens():
    sampler = Sampler(SamplingOptions(repetition_penalty=2), [0, 0])
    assert [sampler.select_token(np.float32([5, 4, 3, 2.1])) for _ in range(4)] == [1, 2, 0, 0]
    assert sampler.select_token(np.float32([-1, -1, -1, -1.5])) == 3


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_sampler_rejects_non_finite_logits(value):
    with pytest.raises(lite.MalformedModelError, match="must be finite"):
        Sampler(SamplingOptions(), []).select_token(np.float32([0, value]))
