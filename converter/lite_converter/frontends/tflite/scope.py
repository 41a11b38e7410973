"""Lowering of the operations of one subgraph, and of the subgraphs that it calls."""

from collections.abc import Sequence

from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.value import Value
from lite.limits import MAX_NESTING
from lite_converter.building.builder import Builder
from lite_converter.building.resource_budget import charge_budget
from lite_converter.frontends.common.complex_dims import bind_complex_dims
from lite_converter.frontends.common.error_context import add_node_context
from lite_converter.frontends.tflite.context import COMPLEX_LOWERINGS, LOWERINGS, TfliteNode
from lite_converter.frontends.tflite.declarations import Declaration, make_declaration
from lite_converter.frontends.tflite.kernel_quantization import apply_lowering
from lite_converter.frontends.tflite.options import Options
from lite_converter.frontends.tflite.reader import Model, Operation, Subgraph
from lite_converter.frontends.tflite.reinterpretation import check_scale_count, copy_stored_values
from lite_converter.frontends.tflite.state import State
from lite_converter.frontends.tflite.validation import check_operand_counts


class ConversionContext:
    """The state that all scopes of one conversion of `model` share."""

    def __init__(self, model: Model) -> None:
        self.model, self.builder = model, Builder()
        self.state = State(self.builder)
        self.declarations: dict[tuple[int, int], Declaration] = {}


