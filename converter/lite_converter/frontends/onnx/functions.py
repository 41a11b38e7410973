"""Resolving function bodies: a model's local functions, and ONNX's definitions of operators."""

from collections.abc import Iterable
from typing import Any

import onnx
from onnx import defs, helper

from lite.errors import MalformedModelError, UnsupportedError
from lite_converter.frontends.onnx.context import OnnxNode

STANDARD_DOMAINS = ("", "ai.onnx")


def get_standard_opset(imports: Iterable[onnx.OperatorSetIdProto]) -> int:
    """Return the version of the default domain in `imports`, or 0 if it is absent."""
    versions = _read_versions(imports)
    return max(versions.get(domain, 0) for domain in STANDARD_DOMAINS)


def _read_versions(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    """Return the highest version of each domain in `imports`."""
    versions: dict[str, int] = {}
    for opset_id in imports:
        if not 0 <= opset_id.version < 2**31:
            raise MalformedModelError(
                f"the opset of domain {opset_id.domain!r} must be in [0, 2**31), "
                f"got {opset_id.version}"
            )
        versions[opset_id.domain] = max(opset_id.version, versions.get(opset_id.domain, 0))
    return versions


def is_function(schema: Any) -> bool:
    """Return whether the operator of `schema` is defined by a function body."""
    return schema.has_function or schema.has_context_dependent_function


class FunctionTable:
    """The functions that the nodes of a model can call."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._local = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._versions = _read_versions(model.opset_import)

    def is_local(self, node: onnx.NodeProto) -> bool:
        return (node.domain, node.op_type, node.overload) in self._local

    def has_definition(self, node: onnx.NodeProto, opset: int) -> bool:
        """Return whether `node` calls a local function, or one that ONNX defines at `opset`."""
        return self.is_local(node) or self._find_function_schema(node, opset) is not None

    def resolve_call(
        self, proto: onnx.NodeProto, node: OnnxNode
    ) -> tuple[onnx.FunctionProto, dict[str, onnx.AttributeProto]]:
        """Return the function that `proto` calls, and the attributes of `node` with defaults."""
        if self.is_local(proto):
            function = self._local[proto.domain, proto.op_type, proto.overload]
            defaults = {attribute.name: attribute for attribute in function.attribute_proto}
            names = {*function.attribute, *defaults}
        else:
            schema = self._find_function_schema(proto, node.opset)
            function, names = _get_function_body(schema, proto, node), set(schema.attributes)
            defaults = {
                name: attribute.default_value for name, attribute in schema.attributes.items()
            }
        if unknown := sorted(set(node.unread_attributes) - names):
            raise UnsupportedError(f"the attributes {unknown} are not supported")
        return function, {
            name: attribute for name, attribute in defaults.items() if attribute.type
        } | node.unread_attributes

    def _find_function_schema(self, node: onnx.NodeProto, opset: int) -> Any:
        domain = "" if node.domain in STANDARD_DOMAINS else node.domain
        try:
            schema = defs.get_schema(
                node.op_type, self._versions.get(domain, 1) if domain else opset, domain
            )
        except defs.SchemaError:
            return None
        return schema if is_function(schema) else None


def _get_function_body(schema: Any, proto: onnx.NodeProto, node: OnnxNode) -> onnx.FunctionProto:
    """Return the newest body of `schema` that the opset of `node` allows, or else the oldest."""
    versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    version = max((v for v in versions if v <= node.opset), default=min(versions))
    if schema.function_opset_versions:
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
    call = onnx.NodeProto(op_type=proto.op_type, input=proto.input, output=proto.output)
    for name, attribute in node.unread_attributes.items():
        call.attribute.append(attribute)
        call.attribute[-1].name = name
    types = [_make_input_type(node, index).SerializeToString() for index in range(len(proto.input))]
    try:
        body = schema.get_context_dependent_function_with_opset_version(
            version, call.SerializeToString(), types
        )
    except (RuntimeError, onnx.shape_inference.InferenceError, defs.SchemaError) as error:
        raise MalformedModelError(str(error)) from error
    if not body:
        raise UnsupportedError(
            f"ONNX defines no function body of {proto.op_type} for these inputs and attributes"
        )
    return onnx.FunctionProto.FromString(body)


def _make_input_type(node: OnnxNode, index: int) -> onnx.TypeProto:
    if (value := node.get_optional(index)) is None:
        return onnx.TypeProto()
    shape = [dim if isinstance(dim, int) else str(dim) for dim in value.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.real_dtype), shape)
