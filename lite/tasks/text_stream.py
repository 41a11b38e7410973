"""`TextStream`: decoding tokens as they arrive, up to a stop string."""

import codecs
from collections.abc import Sequence


class TextStream:
    """Decodes UTF-8, and withholds an incomplete character and the start of any `stop_strings`."""

    def __init__(self, stop_strings: Sequence[str]) -> None:
        self._stop_strings, self._pending_text = stop_strings, ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.is_stopped = False
        """Whether a stop string has occurred. It is not part of the text."""

    def decode(self, data: bytes, is_final: bool = False) -> str:
        """Return the text that `data` completes, or with `is_final` all that remains."""
        if self.is_stopped:
            return ""
        text = self._pending_text + self._decoder.decode(data, is_final)
        if offsets := [text.index(stop) for stop in self._stop_strings if stop in text]:
            self.is_stopped = True
            return text[: min(offsets)]
        end = len(text) if is_final else self._find_partial_stop(text)
        self._pending_text = text[end:]
        return text[:end]

    def _find_partial_stop(self, text: str) -> int:
        """Return the offset of the longest suffix of `text` that starts a stop string."""
        for offset in range(len(text)):
            if any(stop.startswith(text[offset:]) for stop in self._stop_strings):
                return offset
        return len(text)
