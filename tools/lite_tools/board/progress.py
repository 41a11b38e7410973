"""The progress of uploads, on standard error."""

import sys
import time
from typing import Any

from lite.errors import require_extra
from lite_tools.terminal import format_byte_count, format_duration

with require_extra("board", "showing an upload's progress"):
    from tqdm import tqdm


class UploadProgressBar:
    """A `ProgressCallback` that draws a bar on a terminal, and always prints a final summary."""

    def __init__(self) -> None:
        self.uploaded_bytes = 0
        self._bar: Any = None
        self._initial_bytes = self._stored_bytes = 0
        self._start_time = 0.0

    def __call__(self, stored_bytes: int, size: int) -> None:
        if self._bar is None:
            self._initial_bytes = stored_bytes
            self._stored_bytes = stored_bytes
            self._start_time = time.monotonic()
            self._bar = tqdm(
                desc="upload", total=size, initial=stored_bytes, unit="B", unit_scale=True,
                leave=False, disable=None,
            )  # fmt: skip
        self._bar.update(stored_bytes - self._stored_bytes)
        self.uploaded_bytes += max(stored_bytes - self._stored_bytes, 0)
        self._stored_bytes = stored_bytes
        if stored_bytes == size:
            self.close()
            sent_bytes, seconds = size - self._initial_bytes, time.monotonic() - self._start_time
            resumed = (
                f", after the {format_byte_count(self._initial_bytes)} already there"
                if self._initial_bytes
                else ""
            )
            print(
                f"uploaded {format_byte_count(sent_bytes)} in {format_duration(seconds)}{resumed}",
                file=sys.stderr,
            )

    def close(self) -> None:
        """Remove the bar of the current upload, if any."""
        if self._bar is not None:
            self._bar.close()
        self._bar = None
