"""Audio files and arrays as blocks of mono samples."""

import os

import numpy as np
import pytest
import soundfile

from lite import FileError, InputError
from lite.inputs.audio import stream_audio
from support.models.speech_models import make_modulated_noise


def read_audio(audio):
    return np.concatenate([*stream_audio(audio, 16_000)])


def make_tone(sample_rate, seconds=3):
    return 0.4 * np.sin(np.arange(int(seconds * sample_rate)) * (2 * np.pi * 440 / sample_rate))


@pytest.mark.parametrize(
    ("name", "subtype", "sample_rate", "gains", "tolerance"),
    [
        ("a.wav", "PCM_16", 16_000, [1], 1e-4),
        ("a.WAV", "PCM_U8", 8000, [1], 2e-2),
        ("é ü.wav", "FLOAT", 11_025, [2, 0], 1e-4),
        ("a.flac", "PCM_24", 96_000, [0, 1, 2, 2, 1, 0], 1e-4),
        ("a.mp3", None, 44_100, [1, 1], 2e-2),
        ("a.ogg", "OPUS", 48_000, [1], 5e-2),
    ],
)
def test_audio_file_is_mixed_and_resampled(name, subtype, sample_rate, gains, tolerance, tmp_path):
    soundfile.write(tmp_path / name, np.outer(make_tone(sample_rate), gains), sample_rate, subtype)
    samples = read_audio(tmp_path / name)
    assert (samples.dtype, samples.shape) == (np.float32, (48_000,))
    assert np.abs(samples - make_tone(16_000))[2000:-2000].max() < tolerance


def test_audio_mp3_blocks_match_one_read(tmp_path):
    soundfile.write(path := tmp_path / "a.mp3", make_modulated_noise(80_000), 16_000)
    np.testing.assert_allclose(read_audio(path), soundfile.read(path)[0], atol=1e-6)


def test_audio_wav_from_pipe_has_no_length(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", make_tone(16_000), 16_000)
    contents = bytearray(path.read_bytes())
    contents[4:8] = contents[40:44] = b"\xff" * 4
    path.write_bytes(contents)
    assert len(read_audio(os.fspath(path))) == 48_000


@pytest.mark.parametrize(
    ("suffix", "corrupt", "message"),
    [
        (".wav", lambda contents: b"", "cannot read .* as WAV, FLAC, MP3"),
        (".mp3", lambda contents: b"not audio" * 100, "cannot read .* as WAV, FLAC, MP3"),
        (".flac", lambda contents: contents[: len(contents) // 2], "cannot read .* as WAV"),
        (".mp3", lambda contents: contents * 3, "length header is missing or wrong"),
        (".wav", lambda contents: b"<!DOCTYPE html>", "an HTML page"),
    ],
)
def test_audio_rejects_corrupt_file(suffix, corrupt, message, tmp_path):
    soundfile.write(path := tmp_path / f"a{suffix}", make_modulated_noise(48_000), 16_000)
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(FileError, match=message):
        read_audio(path)


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (np.zeros(0), "has no samples"),
        (np.r_[np.zeros(20_000), np.nan], "NaN or infinite"),
        (np.r_[0, -np.inf], "NaN or infinite"),
        (np.r_[0, -20_000.0], r"in \[-1, 1\], got a magnitude of 20000"),
    ],
)
def test_audio_rejects_invalid_samples(samples, message, tmp_path):
    soundfile.write(tmp_path / "a.wav", samples, 16_000, "FLOAT")
    for audio in (samples, tmp_path / "a.wav"):
        with pytest.raises(InputError, match=message):
            read_audio(audio)


@pytest.mark.parametrize(
    ("audio", "message"),
    [
        (np.zeros(9, np.int16), "floating-point samples .* got int16"),
        (np.zeros((9, 2)), r"one axis .* got shape \(9, 2\)"),
        (b"RIFF", "a path or a NumPy array, got bytes"),
    ],
)
def test_audio_rejects_wrong_type_or_shape(audio, message):
    with pytest.raises(InputError, match=message):
        read_audio(audio)
