"""Sinking transposes toward the outputs, until they cancel or must be materialized.

A frontend wraps each NCHW layer in a pair of transposes. After this pass, transposes remain only at
the model's inputs and outputs, and before operators that depend on the layout.
"""

import dataclasses
from typing import NamedTuple

from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops.movement import Reshape, Transpose, apply_permutation, invert_permutation
from lite_converter.building.builder import Builder


class _DeferredTranspose(NamedTuple):
    """A value that equals `source.transpose(order)`, for which no node is emitted yet."""

    source: Value
    order: tuple[int, ...]


def sink_transposes(graph: Graph) -> Graph:
    """Return `graph` with each transpose moved to the first consumer that requires it."""
    sinker = _TransposeSinker(graph)
    for node in graph.nodes:
        sinker.visit_node(node)
    return dataclasses.replace(graph, nodes=sinker.builder.nodes)


class _TransposeSinker:
    """Visits nodes in execution order, and collects the rewritten nodes in `builder`."""

    def __init__(self, graph: Graph) -> None:
        self.builder = Builder([node.name for node in graph.nodes])
        self.graph_outputs = set(graph.outputs)
        self.deferred: dict[Value, _DeferredTranspose] = {}
        self.emitted_transposes: dict[tuple[Value, tuple[int, ...]], Value] = {}

    def visit_node(self, node: Node) -> None:
        """Defer `node` if it is a transpose, and otherwise emit it, permuted if possible."""
        self.builder.scope = node.name
        can_defer = len(node.outputs) == 1 and not (
            node.output in self.graph_outputs or node.output.persistent
        )
        if can_defer and (order := self.get_permutation(node)) is not None:
            source, input_order = self.get_deferred_transpose(node.inputs[0])
            self.deferred[node.output] = _DeferredTranspose(
                source, apply_permutation(input_order, order)
            )
        elif not (can_defer and (self.try_reshape_pixels(node) or self.try_sink_through(node))):
            node.inputs = [
                self.emit_transposed(value, tuple(range(value.rank))) for value in node.inputs
            ]
            self.builder.nodes.append(node)

    def get_permutation(self, node: Node) -> tuple[int, ...] | None:
        """Return the axis order of `node` if it is a transpose, or a reshape of unit axes only."""
        if not isinstance(node.op, Transpose | Reshape):
            return None
        source, output = node.inputs[0], node.output
        if source.persistent or source.dtype != output.dtype:
            return None
        if isinstance(node.op, Transpose):
            return node.op.order
        if [d for d in source.shape if d != 1] != [d for d in output.shape if d != 1]:
            return None
        return _compute_unit_permutation(source, output) if source.rank == output.rank else None

    def get_deferred_transpose(self, value: Value) -> _DeferredTranspose:
        return self.deferred.get(value) or _DeferredTranspose(value, tuple(range(value.rank)))

    def emit_transposed(self, value: Value, requested_order: tuple[int, ...]) -> Value:
        """Return `value.transpose(requested_order)`, after prepending unit axes to that rank."""
        if value.rank != len(requested_order):
            value = self.emit_transposed(value, tuple(range(value.rank)))
            value = self.builder.expand_to_rank(value, len(requested_order))
        source, order = self.get_deferred_transpose(value)
        key = (source, apply_permutation(order, requested_order))
        if key not in self.emitted_transposes:
            self.emitted_transposes[key] = self.builder.transpose(*key)
        return self.emitted_transposes[key]

    def has_untransposed_operands(self, node: Node) -> bool:
        """Return whether sinking through `node` would add a transpose, while emitting it adds none.

        This keeps the residual stream of a vision transformer in the layout of its layers.
        """
        operands = [value for value in node.inputs if not value.is_constant]
        return all(
            self.deferred[value] in self.emitted_transposes
            for value in operands
            if value in self.deferred
        ) and any(
            value not in self.deferred and value.shape == node.output.shape for value in operands
        )

    def try_reshape_pixels(self, node: Node) -> bool:
        """Defer a reshape of a channels-first value that keeps its batch and its channels."""
        if not isinstance(node.op, Reshape) or node.inputs[0] not in self.deferred:
            return False
        value, output = node.inputs[0], node.output
        source, order = self.deferred[value]
        if not (
            min(value.rank, output.rank) > 2
            and order == _get_channels_first_order(value.rank)
            and value.shape[:2] == output.shape[:2]
            and source.has_same_encoding(output)
            and not (output.quantization and output.quantization.axis is not None)
        ):
            return False
        batch, channels, *pixel_shape = output.shape
        reshaped = dataclasses.replace(output, shape=(batch, *pixel_shape, channels))
        self.builder.nodes.append(Node(node.name, Reshape(reshaped.shape), [source], [reshaped]))
        self.deferred[output] = _DeferredTranspose(reshaped, _get_channels_first_order(output.rank))
        return True

    def try_sink_through(self, node: Node) -> bool:
        """Emit `node` on untransposed inputs and defer its output's transpose, if possible."""
        output = node.output
        deferred_inputs = [v for v in node.inputs if v in self.deferred and v.rank == output.rank]
        if not deferred_inputs or self.has_untransposed_operands(node):
            return False
        anchor = next(
            (value for value in deferred_inputs if value.shape == output.shape), deferred_inputs[0]
        )
        order = self.deferred[anchor].order
        inverse_order = invert_permutation(order)
        op = node.op.permute_axes(inverse_order)
        if op is None:
            return False
        quantization = output.quantization
        if quantization and quantization.axis is not None:
            quantization = dataclasses.replace(quantization, axis=order[quantization.axis])
        permuted_output = dataclasses.replace(
            output, shape=apply_permutation(output.shape, inverse_order), quantization=quantization
        )
        inputs = [self.emit_transposed(value, inverse_order) for value in node.inputs]
        self.builder.nodes.append(Node(node.name, op, inputs, [permuted_output]))
        self.deferred[output] = _DeferredTranspose(permuted_output, order)
        return True


def _get_channels_first_order(rank: int) -> tuple[int, ...]:
    return (0, rank - 1, *range(1, rank - 1))


def _compute_unit_permutation(source: Value, output: Value) -> tuple[int, ...]:
    """Return the axis order that turns `source` into `output` by moving only unit axes."""
    unit_axes = iter(axis for axis, dim in enumerate(source.shape) if dim == 1)
    other_axes = iter(axis for axis, dim in enumerate(source.shape) if dim != 1)
    return tuple(next(unit_axes if dim == 1 else other_axes) for dim in output.shape)
