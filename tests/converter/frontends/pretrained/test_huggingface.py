"""Reading Hugging Face directories. tests/frameworks compares their results with `transformers`."""

import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import lite
from lite_converter import convert
from support.models import paddle_files
from support.models.checkpoints import make_llama_tensors, save_directory
from support.models.language_models import CHAT_TEMPLATE, END_ID

NORM = "model.norm.weight"


def convert_to_bytes(source, **options):
    convert(source, source.parent / "model.lite", **options)
    return (source.parent / "model.lite").read_bytes()


def test_cached_snapshot_of_bfloat16_shards_converts_like_one_float32_file(tmp_path):
    tensors = {name: x.astype(ml_dtypes.bfloat16) for name, x in make_llama_tensors().items()}
    plain = save_directory(tmp_path / "plain", {k: np.float32(x) for k, x in tensors.items()})
    snapshot = save_directory(tmp_path / "models--a--b/snapshots/1")
    (snapshot / "model.safetensors").unlink()
    (blobs := tmp_path / "models--a--b/blobs").mkdir()
    weight_map = {name: f"{index % 2}.safetensors" for index, name in enumerate(tensors)}
    for shard in set(weight_map.values()):
        save_file({k: x for k, x in tensors.items() if weight_map[k] == shard}, blobs / shard[0])
        (snapshot / shard).symlink_to(f"../../blobs/{shard[0]}")
    index_text = json.dumps({"weight_map": weight_map})
    (snapshot / "model.safetensors.index.json").write_text(index_text, "utf-8-sig")
    assert convert_to_bytes(snapshot) == convert_to_bytes(plain)


@pytest.mark.parametrize(
    ("do_sample", "expected"),
    [(True, {"temperature": 1.0, "top_k": 50, "top_p": 0.9}), (False, {})],
)
def test_metadata_has_template_stop_tokens_and_sampling(do_sample, expected, tmp_path):
    source = save_directory(tmp_path / "source", eos_token_id=7)
    generation = {"do_sample": do_sample, "top_p": 0.9, "eos_token_id": [8, 9]}
    (source / "generation_config.json").write_text(json.dumps(generation))
    metadata = convert(source, tmp_path / "model.lite").graph.metadata
    assert metadata["chat_template"] == CHAT_TEMPLATE
    assert json.loads(metadata["stop_token_ids"]) == [END_ID, 7, 8, 9]
    assert json.loads(metadata["sampling"]) == expected


@pytest.mark.parametrize(("requested", "expected"), [(None, 4096), (5000, 5000)])
def test_context_length_sets_capacity(requested, expected, tmp_path):
    source = save_directory(tmp_path / "source", max_position_embeddings=8192)
    graph = convert(source, tmp_path / "model.lite", context_length=requested).graph
    assert graph.metadata["context_length"] == str(expected)
    with pytest.raises(lite.InputError, match=str(expected)):
        lite.load(tmp_path / "model.lite", "numpy").run(np.zeros((1, expected + 1), np.int64))


