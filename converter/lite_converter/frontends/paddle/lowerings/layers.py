"""Lowerings of convolutions, pooling and matrix multiplications. The IR's image layout is NHWC."""

import numpy as np

from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.extent import Shape, get_bounds, maximum, minimum, product
from lite.ir.value import Value
from lite.ir.window import Window
from lite.ops.control_flow import Assume
from lite.ops.elementwise import Add, Clip
from lite.ops.linear import Conv
from lite.ops.movement import Concat
from lite.ops.reduction import AveragePool, MaxPool
from lite_converter.building.builder import Builder
from lite_converter.building.symbolic_shapes import is_negative
from lite_converter.frontends.common import conv_transpose, tensor_ops
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.paddle.context import PaddleNode, convert_number, register_lowering

_TO_NHWC, _TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)
_MAX_UNEVEN_BINS = 256


def get_nhwc_image(builder: Builder, node: PaddleNode, slot: str) -> Value:
    """Return the image in the input `slot`, transposed to NHWC if necessary."""
    if node[slot].rank != 4:
        raise UnsupportedError(f"the input {slot} must have 4 axes, got {node[slot]}")
    return node[slot] if node.is_channels_last() else builder.transpose(node[slot], _TO_NHWC)


def restore_layout(builder: Builder, node: PaddleNode, image: Value) -> Value:
    """Return the NHWC `image` in the layout of `node`."""
    return image if node.is_channels_last() else builder.transpose(image, _TO_NCHW)


def _make_window(node: PaddleNode, image: Value, kernel: Shape) -> Window:
    """Return the window of `kernel` over `image`, with the attributes of `node`."""
    pads = node.get_integers("paddings", (0, 0), lengths=[2, 4])
    pads = pads * 2 if len(pads) == 2 else (*pads[::2], *pads[1::2])
    strides, dilations = (node.get_integers(name, (1, 1), [2]) for name in ("strides", "dilations"))
    if min(*strides, *dilations) < 1:
        raise MalformedModelError(f"strides {strides} and dilations {dilations} must be positive")
    window = Window(kernel, strides, dilations, pads)
    algorithm = node.get_choice("padding_algorithm", "EXPLICIT", "VALID", "SAME")
    if algorithm == "SAME":
        window = window._replace(dilations=(1, 1))  # Paddle ignores `dilations` with SAME.
        return window._replace(pads=tensor_ops.compute_same_pads(image.shape, window))
    return window._replace(pads=(0, 0, 0, 0)) if algorithm == "VALID" else window


@register_lowering("conv2d depthwise_conv2d", inputs="Input Filter", outputs="Output")
def _lower_conv(builder: Builder, node: PaddleNode) -> Value:
    image = get_nhwc_image(builder, node, "Input")
    filters = node.get_weights("Filter", 4)[0]
    filters = builder.transpose(filters, _TO_NHWC)
    window = tensor_ops.pad_to_first_window(
        _make_window(node, image, filters.shape[1:3]), image.shape
    )
    conv = Conv(*window[1:], node.get_integer("groups", 1, minimum=1))
    bias = node.get_optional("Bias") or tensor_ops.build_zero_bias(builder, filters)
    return restore_layout(builder, node, builder.add_op(conv, image, filters, bias))


@register_lowering(
    "conv2d_transpose depthwise_conv2d_transpose",
    inputs="Input Filter output_size",
    outputs="Output",
)
def _lower_conv_transpose(builder: Builder, node: PaddleNode) -> Value:
    image = get_nhwc_image(builder, node, "Input")
    weights, shape = node.get_weights("Filter", 4)
    kernel, groups = shape[2:], node.get_integer("groups", 1, minimum=1)
    filters = conv_transpose.build_transposed_filters(builder, weights, kernel, groups)
    window = _make_window(node, image, kernel)
    output_padding = node.get_integers("output_padding", (), lengths=[0, 2]) or (0, 0)
    sizes = node.get_dims("output_size", (), lengths=[0, 2]) or tuple(
        (size - 1) * window.strides[axis]
        + window.get_span(axis)
        + output_padding[axis]
        - sum(window.pads[axis::2])
        for axis, size in enumerate(image.shape[1:3])
    )
    result = conv_transpose.build_conv_transpose(
        builder,
        image,
        filters,
        node.get_optional("Bias"),
        sizes=sizes,
        crop=window.pads[:2],
        strides=window.strides,
        dilations=window.dilations,
        groups=groups,
    )
    return restore_layout(builder, node, result)


