"""Resolving the file names in a model, which must stay inside the model's directory."""

import os
from pathlib import Path

from lite.errors import MalformedModelError


def resolve_sibling_path(model_path: Path, name: str) -> Path:
    """Return the real path of `name` in the directory of `model_path`, which need not exist."""
    directory = Path(os.path.realpath(model_path.parent))
    if "\0" in name or Path(name).anchor or ".." in Path(name).parts:
        raise MalformedModelError(f"{name!r} is outside the model's directory")
    path = Path(os.path.realpath(directory / name))
    if not any(map(path.is_relative_to, (directory, *_list_blob_directories(directory)))):
        raise MalformedModelError(
            f"{name!r} is a link to {path}, outside the model's directory: "
            "if that is the intended file, copy it into the directory"
        )
    return path


def _list_blob_directories(directory: Path) -> list[Path]:
    """Return the blob directories of the Hugging Face cache that contains `directory`, if any.

    A snapshot links to the blobs of its repository, and to those that all repositories share.
    """
    repositories = [x.parent for x in directory.parents if x.match("*s--*/snapshots")]
    return [owner / "blobs" for x in repositories for owner in (x, x.parent)]
