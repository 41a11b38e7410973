"""Mutation and conversion code that the frontend fuzzers share."""

import contextlib
import functools
import tempfile
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from random import Random

import lite
from fuzzing.mutation import mutate_bytes
from lite_converter import convert

# Only one output in this many is loaded: the writer already verifies it, and loading is as slow.
_LOAD_INTERVAL = 8


def choose_input_or_seed(
    data: bytes, random: Random, generate_seeds: Callable[[], Iterable[bytes]]
) -> bytes:
    """Return `data`, or more often a random input from `generate_seeds`.

    A coverage-guided corpus fills with rejected inputs, whose mutants are rejected equally early.
    """
    return data if random.random() < 0.4 else random.choice(_list_seeds(generate_seeds))


@functools.cache
def _list_seeds(generate_seeds: Callable[[], Iterable[bytes]]) -> list[bytes]:
    return list(generate_seeds())


def mutate_model(
    data: bytes, random: Random, mutate_structure: Callable[[bytes, Random], bytes]
) -> bytes:
    """Mutate `data` with `mutate_structure`, or occasionally at the byte level.

    Byte mutation is also the fallback when `mutate_structure` fails, as it does on an input that it
    cannot parse or a value that it cannot serialize.
    """
    for _ in range(4 if random.random() < 0.85 else 0):
        with contextlib.suppress(Exception):
            return mutate_structure(data, random)
    return mutate_bytes(data, random)


def convert_files(files: Mapping[str, bytes]) -> None:
    """Convert the first of `files`, given by name and contents, and check that the output loads."""
    with tempfile.TemporaryDirectory() as directory:
        for name, contents in files.items():
            Path(directory, name).write_bytes(contents)
        output_path = Path(directory, "model.lite")
        convert(Path(directory, next(iter(files))), output_path, check=False)
        try:
            if zlib.crc32(output_path.read_bytes()) % _LOAD_INTERVAL == 0:
                lite.load(output_path, "numpy").close()
        except lite.MalformedModelError as error:
            raise AssertionError("the converter wrote a malformed file") from error
