"""`Tokenizer`: converting between text and token ids, with the untrusted JSON in a model."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from lite.errors import InputError, LiteError, MalformedModelError, require_extra

MAX_STEPS = 32
"""The maximum number of normalizers, pre-tokenizers, post-processors and decoders in total."""
MAX_EXPANSION = 1024
"""The maximum factor by which those steps together may lengthen a text."""
MAX_TOKEN_ID = 2**22 - 1

_STEP_LISTS = {
    "normalizer": "normalizers",
    "piece_normalizer": "normalizers",
    "pre_tokenizer": "pretokenizers",
    "post_processor": "processors",
    "decoder": "decoders",
}
_EXPANSIONS = {"ByteLevel": 2, "Metaspace": 2, "BertNormalizer": 4, "NFKC": 18, "NFKD": 18}
_ORDINARY_TOKEN = re.compile(r"[\s▁]*[^\W_]*")
_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
# A byte-level vocabulary writes the bytes that are not graphic in Latin-1 from U+0100 on.
_NONGRAPHIC_BYTES = (*range(0x21), *range(0x7F, 0xA1), 0xAD)
_BYTE_LEVEL_TABLE = {0x100 + index: byte for index, byte in enumerate(_NONGRAPHIC_BYTES)}


class Tokenizer:
    """A `tokenizer.json`, without its padding, truncation and dropout.

    The library gets each control token under a random alias, so that no text can match one. It
    then numbers the added tokens differently, so their ids are translated.
    """

    def __init__(self, json_text: str) -> None:
        with _translate_errors():
            config = json.loads(json_text) | {"padding": None, "truncation": None}
            model, added_tokens = config["model"], config.setdefault("added_tokens", [])
            model["dropout"] = None
            steps = {key: _list_steps(config.get(key), name) for key, name in _STEP_LISTS.items()}
            _check_limits([step for group in steps.values() for step in group], model)
            self._decoder_types = {step["type"] for step in steps["decoder"]}
            self._added_ids: dict[str, int] = {x["content"]: x["id"] for x in added_tokens}
            self._special_ids = {token["id"] for token in added_tokens if token["special"]}
            self.control_tokens: dict[int, str] = {
                token_id: text
                for text, token_id in self._added_ids.items()
                if text and (token_id in self._special_ids or not _ORDINARY_TOKEN.fullmatch(text))
            }
            """The added tokens by id, except for whitespace and words that are not special."""
            nonce = os.urandom(16).hex()
            self._aliases = {text: f"<{nonce}{x}>" for x, text in self.control_tokens.items()}
            for token in added_tokens:
                if alias := self._aliases.get(token["content"]):
                    token.update(content=alias, normalized=False, single_word=False)
            self._backend = backend = compile_tokenizer(json.dumps(config))
            self._backend_ids = {x["id"]: backend.token_to_id(x["content"]) for x in added_tokens}
            self._model_ids = {backend_id: x for x, backend_id in self._backend_ids.items()}
            self._unknown_id = model.get("unk_id", self.get_token_id(model.get("unk_token") or ""))
            sample_ids, (first_id, *_) = backend.encode("a").ids, self._encode_aliases("a") or [-1]
            self.prefix_ids: list[int] = sample_ids[: [*sample_ids, first_id].index(first_id)]
            """The tokens that start every sequence, such as a beginning-of-text token."""

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> Tokenizer:
        """Return the tokenizer that is stored in a model's `metadata`."""
        if "tokenizer" not in metadata:
            raise InputError(
                "the model has no tokenizer: convert it from a Hugging Face directory with a "
                "tokenizer.json, or from a GGUF file"
            )
        return cls(metadata["tokenizer"])

    def get_token_id(self, token: str) -> int | None:
        """Return the id of the vocabulary entry `token`, or None if there is none."""
        return self._added_ids.get(token, self._backend.token_to_id(token))

    def encode(self, text: str, trusted_text: str = "") -> list[int]:
        """Return the token ids of `text`, without `prefix_ids`.

        A control token is encoded as plain text, unless `trusted_text` has it at the same offset.
        """
        check_encodable(text)
        pieces, end = [], 0
        for match in self._control_pattern.finditer(trusted_text) if trusted_text else ():
            pieces += [text[end : match.start()], self._aliases[match[0]]]
            end = match.end()
        token_ids = []
        with _translate_errors():
            for token_id in self._encode_aliases("".join(pieces) + text[end:]):
                if token_id in self._model_ids:
                    token_ids.append(self._model_ids[token_id])
                elif token_id in self.control_tokens and token_id != self._unknown_id:
                    token_ids += self._encode_characters(self.control_tokens[token_id])
                else:
                    token_ids.append(token_id)
        return token_ids

    @cached_property
    def _control_pattern(self) -> re.Pattern[str]:
        tokens = sorted(self._aliases, key=len, reverse=True)
        return re.compile("|".join(map(re.escape, tokens)) or "(?!)")

    def _encode_aliases(self, text: str) -> list[int]:
        return self._backend.encode(text, add_special_tokens=False).ids

    def _encode_characters(self, token: str) -> list[int]:
        """Return an id for each character of the control `token`, which merges have produced."""
        token_ids = [*map(self._backend.token_to_id, token)]
        if any(x is None or x in self.control_tokens for x in token_ids):
            raise InputError(f"the tokenizer encodes {token!r} only as a control token")
        return token_ids

    def decode(self, token_ids: Iterable[int]) -> str:
        """Return the text of `token_ids`. Special tokens and unknown ids have none."""
        token_ids = [int(x) for x in token_ids if x not in self._special_ids]
        pieces = (self.get_token_bytes(x, index == 0) for index, x in enumerate(token_ids))
        return b"".join(pieces).decode(errors="replace")

    def get_token_bytes(self, token_id: int, is_first: bool = False) -> bytes:
        """Return the UTF-8 bytes that `token_id` appends to a text, which may end mid-character.

        If it `is_first` in the text, some tokenizers remove its leading space.
        """
        if token_id in self.control_tokens:
            return b"" if token_id in self._special_ids else self.control_tokens[token_id].encode()
        backend_id = self._backend_ids.get(token_id, token_id)
        token = None if backend_id is None else self._backend.id_to_token(backend_id)
        if token is None or self._model_ids.get(backend_id, token_id) != token_id:
            return b""
        if "ByteLevel" in self._decoder_types:
            try:
                return token.translate(_BYTE_LEVEL_TABLE).encode("latin-1")
            except UnicodeEncodeError:  # An added token is not written in the byte alphabet.
                return token.encode()
        if "ByteFallback" in self._decoder_types and (match := _BYTE_TOKEN.fullmatch(token)):
            return bytes.fromhex(match[1])
        with _translate_errors():
            text = self._backend.decode([backend_id])
            return (
                text if is_first else self._backend.decode([backend_id] * 2)[len(text) :]
            ).encode()


