"""Requests and replies: JSON fields, and a compressed body with file contents or arrays."""

from __future__ import annotations

import contextlib
import json
import math
import reprlib
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from lite import TensorLite, errors
from lite.dtypes import Array
from lite.tensor.lod import Lod
from lite_tools.wire.errors import BoardError, CrashError
from lite_tools.wire.fields import parse_field

MAX_BYTES = 1 << 30
MAX_FIELD_BYTES = 32 << 20
CHUNK_BYTES = 16 * 1024
DICTIONARY_BYTES = 28 * 1024
_HEADER = struct.Struct("<II")
_MAX_RANK = 32
_INFLATE_CHUNK_BYTES = 1 << 14
_DTYPES = {np.dtype(code).str: np.dtype(code) for code in "?bBhHiIqQefd"}
_ERROR_TYPES = {
    cls.__name__: cls
    for cls in (*vars(errors).values(), CrashError)
    if isinstance(cls, type) and issubclass(cls, errors.LiteError)
}


@dataclass(frozen=True)
class Message:
    """A request or reply. `body` stays compressed, so the agent can forward it to a worker."""

    fields: dict[str, Any]
    body: bytes = b""

    @staticmethod
    def from_bytes(contents: bytes, dictionary: bytes = b"", **fields: Any) -> Message:
        """Return a message with `contents` as its body, compressed with the preset `dictionary`."""
        _check_size(len(contents))
        # The fastest compression level would miss most matches with a dictionary.
        deflater = zlib.compressobj(6 if dictionary else 1, zdict=dictionary)
        return Message(fields, deflater.compress(contents) + deflater.flush())

    @staticmethod
    def from_arrays(tensors: Sequence[Array | TensorLite], **fields: Any) -> Message:
        """Return a message with `tensors` as its body, and their layout and LoDs as fields."""
        arrays = [np.asarray(tensor) for tensor in tensors]
        if any(lods := [getattr(tensor, "lod", []) for tensor in tensors]):
            fields["lods"] = lods
        _check_size(sum(array.nbytes for array in arrays))
        layout = [[array.dtype.str, [*array.shape]] for array in arrays]
        return Message.from_bytes(b"".join(x.tobytes() for x in arrays), arrays=layout, **fields)

    @staticmethod
    def from_error(error: Exception) -> Message:
        """Return the reply that reports `error`."""
        if isinstance(error, errors.LiteError):
            error_type, text = type(error).__name__, str(error)
        elif isinstance(error, MemoryError):
            error_type, text = "MemoryLimitError", f"out of memory. {error}".strip()
        else:
            error_type, text = "BoardError", f"{type(error).__name__}: {error}"
        return Message({"error": error_type, "lines": text.split("\n")})

    def get_field(self, name: str, expected_type: Any) -> Any:
        """Return the field `name`, validated as an `expected_type`."""
        return parse_field(self.fields.get(name), expected_type, name)

    def check_error(self) -> Message:
        """Raise the error that this reply reports, with its original type, or return the reply."""
        if "error" in self.fields:
            error_type = _ERROR_TYPES.get(self.get_field("error", str), BoardError)
            raise error_type("on the board: " + "\n".join(self.get_field("lines", list[str])))
        return self

    def decompress_body(self, limit: int, dictionary: bytes = b"") -> bytearray:
        """Return the body, decompressed with the preset `dictionary` to at most `limit` bytes.

        It is inflated incrementally, so memory use depends on the data and not on a declared size.
        """
        inflater, contents = zlib.decompressobj(zdict=dictionary), bytearray()
        with contextlib.suppress(zlib.error):
            for start in range(0, len(self.body), _INFLATE_CHUNK_BYTES):
                chunk = self.body[start : start + _INFLATE_CHUNK_BYTES]
                contents += inflater.decompress(chunk, limit + 1 - len(contents))
                if len(contents) > limit:
                    break
                if inflater.eof:
                    return contents
        raise BoardError(
            f"the body of a message is corrupt or exceeds the expected {limit:,} bytes"
        )

    def decode_arrays(self, expected_count: int | None = None) -> list[Array]:
        """Return the arrays in the body. Raise unless there are `expected_count`, if given."""
        layout = self.get_field("arrays", list[tuple[str, list[int]]])
        if expected_count not in (None, len(layout)):
            raise BoardError(f"a message must have {expected_count} arrays, got {len(layout)}")
        for code, shape in layout:
            if code not in _DTYPES:
                raise BoardError(
                    f"the arrays of a message must be numeric, got dtype {code[:16]!r}"
                )
            check_shape(shape)
        ends = [0, *accumulate(math.prod(shape) * _DTYPES[code].itemsize for code, shape in layout)]
        _check_size(ends[-1])
        if len(contents := self.decompress_body(ends[-1])) < ends[-1]:
            raise BoardError(
                f"the arrays of a message need {ends[-1]:,} bytes, "
                f"but its body has {len(contents):,}"
            )
        return [
            np.require(np.ndarray(shape, _DTYPES[code], contents, start), requirements="A")
            for (code, shape), start in zip(layout, ends, strict=False)
        ]

    def decode_tensors(self) -> list[Array | TensorLite]:
        """Return the arrays in the body, each with its LoD if it has one."""
        if "lods" not in self.fields:
            return [*self.decode_arrays()]
        lods = self.get_field("lods", list[list[list[int]]])
        return [*map(attach_lod, self.decode_arrays(len(lods)), lods)]

    def encode(self) -> bytes:
        """Return the message as it appears in the byte stream."""
        text = json.dumps(self.fields, separators=(",", ":")).encode()
        return _HEADER.pack(len(text), len(self.body)) + text + self.body


class MessageParser:
    """Splits a byte stream into messages."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, received: bytes) -> list[Message]:
        """Append the bytes `received`, and return the messages that they complete."""
        self._buffer += received
        messages = []
        while len(self._buffer) >= _HEADER.size:
            text_size, body_size = _HEADER.unpack_from(self._buffer)
            _check_size(text_size, MAX_FIELD_BYTES)
            _check_size(body_size)
            body_start = _HEADER.size + text_size
            if len(self._buffer) < (end := body_start + body_size):
                break
            fields = _parse_fields(self._buffer[_HEADER.size : body_start])
            messages.append(Message(fields, bytes(memoryview(self._buffer)[body_start:end])))
            del self._buffer[:end]
        return messages


def attach_lod(array: Array, lod: Lod) -> Array | TensorLite:
    """Return a tensor with a copy of `array` and `lod`, or `array` itself if `lod` is empty."""
    if not lod:
        return array
    tensor = TensorLite.from_array(np.array(array, order="C"))
    tensor.lod = lod
    return tensor


def check_shape(shape: Sequence[int]) -> None:
    """Raise if `shape` is too large. NumPy rejects huge dimensions even in an empty array."""
    if len(shape) > _MAX_RANK or math.prod(filter(None, shape)) > MAX_BYTES:
        raise BoardError(
            f"the shape {reprlib.repr(shape)} exceeds the limit of {_MAX_RANK} axes "
            f"or {MAX_BYTES:,} elements"
        )


def _parse_fields(text: bytearray) -> dict[str, Any]:
    try:
        return {**json.loads(text)}
    except (ValueError, TypeError, RecursionError):
        raise BoardError(
            f"the fields of a message must be a JSON object, got {bytes(text[:32])!r}"
        ) from None


def _check_size(size: int, limit: int = MAX_BYTES) -> None:
    if size > limit:
        raise BoardError(f"a message part of {size:,} bytes exceeds the limit of {limit:,}")
