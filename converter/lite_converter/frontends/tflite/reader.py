"""Decoding of a TFLite flatbuffer into dataclasses whose indices have been validated."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from lite.dtypes import Array
from lite.errors import MalformedModelError
from lite_converter.building.resource_budget import charge_budget
from lite_converter.frontends.common.error_context import translate_decode_errors

# The offset of `OperatorCode.builtin_code` in its vtable.
_BUILTIN_CODE_SLOT = 10
_INDEX_VECTORS = {1: tflite.Int32Vector, 2: tflite.Uint16Vector, 3: tflite.Uint8Vector}


def get_enum_names(enum: type) -> dict[int, str]:
    """Return the member names of the generated schema class `enum`, by value."""
    return {code: name for name, code in vars(enum).items() if not name.startswith("_")}


_OPERATOR_NAMES = get_enum_names(tflite.BuiltinOperator)
_TYPE_NAMES = get_enum_names(tflite.TensorType)


def translate_flatbuffer_errors(description: str) -> AbstractContextManager[None]:
    """Return a context that reports a failure to decode `description` as a malformed model.

    The flatbuffers package raises `TypeError` or `ValueError` for an out-of-bounds offset.
    """
    return translate_decode_errors(description, TypeError, ValueError)


def check_index(index: int, count: int, kind: str) -> int:
    """Return `index`, which must refer to one of the file's `count` items of this `kind`."""
    if not 0 <= index < count:
        raise MalformedModelError(f"the {kind} index must be in [0, {count}), got {index}")
    return index


def get_array(table: Any, field: str) -> Array:
    """Return a view of the numeric vector `field` of `table`, empty if the field is absent."""
    is_present = getattr(table, f"{field}Length")()
    return getattr(table, f"{field}AsNumpy")() if is_present else np.empty(0, np.uint8)


def read_vector(table: Any, field: str) -> list[Any]:
    """Return the elements of the vector `field` of `table`, charging the resource budget.

    Tables may share a vector, so the file size does not bound the total element count.
    """
    count = getattr(table, f"{field}Length")()
    if count > (file_size := len(table._tab.Bytes)):
        raise MalformedModelError(
            f"the vector {field} has {count:,} elements, more than the file's {file_size:,} bytes"
        )
    charge_budget(count)
    return [getattr(table, field)(i) for i in range(count)]


def decode_string(encoded: bytes | None) -> str:
    """Decode the UTF-8 string `encoded`, charging the resource budget. None decodes to ""."""
    charge_budget(memory=len(encoded or b""))
    return (encoded or b"").decode(errors="replace")


@dataclass(frozen=True, eq=False)
class SparseLevel:
    """One axis of a sparse tensor's traversal. `segments` and `indices` are its CSR arrays."""

    is_dense: bool
    dense_size: int
    segments: Array
    indices: Array


@dataclass(frozen=True)
class Sparsity:
    """The sparse encoding of a tensor, with one level per axis in `traversal_order`."""

    traversal_order: list[int]
    block_map: list[int]
    levels: list[SparseLevel]


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor's description. `shape` has default sizes; -1 in `shape_signature` is resizable."""

    type_name: str
    shape: tuple[int, ...]
    shape_signature: tuple[int, ...]
    buffer: int
    is_variable: bool
    sparsity: Sparsity | None
    scale: Array
    zero_point: Array
    quantized_axis: int
    has_custom_quantization: bool


@dataclass(frozen=True, eq=False)
class Operation:
    """One application of an operator, whose flatbuffer table is `table`.

    `inputs` and `outputs` index the tensors of the subgraph, and -1 marks an absent input.
    """

    kind: str
    name: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    table: Any

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.kind})"


@dataclass(frozen=True)
class Subgraph:
    """A subgraph. `names` has a unique name for each of `tensors`."""

    tensors: list[Tensor]
    names: list[str]
    operations: list[Operation]
    inputs: list[int]
    outputs: list[int]

    def get_names(self, indices: Iterable[int]) -> list[str]:
        """Return the names of the tensors at `indices`, skipping absent ones."""
        return [self.names[index] for index in indices if index >= 0]


@dataclass(frozen=True)
class Signature:
    """An entry point. `inputs` and `outputs` map its aliases to tensor indices in `subgraph`."""

    key: str
    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


@dataclass(frozen=True)
class Model:
    """A decoded file, whose bytes are `contents` and whose root flatbuffer table is `table`."""

    contents: bytes
    table: Any
    subgraphs: list[Subgraph]
    signatures: list[Signature]
    buffers: list[memoryview]
    metadata_buffers: dict[bytes, int]
    """The buffer index of each metadata entry, by name."""

    @staticmethod
    def from_bytes(contents: bytes) -> Model:
        """Decode the file `contents`, raising `MalformedModelError` if it is corrupt."""
        with translate_flatbuffer_errors("the TFLite file"):
            table = tflite.Model.GetRootAs(contents)
            kinds = [_read_operator_kind(code) for code in read_vector(table, "OperatorCodes")]
            subgraphs = [_read_subgraph(graph, kinds) for graph in read_vector(table, "Subgraphs")]
            signatures = [
                _read_signature(entry, subgraphs) for entry in read_vector(table, "SignatureDefs")
            ]
            buffers = [_read_buffer(buffer, contents) for buffer in read_vector(table, "Buffers")]
            metadata = {entry.Name(): entry.Buffer() for entry in read_vector(table, "Metadata")}
        check_index(0, len(subgraphs), "subgraph")
        return Model(contents, table, subgraphs, signatures, buffers, metadata)

    def get_buffer(self, index: int) -> memoryview:
        return self.buffers[check_index(index, len(self.buffers), "buffer")]

    def get_subgraph(self, index: int) -> Subgraph:
        return self.subgraphs[check_index(index, len(self.subgraphs), "subgraph")]


