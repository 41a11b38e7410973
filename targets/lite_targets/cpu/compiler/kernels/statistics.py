"""Reductions, dot products, normalization and scans over the last axis, in any element type.

All use the data layout and loop nest of `rows`. A reduction makes one pass over a row, and sums
quantized values as integers before it applies the scale. Normalization makes up to three: for the
mean, for the variance around that mean, and for the output. A cumulative reduction combines the
elements of a row in order, so its floats are those of NumPy.
"""

import operator
from collections.abc import Callable

from lite.dtypes import INT32, DType
from lite.ir.operator import Node
from lite.ops.reduction import CumulativeReduce as CumulativeReduceOp
from lite.ops.reduction import Normalize as NormalizeOp
from lite.ops.reduction import Reduce as ReduceOp
from lite.ops.reduction import get_value_range
from lite_targets.cpu.compiler.codegen.epilogue import (
    Epilogue,
    emit_subtract_zero_point,
    load_scale,
)
from lite_targets.cpu.compiler.codegen.lanes import Cursor
from lite_targets.cpu.compiler.codegen.values import Reg
from lite_targets.cpu.compiler.isa import Isa
from lite_targets.cpu.compiler.kernels.rows import RowBatch, RowChunk, RowStage
from lite_targets.cpu.compiler.planning.views import View, estimate_dim


def get_monoid(isa: Isa, kind: str, dtype: DType) -> tuple[Callable[[Reg, Reg], Reg], float]:
    """Return the operation and the identity of a `max`, `min`, `prod` or `sum` in `dtype`."""
    lowest, highest = get_value_range(dtype)
    monoids: dict[str, tuple[Callable[[Reg, Reg], Reg], float]] = {
        "max": (isa.maximum, lowest),
        "min": (isa.minimum, highest),
        "prod": (operator.mul, 1),
        "sum": (operator.add, -0.0),
    }
    return monoids[kind]


class Reduce(RowStage):
    """The maximum, minimum, product, sum or mean of each row."""

    name = "reduce"
    chunk_vectors = 4

    def __init__(self, node: Node, source: View, epilogue: Epilogue) -> None:
        super().__init__(node, source, epilogue)
        assert isinstance(node.op, ReduceOp)
        self.work_per_element = 2 * estimate_dim(self.length)
        self.has_ordered_sums = node.op.has_ordered_sum(node)
        self.is_sequential = self.has_ordered_sums and node.op.axes[0] < node.output.rank - 1

    def emit_rows(self, batch: RowBatch) -> None:
        assert isinstance(self.node.op, ReduceOp)
        kind = self.node.op.kind
        isa = batch.call.emitter.isa
        if kind in ("max", "min", "prod"):
            monoid = get_monoid(isa, kind, self.dtype)
            total = batch.emit_reduction(lambda chunk: chunk.real, *monoid)
        elif self.input_value.quantization:
            total = batch.emit_sum(
                lambda chunk: emit_subtract_zero_point(
                    chunk.tile, chunk.lanes, self.input_value, chunk.stored
                ),
                INT32,
            )
            total *= load_scale(batch.make_tile(), batch.packet, self.input_value)
        else:
            total = batch.emit_sum(lambda chunk: chunk.real)
        batch.emit_row_results(total / batch.float_length if kind == "mean" else total)


class MatrixVectorProduct(RowStage):
    """The dot product of each row and a `vector`, which is broadcast to the shape of `source`."""

    name = "matrix_vector"
    chunk_vectors = 4

    def __init__(self, node: Node, source: View, vector: View, epilogue: Epilogue) -> None:
        super().__init__(node, source, epilogue)
        self.vector, self.is_exact = vector, self.dtype.kind != "f"
        self.work_per_element = 2 * estimate_dim(self.length)

    @property
    def input_views(self) -> list[View]:
        return [*super().input_views, self.vector]

    def emit_rows(self, batch: RowBatch) -> None:
        vector = Cursor(self.vector, [batch.call.get_row_pointer(self.vector, batch.rows[0])])

        def emit_product(chunk: RowChunk) -> Reg:
            return chunk.stored * vector.advance(0, chunk.tile.block.start).load(chunk.lanes)

        batch.emit_row_results(batch.emit_sum(emit_product))


class CumulativeReduce(RowStage):
    """The cumulative sum or product along each row."""

    name = "accumulate"
    is_sequential = True
    work_per_element = 2

    def __init__(self, node: Node, source: View, epilogue: Epilogue) -> None:
        super().__init__(node, source, epilogue)
        self.chunk_vectors = 8 if self.dtype.itemsize <= 4 else 4

    def emit_rows(self, batch: RowBatch) -> None:
        assert isinstance(self.node.op, CumulativeReduceOp)
        emitter = batch.call.emitter
        combine, identity = get_monoid(emitter.isa, self.node.op.kind, self.dtype)
        total = [emitter.make_literal(identity, self.dtype, len(batch.packet))]
        for chunk in batch.emit_chunk_loop(total):
            total[0] = combine(total[0], chunk.real)
            self.epilogue.emit_vector(chunk.tile, chunk.lanes, total[0])


class Normalize(RowStage):
    """Layer normalization of each row, or RMS normalization if the operator is not centered."""

    name = "normalize"
    work_per_element = 10
    chunk_vectors = 2

    def __init__(self, node: Node, source: View, epilogue: Epilogue) -> None:
        super().__init__(node, source, epilogue)
        self.is_exact = self.has_ordered_sums = not node.op.has_float_sum(node)

    def emit_rows(self, batch: RowBatch) -> None:
        op = self.node.op
        assert isinstance(op, NormalizeOp)
        mean = batch.emit_sum(lambda chunk: chunk.real) / batch.float_length if op.centred else 0.0

        def emit_squared_deviation(chunk: RowChunk) -> Reg:
            deviation = chunk.real - mean
            return deviation * deviation

        factor = 1.0 / batch.call.emitter.isa.sqrt(
            batch.emit_sum(emit_squared_deviation) / batch.float_length + op.epsilon
        )
        for chunk in batch.emit_chunk_loop():
            self.epilogue.emit_vector(chunk.tile, chunk.lanes, (chunk.real - mean) * factor)
