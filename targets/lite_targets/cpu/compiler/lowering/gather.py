"""Rules for gather, pick and scatter."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lite.dtypes import INT32, INT64
from lite.ir.extent import Dim, Shape, get_bounds
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.ops.indexing import GatherNd, Iota, Scatter
from lite.ops.movement import Gather, Reshape
from lite_targets.cpu.compiler.codegen.quantized_storage import convert_signedness
from lite_targets.cpu.compiler.kernels import gather
from lite_targets.cpu.compiler.lowering.context import Lowering
from lite_targets.cpu.compiler.lowering.dense import require_dense_view
from lite_targets.cpu.compiler.lowering.rules import register_native_rule
from lite_targets.cpu.compiler.lowering.selection import (
    Encoding,
    define_result,
    has_one_scale,
    require_contiguous,
)
from lite_targets.cpu.compiler.planning.views import View


class _AffineIndices(NamedTuple):
    """Indices that begin at `first`, and advance by one of `steps` along each of their axes.

    They become part of a table's strides, so that kernels neither load nor check them.
    """

    first: int
    steps: tuple[int, ...]


def _check_table_zero_point(node: Node) -> str | None:
    """Reject a 32-bit table with a zero point, since its dequantized constant would be rounded."""
    table = node.inputs[0]
    if table.quantization and table.dtype.itemsize == 4 and table.quantization.zero_point.any():
        return f"a table of {table.dtype} must have a zero point of 0, got {table.quantization}"
    return None


@register_native_rule(Gather, GatherNd, unless=(_check_table_zero_point,), takes_epilogue=False)
def _lower_gather(lowering: Lowering, group: list[Node]) -> None:
    node = group[0]
    first_axis, wraps = 0, True
    if isinstance(node.op, Gather):
        first_axis, wraps = node.op.axis % node.inputs[0].rank, node.op.wraps
    tables, encoding = _get_table_views(lowering, node.inputs[0], node.output)
    tables, axes = _align_operands(lowering, tables, node.inputs[1:], first_axis, node.output.shape)
    with define_result(lowering, node.output, encoding) as result:
        lowering.add_stage(gather.Gather(node, result, tables, axes, wraps))


def _get_table_views(
    lowering: Lowering, table: Value, result: Value
) -> tuple[list[View], Encoding]:
    """Return the tables that the kernel reads, and the encoding of the rows that it writes.

    A quantized table stays quantized in memory, even if it is a constant.
    """
    quantization, real_encoding = table.quantization, Encoding.from_real_value(table)
    if quantization is None or table.dtype.itemsize == 4:
        return [lowering.buffers.get_source_view(table)], real_encoding
    data = table.data if table.is_constant else None
    stored = lowering.buffers.get_source_view(table) if data is None else View.from_constant(data)
    if has_one_scale(table) and table.has_same_encoding(result):
        return [stored], Encoding(table.dtype, quantization, stored.dtype)
    zero_point = convert_signedness(quantization.zero_point, table.dtype, stored.dtype)
    parameters = [
        View.from_constant(quantization.reshape_to_axis(x, table.rank)).broadcast_to(table.shape)
        for x in (quantization.scale, zero_point.astype(INT32))
    ]
    return [stored, *parameters], real_encoding


def _align_operands(
    lowering: Lowering,
    tables: Sequence[View],
    indices: Sequence[Value],
    first_axis: int,
    shape: Shape,
) -> tuple[list[View], list[gather.IndexedAxis]]:
    """Return views of `shape` of `tables`, and their axes from `first_axis` that `indices` address.

    `shape` is that of the tables, with the common shape of `indices` in place of those axes.
    """
    end_axis = first_axis + len(indices)
    inner_rank = len(tables[0].shape) - end_axis
    index_rank = len(shape) - first_axis - inner_rank
    aligned_tables = [
        table.replace_layout(
            shape, table.strides[:first_axis] + (0,) * index_rank + table.strides[end_axis:]
        )
        for table in tables
    ]
    axes = []
    for axis, value in enumerate(indices, first_axis):
        size, strides = tables[0].shape[axis], [table.strides[axis] for table in tables]
        if affine := _try_get_affine_indices(lowering, value, size):
            steps = (0,) * (len(shape) - inner_rank - value.rank) + affine.steps + (0,) * inner_rank
            aligned_tables = [
                View(
                    table.buffer,
                    shape,
                    tuple(x + step * stride for x, step in zip(table.strides, steps, strict=True)),
                    table.offset + affine.first * stride,
                )
                for table, stride in zip(aligned_tables, strides, strict=True)
            ]
            continue
        view = lowering.buffers.get_source_view(value)
        view = view.replace_layout(view.shape + (1,) * inner_rank, view.strides + (0,) * inner_rank)
        axes.append(gather.IndexedAxis(view.broadcast_to(shape), size, strides))
    return aligned_tables, axes


def _try_get_affine_indices(lowering: Lowering, value: Value, size: Dim) -> _AffineIndices | None:
    """Return the indices `value` as an affine function, if they are one and lie in `[0, size)`."""
    if not value.is_constant:
        return _try_get_iota_indices(lowering, value, size)
    if value.size == 0:
        return None
    data = value.get_real_data()
    if int(data.min()) < 0 or int(data.max()) >= get_bounds(size)[0]:
        return None
    differences = [np.diff(data.astype(INT64), axis=axis) for axis in range(data.ndim)]
    steps = tuple(int(x.flat[0]) if x.size else 0 for x in differences)
    is_affine = all((x == step).all() for x, step in zip(differences, steps, strict=True))
    return _AffineIndices(int(data.flat[0]), steps) if is_affine else None


def _try_get_iota_indices(lowering: Lowering, value: Value, size: Dim) -> _AffineIndices | None:
    """Return the indices `value` if they are an iota of at most `size`, with unit axes added."""
    producer = lowering.producers.get(value)
    if producer and isinstance(producer.op, Reshape):
        producer = lowering.producers.get(producer.inputs[0])
    if not (producer and isinstance(producer.op, Iota)):
        return None
    length = producer.op.length
    if [dim for dim in value.shape if dim != 1] != [length] or get_bounds(size - length)[0] < 0:
        return None
    return _AffineIndices(0, tuple(int(dim != 1) for dim in value.shape))


@register_native_rule(Scatter, unless=(), takes_epilogue=False)
def _lower_scatter(lowering: Lowering, group: list[Node]) -> None:
    """Copy the first input to the result, and apply the updates there."""
    node, buffers = group[0], lowering.buffers
    assert isinstance(node.op, Scatter)
    x, updates, *indices = node.inputs
    result = node.output
    update_view = buffers.get_source_view(updates)
    if (
        node.op.reduction == "none"
        and has_one_scale(result)
        and updates.has_same_encoding(result)
        and not updates.is_constant
    ):
        storage_dtype = buffers.get_destination_view(result).dtype
        encoding = Encoding(result.dtype, result.quantization, storage_dtype)
        if update_view.dtype != storage_dtype:
            update_view = require_contiguous(lowering, update_view, encoding)
    else:
        encoding = Encoding.from_real_value(result)
        if update_view.dtype != encoding.dtype:
            update_view = require_dense_view(lowering, updates)
    with define_result(lowering, result, encoding) as table:
        source = buffers.get_source_view(x)
        lowering.add_copy(x, source, encoding.make_value(), table, is_named=False)
        tables, axes = _align_operands(lowering, [table], indices, 0, updates.shape)
        lowering.add_stage(gather.Scatter(node, update_view, tables, axes, wraps=True))
