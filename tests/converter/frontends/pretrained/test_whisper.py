"""Converting Whisper checkpoints, and `lite transcribe`."""

import json
import re

import gguf
import numpy as np
import pytest
import soundfile

import lite
from lite.tasks import SpeechRecognizer
from lite.tasks.speech_config import SpeechConfig
from lite_converter import convert
from lite_tools import cli
from support.harness.requirements import require_corpus, require_long_suite
from support.models import speech_models as m
from support.models.language_models import download_checkpoint

SAMPLES = m.make_modulated_noise()[None]
TOKEN_IDS = np.array([[m.START_ID, m.EN_ID, 3, 4, 5]])


@pytest.fixture
def source(tmp_path):
    return m.save_whisper(tmp_path / "whisper")


def load_converted(source, target="numpy", **options):
    convert(source, source.parent / "model.lite", **options)
    return lite.load(source.parent / "model.lite", target)


def update_json(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def test_whisper_metadata_has_checkpoint_tokens(source):
    metadata = load_converted(source).metadata
    assert SpeechConfig.from_metadata(metadata, m.VOCABULARY_SIZE) == m.SPEECH_CONFIG
    update_json(source / "generation_config.json", is_multilingual=False)
    assert SpeechRecognizer(load_converted(source)).languages == ("en",)


@pytest.mark.parametrize(
    ("mode", "target", "tolerance"),
    [(None, "numpy", 1e-5), ("dynamic", "cpu", 0.03), ("int4", "numpy", 0.25)],
)
def test_whisper_steps_reuse_last_encoded_window(source, mode, target, tolerance):
    (expected,) = load_converted(source).run([TOKEN_IDS, SAMPLES])
    predictor = load_converted(source, target, quantize=mode)
    assert {node.reason for node in predictor.placement} == {""}
    (other,) = predictor.run([TOKEN_IDS, np.zeros_like(SAMPLES)])
    predictor.truncate_cache(0)
    predictor.run([TOKEN_IDS[:, :2], SAMPLES])
    for index in range(2, TOKEN_IDS.size):
        (actual,) = predictor.run([TOKEN_IDS[:, index : index + 1], SAMPLES[:0]])
    error, other_error = (np.linalg.norm(x - expected) for x in (actual, other))
    assert error < min(tolerance * np.linalg.norm(expected), other_error / 2)


@pytest.mark.parametrize(
    ("file_name", "changes", "message"),
    [
        ("config.json", {"encoder_attention_heads": 5}, "must be a divisor of d_model"),
        ("config.json", {"num_mel_bins": 128}, "conv1.weight' must have shape"),
        ("config.json", {"max_source_positions": 10**6}, "max_source_positions must be in"),
        ("config.json", {"scale_embedding": True}, "scale_embedding"),
        ("preprocessor_config.json", {"sampling_rate": 8000}, "sampling_rate is 8000"),
        ("generation_config.json", {"suppress_tokens": [10**6]}, "suppressed_ids must be in"),
        ("tokenizer.json", {"added_tokens": []}, "the tokenizer has no token"),
    ],
)
def test_whisper_rejects_invalid_setting(source, file_name, changes, message):
    update_json(source / file_name, **changes)
    with pytest.raises(lite.LiteError, match=message):
        load_converted(source)


def test_whisper_ggml_and_gguf_files_get_hint(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "tiny.gguf", "whisper")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    (tmp_path / "ggml-tiny.bin").write_bytes(b"lmgg" + bytes(60))
    for name in ("tiny.gguf", "ggml-tiny.bin"):
        with pytest.raises(lite.UnsupportedError, match="convert the model's Hugging Face"):
            load_converted(tmp_path / name)


def test_transcribe_prints_segments_or_json(source, tmp_path, capsys):
    soundfile.write(audio_path := tmp_path / "a.flac", m.make_modulated_noise(8000), 16_000)
    recognizer = SpeechRecognizer(load_converted(source, context_length=16), timestamps=True)
    expected = recognizer.transcribe(audio_path)
    command = ["transcribe", str(tmp_path / "model.lite"), str(audio_path), "--target", "numpy"]
    assert cli.main([*command, "--timestamps", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["text"] == expected.text != ""
    assert cli.main([*command, "--timestamps"]) == 0
    output = capsys.readouterr()
    times = re.findall(r"^\[00:00:(\S+) --> 00:00:(\S+)\] \S", output.out, re.MULTILINE)
    assert [(float(a), float(b)) for a, b in times] == [(x.start, x.end) for x in expected.segments]
    assert f"language is {expected.language}" in output.err
    soundfile.write(audio_path, np.zeros(100), 16_000)
    assert cli.main(command) == 0
    assert capsys.readouterr() == ("", "note: no speech was found\n")


def test_whisper_tiny_transcribes_speech_and_not_noise(tmp_path):
    require_long_suite()
    speech = soundfile.read(require_corpus("audio/2609-156975-0005.flac"))[0]
    convert(download_checkpoint("openai/whisper-tiny"), tmp_path / "a.lite", quantize="dynamic")
    recognizer = SpeechRecognizer(lite.load(tmp_path / "a.lite"))
    noise = np.random.default_rng(0).normal(0, 1e-3, 62 * 16_000)
    assert recognizer.transcribe(noise[:80_000]).segments == ()
    transcript = recognizer.transcribe(np.concatenate([speech, noise, speech]))
    assert transcript.language == "en"
    assert re.fullmatch(
        r"(The absence of [\w ]+ is therefore perfectly natural. ?){2}", transcript.text
    )
    assert transcript.segments[-1].end == pytest.approx(75, abs=1)
