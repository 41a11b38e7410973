"""Small random checkpoints of the Llama family, as Hugging Face directories and as GGUF files."""

import json
import re

import gguf
import numpy as np
from safetensors.numpy import save_file

from support.models.language_models import BYTE_LEVEL_JSON, CHAT_TEMPLATE, VOCABULARY_SIZE

LLAMA_CONFIG = {
    "model_type": "llama",
    "vocab_size": VOCABULARY_SIZE,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
}
_GGUF_KEYS = {
    "num_hidden_layers": "block_count",
    "max_position_embeddings": "context_length",
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "head_dim": "attention.key_length",
    "sliding_window": "attention.sliding_window",
    "final_logit_softcapping": "final_logit_softcapping",
}


def make_llama_tensors(config=LLAMA_CONFIG):
    """Return random float32 weights for `config`, by name."""
    width, inner = config["hidden_size"], config["intermediate_size"]
    kv_width = width * config["num_key_value_heads"] // config["num_attention_heads"]
    layer_shapes = {
        **dict.fromkeys(["input_layernorm", "post_attention_layernorm"], (width,)),
        **dict.fromkeys(["self_attn.q_proj", "self_attn.o_proj"], (width, width)),
        **dict.fromkeys(["self_attn.k_proj", "self_attn.v_proj"], (kv_width, width)),
        **dict.fromkeys(["mlp.gate_proj", "mlp.up_proj"], (inner, width)),
        "mlp.down_proj": (width, inner),
    }
    shapes = {"embed_tokens": (config["vocab_size"], width), "norm": (width,)}
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"layers.{index}.{name}": shape for name, shape in layer_shapes.items()}
    random = np.random.default_rng(0)
    return {
        f"model.{name}.weight": np.float32(random.normal(len(shape) == 1, 0.12, shape))
        for name, shape in shapes.items()
    }


def save_directory(path, tensors=None, **settings):
    """Write a Llama directory with `tensors`, and `settings` changed in `LLAMA_CONFIG`."""
    path.mkdir(parents=True)
    save_file(tensors or make_llama_tensors(), path / "model.safetensors")
    (path / "config.json").write_text(json.dumps(LLAMA_CONFIG | settings))
    (path / "tokenizer.json").write_text(BYTE_LEVEL_JSON)
    tokenizer_config = {"chat_template": CHAT_TEMPLATE, "eos_token": {"content": "<|end|>"}}
    (path / "tokenizer_config.json").write_text(json.dumps(tokenizer_config))
    return path


def make_tokenizer_fields():
    """Return the GGUF keys for the vocabulary of `BYTE_LEVEL_JSON`."""
    model = json.loads(BYTE_LEVEL_JSON)["model"]
    fields = {
        "model": "gpt2",
        "pre": "gpt-2",
        "tokens": [*model["vocab"]],
        "token_type": [3 if token.startswith("<|") else 1 for token in model["vocab"]],
        "merges": [*map(" ".join, model["merges"])],
        "eos_token_id": 0,
    }
    return {f"tokenizer.ggml.{key}": value for key, value in fields.items()}


def save_gguf(path, tensors=None, config=LLAMA_CONFIG, tensor_type="F32", fields=None):
    """Write the Hugging Face `tensors` and `config` by the conventions of GGUF, plus `fields`."""
    architecture = config["model_type"].removesuffix("_text")
    writer = gguf.GGUFWriter(path, architecture)
    values = {f"{architecture}.{new}": config.get(old) for old, new in _GGUF_KEYS.items()}
    for key, value in (values | make_tokenizer_fields() | (fields or {})).items():
        if value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], 8)
    for name, tensor in (tensors or make_llama_tensors()).items():
        if architecture == "llama" and re.search("[qk]_proj", name):  # Interleave rotary pairs.
            head_count = config[
                "num_attention_heads" if "q_proj" in name else "num_key_value_heads"
            ]
            halves = tensor.reshape(head_count, 2, -1, *tensor.shape[1:])
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        if architecture == "gemma3" and name.endswith("norm.weight"):
            tensor = tensor + 1
        stored_type = gguf.GGMLQuantizationType[tensor_type if tensor.ndim == 2 else "F32"]
        stored_name = names.get_name(name, (".weight", ".bias")) or name
        writer.add_tensor(stored_name, gguf.quantize(tensor, stored_type), raw_dtype=stored_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
