"""Reading a GGUF file, with the `gguf` package."""

import dataclasses
import functools
import math
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np

from lite.dtypes import FLOAT32, UINT8, Array
from lite.errors import MalformedModelError, UnsupportedError
from lite.system.files import open_for_read
from lite_converter.frontends.common.block_weights import BlockWeights
from lite_converter.frontends.common.deferred_weights import Matrix
from lite_converter.frontends.common.error_context import translate_decode_errors
from lite_converter.frontends.pretrained.checkpoint import Checkpoint, check_finite
from lite_converter.frontends.pretrained.config import Config
from lite_converter.frontends.pretrained.gguf_blocks import AFFINE_FORMATS, import_blocks
from lite_converter.frontends.pretrained.gguf_config import MODEL_TYPES, translate_config
from lite_converter.frontends.pretrained.gguf_tokenizer import read_tokenizer_metadata

_DECODE_ERRORS = (ValueError, KeyError, IndexError, OverflowError, RecursionError)


class _StoredTensor(NamedTuple):
    tensor_type: gguf.GGMLQuantizationType
    shape: tuple[int, ...]
    offset: int
    byte_count: int


class _CheckedReader(gguf.GGUFReader):  # type: ignore[misc]
    """Rejects a read past the end of the file, at which a corrupt array length would never end."""

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Array:
        array = super()._get(offset, dtype, count, override_order)
        if len(array) != count:
            raise ValueError(f"expected {count} elements at offset {offset}, got {len(array)}")
        return np.asarray(array)  # A view is a third of the size of a `memmap`.


class GgufCheckpoint(Checkpoint):
    """The GGUF file at `path`."""

    is_gguf = True

    def __init__(self, path: Path) -> None:
        with translate_decode_errors("the GGUF file", *_DECODE_ERRORS), np.errstate(all="ignore"):
            reader = _CheckedReader(path)
            self._fields = Config(path.name, {k: x.contents() for k, x in reader.fields.items()})
        if reader.byte_order != "I":
            raise UnsupportedError("a big-endian GGUF file is not supported")
        if self._fields.get_value("split.count", int, 1) > 1:
            raise UnsupportedError(
                "the GGUF file is split: join it with `llama-gguf-split --merge`"
            )
        self._tensors = {
            x.name: _StoredTensor(
                x.tensor_type, (*x.shape.tolist(),)[::-1], x.data_offset, x.n_bytes
            )
            for x in reader.tensors
        }
        shapes = {name: tensor.shape for name, tensor in self._tensors.items()}
        if self._fields.get_value("general.architecture", str) == "whisper":
            raise UnsupportedError(
                "Whisper has no standard GGUF layout: convert the model's Hugging Face directory"
            )
        architecture = self._fields.get_choice("general.architecture", *MODEL_TYPES)
        settings = self._fields.select_prefix(f"{architecture}.")
        if (layer_count := settings.get_size("block_count")) > len(shapes):
            raise MalformedModelError(
                f"the file has {len(shapes)} tensors for {layer_count} layers"
            )
        architectures = {name: key for key, name in gguf.MODEL_ARCH_NAMES.items()}
        self._names = gguf.get_tensor_name_map(architectures[architecture], layer_count)
        super().__init__([path], translate_config(settings, architecture, shapes), shapes)

    def read_text_metadata(self) -> dict[str, str]:
        return read_tokenizer_metadata(self._fields)

    def read_config(self, file_name: str) -> Config:
        return Config(file_name, {})

    def _get_stored_name(self, name: str) -> str:
        return self._names.get_name(name, try_suffixes=(".weight", ".bias")) or name

    def _create_matrix(self, stored_name: str, shape: tuple[int, int]) -> Matrix:
        matrix = super()._create_matrix(stored_name, shape)
        if (affine_format := AFFINE_FORMATS.get(self._tensors[stored_name].tensor_type)) is None:
            return matrix
        read_blocks = functools.partial(self._read_blocks, stored_name)
        return dataclasses.replace(matrix, read_blocks=read_blocks, stored_bits=affine_format.bits)

    def _read_bytes(self, tensor: _StoredTensor, rows: slice) -> Array:
        """Return the bytes of `rows`. A mapping would keep them in the resident set."""
        row_count = math.prod(tensor.shape[:-1])
        row_bytes = tensor.byte_count // row_count
        start, stop, _ = rows.indices(row_count)
        with open_for_read(self.files[0]) as stream:
            offset = tensor.offset + start * row_bytes
            contents = np.fromfile(stream, UINT8, (stop - start) * row_bytes, offset=offset)
        return contents.reshape(-1, row_bytes)

    def _read_rows(self, stored_name: str, rows: slice) -> Array:
        tensor = self._tensors[stored_name]
        try:
            with np.errstate(all="ignore"):
                values = gguf.dequantize(self._read_bytes(tensor, rows), tensor.tensor_type)
        except NotImplementedError as error:
            raise UnsupportedError(
                f"the tensor {stored_name!r} has the unsupported type {tensor.tensor_type.name}"
            ) from error
        return values.astype(FLOAT32, copy=False).reshape(-1, *tensor.shape[1:])

    def _read_blocks(self, stored_name: str, rows: slice) -> BlockWeights:
        tensor = self._tensors[stored_name]
        with np.errstate(all="ignore"):
            blocks = import_blocks(self._read_bytes(tensor, rows), tensor.tensor_type)
        check_finite(stored_name, blocks.scales + blocks.zero_points)
        return blocks
