"""Lowering the nodes of an ONNX graph, subgraph or function body."""

import dataclasses
from collections import ChainMap
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import onnx

from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.extent import ComplexityError, Dim
from lite.ir.value import Value
from lite.limits import MAX_NESTING
from lite_converter.building.builder import Builder
from lite_converter.building.resource_budget import charge_budget
from lite_converter.frontends.common.complex_dims import bind_all_dims, bind_complex_dims
from lite_converter.frontends.common.error_context import (
    add_node_context,
    reject_unsupported_operators,
)
from lite_converter.frontends.common.io_overrides import IoOverrides
from lite_converter.frontends.onnx.context import OnnxNode, UseFunctionBody
from lite_converter.frontends.onnx.custom_operators import find_lowering, is_custom_operator
from lite_converter.frontends.onnx.dynamic_squeeze import unwrap_operands
from lite_converter.frontends.onnx.functions import (
    STANDARD_DOMAINS,
    FunctionTable,
    get_standard_opset,
)
from lite_converter.frontends.onnx.order import (
    get_node_name,
    get_output_names,
    iterate_input_names,
    sort_nodes,
)
from lite_converter.frontends.onnx.tensors import (
    Item,
    Squeezed,
    materialize_tensor,
    read_constant,
)
from lite_converter.frontends.onnx.validation import validate_node
from lite_converter.frontends.onnx.value_numbering import get_computation_key


