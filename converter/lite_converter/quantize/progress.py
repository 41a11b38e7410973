"""Progress bars, which are displayed only if standard error is a terminal."""

from collections.abc import Iterable

from lite.errors import require_extra


def track_progress[T](items: Iterable[T], description: str, total: int | None) -> Iterable[T]:
    """Return `items` with a progress bar labeled `description`. `total` is their count."""
    with require_extra("convert", "quantizing a model"):
        from rich.console import Console
        from rich.progress import track
    console = Console(stderr=True)
    return track(
        items, description, total, console=console, transient=True, disable=not console.is_terminal
    )
