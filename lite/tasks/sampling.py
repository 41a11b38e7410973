"""Selecting the next token from logits.

A softmax or a sort of a large vocabulary takes as long as a small model's layers. So the samplers
read it only to find the maxima of small groups, and use those as bounds. They remain exact.
"""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lite.dtypes import Array
from lite.errors import InputError, MalformedModelError

_GROUP_SIZE = 32
_PROPOSAL_COUNT = 4 * _GROUP_SIZE
"""The number of tokens that are proposed at once. At least 1 in `_GROUP_SIZE` is accepted."""
_MAX_ATTEMPTS = 8
_MIN_EXPONENT = -80.0
"""Smaller weights would be subnormal, which is slow."""
_MIN_TEMPERATURE = 1e-6


@dataclass(frozen=True)
class SamplingOptions:
    """The penalty applies first, and then the other options in this order, as in `transformers`."""

    temperature: float | None = None
    """0 is greedy decoding. None means 1 if `top_k`, `top_p` or `min_p` is set, and otherwise 0."""
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0

    def __post_init__(self) -> None:
        if self.temperature is not None:
            check_number("temperature", self.temperature, 0, 1000)
        check_number("top_k", self.top_k, 0, math.inf, is_integer=True)
        check_number("top_p", self.top_p, 0, 1)
        check_number("min_p", self.min_p, 0, 1)
        check_number("repetition_penalty", self.repetition_penalty, 0.001, 1000)


def check_number(
    name: str, value: object, low: float, high: float, is_integer: bool = False
) -> None:
    """Raise `InputError` unless the option `name` has a `value` from `low` to `high`."""
    is_number = isinstance(value, numbers.Integral if is_integer else numbers.Real)
    if not is_number or not low <= value <= high:  # type: ignore[operator]
        kind = "an integer" if is_integer else "a number"
        bounds = f"of at least {low}" if high == math.inf else f"in [{low}, {high}]"
        raise InputError(f"{name} must be {kind} {bounds}, got {value!r}")


class _Distribution:
    """The softmax of `logits`, as weights of which the largest is 1. A group is a column."""

    def __init__(self, logits: Array, maximum: float, temperature: float) -> None:
        self.size, self._maximum, self._temperature = logits.size, maximum, temperature
        if padding := -logits.size % _GROUP_SIZE:
            logits = np.append(logits, np.full(padding, -np.inf, logits.dtype))
        self.logits, self.groups = logits, logits.reshape(_GROUP_SIZE, -1)
        self.maxima = self.groups.max(axis=0)

    def compute_weights(self, logits: Array) -> Array:
        exponents = logits - self._maximum
        exponents *= 1 / self._temperature
        exponents[exponents < _MIN_EXPONENT] = _MIN_EXPONENT
        return np.exp(exponents, out=exponents)

    def find_top_k(self, count: int) -> Array:
        """Return the `count` most likely tokens, and those that tie with the last."""
        group_count = self.maxima.size
        low = np.partition(self.maxima, -count)[-count] if count <= group_count else -np.inf
        row_starts = np.arange(0, self.logits.size, group_count)[:, None]
        token_ids = (row_starts + np.flatnonzero(self.maxima >= low)).ravel()
        logits = self.logits[token_ids]
        return token_ids[logits >= np.partition(logits, -count)[-count]]

    @cached_property
    def total_weight(self) -> float:
        return float(self.compute_weights(self.logits).sum())

    def sum_weights_above(self, logit: float) -> float:
        """Return the total weight of the tokens whose logits exceed `logit`."""
        logits = self.groups.compress(self.maxima > logit, axis=1).ravel()
        return float(self.compute_weights(logits.compress(logits > logit)).sum())


class Sampler:
    """Selects the tokens that follow `prompt_ids`. Without a `seed`, the system provides one."""

    def __init__(
        self, options: SamplingOptions, prompt_ids: Sequence[int], seed: int | None = None
    ) -> None:
        if seed is not None:
            check_number("seed", seed, 0, math.inf, is_integer=True)
        has_filter = options.top_k > 0 or options.top_p < 1 or options.min_p > 0
        self._temperature = float(
            has_filter if options.temperature is None else options.temperature
        )
        self._options, self._random = options, np.random.default_rng(seed)
        self._penalized_ids = np.array([*set(prompt_ids)], np.intp)

    def select_token(self, logits: Array) -> int:
        """Return the next token for the float32 vector `logits`, which it may overwrite."""
        penalty, penalized_ids = self._options.repetition_penalty, self._penalized_ids
        if penalty != 1:
            values = logits[penalized_ids]
            logits[penalized_ids] = np.where(values < 0, values * penalty, values / penalty)
        token_id = int(logits.argmax())
        if not math.isfinite(maximum := float(logits[token_id])):
            raise MalformedModelError(f"the model's largest logit must be finite, got {maximum}")
        if self._temperature >= _MIN_TEMPERATURE and self._options.top_k != 1:
            with np.errstate(over="ignore"):
                token_id = self._sample_token(_Distribution(logits, maximum, self._temperature))
        if penalty != 1 and token_id not in penalized_ids:
            self._penalized_ids = np.append(penalized_ids, token_id)
        return token_id

    def _sample_token(self, distribution: _Distribution) -> int:
        if 0 < self._options.top_k < distribution.size:
            return self._sample_from(distribution.find_top_k(self._options.top_k), distribution)
        if (token_id := self._sample_by_rejection(distribution)) is not None:
            return token_id
        return self._sample_from(np.arange(distribution.size), distribution)

    def _sample_from(self, token_ids: Array, distribution: _Distribution) -> int:
        """Return one of `token_ids`, after applying `top_p` and `min_p` by sorting them."""
        weights = distribution.compute_weights(distribution.logits[token_ids])
        descending = np.sort(weights)[::-1]
        sums = descending.cumsum(dtype=np.float64)
        min_weight = descending[sums.searchsorted(self._options.top_p * sums[-1])]
        weights *= weights >= max(min_weight, self._options.min_p)
        return int(token_ids[self._draw_indices(weights, 1)[0]])

    def _sample_by_rejection(self, distribution: _Distribution) -> int | None:
        """Return a token, or None if all attempts fail, as they may with a small `top_p`."""
        top_p, min_p = self._options.top_p, self._options.min_p
        bounds = distribution.compute_weights(distribution.maxima)
        min_total_weight = float(bounds.sum())
        groups = np.flatnonzero(bounds >= min_p)
        for _ in range(_MAX_ATTEMPTS):
            columns = groups[self._draw_indices(bounds[groups], _PROPOSAL_COUNT)]
            token_ids = (
                self._random.integers(_GROUP_SIZE, size=columns.size) * bounds.size + columns
            )
            weights = distribution.compute_weights(distribution.logits[token_ids])
            thresholds = np.maximum(self._random.random(columns.size) * bounds[columns], min_p)
            for token_id in token_ids[weights >= thresholds][:1].tolist():
                if top_p == 1:
                    return token_id
                weight = distribution.sum_weights_above(distribution.logits[token_id])
                if weight < top_p * min_total_weight or weight < top_p * distribution.total_weight:
                    return token_id
        return None

    def _draw_indices(self, weights: Array, count: int) -> Array:
        """Return `count` independent indices, with probabilities proportional to `weights`."""
        sums = weights.cumsum(dtype=np.float64)
        return sums.searchsorted((1 - self._random.random(count)) * sums[-1])
