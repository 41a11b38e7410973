"""Rebuilding a `tokenizer.json` from the vocabulary in a GGUF file."""

import json
from typing import Any

from gguf import TokenType

from lite_converter.frontends.pretrained.checkpoint import build_text_metadata
from lite_converter.frontends.pretrained.config import Config

type JsonObject = dict[str, Any]

_GPT2_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_LLAMA3_NAMES, _QWEN2_NAMES = ("llama-bpe", "llama3", "llama-v3"), ("qwen2", "deepseek-r1-qwen")
# A file only names the patterns that split a text into words. They are applied in turn.
_SPLIT_PATTERNS = {
    "default": (r"[\p{P}$+<=>^~|]+", _GPT2_PATTERN, r"\p{N}+", "[0-9]{3}"),
    "gpt-2": (_GPT2_PATTERN,),
    "smollm": (r"\p{N}", _GPT2_PATTERN),
    **dict.fromkeys(_LLAMA3_NAMES, (_LLAMA3_PATTERN,)),
    **dict.fromkeys(_QWEN2_NAMES, (_LLAMA3_PATTERN.replace("{1,3}", ""),)),
}
_SPECIAL_TOKEN_KEYS = {
    "bos_token": "bos_token_id",
    "eos_token": "eos_token_id",
    "eot_token": "eot_token_id",
    "eom_token": "eom_token_id",
    "unk_token": "unknown_token_id",
    "pad_token": "padding_token_id",
}
# A file has one end-of-sequence token, so the others that end a turn are known by their text.
_END_TOKENS = ("<|eot_id|>", "<|im_end|>", "<end_of_turn>", "<|endoftext|>", "<|end_of_text|>")
_ADDED_TYPES = (TokenType.CONTROL, TokenType.UNKNOWN, TokenType.USER_DEFINED)
_SAMPLING_KEYS = {
    "temperature": ("temp", float),
    "top_k": ("top_k", int),
    "top_p": ("top_p", float),
    "min_p": ("min_p", float),
    "repetition_penalty": ("penalty_repeat", float),
}
_SPACE_MARKER = "\N{LOWER ONE EIGHTH BLOCK}"
_MAX_MERGED_LENGTH = 256


def read_tokenizer_metadata(fields: Config) -> dict[str, str]:
    """Return the graph metadata for the `tokenizer.` and `general.sampling.` keys of `fields`."""
    settings, sampling = map(fields.select_prefix, ("tokenizer.ggml.", "general.sampling."))
    if settings.get_choice("model", "none", "no_vocab", "gpt2", "llama") in ("none", "no_vocab"):
        return {}
    vocabulary = _Vocabulary(settings)
    stop_ids = [
        *(index for name, index in vocabulary.special_ids.items() if name.startswith("eo")),
        *(x["id"] for x in vocabulary.list_added_tokens() if x["content"] in _END_TOKENS),
    ]
    return build_text_metadata(
        json.dumps(vocabulary.build_tokenizer()),
        fields.get_value("tokenizer.chat_template", str, ""),
        {name: vocabulary.tokens[index] for name, index in vocabulary.special_ids.items()},
        stop_ids,
        {
            name: round(sampling.get_value(key, value_type), 6)
            for name, (key, value_type) in _SAMPLING_KEYS.items()
            if key in sampling
        },
    )


