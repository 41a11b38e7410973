"""Lowerings of the operators that rearrange, concatenate or generate tensors."""

from typing import Any

import numpy as np

from lite.errors import MalformedModelError
from lite.ir.extent import Shape, product
from lite.ir.value import Value
from lite.ops.indexing import Iota
from lite.ops.movement import Broadcast, Concat
from lite_converter.building.builder import Builder, normalize_axis
from lite_converter.building.symbolic_shapes import compare_dims, is_known
from lite_converter.frontends.common import data_shapes, tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.tflite.context import TfliteNode, register_lowering


def get_new_shape(node: TfliteNode) -> Shape:
    """Return the shape for RESHAPE. Old files store it as an option, with `[0]` for a scalar."""
    shape_input, shape_option = node.get_optional(1), node.get_option("NewShape", [])
    if shape_input is not None and shape_input.rank == 1:
        return node.get_dims(1)
    return () if shape_option == [0] else tuple(shape_option)


@register_lowering("RESHAPE")
def _lower_reshape(builder: Builder, node: TfliteNode) -> Value:
    if (shape := node.get_optional(1)) and shape.rank == 1 and not shape.is_constant:
        node.get_option("NewShape", [])
        return data_shapes.build_reshape(builder, node[0], shape)
    return builder.reshape(node[0], get_new_shape(node))


@register_lowering("SQUEEZE")
def _lower_squeeze(builder: Builder, node: TfliteNode) -> Value:
    return tensor_ops.build_squeeze(builder, node[0], node.get_option("SqueezeDims") or None)


@register_lowering("EXPAND_DIMS")
def _lower_expand_dims(builder: Builder, node: TfliteNode) -> Value:
    return tensor_ops.build_unsqueeze(builder, node[0], node.get_integers(1))


@register_lowering("TRANSPOSE")
def _lower_transpose(builder: Builder, node: TfliteNode) -> Value:
    rank = node[0].rank
    return builder.transpose(
        node[0], [normalize_axis(axis, rank) for axis in node.get_integers(1, rank)]
    )


@register_lowering("CONCATENATION")
def _lower_concatenation(builder: Builder, node: TfliteNode) -> Value:
    axis = normalize_axis(node.get_option("Axis"), node[0].rank)
    if len(ranks := {part.rank for part in node.list_inputs()}) > 1:
        raise MalformedModelError(f"the inputs must have one rank, got {sorted(ranks)}")
    parts = [part for part in node.list_inputs() if part.shape[axis] != 0] or [node[0]]
    return node.apply_activation(builder, builder.add_op(Concat(axis), *parts))


@register_lowering("PACK")
def _lower_pack(builder: Builder, node: TfliteNode) -> Value:
    return tensor_ops.build_stack(builder, node.list_inputs(), node.get_option("Axis"))


@register_lowering("TILE")
def _lower_tile(builder: Builder, node: TfliteNode) -> Value:
    return tensor_ops.build_tile(builder, node[0], node.read_sizes(builder, 1, node[0].rank))


@register_lowering("BROADCAST_TO")
def _lower_broadcast_to(builder: Builder, node: TfliteNode) -> Value:
    return builder.add_op(Broadcast(node.read_sizes(builder, 1)), node[0])


@register_lowering("FILL")
def _lower_fill(builder: Builder, node: TfliteNode) -> Value:
    return builder.add_op(Broadcast(node.read_sizes(builder, 0)), node[1])


@register_lowering("ZEROS_LIKE")
def _lower_zeros_like(builder: Builder, node: TfliteNode) -> Value:
    return builder.add_op(Broadcast(node[0].shape), builder.add_constant(0, node[0].real_dtype))


@register_lowering("SHAPE")
def _lower_shape(builder: Builder, node: TfliteNode) -> Value:
    return node.cast_to_output_dtype(builder, builder.add_dim_vector(node[0].shape))


@register_lowering("RANK")
def _lower_rank(builder: Builder, node: TfliteNode) -> Value:
    return node.cast_to_output_dtype(builder, builder.add_constant(node[0].rank))


@register_lowering("BROADCAST_ARGS")
def _lower_broadcast_args(builder: Builder, node: TfliteNode) -> Value:
    shapes = [node.read_sizes(builder, index) for index in (0, 1)]
    first, second = ((1,) * (max(map(len, shapes)) - len(dims)) + dims for dims in shapes)
    dims = [
        x if y == 1 else x + compare_dims("==", x, 1) * (y - x)
        for x, y in zip(first, second, strict=True)
    ]
    return node.cast_to_output_dtype(builder, builder.add_dim_vector(dims))


