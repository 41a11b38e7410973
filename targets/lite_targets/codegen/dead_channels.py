"""Removing the channels that add nothing to the sums of an integer layer.

Such a channel meets only zero weights, or it is always zero because it comes from a row of zero
weights. Its column is dropped, with its channel in every depthwise layer and pool before that, and
with the row of the layer that computes it. Float layers are left alone: `0 * inf` is NaN, and a
shorter sum may be added in another order.
"""

import dataclasses

import numpy as np

from lite.dtypes import INT32, Array
from lite.ir.extent import round_up
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.quantization import Quantization
from lite.ir.value import Value
from lite.ops.linear import Conv, Linear
from lite.ops.reduction import Pool


def remove_dead_channels(graph: Graph, channel_multiple: int) -> Graph:
    """Return a graph with the results of `graph`, which is not modified.

    A tensor keeps enough dead channels for its channel count to be a `channel_multiple`.
    """
    nodes, sole_consumers = list(graph.nodes), graph.find_sole_consumers()
    producer_indices = {
        node.output: index
        for index, node in enumerate(nodes)
        if len(node.outputs) == 1 and node.output in sole_consumers and not node.output.persistent
    }
    # Removing the rows of a layer can leave more of its columns zero, so consumers come first.
    for last in reversed(range(len(nodes))):
        if _count_integer_groups(nodes[last]) != 1:
            continue
        indices = [producer_indices.get(nodes[last].inputs[0]), last]
        while indices[0] is not None and _is_channelwise(nodes[indices[0]]):
            indices.insert(0, producer_indices.get(nodes[indices[0]].inputs[0]))
        if indices[0] is None or _count_integer_groups(nodes[indices[0]]) != 1:
            continue
        chain = {index: nodes[index] for index in indices if index is not None}
        kept = _select_channels(list(chain.values()), channel_multiple)
        if kept is not None and (pruned := _try_prune_chain(list(chain.values()), kept)):
            for index, node in zip(chain, pruned, strict=True):
                nodes[index] = node
    return dataclasses.replace(graph, nodes=nodes)


def _count_integer_groups(node: Node) -> int:
    """Return the number of groups of an integer layer, or 0 for any other node."""
    if not (isinstance(node.op, Linear) and node.op.is_integer(node)):
        return 0
    return node.op.groups if isinstance(node.op, Conv) else 1


def _is_channelwise(node: Node) -> bool:
    if isinstance(node.op, Pool):
        return all(
            x.quantization and x.quantization.axis in (None, 3) for x in (*node.inputs, node.output)
        )
    return 1 < _count_integer_groups(node) == node.inputs[0].shape[-1] == node.output.shape[-1]


def _find_nonzero_weights(node: Node) -> Array:
    weights = node.inputs[1]
    assert weights.quantization and weights.data is not None
    zero_points = weights.quantization.reshape_to_axis(
        weights.quantization.zero_point, weights.rank
    )
    return weights.data != zero_points


def _find_zero_channels(nodes: list[Node]) -> Array:
    """Return whether each channel of the last of the chain `nodes` is zero for any input."""
    is_zero = np.zeros(1, bool)
    for node in nodes:
        op, quantization = node.op, node.output.quantization
        if not isinstance(op, Linear):
            # A window that has only padding does not give zero.
            is_zero &= isinstance(op, Pool) and not any(op.window.pads)
            continue
        is_nonzero = _find_nonzero_weights(node)
        is_zero = is_zero | ~is_nonzero.reshape(len(is_nonzero), -1).any(1)
        if is_zero.any():
            assert quantization
            requantize = op.make_requantizer(node, op.compute_integer_form(node))
            sums = np.zeros((1,) * (node.output.rank - 1) + is_zero.shape, INT32)
            is_zero &= requantize(sums).ravel() == quantization.zero_point
    return is_zero


def _select_channels(chain: list[Node], multiple: int) -> Array | None:
    """Return the indices of the channels to keep between the nodes of `chain`, or None for all."""
    is_nonzero = _find_nonzero_weights(chain[-1])
    is_live = is_nonzero.any(tuple(range(is_nonzero.ndim - 1))) & ~_find_zero_channels(chain[:-1])
    count = round_up(max(int(is_live.sum()), 2), multiple)
    return np.sort(np.argsort(~is_live, kind="stable")[:count]) if count < is_live.size else None


def _take_channels(value: Value, kept: Array, axis: int) -> Value:
    axis, quantization = axis % value.rank, value.quantization
    if quantization and quantization.axis == axis:
        quantization = Quantization(quantization.scale[kept], quantization.zero_point[kept], axis)
    return dataclasses.replace(
        value,
        shape=(*value.shape[:axis], len(kept), *value.shape[axis + 1 :]),
        quantization=quantization,
        data=None if value.data is None else value.data.take(kept, axis),
    )


def _try_prune_chain(chain: list[Node], kept: Array) -> list[Node] | None:
    """Return `chain` with only the `kept` channels between its nodes, or None if inexact."""
    x, pruned = chain[0].inputs[0], []
    for node in chain[:-1]:
        op = node.op.replace(groups=len(kept)) if _count_integer_groups(node) > 1 else node.op
        parameters = [_take_channels(value, kept, 0) for value in node.inputs[1:]]
        inputs, x = [x, *parameters], _take_channels(node.output, kept, -1)
        pruned.append(dataclasses.replace(node, op=op, inputs=inputs, outputs=[x]))
        if not _has_same_scaling(node, pruned[-1], kept):
            return None
    _, weights, bias = chain[-1].inputs
    inputs = [x, _take_channels(weights, kept, -1), bias]
    last = dataclasses.replace(chain[-1], inputs=inputs)
    return [*pruned, last] if _has_same_scaling(chain[-1], last, slice(None)) else None


def _has_same_scaling(node: Node, pruned: Node, rows: Array | slice) -> bool:
    """Return whether the `rows` of `node` have the integer biases and multipliers of `pruned`.

    Those depend on the scales of all rows, and on whether a whole row's sum could overflow.
    """
    if not isinstance(node.op, Linear):
        return True
    old, new = map(node.op.compute_integer_form, (node, pruned))
    return np.array_equal(old.bias[rows], new.bias) and np.array_equal(
        old.multiplier[rows], new.multiplier
    )
