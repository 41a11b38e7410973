"""Running a language model's graph on several token sequences at once, node by node.

Each matrix is then read once, and only the live activations are in memory.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lite.dtypes import INT64, Array
from lite.ir.extent import get_symbols
from lite.ir.graph import Graph
from lite.ir.operator import Node
from lite.ir.state import is_zero_state
from lite.ir.value import Value
from lite.ops.block_dense import BlockDense, BlockGather
from lite.runtime.executors import call_kernel
from lite_converter.frontends.common.deferred_weights import (
    LAST_POSITION_NODE,
    DeferredDense,
    DeferredGather,
)

type TokenSequences = Sequence[Sequence[int]]


class SequenceEvaluator:
    """Evaluates the decoder `graph` at every position of `sequences`, each with an empty cache."""

    def __init__(self, graph: Graph, sequences: TokenSequences) -> None:
        self._graph, (token_ids,) = graph, graph.inputs
        (symbol,) = get_symbols(token_ids.shape[1])
        self._sizes = [{symbol.name: len(sequence)} for sequence in sequences]
        self._arrays = {token_ids: [np.array([sequence], INT64) for sequence in sequences]}

    def iterate_nodes(self) -> Iterator[Node]:
        """Run the graph, and yield each node before it runs."""
        consumers = self._graph.find_consumers()
        for node in self._graph.nodes:
            yield node
            self._arrays[node.output] = self._run_node(node)
            for value in node.inputs:
                if consumers[value][-1] is node:
                    self._arrays.pop(value, None)

    def compute_logits(self) -> Array:
        """Run the graph, and return a row of logits for each token of all sequences."""
        for _ in self.iterate_nodes():
            pass
        return self.get_rows(self._graph.outputs[0])

    def get_rows(self, value: Value) -> Array:
        """Return the live activation `value` as `[tokens of all sequences, channels]`."""
        return np.concatenate([x.reshape(-1, x.shape[-1]) for x in self._arrays[value]])

    def _get_operand(self, value: Value, sequence_index: int) -> Array:
        if value.data is None:
            return self._arrays[value][sequence_index]
        return np.zeros(value.data.shape, value.dtype) if is_zero_state(value) else value.data

    def _run_node(self, node: Node) -> list[Array]:
        if node.name == LAST_POSITION_NODE:
            return self._arrays[node.inputs[0]]
        if isinstance(node.op, DeferredDense | DeferredGather | BlockDense | BlockGather):
            operands = self._arrays[node.inputs[0]]
            axis, constants = node.inputs[0].rank - 2, [x.get_real_data() for x in node.inputs[1:]]
            axis += isinstance(node.op, DeferredGather | BlockGather)
            (result,) = call_kernel(
                node, node.op.prepare_kernel(node), [np.concatenate(operands, axis), *constants]
            )
            return np.split(
                result, np.cumsum([x.shape[axis] for x in operands[:-1]], dtype=int), axis
            )
        return [
            call_kernel(
                node,
                node.op.bind_dims(sizes).prepare_kernel(node),
                [self._get_operand(value, index) for value in node.inputs],
            )[0]
            for index, sizes in enumerate(self._sizes)
        ]


@dataclass(frozen=True)
class Divergence:
    """How the next-token distributions of a quantized model differ from those of its source."""

    token_count: int
    kl_divergence: float
    """The mean Kullback-Leibler divergence, in nats."""
    top1_agreement: float

    def __str__(self) -> str:
        return (
            f"divergence from the source on {self.token_count} held-out tokens: "
            f"KL {self.kl_divergence:.3g}, top-1 agreement {self.top1_agreement:.1%}"
        )


def compute_log_probabilities(logits: Array) -> Array:
    """Return the logarithm of the softmax of the vector `logits`."""
    shifted = logits - logits.max()
    return shifted - np.log(np.exp(shifted).sum())


def measure_divergence(source: Graph, quantized: Graph, sequences: TokenSequences) -> Divergence:
    """Compare the predictions of `quantized` with those of `source` on `sequences`."""
    logits = [SequenceEvaluator(graph, sequences).compute_logits() for graph in (source, quantized)]
    divergences = [
        np.exp(expected) @ (expected - actual)
        for expected, actual in zip(
            *(map(compute_log_probabilities, rows) for rows in logits), strict=True
        )
    ]
    agreement = np.mean(logits[0].argmax(1) == logits[1].argmax(1))
    return Divergence(len(divergences), max(float(np.mean(divergences)), 0), float(agreement))
