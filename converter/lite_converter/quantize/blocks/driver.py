"""Choosing and encoding the weights of a graph's deferred layers."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lite.errors import InputError, UnsupportedError
from lite.ir.graph import Graph
from lite_converter.frontends.common.block_weights import BlockWeights
from lite_converter.frontends.common.deferred_weights import DeferredDense, Matrix
from lite_converter.passes import optimize_graph
from lite_converter.quantize.blocks.allocation import FormatAllocator
from lite_converter.quantize.blocks.evaluation import (
    Divergence,
    SequenceEvaluator,
    TokenSequences,
    measure_divergence,
)
from lite_converter.quantize.blocks.rewriting import (
    Weights,
    get_matrix,
    group_layers,
    list_deferred_nodes,
    replace_deferred_nodes,
)
from lite_converter.quantize.blocks.rounding import (
    BlockFormat,
    ErrorFeedback,
    compute_feedback,
    encode_chunks,
    round_blocks,
    round_symmetrically,
)
from lite_converter.quantize.blocks.text_samples import create_text_samples

_MODE_BITS = {"int4": 4, "weights-int4": 4, "dynamic": 8, "weights-int8": 8}
_INTEGER_MODES = ("int4", "dynamic")


@dataclass(frozen=True)
class EncodingResult:
    """The formats of a checkpoint's weights. `divergence` is None if it was not measured."""

    weight_counts: dict[int, int]
    """The number of weights for each bit width."""
    divergence: Divergence | None
    note: str | None

    def format_lines(self) -> Iterator[str]:
        """Yield the share of each bit width, the note and the divergence."""
        total = sum(self.weight_counts.values())
        yield "weights: " + ", ".join(
            f"{count / total:.1%} in {bits} bits"
            for bits, count in sorted(self.weight_counts.items())
        )
        yield from map(str, filter(None, (self.note, self.divergence)))


def encode_deferred_layers(
    graph: Graph, mode: str | None, calibration_text: str | None = None, check: bool = True
) -> tuple[Graph, EncodingResult]:
    """Return `graph`, optimized, with the weights of its deferred layers in the format of `mode`.

    If `check`, a quantized language model is compared with `graph`.
    """
    if mode is not None and mode not in _MODE_BITS:
        raise UnsupportedError(
            f"--quantize must be one of {', '.join(_MODE_BITS)} for a Hugging Face or GGUF model, "
            f"got {mode!r}"
        )
    matrices = [*dict.fromkeys(map(get_matrix, list_deferred_nodes(graph)))]
    # Rounding weights a second time adds to their error, so few bits in the source are kept.
    is_rounded = _MODE_BITS.get(mode or "") == 4 and all(x.stored_bits > 5 for x in matrices)
    has_text = graph.metadata.get("task") == "text-generation" and "tokenizer" in graph.metadata
    if calibration_text is not None and not (is_rounded and has_text):
        raise InputError(
            "--calibration applies only where --quantize int4 or weights-int4 rounds the weights "
            "of a language model with a tokenizer"
        )
    samples = create_text_samples(graph, calibration_text) if mode and has_text else None
    rounded = _round_matrices(graph, samples.fitted if samples else []) if is_rounded else {}
    weight_counts: dict[int, int] = {}

    def encode_matrix(matrix: Matrix) -> Weights:
        weights = rounded.pop(matrix, None) or _read_weights(matrix, mode)
        bits = weights.bits if isinstance(weights, BlockWeights) else 32
        weight_counts[bits] = weight_counts.get(bits, 0) + matrix.size
        return weights

    result = replace_deferred_nodes(graph, encode_matrix, mode in _INTEGER_MODES)
    divergence = note = None
    if check and samples and samples.held_out:
        divergence = measure_divergence(graph, result, samples.held_out)
    elif mode and check:
        note = "accuracy: NOT CHECKED; only a language model with a tokenizer is measured"
    elif not mode and any(matrix.read_blocks for matrix in matrices):
        note = "activations stay float32: --quantize dynamic is faster, with the same weights"
    return optimize_graph(result), EncodingResult(weight_counts, divergence, note)


def _read_weights(matrix: Matrix, mode: str | None) -> Weights:
    """Return the blocks that the source stores, or else float32 weights, or 8 bits for a `mode`."""
    if matrix.read_blocks:
        return BlockWeights.from_row_ranges([*map(matrix.read_blocks, matrix.iterate_chunks())])
    if mode:
        return encode_chunks(matrix, lambda rows: round_symmetrically(rows, BlockFormat(8)))
    return matrix.read_rows(slice(0, matrix.shape[0]))


def _round_matrices(graph: Graph, sequences: TokenSequences) -> dict[Matrix, BlockWeights]:
    """Round the matrices of `graph` to about 4 bits, for their inputs on `sequences`, if any."""
    allocator, groups = FormatAllocator(graph), group_layers(graph)
    rounded: dict[Matrix, BlockWeights] = {}

    def round_matrix(matrix: Matrix, feedback: list[ErrorFeedback] | None) -> None:
        block_format = allocator.get_format(matrix)
        rounded[matrix] = encode_chunks(matrix, lambda x: round_blocks(x, block_format, feedback))

    evaluator, last_layer = (
        SequenceEvaluator(graph, sequences) if sequences else None,
        [*groups][-1],
    )
    for node in evaluator.iterate_nodes() if evaluator else ():
        if evaluator and isinstance(node.op, DeferredDense) and node is groups[node][0]:
            group, inputs = tuple(map(get_matrix, groups[node])), evaluator.get_rows(node.inputs[0])
            if not np.isfinite(inputs).all():
                raise UnsupportedError(f"the input of {node.name!r} is not finite on sample text")
            allocator.observe_inputs(group, inputs)
            feedback = compute_feedback(inputs, allocator.get_format(group[0]))
            for matrix in group:
                round_matrix(matrix, feedback)
        if node is last_layer:
            break
    for matrix in map(get_matrix, groups):
        if matrix not in rounded:
            round_matrix(matrix, None)
    return rounded
