"""Mixed precision: excluding the candidates with the highest ratio of error to cost saving."""

from collections.abc import Iterator

import numpy as np

from lite.dtypes import Array

# The target noise shrinks by this factor per iteration, so that the search ends quickly.
_TARGET_DECAY = 0.9
# A fixed cost per exclusion, as a fraction of the total saving, which limits their number.
_EXCLUSION_PENALTY = 0.004


def select_exclusions(
    noise: Array, savings: Array, excess: Array, excluded: set[int], iteration: int
) -> Iterator[int]:
    """Yield the indices of the candidates to exclude in addition to `excluded`.

    `excess` is each metric's measured noise divided by its limit. Noise is additive, so the excess
    is attributed to the candidates in proportion to their rows of `noise`. Candidates are then
    chosen greedily, by noise reduction per lost entry of `savings`, until the remainder is below
    the target for `iteration`.
    """
    is_applied = np.array([index not in excluded for index in range(len(noise))])
    contributions = (noise + 1e-300) * is_applied[:, None]
    contributions *= excess / contributions.sum(0)
    costs = savings + _EXCLUSION_PENALTY * savings.sum()
    required_reduction = np.where(excess > 1, excess - _TARGET_DECAY**iteration, 0)
    while (required_reduction > 0).any() and is_applied.any():
        gains = (np.minimum(contributions, required_reduction.clip(0)) / np.maximum(excess, 1)).sum(
            1
        )
        best_index = int(np.where(is_applied, gains / costs, -1).argmax())
        is_applied[best_index] = False
        required_reduction -= contributions[best_index]
        yield best_index
