"""Encoding compiled variants as a `.litex` file, deterministically and without copying weights."""

import dataclasses
import marshal
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np

from lite.dtypes import UINT8, Array
from lite.errors import UnsupportedError
from lite.format import container
from lite.format.checksum import CHUNK_BYTES, update_checksum
from lite.format.data_section import DataSection
from lite.format.litex import TRAILER, TRAILER_MAGIC, EncodedVariant, Ranges
from lite.format.object_table import Entry
from lite.format.writer import encode_empty_description
from lite.ir.attributes import flatten_attributes
from lite.ir.extent import Extent
from lite.ir.graph import Graph
from lite.ir.operator import Node, Operator
from lite.ir.value import Value
from lite.runtime.variant import Variant
from lite.steps import DELEGATES, Delegate
from lite.system.memory import view_bytes
from lite.version import __version__

# Every Python reads this version, and unlike later ones it does not depend on reference counts.
_MARSHAL_VERSION = 2
# A longer text, such as a tokenizer, is stored in the data section, where variants share it.
_MAX_INLINE_TEXT_LENGTH = 4096
# An array that shares parts with another cannot be mapped, which a smaller saving does not justify.
_MIN_SHARED_FRACTION = 1 / 8


def encode_variants(variants: Sequence[Variant]) -> Iterator[bytes | memoryview]:
    """Return the consecutive chunks of a `.litex` file that contains `variants`."""
    data = DataSection()
    encoded_variants = [_VariantEncoder(variant, data).encode() for variant in variants]
    directory = marshal.dumps((__version__, encoded_variants), _MARSHAL_VERSION)
    data_size = data.size + len(directory) + TRAILER.size
    head = encode_empty_description(data_size, container.LITEX, __version__)
    return _append_directory(chain([head], data.iterate_chunks()), len(head), directory)


def _append_directory(
    chunks: Iterable[bytes | memoryview], data_offset: int, directory: bytes
) -> Iterator[bytes | memoryview]:
    """Yield `chunks`, followed by `directory`, the trailer and the file's CRC-32."""
    size = checksum = crc = 0
    pending = np.empty(CHUNK_BYTES, UINT8)
    for chunk in chunks:
        yield chunk
        crc, remainder = zlib.crc32(chunk, crc), np.frombuffer(chunk, UINT8)
        while remainder.size:
            start = size % CHUNK_BYTES
            part, remainder = remainder[: CHUNK_BYTES - start], remainder[CHUNK_BYTES - start :]
            pending[start : start + part.size] = part
            size += part.size
            if size % CHUNK_BYTES == 0:
                checksum = update_checksum(pending, checksum)
    if size % CHUNK_BYTES:
        checksum = update_checksum(pending[: size % CHUNK_BYTES], checksum)
    trailer = TRAILER.pack(data_offset, size, checksum, crc, TRAILER_MAGIC)
    yield from container.append_crc([directory, trailer], crc)


