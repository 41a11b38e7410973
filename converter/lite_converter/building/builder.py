"""Incremental graph construction, with shape inference and constant folding."""

import dataclasses
import math
import reprlib
from collections.abc import Sequence, Sized
from typing import Any

import numpy as np

from lite.dtypes import Array, DType
from lite.errors import LiteError, MalformedModelError, UnsupportedError
from lite.format.container import ELEMENT_TYPES
from lite.ir.attributes import instantiate_operator
from lite.ir.extent import UNBOUNDED, Dim, Extent, Shape, get_bounds, product
from lite.ir.graph import Graph
from lite.ir.operator import Node, Operator, make_node
from lite.ir.quantization import Quantization
from lite.ir.value import Value
from lite.limits import MAX_RANK
from lite.ops.dims import DefineDims
from lite.ops.elementwise import Broadcasting, Cast, Convert, Divide
from lite.ops.movement import (
    Broadcast,
    DataMovement,
    DimVector,
    Gather,
    Pad,
    Reshape,
    Slice,
    Transpose,
    apply_permutation,
)
from lite.ops.reduction import MaxPool
from lite_converter.building.broadcasting import DimBroadcaster
from lite_converter.building.constant_folding import ConstantFolder
from lite_converter.building.element_tracing import ElementTracer, Unknown
from lite_converter.building.resource_budget import charge_budget
from lite_converter.building.symbol_table import SymbolTable
from lite_converter.building.symbolic_shapes import is_symbolic, make_symbolic_value


