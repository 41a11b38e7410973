"""Lowerings of constants, shape arithmetic and data movement."""

import math

import numpy as np

from lite.dtypes import FLOAT32, DType
from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.extent import UNBOUNDED, Dim, Extent, Shape, get_bounds, maximum, product
from lite.ir.value import Value
from lite.ops.control_flow import Assume
from lite.ops.indexing import Iota
from lite.ops.movement import Concat, Gather
from lite_converter.building.builder import Builder, normalize_axis
from lite_converter.building.symbolic_shapes import is_negative
from lite_converter.frontends.common import tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.paddle.context import PaddleNode, convert_number, register_lowering

_PAD_MODES = {
    "constant": "constant", "reflect": "reflect", "edge": "edge", "replicate": "edge",
    "circular": "wrap",
}  # fmt: skip


def _parse_number(node: PaddleNode, text: str) -> float:
    """Parse the `str_value` attribute `text`. Paddle 3 also parses integers as float64."""
    is_integer = text.removeprefix("-").isdecimal() and node.state.paddle_major_version < 3
    try:
        return int(text) if is_integer else float(text)
    except ValueError as error:
        raise MalformedModelError(f"str_value must be a number, got {text!r}") from error


def _build_filled_tensor(
    builder: Builder, node: PaddleNode, shape: Shape, default: DType = FLOAT32
) -> Value:
    """Return a tensor of `shape` with the fill value of `node`, and its dtype or `default`."""
    dtype = node.get_dtype("dtype", default)
    text = node.get_string("str_value", "")
    number = 0 if node.get_optional("ValueTensor value") else node.get_number("value", 0)
    if text:  # `str_value` has full precision, whereas `value` is rounded to float32.
        number = _parse_number(node, text)
    fill = node.get_optional("ValueTensor value") or builder.add_constant(number)
    return tensor_ops.build_expand(builder, builder.reshape(builder.cast(fill, dtype), ()), shape)


@register_lowering("fill_constant", pir="full full_with_tensor", inputs="ValueTensor ShapeTensor")
def _lower_full(builder: Builder, node: PaddleNode) -> Value:
    return _build_filled_tensor(builder, node, node.get_dims("ShapeTensor ShapeTensorList shape"))


@register_lowering("fill_any_like fill_zeros_like", pir="full_like", inputs="X ValueTensor")
def _lower_full_like(builder: Builder, node: PaddleNode) -> Value:
    return _build_filled_tensor(builder, node, node["X"].shape, node["X"].real_dtype)


@register_lowering("fill_constant_batch_size_like", pir="full_batch_size_like", inputs="Input")
def _lower_full_batch_like(builder: Builder, node: PaddleNode) -> Value:
    """Fill a tensor with the batch size of `Input`, which is its sequence count if it has a LoD."""
    x, shape = node["Input"], list(node.get_dims("shape"))
    axis = normalize_axis(node.get_integer("input_dim_idx", 0), x.rank)
    levels = node.state.lods[x].levels if x in node.state.lods and axis == 0 else ()
    batch_axis = normalize_axis(node.get_integer("output_dim_idx", 0), len(shape))
    shape[batch_axis] = levels[-1].shape[0] - 1 if levels else x.shape[axis]
    return _build_filled_tensor(builder, node, tuple(shape))


@register_lowering("assign_value", pir="assign_value full_int_array")
def _lower_constant(builder: Builder, node: PaddleNode) -> Value:
    node.ignore_fields("X")  # The in-place form overwrites `X` without reading it.
    names = "value values fp32_values fp64_values int32_values int64_values bool_values"
    values = max(map(node.get_numbers, names.split()), key=len)
    dtype = node.get_dtype("dtype")
    vector = builder.add_constant([convert_number(value, dtype) for value in values], dtype)
    return builder.reshape(vector, node.get_integers("shape", (len(values),)))


