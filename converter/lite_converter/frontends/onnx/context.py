"""`OnnxNode`, the interface of a node to its lowering, and the registry of lowerings."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import onnx
from onnx import helper

from lite.errors import MalformedModelError
from lite.ir.extent import Dim
from lite.ir.value import Value
from lite_converter.building.builder import (
    Builder,
    get_constant_data,
    get_constant_dims,
    normalize_axis,
)
from lite_converter.frontends.common.data_shapes import read_signed_dims
from lite_converter.frontends.common.error_context import translate_decode_errors
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.common.operands import REQUIRED, Attributes, Operands
from lite_converter.frontends.onnx.tensors import (
    Container,
    Item,
    Tensor,
    materialize_tensor,
    read_tensor_data,
)

type LoweringResult = Item | Sequence[Item | None]
type Lowering = Callable[[Builder, OnnxNode], LoweringResult]
LOWERINGS: dict[str, Lowering] = {}


class UseFunctionBody(Exception):
    """Raised by a lowering that leaves this node to ONNX's definition of the operator."""


def register_lowering(*op_types: str) -> Callable[[Lowering], Lowering]:
    """Return a decorator that registers a function as the lowering of `op_types`."""

    def register_lowering(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(op_types, lowering))
        return lowering

    return register_lowering


def _decode_string(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value


class NodeScope(Protocol):
    """The part of `scope.Scope` that a node and its lowering use."""

    @property
    def builder(self) -> Builder: ...

    @property
    def opset(self) -> int: ...

    @property
    def types(self) -> Mapping[str, onnx.TypeProto]: ...

    @property
    def squeezed_dims(self) -> set[Dim]: ...

    def get_tensor(self, name: str) -> Item: ...

    def resolve_attributes(self, node: onnx.NodeProto) -> dict[str, onnx.AttributeProto]: ...

    def lower_subgraph(
        self, graph: onnx.GraphProto, builder: Builder, inputs: Sequence[Item] = ()
    ) -> list[Item]: ...


class OnnxNode(Operands, Attributes):
    """The inputs and attributes of one ONNX node.

    Reading an attribute removes it from `unread_attributes`. Any that remain after the lowering are
    an error, so none is ignored by accident. `output_mask` is true for each named output.
    """

    def __init__(self, proto: onnx.NodeProto, scope: NodeScope) -> None:
        self.op_type, self.opset, self.scope = proto.op_type, scope.opset, scope
        self.output_mask = [bool(name) for name in proto.output]
        self._first_output = proto.output[0] if proto.output else ""
        self.unread_attributes: dict[str, onnx.AttributeProto] = scope.resolve_attributes(proto)
        items = [scope.get_tensor(name) if name else None for name in proto.input]
        self.tensors: list[Tensor | None] = [None if isinstance(x, Container) else x for x in items]
        self.containers = {index: x for index, x in enumerate(items) if isinstance(x, Container)}
        """The inputs that are sequences or empty optionals, which are None in `tensors`."""

    @property
    def declared_shape(self) -> tuple[int, ...] | None:
        """The shape of the first output if the model declares it as static, or None."""
        declared = self.scope.types.get(self._first_output, onnx.TypeProto()).tensor_type
        dims = declared.shape.dim
        is_static = declared.HasField("shape") and all(dim.HasField("dim_value") for dim in dims)
        return tuple(dim.dim_value for dim in dims) if is_static else None

    def get_item(self, index: int) -> Item | None:
        """Return input `index` in its deferred form, or None if it is absent."""
        return self.containers.get(
            index, self.tensors[index] if index < len(self.tensors) else None
        )

    def get_optional(self, index: int) -> Value | None:
        item = self.get_item(index)
        return None if item is None else materialize_tensor(self.scope.builder, item)

    def get_expression(self, index: int) -> Expression:
        """Return input `index` as an `Expression`."""
        return Expression(self.scope.builder, self[index])

    def get_axis(self, default: Any = REQUIRED) -> int:
        """Return the attribute `axis`, normalized for the rank of input 0."""
        return normalize_axis(self.get_attribute("axis", default), self[0].rank)

    def get_attribute(self, name: str, default: Any = REQUIRED) -> Any:
        """Consume and return the attribute `name`, or return `default` if it is absent."""
        if name not in self.unread_attributes:
            if default is REQUIRED:
                raise MalformedModelError(f"the attribute {name} is missing")
            return default
        if (attribute := self.unread_attributes.pop(name)).ref_attr_name or not attribute.type:
            raise MalformedModelError(f"the attribute {name} has no value")
        value = helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            return read_tensor_data(value)
        with translate_decode_errors(f"the attribute {name}"):
            return (
                tuple(map(_decode_string, value))
                if isinstance(value, list)
                else _decode_string(value)
            )

    def get_dims(self, index: int, name: str, default: Any = REQUIRED) -> Any:
        """Return the integers in input `index`, or in the attribute `name` of older opsets."""
        value = self.get_optional(index)
        return (
            self.get_attribute(name, default) if value is None else get_constant_dims(value, name)
        )

    def read_dims(self, index: int, name: str, default: Any = REQUIRED) -> Any:
        """Like `get_dims`, for nonnegative sizes that may come from data."""
        value, b = self.get_optional(index), self.scope.builder
        return self.get_attribute(name, default) if value is None else b.read_dims(value, name)

    def read_signed_dims(self, index: int, name: str, default: Any = REQUIRED) -> Any:
        """Like `get_dims`, for signed integers that may come from data."""
        value, b = self.get_optional(index), self.scope.builder
        if value is None:
            return self.get_attribute(name, default)
        return read_signed_dims(b, value, name)

    def get_float(self, index: int, name: str, default: float) -> float:
        """Return the scalar in input `index`, or in the attribute `name` of older opsets."""
        value = self.get_optional(index)
        return float(
            self.get_attribute(name, default)
            if value is None
            else get_constant_data(value, name).item()
        )
