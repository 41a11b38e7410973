"""Gemma 3. Of a multimodal checkpoint, only the language model is converted."""

from lite.ir.graph import Graph
from lite_converter.frontends.pretrained.config import Config
from lite_converter.frontends.pretrained.decoder import (
    DecoderDescription,
    build_decoder,
    get_head_size,
)
from lite_converter.frontends.pretrained.model_builder import ModelBuilder, register_architecture
from lite_converter.frontends.pretrained.rotary import RotaryEmbedding

# Published files omit the settings that have these values.
_DEFAULTS = {
    "vocab_size": 262_208,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "hidden_activation": "gelu_pytorch_tanh",
    "max_position_embeddings": 131_072,
    "tie_word_embeddings": True,
    "sliding_window": 4096,
}


@register_architecture("gemma3_text")
def _build_gemma3_text(b: ModelBuilder) -> Graph:
    return _build_language_model(b, b.checkpoint.config, "")


@register_architecture("gemma3")
def _build_gemma3(b: ModelBuilder) -> Graph:
    b.checkpoint.ignore_tensors("vision_tower.", "multi_modal_projector.")
    config = b.checkpoint.config.get_section("text_config")
    return _build_language_model(b, config, "language_model.")


def _build_language_model(b: ModelBuilder, config: Config, prefix: str) -> Graph:
    config = config.with_defaults(**_DEFAULTS)
    config.get_choice("attn_logit_softcapping", None)
    config.get_choice("use_bidirectional_attention", False)
    sections, head_size = config.get_section("rope_parameters"), get_head_size(config)
    full_parameters = (
        config.get_section("rope_scaling")
        .with_defaults(**sections.get_section("full_attention").values)
        .with_defaults(rope_theta=config.get_number("rope_theta", 1e6))
    )
    sliding_parameters = sections.get_section("sliding_attention").with_defaults(
        rope_theta=config.get_number("rope_local_base_freq", 1e4)
    )
    period, limit_key = config.get_size("sliding_window_pattern", 6), "final_logit_softcapping"
    has_bias = config.get_value("attention_bias", bool, False)
    description = DecoderDescription(
        config,
        RotaryEmbedding.from_config(full_parameters, head_size),
        RotaryEmbedding.from_config(sliding_parameters, head_size),
        is_sliding=lambda index: (index + 1) % period != 0,
        has_qkv_bias=has_bias,
        has_output_bias=has_bias,
        has_head_norms=True,
        has_output_norms=True,
        norm_gain_offset=0.0 if b.checkpoint.is_gguf else 1.0,  # GGUF stores the sum.
        embedding_scale=config.get_size("hidden_size") ** 0.5,
        attention_scale=config.get_number("query_pre_attn_scalar", 256.0) ** -0.5,
        logit_limit=config.get_number(limit_key) if limit_key in config else None,
        activation_key="hidden_activation",
        prefix=prefix,
    )
    return build_decoder(b, description)
