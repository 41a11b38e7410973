"""`TextConfig`: the validated interface and metadata of a language model."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lite.dtypes import FLOAT32, INT64
from lite.errors import InputError, MalformedModelError
from lite.ir.extent import get_bounds
from lite.ir.spec import TensorSpec
from lite.tasks.sampling import SamplingOptions, check_number

TEXT_TASK = "text-generation"


@dataclass(frozen=True)
class TextConfig:
    """What generating text needs of a model, other than its tokenizer."""

    vocabulary_size: int
    context_length: int
    stop_token_ids: frozenset[int]
    sampling: SamplingOptions
    special_tokens: dict[str, Any]
    chat_template: str

    @classmethod
    def from_model(
        cls,
        inputs: Sequence[TensorSpec],
        outputs: Sequence[TensorSpec],
        metadata: Mapping[str, str],
    ) -> TextConfig:
        """Return the configuration of the model with `inputs`, `outputs` and `metadata`."""
        if (task := metadata.get("task")) != TEXT_TASK:
            raise InputError(
                "generating text needs a language model, converted from a Hugging Face directory "
                f"or a GGUF file, but this model's task is {task or 'not recorded'}"
            )

        def parse_entry(key: str, default: str, convert: Callable[[Any], Any]) -> Any:
            try:
                return convert(json.loads(metadata.get(key, default)))
            except (ValueError, TypeError, RecursionError) as error:
                raise MalformedModelError(f"the metadata {key!r} is invalid: {error}") from error

        return cls(
            _get_vocabulary_size(inputs, outputs),
            parse_entry("context_length", "0", _check_length),
            parse_entry("stop_token_ids", "[]", frozenset),
            parse_entry("sampling", "{}", lambda options: SamplingOptions(**options)),
            parse_entry("special_tokens", "{}", lambda tokens: {**tokens}),
            metadata.get("chat_template", ""),
        )


def _get_vocabulary_size(inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
    match [spec.shape for spec in inputs], [spec.shape for spec in outputs]:
        case [(1, token_count)], [(1, int(size))] if (inputs[0].dtype, outputs[0].dtype) == (
            INT64,
            FLOAT32,
        ) and min(size, get_bounds(token_count)[1]) > 0:
            return size
    raise MalformedModelError(
        "a language model must map int64 [1, n] token ids to float32 [1, vocabulary] logits, "
        f"but its tensors are {', '.join(map(str, (*inputs, *outputs)))}"
    )


def _check_length(value: Any) -> int:
    check_number("it", value, 1, math.inf, is_integer=True)
    return int(value)
