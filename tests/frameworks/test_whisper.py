"""Whisper's logits, timestamp rules and greedy transcripts agree with `transformers`."""

import numpy as np
import pytest
import soundfile
import torch
import transformers

import lite
from lite.tasks import SpeechRecognizer
from lite.tasks.speech_decoding import apply_timestamp_rules
from lite_converter import convert
from support.harness.requirements import require_corpus, require_long_suite
from support.models import speech_models as m
from support.models.language_models import download_checkpoint


def assert_logits_match(predictor, reference, features, samples, token_ids):
    """Compare the logits after each of `token_ids` but the first, which shares a run."""
    with torch.no_grad():
        expected = reference(features, decoder_input_ids=torch.tensor([token_ids])).logits[0]
    window = np.pad(samples, (0, predictor.inputs[1].shape[1] - len(samples)))[None]
    predictor.reset_state()
    actual = predictor.run([np.array([token_ids[:2]]), window])
    for token_id in token_ids[2:]:
        actual += predictor.run([np.array([[token_id]]), window[:0]])
    np.testing.assert_allclose(np.concatenate(actual), expected[1:], rtol=0, atol=1e-3)


@pytest.mark.parametrize(("mel_count", "is_multilingual"), [(80, False), (128, True)])
def test_random_whisper_matches_transformers(mel_count, is_multilingual, tmp_path):
    source = m.save_whisper(tmp_path / "whisper", mel_count, is_multilingual, layer_count=2)
    reference = transformers.WhisperForConditionalGeneration.from_pretrained(source)
    reference.save_pretrained(source)
    convert(source, tmp_path / "model.lite")
    samples, predictor = m.make_modulated_noise(), lite.load(tmp_path / "model.lite")
    extractor = transformers.WhisperFeatureExtractor(mel_count, chunk_length=1)
    features = extractor(samples, sampling_rate=16_000, return_tensors="pt").input_features
    assert_logits_match(predictor, reference, features, samples, [m.START_ID, *range(20)])


def test_timestamp_rules_match_transformers():
    generation = transformers.GenerationConfig(
        no_timestamps_token_id=m.NO_TIMESTAMPS_ID,
        eos_token_id=m.END_ID,
        max_initial_timestamp_index=m.SPEECH_CONFIG.max_initial_timestamp,
    )
    reference = transformers.WhisperTimeStampLogitsProcessor(generation, begin_index=1)
    random = np.random.default_rng(0)
    for _ in range(50):
        token_ids = []
        while token_ids[-1:] != [m.END_ID] and len(token_ids) < 20:
            logits = random.normal(0, 3, m.VOCABULARY_SIZE).astype(np.float32)
            logits[m.END_ID + 1 : m.FIRST_TIMESTAMP_ID] = -np.inf
            logits[m.FIRST_TIMESTAMP_ID :] -= np.arange(m.POSITION_COUNT + 1) / 4
            expected = reference(
                torch.tensor([[m.START_ID, *token_ids]]), torch.tensor(logits[None])
            )
            apply_timestamp_rules(logits, token_ids, m.SPEECH_CONFIG)
            np.testing.assert_array_equal(logits, expected[0])
            token_ids.append(int(logits.argmax()))


def test_whisper_tiny_matches_transformers(tmp_path):
    require_long_suite()
    source = download_checkpoint("openai/whisper-tiny")
    convert(source, tmp_path / "model.lite")
    predictor = lite.load(tmp_path / "model.lite")
    reference = transformers.WhisperForConditionalGeneration.from_pretrained(source)
    processor = transformers.WhisperProcessor.from_pretrained(source)
    samples = soundfile.read(require_corpus("audio/3005-163389-0000.flac"), dtype="float32")[0]
    features = processor(samples, sampling_rate=16_000, return_tensors="pt").input_features
    for has_timestamps in (False, True):
        token_ids = reference.generate(features, return_timestamps=has_timestamps)[0].tolist()
        transcript = SpeechRecognizer(predictor, timestamps=has_timestamps).transcribe(samples)
        assert transcript.text == processor.decode(token_ids, skip_special_tokens=True).strip()
    offsets = processor.tokenizer.decode(token_ids, output_offsets=True)["offsets"]
    expected_times = np.minimum([x["timestamp"] for x in offsets], len(samples) / 16_000)
    np.testing.assert_allclose([(x.start, x.end) for x in transcript.segments], expected_times)
    prompt = processor.tokenizer.convert_tokens_to_ids(["<|startoftranscript|>", "<|en|>"])
    assert_logits_match(predictor, reference, features, samples, prompt + token_ids)
