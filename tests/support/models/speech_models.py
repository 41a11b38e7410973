"""A tiny random Whisper checkpoint, and a predictor whose transcript a function defines."""

import json

import numpy as np
from safetensors.numpy import save_file

from lite import TensorSpec
from lite.dtypes import FLOAT32, INT64
from lite.ir.extent import make_dynamic_dim
from lite.tasks.speech_config import SpeechConfig

SAMPLE_RATE, SAMPLES_PER_TIMESTAMP, POSITION_COUNT, CONTEXT_LENGTH = 16_000, 320, 50, 96
WINDOW_SAMPLES = POSITION_COUNT * SAMPLES_PER_TIMESTAMP
TEXT_TOKENS = [*"abcdefghijklmnopqrstuvwxyz.Ġě"]
"""In the byte-level alphabet, the last two are a space and the escape character."""
_CONTROL_NAMES = "endoftext startoftranscript en de translate transcribe nospeech notimestamps"
_CONTROL_TOKENS = [f"<|{name}|>" for name in _CONTROL_NAMES.split()]
END_ID, START_ID, EN_ID, DE_ID, TRANSLATE_ID, TRANSCRIBE_ID, NO_SPEECH_ID, NO_TIMESTAMPS_ID = range(
    len(TEXT_TOKENS), len(TEXT_TOKENS) + len(_CONTROL_TOKENS)
)
FIRST_TIMESTAMP_ID = NO_TIMESTAMPS_ID + 1
VOCABULARY_SIZE = FIRST_TIMESTAMP_ID + POSITION_COUNT + 1
_FLAGS = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
TOKENIZER_JSON = json.dumps(
    {
        "version": "1.0",
        "added_tokens": [
            {"id": token_id, "content": token, "special": True, **_FLAGS}
            for token_id, token in enumerate(_CONTROL_TOKENS, END_ID)
        ],
        "pre_tokenizer": _BYTE_LEVEL,
        "decoder": _BYTE_LEVEL,
        "model": {"type": "BPE", "vocab": {x: i for i, x in enumerate(TEXT_TOKENS)}, "merges": []},
    }
)
SPEECH_CONFIG = SpeechConfig(
    sample_rate=SAMPLE_RATE,
    samples_per_timestamp=SAMPLES_PER_TIMESTAMP,
    context_length=CONTEXT_LENGTH,
    end_id=END_ID,
    start_id=START_ID,
    no_speech_id=NO_SPEECH_ID,
    no_timestamps_id=NO_TIMESTAMPS_ID,
    max_initial_timestamp=30,
    language_ids={"en": EN_ID, "de": DE_ID},
    task_ids={"transcribe": TRANSCRIBE_ID, "translate": TRANSLATE_ID},
    suppressed_ids=[TEXT_TOKENS.index("q")],
    initial_suppressed_ids=[TEXT_TOKENS.index("z"), END_ID],
)


def _list_tensor_shapes(width, mel_count, layer_count):
    layers = {
        "encoder.conv1": (width, mel_count, 3),
        "encoder.conv2": (width, width, 3),
    }
    for stack, kinds in (("encoder", ["self"]), ("decoder", ["self", "encoder"])):
        layers[f"{stack}.layer_norm"] = (width,)
        for layer in (f"{stack}.layers.{index}" for index in range(layer_count)):
            layers |= {f"{layer}.fc1": (2 * width, width), f"{layer}.fc2": (width, 2 * width)}
            layers[f"{layer}.final_layer_norm"] = (width,)
            for name in (f"{layer}.{kind}_attn" for kind in kinds):
                layers |= {f"{name}.{x}_proj": (width, width) for x in ("q", "k", "v", "out")}
                layers[f"{name}_layer_norm"] = (width,)
    return {
        **{f"{name}.weight": shape for name, shape in layers.items()},
        **{f"{name}.bias": shape[:1] for name, shape in layers.items() if "k_proj" not in name},
        "encoder.embed_positions.weight": (POSITION_COUNT, width),
        "decoder.embed_positions.weight": (CONTEXT_LENGTH, width),
        "decoder.embed_tokens.weight": (VOCABULARY_SIZE, width),
    }


