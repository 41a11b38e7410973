"""Decoding graphs from untrusted bytes, checking every offset, length and index.

`lite.ir.verifier` checks the semantics afterwards.
"""

import math
import operator
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from lite.dtypes import Array
from lite.errors import LiteError, MalformedModelError
from lite.format import container
from lite.format import schema_generated as schema
from lite.ir import extent
from lite.ir.attributes import instantiate_operator
from lite.ir.extent import Dim
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.quantization import Quantization
from lite.ir.registry import find_operator_type
from lite.ir.state import make_zero_state
from lite.ir.value import Value
from lite.limits import MAX_RANK, check_element_count, check_node_count

T = TypeVar("T")

_DIM_OPERATIONS: dict[int, Callable[[Dim, Dim], Dim]] = {
    schema.ExtentKind.add: operator.add,
    schema.ExtentKind.multiply: operator.mul,
    schema.ExtentKind.floor_divide: operator.floordiv,
    schema.ExtentKind.minimum: extent.minimum,
    schema.ExtentKind.maximum: extent.maximum,
}
# The exceptions that flatbuffers and NumPy raise for an invalid offset or enum value.
_DECODE_ERRORS = (struct.error, LookupError, TypeError, ValueError, ArithmeticError, StopIteration)


def read_graphs(blob: Array, kind: container.FileKind) -> list[Graph]:
    """Return the root graphs of `blob`, a file of type `kind`."""
    try:
        return _Reader(*container.split_sections(blob, kind)).roots
    except LiteError:
        raise
    except _DECODE_ERRORS as error:
        raise MalformedModelError(f"the file's structure is corrupt ({error})") from error


