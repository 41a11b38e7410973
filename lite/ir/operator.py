"""`Operator`, from which the format, the verifier and constant folding derive, and `Node`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self, TypeAlias

from lite.dtypes import Array
from lite.errors import MalformedModelError, add_error_context
from lite.ir.extent import Dim, Extent, SymbolValues, evaluate_dim
from lite.ir.meta import InferMetaContext
from lite.ir.value import Value

Kernel: TypeAlias = Callable[..., Sequence[Array]]
"""A function from stored inputs to stored outputs: quantized tensors are passed as integers."""

MAX_INPUT_COUNT = 65_535
"""The upper bound on the input count of a variadic operator."""
# Each guard describes its node, and a variadic node may have a guard for each input.
_MAX_DESCRIBED_INPUTS = 12


class Operator:
    """An operator with its attributes, which are the annotated fields of the subclass."""

    op_name: ClassVar[str]
    version: ClassVar[int]
    arity: ClassVar[tuple[int, int]]
    """The minimum and maximum input count."""
    is_rounding: ClassVar[bool] = False
    """Whether float results are rounded to integers, which amplifies a last-bit difference."""
    added_attributes: ClassVar[tuple[str, ...]] = ()
    """All that `version` added. A node that leaves them at their defaults has the previous one."""
    mutated_input_index: ClassVar[int | None] = None
    """The input that is updated in place, if any. It is state that no other node may use."""

    def infer_meta(self, ctx: InferMetaContext) -> None:
        """Check the types and shapes of the inputs in `ctx`, and set those of the outputs."""
        raise NotImplementedError

    def compute(self, *inputs: Any, **unused: Any) -> Any:
        """Return the result, or a tuple of results, for NumPy arrays of real values."""
        raise NotImplementedError

    def prepare_kernel(self, node: Node) -> Kernel:
        """Return the NumPy kernel of `node`. By default it dequantizes, computes and quantizes."""

        def run_kernel(*stored: Array) -> list[Array]:
            real = [value.dequantize(x) for value, x in zip(node.inputs, stored, strict=True)]
            results = self.compute(*real)
            results = results if isinstance(results, tuple) else (results,)
            return [value.quantize(x) for value, x in zip(node.outputs, results, strict=True)]

        return run_kernel

    def count_macs(self, node: Node) -> Dim:
        """Return the multiply-accumulate operations in one run of `node`."""
        return 0

    def has_float_sum(self, node: Node) -> bool:
        """Return whether `node` sums floats, so that its result depends on the target's order.

        By default that holds for a float result of multiply-accumulates or of a user's operator.
        """
        is_user_defined = not type(self).__module__.startswith("lite.")
        return (is_user_defined or self.count_macs(node) != 0) and node.has_float_output

    def permute_axes(self, order: tuple[int, ...]) -> Operator | None:
        """Return the equivalent operator for tensors whose axis `i` is axis `order[i]`, or None."""
        return None

    def get_attributes(self) -> dict[str, Any]:
        """Return the attribute values by name."""
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(self)}  # type: ignore[arg-type]

    def replace(self, **attributes: Any) -> Self:
        """Return a copy in which `attributes` have new values."""
        return type(self)(**{**self.get_attributes(), **attributes})

    def bind_dims(self, sizes: SymbolValues) -> Self:
        """Return this operator with the dynamic dimensions in its attributes set to `sizes`."""

        def bind_value(item: Any) -> Any:
            if isinstance(item, tuple):
                return tuple(map(bind_value, item))
            return evaluate_dim(item, sizes) if isinstance(item, Extent) else item

        if not self.list_extents():
            return self
        return self.replace(**{name: bind_value(x) for name, x in self.get_attributes().items()})

    def list_attribute_values(self) -> list[Any]:
        """Return the values of all attributes, with tuples flattened by one level."""
        groups = [x if isinstance(x, tuple) else (x,) for x in self.get_attributes().values()]
        return [item for group in groups for item in group]

    def list_extents(self) -> list[Extent]:
        """Return the dynamic dimensions among the attribute values."""
        return [item for item in self.list_attribute_values() if isinstance(item, Extent)]

    def list_defined_dims(self) -> list[Dim]:
        """Return the symbols whose values this operator sets from data."""
        return []

    def infer_outputs(self, inputs: Sequence[Value]) -> InferMetaContext:
        """Run the shape rule on `inputs`, and return its context with the results and guards."""
        min_count, max_count = self.arity
        if not min_count <= len(inputs) <= max_count:
            expected = min_count if min_count == max_count else f"{min_count} to {max_count}"
            raise MalformedModelError(f"expected {expected} inputs, got {len(inputs)}")
        ctx = InferMetaContext(self, inputs)
        self.infer_meta(ctx)
        return ctx


@dataclasses.dataclass(eq=False)
class Node:
    """One application of an operator. Any subgraphs are attributes of `op`."""

    name: str
    op: Operator
    inputs: list[Value]
    outputs: list[Value]

    def __str__(self) -> str:
        operands = ", ".join(map(str, self.inputs[:_MAX_DESCRIBED_INPUTS]))
        if (omitted_count := len(self.inputs) - _MAX_DESCRIBED_INPUTS) > 0:
            operands += f" and {omitted_count} more"
        return f"node {self.name!r} ({self.op.op_name} of {operands})"

    @property
    def output(self) -> Value:
        """The first output."""
        return self.outputs[0]

    @property
    def has_float_output(self) -> bool:
        """Whether any output is real-valued, quantized or not."""
        return any(value.real_dtype.kind == "f" for value in self.outputs)


def make_node(name: str, op: Operator, inputs: Sequence[Value]) -> Node:
    """Return a node of `op` on `inputs`, with new, unquantized outputs of the inferred types."""
    node = Node(name, op, list(inputs), [])
    for index, meta in enumerate(infer_node(node).results):
        output_name = f"{name}:{index}" if index else name
        node.outputs.append(Value(output_name, meta.dtype, meta.shape, lod_level=meta.lod_level))
    return node


def infer_node(node: Node) -> InferMetaContext:
    """Run the shape rule of `node`, and name the node in any error."""
    with add_error_context(node):
        return node.op.infer_outputs(node.inputs)
