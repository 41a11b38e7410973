"""`SpeechRecognizer`: transcribing audio of any length with a Whisper model."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lite.dtypes import FLOAT32, Array
from lite.errors import InputError, MalformedModelError
from lite.inputs.audio import stream_audio
from lite.runtime.predictor import Predictor
from lite.system.files import PathLike
from lite.tasks.speech_config import MAX_WINDOW_SAMPLES, SPEECH_TASK, SpeechConfig
from lite.tasks.speech_decoding import DecodedWindow, WindowDecoder
from lite.tasks.tokenizer import Tokenizer

# Four steps of 16-bit audio. Whisper invents text for a window that is below this peak.
_MIN_PEAK_TO_PEAK = 2**-13


@dataclass(frozen=True)
class Segment:
    """A phrase from `start` to `end` seconds. `text` has the space that precedes it, if any."""

    start: float
    end: float
    text: str
    language: str


@dataclass(frozen=True)
class Transcript:
    """The text of a recording. `language` is None if it was not given and there is no speech."""

    text: str
    language: str | None
    segments: tuple[Segment, ...]


class _Span(NamedTuple):
    """Text tokens, and their range of samples in a window."""

    start: int
    end: int
    token_ids: list[int]


class SpeechRecognizer:
    """Transcribes speech in `language`, or in the language that it detects in each recording.

    With `translate`, the text is in English. Without `timestamps`, a recording that fits the
    model's window is one segment, which takes fewer tokens.
    """

    def __init__(
        self,
        predictor: Predictor,
        language: str | None = None,
        *,
        timestamps: bool = False,
        translate: bool = False,
    ) -> None:
        if predictor.metadata.get("task") != SPEECH_TASK:
            raise InputError("the model is not a speech recognition model: convert a Whisper model")
        self._tokenizer = Tokenizer.from_metadata(predictor.metadata)
        self._window_samples, vocabulary_size = _get_model_sizes(predictor)
        self._config = config = SpeechConfig.from_metadata(predictor.metadata, vocabulary_size)
        self.sample_rate: int = config.sample_rate
        self.languages: tuple[str, ...] = tuple(config.language_ids) or ("en",)
        if language is not None and language not in self.languages:
            raise InputError(
                f"language must be one of {', '.join(sorted(self.languages))}, got {language!r}"
            )
        self._task = "translate" if translate else "transcribe"
        if config.language_ids and self._task not in config.task_ids:
            raise InputError(f"the model has no token for the task {self._task!r}")
        self._predictor, self._language, self._has_timestamps = predictor, language, timestamps
        self._lock = threading.Lock()  # The runs of one window share the predictor's cache.

    def transcribe(self, audio: Array | PathLike) -> Transcript:
        """Return the transcript of `audio`: a file, or mono float samples at `sample_rate`."""
        segments = tuple(self.stream_segments(audio))
        text = "".join(segment.text for segment in segments).strip()
        return Transcript(text, segments[0].language if segments else self._language, segments)

    def stream_segments(self, audio: Array | PathLike) -> Iterator[Segment]:
        """Yield the segments of `audio` after each window, and keep only about one in memory."""
        rate, language = self.sample_rate, self._language
        blocks, pending, offset = stream_audio(audio, rate), np.empty(0, FLOAT32), 0
        while len(pending := _extend_samples(pending, blocks, self._window_samples + 1)):
            samples = pending[: self._window_samples]
            spans, consumed_count = list[_Span](), len(samples)
            if np.ptp(samples) >= _MIN_PEAK_TO_PEAK:
                # Timestamps say where the next window must start, so that no word is cut.
                has_timestamps = self._has_timestamps or offset + len(pending) > len(samples)
                window_language, spans, consumed_count = self._decode_window(
                    samples, language, has_timestamps
                )
            for start, end, token_ids in spans:
                if any(map(str.isalnum, text := self._tokenizer.decode(token_ids))):
                    language = window_language
                    yield Segment((offset + start) / rate, (offset + end) / rate, text, language)
            pending, offset = pending[consumed_count:], offset + consumed_count

    def _decode_window(
        self, samples: Array, language: str | None, has_timestamps: bool
    ) -> tuple[str, list[_Span], int]:
        """Return the language and the spans of `samples`, and how many samples those cover."""
        padded = np.pad(samples, (0, self._window_samples - len(samples)))
        with self._lock:
            decoder = WindowDecoder(self._predictor, self._config, padded)
            language = language or decoder.detect_language()
            window = decoder.decode_tokens(language, self._task, has_timestamps)
            if not (window.is_complete or has_timestamps):
                window = decoder.decode_tokens(language, self._task, has_timestamps=True)
        return language, *_split_spans(window, self._config, len(samples))


def _get_model_sizes(predictor: Predictor) -> tuple[int, int]:
    """Return the number of samples in a window, and the number of logits."""
    match [spec.shape for spec in (*predictor.inputs, *predictor.outputs)]:
        case [(1, _), (_, int(sample_count)), (1, int(vocabulary_size))] if (
            0 < sample_count <= MAX_WINDOW_SAMPLES and predictor.outputs[0].dtype == FLOAT32
        ):
            return sample_count, vocabulary_size
    raise MalformedModelError(
        f"a speech recognition model must take token IDs and at most {MAX_WINDOW_SAMPLES} samples, "
        "and return float32 logits"
    )


def _extend_samples(samples: Array, blocks: Iterator[Array], min_count: int) -> Array:
    """Return `samples` followed by `blocks`, until there are `min_count` or no more blocks."""
    parts, count = [samples], len(samples)
    while count < min_count and (block := next(blocks, None)) is not None:
        parts.append(block)
        count += len(block)
    return np.concatenate(parts)


def _split_spans(
    window: DecodedWindow, config: SpeechConfig, sample_count: int
) -> tuple[list[_Span], int]:
    """Return the spans of a window of `sample_count` samples, and how many samples they cover.

    An unfinished span after a finished one is left for the next window.
    """
    spans, start, text_ids = list[_Span](), None, list[int]()
    for token_id in window.token_ids:
        time = (token_id - config.first_timestamp_id) * config.samples_per_timestamp
        if time < 0:
            text_ids.append(token_id)
        elif start is None:
            start = time
        else:
            spans.append(_Span(start, min(time, sample_count), text_ids))
            start, text_ids = None, []
    is_unfinished = start is not None or not window.is_complete
    consumed_count = spans[-1].end if spans and is_unfinished else sample_count
    spans = spans or [_Span(start or 0, sample_count, text_ids)]
    # A span that starts in the padding is invented.
    return [span for span in spans if span.start < sample_count], consumed_count or sample_count