def save_whisper(directory, mel_count=80, is_multilingual=True, layer_count=1, width=32):
    """Write a checkpoint with a window of one second to the new `directory`, and return that."""
    random, tensors = np.random.default_rng(0), {}
    for name, shape in _list_tensor_shapes(width, mel_count, layer_count).items():
        values = random.normal(size=shape) / np.sqrt(np.prod(shape[1:]) if shape[1:] else 100)
        tensors[f"model.{name}"] = (values + name.endswith("norm.weight")).astype(FLOAT32)
    token_ids = {
        "decoder_start_token_id": START_ID,
        **dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], END_ID),
    }
    config = {
        "model_type": "whisper",
        "vocab_size": VOCABULARY_SIZE,
        "d_model": width,
        "num_mel_bins": mel_count,
        "max_source_positions": POSITION_COUNT,
        "max_target_positions": CONTEXT_LENGTH,
    }
    for stack in ("encoder", "decoder"):
        config |= {f"{stack}_layers": layer_count, f"{stack}_ffn_dim": 2 * width}
        config[f"{stack}_attention_heads"] = 2
    generation = {
        "is_multilingual": is_multilingual,
        "no_timestamps_token_id": NO_TIMESTAMPS_ID,
        "suppress_tokens": SPEECH_CONFIG.suppressed_ids,
        "begin_suppress_tokens": SPEECH_CONFIG.initial_suppressed_ids,
        "max_initial_timestamp_index": SPEECH_CONFIG.max_initial_timestamp,
    }
    directory.mkdir()
    save_file(tensors, directory / "model.safetensors", {"format": "pt"})
    (directory / "config.json").write_text(json.dumps(config | token_ids))
    (directory / "generation_config.json").write_text(json.dumps(generation | token_ids))
    (directory / "tokenizer.json").write_text(TOKENIZER_JSON)
    return directory


def make_modulated_noise(sample_count=WINDOW_SAMPLES, seed=0):
    """Return noise whose level varies like that of speech."""
    envelope = 0.1 * np.sin(np.arange(sample_count) / 1000) ** 2 + 0.001
    return (np.random.default_rng(seed).normal(size=sample_count) * envelope).astype(FLOAT32)


class ScriptedPredictor:
    """A stub of a Whisper predictor, with `metadata` that may replace entries.

    `script(samples, token_ids)` returns the logits that are not 0 after the cached `token_ids`, by
    token ID.
    """

    inputs = (
        TensorSpec("token_ids", INT64, (1, make_dynamic_dim("token_count"))),
        TensorSpec("samples", FLOAT32, (make_dynamic_dim("window_count"), WINDOW_SAMPLES)),
    )
    outputs = (TensorSpec("logits", FLOAT32, (1, VOCABULARY_SIZE)),)

    def __init__(self, script, **metadata):
        self.metadata = {"tokenizer": TOKENIZER_JSON, **SPEECH_CONFIG.to_metadata(), **metadata}
        self.token_ids, self.run_count, self._script = [], 0, script

    def truncate_cache(self, length):
        assert length <= len(self.token_ids)
        del self.token_ids[length:]

    def run(self, inputs):
        token_ids, samples = inputs
        assert samples.shape == (not self.token_ids, WINDOW_SAMPLES)
        self._samples = samples[0] if len(samples) else self._samples
        self.token_ids += token_ids[0].tolist()
        self.run_count += 1
        assert len(self.token_ids) <= CONTEXT_LENGTH
        logits = np.zeros((1, VOCABULARY_SIZE), FLOAT32)
        for token_id, logit in self._script(self._samples, self.token_ids).items():
            logits[0, token_id] = logit
        return [logits]
