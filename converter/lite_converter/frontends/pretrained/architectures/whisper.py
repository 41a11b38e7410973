"""Whisper as one graph. The encoder runs on a batch of 0 or 1 windows, and fills decoder caches."""

import functools
import re
from collections.abc import Callable

from lite.dtypes import FLOAT32, INT64
from lite.errors import MalformedModelError
from lite.ir.extent import make_dynamic_dim
from lite.ir.graph import Graph
from lite.ir.value import Value
from lite.ops.attention import QUANTIZED_HEAD_SIZES, Attention, QuantizedAttention
from lite.ops.elementwise import Add
from lite.ops.movement import Concat, Gather
from lite.tasks.speech_config import MAX_WINDOW_SAMPLES, SPEECH_TASK, SpeechConfig
from lite.tasks.tokenizer import Tokenizer
from lite_converter.frontends.common.deferred_weights import Matrix
from lite_converter.frontends.common.expressions import build_gelu
from lite_converter.frontends.common.kv_cache import DecoderState
from lite_converter.frontends.common.log_mel import LogMelFeatures
from lite_converter.frontends.common.tensor_ops import build_pad, slice_axis
from lite_converter.frontends.pretrained.model_builder import (
    ModelBuilder,
    get_activation,
    register_architecture,
)

type _AttentionBuilder = Callable[[Attention, Value, Value, Value], Value]

_FEATURES = {"sampling_rate": 16_000, "n_fft": 400, "hop_length": 160}
_FRAMES_PER_POSITION = 2
_SAMPLES_PER_POSITION = _FRAMES_PER_POSITION * _FEATURES["hop_length"]
_MAX_MEL_COUNT = 512
_LANGUAGE_TOKEN = re.compile(r"<\|([a-z]{2,3})\|>")
_MIN_MULTILINGUAL_VOCABULARY = 51_865


@register_architecture("whisper")
def _build_whisper(b: ModelBuilder) -> Graph:
    return _WhisperBuilder(b).build_graph()