@pytest.mark.parametrize("cache_type", ["float16", "int8"])
def test_cache_type_selects_cache_that_approximates_float32(cache_type, tmp_path):
    source, token_ids = save_directory(tmp_path / "source"), np.arange(2, 22)[None]
    expected = lite.load(convert_to_bytes(source), "numpy").run(token_ids)[0]
    graph = convert(source, tmp_path / "model.lite", cache_type=cache_type).graph
    ops = [node.op for node in graph.nodes if node.op.op_name == "cached_attention"]
    assert {op.cache_dtype.name for op in ops} == {cache_type}
    actual = lite.load(tmp_path / "model.lite", "numpy").run(token_ids)[0]
    assert 0 < np.abs(actual - expected).max() < 0.05 * np.abs(expected).max()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "mamba"}, "model_type is 'mamba', which is not supported"),
        ({"model_type": None}, "model_type must be of type str, got no value"),
        ({"hidden_act": "relu2"}, "hidden_act is 'relu2'"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "type is 'dynamic'"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        ({"quantization_config": {"bits": 4}}, "quantization_config is"),
        ({"model_type": "gemma3_text", "attn_logit_softcapping": 50}, "attn_logit_softcapping"),
        ({"num_attention_heads": 0}, r"num_attention_heads must be in \[1, "),
        ({"rms_norm_eps": "small"}, "rms_norm_eps must be of type float, got 'small'"),
        ({"intermediate_size": 95}, r"must have shape \[95, 64\] .* got \[96, 64\]"),
        ({"num_hidden_layers": 10**9}, "no tensor 'model.layers.1.input_layernorm.weight'"),
        ({"tie_word_embeddings": False}, "no tensor 'lm_head.weight'"),
    ],
)
def test_invalid_or_unsupported_setting_is_rejected(settings, message, tmp_path):
    with pytest.raises(lite.LiteError, match=message):
        convert(save_directory(tmp_path / "source", **settings), tmp_path / "model.lite")
    assert not (tmp_path / "model.lite").exists()


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"score.weight": np.ones(2, np.float32)}, "does not use, such as .*score.weight"),
        ({NORM: np.full(64, np.nan, np.float32)}, "contains NaN"),
        ({NORM: np.ones(64, np.int8)}, "must be one of F32, F16, BF16, got I8"),
    ],
)
def test_invalid_tensor_is_rejected(tensors, message, tmp_path):
    with pytest.raises(lite.LiteError, match=message):
        convert_to_bytes(save_directory(tmp_path / "source", make_llama_tensors() | tensors))


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
def test_truncated_file_is_rejected(name, tmp_path):
    path = save_directory(tmp_path / "source") / name
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(lite.MalformedModelError, match=name.split(".")[0]):
        convert_to_bytes(path.parent)


def test_shard_outside_directory_is_rejected(tmp_path):
    source = save_directory(tmp_path / "source")
    (source / "model.safetensors").rename(tmp_path / "outside")
    with pytest.raises(lite.UnsupportedError, match="must be saved as safetensors"):
        convert_to_bytes(source)
    (source / "model.safetensors.index.json").write_text('{"weight_map": {"x": "../outside"}}')
    with pytest.raises(lite.MalformedModelError, match="outside the model's directory"):
        convert_to_bytes(source)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context_length": 65}, "at most the model's limit of 64"),
        ({"context_length": 0}, "must be a positive integer"),
        ({"cache_type": "int4"}, "--cache-type must be one of float32, float16, int8"),
        ({"outputs": ["x"]}, "do not apply"),
        ({"quantize": "fp16"}, "must be one of int4"),
        ({"quantize": "dynamic", "calibration": ["text"]}, "--calibration applies only"),
        ({"quantize": "int4", "calibration": ["text"], "min_snr": 9}, "do not apply"),
        ({"quantize": "int4", "calibration": [" "]}, "contains no text"),
        ({"quantize": "int4", "calibration": np.ones((2, 2))}, "a text file or strings"),
    ],
)
def test_inapplicable_option_is_rejected(options, message, tmp_path):
    with pytest.raises(lite.LiteError, match=message):
        convert_to_bytes(save_directory(tmp_path / "source"), **options)


def test_paddle_directory_with_config_file_is_not_a_checkpoint(tmp_path):
    paddle_files.save_model(tmp_path / "source", [paddle_files.make_op("relu", "X=x")], {"x": (2,)})
    (tmp_path / "source/config.json").write_text("{}")
    assert convert(tmp_path / "source", tmp_path / "model.lite").graph.inputs[0].name == "x"


def test_output_cannot_replace_file_of_directory(tmp_path):
    source = save_directory(tmp_path / "source")
    with pytest.raises(lite.InputError, match="would replace"):
        convert(source, source / "tokenizer.json")