@register_lowering("range", pir="arange", inputs="Start End Step")
def _lower_range(builder: Builder, node: PaddleNode) -> Value:
    start, end, step = (_get_range_operand(node, slot) for slot in ("Start", "End", "Step"))
    if len({isinstance(operand, float) for operand in (start, end, step)}) > 1:
        start, end, step = (node.get_number(slot) for slot in ("Start", "End", "Step"))
    dtype = node.get_dtype("dtype", node["Start"].real_dtype)
    length = tensor_ops.compute_range_length(start, end, step)
    counter = Expression(builder, builder.cast(builder.add_op(Iota(length)), dtype))
    first, increment = (
        builder.reshape(builder.cast(node[slot], dtype), ()) for slot in ("Start", "Step")
    )
    return (counter * increment + first).value


def _get_range_operand(node: PaddleNode, slot: str) -> Dim | float:
    """Return the scalar input `slot` as a finite float or a possibly symbolic integer."""
    if node.get_input(slot, "iuf").real_dtype.kind != "f":
        return node.get_dims(slot, lengths=[1])[0]
    if not math.isfinite(value := node.get_number(slot)):
        raise MalformedModelError(f"{slot} must be finite, got {value}")
    return value


@register_lowering("assign share_data moving_average_abs_max_scale", inputs="X InAccum InState")
def _lower_identity(builder: Builder, node: PaddleNode) -> Value:
    node.ignore_fields("InAccum InState")  # Observer statistics, which affect only training.
    return node["X"]


@register_lowering("shape", pir="shape shape64", inputs="Input")
def _lower_shape(builder: Builder, node: PaddleNode) -> Value:
    dtype = np.dtype("int64" if node.kind == "shape64" else "int32")
    return builder.cast(builder.add_dim_vector(node["Input"].shape), dtype)


@register_lowering("reshape reshape2", pir="reshape legacy_reshape", inputs="X shape")
def _lower_reshape(builder: Builder, node: PaddleNode) -> Value:
    """Lower a reshape, in which a dimension of 0 copies the input's dimension at that index."""
    x, shape = node["X"], node.get_dims("ShapeTensor Shape shape")
    return builder.reshape(
        x, [x.shape[normalize_axis(i, x.rank)] if dim == 0 else dim for i, dim in enumerate(shape)]
    )


@register_lowering("flatten flatten2", pir="")
def _lower_flatten_to_matrix(builder: Builder, node: PaddleNode) -> Value:
    return tensor_ops.flatten_to_matrix(builder, node["X"], node.get_integer("axis", 1))


@register_lowering("flatten_contiguous_range", pir="flatten")
def _lower_flatten(builder: Builder, node: PaddleNode) -> Value:
    shape = node["X"].shape or (1,)
    first, last = (
        normalize_axis(node.get_integer(end, 1), len(shape)) for end in ("start_axis", "stop_axis")
    )
    return builder.reshape(
        node["X"], (*shape[:first], product(shape[first : last + 1]), *shape[last + 1 :])
    )


@register_lowering("squeeze squeeze2", pir="squeeze", inputs="X axes")
def _lower_squeeze(builder: Builder, node: PaddleNode) -> Value:
    """Lower a squeeze. Paddle keeps an axis in `axes` whose size is not 1."""
    x = node["X"]
    axes = [normalize_axis(axis, max(x.rank, 1)) for axis in node.get_integers("axes", ())]
    if axes and x.rank:
        squeezed_axes = [
            axis for axis in axes if x.shape[axis] == 1 or isinstance(x.shape[axis], Extent)
        ]
        return tensor_ops.build_squeeze(builder, x, squeezed_axes)
    for dim in x.shape:
        if isinstance(dim, Extent):
            message = f"squeeze would drop an axis if {dim} were 1; convert with --input-shape"
            x = builder.add_op(Assume(is_negative(1 - dim), message), x)
    return tensor_ops.build_squeeze(builder, x, None)


@register_lowering("unsqueeze unsqueeze2", pir="unsqueeze", inputs="X axes")
def _lower_unsqueeze(builder: Builder, node: PaddleNode) -> Value:
    x = node["X"]
    for axis in node.get_integers("AxesTensorList AxesTensor axes"):
        x = tensor_ops.build_unsqueeze(builder, x, [axis])
    return x


