"""Encoding graphs as bytes, deterministically."""

import functools
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import flatbuffers
import numpy as np

from lite.dtypes import DType
from lite.errors import UnsupportedError
from lite.format import container
from lite.format import schema_generated as schema
from lite.format.data_section import DataSection
from lite.ir.attributes import flatten_attributes
from lite.ir.extent import Dim, Extent, Symbol
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.quantization import Quantization
from lite.ir.state import is_zero_state
from lite.ir.value import Value

_TYPE_CODES = {dtype: code for code, dtype in container.ELEMENT_TYPES.items()}
_CALL_KINDS = {
    "//": schema.ExtentKind.floor_divide,
    "min": schema.ExtentKind.minimum,
    "max": schema.ExtentKind.maximum,
}


def encode_graphs(
    graphs: Sequence[Graph], kind: container.FileKind
) -> Iterator[bytes | memoryview]:
    """Return the consecutive chunks of a file of type `kind` with the roots `graphs`."""
    writer = _Writer()
    roots = [writer.write_graph(graph) for graph in graphs]
    description = writer.finish_description(roots, writer.data.size, kind)
    return container.append_crc(chain([description], writer.data.iterate_chunks()))


def write_graphs(graphs: Sequence[Graph], kind: container.FileKind) -> bytearray:
    """Return the bytes of a file of type `kind` with the roots `graphs`."""
    contents = bytearray()
    for chunk in encode_graphs(graphs, kind):
        contents += chunk
    return contents


def encode_empty_description(data_size: int, kind: container.FileKind, release: str) -> bytes:
    """Return the bytes before the data of a file without graphs, stamped with `release`."""
    return _Writer().finish_description([], data_size, kind, release)


