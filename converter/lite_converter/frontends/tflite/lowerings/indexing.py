"""Lowerings of the gather, scatter, one-hot and diagonal operators."""

from lite.dtypes import INT64
from lite.errors import MalformedModelError
from lite.ir.extent import Shape, minimum
from lite.ir.value import Value
from lite.ops.indexing import GatherNd, Scatter
from lite.ops.logic import Compare, Where
from lite.ops.movement import Broadcast, Gather, invert_permutation
from lite_converter.building.builder import Builder, normalize_axis
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.tflite.context import TfliteNode, register_lowering


@register_lowering("GATHER")
def _lower_gather(builder: Builder, node: TfliteNode) -> Value:
    """Lower GATHER to a slice for a constant scalar index, and to `GatherNd` if it is batched."""
    x, indices = node[0], node[1]
    axis, batch_dims = normalize_axis(node.get_option("Axis"), x.rank), node.get_option("BatchDims")
    batch_dims += indices.rank if batch_dims < 0 else 0
    if not 0 <= batch_dims <= min(axis, indices.rank):
        raise MalformedModelError(
            f"BatchDims must be in [0, {min(axis, indices.rank)}] "
            f"for axis {axis} and indices {indices}, got {batch_dims}"
        )
    if indices.is_constant and indices.rank == 0 and not x.is_constant:
        return tensor_ops.build_squeeze(
            builder, tensor_ops.slice_axis(builder, x, axis, node.get_scalar_dim(1), 1), [axis]
        )
    if not batch_dims:
        return builder.add_op(Gather(axis, wraps=False), x, indices)
    output_shape = (*x.shape[:axis], *indices.shape[batch_dims:])
    leading_indices = [
        tensor_ops.build_axis_indices(builder, output_shape, leading_axis)
        for leading_axis in range(axis)
    ]
    return builder.add_op(
        GatherNd(),
        x,
        *leading_indices,
        tensor_ops.build_unsqueeze(builder, indices, range(batch_dims, axis)),
    )


@register_lowering("EMBEDDING_LOOKUP")
def _lower_embedding_lookup(builder: Builder, node: TfliteNode) -> Value:
    return builder.add_op(Gather(0, wraps=False), node[1], node[0])


@register_lowering("GATHER_ND")
def _lower_gather_nd(builder: Builder, node: TfliteNode) -> Value:
    coordinates = tensor_ops.split_coordinates(builder, node[1])
    return builder.add_op(
        Gather(0, wraps=False) if len(coordinates) == 1 else GatherNd(), node[0], *coordinates
    )


@register_lowering("SCATTER_ND")
def _lower_scatter_nd(builder: Builder, node: TfliteNode) -> Value:
    shape = node.read_sizes(builder, 2)
    zeros = builder.add_op(Broadcast(shape), builder.add_constant(0, node[1].real_dtype))
    return builder.add_op(
        Scatter("add"), zeros, node[1], *tensor_ops.split_coordinates(builder, node[0])
    )


@register_lowering("ONE_HOT")
def _lower_one_hot(builder: Builder, node: TfliteNode) -> Value:
    on_value, off_value = builder.reshape(node[2], ()), builder.reshape(node[3], ())
    (depth,) = node.read_sizes(builder, 1, 1)
    return tensor_ops.build_one_hot(
        builder, node[0], depth, node.get_option("Axis"), on_value, off_value
    )


@register_lowering("REVERSE_SEQUENCE")
def _lower_reverse_sequence(builder: Builder, node: TfliteNode) -> Value:
    """Reverse the first `lengths[i]` steps of each item `i` of the batch."""
    x = node[0]
    axes = [normalize_axis(node.get_option(name), x.rank) for name in ("BatchDim", "SeqDim")]
    if axes[0] == axes[1]:
        raise MalformedModelError(f"BatchDim and SeqDim must differ, got {axes[0]} for both")
    order = (*axes, *(axis for axis in range(x.rank) if axis not in axes))
    x = builder.transpose(x, order)
    items, steps = (tensor_ops.build_axis_indices(builder, x.shape[:2], axis) for axis in (0, 1))
    lengths = Expression(builder, builder.reshape(builder.cast(node[1], INT64), items.shape))
    sources = lengths.apply_op(Compare(">"), steps).apply_op(Where(), lengths - 1 - steps, steps)
    result = builder.add_op(GatherNd(), x, items, sources.value)
    return builder.transpose(result, invert_permutation(order))


def _build_diagonal(builder: Builder, shape: Shape, diagonal: Value, background: Value) -> Value:
    """Return matrices of `shape` that have `diagonal`, and equal `background` elsewhere."""
    *batch_shape, row_count, column_count = shape
    length = minimum(row_count, column_count)
    column = builder.reshape(diagonal, (*batch_shape, length, 1))
    no_pads = (0,) * len(shape)
    column = tensor_ops.build_pad(builder, column, no_pads, (*no_pads[2:], row_count - length, 0))
    indices = (tensor_ops.build_axis_indices(builder, shape[-2:], axis) for axis in (0, 1))
    return builder.add_op(Where(), builder.add_op(Compare("=="), *indices), column, background)


@register_lowering("MATRIX_DIAG")
def _lower_matrix_diag(builder: Builder, node: TfliteNode) -> Value:
    x = node[0]
    zero = builder.add_constant(0, x.real_dtype)
    return _build_diagonal(builder, (*x.shape, x.shape[-1]), x, zero)


@register_lowering("MATRIX_SET_DIAG")
def _lower_matrix_set_diag(builder: Builder, node: TfliteNode) -> Value:
    return _build_diagonal(builder, node[0].shape, node[1], node[0])