def _read_buffer(table: Any, contents: bytes) -> memoryview:
    """Return the data of the buffer `table`. Files above 2 GB store it after the flatbuffer."""
    if table.DataLength() or table.Offset() <= 1:
        return get_array(table, "Data").data
    start, end = table.Offset(), table.Offset() + table.Size()
    if end > len(contents):
        raise MalformedModelError(
            f"a buffer ends at byte {end:,}, but the file has {len(contents):,} bytes"
        )
    return memoryview(contents)[start:end]


def _read_operator_kind(table: Any) -> str:
    """Return the builtin or custom operator name in the `OperatorCode` `table`.

    The code is the larger of two fields, since a writer may set only one of them. The tflite
    package's `BuiltinCode` returns the deprecated field for every code below 127.
    """
    code = max(table._tab.GetSlot(_BUILTIN_CODE_SLOT, 0, Int32Flags), table.DeprecatedBuiltinCode())
    name = _OPERATOR_NAMES.get(code, f"builtin operator {code}")
    return decode_string(table.CustomCode()) if name == "CUSTOM" else name


def _read_subgraph(table: Any, kinds: list[str]) -> Subgraph:
    """Decode the subgraph `table`. `kinds` lists the operator names by opcode index."""
    tensors = [_read_tensor(tensor) for tensor in read_vector(table, "Tensors")]

    def read_tensor_indices(owner: Any, field: str, absent_index: int | None = None) -> list[int]:
        return [
            index if index == absent_index else check_index(index, len(tensors), "tensor")
            for index in read_vector(owner, field)
        ]

    graph_inputs = read_tensor_indices(table, "Inputs")
    graph_outputs = read_tensor_indices(table, "Outputs")
    if len(set(graph_inputs)) != len(graph_inputs):
        raise MalformedModelError(f"the inputs of a subgraph must be distinct, got {graph_inputs}")
    stored_names = [decode_string(table.Tensors(index).Name()) for index in range(len(tensors))]
    names = _make_unique_names(stored_names, [*graph_inputs, *graph_outputs])
    operations = []
    for operator in read_vector(table, "Operators"):
        kind = kinds[check_index(operator.OpcodeIndex(), len(kinds), "operator code")]
        inputs = read_tensor_indices(operator, "Inputs", -1)
        outputs = read_tensor_indices(operator, "Outputs")
        name = names[outputs[0]] if outputs else kind
        operations.append(Operation(kind, name, tuple(inputs), tuple(outputs), operator))
    return Subgraph(tensors, names, operations, graph_inputs, graph_outputs)


def _read_tensor(table: Any) -> Tensor:
    quantization, sparsity = table.Quantization(), table.Sparsity()
    return Tensor(
        type_name=_TYPE_NAMES.get(table.Type(), f"type {table.Type()}"),
        shape=tuple(read_vector(table, "Shape")),
        shape_signature=tuple(read_vector(table, "ShapeSignature")),
        buffer=table.Buffer(),
        is_variable=table.IsVariable(),
        sparsity=_read_sparsity(sparsity) if sparsity else None,
        scale=get_array(quantization, "Scale") if quantization else np.empty(0),
        zero_point=get_array(quantization, "ZeroPoint") if quantization else np.empty(0),
        quantized_axis=quantization.QuantizedDimension() if quantization else 0,
        has_custom_quantization=bool(quantization and quantization.DetailsType()),
    )


def _read_sparsity(table: Any) -> Sparsity:
    levels = [
        SparseLevel(
            level.Format() == tflite.DimensionType.DENSE,
            level.DenseSize(),
            _read_index_vector(level, "ArraySegments"),
            _read_index_vector(level, "ArrayIndices"),
        )
        for level in read_vector(table, "DimMetadata")
    ]
    return Sparsity(read_vector(table, "TraversalOrder"), read_vector(table, "BlockMap"), levels)


def _read_index_vector(level: Any, field: str) -> Array:
    """Return the CSR array `field` of `level`, which is a union of integer vector types."""
    type_code, table = getattr(level, f"{field}Type")(), getattr(level, field)()
    if not type_code or table is None:
        return np.empty(0, np.uint8)
    if type_code not in _INDEX_VECTORS:
        raise MalformedModelError(
            f"{field}Type of a sparse tensor must be in {list(_INDEX_VECTORS)}, got {type_code}"
        )
    vector = _INDEX_VECTORS[type_code]()
    vector.Init(table.Bytes, table.Pos)
    return get_array(vector, "Values")


def _make_unique_names(stored_names: list[str], io_indices: list[int]) -> list[str]:
    """Return a unique name per tensor, since `stored_names` may be empty or repeated.

    The tensors at `io_indices` are named first, so that inputs and outputs keep their names.
    """
    names, used_names = list(stored_names), set()
    for index in dict.fromkeys([*io_indices, *range(len(names))]):
        while not names[index] or names[index] in used_names:
            names[index] = f"{names[index] or 'tensor'}_{index}"
        used_names.add(names[index])
    return names


def _read_signature(table: Any, subgraphs: list[Subgraph]) -> Signature:
    subgraph = check_index(table.SubgraphIndex(), len(subgraphs), "subgraph")
    tensor_count = len(subgraphs[subgraph].tensors)
    inputs, outputs = (
        {
            decode_string(entry.Name()): check_index(entry.TensorIndex(), tensor_count, "tensor")
            for entry in read_vector(table, direction)
        }
        for direction in ("Inputs", "Outputs")
    )
    return Signature(decode_string(table.SignatureKey()), subgraph, inputs, outputs)
