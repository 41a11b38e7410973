"""Finding the tensors on which a model's accuracy is measured.

An output is not always the right one. A concatenation hides the error of a small operand behind a
large one, and a selection (top-k, argmax, suppression) moves elements, so that an elementwise
comparison is meaningless. In both cases the operands are measured instead.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import accumulate, pairwise

from lite.ir.control_flow import ControlFlow
from lite.ir.dim_sources import find_dim_sources
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops.box_selection import SelectBoxes
from lite.ops.dims import DefineDims
from lite.ops.elementwise import Cast, Convert
from lite.ops.indexing import TopK
from lite.ops.logic import Where
from lite.ops.movement import (
    Concat,
    DataMovement,
    Reshape,
    Transpose,
    apply_permutation,
    invert_permutation,
)
from lite.ops.nms import NonMaxSuppression
from lite_converter.quantize.decisions import find_decisions, is_float
from lite_converter.quantize.groups import create_builder, find_layer_ancestors, has_layer


class Discontinuity(Enum):
    """How a tensor depends on a discrete decision made from quantized values."""

    LABEL = auto()
    """It is the decision, such as a class index or a mask, and can be compared for equality."""
    SELECTED = auto()
    """It was sorted, gathered or truncated, and cannot be compared elementwise."""


@dataclass(frozen=True, eq=False)
class Probe:
    """A float tensor to measure on behalf of the graph output `output`."""

    value: Value
    output: Value
    name: str
    axes: tuple[int, ...]
    """For each axis of `value`, the corresponding axis of the tensor called `name`."""
    region: Mapping[int, range] = field(default_factory=dict)
    """By axis of the tensor called `name`, the indices that `value` occupies."""

    @staticmethod
    def from_value(value: Value, output: Value) -> Probe:
        name = output.name if value is output else f"{output.name} (from {value.name})"
        return Probe(value, output, name, tuple(range(value.rank)))


class ProbeSet:
    """`values` lists the tensors to record: the graph's outputs, then the other probed ones."""

    def __init__(self, graph: Graph) -> None:
        self._producers, self._dim_sources = graph.find_producers(), find_dim_sources(graph)
        self.decisions = find_decisions(graph)
        self.discontinuities = _find_discontinuities(graph, self.decisions, self._dim_sources)
        self._visited: set[Value] = set()
        roots = [Probe.from_value(output, output) for output in graph.outputs]
        roots += [Probe.from_value(x, node.output) for node in self.decisions for x in node.inputs]
        self.probes = [probe for root in roots for probe in self._expand_probe(root)]
        self.values = [*graph.outputs, *(p.value for p in self.probes if p.value is not p.output)]

    def _expand_probe(self, root: Probe) -> Iterator[Probe]:
        """Yield the probes that replace `root`, looking through concatenations and selections."""
        pending = [root]
        while pending:
            probe = pending.pop()
            value = probe.value
            if value in self._visited or value not in self._producers:
                continue
            self._visited.add(value)
            if value in self.discontinuities:
                node = self._producers[value]
                inputs = reversed([*node.inputs, *self._dim_sources[node]])
                pending += [Probe.from_value(operand, probe.output) for operand in inputs]
            elif operands := self._split_concatenation(probe):
                pending += reversed(operands)
            elif is_float(value):
                yield probe

    def _split_concatenation(self, probe: Probe) -> list[Probe]:
        """Return a probe per operand if `probe.value` is a concatenation or a view of one."""
        node, axes, is_slice = self._producers.get(probe.value), probe.axes, True
        while node and isinstance(node.op, Convert | Reshape | Transpose):
            is_slice &= not isinstance(node.op, Reshape)
            if is_slice and isinstance(node.op, Transpose):
                axes = apply_permutation(axes, invert_permutation(node.op.order))
            node = self._producers.get(node.inputs[0])
        if not (node and isinstance(node.op, Concat)):
            return []
        sizes = [operand.shape[node.op.axis] for operand in node.inputs]
        fixed_sizes = [size for size in sizes if isinstance(size, int)]
        if not is_slice or len(fixed_sizes) < len(sizes):
            return [Probe.from_value(operand, probe.output) for operand in node.inputs]
        axis = axes[node.op.axis]
        bounds = accumulate(fixed_sizes, initial=probe.region.get(axis, range(0)).start)
        return [
            Probe(operand, probe.output, probe.name, axes, {**probe.region, axis: range(*span)})
            for operand, span in zip(node.inputs, pairwise(bounds), strict=True)
        ]


def expose_values(graph: Graph, values: Sequence[Value]) -> Graph:
    """Return `graph` with a float copy of each of `values` as an additional output."""
    builder = create_builder(graph)
    builder.scope = "probe"
    outputs = [*graph.outputs, *map(builder.copy, values)]
    return dataclasses.replace(graph, outputs=outputs, nodes=[*graph.nodes, *builder.nodes])


def _find_discontinuities(
    graph: Graph, decisions: Sequence[Node], dim_sources: Mapping[Node, Sequence[Value]]
) -> dict[Value, Discontinuity]:
    """Return the tensors of `graph` that depend on a discrete decision on quantized values.

    A float tensor on which a layer depends counts as continuous, so that only the model's head is
    skipped. The results of the pinned `decisions` are exact.
    """
    layer_ancestors = find_layer_ancestors(graph)
    inexact_values: set[Value] = set()
    discontinuities: dict[Value, Discontinuity] = {}
    for node in graph.nodes:
        has_inexact_size = any(x in discontinuities for x in dim_sources[node])
        if node in decisions:
            continue
        if has_layer(node) and not isinstance(node.op, ControlFlow):
            inexact_values.add(node.output)
        elif has_layer(node) or has_inexact_size or inexact_values.intersection(node.inputs):
            inexact_values.update(node.outputs)
            input_kinds = {discontinuities[x] for x in node.inputs if x in discontinuities}
            input_kinds |= {Discontinuity.SELECTED} if has_inexact_size else set()
            for value in node.outputs:
                kind = _classify_output(node, value, input_kinds)
                if kind and not (is_float(value) and value in layer_ancestors):
                    discontinuities[value] = kind
    return discontinuities


def _classify_output(
    node: Node, value: Value, input_kinds: set[Discontinuity]
) -> Discontinuity | None:
    """Return the discontinuity of `value`, an output of `node` whose inputs have `input_kinds`."""
    op = node.op
    if _is_selection(node) or Discontinuity.SELECTED in input_kinds:
        return Discontinuity.SELECTED
    if not is_float(value):
        is_truncation = isinstance(op, Cast) and not input_kinds and value.dtype.kind != "b"
        return Discontinuity.SELECTED if is_truncation else Discontinuity.LABEL
    if not input_kinds or isinstance(op, Where | ControlFlow):
        return None
    is_copy = isinstance(op, Cast | Convert | DataMovement) and len(node.inputs) == 1
    return Discontinuity.LABEL if is_copy else Discontinuity.SELECTED


def _is_selection(node: Node) -> bool:
    """Return whether `node` reorders elements or sets their count.

    Control flow with layers is never one, because only its outputs reveal those layers' errors.
    """
    if isinstance(node.op, ControlFlow):
        inner_nodes = (x for graph in node.op.list_subgraphs() for x in graph.nodes)
        is_selection = bool(node.op.defined_dims) or any(map(_is_selection, inner_nodes))
        return is_selection and not has_layer(node)
    return isinstance(node.op, TopK | NonMaxSuppression | SelectBoxes | DefineDims)
