"""The decoder of the Llama family: pre-normalized attention and gated feed-forward layers."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

from lite.dtypes import INT64
from lite.ir.extent import make_dynamic_dim
from lite.ir.graph import Graph
from lite.ir.value import Value
from lite.ops.attention import Attention, Rotary
from lite.ops.elementwise import Add, Multiply, Tanh
from lite_converter.frontends.common.deferred_weights import LAST_POSITION_NODE
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.common.kv_cache import DecoderState
from lite_converter.frontends.common.tensor_ops import slice_axis
from lite_converter.frontends.pretrained.config import Config
from lite_converter.frontends.pretrained.model_builder import ModelBuilder, get_activation
from lite_converter.frontends.pretrained.rotary import RotaryEmbedding


@dataclass(frozen=True)
class DecoderDescription:
    """How an architecture differs from the plain decoder. Sizes are read from `config`."""

    config: Config
    rotary: RotaryEmbedding
    sliding_rotary: RotaryEmbedding | None = None
    """The embedding of the layers with a sliding window, if it is not `rotary`."""
    is_sliding: Callable[[int], bool] = field(default=lambda layer_index: False)
    """Whether a layer has a sliding window, if `config` has no `layer_types`."""
    is_rotary_interleaved: bool = False
    has_qkv_bias: bool = False
    has_output_bias: bool = False
    has_mlp_bias: bool = False
    has_head_norms: bool = False
    """Whether each head of the queries and the keys is normalized."""
    has_output_norms: bool = False
    """Whether the results of attention and of the feed-forward layers are normalized."""
    norm_gain_offset: float = 0.0
    embedding_scale: float = 1.0
    attention_scale: float | None = None
    logit_limit: float | None = None
    activation_key: str = "hidden_act"
    prefix: str = ""
    """What precedes the names of the tensors."""


def get_head_size(config: Config) -> int:
    default = config.get_size("hidden_size") // config.get_size("num_attention_heads")
    size = config.get_size("head_dim", default)
    config.require(size % 2 == 0 and size <= 4096, "head_dim", "even and at most 4096")
    return size


def build_decoder(b: ModelBuilder, description: DecoderDescription) -> Graph:
    """Return a graph that appends `token_ids` to its cache and computes the next `logits`."""
    return _DecoderBuilder(b, description).build_graph()


class _DecoderBuilder:
    def __init__(self, b: ModelBuilder, description: DecoderDescription) -> None:
        self._builder, self._description, self._config = b, description, description.config
        self._context_length = b.select_context_length(
            self._config.get_size("max_position_embeddings")
        )
        self._token_count = make_dynamic_dim("token_count", 1, self._context_length)
        b.scope = "positions"
        self._state = DecoderState(b, self._context_length, b.cache_dtype)
        positions = self._state.build_positions(self._token_count)
        self._get_tables = functools.cache(lambda rotary: rotary.build_tables(b, positions))

    def build_graph(self) -> Graph:
        b, description, config = self._builder, self._description, self._config
        vocabulary_size, width = config.get_size("vocab_size"), config.get_size("hidden_size")
        token_ids = Value("token_ids", INT64, (1, self._token_count))
        model_name, output_name = f"{description.prefix}model", f"{description.prefix}lm_head"
        table_name = f"{model_name}.embed_tokens"
        x = b.build_embedding(table_name, token_ids, vocabulary_size, width)
        x = (Expression(b, x) * description.embedding_scale).value
        for index in range(config.get_size("num_hidden_layers")):
            x = self._build_layer(f"{model_name}.layers.{index}", x, self._get_window(index))
        rows = b.reshape(x, (self._token_count, width))
        b.scope = LAST_POSITION_NODE
        x = self._normalize(f"{model_name}.norm", slice_axis(b, rows, 0, self._token_count - 1, 1))
        b.checkpoint.ignore_tensors("rotary_emb.inv_freq")
        if config.get_value("tie_word_embeddings", bool, False):
            b.checkpoint.ignore_tensors(output_name)
            output_name = table_name
        logits = Expression(b, b.build_dense(output_name, x, vocabulary_size))
        if limit := description.logit_limit:
            logits = (logits / limit).apply_op(Tanh()) * limit
        self._state.advance(self._token_count)
        graph = b.build_graph([token_ids], [("logits", logits.value)])
        graph.metadata = {"task": "text-generation", "context_length": str(self._context_length)}
        return graph

    def _get_window(self, layer_index: int) -> int:
        """Return the number of positions that a layer attends to, or 0 for all."""
        config, is_sliding = self._config, self._description.is_sliding(layer_index)
        if layer_types := config.get_list("layer_types", str):
            config.require(layer_index < len(layer_types), "layer_types", "one for each layer")
            entry = Config(config.name, {"layer_types": layer_types[layer_index]})
            kind = entry.get_choice("layer_types", "full_attention", "sliding_attention")
            is_sliding = kind == "sliding_attention"
        return config.get_size("sliding_window") if is_sliding else 0

    def _normalize(self, name: str, x: Value) -> Value:
        epsilon = self._config.get_number("rms_norm_eps", 1e-6)
        return self._builder.build_rms_norm(name, x, epsilon, self._description.norm_gain_offset)

    def _build_layer(self, name: str, x: Value, window: int) -> Value:
        b, has_output_norms = self._builder, self._description.has_output_norms
        y = self._normalize(f"{name}.input_layernorm", x)
        y = self._build_attention(f"{name}.self_attn", y, window)
        if has_output_norms:
            y = self._normalize(f"{name}.post_attention_layernorm", y)
        x = b.add_op(Add(), x, y)
        norm_name = "pre_feedforward_layernorm" if has_output_norms else "post_attention_layernorm"
        y = self._build_feed_forward(f"{name}.mlp", self._normalize(f"{name}.{norm_name}", x))
        if has_output_norms:
            y = self._normalize(f"{name}.post_feedforward_layernorm", y)
        return b.add_op(Add(), x, y)

    def _build_attention(self, name: str, x: Value, window: int) -> Value:
        b, description, config = self._builder, self._description, self._config
        head_size, head_count = get_head_size(config), config.get_size("num_attention_heads")
        group_count = config.get_size("num_key_value_heads", head_count)
        rotary = (description.sliding_rotary if window else None) or description.rotary
        heads = []
        for letter, count in (("q", head_count), ("k", group_count), ("v", group_count)):
            y = b.build_dense(
                f"{name}.{letter}_proj", x, count * head_size, description.has_qkv_bias
            )
            y = b.split_heads(y, count)
            if letter != "v":
                if description.has_head_norms:
                    y = self._normalize(f"{name}.{letter}_norm", y)
                y = b.add_op(
                    Rotary(description.is_rotary_interleaved), y, *self._get_tables(rotary)
                )
            heads.append(y)
        b.scope = name
        op = Attention(description.attention_scale or head_size**-0.5, True, window)
        y = b.merge_heads(self._state.build_self_attention(op, *heads))
        return b.build_dense(f"{name}.o_proj", y, int(x.shape[-1]), description.has_output_bias)

    def _build_feed_forward(self, name: str, x: Value) -> Value:
        b, config, has_bias = self._builder, self._config, self._description.has_mlp_bias
        gate, y = (
            b.build_dense(f"{name}.{part}_proj", x, config.get_size("intermediate_size"), has_bias)
            for part in ("gate", "up")
        )
        b.scope = name
        activate = get_activation(config, self._description.activation_key)
        y = b.add_op(Multiply(), activate(b, gate), y)
        return b.build_dense(f"{name}.down_proj", y, int(x.shape[-1]), has_bias)