@register_lowering("pool2d max_pool2d_with_index", inputs="X ksize")
def _lower_pool(builder: Builder, node: PaddleNode) -> Value:
    image = get_nhwc_image(builder, node, "X")
    kind = "max" if node.get_choice("pooling_type", "max", "avg") == "max" else "mean"
    is_global = node.get_bool("global_pooling", False)
    is_adaptive = node.get_bool("adaptive", False)
    if is_adaptive and not is_global and (node.kind, kind) == ("pool2d", "max"):
        # Paddle's kernel ignores `adaptive` here. Its API writes `max_pool2d_with_index` instead.
        raise UnsupportedError("adaptive=True is not supported with pooling_type='max'")
    if is_global or is_adaptive:
        node.ignore_fields(
            "ksize kernel_size strides paddings dilations padding_algorithm ceil_mode exclusive"
        )
        bin_counts = (1, 1) if is_global else node.get_integers("ksize kernel_size", lengths=[2])
        return restore_layout(builder, node, _build_adaptive_pool(builder, kind, image, bin_counts))
    window = _make_window(node, image, node.get_dims("ksize kernel_size", lengths=[2]))
    is_exclusive = node.get_bool("exclusive", True)
    max_pads = [get_bounds(window.pads[axis + 2])[1] + window.strides[axis] - 1 for axis in (0, 1)]
    is_ceil_mode = node.get_bool("ceil_mode", False)
    if is_ceil_mode:
        window = _pad_for_ceil_mode(window, image.shape)
    else:
        window = tensor_ops.pad_to_first_window(window, image.shape)
    # `ceil_mode` can add a window that lies entirely in the padding.
    overhangs = [
        window.pads[axis + 2] - window.get_span(axis)
        for axis, max_pad in enumerate(max_pads)
        if is_ceil_mode and max_pad >= get_bounds(window.get_span(axis))[0]
    ]
    overhangs = [overhang for overhang in overhangs if get_bounds(overhang)[1] >= 0]
    if kind == "max":
        pooled = builder.add_op(MaxPool(*window), image)
        if overhangs:  # Paddle initializes each maximum to the lowest finite float32.
            pooled = builder.add_op(Clip(float(np.finfo(np.float32).min)), pooled)
        return restore_layout(builder, node, pooled)
    for overhang in overhangs:
        message = "ceil_mode adds a window without elements, whose average Paddle computes as 0 / 0"
        if isinstance(overhang, int):
            raise UnsupportedError(message)
        image = builder.add_op(Assume(is_negative(overhang), message), image)
    # Paddle's divisor includes end padding only up to the size of the start padding.
    counted_pads = (
        (0, 0, 0, 0)
        if is_exclusive
        else map(minimum, window.pads, window.pads[:2] * 2, strict=True)
    )
    return restore_layout(
        builder, node, builder.add_op(AveragePool(*window, tuple(counted_pads)), image)
    )


def _pad_for_ceil_mode(window: Window, image: Shape) -> Window:
    """Return `window` with end padding for the window count of `image` rounded up."""
    end_pads = [window.pads[axis + 2] + window.strides[axis] - 1 for axis in (0, 1)]
    padded_window = tensor_ops.pad_to_first_window(
        window._replace(pads=(*window.pads[:2], *end_pads)), image
    )
    for axis, size in enumerate(image[1:3]):
        window_count = padded_window.compute_output_size(size, axis)
        last_start = (window_count - 1) * window.strides[axis] - window.pads[axis]
        end_pads[axis] = maximum(last_start + window.get_span(axis) - size, 0)
    return window._replace(pads=(*window.pads[:2], *end_pads))


