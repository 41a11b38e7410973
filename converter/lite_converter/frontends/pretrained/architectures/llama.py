"""Llama 1 to 3, and models with the same layers, such as SmolLM2."""

from lite.errors import MalformedModelError
from lite.ir.graph import Graph
from lite_converter.frontends.pretrained.decoder import (
    DecoderDescription,
    build_decoder,
    get_head_size,
)
from lite_converter.frontends.pretrained.model_builder import ModelBuilder, register_architecture
from lite_converter.frontends.pretrained.rotary import RotaryEmbedding, get_rope_parameters


@register_architecture("llama")
def _build_llama(b: ModelBuilder) -> Graph:
    checkpoint = b.checkpoint
    config = checkpoint.config.with_defaults(max_position_embeddings=2048)
    config.get_choice("rope_interleaved", False)
    config.get_choice("layer_types", None)
    rotary = RotaryEmbedding.from_config(get_rope_parameters(config, 1e4), get_head_size(config))
    # A GGUF file stores Llama 3's scaling as divisors, and reorders the rows of queries and keys.
    if checkpoint.has_tensor("rope_freqs.weight"):
        divisors = checkpoint.read_tensor("rope_freqs.weight", len(rotary.frequencies))
        if divisors.min() <= 0:
            raise MalformedModelError(f"rope_freqs.weight must be positive, got {divisors.min()}")
        rotary = RotaryEmbedding(rotary.frequencies / divisors, rotary.gain)
    has_bias = config.get_value("attention_bias", bool, False)
    description = DecoderDescription(
        config,
        rotary,
        is_rotary_interleaved=checkpoint.is_gguf,
        has_qkv_bias=has_bias,
        has_output_bias=has_bias,
        has_mlp_bias=config.get_value("mlp_bias", bool, False),
    )
    return build_decoder(b, description)
