"""ONNX's `If`. A branch with a constant condition is inlined."""

from collections.abc import Sequence
from itertools import islice

import onnx

from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.extent import Dim
from lite.ir.value import Value
from lite.ops.control_flow import Assume
from lite.ops.logic import Where
from lite_converter.building.builder import Builder, check_length, get_constant_dims
from lite_converter.building.symbolic_shapes import is_known, is_symbolic
from lite_converter.frontends.common.subgraphs import OpenSubgraph, add_if
from lite_converter.frontends.onnx.context import OnnxNode, register_lowering
from lite_converter.frontends.onnx.sequences import TensorSequence
from lite_converter.frontends.onnx.tensors import Item, materialize_tensor

type _SequenceLengths = tuple[int | None, ...]
"""For each output of a branch, its length if it is a sequence, or else None."""


def _lower_branch(
    b: Builder, node: OnnxNode, graph: onnx.GraphProto
) -> tuple[OpenSubgraph, _SequenceLengths]:
    """Return the branch `graph` of `node`, with each sequence replaced by its tensors."""
    inner, outputs = b.create_nested(), []
    items = node.scope.lower_subgraph(graph, inner)
    for item in items:
        if isinstance(item, TensorSequence):
            outputs += item.list_tensors()
        else:
            outputs.append(materialize_tensor(inner, item))
    lengths = tuple(len(x.parts) if isinstance(x, TensorSequence) else None for x in items)
    return OpenSubgraph(inner, [], outputs), lengths


@register_lowering("If")
def _lower_if(b: Builder, node: OnnxNode) -> Sequence[Item]:
    condition = b.reshape(node[0], ())
    graphs = (node.get_attribute("then_branch"), node.get_attribute("else_branch"))
    check_length("else_branch's output list", graphs[1].output, len(graphs[0].output))
    if is_known(condition):
        return node.scope.lower_subgraph(graphs[not condition.data], b)
    branches: list[OpenSubgraph | str] = []
    all_lengths = []
    for graph in graphs:
        try:
            branch, lengths = _lower_branch(b, node, graph)
        except MalformedModelError as error:
            # Exporters keep branches that are invalid for the actual shapes, and are never taken.
            branches.append(str(error))
        else:
            branches.append(branch)
            all_lengths.append(lengths)
    if not all_lengths:
        raise MalformedModelError(str(branches[0]))
    if all_lengths[0] != all_lengths[-1]:
        raise UnsupportedError(
            f"the branches must return sequences of equal lengths, got {all_lengths}"
        )
    values = iter(_select_branch(b, condition, branches))
    return [
        next(values) if length is None else TensorSequence(tuple(islice(values, length)))
        for length in all_lengths[0]
    ]


def _select_branch(
    b: Builder, condition: Value, branches: Sequence[OpenSubgraph | str]
) -> list[Value]:
    """Return the outputs of the first of `branches` if `condition`, or else those of the second."""
    subgraphs = [branch for branch in branches if isinstance(branch, OpenSubgraph)]
    pairs = list(zip(subgraphs[0].outputs, subgraphs[-1].outputs, strict=True))
    if is_symbolic(condition):
        if len(subgraphs) == 1 or any(first.rank != second.rank for first, second in pairs):
            (dim,) = get_constant_dims(condition, "the condition")
            return _inline_assumed_branch(
                b, subgraphs[0], dim if subgraphs[0] is branches[0] else 1 - dim
            )
        defines_symbols = any(x.op.list_defined_dims() for g in subgraphs for x in g.builder.nodes)
        if not defines_symbols and all(
            first.is_constant and second.is_constant and first.shape == second.shape
            for first, second in pairs
        ):
            return [b.add_op(Where(), condition, *pair) for pair in pairs]
    return add_if(b, condition, branches) if pairs else []


def _inline_assumed_branch(b: Builder, subgraph: OpenSubgraph, condition: Dim) -> list[Value]:
    """Inline `subgraph`, with a guard that `condition` holds.

    A tensor has one rank, so the sizes that select the other branch are rejected.
    """
    b.nodes += subgraph.builder.nodes
    message = "these sizes choose a branch with other shapes; convert for them with --input-shape"
    return [b.add_op(Assume(condition, message), value) for value in subgraph.outputs]
