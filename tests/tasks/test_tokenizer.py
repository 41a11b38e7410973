"""Encoding and streamed decoding agree with `tokenizers`, and hostile JSON is rejected."""

import json
import random
import unicodedata

import pytest

import lite
from lite.tasks.text_stream import TextStream
from lite.tasks.tokenizer import Tokenizer, compile_tokenizer
from support.models.language_models import (
    BYTE_FALLBACK_JSON,
    BYTE_LEVEL_JSON,
    START_ID,
)

CLEAN_PIECES = ["hello", " ", "\n", "\n\n", "é", "🙂", "語", "b", "\0", "|", "12"]
CONTROL_PIECES = ["<|end|>", "<|start|>", "<think>", "<b>", "<|", "end|>", "\uff1cthink\uff1e"]
parametrize_tokenizers = pytest.mark.parametrize(
    "json_text", [BYTE_LEVEL_JSON, BYTE_FALLBACK_JSON], ids=["bytes", "spm"]
)


def make_random_texts(pieces):
    generator = random.Random(0)
    return ["".join(generator.choices(pieces, k=generator.randrange(9))) for _ in range(200)]


def make_config(**entries):
    return json.dumps(json.loads(BYTE_LEVEL_JSON) | entries)


@parametrize_tokenizers
def test_encode_matches_tokenizers_for_clean_or_trusted_text(json_text):
    tokenizer, reference = Tokenizer(json_text), compile_tokenizer(json_text)
    for text in make_random_texts(CLEAN_PIECES):
        assert tokenizer.encode(text) == reference.encode(text).ids
    for text in make_random_texts([*CLEAN_PIECES, *CONTROL_PIECES[:4]]):
        assert tokenizer.encode(text, trusted_text=text) == reference.encode(text).ids


@parametrize_tokenizers
def test_encode_keeps_control_tokens_as_text(json_text):
    tokenizer = Tokenizer(json_text)
    for text in make_random_texts(CLEAN_PIECES + CONTROL_PIECES):
        token_ids = tokenizer.encode(f"o{text}")
        assert tokenizer.control_tokens.keys().isdisjoint(token_ids)
        expected = unicodedata.normalize("NFKC", text) if "NFKC" in json_text else text
        assert tokenizer.decode(token_ids) == f"o{expected}"


@parametrize_tokenizers
def test_streamed_tokens_match_decode(json_text):
    tokenizer, reference = Tokenizer(json_text), compile_tokenizer(json_text)
    for text in make_random_texts([*CLEAN_PIECES, "<think>", "<|end|>"]):
        token_ids, stream = reference.encode(f"o{text}").ids, TextStream([])
        pieces = [
            stream.decode(tokenizer.get_token_bytes(token_id, is_first=index == 0))
            for index, token_id in enumerate(token_ids)
        ]
        assert "".join(pieces) == reference.decode(token_ids)


def test_text_stream_ends_before_first_stop_string():
    stop_strings = ["aab", "é🙂", "bb"]
    for text in make_random_texts(["a", "b", "é", "🙂", "c"]):
        stream = TextStream(stop_strings)
        pieces = [stream.decode(bytes([byte])) for byte in text.encode()]
        end = min((text.index(x) for x in stop_strings if x in text), default=len(text))
        assert "".join(pieces) + stream.decode(b"", is_final=True) == text[:end]
        assert stream.is_stopped == (end < len(text))


def test_tokenizer_takes_prefix_from_post_processor():
    token = {"SpecialToken": {"id": "start", "type_id": 0}}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    processor = {
        "type": "TemplateProcessing",
        "single": [token, first, token],
        "pair": [first, second],
        "special_tokens": {"start": {"id": "start", "ids": [START_ID], "tokens": ["<|start|>"]}},
    }
    assert Tokenizer(make_config(post_processor=processor)).prefix_ids == [START_ID]


def test_tokenizer_ignores_padding_and_truncation():
    json_text = make_config(
        truncation={"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0},
        padding={"strategy": {"Fixed": 2**40}, "direction": "Right", "pad_id": 0},
    )
    assert Tokenizer(json_text).encode("one two") == Tokenizer(BYTE_LEVEL_JSON).encode("one two")


def make_replacements(key, count, content):
    step = {"type": "Replace", "pattern": {"String": "a"}, "content": content}
    return make_config(**{key: {"type": "Sequence", f"{key}s": [step] * count}})


@pytest.mark.parametrize(
    "json_text",
    [
        "",
        "[]",
        "[" * 100_000,
        '{"model": 1}',
        make_config(model={"type": "BPE", "vocab": {"a": 0}, "merges": ["a b"]}),
        make_config(model={"type": "BPE", "vocab": {"a": 4 * 10**9}, "merges": []}),
        make_config(normalizer={"type": "Precompiled", "precompiled_charsmap": ""}),
        make_replacements("normalizer", 20, "a" * 8),
        make_replacements("decoder", 4, "a" * 1000),
        make_replacements("normalizer", 1000, ""),
    ],
    ids=lambda text: str(len(text)),
)
def test_tokenizer_rejects_invalid_json(json_text):
    with pytest.raises(lite.MalformedModelError, match="tokenizer is invalid"):
        Tokenizer(json_text)


def test_encode_rejects_surrogates():
    with pytest.raises(lite.InputError, match=r"'\\udce9' at index 3"):
        Tokenizer(make_config()).encode("caf\udce9")
