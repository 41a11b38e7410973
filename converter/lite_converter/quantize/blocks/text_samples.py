"""The token sequences on which a language model is calibrated and checked."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np

from lite.errors import InputError
from lite.ir.graph import Graph
from lite.system.files import open_for_read
from lite.tasks.tokenizer import Tokenizer

_SEQUENCE_LENGTH = 128
_HELD_OUT_COUNT = 2
_MAX_BUILT_IN_COUNT, _MAX_USER_COUNT = 12, 32
_MAX_TEXT_BYTES = 1 << 20


@dataclass(frozen=True)
class TextSamples:
    """Sequences of token ids to calibrate on, and others to measure the result on."""

    fitted: list[list[int]]
    held_out: list[list[int]]


def read_calibration_text(source: Any) -> str:
    """Return the first megabyte of `source`, which is a UTF-8 file or an iterable of strings."""
    if isinstance(source, str | os.PathLike):
        with open_for_read(source) as stream:
            contents = stream.read(_MAX_TEXT_BYTES)
        if len(contents) == _MAX_TEXT_BYTES:  # Remove a character that may be incomplete.
            contents = contents.rstrip(bytes(range(0x80, 0xC0)))[:-1]
        try:
            return contents.decode("utf-8-sig").replace("\r\n", "\n")
        except UnicodeError as error:
            raise InputError(
                f"--calibration must be UTF-8 text for a language model, got {source}: {error}"
            ) from error
    text = ""
    for item in source if isinstance(source, Iterable) else [source]:
        if not isinstance(item, str):
            raise InputError(
                "calibration must be a text file or strings for a language model, "
                f"got a {type(item).__name__}"
            )
        if len(text := f"{text}{item}\n\n") >= _MAX_TEXT_BYTES:
            break
    return text[:_MAX_TEXT_BYTES]


def create_text_samples(graph: Graph, user_text: str | None) -> TextSamples:
    """Return sequences of the built-in text and of `user_text`, for the tokenizer of `graph`.

    The held-out sequences are from `user_text`, if it is long enough.
    """
    tokenizer = Tokenizer.from_metadata(graph.metadata)
    max_length = min(_SEQUENCE_LENGTH, int(graph.metadata["context_length"]))
    vocabulary_size = int(graph.outputs[0].shape[-1])
    prefix = tokenizer.prefix_ids[: max_length - 1]
    step = max_length - len(prefix)

    def split_text(text: str, max_count: int) -> list[list[int]]:
        token_ids = [x for x in tokenizer.encode(text) if x < vocabulary_size]
        starts = np.arange(0, max(len(token_ids) - step + 1, min(len(token_ids), 1)), step)
        selected = np.linspace(0, len(starts) - 1, min(len(starts), max_count)).round().astype(int)
        return [prefix + token_ids[start : start + step] for start in starts[selected]]

    built_in_text = files(__package__).joinpath("sample_text.txt").read_text(encoding="utf-8")
    sequences = split_text(built_in_text, _MAX_BUILT_IN_COUNT + _HELD_OUT_COUNT)
    if user_text is not None:
        if not (user_sequences := split_text(user_text.strip(), _MAX_USER_COUNT + _HELD_OUT_COUNT)):
            raise InputError("--calibration contains no text")
        is_long = len(user_sequences) >= 2 * _HELD_OUT_COUNT
        sequences = sequences + user_sequences if is_long else user_sequences + sequences
    return TextSamples(sequences[:-_HELD_OUT_COUNT], sequences[-_HELD_OUT_COUNT:])