@register_lowering("RANGE")
def _lower_range(builder: Builder, node: TfliteNode) -> Value:
    if len(dtypes := {str(x.real_dtype) for x in (*node.list_inputs(), *node.results)}) > 1:
        raise MalformedModelError(f"the operands must have one type, got {sorted(dtypes)}")
    if not all(map(is_known, node.list_inputs())):
        return data_shapes.build_range(builder, *node.list_inputs())
    parameters: list[Any] = [node.get_number(index) for index in range(3)]
    if isinstance(parameters[0], float):
        start, limit, step = parameters = list(np.float32(parameters))
        if step != 0 and not np.isfinite((limit - start) / step):
            raise MalformedModelError(f"the range from {start} to {limit} by {step} is not finite")
    length = tensor_ops.compute_range_length(*parameters)
    indices = node.cast_to_output_dtype(builder, builder.add_op(Iota(length)))
    return (Expression(builder, indices) * node[2] + node[0]).value


@register_lowering("DEPTH_TO_SPACE")
def _lower_depth_to_space(builder: Builder, node: TfliteNode) -> Value:
    (batch_size, height, width, depth), block_size = node[0].shape, node.get_option("BlockSize")
    split_shape = (batch_size, height, width, block_size, depth // block_size)
    return tensor_ops.regroup_axes(
        builder,
        node[0],
        split_shape,
        [0, 1, 3, 2, 4],
        (batch_size, height * block_size, width * block_size, depth // block_size**2),
    )


@register_lowering("SPACE_TO_DEPTH")
def _lower_space_to_depth(builder: Builder, node: TfliteNode) -> Value:
    (batch_size, height, width, depth), block_size = node[0].shape, node.get_option("BlockSize")
    split_shape = (
        batch_size,
        height // block_size,
        block_size,
        width // block_size,
        depth * block_size,
    )
    return tensor_ops.regroup_axes(
        builder,
        node[0],
        split_shape,
        [0, 1, 3, 2, 4],
        (batch_size, height // block_size, width // block_size, depth * block_size**2),
    )


def _get_block_shape(node: TfliteNode) -> tuple[int, ...]:
    """Return the validated block shape of SPACE_TO_BATCH_ND or BATCH_TO_SPACE_ND."""
    block = node.get_integers(1)
    if not 0 < len(block) < node[0].rank or min(block) < 1:
        raise MalformedModelError(
            f"the block shape must have 1 to {node[0].rank - 1} positive sizes "
            f"for input {node[0]}, got {list(block)}"
        )
    return block


def _get_block_pads(builder: Builder, node: TfliteNode, sign: int) -> tuple[Shape, Shape]:
    """Return the leading and trailing pads of all axes. `sign` is 1 to pad, and -1 to crop."""
    spatial_rank = len(_get_block_shape(node))
    sizes = node.read_sizes(builder, 2, 2 * spatial_rank)
    trailing_pads = (0,) * (node[0].rank - 1 - spatial_rank)
    before, after = (
        (0, *(sign * size for size in sizes[side::2]), *trailing_pads) for side in (0, 1)
    )
    return before, after


@register_lowering("SPACE_TO_BATCH_ND")
def _lower_space_to_batch(builder: Builder, node: TfliteNode) -> Value:
    """Pad, split each spatial axis into (count, block), and move the blocks before the batch."""
    x = tensor_ops.build_pad(builder, node[0], *_get_block_pads(builder, node, 1))
    block = _get_block_shape(node)
    batch_size, trailing_dims, last_axis = x.shape[0], x.shape[1 + len(block) :], 2 * len(block) + 1
    block_counts = [dim // block_size for dim, block_size in zip(x.shape[1:], block, strict=False)]
    split_shape = (
        batch_size,
        *(size for pair in zip(block_counts, block, strict=True) for size in pair),
        product(trailing_dims),
    )
    order = [*range(2, last_axis, 2), 0, *range(1, last_axis, 2), last_axis]
    return tensor_ops.regroup_axes(
        builder, x, split_shape, order, (batch_size * product(block), *block_counts, *trailing_dims)
    )


@register_lowering("BATCH_TO_SPACE_ND")
def _lower_batch_to_space(builder: Builder, node: TfliteNode) -> Value:
    """Split the blocks off the batch axis, interleave them with the spatial axes, and crop."""
    x, block = node[0], _get_block_shape(node)
    spatial_rank = len(block)
    batch_size = x.shape[0] // product(block)
    block_counts = x.shape[1 : 1 + spatial_rank]
    trailing_dims = x.shape[1 + spatial_rank :]
    order = [
        spatial_rank,
        *(axis for i in range(spatial_rank) for axis in (spatial_rank + 1 + i, i)),
        2 * spatial_rank + 1,
    ]
    merged_shape = (
        batch_size,
        *(dim * block_size for dim, block_size in zip(block_counts, block, strict=True)),
        *trailing_dims,
    )
    uncropped = tensor_ops.regroup_axes(
        builder, x, (*block, batch_size, *block_counts, product(trailing_dims)), order, merged_shape
    )
    return tensor_ops.build_pad(builder, uncropped, *_get_block_pads(builder, node, -1))
