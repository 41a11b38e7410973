"""Layers whose weights stay in the source file until their format is chosen.

A language model's float32 weights may not fit in memory. Its frontend emits these operators, and
`quantize.blocks` replaces them with core operators, one matrix at a time.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from lite.dtypes import FLOAT32, Array
from lite.ir.meta import InferMetaContext
from lite.ir.operator import Operator
from lite.ir.registry import operator
from lite.ops.linear import Dense
from lite_converter.frontends.common.block_weights import BlockWeights

LAST_POSITION_NODE = "last_position"
"""The name of the slice that selects the only position whose logits a decoder computes."""

_CHUNK_ELEMENTS = 1 << 21
_DEFERRED_OPERATORS: dict[str, type[Operator]] = {}


@dataclass(frozen=True, eq=False)
class Matrix:
    """A weight matrix of `shape`, with the output channel first."""

    name: str
    shape: tuple[int, int]
    read_rows: Callable[[slice], Array]
    """Returns float32 rows."""
    read_blocks: Callable[[slice], BlockWeights] | None = None
    """Returns rows without loss, if the source stores them as blocks of `stored_bits`."""
    stored_bits: int = 32

    @staticmethod
    def from_array(name: str, weights: Array) -> Matrix:
        """Return the matrix of `weights`, which are already in memory."""
        return Matrix(name, (len(weights), weights.shape[1]), weights.__getitem__)

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def iterate_chunks(self) -> Iterator[slice]:
        """Yield consecutive row ranges that are each a few megabytes in float32."""
        row_count, step = self.shape[0], max(_CHUNK_ELEMENTS // self.shape[1], 1)
        return (slice(start, min(start + step, row_count)) for start in range(0, row_count, step))


@operator("deferred_dense", inputs=2, registry=_DEFERRED_OPERATORS)
class DeferredDense(Operator):
    """A `dense` layer of `matrix`, on an input and a bias."""

    matrix: Matrix

    def infer_meta(self, ctx: InferMetaContext) -> None:
        x = ctx.input(0)
        ctx.same(x.shape[-1], self.matrix.shape[1], "the input's and the weights' channels")
        ctx.output(0).share_meta(x, (*x.shape[:-1], self.matrix.shape[0]))

    def compute(self, x: Array, bias: Array) -> Array:
        result = np.empty((*x.shape[:-1], len(bias)), FLOAT32)
        for rows in self.matrix.iterate_chunks():
            result[..., rows] = Dense().compute(x, self.matrix.read_rows(rows), bias[rows])
        return result


@operator("deferred_gather", registry=_DEFERRED_OPERATORS)
class DeferredGather(Operator):
    """The rows of `matrix` at nonnegative indices."""

    matrix: Matrix

    def infer_meta(self, ctx: InferMetaContext) -> None:
        ctx.output(0).share_meta(ctx.input(0), (*ctx.input(0).shape, self.matrix.shape[1]))
        ctx.output(0).dtype = FLOAT32

    def compute(self, indices: Array) -> Array:
        result = np.empty((*indices.shape, self.matrix.shape[1]), FLOAT32)
        for rows in self.matrix.iterate_chunks():
            if (is_selected := (rows.start <= indices) & (indices < rows.stop)).any():
                result[is_selected] = self.matrix.read_rows(rows)[indices[is_selected] - rows.start]
        return result
