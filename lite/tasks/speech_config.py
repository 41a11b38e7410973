"""The metadata of a speech recognition model: its sample rate and its control tokens."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping

from lite.errors import MalformedModelError

SPEECH_TASK = "speech-recognition"
MAX_WINDOW_SAMPLES = 2**22
_METADATA_KEY = "speech"
_SAMPLE_RATES = range(1000, 192_001)


@dataclasses.dataclass(frozen=True)
class SpeechConfig:
    """The constants that decoding needs. Token IDs are in Whisper's order.

    Text tokens are below `end_id`, and timestamp tokens are above `no_timestamps_id`.
    """

    sample_rate: int
    samples_per_timestamp: int
    context_length: int
    end_id: int
    start_id: int
    no_speech_id: int
    no_timestamps_id: int
    max_initial_timestamp: int
    language_ids: dict[str, int]
    """Empty for an English-only model, like `task_ids`."""
    task_ids: dict[str, int]
    suppressed_ids: list[int]
    initial_suppressed_ids: list[int]

    @property
    def first_timestamp_id(self) -> int:
        return self.no_timestamps_id + 1

    def to_metadata(self) -> dict[str, str]:
        """Return the metadata entries that `from_metadata` reads."""
        return {"task": SPEECH_TASK, _METADATA_KEY: json.dumps(dataclasses.asdict(self))}

    @staticmethod
    def from_metadata(metadata: Mapping[str, str], vocabulary_size: int) -> SpeechConfig:
        """Return the validated constants of a model that has `vocabulary_size` logits."""
        try:
            config = SpeechConfig(**json.loads(metadata[_METADATA_KEY]))
            config.check_ranges(vocabulary_size)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise MalformedModelError(f"the model's speech metadata is corrupt: {error}") from error
        return config

    def check_ranges(self, vocabulary_size: int) -> None:
        """Raise `MalformedModelError` unless all numbers are integers within their ranges."""
        if not (type(self.suppressed_ids) is type(self.initial_suppressed_ids) is list):
            raise MalformedModelError("suppressed_ids and initial_suppressed_ids must be lists")
        all_ids = range(vocabulary_size)
        control_ids = range(self.end_id + 1, vocabulary_size - 2)
        for name, values, valid in (
            ("sample_rate", [self.sample_rate], _SAMPLE_RATES),
            ("samples_per_timestamp", [self.samples_per_timestamp], range(16, MAX_WINDOW_SAMPLES)),
            ("context_length", [self.context_length], range(8, 2**16)),
            ("end_id", [self.end_id], all_ids[1:]),
            ("start_id", [self.start_id], control_ids),
            ("no_speech_id", [self.no_speech_id], control_ids),
            ("no_timestamps_id", [self.no_timestamps_id], control_ids),
            ("max_initial_timestamp", [self.max_initial_timestamp], range(2**31)),
            ("language_ids", self.language_ids.values(), control_ids),
            ("task_ids", self.task_ids.values(), control_ids),
            ("suppressed_ids", self.suppressed_ids, all_ids),
            ("initial_suppressed_ids", self.initial_suppressed_ids, all_ids),
        ):
            for value in values:
                if type(value) is not int or value not in valid:
                    raise MalformedModelError(
                        f"{name} must be in [{valid.start}, {valid.stop}), got {value!r:.40}"
                    )
