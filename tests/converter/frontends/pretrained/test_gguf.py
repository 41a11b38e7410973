"""Reading GGUF files: block formats, settings and vocabularies."""

import json

import gguf
import numpy as np
import pytest

import lite
from lite.ops.block_dense import BlockDense, dequantize_blocks
from lite.tasks.tokenizer import Tokenizer
from lite_converter import convert
from lite_converter.frontends.pretrained.config import Config
from lite_converter.frontends.pretrained.gguf_blocks import AFFINE_FORMATS, import_blocks
from lite_converter.frontends.pretrained.gguf_tokenizer import read_tokenizer_metadata
from support.models.checkpoints import (
    make_llama_tensors,
    make_tokenizer_fields,
    save_directory,
    save_gguf,
)

TYPES_WITH_MINIMUM = ("Q4_1", "Q5_1", "Q2_K", "Q4_K", "Q5_K")


def compute_logits(source, **options):
    result = convert(source, source.parent / "model.lite", check=False, **options)
    predictor = lite.load(source.parent / "model.lite", "numpy")
    return result, predictor.run(np.arange(5, 200, 17)[None])[0]


@pytest.mark.parametrize("tensor_type", AFFINE_FORMATS, ids=lambda x: x.name)
def test_block_import_preserves_weights(tensor_type):
    block_bytes = gguf.GGML_QUANT_SIZES[tensor_type][1]
    rows = np.random.default_rng(0).integers(0, 256, (64, 2 * block_bytes), np.uint8)
    rows[0] = 0
    rows[1, :2] = 0  # A scale of 0, beside a minimum that is not.
    with np.errstate(invalid="ignore"):
        expected = gguf.dequantize(rows, tensor_type)
    is_finite = np.isfinite(expected).all(1)
    weights, expected = import_blocks(rows[is_finite], tensor_type), expected[is_finite]
    actual = dequantize_blocks(*(x.data for x in weights.operands), weights.bits)
    tolerance = 3e-7 * (tensor_type.name in TYPES_WITH_MINIMUM)
    assert (np.abs(actual - expected) <= tolerance * np.abs(expected).max(1, keepdims=True)).all()
    assert weights.operands[2].size == 1 or tolerance


@pytest.mark.parametrize("type_name", ["F16", "BF16", "Q4_0", "Q4_1", "Q8_0", "MXFP4"])
def test_file_matches_directory_of_its_dequantized_weights(type_name, tmp_path):
    tensor_type = gguf.GGMLQuantizationType[type_name]
    tensors = {
        name: gguf.dequantize(gguf.quantize(x, tensor_type), tensor_type) if x.ndim == 2 else x
        for name, x in make_llama_tensors().items()
    }
    expected = compute_logits(save_directory(tmp_path / "source", tensors))[1]
    result, actual = compute_logits(save_gguf(tmp_path / "x.gguf", tensor_type=type_name))
    np.testing.assert_allclose(actual, expected, atol=2e-5)
    assert [*result.encoding.weight_counts] == [int(type_name[1]) if type_name[0] == "Q" else 32]


@pytest.mark.parametrize(
    ("type_name", "mode", "is_kept"),
    [("Q4_0", "int4", True), ("Q8_0", "dynamic", True), ("Q8_0", "int4", False)],
)
def test_quantize_keeps_stored_blocks_unless_wider(type_name, mode, is_kept, tmp_path):
    source = save_gguf(tmp_path / "x.gguf", tensor_type=type_name)
    exact, quantized = (
        [
            x
            for x in compute_logits(source, quantize=option)[0].graph.nodes
            if isinstance(x.op, BlockDense)
        ]
        for option in (None, mode)
    )
    assert [{x.op.quantizes_input for x in nodes} for nodes in (exact, quantized)] == [
        {False},
        {True},
    ]
    assert np.array_equal(exact[0].inputs[1].data, quantized[0].inputs[1].data) == is_kept


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"llama.expert_count": 8}, "expert_count is 8"),
        ({"llama.rope.dimension_count": 8}, "rope.dimension_count is 8"),
        ({"llama.rope.scaling.type": "longrope"}, "'longrope', which is not supported"),
        ({"llama.logit_scale": 2.0}, r"\['logit_scale'\] are not supported"),
        ({"llama.block_count": 2**29}, "11 tensors for 536870912 layers"),
        ({"tokenizer.ggml.pre": "tekken"}, "pre is 'tekken'"),
        ({"tokenizer.ggml.merges": ["no such"]}, "tokenizer is invalid"),
        ({"split.count": 2}, "file is split"),
    ],
)
def test_invalid_or_unsupported_field_is_rejected(fields, message, tmp_path):
    with pytest.raises(lite.LiteError, match=message):
        compute_logits(save_gguf(tmp_path / "x.gguf", fields=fields))


def test_truncated_file_or_huge_array_is_rejected(tmp_path):
    contents = (path := save_gguf(tmp_path / "x.gguf")).read_bytes()
    offset = contents.index(b"token_type") + len("token_type") + 8
    huge_array = contents[:offset] + b"\x7f" * 8 + contents[offset + 8 : offset + 999]
    for corrupt in (contents[:6], contents[:900], contents[:-99], huge_array):
        path.write_bytes(corrupt)
        with pytest.raises(lite.MalformedModelError, match="malformed or truncated"):
            compute_logits(path)


def test_byte_level_vocabulary_merges_within_words():
    fields = make_tokenizer_fields() | {"general.sampling.temp": float(np.float32(0.7))}
    metadata, tokens = read_tokenizer_metadata(Config("", fields)), fields["tokenizer.ggml.tokens"]
    tokenizer = Tokenizer.from_metadata(metadata)
    assert [tokens[x] for x in tokenizer.encode("hello <b>")] == ["hello", "Ġ", "<", "b", ">"]
    assert tokenizer.decode(tokenizer.encode(" héllo\n")) == " héllo\n"
    assert (tokenizer.prefix_ids, tokenizer.control_tokens) == ([], {0: "<|end|>", 1: "<|start|>"})
    assert json.loads(metadata["sampling"]) == {"temperature": 0.7}


def test_sentencepiece_vocabulary_merges_by_score():
    pieces = {"▁": -9.0, "a": -9.0, "b": -9.0, "c": -9.0, "ab": -3.0, "bc": -1.0, "▁a": -2.0}
    tokens = ["<unk>", "<s>", "<end_of_turn>", *(f"<0x{x:02X}>" for x in range(256)), *pieces]
    fields = {
        "model": "llama",
        "tokens": tokens,
        "token_type": [2, 3, 3, *[6] * 256, *[1] * len(pieces)],
        "scores": [*[0.0] * 259, *pieces.values()],
        "bos_token_id": 1,
    }
    metadata = read_tokenizer_metadata(
        Config("", {f"tokenizer.ggml.{key}": value for key, value in fields.items()})
    )
    token_ids = (tokenizer := Tokenizer.from_metadata(metadata)).encode("abcé")
    assert [tokens[x] for x in token_ids] == ["▁a", "bc", "<0xC3>", "<0xA9>"]
    assert tokenizer.decode(token_ids) == "abcé"
    assert (tokenizer.prefix_ids, metadata["stop_token_ids"]) == ([1], "[2]")