@dataclass(frozen=True)
class Scope:
    """A symbol table of ONNX tensors, with the builder and opset that nodes are lowered with."""

    builder: Builder
    opset: int
    functions: FunctionTable
    tensors: ChainMap[str, Item] = field(default_factory=ChainMap)
    arguments: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    """The attributes of the function call that these nodes belong to."""
    types: Mapping[str, onnx.TypeProto] = field(default_factory=dict)
    """The declared types of the tensors, by name."""
    squeezed_dims: set[Dim] = field(default_factory=set)
    """The dynamic dimensions that a `Squeeze` drops if they are 1."""
    results: ChainMap[Hashable, list[Item | None]] = field(default_factory=ChainMap)
    """The results of the nodes that have been lowered, by `get_computation_key`."""
    prefix: str = ""
    depth: int = 0

    def get_tensor(self, name: str) -> Item:
        """Return the tensor `name` of this scope or an enclosing one."""
        if name not in self.tensors:
            raise MalformedModelError(f"the tensor {name!r} is used but not defined")
        return self.tensors[name]

    def resolve_attributes(self, node: onnx.NodeProto) -> dict[str, onnx.AttributeProto]:
        """Return the attributes of `node`, with references replaced from `arguments`."""
        return {
            a.name: self.arguments[a.ref_attr_name] if a.ref_attr_name else a
            for a in node.attribute
            if not a.ref_attr_name or a.ref_attr_name in self.arguments
        }

    def add_initializers(self, graph: onnx.GraphProto) -> None:
        """Define the initializers of `graph` as constants."""
        if graph.sparse_initializer:
            names = [tensor.values.name for tensor in graph.sparse_initializer]
            raise UnsupportedError(f"the sparse initializers {names} are not supported")
        for tensor in graph.initializer:
            with add_node_context(f"the initializer {tensor.name!r}"):
                charge_budget(1)
                self.tensors[tensor.name] = read_constant(tensor)

    def check_operators(self, nodes: Iterable[onnx.NodeProto]) -> None:
        """Raise one error for all `nodes` that have neither a lowering nor a function body."""
        reject_unsupported_operators(
            (_get_qualified_type(node), get_node_name(node))
            for node in nodes
            if not find_lowering(_get_qualified_type(node))
            and not self.functions.has_definition(node, self.opset)
        )

    def lower_nodes(self, nodes: Iterable[onnx.NodeProto]) -> None:
        """Lower `nodes` in order. A name that this scope already defines keeps its tensor."""
        for proto in nodes:
            self.builder.scope = self.prefix + get_node_name(proto)
            with add_node_context(f"node {get_node_name(proto)!r} ({proto.op_type})"):
                charge_budget(len(proto.input))
                results = self._lower_once(proto)
                for name, result in zip(proto.output, results, strict=False):
                    if name and result is not None:
                        self.tensors.maps[0].setdefault(name, result)

    def _lower_once(self, proto: onnx.NodeProto) -> list[Item | None]:
        """Return the results of `proto`, which are an earlier node's if that computes the same."""
        node = OnnxNode(proto, self)
        is_standard = proto.domain in STANDARD_DOMAINS and not (
            self.functions.is_local(proto) or is_custom_operator(proto.op_type)
        )
        if not is_standard or (key := get_computation_key(node)) is None:
            return self._lower_within_limits(proto, node)
        if key not in self.results:
            self.results[key] = self._lower_within_limits(proto, node)
        return self.results[key]

    def _lower_within_limits(self, proto: onnx.NodeProto, node: OnnxNode) -> list[Item | None]:
        """Lower `proto`, with symbols in place of dimensions that would become too complex."""
        b, node_name = self.builder, self.builder.scope
        try:
            results = self._lower_node(proto, node)
        except ComplexityError:
            b.scope, node = node_name, OnnxNode(proto, self)
            node.tensors = [
                bind_all_dims(b, x) if isinstance(x, Value) else x for x in node.tensors
            ]
            results = self._lower_node(proto, node)
        return [bind_complex_dims(b, x) if isinstance(x, Value) else x for x in results]

    def lower_subgraph(
        self, graph: onnx.GraphProto, builder: Builder, inputs: Sequence[Item] = ()
    ) -> list[Item]:
        """Lower the attribute `graph` on `inputs` into `builder`, and return its outputs."""
        if len(graph.input) != len(inputs):
            raise MalformedModelError(
                f"the subgraph {graph.name!r} must have {len(inputs)} inputs, "
                f"got {len(graph.input)}"
            )
        parameters = {info.name: tensor for info, tensor in zip(graph.input, inputs, strict=True)}
        inner = dataclasses.replace(
            self,
            builder=builder,
            tensors=self.tensors.new_child(),
            results=self.results.new_child(),
        )
        inner.add_initializers(graph)
        inner.tensors.update(parameters)
        return inner._lower_body(graph.node, [info.name for info in graph.output])

    def _lower_body(self, nodes: Sequence[onnx.NodeProto], outputs: list[str]) -> list[Item]:
        """Lower the `nodes` that `outputs` depend on, and return those tensors."""
        if self.depth >= MAX_NESTING:
            raise UnsupportedError(f"functions and subgraphs nest more than {MAX_NESTING} deep")
        charge_budget(len(nodes))
        inner, outer_name = dataclasses.replace(self, depth=self.depth + 1), self.builder.scope
        live_nodes = (
            IoOverrides()
            .cut_graph(
                [],
                outputs,
                sort_nodes(nodes, self.tensors.maps[0]),
                iterate_input_names,
                get_output_names,
            )
            .nodes
        )
        inner.check_operators(live_nodes)
        inner.lower_nodes(live_nodes)
        self.builder.scope = outer_name
        return [inner.get_tensor(output) for output in outputs]

    def _lower_node(self, proto: onnx.NodeProto, node: OnnxNode) -> Sequence[Item | None]:
        """Validate and lower `node`, which wraps `proto`, and return its results."""
        lowering = find_lowering(_get_qualified_type(proto))
        is_standard = proto.domain in STANDARD_DOMAINS
        if not (self.functions.is_local(proto) or is_custom_operator(_get_qualified_type(proto))):
            validate_node(node, proto.domain)
        if lowering is None or self.functions.is_local(proto):
            return self._inline_call(proto, node)
        is_squeezed = is_standard and unwrap_operands(node)
        try:
            lowered = lowering(self.builder, node)
        except UseFunctionBody:
            return self._inline_call(proto, OnnxNode(proto, self))
        results = [lowered] if isinstance(lowered, Item) else lowered
        if is_squeezed:
            results = [x and Squeezed(materialize_tensor(self.builder, x)) for x in results]
        if node.unread_attributes:
            raise UnsupportedError(
                f"the attributes {sorted(node.unread_attributes)} are not supported"
            )
        if any(proto.output[len(results) :]):
            raise UnsupportedError(
                f"only the first {len(results)} outputs are supported, got {list(proto.output)}"
            )
        return results

    def _inline_call(self, proto: onnx.NodeProto, node: OnnxNode) -> list[Item | None]:
        """Inline the function that `proto` calls. An unused output has the result None."""
        function, arguments = self.functions.resolve_call(proto, node)
        parameters = {name: x for i, name in enumerate(function.input) if (x := node.get_item(i))}
        absent = set(function.input) - set(parameters)
        inner = dataclasses.replace(
            self,
            opset=get_standard_opset(function.opset_import) or self.opset,
            tensors=ChainMap(parameters),
            arguments=arguments,
            types={},
            prefix=f"{self.builder.scope}/",
        )
        output_names = [
            name for name, used in zip(function.output, proto.output, strict=False) if used
        ]
        results = iter(
            inner._lower_body(
                [_clear_absent_inputs(n, absent) for n in function.node], output_names
            )
        )
        return [next(results, None) if used else None for used in proto.output]


def _clear_absent_inputs(node: onnx.NodeProto, absent: set[str]) -> onnx.NodeProto:
    """Return `node` with the input names in `absent` replaced by the empty name."""
    if absent.isdisjoint(node.input):
        return node
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    copy.input[:] = ["" if name in absent else name for name in node.input]
    return copy


def _get_qualified_type(node: onnx.NodeProto) -> str:
    """Return the operator type of `node`, prefixed with any non-standard domain."""
    return node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"