class _Vocabulary:
    """The tokens in `settings`, the keys of a file under `tokenizer.ggml`."""

    def __init__(self, settings: Config) -> None:
        self._settings, self.tokens = settings, settings.get_list("tokens", str)
        self._ids = {token: index for index, token in enumerate(self.tokens)}
        self._types = settings.get_list("token_type", int) or [TokenType.NORMAL] * len(self.tokens)
        settings.require(len(self._types) == len(self.tokens), "token_type", "one for each token")
        self.special_ids = {
            name: index
            for name, key in _SPECIAL_TOKEN_KEYS.items()
            if 0 <= (index := settings.get_value(key, int, -1)) < len(self.tokens)
        }

    def list_added_tokens(self) -> list[JsonObject]:
        """Return the tokens that are matched in a text before it is split into words."""
        flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
        return [
            {"id": index, "content": token, "special": kind != TokenType.USER_DEFINED, **flags}
            for index, (token, kind) in enumerate(zip(self.tokens, self._types, strict=True))
            if kind in _ADDED_TYPES
        ]

    def build_tokenizer(self) -> JsonObject:
        """Return the contents of `tokenizer.json`."""
        is_sentencepiece = self._settings.get_value("model", str) == "llama"
        steps = self._build_sentencepiece() if is_sentencepiece else self._build_byte_level()
        steps["model"] = {"type": "BPE", "vocab": self._ids, **steps["model"]}
        usually_has_bos = is_sentencepiece or steps["model"]["ignore_merges"]
        has_bos = self._settings.get_value("add_bos_token", bool, usually_has_bos)
        if has_bos and (bos_id := self.special_ids.get("bos_token")) is not None:
            token = self.tokens[bos_id]
            bos = {"SpecialToken": {"id": token, "type_id": 0}}
            first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
            steps["post_processor"] = {
                "type": "TemplateProcessing",
                "single": [bos, first],
                "pair": [bos, first, bos, second],
                "special_tokens": {token: {"id": token, "ids": [bos_id], "tokens": [token]}},
            }
        return {"version": "1.0", "added_tokens": self.list_added_tokens(), **steps}

    def _build_byte_level(self) -> JsonObject:
        """Return the steps of a tokenizer like GPT-2's."""
        name = self._settings.get_choice("pre", *_SPLIT_PATTERNS)
        merges = [merge.split(" ", 1) for merge in self._settings.get_list("merges", str)]
        splits = [
            {"type": "Split", "pattern": {"Regex": x}, "behavior": "Isolated", "invert": False}
            for x in _SPLIT_PATTERNS[name]
        ]
        flags = dict.fromkeys(("add_prefix_space", "trim_offsets", "use_regex"), False)
        byte_level = {"type": "ByteLevel", **flags}
        return {
            "normalizer": {"type": "NFC"} if name in _QWEN2_NAMES else None,
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splits, byte_level]},
            "model": {"merges": merges, "ignore_merges": name in _LLAMA3_NAMES},
            "decoder": byte_level,
        }

    def _build_sentencepiece(self) -> JsonObject:
        """Return the steps of SentencePiece, which merges the pair with the highest score."""
        settings, tokens = self._settings, self.tokens
        scores = settings.get_list("scores", float)
        settings.require(len(scores) == len(tokens), "scores", "one for each token")
        settings.get_choice("remove_extra_whitespaces", False)
        merges = [
            (token[:length], token[length:])
            for index in sorted(range(len(tokens)), key=lambda index: -scores[index])
            if self._types[index] == TokenType.NORMAL
            if len(token := tokens[index]) <= _MAX_MERGED_LENGTH
            for length in range(1, len(token))
            if token[:length] in self._ids and token[length:] in self._ids
        ]
        model: JsonObject = {"merges": merges, "fuse_unk": True, "byte_fallback": True}
        if TokenType.UNKNOWN in self._types:
            model["unk_token"] = tokens[self._types.index(TokenType.UNKNOWN)]
        normalizers = [_make_replacement(" ", _SPACE_MARKER)]
        decoders = [
            _make_replacement(_SPACE_MARKER, " "),
            {"type": "ByteFallback"},
            {"type": "Fuse"},
        ]
        if settings.get_value("add_space_prefix", bool, True):
            normalizers.insert(0, {"type": "Prepend", "prepend": _SPACE_MARKER})
            decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
        return {
            "normalizer": {"type": "Sequence", "normalizers": normalizers},
            "model": model,
            "decoder": {"type": "Sequence", "decoders": decoders},
        }


def _make_replacement(old: str, new: str) -> JsonObject:
    return {"type": "Replace", "pattern": {"String": old}, "content": new}