class _VariantEncoder:
    """Builds the table that `object_table` decodes to `variant`, and adds its arrays to `data`."""

    def __init__(self, variant: Variant, data: DataSection) -> None:
        self._variant, self._data = variant, data
        self._table: list[Entry] = []
        self._blocks: dict[Ranges, int] = {}
        # It retains each object, so that no other can get the same id.
        self._references_by_id: dict[int, tuple[object, list[int]]] = {}
        self._references_by_entry: dict[bytes, list[int]] = {}

    def encode(self) -> EncodedVariant:
        field_indices = {}
        for field in dataclasses.fields(Variant):
            argument = self._encode_item(getattr(self._variant, field.name))
            field_indices[field.name] = len(self._table)
            self._table.append(("value", (argument,)))
        return field_indices, self._table, list(self._blocks)

    def _encode_item(self, item: Any, split_offsets: Sequence[int] = ()) -> Any:
        """Return the argument for `item`, after adding the objects that it refers to."""
        item = item.item() if isinstance(item, np.generic) else item
        if type(item) is tuple:
            return tuple(map(self._encode_item, item))
        if item is None or type(item) in (bool, int, float):
            return item
        if type(item) is str and len(item) <= _MAX_INLINE_TEXT_LENGTH:
            return item
        if id(item) not in self._references_by_id:
            entry = self._create_entry(item, split_offsets)
            reference = new_reference = [len(self._table)]
            # Equal objects have one entry, unless they are mutable.
            if not isinstance(item, list | dict | Value | Node | Graph):
                key = marshal.dumps(entry, _MARSHAL_VERSION)
                reference = self._references_by_entry.setdefault(key, new_reference)
            if reference is new_reference:
                self._table.append(entry)
            self._references_by_id[id(item)] = item, reference
        return self._references_by_id[id(item)][1]

    def _create_entry(self, item: Any, split_offsets: Sequence[int]) -> Entry:
        encode_item = self._encode_item
        match item:
            case list():
                return "list", encode_item(tuple(item))
            case dict():
                return "dict", encode_item(tuple(sorted(item.items())))
            case str():
                encoded = item.encode(errors="surrogatepass")
                return "text", (encode_item(np.frombuffer(encoded, UINT8)),)
            case np.dtype():
                return "dtype", (item.name,)
            case np.ndarray():
                # State that starts as zeros is one element, with strides of 0.
                strides = None if any(item.strides) or item.size <= 1 else item.strides
                ranges = self._store_array(item.flat[:1] if strides else item, split_offsets)
                block_index = self._blocks.setdefault(ranges, len(self._blocks))
                return "array", (block_index, encode_item(item.dtype), item.shape, strides)
            case Extent():
                terms = [(coefficient, *monomial) for monomial, coefficient in item.terms]
                return "extent", tuple(map(encode_item, terms))
            case Delegate() if getattr(item, "op_name", None) not in DELEGATES:
                raise UnsupportedError(
                    f"the {self._variant.target} target has no compiled form to save"
                )
            case Operator():
                is_delegate = isinstance(item, Delegate)
                attributes = item.get_attributes() if is_delegate else flatten_attributes(item)
                pairs = [(k, tuple(x) if type(x) is list else x) for k, x in attributes.items()]
                return "operator", (item.op_name, item.version, encode_item(tuple(pairs)))
        if not hasattr(item, "__match_args__"):
            raise UnsupportedError(f"an attribute of type {type(item).__name__} cannot be saved")
        # A record's field `NAME_boundaries` lists the offsets at which to split its array `NAME`.
        arguments = [
            encode_item(getattr(item, name), getattr(item, f"{name}_boundaries", ()))
            for name in item.__match_args__
        ]
        return f"{type(item).__module__}:{type(item).__name__}", tuple(arguments)

    def _store_array(self, array: Array, split_offsets: Sequence[int]) -> Ranges:
        """Return the ranges of `array`, whose parts between `split_offsets` others may share."""
        data = self._data
        if not split_offsets:
            return ((data.add(array), array.nbytes),)
        contents = view_bytes(array)
        parts = [contents[a:b] for a, b in pairwise(sorted({0, *split_offsets, contents.size}))]
        found_offsets = [data.index.find_offset(part) for part in parts]
        pairs = list(zip(parts, found_offsets, strict=True))
        shared_bytes = sum(part.size for part, offset in pairs if offset is not None)
        is_shared = shared_bytes >= _MIN_SHARED_FRACTION * contents.size
        ranges: list[tuple[int, int]] = []
        for part, offset in pairs:
            if offset is None or not is_shared:
                data.index.insert(part, offset := data.append(part))
            if ranges and sum(ranges[-1]) == offset:
                ranges[-1] = (ranges[-1][0], ranges[-1][1] + part.size)
            else:
                ranges.append((offset, part.size))
        return tuple(ranges)
