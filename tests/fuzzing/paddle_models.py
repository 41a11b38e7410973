"""Seeds and mutation for both Paddle formats. An input is a program, `SEPARATOR` and weights."""

import math
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from random import Random

from fuzzing.frontends import convert_files, mutate_model
from fuzzing.mutation import mutate_bytes
from lite_converter.frontends.paddle.program import decode_element_type
from lite_converter.frontends.paddle.proto import parse_message
from support.models.paddle_files import read_sweep

SEPARATOR = b"<weights>"
_SWEEP_SEEDS_PER_OPERATOR = 3
_RECORDING_DIRECTORY = Path(__file__).parents[1] / "converter" / "frontends" / "paddle"


def load_recordings(format_name: str, program_name: str) -> Iterator[tuple[bytes, bytes]]:
    """Yield the file `program_name` and the weights of each recorded model in `format_name`."""
    for directory in zipfile.Path(_RECORDING_DIRECTORY / f"{format_name}.zip").iterdir():
        weights_path = directory / "m.pdiparams"
        weights = weights_path.read_bytes() if weights_path.exists() else b""
        yield (directory / program_name).read_bytes(), weights


def read_sweep_seeds(format_name: str, program_name: str) -> Iterator[bytes]:
    """Yield the first cases of each operator, so that every lowering has a seed."""
    for name, files in read_sweep(format_name).items():
        if int(name.rpartition("-")[2]) < _SWEEP_SEEDS_PER_OPERATOR:
            yield files[program_name] + SEPARATOR + files["m.pdiparams"]


def split_weight_records(names: Sequence[str], weights: bytes) -> dict[str, bytes]:
    """Split `weights` into one record for each of `names`. No recorded parameter has a LoD."""
    records = {}
    for name in names:
        end = 20 + int.from_bytes(weights[16:20], "little")
        descriptor = parse_message("TensorDesc", weights[20:end])
        end += math.prod(descriptor.dims) * decode_element_type(descriptor.element).itemsize
        records[name], weights = weights[:end], weights[end:]
    return records


def mutate_paddle_model(
    data: bytes, random: Random, mutate_structure: Callable[[bytes, Random], bytes]
) -> bytes:
    """Mutate the program in `data` with `mutate_structure`, or occasionally the weights."""
    program, _, weights = data.partition(SEPARATOR)
    if weights and random.random() < 0.1:
        return program + SEPARATOR + mutate_bytes(weights, random)
    return mutate_model(program, random, mutate_structure) + SEPARATOR + weights


def convert_paddle_model(data: bytes, program_name: str) -> None:
    """Convert the model in `data`, with its program in a file named `program_name`."""
    program, _, weights = data.partition(SEPARATOR)
    convert_files({program_name: program} | ({"m.pdiparams": weights} if weights else {}))
