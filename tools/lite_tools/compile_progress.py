"""The progress of long compilations, on a terminal."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from lite.errors import require_extra
from lite_targets.progress import progress_listener

_DELAY_SECONDS = 1.0


class _CompileProgressBar:
    """Draws a bar for each phase, once a compilation has taken `_DELAY_SECONDS`."""

    def __init__(self) -> None:
        self._bar: Any = None
        self._start_time: float | None = None

    def update(self, phase: str, finished_count: int, total_count: int) -> None:
        if self._start_time is None:
            self._start_time = time.monotonic()
        if finished_count == total_count:
            self.close()
        elif self._bar is not None:
            self._bar.update(finished_count - self._bar.n)
        elif time.monotonic() - self._start_time >= _DELAY_SECONDS:
            with require_extra("jit", "showing a compilation's progress"):
                from tqdm import tqdm
            self._bar = tqdm(
                desc=f"compiling {phase}", total=total_count, initial=finished_count, leave=False,
                bar_format="{l_bar}{bar}| {elapsed}",
            )  # fmt: skip

    def close(self) -> None:
        """Erase the current bar, if any."""
        if self._bar is not None:
            self._bar.close()
        self._bar = None


@contextmanager
def show_compile_progress() -> Iterator[None]:
    """Draw the progress of compilations within the `with` block on standard error."""
    with closing(_CompileProgressBar()) as bar:
        token = progress_listener.set(bar.update)
        try:
            yield
        finally:
            progress_listener.reset(token)