class _WhisperBuilder:
    def __init__(self, b: ModelBuilder) -> None:
        self._builder, self._config = b, (config := b.checkpoint.config)
        config.get_choice("scale_embedding", False)
        self._width = config.get_size("d_model")
        self._audio_length = config.get_size("max_source_positions", 1500)
        max_length = MAX_WINDOW_SAMPLES // _SAMPLES_PER_POSITION
        config.require(
            2 <= self._audio_length <= max_length, "max_source_positions", f"in [2, {max_length}]"
        )
        self._max_context_length = config.get_size("max_target_positions", 448)
        self._context_length = b.select_context_length(self._max_context_length)

    def build_graph(self) -> Graph:
        b = self._builder
        token_count = make_dynamic_dim("token_count", 1, self._context_length)
        window_count = make_dynamic_dim("window_count", 0, 1)
        token_ids = Value("token_ids", INT64, (1, token_count))
        samples = Value(
            "samples", FLOAT32, (window_count, self._audio_length * _SAMPLES_PER_POSITION)
        )
        audio = self._build_encoder("model.encoder", self._build_features(samples))
        audio = b.reshape(audio, (1, window_count * self._audio_length, self._width))
        logits = self._build_decoder("model.decoder", token_ids, audio)
        graph = b.build_graph([token_ids, samples], [("logits", logits)])
        graph.metadata = b.checkpoint.read_text_metadata() | {"task": SPEECH_TASK}
        if "tokenizer" in graph.metadata:
            speech_config = self._read_speech_config(Tokenizer.from_metadata(graph.metadata))
            speech_config.check_ranges(int(logits.shape[1]))
            graph.metadata |= speech_config.to_metadata()
        return graph

    def _build_features(self, samples: Value) -> Value:
        b, mel_count = self._builder, self._config.get_size("num_mel_bins", 80)
        self._config.require(
            mel_count <= _MAX_MEL_COUNT, "num_mel_bins", f"at most {_MAX_MEL_COUNT}"
        )
        preprocessor = b.checkpoint.read_config("preprocessor_config.json")
        sample_rate, fft_length, hop_length = (
            preprocessor.get_choice(key, value) for key, value in _FEATURES.items()
        )
        b.scope = "features"
        features = LogMelFeatures(int(sample_rate), int(fft_length), int(hop_length), mel_count)
        return features.build_features(b, samples)

    def _build_encoder(self, name: str, features: Value) -> Value:
        b = self._builder
        x = self._build_convolution(f"{name}.conv1", features, 1)
        x = self._build_convolution(f"{name}.conv2", x, _FRAMES_PER_POSITION)
        x = b.add_op(Add(), x, self._read_positions(name, self._audio_length))
        for index in range(self._config.get_size("encoder_layers")):
            layer = f"{name}.layers.{index}"
            x = self._add_attention(f"{layer}.self_attn", "encoder", x, self._attend_to_window)
            x = self._add_feed_forward(layer, "encoder", x)
        return b.build_layer_norm(f"{name}.layer_norm", x)

    def _attend_to_window(self, op: Attention, queries: Value, keys: Value, values: Value) -> Value:
        """Return the encoder's attention `op`, with int8 scores if the model is quantized."""
        b = self._builder
        if b.is_quantized and keys.shape[3] in QUANTIZED_HEAD_SIZES:
            op = QuantizedAttention(op.scale)
        return b.add_op(op, queries, keys, values)

    def _build_decoder(self, name: str, token_ids: Value, audio: Value) -> Value:
        b, config, token_count = self._builder, self._config, token_ids.shape[1]
        vocabulary_size, table_name = config.get_size("vocab_size"), f"{name}.embed_tokens"
        b.scope = "positions"
        state = DecoderState(b, self._context_length, b.cache_dtype)
        position_table = self._read_positions(name, self._max_context_length)
        positions = b.add_op(
            Gather(wraps=False), position_table, state.build_positions(token_count)
        )
        x = b.build_embedding(table_name, token_ids, vocabulary_size, self._width)
        x = b.add_op(Add(), x, positions)
        attend_to_audio = functools.partial(
            state.build_cross_attention, key_count=self._audio_length
        )
        for index in range(config.get_size("decoder_layers")):
            layer = f"{name}.layers.{index}"
            x = self._add_attention(
                f"{layer}.self_attn", "decoder", x, state.build_self_attention, is_causal=True
            )
            x = self._add_attention(f"{layer}.encoder_attn", "decoder", x, attend_to_audio, audio)
            x = self._add_feed_forward(layer, "decoder", x)
        x = slice_axis(b, b.reshape(x, x.shape[1:]), 0, token_count - 1, 1)
        x, output_name = b.build_layer_norm(f"{name}.layer_norm", x), "proj_out"
        if config.get_value("tie_word_embeddings", bool, True):
            b.checkpoint.ignore_tensors(output_name)
            output_name = table_name
        logits = b.build_dense(output_name, x, vocabulary_size)
        state.advance(token_count)
        return logits

    def _read_positions(self, name: str, length: int) -> Value:
        b = self._builder
        return b.add_constant(
            b.checkpoint.read_tensor(f"{name}.embed_positions.weight", length, self._width)
        )

    def _build_convolution(self, name: str, x: Value, stride: int) -> Value:
        """Return GELU of the layer `name`, with 3 taps, of `x`: `[batch, frame, channel]`."""
        b, read_tensor = self._builder, self._builder.checkpoint.read_tensor
        b.scope = name
        weights = read_tensor(f"{name}.weight", self._width, int(x.shape[2]), 3)
        # As a dense layer on its taps, it is quantized like the others.
        matrix = Matrix.from_array(name, weights.swapaxes(1, 2).reshape(self._width, -1))
        padded, count = build_pad(b, x, (0, 1, 0), (0, 1, 0)), x.shape[1] // stride
        taps = b.add_op(Concat(2), *(slice_axis(b, padded, 1, i, count, stride) for i in range(3)))
        return build_gelu(b, b.apply_matrix(matrix, taps, read_tensor(f"{name}.bias", self._width)))

    def _add_attention(
        self,
        name: str,
        stack: str,
        x: Value,
        build_attention: _AttentionBuilder,
        source: Value | None = None,
        is_causal: bool = False,
    ) -> Value:
        """Return `x` plus its attention to `source`, or to itself, in the `stack` of layers."""
        b, width, key = self._builder, self._width, f"{stack}_attention_heads"
        head_count = self._config.get_size(key)
        self._config.require(width % head_count == 0, key, f"a divisor of d_model ({width})")
        y = b.build_layer_norm(f"{name}_layer_norm", x)
        queries, keys, values = (
            b.split_heads(b.build_dense(f"{name}.{part}_proj", z, width, part != "k"), head_count)
            for part, z in (("q", y), ("k", source or y), ("v", source or y))
        )
        b.scope = name
        op = Attention((width // head_count) ** -0.5, is_causal)
        y = b.merge_heads(build_attention(op, queries, keys, values))
        return b.add_op(Add(), x, b.build_dense(f"{name}.out_proj", y, width, has_bias=True))

    def _add_feed_forward(self, name: str, stack: str, x: Value) -> Value:
        b, config = self._builder, self._config.with_defaults(activation_function="gelu")
        y = b.build_layer_norm(f"{name}.final_layer_norm", x)
        y = b.build_dense(f"{name}.fc1", y, config.get_size(f"{stack}_ffn_dim"), has_bias=True)
        y = get_activation(config, "activation_function")(b, y)
        return b.add_op(Add(), x, b.build_dense(f"{name}.fc2", y, self._width, has_bias=True))

    def _read_speech_config(self, tokenizer: Tokenizer) -> SpeechConfig:
        """Return the constants for decoding. Older checkpoints have them only in config.json."""
        generation = self._builder.checkpoint.read_config("generation_config.json")
        generation = generation.with_defaults(**self._config.values)

        def find_token(*names: str) -> int:
            for name in names:
                if (token_id := tokenizer.get_token_id(f"<|{name}|>")) is not None:
                    return token_id
            raise MalformedModelError(f"the tokenizer has no token <|{names[0]}|>")

        language_ids, task_ids = {}, {}
        is_large = self._config.get_size("vocab_size") >= _MIN_MULTILINGUAL_VOCABULARY
        if generation.get_value("is_multilingual", bool, is_large):
            task_ids = {task: find_token(task) for task in ("transcribe", "translate")}
            language_ids = {
                match[1]: token_id
                for token_id, token in sorted(tokenizer.control_tokens.items())
                if (match := _LANGUAGE_TOKEN.fullmatch(token))
            }
        return SpeechConfig(
            sample_rate=_FEATURES["sampling_rate"],
            samples_per_timestamp=_SAMPLES_PER_POSITION,
            context_length=self._context_length,
            end_id=find_token("endoftext"),
            start_id=find_token("startoftranscript"),
            no_speech_id=find_token("nospeech", "nocaptions"),
            no_timestamps_id=find_token("notimestamps"),
            max_initial_timestamp=generation.get_value("max_initial_timestamp_index", int, 50),
            language_ids=language_ids,
            task_ids=task_ids,
            suppressed_ids=generation.get_list("suppress_tokens", int),
            initial_suppressed_ids=generation.get_list("begin_suppress_tokens", int),
        )
