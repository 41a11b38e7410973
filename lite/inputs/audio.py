"""Audio files and arrays as consecutive blocks of mono float32 samples."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from lite.dtypes import FLOAT32, Array
from lite.errors import FileError, InputError, require_extra
from lite.system.files import PathLike, open_for_read
from lite.system.placeholders import check_not_placeholder

_MAX_BLOCK_SAMPLES = 2**18
# Decoders and filters overshoot full scale, but not this far. Unscaled integer samples do.
_MAX_AMPLITUDE = 32
_MAX_TRAILING_TAG_BYTES = 8192


def stream_audio(audio: Array | PathLike, sample_rate: int) -> Iterator[Array]:
    """Yield the samples of `audio`, which is a file, or an array that has `sample_rate` already."""
    if isinstance(audio, str | os.PathLike):
        yield from _stream_file(audio, sample_rate)
        return
    if not isinstance(audio, np.ndarray):
        raise InputError(f"audio must be a path or a NumPy array, got {type(audio).__name__}")
    if audio.dtype.kind != "f":
        raise InputError(
            f"audio must have floating-point samples in [-1, 1], got {audio.dtype}: "
            "divide integers by their full scale, such as 32768 for int16"
        )
    if audio.ndim != 1:
        raise InputError(
            f"audio must have one axis of mono samples at {sample_rate} Hz, got shape {audio.shape}"
        )
    _check_samples(audio, "audio")
    for start in range(0, len(audio), _MAX_BLOCK_SAMPLES):
        yield audio[start : start + _MAX_BLOCK_SAMPLES].astype(FLOAT32)


def _check_samples(samples: Array, name: object) -> None:
    """Raise `InputError` if `samples`, called `name`, is empty, not finite or not normalized."""
    if not samples.size:
        raise InputError(f"{name} has no samples")
    peak = np.maximum(samples.max(), -samples.min())
    if not np.isfinite(peak):
        raise InputError(f"{name} has samples that are NaN or infinite")
    if peak > _MAX_AMPLITUDE:
        raise InputError(f"{name} must have samples in [-1, 1], got a magnitude of {peak:g}")


def _stream_file(path: PathLike, sample_rate: int) -> Iterator[Array]:
    """Yield the mean of the channels of the file at `path`, resampled to `sample_rate`."""
    with require_extra("audio", "reading an audio file"):
        import soundfile
        import soxr

    class SequentialFile(soundfile.SoundFile):  # type: ignore[misc]
        def seekable(self) -> bool:
            # Otherwise `read` seeks after each block, which resets an MP3 decoder's bit reservoir.
            return False

    check_not_placeholder(path)
    try:
        # libsndfile closes the descriptor, even if it rejects the file.
        with open_for_read(path) as stream, SequentialFile(os.dup(stream.fileno())) as file:
            resampler = soxr.ResampleStream(file.samplerate, sample_rate, 1)
            for frames in _read_blocks(file, os.fspath(path)):
                yield resampler.resample_chunk(frames.mean(1))
            if file.format == "MP3" and stream.seekable():
                _check_fully_decoded(stream.fileno(), os.fspath(path))
            yield resampler.resample_chunk(np.empty(0, FLOAT32), last=True)
    except soundfile.LibsndfileError as error:
        raise FileError(
            f"cannot read {os.fspath(path)} as WAV, FLAC, MP3 or Ogg audio: {error.error_string}"
        ) from error


def _read_blocks(file: Any, name: str) -> Iterator[Array]:
    """Yield checked blocks `[frame, channel]` of at most one second from the open `file`."""
    frame_count = min(file.samplerate, _MAX_BLOCK_SAMPLES // file.channels)
    frames = file.read(frame_count, "float32", always_2d=True)
    while True:
        _check_samples(frames, name)
        yield frames
        if not (frames := file.read(frame_count, "float32", always_2d=True)).size:
            return


def _check_fully_decoded(descriptor: int, name: str) -> None:
    """Raise `FileError` if the decoder stopped before the end of the MP3 file `descriptor`.

    libsndfile stops at the length that the first frame declares, or that its bit rate implies.
    """
    position, size = os.lseek(descriptor, 0, os.SEEK_CUR), os.fstat(descriptor).st_size
    if size - position > _MAX_TRAILING_TAG_BYTES:
        raise FileError(
            f"only {position:,} of the {size:,} bytes of {name} can be decoded, as its MP3 length "
            "header is missing or wrong: encode it again"
        )