class _Writer:
    """Builds a description. The `write_` methods return a flatbuffers offset or a table index."""

    def __init__(self) -> None:
        self.builder = flatbuffers.Builder()
        self.data = DataSection()
        self.has_zero_state = False
        self.extents: dict[tuple[int, int, int, str], int] = {}
        self.tensor_indices: dict[Value, int] = {}
        self.tensors: list[int] = []
        self.graphs: list[int] = []

    def write_table(self, table: str, /, **fields: Any) -> int:
        """Write the schema's `table` from `fields`, named as in the bindings, omitting None."""
        getattr(schema, f"{table}Start")(self.builder)
        for field, value in fields.items():
            if value is not None:
                getattr(schema, f"{table}Add{field}")(self.builder, value)
        return self.builder.EndObject()

    def write_numbers(self, values: Any, dtype: type = np.int32) -> int | None:
        return self.builder.CreateNumpyVector(np.asarray(values, dtype)) if len(values) else None

    def write_offsets(self, offsets: Sequence[int]) -> int | None:
        if not offsets:
            return None
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return self.builder.EndVector()

    def write_text(self, text: str) -> int:
        return self.builder.CreateString(text, errors="replace")

    def write_extent(self, dim: Dim) -> int:
        """Return the index of `dim` in the extent table, a DAG of binary operations."""
        kinds = schema.ExtentKind

        def intern_entry(kind: int, left: int, right: int = 0, name: str = "") -> int:
            return self.extents.setdefault((kind, left, right, name), len(self.extents))

        def fold_entries(kind: int, indices: list[int]) -> int:
            combine: Callable[[int, int], int] = functools.partial(intern_entry, kind)
            return functools.reduce(combine, indices)

        if not isinstance(dim, Extent):
            return intern_entry(kinds.constant, _check_int64(dim))
        terms = []
        for monomial, coefficient in dim.terms:
            factors = [
                intern_entry(kinds.symbol, atom.low, atom.high, atom.name)
                if isinstance(atom, Symbol)
                else intern_entry(
                    _CALL_KINDS[atom[0]], self.write_extent(atom[1]), self.write_extent(atom[2])
                )
                for atom in monomial
            ]
            terms.append(fold_entries(kinds.multiply, [self.write_extent(coefficient), *factors]))
        return fold_entries(kinds.add, terms)

    def write_quantization(self, quantization: Quantization) -> int:
        zero_points = quantization.zero_point
        return self.write_table(
            "Quantization",
            Scale=self.write_numbers(quantization.scale, np.float32),
            ZeroPoint=self.write_numbers(
                zero_points[:1] if (zero_points == zero_points[0]).all() else zero_points
            ),
            Axis=quantization.axis,
        )

    def write_tensor(self, value: Value) -> int:
        if value not in self.tensor_indices:
            self.tensor_indices[value] = len(self.tensors)
            contents = None if is_zero_state(value) else value.data
            self.has_zero_state |= contents is not value.data
            table = self.write_table(
                "Tensor",
                Name=self.write_text(value.name),
                Type=_get_type_code(value.dtype),
                Shape=self.write_numbers([self.write_extent(dim) for dim in value.shape]),
                Quantization=value.quantization and self.write_quantization(value.quantization),
                Offset=None if contents is None else self.data.add(contents),
                LodLevel=value.lod_level,
                Persistent=value.persistent,
            )
            self.tensors.append(table)
        return self.tensor_indices[value]

    def write_tensor_list(self, values: Sequence[Value]) -> int | None:
        return self.write_numbers([self.write_tensor(value) for value in values])

    def write_item(self, item: Any) -> tuple[int, Any]:
        """Return the `ItemKind` and the stored value of the attribute element `item`."""
        kinds = schema.ItemKind
        match item:
            case bool() | np.bool_():
                return kinds.boolean, int(item)
            case int() | np.integer():
                return kinds.integer, _check_int64(item)
            case float() | np.floating():
                return kinds.real, item
            case str():
                return kinds.text, self.write_text(item)
            case np.dtype():
                return kinds.element_type, _get_type_code(item)
            case Extent():
                return kinds.extent, self.write_extent(item)
            case np.ndarray():
                return kinds.tensor, self.write_tensor(Value.from_array("", item))
            case Graph():
                return kinds.graph, self.write_graph(item)
        raise UnsupportedError(f"an attribute of type {type(item).__name__} cannot be saved")

    def write_attribute(self, name: str, value: Any) -> int:
        is_list = isinstance(value, tuple | list)
        items = [self.write_item(item) for item in (value if is_list else [value])]
        real, text = schema.ItemKind.real, schema.ItemKind.text
        return self.write_table(
            "Attribute",
            Name=self.builder.CreateSharedString(name),
            IsList=is_list,
            Kinds=self.write_numbers([kind for kind, _ in items], np.uint8),
            Integers=self.write_numbers(
                [x for kind, x in items if kind not in (real, text)], np.int64
            ),
            Reals=self.write_numbers([x for kind, x in items if kind == real], np.float64),
            Texts=self.write_offsets([x for kind, x in items if kind == text]),
        )

    def write_node(self, node: Node) -> int:
        op, attributes = node.op, flatten_attributes(node.op)
        defaults = {name: getattr(type(op), name) for name in op.added_attributes}
        # Earlier releases can then read the node.
        is_unchanged = bool(defaults) and all(attributes[x] == defaults[x] for x in defaults)
        pairs = [pair for pair in attributes.items() if not (is_unchanged and pair[0] in defaults)]
        return self.write_table(
            "Node",
            Name=self.write_text(node.name),
            Op=self.builder.CreateSharedString(node.op.op_name),
            Version=op.version - is_unchanged,
            Inputs=self.write_tensor_list(node.inputs),
            Outputs=self.write_tensor_list(node.outputs),
            Attributes=self.write_offsets([self.write_attribute(*pair) for pair in pairs]),
        )

    def write_graph(self, graph: Graph) -> int:
        metadata = [
            self.write_text(text) for pair in sorted(graph.metadata.items()) for text in pair
        ]
        table = self.write_table(
            "Graph",
            Inputs=self.write_tensor_list(graph.inputs),
            Nodes=self.write_offsets([self.write_node(node) for node in graph.nodes]),
            Outputs=self.write_tensor_list(graph.outputs),
            Metadata=self.write_offsets(metadata),
        )
        self.graphs.append(table)
        return len(self.graphs) - 1

    def finish_description(
        self, roots: list[int], data_size: int, kind: container.FileKind, release: str = ""
    ) -> bytes:
        """Return the description, padded to the start of the data section."""
        extents = [
            self.write_table(
                "Extent", Kind=code, Left=a, Right=b, Name=self.write_text(name) if name else None
            )
            for code, a, b, name in self.extents
        ]
        model = self.write_table(
            "Model",
            Version=container.VERSION if self.has_zero_state else 1,
            DataSize=data_size,
            Extents=self.write_offsets(extents),
            Tensors=self.write_offsets(self.tensors),
            Graphs=self.write_offsets(self.graphs),
            Roots=self.write_numbers(roots),
            Release=self.write_text(release) if release else None,
        )
        self.builder.FinishSizePrefixed(model, kind.identifier)
        description = bytes(self.builder.Output())
        return description.ljust(container.get_data_offset(len(description)), b"\0")


def _check_int64(number: Any) -> int:
    if not -(2**63) <= number < 2**63:
        raise UnsupportedError(f"the number {number} does not fit 64 bits")
    return int(number)


def _get_type_code(dtype: DType) -> int:
    if dtype not in _TYPE_CODES:
        raise UnsupportedError(f"elements of type {dtype} are not supported")
    return _TYPE_CODES[dtype]
