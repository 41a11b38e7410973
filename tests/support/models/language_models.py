"""Tiny tokenizers, chat templates and decoders for the tests of text generation."""

import json
from functools import cache
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download

from lite.dtypes import FLOAT32, INT64
from lite.ir.extent import make_dynamic_dim
from lite.ir.value import Value
from lite.ops.attention import Attention
from lite.ops.linear import Dense
from lite.ops.movement import Gather, Slice
from lite.tasks.tokenizer import compile_tokenizer
from lite_converter import convert
from lite_converter.building.builder import Builder
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.common.kv_cache import DecoderState
from lite_converter.passes import optimize_graph
from support.harness.requirements import require_condition

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SPECIAL_TOKENS = ["<|end|>", "<|start|>"]
END_ID, START_ID = 0, 1
VOCABULARY_SIZE = 288
CHAT_TEMPLATE = (
    "{% for message in messages %}<|start|>{{ message.role }}\n{{ message.content | trim }}"
    "{{ eos_token }}{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
_MERGES = [("h", "e"), ("l", "l"), ("he", "ll"), ("hell", "o"), ("<", "b"), ("<b", ">")]


def _make_tokenizer_json(alphabet, has_byte_fallback, **steps):
    tokens = [*SPECIAL_TOKENS, *alphabet, *map("".join, _MERGES)]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    model = {"type": "BPE", "vocab": vocabulary, "merges": _MERGES}
    # The merges can produce `<b>`, which is also an added token.
    added_tokens = [
        {
            "id": vocabulary.get(text, len(vocabulary) + index),
            "content": text,
            "special": text in SPECIAL_TOKENS,
            "normalized": "think" in text,
            **dict.fromkeys(["single_word", "lstrip", "rstrip"], False),
        }
        for index, text in enumerate(["<think>", "</think>", "\n\n", "<b>", *SPECIAL_TOKENS])
    ]
    model["byte_fallback"] = has_byte_fallback
    added_tokens.sort(key=lambda token: token["id"])
    return json.dumps({"version": "1.0", "added_tokens": added_tokens, "model": model, **steps})


_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
BYTE_LEVEL_JSON = _make_tokenizer_json(
    map(chr, (*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x144))),
    has_byte_fallback=False,
    normalizer={"type": "NFKC"},
    pre_tokenizer=_BYTE_LEVEL,
    decoder=_BYTE_LEVEL,
)
"""A tokenizer like those of Llama 3 and Qwen, which also applies NFKC."""
_DECODERS = [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
    {"type": "ByteFallback"},
    {"type": "Fuse"},
    {"type": "Strip", "content": " ", "start": 1, "stop": 0},
]
BYTE_FALLBACK_JSON = _make_tokenizer_json(
    [*"▁helob<>", *(f"<0x{byte:02X}>" for byte in range(256))],
    has_byte_fallback=True,
    pre_tokenizer={
        "type": "Metaspace",
        "replacement": "▁",
        "prepend_scheme": "first",
        "split": False,
    },
    decoder={"type": "Sequence", "decoders": _DECODERS},
)
"""A tokenizer like those that are converted from SentencePiece."""


def make_decoder(context_length=96, script=(), **metadata):
    """Return a language model whose random logits depend on all tokens in the cache.

    After the token at position `i`, it selects `script[i]` if there is one.
    """
    random, b, width = np.random.default_rng(0), Builder(), 16
    count = make_dynamic_dim("token_count", 1, context_length)
    token_ids = Value("token_ids", INT64, (1, count))
    state = DecoderState(b, context_length, FLOAT32)
    positions = state.build_positions(count)

    def add_random_constant(*shape):
        return b.add_constant(random.normal(size=shape), FLOAT32)

    def build_embedding(indices, row_count):
        rows = b.add_op(Gather(), add_random_constant(row_count, width), indices)
        return b.reshape(rows, (1, count, 1, width))

    def select_last(value):
        last = b.add_op(Slice((0, count - 1, 0), (1, 1, value.shape[2]), (1, 1, 1)), value)
        return b.reshape(last, (1, value.shape[2]))

    queries, keys = (build_embedding(positions, context_length) for _ in range(2))
    values = build_embedding(token_ids, VOCABULARY_SIZE)
    heads = state.build_self_attention(Attention(0.5, is_causal=True), queries, keys, values)
    hidden = select_last(b.reshape(heads, (1, count, width)))
    weights = add_random_constant(VOCABULARY_SIZE, width)
    logits = b.add_op(Dense(), hidden, weights, b.add_zeros([VOCABULARY_SIZE], FLOAT32))
    biases = np.zeros((context_length, VOCABULARY_SIZE), FLOAT32)
    biases[:, END_ID] = -50
    biases[range(len(script)), list(script)] = 100
    bias = select_last(b.add_op(Gather(), b.add_constant(biases), positions))
    state.advance(count)
    graph = b.build_graph([token_ids], [("logits", (Expression(b, logits) + bias).value)])
    graph = optimize_graph(graph)
    graph.metadata = {
        "task": "text-generation",
        "tokenizer": BYTE_LEVEL_JSON,
        "chat_template": CHAT_TEMPLATE,
        "special_tokens": json.dumps({"eos_token": SPECIAL_TOKENS[END_ID]}),
        "stop_token_ids": json.dumps([END_ID]),
        "context_length": str(context_length),
        **metadata,
    }
    return graph


def make_script(reply, prompt_token_count=1):
    """Return the script of a decoder that answers with `reply` and its stop token."""
    return [START_ID] * (prompt_token_count - 1) + [
        *compile_tokenizer(BYTE_LEVEL_JSON).encode(reply).ids,
        END_ID,
    ]


def download_checkpoint(repository, patterns=("*.json", "model.safetensors")):
    """Return the directory of a Hugging Face model, with the files that match `patterns`."""
    try:
        return Path(snapshot_download(repository, allow_patterns=[*patterns]))
    except OSError as error:
        return require_condition(False, f"{repository} from Hugging Face ({type(error).__name__})")


@cache
def convert_smollm2(output_directory):
    """Return the path of SmolLM2-135M-Instruct in 4 bits."""
    path = output_directory / "smollm2.lite"
    convert(download_checkpoint(SMOLLM2), path, quantize="int4", check=False)
    return path