class Builder:
    """Appends nodes to `nodes` in execution order.

    New nodes and values are named after `scope`, which a frontend sets to the name of the source
    node that it is lowering. No new node gets one of `reserved_names`.
    """

    def __init__(self, reserved_names: Sequence[str] = ()) -> None:
        self.nodes: list[Node] = []
        self.scope = ""
        self._name_counts, self._constant_folder = (
            dict.fromkeys(reserved_names, 1),
            ConstantFolder(),
        )
        self.symbols, self.tracer = SymbolTable(), ElementTracer(self.nodes)
        self.broadcaster: DimBroadcaster | None = None
        """If set, a dynamic dimension of 1 broadcasts. Otherwise only a static one does."""
        self._repeated_values: dict[tuple[Value, Shape], Value] = {}

    def make_unique_name(self, name: str) -> str:
        """Return `name`, with a `#n` suffix if it is already in use, and reserve the result."""
        candidate = name
        while candidate in self._name_counts:
            self._name_counts[name] += 1
            candidate = f"{name}#{self._name_counts[name]}"
        self._name_counts[candidate] = 1
        return candidate

    def create_nested(self) -> Builder:
        """Return a builder for a subgraph that shares this builder's scope and reserved names."""
        nested_builder = Builder()
        nested_builder.scope, nested_builder._name_counts = self.scope, self._name_counts
        nested_builder.symbols = SymbolTable(self.symbols)
        nested_builder.tracer = ElementTracer(nested_builder.nodes, self.tracer)
        nested_builder.broadcaster = self.broadcaster and self.broadcaster.create_nested()
        return nested_builder

    def add_constant(self, data: Any, dtype: Any = None) -> Value:
        """Return a constant that contains `data` converted to `dtype`."""
        try:
            array = np.asarray(data, dtype)
        except (OverflowError, ValueError) as error:  # A source value may be NaN or too large.
            raise MalformedModelError(
                f"constant {reprlib.repr(data)} cannot be represented as {dtype}"
            ) from error
        if array.dtype not in ELEMENT_TYPES.values():
            raise MalformedModelError(
                f"constant {reprlib.repr(data)} must have a numeric element type, got {array.dtype}"
            )
        charge_budget(memory=array.nbytes)
        return Value.from_array(f"{self.scope}:constant", array)

    def add_zeros(self, shape: Sequence[int], dtype: DType) -> Value:
        """Return a constant of `shape` and `dtype` that is filled with zeros."""
        charge_budget(memory=math.prod(shape) * dtype.itemsize)
        return Value.from_array(f"{self.scope}:constant", np.zeros(shape, dtype))

    def add_dim_vector(self, dims: Sequence[Dim]) -> Value:
        """Return an int64 vector of `dims`, which may include dynamic dimensions."""
        return make_symbolic_value(f"{self.scope}:sizes", dims)

    def create_symbol(self, low: int = 0, high: int = UNBOUNDED) -> Extent:
        """Return a new dimension in `[low, high]`, for a node to define from data."""
        return self.symbols.create_symbol(low, high)

    def read_dims(
        self, value: Value, description: str, low: int = 0, high: int = UNBOUNDED
    ) -> Shape:
        """Return the elements of the integer tensor `value`, called `description`, as dimensions.

        Elements that depend on data become symbols, which each run checks against `[low, high]`.
        Constant and symbolic elements are returned unchecked.
        """
        if value.is_constant:
            return get_constant_dims(value, description)
        elements = self._trace_elements(value, description)
        definitions = self.symbols.definitions
        new_indices = {
            (element, low, high): index
            for index, element in enumerate(elements)
            if isinstance(element, Unknown) and (element, low, high) not in definitions
        }
        if new_indices:
            symbols = tuple(self.create_symbol(low, high) for _ in new_indices)
            definitions.update(zip(new_indices, symbols, strict=True))
            vector = self.gather_elements(value, list(new_indices.values()))
            self.add_node(DefineDims(symbols, description), vector)
        return tuple(definitions[x, low, high] if isinstance(x, Unknown) else x for x in elements)

    def trace_dims(self, value: Value, description: str) -> list[Dim | None]:
        """Return the elements of the integer tensor `value`, with None for those from data."""
        if value.is_constant:
            return list(get_constant_dims(value, description))
        elements = self._trace_elements(value, description)
        return [None if isinstance(element, Unknown) else element for element in elements]

    def _trace_elements(self, value: Value, description: str) -> list[Any]:
        if not value.is_static:
            raise UnsupportedError(f"{description} must have a static shape, got {value}")
        charge_budget(math.prod(value.evaluate_shape({})))
        integers = value if value.real_dtype.kind in "biu" else self.cast(value, np.int64)
        return list(self.tracer.trace_elements(integers).flat)

    def gather_elements(self, value: Value, indices: Sequence[int]) -> Value:
        """Return the elements of `value` at the flat `indices`, as an int64 vector."""
        vector, count = self.reshape(self.cast(value, np.int64), (value.size,)), len(indices)
        if list(indices) != list(range(indices[0], indices[0] + count)):
            return self.add_op(Gather(), vector, self.add_constant(indices, np.int64))
        is_whole = count == value.size
        return vector if is_whole else self.add_op(Slice((indices[0],), (count,), (1,)), vector)

    def bind_dim(self, dim: Dim) -> Dim:
        """Return a constant or a single symbol that equals `dim`, which must not be negative."""
        if not isinstance(dim, Extent) or dim.symbol:
            return dim
        if dim not in self.symbols.definitions:
            low, high = get_bounds(dim)
            symbol = self.create_symbol(min(max(low, 0), UNBOUNDED), high)
            self.add_node(
                DefineDims((symbol,)), self._materialize_value(self.add_dim_vector([dim]))
            )
            self.symbols.definitions[dim] = symbol
        return self.symbols.definitions[dim]

    def bind_signed_dim(self, dim: Dim) -> Dim:
        """Return `dim`, or a symbol for it if it uses the parts of a signed element from data."""
        return self.bind_dim(dim) if self.symbols.has_signed_part(dim) else dim

    def broadcast_shapes(self, shapes: Sequence[Shape]) -> list[Shape]:
        """Return `shapes` with each dynamic dimension that may be repeated set to the result's."""
        if self.broadcaster is None:
            return list(shapes)
        results = [list(shape) for shape in shapes]
        for axis in range(-max(map(len, shapes)), 0):
            operands = [shape for shape in results if len(shape) >= -axis]
            sizes = self.broadcaster.broadcast_dims(
                [shape[axis] for shape in operands], (self.scope, axis), self.bind_dim
            )
            for shape, size in zip(operands, sizes, strict=True):
                shape[axis] = size
        return list(map(tuple, results))

    def broadcast_operands(self, values: Sequence[Value], core_rank: int = 0) -> list[Value]:
        """Return `values` with shapes in which only a static 1 remains to be broadcast.

        The last `core_rank` axes of each value do not broadcast.
        """
        shapes = resolve_unit_dims([x.shape[: x.rank - core_rank] for x in values])
        results = []
        for value, shape, repeated in zip(
            values, shapes, self.broadcast_shapes(shapes), strict=True
        ):
            core_shape = value.shape[len(shape) :]
            result = self.reshape(value, shape + core_shape)
            if repeated != shape:
                if (key := (value, repeated + core_shape)) not in self._repeated_values:
                    self._repeated_values[key] = self.add_op(Broadcast(key[1], True), result)
                result = self._repeated_values[key]
            results.append(result)
        return results

    def add_op(self, op: Operator, *inputs: Value) -> Value:
        """Apply `op` to `inputs` and return its first output."""
        return self.add_node(op, *inputs).output

    def add_node(self, op: Operator, *inputs: Value, like: Value | None = None) -> Node:
        """Return a node that applies `op` to `inputs`, and append it unless it is constant-folded.

        The output has the element type and quantization of `like`. Without `like`, the output of a
        data movement operator inherits the quantization of its inputs.
        """
        charge_budget(1, len(self.scope))
        # Attributes come from the source model, so their types must be validated.
        instantiate_operator(type(op), op.get_attributes())
        if isinstance(op, Broadcasting) and not all(value.is_static for value in inputs):
            inputs = tuple(self.broadcast_operands(inputs))
        try:
            node = make_node(self.make_unique_name(self.scope or op.op_name), op, inputs)
        except LiteError as error:  # The frontend adds the name of the source node.
            operands = ", ".join(map(str, inputs))
            raise type(error)(f"{op.op_name} of {operands}: {error.__cause__ or error}") from error
        check_rank(node.output.rank)
        if like := like or _infer_output_encoding(node):
            node.output.dtype, node.output.quantization = like.dtype, like.quantization
        if not self._constant_folder.fold_node(node):
            node.inputs = [self._materialize_value(value) for value in inputs]
            self.nodes.append(node)
        return node

    def copy(self, value: Value) -> Value:
        """Return a copy of `value`, dequantized if it is quantized."""
        return self.add_op(Convert(), value)

    def cast(self, value: Value, dtype: Any) -> Value:
        """Return `value` cast to `dtype`, or `value` itself if that is its real element type."""
        return value if value.real_dtype == dtype else self.add_op(Cast(np.dtype(dtype)), value)

    def requantize(self, value: Value, dtype: DType, quantization: Quantization | None) -> Value:
        """Return the real values of `value`, stored as `dtype` with `quantization`."""
        like = Value("", dtype, value.shape, quantization)
        return (
            value
            if value.has_same_encoding(like)
            else self.add_node(Convert(), value, like=like).output
        )

    def reshape(self, value: Value, shape: Sequence[Dim]) -> Value:
        """Return `value` reshaped to `shape`, in which one dimension may be -1 to be inferred."""
        check_rank(len(shape))
        if -1 in shape:
            explicit_dims = [dim for dim in shape if dim != -1]
            if len(explicit_dims) != len(shape) - 1 or 0 in explicit_dims:
                raise MalformedModelError(f"cannot reshape {value} to {list(shape)}")
            remaining_dims = list(value.shape)
            for dim in [dim for dim in explicit_dims if isinstance(dim, Extent)]:
                if dim in remaining_dims:
                    remaining_dims.remove(dim)
                    explicit_dims.remove(dim)
            shape = [
                product(remaining_dims) // product(explicit_dims) if dim == -1 else dim
                for dim in shape
            ]
        return value if tuple(shape) == value.shape else self.add_op(Reshape(tuple(shape)), value)

    def transpose(self, value: Value, order: Sequence[int]) -> Value:
        """Permute the axes of `value` by `order`, with a reshape if only unit axes move."""
        non_unit_axes = [axis for axis in order if value.shape[axis : axis + 1] != (1,)]
        if sorted(order) == list(range(value.rank)) and non_unit_axes == sorted(non_unit_axes):
            return self.reshape(value, apply_permutation(value.shape, order))
        return self.add_op(Transpose(tuple(order)), value)

    def expand_to_rank(self, value: Value, rank: int) -> Value:
        """Prepend axes of size 1 to `value` until it has `rank` axes."""
        return self.reshape(value, (1,) * (rank - value.rank) + value.shape)

    def build_graph(self, inputs: Sequence[Value], outputs: Sequence[tuple[str, Value]]) -> Graph:
        """Return the graph from `inputs` to `outputs`, which are pairs of a name and a value.

        Each output is produced by its own copy node, so it may be an input, a constant or a
        duplicate of another output.
        """
        output_values = []
        for name, value in outputs:
            node = make_node(
                self.make_unique_name(name), Convert(), [self._materialize_value(value)]
            )
            node.outputs = [dataclasses.replace(value, name=name, data=None, persistent=False)]
            self.nodes.append(node)
            output_values.append(node.output)
        return Graph(list(inputs), output_values, self.nodes)

    def _materialize_value(self, value: Value) -> Value:
        """Return `value`, or if it is symbolic, emit nodes that compute it at run time."""
        if not is_symbolic(value):
            return value
        assert value.data is not None
        elements = list(value.data.flat)
        if value.dtype.kind == "f":
            numerators = self._emit_dim_vector(value, [element.numerator for element in elements])
            denominators = self.add_constant(
                [element.denominator for element in elements], value.dtype
            )
            return self.reshape(self.add_op(Divide(), numerators, denominators), value.shape)
        return self.reshape(self._emit_dim_vector(value, elements), value.shape)

    def _emit_dim_vector(self, like: Value, dims: Sequence[Dim]) -> Value:
        """Emit a vector of `dims` with the name and the element type of `like`."""
        node = make_node(self.make_unique_name(like.name), DimVector(tuple(dims)), [])
        self.nodes.append(node)
        return self.cast(node.output, like.dtype)


