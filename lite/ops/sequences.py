"""Operators on batches of sequences.

Unpadded sequences are rows, with `batch + 1` int32 offsets as their bounds. Padded ones have a
batch and a step axis, with int32 lengths as their bounds.
"""

import math

import numpy as np

from lite.dtypes import FLOAT32, INT32, Array
from lite.errors import OutOfRangeError
from lite.ir.extent import Dim
from lite.ir.meta import InferMetaContext, MetaTensor
from lite.ir.operator import Node, Operator
from lite.ir.registry import operator
from lite.tensor.lod import check_offsets


def infer_batch_size(ctx: InferMetaContext, x: MetaTensor, bounds: MetaTensor | None = None) -> Dim:
    """Check the sequences `x` against their `bounds`, and return the sequence count."""
    ctx.require(x.dtype == FLOAT32, f"the sequences must be float32, got {x.dtype}")
    ctx.require(
        x.rank == 3 or (x.rank == 2 and bounds),
        "sequences are [batch, steps, channels], or [rows, channels] with offsets",
    )
    if bounds is None:
        return x.shape[0]
    ctx.require(
        (bounds.dtype, bounds.rank) == (INT32, 1),
        f"the bounds must be an int32 vector, got {bounds.dtype} of rank {bounds.rank}",
    )
    if x.rank == 3:
        return ctx.same(x.shape[0], bounds.shape[0], "the numbers of sequences and of lengths")
    ctx.at_least(bounds.shape[0], 1, "the number of offsets")
    ctx.require_nonnegative(
        (bounds.shape[0] - 2) * x.shape[0], "the offsets must rise from 0 to the rows"
    )
    return bounds.shape[0] - 1


def get_sequence_spans(x: Array, bounds: Array | None = None) -> tuple[Array, Array]:
    """Return the first row and the length of each sequence in `x`."""
    if x.ndim == 2:
        assert bounds is not None
        check_offsets(bounds.tolist(), len(x))
        return bounds[:-1], np.diff(bounds)
    batch, steps, _ = x.shape
    lengths = np.full(batch, steps) if bounds is None else bounds
    if ((lengths < 0) | (lengths > steps)).any():
        raise OutOfRangeError(f"the lengths {lengths.tolist()} are not all within 0..{steps}")
    return np.arange(batch) * steps, lengths


@operator("sequence_pool", inputs=2)
class SequencePool(Operator):
    """One row for each sequence, and `empty` for one without steps.

    `kind` is `sum`, `mean`, `sqrt` (the sum over the root of the length), `max`, `first` or `last`.
    """

    kind: str
    empty: float = 0.0

    def infer_meta(self, ctx: InferMetaContext) -> None:
        ctx.require(
            self.kind in ("sum", "mean", "sqrt", "max", "first", "last"),
            f"the pooling kind {self.kind!r} is unknown",
        )
        ctx.output(0).shape = (infer_batch_size(ctx, *ctx.inputs()), ctx.input(0).shape[-1])

    def compute(self, x: Array, bounds: Array) -> Array:
        starts, lengths = get_sequence_spans(x, bounds)
        rows = flatten_to_rows(x)
        pooled = np.full((len(starts), x.shape[-1]), self.empty, FLOAT32)
        for index in np.flatnonzero(lengths):
            pooled[index] = self._pool_sequence(rows[starts[index] :][: lengths[index]])
        return pooled

    def _pool_sequence(self, steps: Array) -> Array:
        if self.kind in ("first", "last"):
            return steps[0 if self.kind == "first" else -1]
        if self.kind == "max":
            return steps.max(0)
        length = np.float32(len(steps))
        return steps.sum(0) / {"sum": 1, "mean": length, "sqrt": np.sqrt(length)}[self.kind]

    def has_float_sum(self, node: Node) -> bool:
        return True


@operator("crf_decode", inputs=3)
class CrfDecode(Operator):
    """The int64 tag of each step on its sequence's best path; 0 in padding. Lower tags win ties.

    It takes each tag's score at each step, the transitions and the bounds. The transitions' first
    row scores the first tag, their second the last, and the rest is `[from, to]`.
    """

    def infer_meta(self, ctx: InferMetaContext) -> None:
        scores, transitions, bounds = ctx.inputs()
        infer_batch_size(ctx, scores, bounds)
        ctx.common_dtype([scores, transitions])
        tags = scores.shape[-1]
        ctx.at_least(tags, 1, "the number of tags")
        ctx.require(
            transitions.shape == (tags + 2, tags),
            f"the transitions must have shape {(tags + 2, tags)}, got {transitions.shape}",
        )
        ctx.output(0).share_meta(scores, scores.shape[:-1])
        ctx.output(0).dtype = np.dtype(np.int64)

    def compute(self, scores: Array, transitions: Array, bounds: Array) -> Array:
        rows = flatten_to_rows(scores)
        tags = np.zeros(len(rows), np.int64)
        for start, length in zip(*get_sequence_spans(scores, bounds), strict=True):
            if length:
                tags[start : start + length] = _decode_viterbi(
                    rows[start : start + length], transitions
                )
        return tags.reshape(scores.shape[:-1])


def flatten_to_rows(x: Array) -> Array:
    """Return `x` as a matrix with one row per time step."""
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _decode_viterbi(scores: Array, transitions: Array) -> list[int]:
    """Return the tag sequence with the highest total of `scores` and `transitions`."""
    best, backpointers = transitions[0] + scores[0], []
    for step in scores[1:]:
        candidates = best[:, None] + transitions[2:]
        backpointers.append(candidates.argmax(0))
        best = candidates.max(0) + step
    path = [int((best + transitions[1]).argmax())]
    for backpointer in reversed(backpointers):
        path.append(backpointer[path[-1]])
    return path[::-1]
