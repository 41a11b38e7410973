"""Reading and writing whole files, with errors that name the file."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, TypeAlias

from lite.errors import FileError, InputError

PathLike: TypeAlias = str | os.PathLike[str]
ModelSource: TypeAlias = PathLike | bytes | bytearray | memoryview

PARTIAL_FILE_PATTERN = ".edgelite-*.partial"
"""The name of a file while it is being written. Only a killed process leaves one behind."""


@contextmanager
def open_for_read(path: PathLike) -> Iterator[BinaryIO]:
    """Open `path` in binary mode, and convert any `OSError` to `FileError`."""
    try:
        with open(path, "rb") as stream:
            yield stream
    except OSError as error:
        raise FileError(f"cannot read {os.fspath(path)}: {error.strerror or error}") from error


@contextmanager
def open_atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Open a stream whose contents replace `path` atomically if the block succeeds.

    The new file's permissions are no wider than those of the file that it replaces.
    """
    final_path = os.path.realpath(path)
    partial_path = os.path.join(
        os.path.dirname(final_path), PARTIAL_FILE_PATTERN.replace("*", os.urandom(8).hex())
    )
    try:
        mode = 0o666
        if os.path.exists(final_path):
            if not os.path.isfile(final_path):
                raise FileError(f"cannot write {os.fspath(path)}: it is not a regular file")
            mode &= os.stat(final_path).st_mode | 0o600
        with open(
            partial_path, "xb", opener=lambda name, flags: os.open(name, flags, mode)
        ) as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(partial_path, final_path)
    except OSError as error:
        raise FileError(f"cannot write {os.fspath(path)}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            os.unlink(partial_path)


def check_output_path(output_path: PathLike | None, input_paths: Iterable[PathLike]) -> None:
    """Raise `InputError` if `output_path` is the same file as one of `input_paths`."""
    for input_path in input_paths:
        if output_path is not None and _get_file_identity(output_path) == _get_file_identity(
            input_path
        ):
            raise InputError(
                f"the output would replace {os.fspath(input_path)}, which is also in use"
            )


def _get_file_identity(path: PathLike) -> object:
    """Return the device and inode of `path`, or its real path if it has no inode number.

    Comparing paths is not enough on a case-insensitive file system.
    """
    with suppress(OSError):
        if (status := os.stat(path)).st_ino:
            return status.st_dev, status.st_ino
    return os.path.realpath(path)


def read_system_file(path: str) -> str:
    """Return the text of `path` under /proc or /sys, or "" if it cannot be read."""
    if sys.platform != "linux":  # On Windows, any user can create these directories.
        return ""
    # A read that fails with EAGAIN returns None, which is a TypeError in text mode before 3.14.
    with suppress(OSError), open(path, "rb") as stream:
        return (stream.read() or b"").decode(errors="replace").strip()
    return ""
