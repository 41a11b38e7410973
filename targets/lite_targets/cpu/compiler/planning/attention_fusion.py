"""Replacing `softmax(queries @ keys) @ values` in float32 by one `attention` node.

It is done here and not in the converter, so that other targets and the quantizer still see the
matrix products, and every source format gains.
"""

import dataclasses
import math

import numpy as np

from lite.dtypes import FLOAT32
from lite.ir.extent import Dim, Shape, get_bounds, product
from lite.ir.graph import Graph
from lite.ir.operator import Node, Operator, make_node
from lite.ir.value import Value
from lite.ops.attention import Attention
from lite.ops.elementwise import Add, Divide, Multiply
from lite.ops.linear import MatMul
from lite.ops.logic import Compare, Where
from lite.ops.movement import Broadcast, Reshape, Transpose
from lite.ops.reduction import Softmax
from lite_targets.cpu.compiler.planning.merged_nodes import MergedNode, list_source_names

# With fewer keys, the kernel's tiles would be mostly padding.
_MIN_KEY_COUNT = 16
# Adding a score to this constant does not change it, so selecting it is the same as adding it.
_MAX_MASK_FILL = -1e30
_SWAP_HEAD_AND_POSITION = Transpose((0, 2, 1, 3))


def fuse_attention(graph: Graph) -> Graph:
    """Return `graph` with an `attention` node for each pattern that its kernel computes."""
    softmaxes = [node for node in graph.nodes if isinstance(node.op, Softmax)]
    if not softmaxes:
        return graph
    producers, consumers = graph.find_producers(), graph.find_consumers()
    for value in graph.outputs:
        consumers[value] += [softmaxes[0]] * 3  # No pattern accepts a value with so many uses.
    replacements: dict[Node, list[Node]] = {}
    for softmax in softmaxes:
        fusion = _Fusion(producers, consumers)
        if (last := fusion.try_fuse(softmax)) and replacements.keys().isdisjoint(fusion.removed):
            replacements |= {node: [] for node in fusion.removed} | {last: fusion.added}
    nodes = [new for node in graph.nodes for new in replacements.get(node, [node])]
    return dataclasses.replace(graph, nodes=nodes)


def _get_scalar(value: Value) -> float:
    """Return the only element of the constant `value`, or NaN if it is anything else."""
    return (
        float(value.get_real_data().item()) if value.is_constant and value.size == 1 else math.nan
    )


def _get_scaling(node: Node) -> tuple[Value, float] | None:
    """Return the operand and the factor, if `node` multiplies by a positive constant."""
    if isinstance(node.op, Multiply | Divide):
        is_product = isinstance(node.op, Multiply)
        for x, constant in (node.inputs, node.inputs[::-1])[: 1 + is_product]:
            if 1e-6 < (factor := _get_scalar(constant)) < 1e6 and x.shape == node.output.shape:
                return x, factor if is_product else 1 / factor
    return None


def _is_plain_float(value: Value) -> bool:
    return value.dtype == FLOAT32 and not value.persistent and not value.lod_level


def _make_matrix_transpose(rank: int) -> Transpose:
    return Transpose((*range(rank - 2), rank - 1, rank - 2))


