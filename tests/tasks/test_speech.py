"""`SpeechRecognizer`'s decoding and windowing, on predictors with known transcripts."""

import dataclasses
import json
import tracemalloc

import numpy as np
import pytest
import soundfile

from lite import InputError, MalformedModelError
from lite.tasks import SpeechRecognizer
from support.models import speech_models as m
from support.models.speech_models import ScriptedPredictor, make_modulated_noise

SPEECH = make_modulated_noise(12_000)


def encode_text(text):
    return [m.TEXT_TOKENS.index(character) for character in text.replace(" ", "Ġ")]


def get_generated_ids(token_ids):
    return [x for x in token_ids if not m.END_ID <= x <= m.NO_TIMESTAMPS_ID]


def make_text_script(text, start_logits=(), logit=20, rival_logits=()):
    """Return a script that gives `logit` to each token of `text`, and then to the end token."""

    def compute_logits(samples, token_ids):
        if len(token_ids) == 1:
            return {m.EN_ID: 10, **dict(start_logits)}
        index = min(len(get_generated_ids(token_ids)), len(text))
        return {**dict(rival_logits), [*encode_text(text), m.END_ID][index]: logit}

    return compute_logits


def transcribe_bursts(samples, token_ids):
    """A script with a segment for each burst, whose level is a letter. A cut one stays open."""
    levels = np.abs(samples).reshape(m.POSITION_COUNT, -1).max(1)
    edges = np.flatnonzero(np.diff(levels > 0, prepend=False, append=False))
    expected = []
    for start, end in edges.reshape(-1, 2):
        expected += [m.FIRST_TIMESTAMP_ID + start, round(levels[start] * 20)]
        expected += [m.FIRST_TIMESTAMP_ID + end] * int(end < m.POSITION_COUNT)
    index = len(get_generated_ids(token_ids))
    return {m.EN_ID if len(token_ids) == 1 else [*expected, m.END_ID][index]: 20}


@pytest.mark.parametrize(
    ("options", "language", "prompt"),
    [
        ({}, "de", [m.DE_ID, m.TRANSCRIBE_ID]),
        ({"language": "en"}, "en", [m.EN_ID, m.TRANSCRIBE_ID]),
        ({"translate": True}, "de", [m.DE_ID, m.TRANSLATE_ID]),
    ],
)
def test_recognizer_prompts_with_language_and_task(options, language, prompt):
    predictor = ScriptedPredictor(make_text_script(" ja so", {m.DE_ID: 12}))
    transcript = SpeechRecognizer(predictor, **options).transcribe(SPEECH)
    assert predictor.token_ids[:4] == [m.START_ID, *prompt, m.NO_TIMESTAMPS_ID]
    assert (transcript.text, transcript.language) == ("ja so", language)
    assert [dataclasses.astuple(x) for x in transcript.segments] == [(0, 0.75, " ja so", language)]


def test_recognizer_omits_language_and_task_for_english_only_model():
    config = dataclasses.replace(m.SPEECH_CONFIG, language_ids={}, task_ids={})
    predictor = ScriptedPredictor(make_text_script("hi"), **config.to_metadata())
    assert SpeechRecognizer(predictor).transcribe(SPEECH).language == "en"
    assert predictor.token_ids == [m.START_ID, m.NO_TIMESTAMPS_ID, *encode_text("hi")]
    with pytest.raises(InputError, match="language must be one of en, got 'de'"):
        SpeechRecognizer(predictor, "de")


def test_recognizer_suppresses_listed_and_control_tokens():
    rivals = {m.DE_ID: 30, m.FIRST_TIMESTAMP_ID: 30, encode_text("x")[0]: 10}
    predictor = ScriptedPredictor(make_text_script("zqaz", rival_logits=rivals))
    assert SpeechRecognizer(predictor).transcribe(SPEECH).text == "xxaz"


