"""Recognizing what a failed download leaves in place of a file."""

import os
import re

from lite.errors import FileError
from lite.system.files import PathLike, open_for_read

_HEAD_BYTES = 256
_PLACEHOLDERS = {
    rb"version https://git-lfs\.github\.com/spec/": (
        "a Git LFS pointer, not the file itself: run `git lfs pull` in its repository"
    ),
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html)\b": (
        "an HTML page, not the file itself: download it again from its raw or download link"
    ),
}


def check_not_placeholder(path: PathLike) -> None:
    """Raise `FileError` if the regular file at `path` is a Git LFS pointer or an HTML page."""
    if not os.path.isfile(path):  # noqa: PTH113
        return
    with open_for_read(path) as stream:
        head = stream.read(_HEAD_BYTES)
    for pattern, description in _PLACEHOLDERS.items():
        if re.match(pattern, head):
            raise FileError(f"{os.fspath(path)} is {description}")
