"""The Llama family against `transformers`, from safetensors and from GGUF."""

import numpy as np
import pytest
import torch
import transformers

import lite
from lite_converter import convert
from support.models.checkpoints import LLAMA_CONFIG, save_gguf
from support.models.language_models import SMOLLM2, download_checkpoint

SCALING = {"rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 16}
LLAMA3_SCALING = SCALING | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 2.0}
GEMMA_SETTINGS = {
    "model_type": "gemma3_text",
    "head_dim": 32,
    "query_pre_attn_scalar": 32,
    "sliding_window": 5,
    "layer_types": ["sliding_attention", "full_attention"],
    "final_logit_softcapping": 3.0,
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 500.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
    },
}
MODELS = {
    "llama": {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": False},
    "llama3": {"rope_parameters": LLAMA3_SCALING},
    "qwen2": {"model_type": "qwen2", "rope_parameters": SCALING | {"rope_type": "yarn"}},
    "qwen3": {"model_type": "qwen3", "head_dim": 32},
    "gemma3": GEMMA_SETTINGS,
    "qwen2-window": {
        "model_type": "qwen2",
        "use_sliding_window": True,
        "sliding_window": 4,
        "max_window_layers": 1,
    },
    "gemma3-scale": GEMMA_SETTINGS | {"query_pre_attn_scalar": 9, "attention_bias": True},
}
GGUF_FIELDS = {
    "llama": {},
    "llama3": {"llama.rope.freq_base": 500.0},
    "qwen2": {
        "qwen2.rope.freq_base": 500.0,
        "qwen2.rope.scaling.type": "yarn",
        "qwen2.rope.scaling.factor": 4.0,
        "qwen2.rope.scaling.original_context_length": 16,
    },
    "qwen3": {},
    "gemma3": {
        "gemma3.rope.freq_base": 500.0,
        "gemma3.rope.freq_base_swa": 50.0,
        "gemma3.rope.scaling.type": "linear",
        "gemma3.rope.scaling.factor": 8.0,
        "gemma3.attention.sliding_window_pattern": 2,
    },
}
PROMPT_IDS = list(range(3, 280, 12))


def create_config(name):
    return transformers.AutoConfig.for_model(
        **LLAMA_CONFIG | {"num_hidden_layers": 2} | MODELS[name]
    )


def create_model(config, auto_class=transformers.AutoModelForCausalLM):
    """Return a model in which no bias is 0 and no gain is 1."""
    torch.manual_seed(0)
    model = auto_class.from_config(config).eval()
    for parameter in model.parameters():
        parameter.data += 0.12 * torch.randn_like(parameter)
    return model


def assert_matches_model(source, model, directory, target="numpy", prompt_ids=PROMPT_IDS):
    """Compare the logits and the tokens of greedy decoding after `prompt_ids`."""
    convert(source, directory / "model.lite")
    predictor = lite.load(directory / "model.lite", target)
    token_ids, actual = [*prompt_ids], []
    for step in range(12):
        actual.append(predictor.run(np.array([token_ids[-1:] if step else token_ids]))[0][0].copy())
        token_ids.append(int(actual[-1].argmax()))
    with torch.no_grad():
        expected = model(torch.tensor([token_ids[:-1]])).logits[0, -len(actual) :].numpy()
    np.testing.assert_allclose(actual, expected, atol=1e-3, rtol=0)
    assert expected.argmax(1).tolist() == token_ids[len(prompt_ids) :]


@pytest.mark.parametrize("name", MODELS)
def test_directory_matches_transformers(name, tmp_path):
    model = create_model(create_config(name))
    model.save_pretrained(tmp_path / "source", max_shard_size="100KB")
    target = "cpu" if name in ("qwen2", "gemma3") else "numpy"
    assert_matches_model(tmp_path / "source", model, tmp_path, target)


@pytest.mark.parametrize("name", GGUF_FIELDS)
def test_gguf_file_matches_transformers(name, tmp_path):
    model = create_model(create_config(name))
    tensors = {key: x.detach().numpy() for key, x in model.named_parameters()}
    if name == "llama3":
        unscaled = 500.0 ** -np.arange(0, 1, 1 / 8)
        tensors["rope_freqs.weight"] = np.float32(
            unscaled / model.model.rotary_emb.inv_freq.numpy()
        )
    path = save_gguf(tmp_path / "x.gguf", tensors, model.config.to_dict(), fields=GGUF_FIELDS[name])
    assert_matches_model(path, model, tmp_path, "cpu" if name == "llama3" else "numpy")


def test_multimodal_gemma3_converts_to_its_language_model(tmp_path):
    text_config = create_config("gemma3")
    text_config.final_logit_softcapping = None  # The multimodal class does not apply it.
    sizes = {"hidden_size": 8, "intermediate_size": 8, "image_size": 16, "patch_size": 8}
    config = transformers.Gemma3Config(
        text_config=text_config,
        vision_config={"num_hidden_layers": 1, "num_attention_heads": 1, **sizes},
        mm_tokens_per_image=4,
    )
    model = create_model(config, transformers.AutoModelForImageTextToText)
    model.save_pretrained(tmp_path / "source")
    assert_matches_model(tmp_path / "source", model, tmp_path)


def test_smollm2_matches_transformers(tmp_path):
    source = download_checkpoint(SMOLLM2)
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    text = "The three largest planets of the solar system are"
    prompt_ids = transformers.AutoTokenizer.from_pretrained(source)(text).input_ids
    assert_matches_model(source, model, tmp_path, "cpu", prompt_ids)
