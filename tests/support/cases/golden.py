"""The files of format 1 that every release must open, with their inputs and outputs."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

ARCHIVE = Path(__file__).parents[2] / "format" / "format1.npz"


class GoldenFile(NamedTuple):
    contents: bytes
    inputs: list
    outputs: list


def load_golden_files():
    """Return the files by name. The archive has `NAME/file`, `NAME/inN` and `NAME/outN`."""
    arrays = defaultdict(lambda: defaultdict(list))
    with np.load(ARCHIVE) as archive:
        for key, array in archive.items():
            name, role = key.split("/")
            arrays[name][role.rstrip("0123456789")].append(array)
    return {
        name: GoldenFile(x["file"][0].tobytes(), x["in"], x["out"]) for name, x in arrays.items()
    }