def compile_tokenizer(json_text: str) -> Any:
    """Return the object of the `tokenizers` package that encodes and decodes for `json_text`."""
    with require_extra("text", "a tokenizer"):
        import tokenizers

    tokenizer = tokenizers.Tokenizer.from_str(json_text)
    # `transformers` requires release 0.23, in which a tokenizer needs no compilation.
    return tokenizer if tokenizers.__version__.startswith("0.") else tokenizer.compile()


def check_encodable(text: str) -> None:
    """Raise `InputError` if `text` has a surrogate, as text read in a wrong encoding does."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"the text is not valid Unicode: it has {text[error.start]!a} at index {error.start}"
        ) from None


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Convert the errors of `tokenizers`, which are plain exceptions or Rust panics."""
    try:
        yield
    except BaseException as error:
        is_failure = isinstance(error, Exception) or type(error).__name__ == "PanicException"
        if not is_failure or isinstance(error, LiteError | MemoryError):
            raise
        raise MalformedModelError(f"the model's tokenizer is invalid: {error}") from error


def _list_steps(step: Any, list_name: str) -> list[dict[str, Any]]:
    """Return `step`, or the steps of a sequence, which has them under the key `list_name`."""
    if step is None:
        return []
    return [step, *(x for child in step.get(list_name, ()) for x in _list_steps(child, list_name))]


def _check_limits(steps: list[dict[str, Any]], model: dict[str, Any]) -> None:
    """Raise if `steps` or `model` may exhaust the memory, at which `tokenizers` aborts."""
    vocabulary = model["vocab"]
    if isinstance(vocabulary, dict) and (max_id := max(vocabulary.values())) > MAX_TOKEN_ID:
        raise ValueError(f"it has the token id {max_id}; the limit is {MAX_TOKEN_ID}")
    if len(steps) > MAX_STEPS:
        raise ValueError(f"it has {len(steps)} steps; the limit is {MAX_STEPS}")
    expansion = 1 + sum(
        len(model.get(key) or "") for key in ("continuing_subword_prefix", "end_of_word_suffix")
    )
    for step in steps:
        if "precompiled_charsmap" in step:
            raise ValueError("a Precompiled normalizer is not supported")
        inserted_length = sum(len(step.get(key) or "") for key in ("content", "prepend", "single"))
        expansion *= _EXPANSIONS.get(step["type"], 1) * (1 + inserted_length)
    if expansion > MAX_EXPANSION:
        raise ValueError(f"it may lengthen a text {expansion} times; the limit is {MAX_EXPANSION}")
