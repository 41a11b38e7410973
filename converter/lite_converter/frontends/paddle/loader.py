"""The entry point of the Paddle frontend, which locates a model's files and reads its weights."""

import math
import os
import struct
from collections.abc import Collection
from pathlib import Path
from typing import BinaryIO

import numpy as np

from lite.dtypes import Array
from lite.errors import FileError, InputError, MalformedModelError, UnsupportedError
from lite.ir.graph import Graph
from lite.limits import MAX_ELEMENTS
from lite.system.files import open_for_read
from lite_converter.building.builder import check_rank
from lite_converter.building.resource_budget import charge_budget
from lite_converter.frontends.common.error_context import add_node_context
from lite_converter.frontends.common.io_overrides import IoOverrides
from lite_converter.frontends.common.paths import resolve_sibling_path
from lite_converter.frontends.paddle.importer import import_program
from lite_converter.frontends.paddle.pir import read_pir
from lite_converter.frontends.paddle.program import Variable, decode_element_type
from lite_converter.frontends.paddle.proto import parse_message, read_program_desc

_WEIGHTS_SUFFIX = ".pdiparams"
_LEGACY_WEIGHTS_NAMES = ("__params__", "params", "weights", "__variables__")


class PaddleModel:
    """The Paddle model at `source`: a directory, a program file or a `.pdiparams` file."""

    def __init__(self, source: Path) -> None:
        self.path = _find_program(source)
        with open_for_read(self.path) as stream:
            contents = stream.read()
        is_json = self.path.suffix == ".json" or contents[:1] == b"{"
        with add_node_context("the Paddle program"):
            self.program = (read_pir if is_json else read_program_desc)(contents)
        legacy_names = [
            name for name in _LEGACY_WEIGHTS_NAMES if name not in self.program.variables
        ]
        names = [self.path.with_suffix(_WEIGHTS_SUFFIX).name, *legacy_names]
        existing_names = [name for name in names if os.path.isfile(self.path.parent / name)]  # noqa: PTH113
        self._combined_path = (
            resolve_sibling_path(self.path, existing_names[0]) if existing_names else None
        )
        weight_paths = (
            [self._combined_path]
            if self._combined_path
            else map(self._get_parameter_path, self.program.parameters)
        )
        self.files = list(dict.fromkeys([self.path, *filter(os.path.isfile, weight_paths)]))

    def load_graph(self, overrides: IoOverrides) -> Graph:
        """Return the graph of the inputs and outputs in `overrides`."""
        return import_program(self.program, self._read_parameters, overrides)

    def _read_parameters(self, required_names: Collection[str]) -> dict[str, Array]:
        """Read the combined weights file, or else one file per parameter in `required_names`."""
        if self._combined_path:
            return self._read_weights_file(self._combined_path, self.program.parameters)
        arrays: dict[str, Array] = {}
        for name in filter(required_names.__contains__, self.program.parameters):
            if not os.path.isfile(path := self._get_parameter_path(name)):  # noqa: PTH113
                combined_path = self.path.with_suffix(_WEIGHTS_SUFFIX)
                raise FileError(
                    f"the weights are missing: found neither {combined_path} nor {name!r}"
                )
            arrays |= self._read_weights_file(path, [name])
        return arrays

    def _get_parameter_path(self, name: str) -> Path:
        with add_node_context(f"the variable {name!r}"):
            return resolve_sibling_path(self.path, name)

    def _read_weights_file(self, path: Path, names: Collection[str]) -> dict[str, Array]:
        """Read the parameters `names` from `path`, which must contain exactly those, in order."""
        arrays = {}
        with open_for_read(path) as stream:
            for name in names:
                with add_node_context(f"the parameter {name!r} in {path.name}"):
                    arrays[name] = _read_tensor(stream, self.program.variables[name])
            if stream.read(1):
                raise MalformedModelError(
                    f"{path.name} contains data after the program's last parameter"
                )
        return arrays


def _find_program(source: Path) -> Path:
    """Return the path of the only program file that `source` refers to."""
    if source.is_dir():
        paths = [*filter(_is_pir, sorted(source.glob("*.json"))), *sorted(source.glob("*.pdmodel"))]
        paths += [source / "__model__", source / "model"]
    elif source.suffix == _WEIGHTS_SUFFIX:
        paths = [source.with_suffix(suffix) for suffix in (".json", ".pdmodel")]
    else:
        return source
    # A model that is saved in both formats counts once, as its ProgramDesc.
    programs = list({path.stem: path for path in paths if path.is_file()}.values())
    if not programs:
        raise MalformedModelError(
            f"found no Paddle program (.json, .pdmodel or __model__) for {source}"
        )
    if len(programs) > 1:
        raise InputError(
            f"{source} contains several models; specify one of {[p.name for p in programs]}"
        )
    return programs[0]


def _is_pir(path: Path) -> bool:
    """Return whether `path` is a PIR program, as opposed to a JSON configuration file."""
    if not path.is_file():
        return False
    with open_for_read(path) as stream:
        return b'"base_code"' in stream.read(64)


def _read_tensor(stream: BinaryIO, declared: Variable) -> Array:
    """Read the next tensor from `stream`, and validate its shape against `declared`.

    A tensor consists of a version, length-prefixed LoD levels, another version, a length-prefixed
    `TensorDesc` and the elements.
    """

    def read_bytes(size: int) -> bytes:
        if size > (remaining := os.fstat(stream.fileno()).st_size - stream.tell()):
            raise MalformedModelError(
                f"the file is truncated: expected {size} more bytes, got {remaining}"
            )
        charge_budget(memory=size)
        return stream.read(size)

    version, lod_level_count = struct.unpack("<IQ", read_bytes(12))
    if version:
        raise MalformedModelError(
            f"the tensor version must be 0, as in Paddle's inference format, got {version}"
        )
    for _ in range(lod_level_count):
        read_bytes(*struct.unpack("<Q", read_bytes(8)))
    descriptor = parse_message("TensorDesc", read_bytes(*struct.unpack("<4xI", read_bytes(8))))
    dtype, shape = decode_element_type(descriptor.element), tuple(descriptor.dims)
    check_rank(len(shape))
    # Paddle's quantizers store other types than they declare, and add axes of size 1.
    has_declared_shape = [dim for dim in shape if dim != 1] == [
        dim for dim in declared.shape if dim != 1
    ]
    if min(shape, default=0) < 0 or not (has_declared_shape or -1 in declared.shape):
        raise MalformedModelError(f"the shape must be {declared.shape} as declared, got {shape}")
    if math.prod(filter(None, shape)) > MAX_ELEMENTS:
        raise UnsupportedError(f"the shape {shape} exceeds {MAX_ELEMENTS:,} elements")
    return np.frombuffer(read_bytes(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)