def resolve_unit_dims(shapes: Sequence[Shape]) -> list[Shape]:
    """Replace by 1 each dynamic dimension that is at most 1 and broadcasts against a larger one.

    Only a static 1 broadcasts, and the length of `x[-1:]` is `min(len(x), 1)`.
    """

    def resolve_dim(dim: Dim, axis: int) -> Dim:
        if not isinstance(dim, Extent) or get_bounds(dim)[1] != 1:
            return dim
        other_dims = [shape[axis] for shape in shapes if len(shape) >= -axis]
        return 1 if any(get_bounds(other)[1] > 1 for other in other_dims) else dim

    return [tuple(map(resolve_dim, shape, range(-len(shape), 0), strict=True)) for shape in shapes]


def get_constant_dims(value: Value, description: str) -> Shape:
    """Return the elements of `value`, which may depend only on constants and dimensions."""
    elements = get_constant_data(value, description)
    charge_budget(elements.size)
    return tuple(elements.ravel().tolist())


def get_constant_data(value: Value, description: str) -> Array:
    """Return the real contents of the constant `value`, which `description` names in errors."""
    if not value.is_constant:
        raise UnsupportedError(
            f"{description} must not depend on the contents of the model's inputs"
        )
    if is_symbolic(value) and value.dtype.kind == "f":
        raise UnsupportedError(
            f"{description} must not depend on dynamic dimensions: set them with --input-shape"
        )
    return value.get_real_data()


