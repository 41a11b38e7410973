"""Translating the hyperparameters of a GGUF file to the settings of a `config.json`."""

from collections.abc import Mapping
from typing import Any

from lite.errors import MalformedModelError, UnsupportedError
from lite_converter.frontends.pretrained.config import Config

MODEL_TYPES = {"llama": "llama", "qwen2": "qwen2", "qwen3": "qwen3", "gemma3": "gemma3_text"}
"""The `model_type` of each GGUF architecture."""

_SETTING_NAMES = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "final_logit_softcapping": "final_logit_softcapping",
    "attention.head_count": "num_attention_heads",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.sliding_window": "sliding_window",
    "rope.freq_base_swa": "rope_local_base_freq",
}
_SCALING_NAMES = {
    "rope.scaling.factor": "factor",
    "rope.scaling.original_context_length": "original_max_position_embeddings",
    "rope.scaling.yarn_beta_fast": "beta_fast",
    "rope.scaling.yarn_beta_slow": "beta_slow",
}
_PATTERN_KEY = "attention.sliding_window_pattern"
_OTHER_KEYS = (
    *("vocab_size", "attention.head_count_kv", "attention.key_length", _PATTERN_KEY),
    *("rope.freq_base", "rope.scaling.type", "rope.scaling.finetuned"),
)
_GEMMA3_27B_LAYER_COUNT = 62


def translate_config(
    settings: Config, architecture: str, shapes: Mapping[str, tuple[int, ...]]
) -> Config:
    """Return the equivalent of `settings`, a file's keys under its `architecture`.

    What a file does not state follows from the `shapes` of its tensors.
    """
    head_count = settings.get_size("attention.head_count")
    default_head_size = settings.get_size("embedding_length") // head_count
    head_size = settings.get_size("attention.key_length", default_head_size)
    fixed_values = {
        "attention.value_length": head_size,
        "rope.dimension_count": head_size,
        "attention.causal": True,
        "expert_count": 0,
        "expert_used_count": 0,
    }
    for key, value in fixed_values.items():
        settings.get_choice(key, value)
    known_keys = {*_SETTING_NAMES, *_SCALING_NAMES, *_OTHER_KEYS, *fixed_values}
    if unknown_keys := sorted(settings.values.keys() - known_keys):
        raise UnsupportedError(f"{settings.name}: the settings {unknown_keys} are not supported")
    if not shapes.get("token_embd.weight"):
        raise MalformedModelError("the checkpoint has no tensor 'token_embd.weight'")
    scaling = settings.get_choice("rope.scaling.type", "linear", "yarn", "none")
    is_scaled = scaling != "none" and settings.get_value("rope.scaling.factor", float, 0.0) != 0
    values = _rename_keys(settings, _SETTING_NAMES) | {
        "model_type": MODEL_TYPES[architecture],
        "vocab_size": shapes["token_embd.weight"][0],
        "head_dim": head_size,
        "num_key_value_heads": settings.get_size("attention.head_count_kv", head_count),
        "rope_theta": settings.get_number("rope.freq_base", 1e4),
        "tie_word_embeddings": "output.weight" not in shapes,
        "attention_bias": "blk.0.attn_output.bias" in shapes,
        "mlp_bias": "blk.0.ffn_up.bias" in shapes,
    }
    if is_scaled:
        values["rope_scaling"] = _rename_keys(settings, _SCALING_NAMES) | {"rope_type": scaling}
    if isinstance(settings.values.get(_PATTERN_KEY), list):
        kinds = ("full_attention", "sliding_attention")
        values["layer_types"] = [kinds[x] for x in settings.get_list(_PATTERN_KEY, bool)]
    elif architecture == "gemma3":
        has_window = settings.get_value("attention.sliding_window", int, 0) > 0
        values["sliding_window_pattern"] = settings.get_size(_PATTERN_KEY, 6) if has_window else 1
    # The format has no key for Gemma 3's scale of attention, which is unusual in the 27B model.
    is_27b = settings.get_size("block_count") == _GEMMA3_27B_LAYER_COUNT
    values["query_pre_attn_scalar"] = default_head_size if is_27b else head_size
    return Config(settings.name, values)


def _rename_keys(settings: Config, names: Mapping[str, str]) -> dict[str, Any]:
    return {name: settings.values[key] for key, name in names.items() if key in settings}