@pytest.mark.parametrize("seed", range(5))
def test_recognizer_yields_each_segment_of_long_recording_once(seed):
    random, parts, expected, position = np.random.default_rng(seed), [], [], 0
    for _ in range(30):
        gap, length, letter_id = random.integers((1, 2, 1), (10, 20, 15)).tolist()
        parts += [np.zeros(gap * 320), np.resize([1, -1], length * 320) * letter_id / 20]
        position += gap + length
        expected.append(((position - length) / 50, position / 50, m.TEXT_TOKENS[letter_id]))
    recognizer = SpeechRecognizer(ScriptedPredictor(transcribe_bursts))
    transcript = recognizer.transcribe(np.concatenate([*parts, np.zeros(500)]))
    assert [(x.start, x.end, x.text) for x in transcript.segments] == expected
    assert transcript.text == "".join(text for *_, text in expected)


def test_recognizer_reads_long_file_in_bounded_memory(tmp_path):
    samples = np.zeros(100 * m.SAMPLE_RATE, np.float32)
    samples[-9600:-3200] = np.resize([0.1, -0.1], 6400)
    soundfile.write(tmp_path / "long.wav", samples, m.SAMPLE_RATE)
    recognizer = SpeechRecognizer(ScriptedPredictor(transcribe_bursts))
    tracemalloc.start()
    try:
        (segment,) = recognizer.stream_segments(tmp_path / "long.wav")
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (segment.start, segment.end, segment.text) == (99.4, 99.8, "c")
    assert peak_bytes < samples.nbytes / 4


@pytest.mark.parametrize(
    ("samples", "no_speech_logit", "text_logit", "expected"),
    [
        (SPEECH * 0 + 0.1, 0, 20, ""),
        (np.random.default_rng(0).normal(0, 0.01, 9000), 10, 20, ""),
        (np.random.default_rng(0).normal(0, 0.01, 9000), 0, 20, "you"),
        (SPEECH, 12, 1, ""),
        (SPEECH, 12, 20, "you"),
        (SPEECH, 10, 1, "you"),
    ],
    ids=["constant", "noise", "steady_speech", "no_speech", "probable_text", "probable_speech"],
)
def test_recognizer_skips_only_windows_without_speech(
    samples, no_speech_logit, text_logit, expected
):
    script = make_text_script("you", {m.NO_SPEECH_ID: no_speech_logit}, text_logit)
    transcript = SpeechRecognizer(ScriptedPredictor(script)).transcribe(samples)
    assert (transcript.text, transcript.language) == (expected, "en" if expected else None)


def test_recognizer_cuts_repetition_loop_to_one_copy():
    script = make_text_script("hi" + " abc" * 30, rival_logits={m.END_ID: 10})
    assert SpeechRecognizer(ScriptedPredictor(script)).transcribe(SPEECH).text == "hi abc"
    script = make_text_script("no " * 6)
    assert SpeechRecognizer(ScriptedPredictor(script)).transcribe(SPEECH).text.count("no") == 6


def test_recognizer_bounds_runs_if_model_never_ends():
    logits = {token_id: 30 - token_id for token_id in range(10)} | {m.END_ID: -99}
    predictor = ScriptedPredictor(lambda *_: logits)
    assert 0 < len(SpeechRecognizer(predictor).transcribe(SPEECH).text) < m.CONTEXT_LENGTH
    assert predictor.run_count <= 2 * m.CONTEXT_LENGTH


def test_recognizer_rejects_other_models_and_nonfinite_logits():
    with pytest.raises(InputError, match="not a speech recognition model"):
        SpeechRecognizer(ScriptedPredictor(None, task="text-generation"))
    predictor = ScriptedPredictor(lambda *_: {0: np.nan})
    with pytest.raises(MalformedModelError, match="NaN"):
        SpeechRecognizer(predictor).transcribe(SPEECH)
    predictor.inputs = predictor.inputs[:1]
    with pytest.raises(MalformedModelError, match="must take token IDs"):
        SpeechRecognizer(predictor)


@pytest.mark.parametrize("key", dataclasses.asdict(m.SPEECH_CONFIG))
def test_recognizer_rejects_corrupt_metadata(key):
    for value in (-1, 2**70, 1.5, None, "1", "", [10**6], {"en": -1}, {"en": [1]}, [[]]):
        text = json.dumps(dataclasses.asdict(m.SPEECH_CONFIG) | {key: value})
        with pytest.raises(MalformedModelError):
            SpeechRecognizer(ScriptedPredictor(None, speech=text))