def check_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise UnsupportedError(f"tensor rank must be at most {MAX_RANK}, got {rank}")


def check_length(name: str, values: Sized, expected_length: int) -> None:
    """Raise `MalformedModelError` unless `values`, called `name`, has `expected_length` items."""
    if len(values) != expected_length:
        raise MalformedModelError(f"{name} must have {expected_length} values, not {len(values)}")


def normalize_axis(axis: Dim, rank: int) -> int:
    """Return `axis`, which may be negative, as an index in `[0, rank)`."""
    if isinstance(axis, Extent):
        raise UnsupportedError(f"axis must be a constant, got the dynamic dimension {axis}")
    if not -rank <= axis < rank:
        raise MalformedModelError(f"axis must be in [{-rank}, {rank}) for rank {rank}, got {axis}")
    return axis % rank


def _infer_output_encoding(node: Node) -> Value | None:
    """Return a value whose quantization represents the output of `node` exactly, or None.

    One exists if the operator only selects elements and all its inputs are quantized alike.
    """
    op = node.op
    preserves_values = isinstance(op, DataMovement | MaxPool) or (
        isinstance(op, Pad) and op.value == 0
    )
    if not preserves_values or not (quantization := node.inputs[0].quantization):
        return None
    source = node.inputs[0]
    if not all(value.has_same_encoding(source) for value in node.inputs):
        return None
    if quantization.axis is None:
        return source
    axis = _map_quantized_axis(node, quantization.axis)
    if axis is None:
        return None
    return dataclasses.replace(source, quantization=dataclasses.replace(quantization, axis=axis))


def _map_quantized_axis(node: Node, axis: int) -> int | None:
    """Return the output axis of `node` that corresponds to its input's `axis`, or None."""
    input_shape, output_shape = node.inputs[0].shape, node.output.shape
    if isinstance(node.op, Transpose):
        return node.op.order.index(axis)
    if isinstance(node.op, Reshape):
        for index, dim in enumerate(output_shape):
            if dim == input_shape[axis] and product(output_shape[:index]) == product(
                input_shape[:axis]
            ):
                return index
    return None
