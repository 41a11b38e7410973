"""`TextGenerator`: streaming the text with which a language model continues a prompt or a chat."""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lite.errors import InputError
from lite.runtime.predictor import Predictor
from lite.tasks.chat import ChatTemplate, Messages, check_text_length
from lite.tasks.prefix_cache import PrefixCache
from lite.tasks.sampling import Sampler, check_number
from lite.tasks.text_config import TextConfig
from lite.tasks.text_stream import TextStream
from lite.tasks.tokenizer import Tokenizer

Prompt = str | Messages | Sequence[int]

_MAX_CHARACTERS_PER_TOKEN = 32
_MAX_PROMPT_CHARACTERS = 1 << 22


class Generation(Iterator[str]):
    """An iterator over pieces of generated text. Its attributes describe the progress so far."""

    def __init__(
        self, prompt_token_count: int, stream: Callable[[Generation], Generator[str, None, None]]
    ) -> None:
        self.prompt_token_count = prompt_token_count
        self.reused_token_count = 0
        """The number of the prompt's tokens that were already in the cache."""
        self.token_ids: list[int] = []
        """The generated tokens, with any stop token."""
        self.finish_reason: str | None = None
        """After the last piece: `stop`, `max_token_count` or `context_length`."""
        self.prefill_seconds = self.decode_seconds = 0.0
        self._pieces = stream(self)

    def __next__(self) -> str:
        return next(self._pieces)

    def close(self) -> None:
        """End the iteration. It is also safe to abandon it."""
        self._pieces.close()

    @property
    def prompt_tokens_per_second(self) -> float:
        """The prefill rate, without the reused tokens."""
        token_count = self.prompt_token_count - self.reused_token_count
        return self.prefill_seconds and token_count / self.prefill_seconds

    @property
    def tokens_per_second(self) -> float:
        """The decoding rate after the first token, without the time that the caller takes."""
        return self.decode_seconds and (len(self.token_ids) - 1) / self.decode_seconds


class TextGenerator:
    """Generates text with the language model `predictor`, whose attention cache it overwrites."""

    def __init__(self, predictor: Predictor) -> None:
        self._config = config = TextConfig.from_model(
            predictor.inputs, predictor.outputs, predictor.metadata
        )
        self.context_length = config.context_length
        self.has_chat_template = bool(config.chat_template)
        self._max_text_length = min(
            config.context_length * _MAX_CHARACTERS_PER_TOKEN, _MAX_PROMPT_CHARACTERS
        )
        self._tokenizer = Tokenizer.from_metadata(predictor.metadata)
        self._chat_template = ChatTemplate(
            config.chat_template, self._tokenizer, config.special_tokens, self._max_text_length
        )
        self._cache = PrefixCache(predictor)

    def encode(
        self, prompt: Prompt, template_variables: Mapping[str, Any] | None = None
    ) -> list[int]:
        """Return the token ids that `generate` gives the model for `prompt`."""
        if isinstance(prompt, str):
            check_text_length(prompt, self._max_text_length)
            return self._tokenizer.prefix_ids + self._tokenizer.encode(prompt)
        if not isinstance(prompt, list | tuple | np.ndarray) or len(prompt) == 0:
            raise InputError(
                "prompt must be a string, or a non-empty list of messages or of token ids, "
                f"got {prompt!r:.100}"
            )
        items: list[Any] = [*prompt]
        if isinstance(items[0], int | np.integer | np.ndarray):
            return self._convert_token_ids(items)
        if not self.has_chat_template:
            raise InputError("the model has no chat template, so the prompt must be a string")
        return self._chat_template.encode(items, template_variables or {})

    def _convert_token_ids(self, token_ids: Iterable[int]) -> list[int]:
        token_ids, max_id = [*token_ids], self._config.vocabulary_size - 1
        for token_id in token_ids:
            check_number("a token id", token_id, 0, max_id, is_integer=True)
        return [*map(int, token_ids)]

    def generate(
        self,
        prompt: Prompt,
        max_token_count: int | None = 256,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        seed: int | None = None,
        stop: str | Iterable[str] = (),
        stop_token_ids: Iterable[int] = (),
        template_variables: Mapping[str, Any] | None = None,
    ) -> Generation:
        """Return the continuation of a string or of token ids, or the reply to a list of messages.

        The arguments are validated now, and the model runs as the result is iterated. A sampling
        option that is None has the model's default. `stop_token_ids` adds to the model's own.
        """
        if max_token_count is not None:
            check_number("max_token_count", max_token_count, 0, math.inf, is_integer=True)
        overrides: dict[str, Any] = {
            "temperature": temperature,
            "top_k": top_k,
            "top_p": top_p,
            "min_p": min_p,
            "repetition_penalty": repetition_penalty,
        }
        options = dataclasses.replace(
            self._config.sampling, **{name: x for name, x in overrides.items() if x is not None}
        )
        stop_strings = (
            [*stop] if isinstance(stop, Iterable) and not isinstance(stop, str) else [stop]
        )
        if not all(isinstance(text, str) and text for text in stop_strings):
            raise InputError(f"stop must be a non-empty string or a list of them, got {stop!r}")
        stop_ids = self._config.stop_token_ids.union(self._convert_token_ids(stop_token_ids))
        token_ids = self._convert_token_ids(self.encode(prompt, template_variables))
        if not 0 < len(token_ids) < self.context_length:
            raise InputError(
                f"the prompt must have at least 1 token and fewer than the context length of "
                f"{self.context_length:,}, got {len(token_ids):,}"
            )
        sampler, stream = Sampler(options, token_ids, seed), TextStream(stop_strings)
        is_reply = not isinstance(prompt, str) and isinstance(prompt[0], Mapping)

        def stream_text(generation: Generation) -> Generator[str, None, None]:
            while not generation.finish_reason:
                if len(generation.token_ids) == max_token_count:
                    generation.finish_reason = "max_token_count"
                elif len(token_ids) == self.context_length:
                    generation.finish_reason = "context_length"
                elif self._append_token(generation, token_ids, sampler) in stop_ids:
                    generation.finish_reason = "stop"
                if generation.finish_reason:
                    text = stream.decode(b"", is_final=True)
                else:
                    is_first = is_reply and len(generation.token_ids) == 1
                    text = stream.decode(self._tokenizer.get_token_bytes(token_ids[-1], is_first))
                if stream.is_stopped:
                    generation.finish_reason = "stop"
                if text:
                    yield text

        return Generation(len(token_ids), stream_text)

    def _append_token(self, generation: Generation, token_ids: list[int], sampler: Sampler) -> int:
        """Select the token after `token_ids`, append it to them and `generation`, and return it."""
        start_time = time.perf_counter()
        logits, reused_count = self._cache.compute_logits(token_ids)
        token_id = sampler.select_token(logits)
        seconds = time.perf_counter() - start_time
        if generation.token_ids:
            generation.decode_seconds += seconds
        else:
            generation.prefill_seconds, generation.reused_token_count = seconds, reused_count
        token_ids.append(token_id)
        generation.token_ids.append(token_id)
        return token_id
