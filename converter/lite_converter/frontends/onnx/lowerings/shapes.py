"""ONNX's constants, shape arithmetic and data movement."""

from itertools import pairwise

import numpy as np

from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.extent import UNBOUNDED, Shape, minimum
from lite.ir.value import Value
from lite.ops.logic import Where
from lite.ops.movement import Concat
from lite_converter.building.builder import (
    Builder,
    check_length,
    get_constant_data,
    normalize_axis,
)
from lite_converter.building.symbolic_shapes import is_known
from lite_converter.frontends.common import data_shapes, tensor_ops
from lite_converter.frontends.onnx.context import OnnxNode, register_lowering
from lite_converter.frontends.onnx.lowerings import dynamic_axes
from lite_converter.frontends.onnx.tensors import Item

_CONSTANT_FORMS = {
    "value": None,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


@register_lowering("Constant")
def _lower_constant(b: Builder, node: OnnxNode) -> Value:
    for name, dtype in _CONSTANT_FORMS.items():
        if name in node.unread_attributes:
            return b.add_constant(node.get_attribute(name), dtype)
    raise UnsupportedError(
        f"expected one of the attributes {list(_CONSTANT_FORMS)}, "
        f"got {sorted(node.unread_attributes)}"
    )


@register_lowering("Identity")
def _lower_identity(b: Builder, node: OnnxNode) -> Item:
    return node.get_item(0) or node[0]


@register_lowering("Dropout")
def _lower_dropout(b: Builder, node: OnnxNode) -> list[Value]:
    training = node.get_optional(2)
    if training is not None and get_constant_data(training, "training_mode").any():
        raise UnsupportedError("training_mode must be false, got true")
    # These attributes apply only to training.
    node.get_attribute("ratio", 0)
    node.get_attribute("seed", 0)
    mask = b.add_constant(1, bool if node.opset >= 10 else node[0].real_dtype)
    return [node[0], tensor_ops.build_expand(b, mask, node[0].shape)]


@register_lowering("Shape")
def _lower_shape(b: Builder, node: OnnxNode) -> Value:
    return b.add_dim_vector(
        node[0].shape[node.get_attribute("start", 0) : node.get_attribute("end", None)]
    )


@register_lowering("Size")
def _lower_size(b: Builder, node: OnnxNode) -> Value:
    return b.reshape(b.add_dim_vector([node[0].size]), ())


@register_lowering("ConstantOfShape")
def _lower_constant_of_shape(b: Builder, node: OnnxNode) -> Value:
    fill = b.reshape(b.add_constant(node.get_attribute("value", np.float32(0))), ())
    return tensor_ops.build_expand(b, fill, b.read_dims(node[0], "the shape"))


@register_lowering("Expand")
def _lower_expand(b: Builder, node: OnnxNode) -> Value:
    return tensor_ops.build_expand(b, node[0], node.read_dims(1, "shape"))


@register_lowering("Tile")
def _lower_tile(b: Builder, node: OnnxNode) -> Value:
    return tensor_ops.build_tile(b, node[0], node.read_dims(1, "repeats"))


@register_lowering("Reshape")
def _lower_reshape(b: Builder, node: OnnxNode) -> Value:
    return data_shapes.build_reshape(b, node[0], node[1], not node.get_attribute("allowzero", 0))


@register_lowering("Range")
def _lower_range(b: Builder, node: OnnxNode) -> Value:
    node.get_choice("stash_type", 1)
    return data_shapes.build_range(b, node[0], node[1], node[2])


@register_lowering("Flatten")
def _lower_flatten(b: Builder, node: OnnxNode) -> Value:
    x, axis = node[0], node.get_attribute("axis", 1)
    return tensor_ops.flatten_to_matrix(
        b, x, axis if axis == x.rank else normalize_axis(axis, x.rank)
    )


@register_lowering("Unsqueeze")
def _lower_unsqueeze(b: Builder, node: OnnxNode) -> Value:
    if dynamic_axes.has_data_axes(node, 1):
        return dynamic_axes.unsqueeze_data_axes(b, node[0], node[1])
    return tensor_ops.build_unsqueeze(b, node[0], node.get_dims(1, "axes"))


@register_lowering("Transpose")
def _lower_transpose(b: Builder, node: OnnxNode) -> Value:
    return b.transpose(node[0], node.get_attribute("perm", range(node[0].rank)[::-1]))


@register_lowering("Concat")
def _lower_concat(b: Builder, node: OnnxNode) -> Value:
    return b.add_op(Concat(node.get_axis()), *node.list_inputs())


@register_lowering("Slice")
def _lower_slice(b: Builder, node: OnnxNode) -> Value:
    x = node[0]
    if dynamic_axes.has_data_axes(node, 3):
        starts, ends, steps = (
            dynamic_axes.spread_over_axes(b, node.get_optional(index), node[3], x.rank, default)
            for index, default in ((1, 0), (2, UNBOUNDED), (4, 1))
        )
        axes = list(range(x.rank))
    else:
        starts, ends = node.read_signed_dims(1, "starts"), node.read_signed_dims(2, "ends")
        axes = [normalize_axis(i, x.rank) for i in node.get_dims(3, "axes", range(len(starts)))]
        steps = node.read_signed_dims(4, "steps", [1] * len(starts))
    for name, values in (("ends", ends), ("axes", axes), ("steps", steps)):
        check_length(name, values, len(starts))
    ranges = zip(starts, ends, steps, strict=True)
    return data_shapes.build_slice(b, x, dict(zip(axes, ranges, strict=True)))


@register_lowering("Split")
def _lower_split(b: Builder, node: OnnxNode) -> list[Value]:
    x, axis, output_count = node[0], node.get_axis(0), len(node.output_mask)
    if (declared := node.get_attribute("num_outputs", output_count)) != output_count:
        raise MalformedModelError(
            f"num_outputs must be the output count {output_count}, got {declared}"
        )
    dim = x.shape[axis]
    ends = [
        minimum((dim + output_count - 1) // output_count * part, dim)
        for part in range(output_count + 1)
    ]
    default_sizes = [end - start for start, end in pairwise(ends)]
    return tensor_ops.build_split(b, x, axis, node.read_dims(1, "split", ()) or default_sizes)


def _read_pads(b: Builder, node: OnnxNode) -> tuple[Shape, Shape]:
    """Return the padding of the `Pad` node before and after each axis of its input."""
    rank = node[0].rank
    if dynamic_axes.has_data_axes(node, 3):
        sides = tensor_ops.build_unstack(b, b.reshape(node[1], (2, -1)), 0, 2)
        before, after = (dynamic_axes.spread_over_axes(b, x, node[3], rank, 0) for x in sides)
        return before, after
    pads = node.read_signed_dims(1, "pads")
    axes = [normalize_axis(axis, rank) for axis in node.get_dims(3, "axes", range(rank))]
    check_length("pads", pads, 2 * len(axes))
    before, after = (
        tuple(dict(zip(axes, side_pads, strict=True)).get(axis, 0) for axis in range(rank))
        for side_pads in (pads[: len(axes)], pads[len(axes) :])
    )
    return before, after


@register_lowering("Pad")
def _lower_pad(b: Builder, node: OnnxNode) -> Value:
    x, (before, after) = node[0], _read_pads(b, node)
    mode = node.get_choice("mode", "constant", "reflect", "edge", "wrap")
    fill = node.get_optional(2)
    if mode != "constant" or fill is None or fill.size == 0:
        return tensor_ops.build_pad(b, x, before, after, mode, node.get_attribute("value", 0.0))
    if is_known(fill):
        value = b.reshape(fill, ()).get_real_data().item()
        if float(value) == value:
            return tensor_ops.build_pad(b, x, before, after, mode, float(value))
    interior_mask = tensor_ops.build_pad(
        b, tensor_ops.build_expand(b, b.add_constant(True), x.shape), before, after
    )
    return b.add_op(
        Where(), interior_mask, tensor_ops.build_pad(b, x, before, after), b.reshape(fill, ())
    )


@register_lowering("DepthToSpace")
def _lower_depth_to_space(b: Builder, node: OnnxNode) -> Value:
    is_depth_last = node.get_choice("mode", "DCR", "CRD") == "DCR"
    return tensor_ops.build_depth_to_space(
        b, node[0], node.get_attribute("blocksize"), is_depth_last
    )


@register_lowering("SpaceToDepth")
def _lower_space_to_depth(b: Builder, node: OnnxNode) -> Value:
    (batch, channels, *spatial_shape), block_size = node[0].shape, node.get_attribute("blocksize")
    height, width = (dim // block_size for dim in spatial_shape)
    is_depth_last = node.get_choice("mode", "DCR", "CRD") == "DCR"
    split_shape = (batch, channels, height, block_size, width, block_size)
    order = (0, 3, 5, 1, 2, 4) if is_depth_last else (0, 1, 3, 5, 2, 4)
    return tensor_ops.regroup_axes(
        b, node[0], split_shape, order, (batch, channels * block_size**2, height, width)
    )
