"""Reading and writing `.npy` and `.npz` files. Pickled objects are never loaded."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Literal

import numpy as np

from lite.dtypes import Array, DType
from lite.errors import FileError, LiteError
from lite.system.files import open_atomic_write, open_for_read
from lite.system.placeholders import check_not_placeholder

if TYPE_CHECKING:
    from zipfile import ZipFile


@contextmanager
def _open_array_file(path: Path) -> Iterator[IO[bytes]]:
    """Open `path`, and convert any decoding error in the block to `FileError`."""
    with open_for_read(path) as stream:
        try:
            yield stream
        except (LiteError, OSError, MemoryError):
            raise
        except Exception as error:  # NumPy, zipfile and the decompressors raise unrelated types.
            check_not_placeholder(path)
            raise FileError(f"{path} is not a complete .npy or .npz file of numbers") from error


def load_arrays(path: Path) -> Array | dict[str, Array]:
    """Return the memory-mapped array of a `.npy` file at `path`, or a `.npz` file's by name."""
    with _open_array_file(path):
        loaded = np.load(path, mmap_mode="r")
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return {name: np.asarray(loaded[name]) for name in loaded}


def save_array(path: Path, array: Array) -> None:
    """Write `array` to `path` as a `.npy` file, atomically."""
    with open_atomic_write(path) as stream:
        np.save(stream, array)


def save_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Write `arrays` to `path` as a `.npz` file, atomically.

    `np.savez` takes the names as keywords, and so reserves some of them.
    """
    with open_atomic_write(path) as stream, _open_archive(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def _open_archive(stream: IO[bytes], mode: Literal["r", "w"] = "r") -> ZipFile:
    from zipfile import ZipFile  # Imported lazily: it is slow, and most runs do not need it.

    return ZipFile(stream, mode)


class ArrayStream:
    """An array in a file or in its archive `member`, read one index of axis 0 at a time."""

    def __init__(self, path: Path, member: str | None = None) -> None:
        self._path, self._member = path, member
        with self._open_stream() as stream:
            self.shape = _read_header(stream)[0]
        if not self.shape:
            raise FileError(f"{path} contains a scalar, which has no sample axis")

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        with self._open_stream() as stream:
            (sample_count, *shape), is_fortran_order, dtype = _read_header(stream)
            if is_fortran_order:  # A sample's elements are not contiguous in the file.
                yield from np.frombuffer(stream.read(), dtype).reshape(self.shape, order="F")
                return
            for _ in range(sample_count):
                block = stream.read(math.prod(shape) * dtype.itemsize)
                yield np.frombuffer(block, dtype).reshape(shape)

    @contextmanager
    def _open_stream(self) -> Iterator[IO[bytes]]:
        with _open_array_file(self._path) as stream:
            if self._member is None:
                yield stream
            else:
                with _open_archive(stream) as archive, archive.open(self._member) as member:
                    yield member


def open_array_streams(path: Path) -> ArrayStream | dict[str, ArrayStream]:
    """Like `load_arrays`, but memory does not grow with the size of axis 0."""
    with _open_array_file(path) as stream:
        if stream.read(2) != b"PK":
            return ArrayStream(path)
        with _open_archive(stream) as archive:
            return {
                name.removesuffix(".npy"): ArrayStream(path, name) for name in archive.namelist()
            }


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, DType]:
    """Return the shape, the Fortran-order flag and the element type from a `.npy` header."""
    formats = np.lib.format
    is_version_1 = formats.read_magic(stream) == (1, 0)
    return (formats.read_array_header_1_0 if is_version_1 else formats.read_array_header_2_0)(
        stream
    )
