"""Qwen 2, 2.5 and 3, without mixtures of experts."""

import dataclasses

from lite.ir.graph import Graph
from lite_converter.frontends.pretrained.config import Config
from lite_converter.frontends.pretrained.decoder import (
    DecoderDescription,
    build_decoder,
    get_head_size,
)
from lite_converter.frontends.pretrained.model_builder import ModelBuilder, register_architecture
from lite_converter.frontends.pretrained.rotary import RotaryEmbedding, get_rope_parameters


def _describe_qwen(config: Config) -> DecoderDescription:
    config = config.with_defaults(max_position_embeddings=32768, sliding_window=4096)
    config.get_choice("dual_chunk_attention_config", None)
    has_window = config.get_value("use_sliding_window", bool, False) and "sliding_window" in config
    first_sliding_index = config.get_value("max_window_layers", int, 28)
    return DecoderDescription(
        config,
        RotaryEmbedding.from_config(get_rope_parameters(config, 1e4), get_head_size(config)),
        is_sliding=lambda index: has_window and index >= first_sliding_index,
    )


@register_architecture("qwen2")
def _build_qwen2(b: ModelBuilder) -> Graph:
    description = _describe_qwen(b.checkpoint.config)
    return build_decoder(b, dataclasses.replace(description, has_qkv_bias=True))


@register_architecture("qwen3")
def _build_qwen3(b: ModelBuilder) -> Graph:
    config = b.checkpoint.config.with_defaults(head_dim=128)
    has_bias = config.get_value("attention_bias", bool, False)
    description = dataclasses.replace(
        _describe_qwen(config), has_qkv_bias=has_bias, has_output_bias=has_bias, has_head_norms=True
    )
    return build_decoder(b, description)
