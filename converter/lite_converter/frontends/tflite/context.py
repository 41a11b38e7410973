"""The view that a lowering has of one TFLite operator, and the registry of lowerings."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import tflite

from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.extent import UNBOUNDED, Dim, Extent, Shape, get_bounds
from lite.ir.operator import Operator
from lite.ir.value import Value
from lite.ops.elementwise import Clip, Maximum, Minimum, Tanh
from lite_converter.building.builder import Builder, get_constant_dims, normalize_axis
from lite_converter.frontends.common.data_shapes import read_signed_dims
from lite_converter.frontends.common.operands import Operands
from lite_converter.frontends.tflite.declarations import Declaration
from lite_converter.frontends.tflite.options import Options
from lite_converter.frontends.tflite.reader import Operation, Subgraph, get_enum_names
from lite_converter.frontends.tflite.state import State

ACTIVATIONS: dict[str, Operator] = {
    "RELU": Clip(0.0, math.inf),
    "RELU6": Clip(0.0, 6.0),
    "RELU_0_TO_1": Clip(0.0, 1.0),
    "RELU_N1_TO_1": Clip(-1.0, 1.0),
    "TANH": Tanh(),
}
_ACTIVATION_NAMES = get_enum_names(tflite.ActivationFunctionType)


class SubgraphScope(Protocol):
    """The scope in which an operator is lowered: one instantiation of a subgraph."""

    state: State

    def inline_subgraph(
        self, builder: Builder, subgraph_index: int, inputs: Sequence[Value], output_count: int
    ) -> list[Value]:
        """Lower subgraph `subgraph_index` on `inputs` with `builder`, and return its outputs."""

    def find_invariant_indices(self, subgraph_index: int) -> set[int]:
        """Return the indices at which an input of the subgraph is also its output."""

    def get_subgraph(self, subgraph_index: int) -> Subgraph:
        """Return the decoded subgraph `subgraph_index` of the model."""

    def write_variable(self, tensor_index: int, value: Value) -> None:
        """Assign `value` to the variable tensor `tensor_index`."""


@dataclass
class TfliteNode(Operands):
    """One operator with its operands and options.

    `tensors` contains the lowered inputs. The shapes in the declarations may be stale, because
    LiteRT infers them again when it loads the file.
    """

    operation: Operation
    tensors: list[Value | None]
    declared_inputs: list[Declaration | None]
    declared_outputs: list[Declaration]
    options: Options
    scope: SubgraphScope

    @property
    def kind(self) -> str:
        """The name of the builtin or custom operator."""
        return self.operation.kind

    @functools.cached_property
    def results(self) -> list[Value]:
        """The outputs, with the types and quantization that the file declares."""
        return [declared.value for declared in self.declared_outputs]

    def get_declaration(self, index: int) -> Declaration:
        """Return the declaration of input `index`, which must be present."""
        if index >= len(self.declared_inputs) or not (declared := self.declared_inputs[index]):
            raise MalformedModelError(f"input {index} is missing")
        return declared

    def get_optional(self, index: int) -> Value | None:
        """Return input `index`, or None if it is absent."""
        return self.tensors[index] if index < len(self.tensors) else None

    def check_size(self, index: int, count: int) -> None:
        """Raise `MalformedModelError` unless input `index` has `count` elements."""
        if (value := self[index]).size != count:
            raise MalformedModelError(
                f"input {index} ({value}) must have {count} elements, got {value.size}"
            )

    def check_output_count(self, count: int) -> None:
        """Raise `MalformedModelError` unless the file declares `count` outputs."""
        if len(self.results) != count:
            raise MalformedModelError(f"the output count must be {count}, got {len(self.results)}")

    def _get_integer_input(self, index: int, count: int | None) -> Value:
        """Return input `index`, which must have `count` plain integers, or any number if None."""
        if (value := self[index]).real_dtype.kind not in "iu":
            raise MalformedModelError(f"input {index} ({value}) must be a plain integer tensor")
        if count is not None:
            self.check_size(index, count)
        return value

    def get_dims(self, index: int, count: int | None = None) -> Any:
        """Return the `count` integers of constant input `index`, which may be symbolic."""
        return get_constant_dims(self._get_integer_input(index, count), f"input {index}")

    def read_sizes(
        self, builder: Builder, index: int, count: int | None = None, limit: Dim = UNBOUNDED
    ) -> Shape:
        """Return the `count` integers of input `index`. Those from data must be 0 to `limit`."""
        value, high = self._get_integer_input(index, count), max(get_bounds(limit)[1], 0)
        return builder.read_dims(value, f"input {index} of {self.operation}", high=high)

    def read_offsets(self, builder: Builder, index: int, count: int | None = None) -> Shape:
        """Return the `count` integers of input `index`, which may be negative and from data."""
        value = self._get_integer_input(index, count)
        return read_signed_dims(builder, value, f"input {index} of {self.operation}")

    def get_integers(self, index: int, count: int | None = None) -> tuple[int, ...]:
        """Return the `count` integers of constant input `index`, which must be static."""
        integers = self.get_dims(index, count)
        if any(isinstance(item, Extent) for item in integers):
            raise UnsupportedError(f"input {index} must be static, got {list(integers)}")
        return integers

    def get_scalar_dim(self, index: int) -> Any:
        """Return the only integer of constant input `index`, which may be symbolic."""
        return self.get_dims(index, 1)[0]

    def get_number(self, index: int) -> Any:
        """Return the only element of constant input `index`, which may have any type."""
        self.check_size(index, 1)
        return get_constant_dims(self[index], f"input {index}")[0]

    def get_axis(self, index: int, rank: int) -> int:
        """Return the axis in constant input `index`, normalized to [0, `rank`)."""
        return normalize_axis(self.get_integers(index, 1)[0], rank)

    def get_option(self, name: str, default: Any = 0) -> Any:
        """Return the builtin option `name`, or `default` if there is no options table."""
        return self.options.get_value(name, default)

    def get_reducer_name(self, option: str) -> str:
        """Return the name, such as `ADD`, of the binary function in the subgraph of `option`.

        A subgraph that returns its second argument is `REPLACE`.
        """
        body = self.scope.get_subgraph(self.get_option(option))
        if len(body.inputs) == 2 and body.outputs == body.inputs[1:]:
            return "REPLACE"
        match body.operations:
            case [only] if sorted(only.inputs) == sorted(body.inputs) and len(body.inputs) == 2:
                if only.kind.startswith("STABLEHLO_") and list(only.outputs) == body.outputs:
                    return only.kind.removeprefix("STABLEHLO_")
        raise UnsupportedError(
            f"the subgraph of {option} must apply one StableHLO operator to its two inputs"
        )

    def get_custom_options(self) -> bytes:
        """Return the encoded options of a custom operator."""
        return self.options.custom.tobytes()

    def get_activation_name(self) -> str:
        """Return the schema's name for the fused activation, such as `RELU6`."""
        return _ACTIVATION_NAMES[self.get_option("FusedActivationFunction")]

    def apply_activation(self, builder: Builder, value: Value) -> Value:
        """Return `value` after the fused activation."""
        name = self.get_activation_name()
        if name != "NONE" and name not in ACTIVATIONS:
            raise UnsupportedError(
                f"FusedActivationFunction must be NONE or one of {list(ACTIVATIONS)}, got {name}"
            )
        if name == "NONE":
            return value
        activation = ACTIVATIONS[name]
        if not (isinstance(activation, Clip) and value.real_dtype.kind == "i"):
            return builder.add_op(activation, value)
        for op, bound in ((Maximum(), activation.low), (Minimum(), activation.high)):
            if math.isfinite(bound):  # `Clip` does not accept plain integers.
                value = builder.add_op(op, value, builder.add_constant(bound, value.dtype))
        return value

    def cast_to_output_dtype(self, builder: Builder, value: Value, output_index: int = 0) -> Value:
        """Cast `value` to the type that the file declares for output `output_index`."""
        return builder.cast(value, self.results[output_index].real_dtype)


type Lowering = Callable[[Builder, TfliteNode], Value | Sequence[Value]]
LOWERINGS: dict[str, Lowering] = {}
COMPLEX_LOWERINGS: dict[str, Lowering] = {}
"""Lowerings for complex operands, whose last axis contains the real and the imaginary part."""


def register_lowering(
    *kinds: str, table: dict[str, Lowering] = LOWERINGS
) -> Callable[[Lowering], Lowering]:
    """Return a decorator that registers a lowering in `table` for the operators in `kinds`."""

    def add_to_table(lowering: Lowering) -> Lowering:
        table.update(dict.fromkeys(kinds, lowering))
        return lowering

    return add_to_table