@register_lowering("transpose transpose2", pir="transpose")
def _lower_transpose(builder: Builder, node: PaddleNode) -> Value:
    node.ignore_fields("data_format")  # The result depends only on the permutation.
    x = node["X"]
    return builder.transpose(
        x, [normalize_axis(axis, x.rank) for axis in node.get_integers("axis perm")]
    )


@register_lowering("concat", inputs="X axis")
def _lower_concat(builder: Builder, node: PaddleNode) -> Value:
    axis = normalize_axis(node.get_integer("AxisTensor axis", 0), node["X"].rank)
    return builder.add_op(Concat(axis), *node.list_inputs("X"))


@register_lowering("stack", outputs="Y")
def _lower_stack(builder: Builder, node: PaddleNode) -> Value:
    return tensor_ops.build_stack(
        builder, node.list_required_inputs("X"), node.get_integer("axis", 0)
    )


@register_lowering("split", inputs="X sections axis")
@register_lowering("", pir="split_with_num", inputs="X axis")
def _lower_split(builder: Builder, node: PaddleNode) -> dict[str, list[Value]]:
    x, count = node["X"], len(node.operation.list_output_names())
    axis = normalize_axis(node.get_integer("AxisTensor axis", 0), x.rank)
    node.ignore_fields("num")  # Redundant with the output count.
    sizes = node.get_dims("SectionsTensorList sections", ()) or [x.shape[axis] // count] * count
    return {"Out": tensor_ops.build_split(builder, x, axis, sizes)}


@register_lowering("unstack", outputs="Y")
@register_lowering("unbind")
def _lower_unstack(builder: Builder, node: PaddleNode) -> dict[str, list[Value]]:
    x, count = node["X"], len(node.operation.list_output_names())
    node.ignore_fields("num")  # Redundant with the output count.
    slot = "Y" if node.kind == "unstack" else "Out"
    return {slot: tensor_ops.build_unstack(builder, x, node.get_integer("axis", 0), count)}


@register_lowering("slice strided_slice", inputs="Input starts ends strides")
def _lower_slice(builder: Builder, node: PaddleNode) -> Value:
    x = node["Input"]
    axes = [normalize_axis(axis, x.rank) for axis in node.get_integers("axes")]
    starts, ends = (
        node.get_dims(f"{name.title()}Tensor {name.title()}TensorList {name}", lengths=[len(axes)])
        for name in ("starts", "ends")
    )
    steps = node.get_integers(
        "StridesTensor StridesTensorList strides", [1] * len(axes), [len(axes)]
    )
    squeezed_axes = [
        normalize_axis(axis, x.rank) for axis in node.get_integers("decrease_axis", ())
    ]
    ranges = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if axis in squeezed_axes and (start, end) == (-1, 0):
            end = UNBOUNDED
        elif step < 0 and node.state.paddle_major_version < 3:
            end = _convert_reverse_end(end, x.shape[axis])
        ranges[axis] = (start, end, step)
    result = tensor_ops.build_squeeze(
        builder, tensor_ops.build_strided_slice(builder, x, ranges), squeezed_axes
    )
    if result.rank:
        return result
    # A scalar has one axis before Paddle 2.5, and from `strided_slice` in any ProgramDesc.
    return builder.expand_to_rank(
        result, 1 if node.operation.kind == "strided_slice" else node.declared_rank
    )


def _convert_reverse_end(end: Dim, size: Dim) -> Dim:
    """Convert Paddle 2's `end` of a negative-step slice of an axis of `size` to NumPy's.

    Of the negative ends, only -1 includes the first element.
    """
    if get_bounds(end)[0] >= 0:
        return end
    if isinstance(end, Extent):
        raise UnsupportedError(f"with a negative step, the end {end} must not become negative")
    return -UNBOUNDED - 1 if end == -1 else maximum(size + end, 0)


@register_lowering("flip")
def _lower_flip(builder: Builder, node: PaddleNode) -> Value:
    x = node["X"]
    for axis in node.get_integers("axis"):
        x = tensor_ops.build_flip(builder, x, normalize_axis(axis, x.rank))
    return x


@register_lowering("gather index_select", inputs="X Index axis")
def _lower_gather(builder: Builder, node: PaddleNode) -> Value:
    node.ignore_fields("overwrite")  # Affects only the gradient.
    indices = node["Index"]
    indices = tensor_ops.build_squeeze(builder, indices, [1]) if indices.rank == 2 else indices
    return builder.add_op(Gather(node.get_integer("Axis axis dim", 0)), node["X"], indices)


@register_lowering("expand_v2", pir="expand", inputs="X shape")
def _lower_expand(builder: Builder, node: PaddleNode) -> Value:
    shape = node.get_dims("Shape expand_shapes_tensor shape")
    return tensor_ops.build_expand(builder, node["X"], [1 if dim == -1 else dim for dim in shape])


@register_lowering("tile expand", pir="tile", inputs="X repeat_times")
def _lower_tile(builder: Builder, node: PaddleNode) -> Value:
    legacy_names = "ExpandTimes expand_times_tensor expand_times"
    repeats = node.get_dims(f"RepeatTimes repeat_times_tensor repeat_times {legacy_names}")
    x = builder.expand_to_rank(node["X"], len(repeats))
    return tensor_ops.build_tile(builder, x, (*[1] * (x.rank - len(repeats)), *repeats))


def _get_pad_value(node: PaddleNode, names: str) -> float:
    return float(convert_number(node.get_number(names, 0), node["X"].real_dtype))


@register_lowering("pad", inputs="X pad_value")
def _lower_pad(builder: Builder, node: PaddleNode) -> Value:
    pads = node.get_dims("paddings", lengths=[2 * node["X"].rank])
    value = _get_pad_value(node, "pad_value")
    return tensor_ops.build_pad(builder, node["X"], pads[::2], pads[1::2], "constant", value)


@register_lowering("pad2d pad3d", pir="pad3d", inputs="X paddings")
def _lower_pad_image(builder: Builder, node: PaddleNode) -> Value:
    rank = 4 if node.kind == "pad2d" else 5
    x = node.get_input("X", min_rank=rank, max_rank=rank)
    pads = node.get_dims("Paddings paddings", lengths=[2 * (rank - 2)])
    mode = _PAD_MODES[node.get_choice("mode", *_PAD_MODES)]
    is_channels_last = node.get_choice("data_format", "NCHW", "NCDHW", "NHWC", "NDHWC").endswith(
        "C"
    )
    # `pad3d` lists the last axis first.
    sides = (pads[::2], pads[1::2]) if node.kind == "pad2d" else (pads[-2::-2], pads[::-2])
    before, after = ((0, *side, 0) if is_channels_last else (0, 0, *side) for side in sides)
    return tensor_ops.build_pad(
        builder, x, before, after, mode, _get_pad_value(node, "value pad_value")
    )


@register_lowering("shuffle_channel channel_shuffle")
def _lower_channel_shuffle(builder: Builder, node: PaddleNode) -> Value:
    x = node.get_input("X", min_rank=4, max_rank=4)
    axis = 3 if node.is_channels_last() else 1
    groups = node.get_integer("group groups", 1, minimum=1)
    grouped_shape = (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])
    order = (*range(axis), axis + 1, axis, *range(axis + 2, 5))
    return tensor_ops.regroup_axes(builder, x, grouped_shape, order, x.shape)


@register_lowering("pixel_shuffle")
def _lower_pixel_shuffle(builder: Builder, node: PaddleNode) -> Value:
    x = node.get_input("X", min_rank=4, max_rank=4)
    factor = node.get_integer("upscale_factor", 1, minimum=1)
    if not node.is_channels_last():
        return tensor_ops.build_depth_to_space(builder, x, factor, False)
    nchw_result = tensor_ops.build_depth_to_space(
        builder, builder.transpose(x, (0, 3, 1, 2)), factor, False
    )
    return builder.transpose(nchw_result, (0, 2, 3, 1))