def _build_adaptive_pool(
    builder: Builder, kind: str, image: Value, bin_counts: tuple[int, ...]
) -> Value:
    """Reduce the height and width of `image` to `bin_counts`, with the reduction `kind`.

    An axis that is divisible by its bin count is reshaped and reduced once. Otherwise the bins
    overlap, so each is sliced and reduced separately.
    """
    if min(bin_counts) < 1:
        raise MalformedModelError(
            f"an adaptive pool's output size must be positive, got {bin_counts}"
        )
    if bin_counts == (1, 1):
        return tensor_ops.build_reduce(builder, kind, image, (1, 2), keep=True)
    for axis, bin_count in enumerate(bin_counts, 1):
        size, shape = image.shape[axis], image.shape
        if size % bin_count == 0:
            split = builder.reshape(
                image, (*shape[:axis], bin_count, size // bin_count, *shape[axis + 1 :])
            )
            image = tensor_ops.build_reduce(builder, kind, split, [axis + 1], keep=False)
            continue
        if bin_count > _MAX_UNEVEN_BINS:
            raise UnsupportedError(
                f"an output size that does not divide the input size {size} "
                f"must be at most {_MAX_UNEVEN_BINS}, got {bin_count}"
            )
        spans = [
            (size * i // bin_count, (size * (i + 1) + bin_count - 1) // bin_count, 1)
            for i in range(bin_count)
        ]
        slices = [tensor_ops.build_strided_slice(builder, image, {axis: span}) for span in spans]
        image = builder.add_op(
            Concat(axis),
            *(
                tensor_ops.build_reduce(builder, kind, bin_slice, [axis], True)
                for bin_slice in slices
            ),
        )
    return image


@register_lowering("matmul matmul_v2 bmm", pir="matmul bmm", inputs="X Y")
def _lower_matmul(builder: Builder, node: PaddleNode) -> Value:
    x = tensor_ops.transpose_matrices(
        builder,
        node.get_input("X", min_rank=1),
        node.get_bool("transpose_X trans_x transpose_x", False),
    )
    y = tensor_ops.transpose_matrices(
        builder,
        node.get_input("Y", min_rank=1),
        node.get_bool("transpose_Y trans_y transpose_y", False),
    )
    node.get_choice("head_number", 1)
    result = tensor_ops.build_matmul(builder, x, y)
    alpha = convert_number(node.get_float("alpha", 1.0), result.real_dtype).item()
    return (Expression(builder, result) * alpha).value


@register_lowering("", pir="linear_v2", inputs="X Y Bias")
def _lower_linear(builder: Builder, node: PaddleNode) -> Value:
    weights = tensor_ops.transpose_matrices(
        builder, node.get_input("Y", min_rank=1), node.get_bool("transpose_weight", False)
    )
    result = tensor_ops.build_matmul(builder, node.get_input("X", min_rank=1), weights)
    return builder.add_op(Add(), result, node["Bias"])


@register_lowering("mul fc", pir="matmul_with_flatten fc", inputs="X Y Bias")
def _lower_flattened_matmul(builder: Builder, node: PaddleNode) -> Value:
    """Multiply two tensors, each flattened to a matrix at its `num_col_dims` attribute."""
    x, y = node["X Input"], node["Y W"]
    x_split_axis = node.get_integer("x_num_col_dims in_num_col_dims", 1)
    y_split_axis = node.get_integer("y_num_col_dims", 1)
    if not (0 < x_split_axis < x.rank and 0 < y_split_axis < y.rank):
        raise MalformedModelError(
            f"{x} and {y} cannot be flattened at axes {x_split_axis} and {y_split_axis}"
        )
    node.get_choice("padding_weights", False)
    node.get_choice("fused_output_scale", 1.0)
    matrix = tensor_ops.flatten_to_matrix(builder, y, y_split_axis)
    rows = builder.reshape(x, (*x.shape[:x_split_axis], product(x.shape[x_split_axis:])))
    result = tensor_ops.build_matmul(builder, rows, matrix)
    if bias := node.get_optional("Bias"):
        result = builder.add_op(Add(), result, builder.reshape(bias, (-1,)))
    if node.get_choice("activation_type", "", "relu"):
        result = builder.add_op(Clip(0.0), result)
    return builder.reshape(result, (*x.shape[:x_split_axis], *y.shape[y_split_axis:]))