class Scope:
    """One instantiation of a subgraph, at call depth `depth`, lowered with `builder`.

    `values` maps the index of each tensor that has been computed to its value.
    """

    def __init__(
        self, conversion: ConversionContext, builder: Builder, subgraph_index: int, depth: int = 0
    ) -> None:
        self._conversion, self._subgraph_index, self._depth = conversion, subgraph_index, depth
        self._subgraph, self.state = conversion.model.subgraphs[subgraph_index], conversion.state
        self._builder = builder
        self.values: dict[int, Value] = {}

    def get_declaration(self, tensor_index: int) -> Declaration:
        """Return the cached declaration of tensor `tensor_index`."""
        key, declarations = (self._subgraph_index, tensor_index), self._conversion.declarations
        if key not in declarations:
            name = self._subgraph.names[tensor_index]
            with add_node_context(f"the tensor {name!r}"):
                declarations[key] = make_declaration(
                    self._conversion.model, self._subgraph.tensors[tensor_index], name
                )
        return declarations[key]

    def get_value(self, tensor_index: int) -> Value:
        """Return the current value of the computed, variable or constant tensor `tensor_index`."""
        if tensor_index in self.values:
            return self.values[tensor_index]
        declared = self.get_declaration(tensor_index).value
        if self._subgraph.tensors[tensor_index].is_variable:
            return self.state.read_variable(
                (self._subgraph_index, tensor_index), self._get_variable_type(tensor_index)
            )
        if not declared.is_constant:
            raise MalformedModelError(f"the tensor {declared.name!r} is used before it is defined")
        return declared

    def write_variable(self, tensor_index: int, value: Value) -> None:
        """Assign `value` to the variable tensor `tensor_index`."""
        if not self._subgraph.tensors[tensor_index].is_variable:
            raise UnsupportedError(
                f"the state tensor {self._subgraph.names[tensor_index]!r} must be a variable"
            )
        declared = self._get_variable_type(tensor_index)
        self.state.write_variable(
            (self._subgraph_index, tensor_index), self._convert_value(value, declared)
        )

    def _get_variable_type(self, tensor_index: int) -> Value:
        """Return a value with the type in which the variable `tensor_index` is stored.

        The int16 cell state of an integer LSTM is stored in float32, in which it is computed.
        """
        declared = self.get_declaration(tensor_index).value
        if declared.dtype.itemsize == 1:
            return declared
        return Value(declared.name, declared.real_dtype, declared.shape)

    def convert_to_declared_type(self, tensor_index: int, value: Value) -> Value:
        """Return `value` with the type and quantization declared for tensor `tensor_index`."""
        return self._convert_value(value, self.get_declaration(tensor_index).value)

    def _convert_value(self, value: Value, declared: Value) -> Value:
        check_scale_count(value, declared.quantization)
        if value.real_dtype != declared.real_dtype:
            raise UnsupportedError(
                f"{declared.name!r} is declared as {declared.dtype}, "
                f"but is computed as {value.real_dtype}"
            )
        return self._builder.requantize(value, declared.dtype, declared.quantization)

    def inline_subgraph(
        self, builder: Builder, subgraph_index: int, inputs: Sequence[Value], output_count: int
    ) -> list[Value]:
        """Lower subgraph `subgraph_index` on `inputs` with `builder`, and return its outputs."""
        if self._depth == MAX_NESTING:
            raise UnsupportedError(
                f"subgraph {subgraph_index} is recursive "
                f"or exceeds the nesting limit of {MAX_NESTING}"
            )
        subgraph = self.get_subgraph(subgraph_index)
        caller_name, write_count = builder.scope, self.state.write_count
        if (len(subgraph.inputs), len(subgraph.outputs)) != (len(inputs), output_count):
            raise MalformedModelError(
                f"subgraph {subgraph_index} must have {len(inputs)} inputs "
                f"and {output_count} outputs, "
                f"but has {len(subgraph.inputs)} and {len(subgraph.outputs)}"
            )
        charge_budget(1 + len(inputs) + len(subgraph.outputs))
        callee = Scope(self._conversion, builder, subgraph_index, self._depth + 1)
        callee.values = {
            tensor_index: callee.convert_to_declared_type(
                tensor_index,
                copy_stored_values(builder, value, callee.get_declaration(tensor_index).value),
            )
            for tensor_index, value in zip(subgraph.inputs, inputs, strict=True)
        }
        callee.lower_operations(subgraph.operations)
        if builder is not self._builder and self.state.write_count != write_count:
            raise UnsupportedError(
                f"subgraph {subgraph_index} writes a variable under data-dependent control flow"
            )
        builder.scope = caller_name
        return [callee.get_value(tensor_index) for tensor_index in subgraph.outputs]

    def get_subgraph(self, subgraph_index: int) -> Subgraph:
        """Return the decoded subgraph `subgraph_index` of the model."""
        return self._conversion.model.get_subgraph(subgraph_index)

    def find_invariant_indices(self, subgraph_index: int) -> set[int]:
        """Return the indices at which an input of the subgraph is also its output."""
        subgraph = self.get_subgraph(subgraph_index)
        return {
            i
            for i, tensor_index in enumerate(subgraph.inputs)
            if subgraph.outputs[i : i + 1] == [tensor_index]
        }

    def lower_operations(self, operations: Sequence[Operation]) -> None:
        """Lower `operations` in order, naming the operation in any error."""
        for operation in operations:
            self._builder.scope = operation.name
            with add_node_context(str(operation)):
                charge_budget(1 + len(operation.inputs) + len(operation.outputs))
                tensors = [
                    self.get_value(index) if index >= 0 else None for index in operation.inputs
                ]
                self._lower_operation(operation, tensors)

    def _lower_operation(self, operation: Operation, tensors: list[Value | None]) -> None:
        """Lower `operation` on the inputs `tensors`, and record the values of its outputs."""
        check_operand_counts(operation.kind, len(operation.inputs), len(operation.outputs))
        inputs = [
            self.get_declaration(tensor_index) if tensor_index >= 0 else None
            for tensor_index in operation.inputs
        ]
        outputs = [self.get_declaration(tensor_index) for tensor_index in operation.outputs]
        is_complex = any(x and x.value.dtype.kind == "c" for x in (*inputs, *outputs))
        lowering = (COMPLEX_LOWERINGS if is_complex else LOWERINGS).get(operation.kind)
        if lowering is None:
            dtypes = [str(x.value.dtype) for x in (*inputs, *outputs) if x]
            raise UnsupportedError(f"the operand types {dtypes} are not supported")
        node = TfliteNode(operation, tensors, inputs, outputs, Options(operation.table), self)
        values = apply_lowering(self._builder, node, lowering)
        node.options.check_all_read()
        for tensor_index, declared, value in zip(
            operation.outputs, node.results, values, strict=True
        ):
            # Dequantized weights keep their compact type, since consumers dequantize implicitly.
            is_weight = operation.kind == "DEQUANTIZE" and value.is_constant
            is_final = is_weight or declared.dtype.kind == "c"
            result = value if is_final else self.convert_to_declared_type(tensor_index, value)
            self.values.setdefault(tensor_index, bind_complex_dims(self._builder, result))
