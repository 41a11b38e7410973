"""`PrefixCache`: running a language model only on the tokens that its cache lacks."""

import numpy as np

from lite.dtypes import Array
from lite.errors import StateError
from lite.ir.extent import get_bounds
from lite.runtime.predictor import Predictor
from lite.system.locks import CallLock

MAX_CHUNK_LENGTH = 256
"""The most tokens in one run. It bounds the arena, and the time until Ctrl-C takes effect."""


class PrefixCache:
    """Records the tokens in the attention cache of `predictor`, which others may use too."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._lock = predictor, CallLock("the text generator")
        self._chunk_length = min(MAX_CHUNK_LENGTH, get_bounds(predictor.inputs[0].shape[1])[1])
        self._token_ids: list[int] = []
        """A prefix of the cache, as long as the predictor has `_rewind_count`."""
        self._rewind_count = predictor.rewind_count

    def compute_logits(self, token_ids: list[int]) -> tuple[Array, int]:
        """Return the logits after `token_ids`, and the number of those that were in the cache."""
        predictor = self._predictor
        with self._lock.hold():
            reused_count = self._truncate_to_prefix(token_ids[:-1])
            for start in range(reused_count, len(token_ids), self._chunk_length):
                chunk = token_ids[start : start + self._chunk_length]
                logits = predictor.run(np.array([chunk], np.int64))[0]
                state = (predictor.rewind_count, predictor.get_cache_length())
                if state != (self._rewind_count, start + len(chunk)):
                    raise StateError("another thread is using the predictor: give each a clone")
                self._token_ids += chunk
        return logits[0], reused_count

    def _truncate_to_prefix(self, token_ids: list[int]) -> int:
        """Keep only the cached tokens that start `token_ids`, and return their number.

        The order of the steps keeps the record valid if an interrupt occurs between any two.
        """
        predictor, cached_ids = self._predictor, self._token_ids
        if predictor.rewind_count != self._rewind_count:
            cached_ids.clear()
        if cached_ids != token_ids:
            pairs = enumerate(zip(cached_ids, token_ids, strict=False))
            mismatches = (index for index, (cached, expected) in pairs if cached != expected)
            del cached_ids[next(mismatches, len(token_ids)) :]
        if predictor.get_cache_length() != len(cached_ids):
            predictor.truncate_cache(len(cached_ids))
        self._rewind_count = predictor.rewind_count
        return len(cached_ids)
