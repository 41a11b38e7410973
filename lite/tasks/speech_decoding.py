"""Greedy decoding of one window of audio, under Whisper's rules for tokens."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lite.dtypes import FLOAT32, INT64, Array
from lite.errors import MalformedModelError
from lite.runtime.predictor import Predictor
from lite.tasks.speech_config import SpeechConfig

# Whisper's test for a window without speech, which must meet both.
_MIN_NO_SPEECH_PROBABILITY = 0.6
_MAX_NO_SPEECH_LOG_PROBABILITY = -1.0
# That test passes "you" or "Thank you" for steady noise, so such a window needs less evidence.
_MIN_STEADY_NO_SPEECH_PROBABILITY = 0.3
_STEADY_FRAME_SAMPLES, _MAX_STEADY_POWER_RATIO = 320, 4
# A repetition loop has at least this many consecutive copies of a phrase, and this many tokens.
_MIN_LOOP_COPIES, _MIN_LOOP_TOKENS = 4, 32


class DecodedWindow(NamedTuple):
    """Text and timestamp tokens. `is_complete` is false if they end at the context's limit."""

    token_ids: list[int]
    is_complete: bool


class WindowDecoder:
    """Encodes a window of samples with `predictor`, and then decodes it any number of times."""

    def __init__(self, predictor: Predictor, config: SpeechConfig, samples: Array) -> None:
        self._predictor, self._config = predictor, config
        self._no_samples = np.empty((0, len(samples)), FLOAT32)
        self._suppressed_ids = np.array(config.suppressed_ids, np.int64)
        predictor.truncate_cache(0)
        (logits,) = predictor.run([np.array([[config.start_id]], INT64), samples[None]])
        self._start_logits = logits[0]
        if not np.isfinite(self._start_logits).all():
            raise MalformedModelError("the model's logits are NaN or infinite")
        probability = math.exp(_compute_log_probability(self._start_logits, config.no_speech_id))
        self._may_lack_speech = probability > _MIN_NO_SPEECH_PROBABILITY
        self._is_noise = probability > _MIN_STEADY_NO_SPEECH_PROBABILITY and _is_steady(samples)

    def detect_language(self) -> str:
        """Return the code of the most probable language."""
        language_ids = self._config.language_ids
        return max(language_ids, key=lambda x: self._start_logits[language_ids[x]], default="en")

    def decode_tokens(self, language: str, task: str, has_timestamps: bool) -> DecodedWindow:
        """Return the most probable token at each step, or no tokens if there is no speech.

        A repetition loop is cut back to its first copy, which must then continue differently.
        """
        if self._is_noise:
            return DecodedWindow([], True)
        config, token_ids, log_probabilities = self._config, list[int](), list[float]()
        prompt = [config.start_id]
        if config.language_ids:
            prompt += [config.language_ids[language], config.task_ids[task]]
        if not has_timestamps:
            prompt.append(config.no_timestamps_id)
        loop_ids: defaultdict[int, list[int]] = defaultdict(list)
        logits, is_complete = self._replay_tokens(prompt, 1), False
        for _ in range(config.context_length - len(prompt)):
            logits[loop_ids[len(token_ids)]] = -np.inf
            self._suppress_tokens(logits, token_ids, has_timestamps)
            token_id = int(logits.argmax())
            if self._may_lack_speech:
                log_probabilities.append(_compute_log_probability(logits, token_id))
            if is_complete := token_id == config.end_id:
                break
            token_ids.append(token_id)
            if (length := find_loop_start(token_ids)) is None:
                logits = self._append_tokens([token_id])
            else:
                loop_ids[length].append(token_ids[length])
                del token_ids[length:]
                logits = self._replay_tokens(prompt + token_ids, len(prompt) + length - 1)
        if self._may_lack_speech and np.mean(log_probabilities) < _MAX_NO_SPEECH_LOG_PROBABILITY:
            return DecodedWindow([], True)
        return DecodedWindow(token_ids, is_complete)

    def _append_tokens(self, token_ids: Sequence[int]) -> Array:
        """Append `token_ids` to the cache, and return the logits after the last."""
        return self._predictor.run([np.array([token_ids], INT64), self._no_samples])[0][0]

    def _replay_tokens(self, token_ids: Sequence[int], cached_count: int) -> Array:
        """Return the logits after `token_ids`, whose first `cached_count` are in the cache."""
        self._predictor.truncate_cache(cached_count)
        if len(token_ids) == 1:
            return self._start_logits.copy()
        return self._append_tokens(token_ids[cached_count:])

    def _suppress_tokens(self, logits: Array, token_ids: list[int], has_timestamps: bool) -> None:
        """Set the `logits` of the tokens that must not follow `token_ids` to negative infinity."""
        config = self._config
        logits[self._suppressed_ids] = -np.inf
        logits[config.end_id + 1 : config.first_timestamp_id if has_timestamps else None] = -np.inf
        if not token_ids:
            logits[config.initial_suppressed_ids] = -np.inf
        if has_timestamps:
            apply_timestamp_rules(logits, token_ids, config)


def apply_timestamp_rules(logits: Array, token_ids: Sequence[int], config: SpeechConfig) -> None:
    """Mask `logits` so that each segment is a start time, text and a later end time."""
    first_id = config.first_timestamp_id
    other_logits, time_logits = logits[:first_id], logits[first_id:]
    times = [token_id - first_id for token_id in token_ids if token_id >= first_id]
    if not token_ids:
        other_logits[:] = time_logits[config.max_initial_timestamp + 1 :] = -np.inf
    elif token_ids[-1] < first_id:
        time_logits[: max(times, default=0) + 1] = -np.inf
    elif len(times) % 2:
        time_logits[:] = -np.inf
    else:
        other_logits[: config.end_id] = time_logits[: times[-1]] = -np.inf
    # The probability of ending a segment is divided among many nearby timestamps.
    if _compute_log_sum_exp(time_logits) > other_logits.max():
        other_logits[:] = -np.inf


def find_loop_start(token_ids: list[int]) -> int | None:
    """Return the index of the second copy of a phrase that loops at the end of `token_ids`."""
    for period in range(1, len(token_ids) // _MIN_LOOP_COPIES + 1):
        if token_ids[-1] == token_ids[-1 - period]:
            length = max(period * _MIN_LOOP_COPIES, _MIN_LOOP_TOKENS)
            tail = token_ids[-length:]
            if len(tail) == length and tail[period:] == tail[:-period]:
                return len(token_ids) - length + period
    return None


def _is_steady(samples: Array) -> bool:
    """Return whether no frame of `samples` is much louder than the quiet ones, as syllables are."""
    for signal in (samples, np.diff(samples)):  # Hiss masks speech in one, and hum in the other.
        end = len(signal) // _STEADY_FRAME_SAMPLES * _STEADY_FRAME_SAMPLES
        powers = signal[:end].reshape(-1, _STEADY_FRAME_SAMPLES).var(1)
        powers = powers[powers > 0][:-1]  # The last frame has the step to the padding.
        if len(powers) and powers.max() > _MAX_STEADY_POWER_RATIO * np.quantile(powers, 0.25):
            return False
    return True


def _compute_log_sum_exp(logits: Array) -> float:
    peak = float(logits.max())
    return peak + math.log(np.exp(logits - peak).sum()) if math.isfinite(peak) else peak


def _compute_log_probability(logits: Array, token_id: int) -> float:
    return float(logits[token_id]) - _compute_log_sum_exp(logits)
