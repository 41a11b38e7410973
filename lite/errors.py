"""The exception classes that edgelite raises, and helpers that add context to them."""

from collections.abc import Iterator
from contextlib import contextmanager


class LiteError(Exception):
    """The base class of every edgelite exception."""


class MissingArgumentError(LiteError):
    """A required input or option was not given."""


class OutOfRangeError(LiteError, IndexError):
    """An index or an offset is out of range, or a name is unknown."""


class InputError(LiteError, ValueError):
    """A tensor or an option has the wrong type, shape or value."""


class MalformedModelError(LiteError):
    """A model file is corrupt or inconsistent, or is not a model."""


class UnsupportedError(LiteError):
    """The request is valid, but this release or this machine does not support it."""


class MemoryLimitError(LiteError, MemoryError):
    """The required memory exceeds a limit or the available memory."""


class FileError(LiteError):
    """A file cannot be read or written."""


class StateError(LiteError):
    """An object is closed, uninitialized or in use by an interrupted call."""


@contextmanager
def add_error_context(subject: object) -> Iterator[None]:
    """Prefix any `LiteError` with `subject`, and convert `MemoryError` to `MemoryLimitError`."""
    try:
        yield
    except (LiteError, MemoryError) as error:
        error_type = type(error) if isinstance(error, LiteError) else MemoryLimitError
        message = str(error) or "there is not enough memory"
        raise error_type(f"{subject}: {message}" if subject else message) from error


def get_install_hint(extra: str) -> str:
    """Return the instruction that installs the optional dependency group `extra`."""
    return f'run `pip install ".[{extra}]"` in a clone of edgelite'


@contextmanager
def require_extra(extra: str, purpose: str) -> Iterator[None]:
    """Convert a failed import to an error that says that `purpose` requires `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UnsupportedError(
            f"{purpose} needs the package {error.name}: {get_install_hint(extra)}"
        ) from error