class _Reader:
    """Decodes a description. Constants are views of the data section."""

    def __init__(self, description: bytes, data: Array) -> None:
        self.data = data
        # Tables can share fields, so decoding is limited in proportion to the description's size.
        self.budget = 4 * len(description)
        model = schema.Model.GetRootAs(description, 4)
        graphs = list(self.iterate_vector(model, "Graphs"))
        check_node_count(sum(graph.NodesLength() for graph in graphs))
        self.extents: list[Dim] = []
        self.extents.extend(map(self.read_extent, self.iterate_vector(model, "Extents")))
        self.tensors = [self.read_tensor(table) for table in self.iterate_vector(model, "Tensors")]
        self.graphs: list[Graph] = []
        self.graphs.extend(map(self.read_graph, graphs))
        self.roots = self.resolve_indices(self.graphs, model, "Roots")
        if not self.roots:
            raise MalformedModelError("the file contains no graph")

    def charge_budget(self, amount: int) -> None:
        self.budget -= amount
        if self.budget < 0:
            raise MalformedModelError("the file's tables expand to more than 4 times its size")

    def iterate_vector(self, table: Any, field: str) -> Iterator[Any]:
        """Return an iterator over the vector `field` of `table`."""
        length = getattr(table, f"{field}Length")()
        self.charge_budget(4 * length)
        return map(getattr(table, field), range(length))

    def read_numbers(self, table: Any, field: str) -> Array:
        array = getattr(table, f"{field}AsNumpy")()
        if isinstance(array, int):  # The bindings return 0 for an absent vector.
            return np.empty(0, np.int32)
        self.charge_budget(array.size)
        return array

    def resolve_indices(self, items: Sequence[T], table: Any, field: str) -> list[T]:
        """Return the `items` that the index vector `field` of `table` refers to."""
        return [_get_item(items, index) for index in self.read_numbers(table, field).tolist()]

    def read_text(self, encoded: bytes | None) -> str:
        self.charge_budget(len(encoded or b""))
        return (encoded or b"").decode()

    def read_extent(self, table: Any) -> Dim:
        kind, left, right = table.Kind(), table.Left(), table.Right()
        if kind == schema.ExtentKind.constant:
            return left
        if kind == schema.ExtentKind.symbol:
            if not 0 <= left <= right <= extent.UNBOUNDED:
                raise MalformedModelError(f"a dimension has the invalid range {left}..{right}")
            return extent.make_dynamic_dim(self.read_text(table.Name()), left, right)
        result = _DIM_OPERATIONS[kind](
            _get_item(self.extents, left), _get_item(self.extents, right)
        )
        if isinstance(result, int) and result.bit_length() > 63:
            raise MalformedModelError(f"the dimension {result} does not fit 64 bits")
        return result

    def read_tensor(self, table: Any) -> Value:
        value = Value(
            self.read_text(table.Name()),
            container.ELEMENT_TYPES[table.Type()],
            tuple(self.resolve_indices(self.extents, table, "Shape")),
            lod_level=table.LodLevel(),
            persistent=table.Persistent(),
        )
        if (parameters := table.Quantization()) is not None:
            scale, zero_point = (
                self.read_numbers(parameters, "Scale"),
                self.read_numbers(parameters, "ZeroPoint"),
            )
            axis = parameters.Axis()
            value.quantization = Quantization.from_scale(
                scale, zero_point, axis if axis >= 0 else None
            )
        if (offset := table.Offset()) >= 0:
            shape = value.evaluate_shape({})
            size = math.prod(shape) * value.dtype.itemsize
            if min(shape, default=0) < 0 or offset % 8 or offset + size > self.data.size:
                raise MalformedModelError(f"the contents of {value.name!r} lie outside the file")
            value.data = self.data[offset : offset + size].view(value.dtype).reshape(shape)
        elif value.persistent:
            shape = value.evaluate_shape({})
            if min(shape, default=0) < 0 or len(shape) > MAX_RANK:
                raise MalformedModelError(f"the state {value.name!r} has the invalid shape {shape}")
            check_element_count(shape, f"the state {value.name!r}")
            value.data = make_zero_state(value.name, value.dtype, shape).data
        return value

    def read_attribute(self, table: Any) -> Any:
        kinds = schema.ItemKind
        item_kinds = self.read_numbers(table, "Kinds").tolist()
        integers = iter(self.read_numbers(table, "Integers").tolist())
        reals = iter(self.read_numbers(table, "Reals").tolist() if kinds.real in item_kinds else ())
        texts = self.iterate_vector(table, "Texts") if kinds.text in item_kinds else iter(())
        readers: dict[int, Callable[[], Any]] = {
            kinds.boolean: lambda: bool(next(integers)),
            kinds.integer: lambda: next(integers),
            kinds.real: lambda: next(reals),
            kinds.text: lambda: self.read_text(next(texts)),
            kinds.element_type: lambda: container.ELEMENT_TYPES[next(integers)],
            kinds.extent: lambda: _get_item(self.extents, next(integers)),
            kinds.tensor: lambda: _get_item(self.tensors, next(integers)).data,
            kinds.graph: lambda: _get_item(self.graphs, next(integers)),
        }
        items = [readers[code]() for code in item_kinds]
        return tuple(items) if table.IsList() else items[0]

    def read_node(self, table: Any) -> Node:
        name, op_name = self.read_text(table.Name()), self.read_text(table.Op())
        op_type = find_operator_type(op_name, table.Version(), f"node {name!r}")
        attributes = {
            self.read_text(a.Name()): self.read_attribute(a)
            for a in self.iterate_vector(table, "Attributes")
        }
        inputs, outputs = (
            self.resolve_indices(self.tensors, table, role) for role in ("Inputs", "Outputs")
        )
        return Node(name, instantiate_operator(op_type, attributes), inputs, outputs)

    def read_graph(self, table: Any) -> Graph:
        texts = [self.read_text(encoded) for encoded in self.iterate_vector(table, "Metadata")]
        return Graph(
            self.resolve_indices(self.tensors, table, "Inputs"),
            self.resolve_indices(self.tensors, table, "Outputs"),
            [self.read_node(node) for node in self.iterate_vector(table, "Nodes")],
            dict(zip(texts[::2], texts[1::2], strict=True)),
        )


def _get_item(items: Sequence[T], index: int) -> T:
    if not 0 <= index < len(items):
        raise MalformedModelError(f"the file refers to entry {index} of a list of {len(items)}")
    return items[index]