class _Fusion:
    """One match: the nodes that are `removed`, and those `added` in place of the last one."""

    def __init__(self, producers: dict[Value, Node], consumers: dict[Value, list[Node]]) -> None:
        self._producers, self._consumers = producers, consumers
        self.removed: list[Node] = []
        self.added: list[Node] = []
        self._scale = 1.0

    def try_fuse(self, softmax: Node) -> Node | None:
        """Match the pattern around `softmax`; return its last node, or None."""
        assert isinstance(softmax.op, Softmax)
        shape = softmax.output.shape
        if (
            softmax.op.is_reproducible
            or len(shape) < 2
            or softmax.op.axis % len(shape) != len(shape) - 1
        ):
            return None
        chain, last = self._find_score_chain(softmax.inputs[0]), self._find_last_product(softmax)
        if not chain or not last or get_bounds(shape[-1])[1] < _MIN_KEY_COUNT:
            return None
        self.removed += [softmax, *(node for node, _ in chain)]
        first, is_transposed = chain[0][0], last.inputs[1] in (x.output for x in self.removed)
        operands = [*first.inputs, last.inputs[not is_transposed]]
        if not all(_is_plain_float(x) and x.rank >= 2 for x in (*operands, last.output)):
            return None
        queries, keys, values = (
            self._strip_scaling(operands[0]),
            self._strip_scaling(operands[1]),
            operands[2],
        )
        score_shape = first.output.shape
        if len(chain) > 1 and isinstance(chain[1][0].op, Broadcast):
            score_shape = chain.pop(1)[0].output.shape
        keys = self._transpose_matrices(keys)
        values = self._transpose_matrices(values) if is_transposed else values
        queries = self._broadcast(queries, (*score_shape[:-1], queries.shape[-1]))
        batches = [score_shape[:-2], last.output.shape[:-2]]
        repetitions = [self._find_repetition(x) for x in (keys, values)]
        if (
            all(repetitions)
            and repetitions[0][1].output.shape[:3] == repetitions[1][1].output.shape[:3]
            and batches == [keys.shape[:-2], values.shape[:-2]] == [shape[:-2]] * 2
        ):
            keys, values = ([*map(self._remove, nodes)][1] for nodes in repetitions)
            batches = [keys.shape[:-2], values.shape[:-2]]
        keys = self._broadcast(keys, (*batches[0], score_shape[-1], keys.shape[-1]))
        values = self._broadcast(values, (*batches[1], *values.shape[-2:]))
        result = self._add_attention(shape, [queries, keys, values], self._build_mask(chain[1:]))
        if result is None:
            return None
        rows, columns = last.output.shape[-2:][:: -1 if is_transposed else 1]
        result = self._add(Reshape((*last.output.shape[:-2], rows, columns)), result)
        if is_transposed:
            self._add(_make_matrix_transpose(result.rank), result)
        self.added[-1].outputs = last.outputs
        self.removed.append(last)
        attention = next(node for node in self.added if isinstance(node.op, Attention))
        assert isinstance(attention, MergedNode)
        attention.source_names = tuple(list_source_names(self.removed))
        return last

    def _get_private_producer(self, value: Value) -> Node | None:
        """Return the node that computes the float32 `value`, if at most one node reads it."""
        if node := next((node for node in self.added if node.output is value), None):
            return node
        is_private = len(self._consumers[value]) == 1 and _is_plain_float(value)
        return self._producers.get(value) if is_private else None

    def _find_score_chain(self, scores: Value, depth: int = 0) -> list[tuple[Node, Value]]:
        """Return the nodes from a matrix product to `scores`, each with the scores it reads."""
        node = self._get_private_producer(scores)
        if node is None or depth > 8:
            return []
        if isinstance(node.op, MatMul):
            return [(node, scores)]
        sources = []
        if scaling := _get_scaling(node):
            sources = [scaling[0]]
        elif isinstance(node.op, Reshape) and node.inputs[0].shape[-1:] == scores.shape[-1:]:
            sources = node.inputs
        elif isinstance(node.op, Broadcast) and node.inputs[0].rank == scores.rank:
            chain = self._find_score_chain(node.inputs[0], depth + 1)
            return [*chain, (node, node.inputs[0])] if len(chain) == 1 else []
        elif isinstance(node.op, Add) and node.inputs[0] is not node.inputs[1]:
            sources = [x for x in node.inputs if x.shape == scores.shape]
        elif isinstance(node.op, Where):
            pairs = (node.inputs[1:], node.inputs[:0:-1])
            sources = [
                x
                for x, fill in pairs
                if _get_scalar(fill) <= _MAX_MASK_FILL and x.shape == scores.shape
            ]
        for source in sources:
            if chain := self._find_score_chain(source, depth + 1):
                return [*chain, (node, source)]
        return []

    def _find_last_product(self, softmax: Node) -> Node | None:
        """Return the product that weights values by `softmax`, and remove the nodes before it."""
        weights, key_count = softmax.output, softmax.output.shape[-1]
        match self._consumers[weights]:
            # PyTorch's exporters replace the NaN of a query whose keys are all masked by 0.
            case [Node(op=Compare(relation="!=")) as test, Node(op=Where()) as select] if (
                test.inputs == [weights, weights]
                and self._consumers[test.output] == [select]
                and select.inputs[::2] == [test.output, weights]
                and _get_scalar(select.inputs[1]) == 0
                and _is_plain_float(weights)
            ):
                self.removed += [test, select]
                weights = select.output
        key_axis = -1
        while self._get_private_producer(weights) and weights.shape[key_axis:][:1] == (key_count,):
            (node,) = self._consumers[weights]
            if isinstance(node.op, MatMul):
                is_weighted = (
                    node.inputs.count(weights) == 1 and node.inputs[-1 - key_axis] is weights
                )
                return (
                    node if is_weighted and weights.shape[:-2] == node.output.shape[:-2] else None
                )
            if key_axis == -2:
                break
            if node.op == _make_matrix_transpose(weights.rank):
                key_axis = -2
            elif not isinstance(node.op, Reshape) or node.output.rank < 2:
                break
            self.removed.append(node)
            weights = node.output
        return None

    def _add(self, op: Operator, *inputs: Value) -> Value:
        """Return the result of `op` on `inputs`, which is a constant if they all are."""
        node = make_node("", op, inputs)
        if node.output.is_static and all(x.is_constant for x in inputs) and len(inputs) < 3:
            return Value.from_array("", op.compute(*(x.get_real_data() for x in inputs)))
        self.added.append(MergedNode("", op, node.inputs, node.outputs))
        return node.output

    def _remove(self, node: Node) -> Value:
        """Remove `node`, whose result is no longer read, and return its first input."""
        self.added.remove(node) if node in self.added else self.removed.append(node)
        return node.inputs[0]

    def _reshape(self, x: Value, shape: Shape) -> Value:
        node = self._get_private_producer(x)
        if (
            x.shape != shape
            and node
            and isinstance(node.op, Reshape)
            and _is_plain_float(node.inputs[0])
        ):
            x = self._remove(node)
        return x if x.shape == shape else self._add(Reshape(shape), x)

    def _broadcast(self, x: Value, shape: Shape) -> Value:
        return x if x.shape == shape else self._add(Broadcast(shape, True), x)

    def _transpose_matrices(self, x: Value) -> Value:
        node, op = self._get_private_producer(x), _make_matrix_transpose(x.rank)
        is_inverse = node and node.op == op and _is_plain_float(node.inputs[0])
        return self._remove(node) if node and is_inverse else self._add(op, x)

    def _strip_scaling(self, x: Value, depth: int = 0) -> Value:
        """Return `x` without the constant factors before it, which become the attention's scale."""
        node = self._get_private_producer(x)
        if node is None or depth > 4 or not all(map(_is_plain_float, node.inputs)):
            return x
        if scaling := _get_scaling(node):
            self._remove(node)
            self._scale *= scaling[1]
            return self._strip_scaling(scaling[0], depth + 1)
        if isinstance(node.op, Reshape | Transpose):
            source = self._strip_scaling(node.inputs[0], depth + 1)
            if source is not node.inputs[0]:
                self._remove(node)
                return self._add(node.op, source)
        return x

    def _find_repetition(self, x: Value) -> list[Node]:
        """Return the reshape and the broadcast that repeat each head of `x`, or nothing."""
        reshape = self._get_private_producer(x)
        repeat = self._get_private_producer(reshape.inputs[0]) if reshape else None
        if (
            reshape
            and repeat
            and isinstance(reshape.op, Reshape)
            and isinstance(repeat.op, Broadcast)
        ):
            source, shape = repeat.inputs[0], repeat.output.shape
            if (
                _is_plain_float(source)
                and source.rank == 5
                and source.shape == (*shape[:2], 1, *shape[3:])
                and x.shape == (shape[0], product(shape[1:3]), *shape[3:])
            ):
                return [reshape, repeat]
        return []

    def _build_mask(self, chain: list[tuple[Node, Value]]) -> Value | None:
        """Return the term that `chain` adds to its scaled scores, and collect that scale."""
        mask = None
        for node, scores in chain:
            if scaling := _get_scaling(node):
                self._scale *= scaling[1]
                mask = mask and self._add(
                    Multiply(), mask, Value.from_array("", np.array(scaling[1], FLOAT32))
                )
            elif isinstance(node.op, Reshape):
                mask = mask and self._add(node.op, self._broadcast(mask, scores.shape))
            elif isinstance(node.op, Where):
                kept = mask or Value.from_array("", np.zeros((), FLOAT32))
                mask = self._add(node.op, *(kept if x is scores else x for x in node.inputs))
            else:
                term = node.inputs[node.inputs[0] is scores]
                if not term.is_constant or term.get_real_data().any():
                    mask = self._add(Add(), mask, term) if mask else term
        return mask

    def _add_attention(self, shape: Shape, heads: list[Value], mask: Value | None) -> Value | None:
        """Return the attention, `[batch, head, position, channel]`, whose scores have `shape`."""
        batch_rank = len(shape) - 2 - (len(shape) > 2 and isinstance(shape[-3], int))
        batch, head_count = product(shape[:batch_rank]), int(product(shape[batch_rank:-2]))
        batches: set[Dim] = {product(x.shape[:-2]) for x in heads[1:]}
        counts = [
            x
            for x in range(1, min(head_count, 1024) + 1)
            if batches == {batch * x} and not head_count % x
        ]
        if not counts or not all(isinstance(x.shape[-1], int) and x.shape[-1] for x in heads):
            return None
        shapes = [(head_count, shape[-2]), *((counts[0], x.shape[-2]) for x in heads[1:])]
        operands = [
            self._add(_SWAP_HEAD_AND_POSITION, self._reshape(x, (batch, *middle, x.shape[-1])))
            for x, middle in zip(heads, shapes, strict=True)
        ]
        if mask:
            dims = (1,) * (len(shape) - mask.rank) + mask.shape
            if product(dims[:batch_rank]) != 1 and batch_rank > 1:
                mask = self._broadcast(mask, dims := (*shape[:batch_rank], *dims[batch_rank:]))
            merged = (product(dims[:batch_rank]), product(dims[batch_rank:-2]), *dims[-2:])
            operands.append(mask if mask.shape == merged else self._add(Reshape(merged), mask))
        return self._add(_SWAP_HEAD_AND_POSITION, self._add(Attention(self._scale), *operands))
